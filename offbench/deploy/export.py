"""A policy as an ONNX graph: raw observations in, actions in real units out.

One call of `act` is recorded. Its memory and its random numbers become inputs, and the file is
written only once onnxruntime has played along with the policy itself.
"""

from __future__ import annotations

import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from offbench.agent import Info, Memory, Step
from offbench.contract.info import BRIGHTEST
from offbench.contract.spaces import ACTION_MASK
from offbench.deploy.onnx_policy import METADATA_KEY
from offbench.evaluation.policy import NO_REWARD, Policy
from offbench.run.graph.trace import first_line
from offbench.support import devices, randomness
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic

CHECKED_STEPS = 40
_OTHER_DRAWS = {
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "multinomial",
    "normal",
    "bernoulli",
}


class _GivenNoise(torch.overrides.TorchFunctionMode):
    """Serves random numbers from one standard normal vector. Without one, it only counts them."""

    def __init__(self, noise: Tensor | None) -> None:
        super().__init__()
        self.noise, self.used = noise, 0

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _OTHER_DRAWS:
            raise OffbenchError(
                f"it draws with torch.{name}; only normal and exponential noise can be an input"
            )
        if name == "grad":
            raise OffbenchError("it takes a gradient to act, and ONNX has none")
        if name == "randn":
            return self._take(tuple(args[0]) if isinstance(args[0], tuple | list) else args)
        if name == "randn_like":
            return self._take(args[0].shape)
        if name == "exponential_":  # −log Φ(z) is exponential
            uniform = (1 + torch.erf(self._take(args[0].shape) / math.sqrt(2))) / 2
            return -uniform.clamp(1e-7, 1 - 1e-7).log()
        if name == "searchsorted" and args[0].ndim == 2 and kwargs.get("right"):  # ONNX has none
            return (args[0].unsqueeze(1) <= args[1].unsqueeze(-1)).sum(-1)
        return func(*args, **kwargs)

    def _take(self, shape: Any) -> Tensor:
        start, self.used = self.used, self.used + math.prod(shape)
        return (
            torch.zeros(shape)
            if self.noise is None
            else self.noise[start : self.used].reshape(shape)
        )


class _Graph(nn.Module):
    """`Policy.act` as a pure function of named tensors."""

    def __init__(self, policy: Policy, batch: int) -> None:
        super().__init__()
        self.policy = policy
        info = policy.agent.info
        blank = torch.zeros(batch, info.observation_size, dtype=policy.units.dtype)
        self.example = {
            **_split("observation", blank, info),
            "reward": torch.zeros(
                batch, dtype=torch.float64 if info.reward_offset else torch.float32
            ),
            "timestep": torch.zeros(batch, dtype=torch.int64),
        }
        if policy.agent.takes_goals:
            self.example |= _split("goal", info.goal_of(blank), info)
        memory: Memory = {}
        with _GivenNoise(None) as counter:
            self._act(self.example, memory)
        first = {name: torch.zeros_like(value) for name, value in memory.items()}
        with _GivenNoise(None):
            self._act(self.example | {"timestep": self.example["timestep"] + 1}, memory)
        if {n: v.shape for n, v in memory.items()} != {n: v.shape for n, v in first.items()}:
            raise OffbenchError("its memory grows from step to step, and a graph's inputs cannot")
        self.remembered = list(first)
        self.example |= {f"memory_{name}": value for name, value in first.items()}
        self.example |= {"noise": torch.zeros(counter.used)} if counter.used else {}

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.example, tensors, strict=True))
        memory = {name: inputs[f"memory_{name}"].clone() for name in self.remembered}
        with _GivenNoise(inputs.get("noise")):
            actions = self._act(inputs, memory)
        return actions, *(memory[name] for name in self.remembered)

    def _act(self, inputs: dict[str, Tensor], memory: Memory) -> Tensor:
        units, space = self.policy.units, self.policy.agent.info.action_space
        latest = units.observations(_joined("observation", inputs))
        earned = units.earned(inputs["reward"])
        step = Step(
            observations=units.stacked(latest, inputs["timestep"], memory),
            rewards=earned if self.policy.agent.in_context else earned * (inputs["timestep"] > 0),
            timesteps=inputs["timestep"],
            exporting=True,
            goals=units.goals(_joined("goal", inputs)) if self.policy.agent.takes_goals else None,
        )
        actions = units.allowed(self.policy.agent.act(step, memory), latest)
        if space.values is None:
            return units.raw_actions(actions).reshape(-1, *space.shape)
        if _has_words(self.policy):
            return actions
        return torch.tensor(space.values).reshape(-1, *space.shape)[actions]


def _split(name: str, flat: Tensor, info: Info) -> dict[str, Tensor]:
    """An observation or a goal as inputs: its numbers, and each image as uint8 in its own shape."""
    space = info.observation_space
    if not (space.images or space.appended_mask) or flat.shape[1] < info.observation_size:
        return {name: flat}
    numbers = space.size - space.appended_mask
    inputs = {name: flat[:, :numbers].clone()} if numbers else {}
    if space.appended_mask:
        inputs[f"{name}.{ACTION_MASK}"] = flat[:, numbers : space.size] > 0.5
    for image in space.images:
        pixels = info.part(image.name, flat).clamp(0, BRIGHTEST).to(torch.uint8)
        inputs[".".join([name, *image.key])] = pixels
    return inputs


def _joined(name: str, inputs: dict[str, Tensor]) -> Tensor:
    pieces = [values for key, values in inputs.items() if key.partition(".")[0] == name]
    dtype = torch.promote_types(pieces[0].dtype, torch.float32)
    return torch.cat([values.flatten(1).to(dtype) for values in pieces], -1)


def export(policy: Policy, out: Path, batch: int = 1) -> dict[str, tuple[int, ...]]:
    """Gives the shape of each input that the graph has."""
    try:
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise OffbenchError("Exporting needs: pip install onnx onnxscript onnxruntime") from None
    if policy.lacks_reward:
        raise OffbenchError(NO_REWARD)
    info = policy.agent.info
    with devices.threads(1), randomness.seeded(0, devices.CPU), torch.no_grad():
        try:
            graph = _Graph(policy, batch).eval()
            model = _record(graph)
            session = onnxruntime.InferenceSession(model.SerializeToString())
            _play_along(graph, session)
        except Exception as error:  # a user's `act` may fail to trace in any way
            cause = (
                str(error)
                if isinstance(error, OffbenchError)
                else first_line(error.__cause__ or error)
            )
            raise OffbenchError(
                f"{policy.header.algorithm.name} cannot be exported: {cause}."
            ) from error
    described: dict[str, Any] = {
        "algorithm": policy.header.algorithm.name,
        "observation": info.observation_space.replace(appended_mask=0).names,
        "action": info.action_space.values or info.action_space.names,
    }
    if environment := policy.header.environment:
        described["environment"] = environment.model_dump(mode="json")
    if policy.agent.in_context:
        described["in_context"] = True  # so its memory is kept from one episode to the next
    if images := info.observation_space.images:
        described["images"] = {image.name: image.shape for image in images}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(described)})
    with atomic(out) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return {entry.name: tuple(entry.shape) for entry in session.get_inputs()}


def _record(graph: _Graph) -> Any:
    with _quiet():
        program = torch.onnx.export(
            graph,
            tuple(graph.example.values()),
            input_names=list(graph.example),
            output_names=["action", *(f"next_memory_{name}" for name in graph.remembered)],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    used = {name for node in model.graph.node for name in node.input}
    for unused in [entry for entry in model.graph.input if entry.name not in used]:
        model.graph.input.remove(unused)
        # A caller feeds each `next_` output back, so none may be left without its input.
        for orphan in [out for out in model.graph.output if out.name == f"next_{unused.name}"]:
            model.graph.output.remove(orphan)
    for entry in [
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
        model.graph,
    ]:
        del entry.metadata_props[:]  # stack traces, with this machine's paths
    return model


def _play_along(graph: _Graph, session: Any) -> None:
    """The graph from a memory of zeros, against the policy from its own `reset()`."""
    policy, info = graph.policy, graph.policy.agent.info
    pixels = info.observation_size - len(info.observation_mean)
    mean = torch.tensor(
        [*info.observation_mean, *[BRIGHTEST / 2] * pixels], dtype=policy.units.dtype
    )
    std = torch.tensor([*info.observation_std, *[BRIGHTEST / 6] * pixels])
    inputs, agreed = dict(graph.example), []
    shape = len(inputs["timestep"]), info.observation_size
    policy.reset()
    for time in range(CHECKED_STEPS):
        inputs |= _split("observation", mean + std * torch.randn(shape), info)
        inputs["reward"] = (
            info.reward_offset
            + info.reward_mean
            + info.reward_std * torch.randn_like(inputs["reward"])
        )
        inputs["timestep"] = torch.full_like(inputs["timestep"], time)
        inputs |= {"noise": torch.randn_like(inputs["noise"])} if "noise" in inputs else {}
        goals = None
        if policy.agent.takes_goals:
            inputs |= _split("goal", info.goal_of(mean + std * torch.randn(shape)), info)
            goals = _joined("goal", inputs).numpy()
        feed = {entry.name: inputs[entry.name].numpy() for entry in session.get_inputs()}
        actions, *memory = session.run(None, feed)
        for entry, value in zip(session.get_outputs()[1:], memory, strict=True):
            inputs[entry.name.removeprefix("next_")] = torch.from_numpy(value)
        with _GivenNoise(inputs.get("noise")):
            expected = np.array(
                policy.act_flat(
                    _joined("observation", inputs).numpy(), inputs["reward"].tolist(), goals=goals
                )
            )
        if info.discrete:
            played = np.array(info.action_space.values)[actions] if _has_words(policy) else actions
            agreed.append(np.mean(played == expected))
        else:
            radius = policy.units.action_radius.numpy().reshape(info.action_space.shape)
            agreed.append(np.mean(abs(actions - expected) <= 1e-2 * radius))
    policy.reset()
    # Not all: a near tie between two candidates may fall either way.
    if np.mean(agreed) < 0.9:
        raise OffbenchError(
            "the recorded graph acts differently, so act() must keep state of its own"
        )


def _has_words(policy: Policy) -> bool:
    return np.array(policy.agent.info.action_space.values).dtype.kind == "U"


@contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
