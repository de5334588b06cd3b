"""A store for the transitions that an agent makes up, such as a model's rollouts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from offbench.contract.batches import Data, Transitions

if TYPE_CHECKING:
    from offbench.contract.config import RolloutConfig
    from offbench.contract.info import Info


class ReplayBuffer(nn.Module):
    """The newest `capacity` rows. They are checkpointed, and left out of the policy file."""

    added: Tensor

    def __init__(self, capacity: int, observation_size: int, action_size: int | None) -> None:
        """`action_size` is None for discrete actions."""
        super().__init__()
        self.capacity, rows = capacity, capacity + 1  # rows that are not kept land in the last
        tables = {
            "observations": torch.zeros(rows, observation_size),
            "actions": torch.zeros(rows, action_size) if action_size else torch.zeros(rows).long(),
            "rewards": torch.zeros(rows),
            "next_observations": torch.zeros(rows, observation_size),
            "terminals": torch.zeros(rows),
            "added": torch.zeros((), dtype=torch.int64),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    @torch.no_grad()
    def add(self, batch: Transitions, keep: Tensor | None = None) -> None:
        """With `keep`, only the rows where it is not zero: no shape depends on how many."""
        if len(batch.rewards) > self.capacity:
            raise ValueError(f"{len(batch.rewards)} rows do not fit a capacity of {self.capacity}")
        kept = (torch.ones_like(batch.rewards) if keep is None else keep) != 0
        places = (self.added + kept.cumsum(0) - 1) % self.capacity
        places = torch.where(kept, places, self.capacity)
        for name in Transitions.__dataclass_fields__:
            values = getattr(batch, name)
            # Zeros, so that it cannot matter which of the dropped rows is written last.
            values = torch.where(kept.view(-1, *[1] * (values.ndim - 1)), values, 0)
            self.get_buffer(name).index_put_((places,), values)
        self.added.add_(kept.sum())

    def sample(self, count: int) -> Transitions:
        """Uniform over the rows that it holds; zeros until there are some."""
        spins = torch.rand(count, dtype=torch.float64, device=self.added.device)
        rows = (spins * self.added.clamp(max=self.capacity)).long()
        names = Transitions.__dataclass_fields__
        return Transitions(**{name: self.get_buffer(name).index_select(0, rows) for name in names})


class Imagination(ReplayBuffer):
    """The last few rounds of a model's rollouts, and batches that mix them with the log."""

    def __init__(self, config: RolloutConfig, info: Info) -> None:
        capacity = config.rounds_kept * config.rollouts * config.rollout_length
        super().__init__(capacity, info.observation_size, info.action_size)
        self.rollouts = config.rollouts
        self.real_rows = max(round(config.real_share * config.batch_size), 1)
        self.imagined_rows = max(config.batch_size - self.real_rows, 1)

    def draw(self, data: Data, phase: str) -> Tensor | Transitions:
        """The starts for the phase "rollout", or else the logged part of a batch."""
        if phase == "rollout":
            return data.gather("observations", data.rows(self.rollouts))
        return data.transitions(self.real_rows)

    def after(self, logged: Transitions) -> Transitions:
        """The logged rows, and then imagined ones."""
        imagined = vars(self.sample(self.imagined_rows))
        return Transitions(**{k: torch.cat([getattr(logged, k), v]) for k, v in imagined.items()})
