"""D4RL's maze2d data: a noisy controller that drives to one random cell after another."""

from __future__ import annotations

import math

import numpy as np

from offbench.envs.maze import GOAL_RADIUS, Cell, Maze2D

GAIN, ACTION_NOISE, WAYPOINT_JITTER = 10, 0.5, 0.2
NEAR = 0.1  # to a waypoint, and to where the ball was a step before
MOVES = (0, -1), (0, 1), (-1, 0), (1, 0)  # between equally short paths, the first wins


def drive(
    maze: Maze2D, rng: np.random.Generator, rows: int, limit: int, carried: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Whole trips, until there are `rows`. It goes on from what an earlier call `carried`."""
    if carried is None:
        carried = np.stack([maze.reset(seed=int(rng.integers(2**32)))[0]] * 2)
    seen, ball = carried.tolist()
    maze.place(ball)
    log: list[tuple[float, ...]] = []
    while len(log) < rows:
        target = maze.starts[rng.integers(len(maze.starts))]
        previous = round(seen[0]), round(seen[1])
        waypoints = plan(maze, previous, target, rng)
        for step, noise in enumerate(rng.normal(0, ACTION_NOISE, (limit + 1, 2))):
            place, waypoint = seen[:2], waypoints[0]
            slow = math.dist(place, previous) < NEAR
            arrived = slow and math.dist(place, target) < NEAR
            if arrived:
                waypoint = target
            elif slow and math.dist(place, waypoint) < NEAR:
                del waypoints[0]
            down = _clip(_clip(GAIN * (waypoint[0] - seen[0]) - seen[2]) + noise.item(0))
            right = _clip(_clip(GAIN * (waypoint[1] - seen[1]) - seen[3]) + noise.item(1))
            log.append((*seen, down, right, arrived or step == limit))
            ball, previous = maze.push(down, right), place
            if arrived or step == limit:
                break  # D4RL does not look again here, so the next row repeats this observation
            seen = ball
    table = np.array(log, np.float32)
    rewarded = np.linalg.norm(table[:, :2] - maze.goal, axis=1) <= GOAL_RADIUS
    return {
        "observations": table[:, :4],
        "actions": table[:, 4:6],
        "rewards": rewarded.astype(np.float32),
        "terminals": np.zeros(len(table), bool),
        "timeouts": table[:, 6].astype(bool),
        "carried": np.array([seen, ball]),
    }


def plan(
    maze: Maze2D, cell: Cell, target: Cell, rng: np.random.Generator
) -> list[tuple[float, float]]:
    """A waypoint in each cell of a shortest path, leaving out the first."""
    distances = maze.distances_to(target)
    waypoints = []
    while distances[cell] > 1:
        around = [(cell[0] + down, cell[1] + right) for down, right in MOVES]
        cell = min(around, key=lambda near: distances.get(near, math.inf))
        up, left = rng.uniform(0, WAYPOINT_JITTER, 2).tolist()
        waypoints.append((cell[0] - up, cell[1] - left))
    return [*waypoints, target]


def _clip(push: float) -> float:
    return -1.0 if push < -1 else 1.0 if push > 1 else push
