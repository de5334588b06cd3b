"""OGBench's environments (Park et al. 2024, arXiv 2410.20092), made to follow their seeds."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

from offbench.support.errors import OffbenchError


class OGBench(gym.Env):
    """`name` is one of its ids, and other keywords go to it. With `sparse`, any cost is -1.

    Its starts, goals and teleports draw from NumPy's global generator and from the action space.
    Here each copy has both to itself, so an episode depends on its seed alone.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(
        self, name: str, sparse: bool = False, render_mode: str | None = None, **keywords: Any
    ) -> None:
        self.sparse, self.render_mode = sparse, render_mode
        self._stream = np.random.PCG64()
        with self.own_stream(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a missing display, and the bounds' precision
            self.simulator = _make(name, keywords)
            self.observation_space = self.simulator.observation_space
            self.action_space = self.simulator.action_space
        kind = type(self.simulator)
        if isinstance(getattr(kind, "action_space", None), property):  # a new one at each use
            fixed = {"action_space": self.action_space}
            self.simulator.__class__ = type(kind.__name__, (kind,), fixed)

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        """Inside, NumPy's global generator is this environment's."""
        outside = np.random.mtrand.get_bit_generator()
        np.random.mtrand.set_bit_generator(self._stream)
        try:
            yield
        finally:
            np.random.mtrand.set_bit_generator(outside)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict]:
        super().reset(seed=seed)
        own, actions, stream = self.np_random.integers(2**32, size=3).tolist()
        self._stream = np.random.PCG64(stream)
        self.action_space.seed(actions)
        with self.own_stream():
            return self.simulator.reset(seed=own, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        with self.own_stream():
            observation, reward, terminated, truncated, info = self.simulator.step(action)
        reward = -float(reward != 0) if self.sparse else float(reward)
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()


def require_package() -> None:
    try:
        import ogbench  # noqa: F401
    except ImportError as error:
        raise OffbenchError(
            f"OGBench needs its package ({error}). Run: pip install 'offbench[ogbench]' && "
            "pip install --no-deps ogbench==1.2.2 dm_control"
        ) from error


def _make(name: str, keywords: dict[str, Any]) -> Any:
    require_package()
    # A stored file may give the name, and `gym.make` would import whatever module it holds.
    spec = gym.registry.get(name)
    if spec is None or not str(spec.entry_point).startswith("ogbench."):
        raise OffbenchError(f"OGBench has no environment {name}")
    simulator: Any = gym.make(spec, disable_env_checker=True, **keywords).unwrapped
    if hasattr(simulator, "maze_map"):
        _remove_scratch(Path(simulator.fullpath))
    return simulator


def _remove_scratch(path: Path) -> None:
    """Each maze leaves its model in an open temporary file, and a sweep would run out of those."""
    for file in psutil.Process().open_files():
        if file.fd >= 0 and Path(file.path) == path.resolve():
            os.close(file.fd)
            path.unlink()
