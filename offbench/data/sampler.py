"""Vectorised sampling. Tensors share the dataset's memory on CPU; only batches are converted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from offbench.agent import Pairs, Sarsa, Transitions, Windows, WithReturns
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
    mass: Tensor | None  # each episode's cumulative share of the draws, unless they are uniform

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Rows, and the episodes that they are in."""
        if self.mass is not None:
            spins = torch.rand(2, count, dtype=torch.float64, device=self.ends.device)
            episodes = torch.searchsorted(self.mass, spins[0], right=True)
            ends = self.ends.index_select(0, episodes)
            counts = ends - torch.where(episodes > 0, self.ends[episodes - 1], 0)
            return ends - 1 - (spins[1] * counts).long() + self.offsets[episodes], episodes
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
        self._returns: dict[float, Tensor] = {}

    def transitions(self, batch_size: int) -> Transitions:
        return self._transitions_at(*self._transition_pool.draw(batch_size))

    def sarsa(self, batch_size: int) -> Sarsa:
        rows, episodes = self._transition_pool.draw(batch_size)
        continues = rows < self._last_rows.index_select(0, episodes)
        next_actions = self._units.actions(self._actions.index_select(0, rows + continues))
        return Sarsa(
            **vars(self._transitions_at(rows, episodes)),
            next_actions=_masked(next_actions, continues),
            continues=continues.float(),
        )

    def with_returns(self, batch_size: int, discount: float) -> WithReturns:
        rows, episodes = self._transition_pool.draw(batch_size)
        last_rows = self._last_rows.index_select(0, episodes)
        returns = self._recipe_returns(rows, last_rows, discount)
        if discount < 1:
            final = (
                self._units.rewards(self._rewards[last_rows]).clamp(max=0)
                * ~self._terminals[last_rows]
            )
            returns = returns + final * discount ** (last_rows - rows + 1) / (1 - discount)
        return WithReturns(**vars(self._transitions_at(rows, episodes)), returns=returns)

    def _transitions_at(self, rows: Tensor, episodes: Tensor) -> Transitions:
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
        if top_fraction < 1 and not self._dataset.has_rewards:
            raise OffbenchError(f"{self._dataset.origin.id} has no rewards, so no episode is best.")
        if top_fraction == 1 and self._dataset.episode_weights is None:
            rows = torch.randint(len(self._rewards), (batch_size,), device=self._rewards.device)
        else:
            rows, _ = self._step_pool(top_fraction).draw(batch_size)
        return Pairs(
            observations=self._units.observations(self._observations.index_select(0, rows)),
            actions=self._units.actions(self._actions.index_select(0, rows)),
        )

    def windows(
        self,
        batch_size: int,
        length: int,
        *,
        history: int = 0,
        repeat_edges: bool = False,
        discount: float = 1.0,
        termination_reward: float = 0.0,
    ) -> Windows:
        drawn, episodes = self._step_pool(1.0).draw(batch_size)
        first_rows = self._first_rows[episodes].unsqueeze(-1)
        last_rows = self._last_rows[episodes].unsqueeze(-1)
        wanted = drawn.unsqueeze(-1) + torch.arange(-history, length - history, device=drawn.device)
        rows = wanted.clamp(first_rows, last_rows)
        real = rows == wanted

        def take(table: Tensor) -> Tensor:
            return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)

        rewards = self._units.rewards(take(self._rewards))
        later, returns = last_rows - rows, self._recipe_returns(rows, last_rows, discount)
        if termination_reward:
            final = termination_reward * self._terminals[last_rows]
            rewards, returns = rewards + final * (later == 0), returns + final * discount**later
        fields = {
            "observations": self._units.observations(take(self._observations)),
            "actions": self._units.actions(take(self._actions)),
            "rewards": rewards,
            "returns_to_go": returns,
            "timesteps": rows - first_rows,
        }
        if not repeat_edges:
            fields = {name: _masked(values, real) for name, values in fields.items()}
        return Windows(**fields, mask=real.float())

    def _recipe_returns(self, rows: Tensor, last_rows: Tensor, discount: float) -> Tensor:
        if discount not in self._returns:
            self._returns[discount] = self._tensor(returns_to_go(self._dataset, discount))
        count = last_rows - rows + 1
        weight = count if discount == 1 else (1 - discount**count) / (1 - discount)
        scaled = self._returns[discount][rows] * self._units.reward_scale
        return scaled + weight * self._units.reward_shift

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
        mass = None
        if self._dataset.episode_weights is not None:
            totals = np.cumsum(self._dataset.episode_weights * counts)
            mass = self._tensor(totals / totals[-1])
        return _Pool(int(ends[-1]), self._tensor(ends), self._tensor(offsets), mass)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._units.observation_mean.device)


def _masked(values: Tensor, real: Tensor) -> Tensor:
    return values * (real if values.ndim == real.ndim else real.unsqueeze(-1))
