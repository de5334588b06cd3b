"""D4RL's antmaze data: its walking policy, led from cell to cell towards one goal an episode."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from offbench.catalog.listing import Recipe
from offbench.catalog.remade.policies import Policy
from offbench.envs.d4rl.antmaze import CELL, AntMaze, goal_in, middle_of
from offbench.envs.maze import GOAL_RADIUS, Cell

DESTINATIONS = {
    "umaze": [(3, 1)],
    "medium": [(2, 6), (5, 1), (6, 5)],
    "large": [(1, 6), (3, 5), (3, 10), (5, 2), (7, 4), (7, 6), (7, 9)],
}
LEAD = 10  # the walker is always told that its goal is this far away
MOVES = (0, -1), (0, 1), (1, 0), (-1, 0)  # between equally short paths, the first wins


def wander(
    ant: AntMaze, walker: Policy, recipe: Recipe, rng: np.random.Generator, rows: int
) -> dict[str, np.ndarray]:
    """Whole episodes, until there are `rows`. Only time ends one, and only `recipe.goal` pays."""
    episodes = math.ceil(rows / recipe.length)
    steps = [step for _ in range(episodes) for step in _episode(ant, walker, recipe, rng)]
    observations, actions = (np.array(column, np.float32) for column in zip(*steps, strict=True))
    timeouts = np.arange(1, len(steps) + 1) % recipe.length == 0
    there = np.linalg.norm(observations[:, :2] - np.array(recipe.goal), axis=1) <= GOAL_RADIUS
    arriving = np.roll(there, -1) & ~timeouts & ~(there & recipe.pays_once)
    return {
        "observations": observations,
        "actions": actions,
        "rewards": arriving.astype(np.float32),
        "terminals": arriving,
        "timeouts": timeouts,
    }


def _episode(
    ant: AntMaze, walker: Policy, recipe: Recipe, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    observation, _ = ant.reset(seed=int(rng.integers(2**32)))
    destinations = DESTINATIONS[ant.maze]
    if recipe.starts_anywhere:
        starts = [(i, j) for i, j in np.argwhere(~ant.walls).tolist() if (i, j) not in destinations]
        observation[:2] = middle_of(starts[rng.integers(len(starts))]) + rng.uniform(0, 1, 2)
        ant.set_state(observation[: ant.model.nq], observation[ant.model.nq :])
    destination = goal_in(destinations[rng.integers(len(destinations))], rng)
    destination[0] += recipe.shift
    last = cell_of(destination)
    onwards, log = routes_to(last, ant.walls), []
    for _ in range(recipe.length):
        following = onwards.get(cell_of(observation), last)
        waypoint = destination if following == last else middle_of(following) + rng.random(2)
        way = waypoint - observation[:2]
        action = walker(np.concatenate([observation[2:], way * (LEAD / math.hypot(*way))]))
        action = (action + rng.normal(0, recipe.noise, len(action))).clip(-1, 1).astype(np.float32)
        log.append((observation, action))
        observation = ant.step(action)[0]
    return log


def cell_of(place: np.ndarray) -> Cell:
    """As D4RL rounds: down. So this is half a cell off the walls, and may name one."""
    return 1 + int(max(place[1], 0) // CELL), 1 + int(max(place[0], 0) // CELL)


def routes_to(last: Cell, walls: np.ndarray) -> dict[Cell, Cell]:
    """Where to go from each cell, or wall: the first to touch it in a search out from `last`."""
    onwards, frontier = {last: last}, deque([last])
    while frontier:
        cell = frontier.popleft()
        for down, right in MOVES:
            if (near := (cell[0] + down, cell[1] + right)) not in onwards:
                onwards[near] = cell
                if not walls[near]:
                    frontier.append(near)
    return onwards
