"""When episodes terminate, for the tasks where that can be read off the next observation."""

from __future__ import annotations

import math

from offbench.contract.spaces import ObservationSpace
from offbench.envs.description import Environment

Range = tuple[float | None, float | None]

_ANY: Range = (None, None)
_UPRIGHT = math.radians(12)
# family -> (the ranges of the first numbers, the range of all the others), as Gymnasium has them
_HEALTHY: dict[str, tuple[list[Range], Range]] = {
    "Hopper": ([(0.7, None), (-0.2, 0.2)], (-100, 100)),
    "Walker2d": ([(0.8, 2.0), (-1.0, 1.0)], _ANY),
    "Ant": ([(0.2, 1.0)], _ANY),
    "Humanoid": ([(1.0, 2.0)], _ANY),
    "InvertedPendulum": ([_ANY, (-0.2, 0.2)], _ANY),
    "CartPole": ([(-2.4, 2.4), _ANY, (-_UPRIGHT, _UPRIGHT)], _ANY),
}
_ENDLESS = ("HalfCheetah", "Swimmer", "Pendulum", "Reacher", "Pusher", "Maze2D")
# These move the ranges, or the numbers that they apply to.
_CHANGING_THE_RULE = ("_range", "when_unhealthy", "exclude_current_positions")


def healthy_ranges(
    environment: Environment | None, space: ObservationSpace
) -> tuple[Range, ...] | None:
    """For each number of an observation, the range that it stays in while the episode goes on."""
    if environment is None or environment.wrappers or space.images:
        return None
    family = environment.id.rpartition("-v")[0].removeprefix("offbench/")
    own = ("gymnasium.envs.", "offbench.envs.")
    if environment.entry_point and not environment.entry_point.startswith(own):
        return None
    if family in _ENDLESS:
        return (_ANY,) * space.size
    settings = [name for name in environment.kwargs if name != "contact_force_range"]
    if family not in _HEALTHY or any(w in name for name in settings for w in _CHANGING_THE_RULE):
        return None
    first, others = _HEALTHY[family]
    return (*first, *[others] * (space.size - len(first)))
