"""An ONNX file as a policy: one that `offbench export` wrote, or any with a single input."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offbench.contract.spaces import ACHIEVED_GOAL, ACTION_MASK, ObservationSpace
from offbench.envs.description import Environment
from offbench.support.errors import OffbenchError, reading

METADATA_KEY = "offbench"
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class OnnxPolicy:
    def __init__(self, path: Path) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise OffbenchError("An ONNX policy needs: pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        with reading(path, Exception):  # onnxruntime's errors have no base of their own
            self.session = onnxruntime.InferenceSession(path.read_bytes(), options)
            notes = self.session.get_modelmeta().custom_metadata_map
            self.described = json.loads(notes.get(METADATA_KEY, "{}"))
        self.path, self.inputs = path, {each.name: each for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]
        if not self.described and len(self.inputs) != 1:
            raise OffbenchError(f"{path} must have one input, and has: {', '.join(self.inputs)}.")

    @property
    def environment(self) -> Environment | None:
        stored = self.described.get("environment")
        return Environment.parse(stored, self.path) if stored else None

    def observe(self, space: ObservationSpace) -> None:
        """Learn what the environment shows. The policy may take some of its parts, in any order."""
        own, offered = self.described.get("observation", []), space.names
        parts = dict.fromkeys(name.partition("[")[0] for name in own)
        owners = [name.partition("[")[0] for name in offered]
        columns = [at for part in parts for at, owner in enumerate(owners) if owner == part]
        self.space, self.columns = space, columns or slice(None)

    def reset(self) -> None:
        self.timestep, self.memory = 0, dict[str, np.ndarray]()

    def next_episode(self) -> None:
        self.timestep, self.memory = 0, self.memory if self.described.get("in_context") else {}

    def __call__(self, observation: Any, reward: float, goal: Any, action_mask: Any) -> np.ndarray:
        first = "observation" if self.described else next(iter(self.inputs))
        given = self._named(first, observation) | {"reward": reward, "timestep": self.timestep}
        if self.described and any(name.partition(".")[0] == "goal" for name in self.inputs):
            if goal is None:
                raise OffbenchError(f"{self.path} needs a goal, and the environment sets none.")
            achieved = isinstance(observation, Mapping) and ACHIEVED_GOAL in observation
            given |= {"goal": goal} if achieved else self._named("goal", goal)
        if entry := self.inputs.get(f"observation.{ACTION_MASK}"):
            given[entry.name] = np.ones(entry.shape[1]) if action_mask is None else action_mask
        feed = {name: self._value(name, given) for name in self.inputs}
        actions, *rest = self.session.run(None, feed)
        self.timestep += 1
        self.memory = {
            name.removeprefix("next_"): value
            for name, value in zip(self.outputs[1:], rest, strict=True)
            if name.startswith("next_memory_")
        }
        return actions[0] if self.described else actions

    def _named(self, name: str, observation: Any) -> dict[str, Any]:
        pixels = self.space.pick_images(observation)
        images = {".".join([name, *part.key]): pixels[part.name] for part in self.space.images}
        return {name: self.space.flatten(observation, 1, np.float64)[0, self.columns]} | images

    def _value(self, name: str, given: dict[str, Any]) -> np.ndarray:
        """A graph for a batch is given the same episode in each row."""
        if name in self.memory:
            return self.memory[name]
        entry = self.inputs[name]
        shape = [size if isinstance(size, int) else 1 for size in entry.shape]
        dtype = _TYPES.get(entry.type, entry.type.removeprefix("tensor(").removesuffix(")"))
        if name not in given and name.startswith("memory_"):
            return np.zeros(shape, dtype)
        if name not in given and name == "noise":
            return np.random.standard_normal(shape).astype(dtype)
        row = np.asarray(given.get(name, ()), dtype)
        batched = self.described or len(shape) > 1
        if row.size != np.prod(shape[1:] if batched else shape):
            raise OffbenchError(
                f"{self.path} does not fit the environment: its {name} has the shape "
                f"{tuple(shape)}, and the environment gives {row.size} numbers."
            )
        return np.resize(row, shape)
