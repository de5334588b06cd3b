"""The tasks of claims.py in which one policy meets several rewards, and their logs."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from claim_tasks import SPEED, Floor

import offbench
from offbench.data.dataset import Dataset

MAZE = ("...#...", "...#...", "..S...G", "...#...", "...#...")
MAZE_STEPS = 40


class Maze(Floor):
    """Two rooms and no reward. An observation is the place, and the move that led there."""

    def __init__(self, grip: float = 1.0) -> None:
        super().__init__(MAZE)
        self.grip = grip  # a harder push than this only spins the wheels
        self.observation_space = gym.spaces.Box(-1, 7, (4,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.goal = np.full(2, np.inf)
        return np.append(self.place, np.zeros(2, np.float32)), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        before = self.place
        super().step(action * (np.abs(action).max() <= self.grip))
        return np.append(self.place, (self.place - before) / SPEED), 0.0, False, False, {}


def near_corner(observations: np.ndarray) -> np.ndarray:
    return np.linalg.norm(observations[:, :2] - (0, 0), axis=1) < 1


def far_corner(observations: np.ndarray) -> np.ndarray:
    return np.linalg.norm(observations[:, :2] - (4, 6), axis=1) < 1


def pacing(observations: np.ndarray) -> np.ndarray:
    """For moving fast sideways. No state is a goal: it must turn before each wall."""
    return np.abs(observations[:, 3]) > 0.7


MAZE_REWARDS = [near_corner, far_corner, pacing]


def played(env: gym.Env, choose: Any, steps: int, seen: np.ndarray) -> dict[str, np.ndarray]:
    observations, actions, rewards = [seen], [], []
    for time in range(steps):
        actions.append(choose(observations[-1], time))
        following, reward, *_ = env.step(actions[-1])
        observations.append(following)
        rewards.append(reward)
    arrays = {"observations": observations, "actions": actions, "rewards": rewards}
    return {name: np.array(values) for name, values in arrays.items()}


def maze_log(episodes: int = 500, noise: float = 0.5, pace: float = 1.0) -> Dataset:
    """Dashes to random places, from anywhere. With little noise and pace, its actions are few."""
    maze, rng, found = Maze(), np.random.default_rng(0), []
    for seed in range(episodes):
        maze.reset(seed=seed)
        maze.place, *places = (maze.somewhere(".SG") for _ in range(5))

        def choose(seen: np.ndarray, time: int, places: Any = places) -> np.ndarray:
            heading = (places[time // 10] - seen[:2]) / SPEED
            action = pace * heading / max(1, *abs(heading)) + rng.normal(0, noise, 2)
            return action.clip(-1, 1).astype(np.float32)

        found.append(played(maze, choose, MAZE_STEPS, np.append(maze.place, [0, 0])))
        del found[-1]["rewards"]
    return offbench.load_dataset(found)


SIDE, ROOM_STEPS, HISTORY = 5, 8, 24
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
HELD_OUT = (1, 8, 15, 17, 24)


class DarkRoom(gym.Env):
    """It starts in the middle and sees only its cell. A step that ends on the goal pays 1."""

    observation_space = gym.spaces.Box(0, SIDE - 1, (2,))
    action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.goal, self.cell = np.array(divmod((options or {}).get("task_id", 0), SIDE)), [2, 2]
        return np.array(self.cell, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.cell = np.clip(self.cell + MOVES[action], 0, SIDE - 1).tolist()
        return np.array(self.cell, np.float32), float(all(self.goal == self.cell)), False, False, {}


def dark_room_log(repeats: int = 12) -> Dataset:
    """For each goal, a best policy that acts at random ever less often (arXiv 2312.12275)."""
    room, rng, episodes = DarkRoom(), np.random.default_rng(0), []
    for history, task in enumerate(np.tile(np.arange(SIDE**2), repeats)):
        for number in range(HISTORY):
            stray = max(1 - number / (0.9 * HISTORY), 0)

            def choose(seen: np.ndarray, _: int, stray: float = stray) -> int:
                left = np.abs(seen + MOVES - room.goal).sum(1) + 0.1 * rng.random(len(MOVES))
                return int(rng.integers(len(MOVES)) if rng.random() < stray else left.argmin())

            episode = played(room, choose, ROOM_STEPS, room.reset(options={"task_id": task})[0])
            ids = {"history": history, "task_id": task}
            episodes.append(episode | {k: np.full(ROOM_STEPS, v) for k, v in ids.items()})
    return offbench.load_dataset(episodes, unflagged_ends="truncated")


DRIFT_STEPS, PERIOD = 20, 8


class Drift(gym.Env):
    """A step costs its distance to an unseen point, which swings round a circle by episodes."""

    observation_space = gym.spaces.Box(-3, 3, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))
    episode = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.episode = self.episode + 1 if seed is None else int(self.np_random.integers(PERIOD))
        angle = 1.5 * np.pi * abs(2 * (self.episode % PERIOD) / PERIOD - 1)
        self.goal, self.place = np.array([np.cos(angle), np.sin(angle)]), np.zeros(2, np.float32)
        return self.place, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place = (self.place + 0.1 * np.clip(action, -1, 1)).astype(np.float32)
        return self.place, -float(np.linalg.norm(self.place - self.goal)), False, False, {}


def drift_log(deployments: int = 40) -> Dataset:
    """A logger that knows the point, and is very noisy."""
    drift, rng, episodes = Drift(), np.random.default_rng(0), []

    def choose(seen: np.ndarray, _: int) -> np.ndarray:
        return (0.5 * np.sign(drift.goal - seen) + rng.normal(0, 0.7, 2)).clip(-1, 1)

    for deployment in range(deployments):
        for number in range(3 * PERIOD):
            start = drift.reset(seed=None if number else deployment)[0]
            episode = played(drift, choose, DRIFT_STEPS, start)
            episodes.append(episode | {"deployment": np.full(DRIFT_STEPS, deployment)})
    return offbench.load_dataset(episodes, unflagged_ends="truncated")


LIMITS: dict[Any, int] = {Maze: MAZE_STEPS, DarkRoom: ROOM_STEPS, Drift: DRIFT_STEPS}
for env, limit in LIMITS.items():
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=limit)
