"""The policies that logged the built-in data: small PPO actors, and a driver for the mazes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from offbench.envs.maze import CELL_OFFSET, Cell, Maze2D, neighbours

OBSERVATION_CLIP = 10  # as in training, where Stable-Baselines3 clips standardised observations


class PpoActor:
    """Two tanh layers; then a Gaussian, clipped to the bounds, or a softmax."""

    def __init__(
        self, weights: Mapping[str, np.ndarray], action_space: Any, rng: np.random.Generator | None
    ) -> None:
        """Without `rng` it plays its likeliest action."""
        self.weights = {name: array.astype(np.float64) for name, array in weights.items()}
        self.action_space, self.rng = action_space, rng

    def reset(self) -> None:
        pass

    def act(self, observation: np.ndarray, reward: float = 0.0) -> Any:
        weights = self.weights
        hidden = (observation - weights["observation_mean"]) / weights["observation_std"]
        hidden = hidden.clip(-OBSERVATION_CLIP, OBSERVATION_CLIP)
        for layer in (0, 1):
            hidden = np.tanh(weights[f"weight{layer}"] @ hidden + weights[f"bias{layer}"])
        output = weights["weight2"] @ hidden + weights["bias2"]
        if "log_std" not in weights:
            return int(np.argmax(output + (self.rng.gumbel(size=len(output)) if self.rng else 0)))
        if self.rng:
            output += np.exp(weights["log_std"]) * self.rng.standard_normal(len(output))
        return output.clip(self.action_space.low, self.action_space.high).astype(np.float32)


def load_checkpoints(path: Path) -> dict[int, dict[str, np.ndarray]]:
    """A task's actors, by the number of environment steps that each was trained for."""
    checkpoints: dict[int, dict[str, np.ndarray]] = {}
    for key, array in load_file(path).items():
        steps, _, name = key.partition("/")
        checkpoints.setdefault(int(steps), {})[name] = array
    return checkpoints


class MazeDriver:
    """Steers along the shortest path to a cell, and stays there.

    With `trip_cells`, each episode heads for a random cell within that many cells' walk, whatever
    the evaluation goal is. Without, it heads for that goal.
    """

    def __init__(
        self, maze: Maze2D, rng: np.random.Generator, trip_cells: int | None, noise: float
    ) -> None:
        self.maze, self.rng, self.trip_cells, self.noise = maze, rng, trip_cells, noise
        self.reset()

    def reset(self) -> None:
        self.distances: dict[Cell, int] = {}
        # Off-centre trips cover the corridors' whole width, and show what touching a wall does.
        self.aim = CELL_OFFSET + (self.rng.uniform(-0.4, 0.4, 2) if self.trip_cells else 0)

    def act(self, observation: np.ndarray, reward: float = 0.0) -> np.ndarray:
        position, velocity = observation[:2], observation[2:]
        row, column = np.rint(position - CELL_OFFSET).astype(int).tolist()
        cell = row, column
        if not self.distances:
            self.distances = self.maze.distances_to(self._destination(cell))
        ahead = min([cell, *neighbours(cell)], key=lambda c: self.distances.get(c, np.inf))
        push = 10 * (np.add(ahead, self.aim) - position) - velocity
        noisy = push.clip(-1, 1) + self.noise * self.rng.standard_normal(2)
        return noisy.clip(-1, 1).astype(np.float32)

    def _destination(self, start: Cell) -> Cell:
        if self.trip_cells is None:
            return self.maze.goal
        walks = self.maze.distances_to(start)
        near = sorted(cell for cell, walk in walks.items() if 0 < walk <= self.trip_cells)
        return near[self.rng.integers(len(near))]
