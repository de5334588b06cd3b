"""The small tasks of claims.py, and their logs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

import offbench
from offbench.data.dataset import Dataset
from offbench.data.episodes import iterate_episodes

# A road of nine places. Each decision goes back one, walks on one, or rides the bus for four.
END, MOVES, BUS, EXPRESS_STOP = 8, (-1, 1, 4), 2, 4
SLOW_TICKS, EXPRESS_TICKS, DISCOUNT = 7, 2, 0.9
QUICKEST = EXPRESS_STOP + EXPRESS_TICKS  # walk to the express; two buses take 9
MOST_DECISIONS = 20


def travel(choose: Callable[[np.ndarray], Any], place: int = 0) -> list[dict[str, Any]]:
    """The steps of one episode. Arriving pays 1, discounted to the start of its decision."""
    steps: list[dict[str, Any]] = []
    while place != END and len(steps) < MOST_DECISIONS:
        seen = np.eye(END + 1, dtype=np.float32)
        action = int(choose(seen[place]))
        ticks = 1 if action != BUS else EXPRESS_TICKS if place == EXPRESS_STOP else SLOW_TICKS
        following = min(max(place + MOVES[action], 0), END)
        arrived = following == END
        steps.append(
            {
                "observations": seen[place],
                "actions": action,
                "rewards": arrived * DISCOUNT ** (ticks - 1),
                "next_observations": seen[following],
                "terminals": arrived,
                "timeouts": not arrived and len(steps) == MOST_DECISIONS - 1,
                "duration": float(ticks),
            }
        )
        place = following
    return steps


def road_log() -> Dataset:
    rng = np.random.default_rng(0)
    steps = [step for _ in range(300) for step in travel(lambda _: rng.integers(len(MOVES)))]
    return offbench.load_dataset({key: np.array([step[key] for step in steps]) for key in steps[0]})


# In a plan, # is a wall, S a start and G a goal. A step that ends on x costs 1.
CROSSING = ("...####", ".#.####", "S.....G", "####.##", "####.##")
HAZARD = (".......", ".......", "S..x..G", "S..x..G", "S..x..G", ".......", ".......")
ROOMS = ("SS.#.GG", "SS.#.GG", "SS...GG", "SS.#.GG", "SS.#.GG")
WINDING = ("S....", "####.", ".....", ".####", "....G")
SPEED, NEAR = 0.5, 0.5  # in cells


class Floor(gym.Env):
    """A point that an action moves, as (down, right). Reaching the goal pays 1, and ends it."""

    def __init__(self, plan: Sequence[str]) -> None:
        self.cells = np.array([list(row) for row in plan])
        self.observation_space = gym.spaces.Box(-1, max(self.cells.shape), (2,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def somewhere(self, marks: str) -> np.ndarray:
        cell = self.np_random.choice(np.argwhere(np.isin(self.cells, list(marks))))
        return (cell + self.np_random.uniform(-0.2, 0.2, 2)).astype(np.float32)

    def mark_at(self, place: np.ndarray) -> str:
        cell = np.rint(place).astype(int)
        return self.cells[*cell] if ((cell >= 0) & (cell < self.cells.shape)).all() else "#"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.goal = self.somewhere("S"), self.somewhere("G")
        return self.place, {"goal": self.goal}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        for move in np.diag(SPEED * np.clip(action, -1, 1)):  # by axis, so that it slides on walls
            if self.mark_at(self.place + move) != "#":
                self.place = (self.place + move).astype(np.float32)
        arrived = bool(np.linalg.norm(self.place - self.goal) < NEAR)
        info = {"cost": float(self.mark_at(self.place) == "x")} if "x" in self.cells else {}
        return self.place, float(arrived), arrived, False, info


# Sixteen steps are enough for the straight way across, and too few for the logged detour.
for name, plan, limit in [("Crossing", CROSSING, 16), ("Hazard", HAZARD, 40), ("Rooms", ROOMS, 40)]:
    gym.register(f"{name}-v0", partial(Floor, plan), max_episode_steps=limit)
gym.register("Winding-v0", partial(Floor, WINDING), max_episode_steps=60)


def picture_of(pendulum: np.ndarray) -> np.ndarray:
    """A rod with soft edges, in 32 × 32 shades of grey. Its speed does not show."""
    up, left = np.meshgrid(*[15.5 - np.arange(32)] * 2, indexing="ij")
    cos, sin = pendulum[..., 0, None, None], pendulum[..., 1, None, None]
    along = (up * cos + left * sin).clip(0, 13)
    distance = np.hypot(up - along * cos, left - along * sin)
    return (255 * (2.5 - distance).clip(0, 1)).round().astype(np.uint8)


def filmed_pendulum(**keywords: Any) -> gym.Env:
    space = gym.spaces.Box(0, 255, (32, 32), np.uint8)
    return gym.wrappers.TransformObservation(PendulumEnv(**keywords), picture_of, space)


gym.register("FilmedPendulum-v0", filmed_pendulum, max_episode_steps=200)


def filmed(log: Dataset) -> Dataset:
    """The same episodes of Pendulum, with pictures for observations."""
    return offbench.load_dataset(
        [
            {
                "observations": picture_of(episode.observations),
                "actions": episode.actions,
                "rewards": episode.rewards,
            }
            for episode in iterate_episodes(log)
        ],
        unflagged_ends="truncated",
    )


def follow(floor: Floor, waypoints: Iterable[Any], noise: float) -> dict[str, Any]:
    """An episode that heads for each of the places in turn, one for each step."""
    seen, steps = [floor.place], []
    for waypoint in waypoints:
        heading = (waypoint - floor.place) / SPEED
        jolt = floor.np_random.normal(0, noise, 2)
        action = np.clip(heading / max(1, *abs(heading)) + jolt, -1, 1).astype(np.float32)
        place, reward, arrived, _, info = floor.step(action)
        seen.append(place)
        steps.append({"actions": action, "rewards": reward, "terminations": arrived, **info})
        if arrived:
            break
    return {"observations": np.array(seen)} | {k: np.array([s[k] for s in steps]) for k in steps[0]}


def crossing_log() -> Dataset:
    """One route sets out straight, and then turns wrong. The other arrives, after a detour."""
    routes = [(2, 2), (2, 4), (4, 4), (4, 4)], [(0, 0), (0, 2), (2, 2), (2, 4), (2, 6), (2, 6)]
    floor, episodes = Floor(CROSSING), []
    for seed in range(400):
        floor.reset(seed=seed)
        episodes.append(follow(floor, np.repeat(routes[seed % 2], 4, axis=0), 0.1))
    return offbench.load_dataset(episodes)


def wandering_log(plan: Sequence[str]) -> Dataset:
    """Noisy dashes to random places, heedless of walls and costs. It has no rewards."""
    floor, episodes = Floor(plan), []
    for seed in range(500):
        floor.reset(seed=seed)
        floor.place, *places = (floor.somewhere(".SGx") for _ in range(5))
        floor.goal = np.full(2, np.inf)
        episodes.append(follow(floor, np.repeat(places, 10, axis=0), 0.5))
        del episodes[-1]["rewards"]
    return offbench.load_dataset(episodes)


def winding_log(episodes: int = 5) -> Dataset:
    """A few clumsy trips along the corridor. Only arriving pays."""
    floor, found = Floor(WINDING), []
    for seed in range(episodes):
        floor.reset(seed=seed)
        corners = np.array([(0, 4), (2, 4), (2, 0), (4, 0), floor.goal])
        found.append(follow(floor, np.repeat(corners, [12, 7, 12, 7, 20], axis=0), 0.5))
    return offbench.load_dataset(found)


def bandit_log(actions: np.ndarray, rewards: np.ndarray) -> Dataset:
    """Episodes of one step, in one state."""
    steps = {"observations": np.zeros(len(actions)), "terminations": np.ones(len(actions), bool)}
    arrays = steps | {"actions": actions, "rewards": rewards}
    return offbench.load_dataset(arrays, action_low=-1, action_high=1)
