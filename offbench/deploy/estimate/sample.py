"""The part of a log that an estimate reads. Its size is capped, so the estimate's cost is too."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from offbench.data.dataset import Dataset
from offbench.data.statistics import mean_and_std

SAMPLED_STEPS = 200_000
FEWEST_SAMPLED_EPISODES = 30
LEAST_WEIGHT = 1e-3  # steps that are discounted to less than this are not reweighted


class Sample:
    """All of a small log. Of a large one, steps to fit values to and episodes to value.

    The two are drawn apart, so that the fit sees every stage of every episode. A *place* numbers
    an observation: a step's is its row, and the episodes' final ones come after all of those.

    With a `horizon`, a return is of that many steps. A longer episode counts as several.
    """

    def __init__(
        self,
        dataset: Dataset,
        discount: float,
        most: int = SAMPLED_STEPS,
        seed: int = 0,
        horizon: int | None = None,
    ) -> None:
        rng = np.random.default_rng(seed)
        self.dataset, self.discount, self.horizon = dataset, discount, horizon
        self.rows = _some(rng, dataset.steps, most)

        # The steps that count towards a return.
        self.reach = horizon or 1 + int(np.log(LEAST_WEIGHT) / np.log(discount) if discount else 0)
        reweighted = self.reach if dataset.action_probabilities is not None else 1
        lengths = np.minimum(dataset.lengths, reweighted)
        count = max(most * dataset.episodes // int(lengths.sum()), FEWEST_SAMPLED_EPISODES)
        self.episodes = _some(rng, dataset.episodes, count)
        self.first, self.last = dataset.starts[self.episodes], dataset.ends[self.episodes] - 1
        self.last = np.minimum(self.last, self.first + horizon - 1) if horizon else self.last

        # The first `lengths` steps of each of those episodes, end to end.
        self.lengths = lengths = lengths[self.episodes]
        self.times = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        self.opening = np.repeat(self.first, lengths) + self.times

    @cached_property
    def places(self) -> np.ndarray:
        """In order, every one at which an action is needed."""
        rows = np.concatenate([self.rows, self.opening, self.last])
        return np.union1d(rows, self.after(rows))

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.dataset.ends, rows, side="right")

    def after(self, rows: np.ndarray) -> np.ndarray:
        """The place of each step's next observation."""
        episodes = self.episode_of(rows)
        goes_on = rows + 1 < self.dataset.ends[episodes]
        return np.where(goes_on, rows + 1, self.dataset.steps + episodes)

    def observations(self, places: np.ndarray) -> np.ndarray:
        dataset, final = self.dataset, places >= self.dataset.steps
        found = dataset.observations[np.where(final, 0, places)]
        found[final] = dataset.final_observations[places[final] - dataset.steps]
        return found

    def times_at(self, places: np.ndarray) -> np.ndarray:
        dataset, final = self.dataset, places >= self.dataset.steps
        times = places - dataset.starts[self.episode_of(np.where(final, 0, places))]
        times[final] = dataset.lengths[places[final] - dataset.steps]
        return times % self.horizon if self.horizon else times

    def goes_on(self, rows: np.ndarray) -> np.ndarray:
        """Whether anything after these steps counts."""
        at_horizon = self.times_at(rows) + 1 == self.horizon
        return ~self.dataset.terminals[rows] & ~at_horizon

    def states(self, places: np.ndarray) -> Tensor:
        return self.standardised(self.observations(places))

    def standardised(self, raw: np.ndarray) -> Tensor:
        mean, spread = self._moments
        return torch.from_numpy(((raw - mean) / spread).astype(np.float32))

    def raw(self, states: Tensor) -> np.ndarray:
        mean, spread = self._moments
        return (mean + spread * states.numpy()).astype(self.dataset.observations.dtype)

    def with_clock(self, states: Tensor, times: np.ndarray) -> Tensor:
        if self.horizon is None:
            return states
        return torch.cat(
            [states, torch.from_numpy(4 * times / self.horizon - 2).float()[:, None]], 1
        )

    def bootstrap_weights(self, members: int) -> Tensor:
        """For each member and each of `rows`. An episode's steps share theirs."""
        distinct, episodes = np.unique(self.episode_of(self.rows), return_inverse=True)
        return torch.empty(members, len(distinct)).exponential_()[:, episodes]

    def scaled(self, actions: np.ndarray) -> Tensor:
        """So that the logged ones span [-1, 1]. Discrete ones stay as they are."""
        if self.dataset.action_space.discrete:
            return torch.from_numpy(actions)
        bounds, low, high = self._action_range
        scaled = (2 * actions.clip(*bounds) - low - high) / np.where(high > low, high - low, 1)
        return torch.from_numpy(scaled.astype(np.float32))

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = mean_and_std(self.observations(self.rows))
        return mean, np.where(std > 0, std, 1)

    @cached_property
    def _action_range(self) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
        bounds = self.dataset.action_space.bounds()
        logged = self.dataset.actions[self.rows].clip(*bounds)
        return bounds, logged.min(0), logged.max(0)


def _some(rng: np.random.Generator, count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))
