"""Push-T as Diffusion Policy tests it (Chi et al. 2023, arXiv 2303.04137), on gym-pusht."""

from __future__ import annotations

import os
from typing import Any

import gymnasium as gym
import numpy as np

from offbench.support.errors import OffbenchError

INSTALL = "pip install 'offbench[pusht]' && pip install --no-deps gym-pusht==0.1.8"

# In the block's own frame, fitted to the demonstrations. gym-pusht's keypoints are other ones.
KEYPOINTS = np.array(
    [
        *[(9.27, 90.04), (-60.98, -1.19), (60.91, -1.39), (-0.27, 25.54), (-14.06, 122.82)],
        *[(39.00, 32.86), (-39.97, 32.73), (-16.82, 62.86), (23.54, -1.70)],
    ]
)


class PushT(gym.Env):
    """Observations are nine points on the block, then the pusher's position.

    The paper's score is an episode's best coverage of the target, where 95% counts as 1. Each step
    pays what it adds to that best, so the return is the score.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode: str | None = None) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        try:
            from gym_pusht.envs import PushTEnv
        except ImportError as error:
            raise OffbenchError(f"Push-T needs its simulator ({error}). Run: {INSTALL}") from error
        self.render_mode, self._table = render_mode, PushTEnv(obs_type="state")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (KEYPOINTS.size + 2,), np.float64)
        self.action_space = self._table.action_space
        self._best = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        """A seed gives the start that it gives in the paper's code."""
        super().reset(seed=seed)
        start = start_of(int(self.np_random.integers(2**32)) if seed is None else seed)
        state, _ = self._table.reset(options={"reset_to_state": start, **(options or {})})
        self._best = 0.0
        return observe(state), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        state, score, covered, _, _ = self._table.step(np.asarray(action, np.float64))
        before, self._best = self._best, max(self._best, float(score))
        return observe(state), self._best - before, bool(covered), False, {"success": bool(covered)}

    def render(self) -> Any:
        return self._table.render()

    def close(self) -> None:
        self._table.close()


def start_of(seed: int) -> list[float]:
    """The pusher's position, the block's, and its angle."""
    rng = np.random.RandomState(seed % 2**32)
    pusher, block = rng.randint(50, 450, 2), rng.randint(100, 400, 2)
    return [*pusher, *block, 2 * np.pi * rng.randn() - np.pi]


def observe(state: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(state[4]), np.sin(state[4])
    return np.append(state[2:4] + KEYPOINTS @ [[cos, sin], [-sin, cos]], state[:2])
