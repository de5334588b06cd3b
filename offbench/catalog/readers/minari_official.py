"""Corrections to the environments that Minari's official datasets name."""

from __future__ import annotations

import re
from typing import Any

from offbench.catalog import listing
from offbench.envs.description import Environment, References

PEN_STEPS = 100
PEN_EXPERT_AT_MOST = 5000  # over 100 steps it earns about 3,000, and over 200 about 7,000


def corrected(
    name: str, environment: Environment, collected_with: dict[str, Any]
) -> tuple[Environment, list[str]]:
    """With a note of each change. Each fault is checked for, so a mended dataset is left alone.

    `collected_with` holds the arguments of the environment that the data came from.
    """
    references, limit = environment.references, environment.max_episode_steps
    if (body := re.match(r"mujoco/(ant|halfcheetah|hopper|walker2d)/", name)) and not references:
        d4rl = listing.d4rl()[f"{body[1]}-expert-v2"]
        borrowed = References(random=d4rl.random, expert=d4rl.expert)
        return environment.replace(references=borrowed), [
            f"It has no reference returns, so D4RL's are used: {d4rl.random:,.1f} scores 0 and "
            f"{d4rl.expert:,.1f} scores 100. Minari's experts are stronger, and score more."
        ]
    of_100_steps = references and references.expert < PEN_EXPERT_AT_MOST
    if name.startswith("D4RL/pen/") and of_100_steps and limit != PEN_STEPS:
        return environment.replace(max_episode_steps=PEN_STEPS), [
            f"Its reference returns are those of {PEN_STEPS} steps, so it is scored over "
            f"{PEN_STEPS}, as in D4RL, and not over the {limit} that it names."
        ]
    if name.startswith("D4RL/antmaze/"):
        maze, walls = environment.kwargs.get("maze_map", []), _walls(collected_with.get("maze_map"))
        # Turned, not flipped: that also gives the start and the goal that `umaze` was logged with.
        turned = [row[::-1] for row in maze[::-1]]
        if _walls(maze) != walls == _walls(turned):
            return environment.replace(kwargs=environment.kwargs | {"maze_map": turned}), [
                "Its evaluation maze is the mirror image of the one that the data came from, so "
                "it is turned to match."
            ]
    return environment, []


def _walls(maze: list[list] | None) -> list[list[bool]]:
    return [[cell == 1 for cell in row] for row in maze or []]
