"""Stepping a batch's simulators, on several threads where that cannot change what they do."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from offbench.evaluation.policy import NonFiniteAction, Policy
from offbench.evaluation.runner import Moves, in_turn
from offbench.support import devices, randomness
from offbench.support.flops import FlopCounter, TooManyFlops

# MuJoCo releases the GIL, and these draw only from their own generators. A point mass is left
# out: its step is nearly all Python.
_SIMULATORS = (
    "gymnasium.envs.mujoco.",
    "gymnasium_robotics.envs.adroit_hand.",
    "gymnasium_robotics.envs.franka_kitchen.",
    "gymnasium_robotics.envs.maze.ant_maze",
    *(f"offbench.envs.d4rl.{name}" for name in ("locomotion", "antmaze", "adroit", "kitchen")),
)
_WRAPPERS = ("gymnasium.wrappers.common", "offbench.envs.adroit")
MOST_THREADS = 4  # the Python around each step runs on one at a time
LIGHT_ACTION_FLOPS = 5e6  # about the time of one simulator step


def is_independent(env: Any) -> bool:
    """Whether copies of it are known to share nothing. Anyone else's code may."""
    while env is not env.unwrapped:
        if type(env).__module__ not in _WRAPPERS:
            return False
        env = env.env
    return type(env).__module__.startswith(_SIMULATORS) and env.render_mode is None


@contextmanager
def stepping(envs: Sequence[Any], policy: Policy) -> Iterator[Callable[[Moves], None]]:
    """A way to take a batch's steps on the threads that torch has been given."""
    threads = min(torch.get_num_threads(), len(envs), MOST_THREADS)
    if threads == 1 or not is_independent(envs[0]):
        yield in_turn
        return
    # Between actions torch's idle threads spin, on the cores that the simulators need.
    acting = 1 if _is_light(policy) else torch.get_num_threads()
    with devices.threads(acting), ThreadPoolExecutor(threads - 1) as pool:

        def side_by_side(moves: Moves) -> None:
            shares = [moves[first::threads] for first in range(1, min(threads, len(moves)))]
            others = pool.map(in_turn, shares)
            in_turn(moves[::threads])
            list(others)

        yield side_by_side


def _is_light(policy: Policy) -> bool:
    blank = np.zeros((1, policy.agent.info.observation_size), np.float32)
    policy.reset()
    with suppress(TooManyFlops, NonFiniteAction), randomness.seeded(0, policy.device):
        with FlopCounter(LIGHT_ACTION_FLOPS):
            policy.rehearse(blank)
        return True
    return False
