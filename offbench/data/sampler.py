"""Vectorised sampling. Tensors share the dataset's memory on CPU; only batches are converted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from offbench.agent import Pairs, Transitions, Windows
from offbench.data.dataset import Dataset
from offbench.data.statistics import best_episodes, returns_to_go
from offbench.data.units import Units
from offbench.errors import OffbenchError


@dataclass(frozen=True)
class _Pool:
    """The first few rows of each episode, numbered consecutively, in O(episodes) memory."""

    size: int
    ends: Tensor
    offsets: Tensor

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Uniform rows, and the episodes that they are in."""
        picks = torch.randint(self.size, (count,), device=self.ends.device)
        episodes = torch.searchsorted(self.ends, picks, right=True)
        return picks + self.offsets.index_select(0, episodes), episodes


class Sampler:
    """Implements `offbench.agent.Data`, drawing from torch's random stream on its device."""

    def __init__(self, dataset: Dataset, units: Units) -> None:
        self._dataset, self._units = dataset, units
        self._observations = self._tensor(dataset.observations)
        self._actions = self._tensor(dataset.actions)
        self._rewards = self._tensor(dataset.rewards)
        self._terminals = self._tensor(dataset.terminals)
        self._final_observations = self._tensor(dataset.final_observations)
        self._first_rows = self._tensor(dataset.starts)
        self._last_rows = self._tensor(dataset.ends - 1)
        self._step_pools: dict[float, _Pool] = {}

    def transitions(self, batch_size: int) -> Transitions:
        rows, episodes = self._transition_pool.draw(batch_size)
        last_rows = self._last_rows.index_select(0, episodes)
        next_observations = torch.where(
            (rows == last_rows).unsqueeze(-1),
            self._final_observations.index_select(0, episodes),
            self._observations.index_select(0, torch.minimum(rows + 1, last_rows)),
        )
        return Transitions(
            observations=self._units.observations(self._observations.index_select(0, rows)),
            actions=self._units.actions(self._actions.index_select(0, rows)),
            rewards=self._units.rewards(self._rewards.index_select(0, rows)),
            next_observations=self._units.observations(next_observations),
            terminals=self._terminals.index_select(0, rows).float(),
        )

    def pairs(self, batch_size: int, top_fraction: float = 1.0) -> Pairs:
        if top_fraction == 1:
            rows = torch.randint(len(self._rewards), (batch_size,), device=self._rewards.device)
        else:
            rows, _ = self._step_pool(top_fraction).draw(batch_size)
        return Pairs(
            observations=self._units.observations(self._observations.index_select(0, rows)),
            actions=self._units.actions(self._actions.index_select(0, rows)),
        )

    def windows(self, batch_size: int, length: int) -> Windows:
        firsts, episodes = self._step_pool(1.0).draw(batch_size)
        last_rows = self._last_rows[episodes].unsqueeze(-1)
        rows = firsts.unsqueeze(-1) + torch.arange(length, device=firsts.device)
        real = rows <= last_rows
        rows = torch.minimum(rows, last_rows)

        def take(table: Tensor) -> Tensor:
            return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)

        def padded(values: Tensor) -> Tensor:
            return values * (real if values.ndim == 2 else real.unsqueeze(-1))

        return Windows(
            observations=padded(self._units.observations(take(self._observations))),
            actions=padded(self._units.actions(take(self._actions))),
            rewards=padded(self._units.rewards(take(self._rewards))),
            returns_to_go=padded(
                take(self._returns_to_go) * self._units.reward_scale
                + (last_rows - rows + 1) * self._units.reward_shift
            ),
            timesteps=padded(rows - self._first_rows[episodes].unsqueeze(-1)),
            mask=real.float(),
        )

    @cached_property
    def _returns_to_go(self) -> Tensor:
        return self._tensor(returns_to_go(self._dataset))

    @cached_property
    def _transition_pool(self) -> _Pool:
        if not self._dataset.transition_counts.any():
            raise OffbenchError(
                f"{self._dataset.origin.id} has no transitions: every episode is one step with no "
                "next observation. Mark those steps as terminated, or log what followed them."
            )
        return self._pool(self._dataset.transition_counts)

    def _step_pool(self, top_fraction: float) -> _Pool:
        if top_fraction not in self._step_pools:
            kept = best_episodes(self._dataset, top_fraction)
            counts = np.zeros_like(self._dataset.lengths)
            counts[kept] = self._dataset.lengths[kept]
            self._step_pools[top_fraction] = self._pool(counts)
        return self._step_pools[top_fraction]

    def _pool(self, counts: np.ndarray) -> _Pool:
        ends = np.cumsum(counts)
        offsets = self._dataset.starts - (ends - counts)
        return _Pool(int(ends[-1]), self._tensor(ends), self._tensor(offsets))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._units.observation_mean.device)
