"""The usual batches, each made by drawing rows and gathering fields, as any algorithm could."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from offbench.contract.batches import (
    Chunks,
    Decisions,
    Pairs,
    Rows,
    Sarsa,
    Transitions,
    Windows,
    WithGoals,
    WithReturns,
)
from offbench.data.dataset import DURATION
from offbench.support.errors import OffbenchError


class Recipes(ABC):
    """Implements `offbench.agent.Data`, given its three primitives."""

    @abstractmethod
    def rows(self, count: int, *, transitions: bool = False, top_fraction: float = 1.0) -> Rows: ...

    @abstractmethod
    def gather(self, field: str, rows: Rows) -> Tensor: ...

    @abstractmethod
    def returns_to_go(self, rows: Rows, discount: float = 1.0) -> Tensor: ...

    def pairs(self, batch_size: int, top_fraction: float = 1.0) -> Pairs:
        rows = self.rows(batch_size, top_fraction=top_fraction)
        return Pairs(**self._fields(rows, "observations", "actions"))

    def transitions(self, batch_size: int, n_steps: int = 1, discount: float = 1.0) -> Transitions:
        return self.transitions_at(self.rows(batch_size, transitions=True), n_steps, discount)

    def transitions_at(self, rows: Rows, n_steps: int = 1, discount: float = 1.0) -> Transitions:
        return self._backup(rows, n_steps, discount)[0]

    def sarsa(self, batch_size: int, n_steps: int = 1, discount: float = 1.0) -> Sarsa:
        transitions, last = self._backup(self.rows(batch_size, transitions=True), n_steps, discount)
        continues = last.index < last.last
        return Sarsa(
            **vars(transitions),
            next_actions=_masked(self.gather("actions", last.shift(1)), continues),
            continues=continues.float(),
        )

    def with_returns(self, batch_size: int, discount: float, n_steps: int = 1) -> WithReturns:
        rows = self.rows(batch_size, transitions=True)
        returns, later = self.returns_to_go(rows, discount), rows.steps_left
        if discount < 1:
            last = rows.shift(later)
            final = self.gather("rewards", last).clamp(max=0) * (1 - self.gather("terminals", last))
            returns = returns + final * discount ** (later + 1) / (1 - discount)
        return WithReturns(**vars(self.transitions_at(rows, n_steps, discount)), returns=returns)

    def decisions(self, batch_size: int, n_steps: int, discount: float, timed: bool) -> Decisions:
        rows = self.rows(batch_size, transitions=True)
        steps, counted, terminated = self._counted(rows, n_steps)
        durations = counted.float()
        if timed:
            durations = durations * self.gather(DURATION, steps).view_as(counted)
        weights = counted * discount ** (durations.cumsum(-1) - durations)
        return Decisions(
            **self._fields(rows, "observations", "actions"),
            rewards=(self.gather("rewards", steps) * weights).sum(-1),
            next_observations=self.gather("next_observations", rows.shift(counted.sum(-1) - 1)),
            terminals=terminated,
            durations=durations.sum(-1),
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
        rows, real = self.rows(batch_size).window(length, history)
        fields = self._fields(rows, "observations", "actions", "rewards")
        fields |= {"returns_to_go": self.returns_to_go(rows, discount), "timesteps": rows.timesteps}
        if termination_reward:
            later = rows.steps_left
            final = termination_reward * self.gather("terminals", rows.shift(later))
            fields["rewards"] = fields["rewards"] + final * (later == 0)
            fields["returns_to_go"] = fields["returns_to_go"] + final * discount**later
        if not repeat_edges:
            fields = {name: _masked(values, real) for name, values in fields.items()}
        return Windows(**fields, mask=real.float())

    def chunks(self, batch_size: int, length: int, discount: float) -> Chunks:
        return self.chunks_at(self.rows(batch_size, transitions=True), length, discount)

    def chunks_at(self, rows: Rows, length: int, discount: float) -> Chunks:
        rewards, count, terminated = self._summed(rows, length, discount)
        steps, logged = rows.window(length)
        return Chunks(
            observations=self.gather("observations", rows),
            actions=self.gather("actions", steps),
            rewards=rewards,
            next_observations=self.gather("next_observations", rows.shift(count - 1)),
            discounts=discount**count * (1 - terminated),
            mask=logged.float(),
            complete=torch.maximum((count == length).float(), terminated),
        )

    def with_goals(
        self, batch_size: int, *, current: float = 0.0, anywhere: float = 0.0, discount: float = 1.0
    ) -> WithGoals:
        rows = self.rows(batch_size, transitions=True)
        goals = self.goal_rows(rows, current=current, anywhere=anywhere, discount=discount)
        return WithGoals(
            **vars(self.transitions_at(rows)),
            goals=self.gather("goals", goals),
            reached=(goals.index == rows.index).float(),
        )

    def goal_rows(
        self, rows: Rows, *, current: float = 0.0, anywhere: float = 0.0, discount: float = 1.0
    ) -> Rows:
        if min(current, anywhere) < 0 or current + anywhere > 1 + 1e-9 or not 0 < discount <= 1:
            raise OffbenchError(
                f"Goals need shares that add up to at most 1, and a discount in (0, 1]; these have "
                f"current = {current}, anywhere = {anywhere} and discount = {discount}."
            )
        count, left = len(rows.index), rows.transitions_left.clamp(min=0)
        kind, spin = torch.rand(2, count, dtype=torch.float64, device=rows.index.device)
        beyond_next = spin * left if discount == 1 else torch.log1p(-spin) / math.log(discount)
        goals = rows.shift(torch.minimum(beyond_next.long() + 1, left) * (kind >= current))
        if anywhere:
            goals = goals.where(kind < 1 - anywhere, self.rows(count, transitions=True))
        return goals

    def _backup(self, rows: Rows, n_steps: int, discount: float) -> tuple[Transitions, Rows]:
        """Also gives the last step that each spans."""
        if n_steps == 1:
            return Transitions(**self._fields(rows, *Transitions.__dataclass_fields__)), rows
        rewards, count, terminated = self._summed(rows, n_steps, discount)
        last = rows.shift(count - 1)
        return Transitions(
            **self._fields(rows, "observations", "actions"),
            rewards=rewards,
            next_observations=self.gather("next_observations", last),
            terminals=1 - discount ** (count - 1) * (1 - terminated),
        ), last

    def _summed(self, rows: Rows, length: int, discount: float) -> tuple[Tensor, Tensor, Tensor]:
        """The discounted reward, the number of steps in it, and whether the last terminated."""
        steps, counted, terminated = self._counted(rows, length)
        weights = discount ** torch.arange(length, device=counted.device)
        rewards = (self.gather("rewards", steps) * counted * weights).sum(-1)
        return rewards, counted.sum(-1), terminated

    def _counted(self, rows: Rows, length: int) -> tuple[Rows, Tensor, Tensor]:
        """The next steps, those of them that a backup spans, and whether it ends in termination."""
        if length < 1:
            raise OffbenchError(f"A chunk has at least one step; {length} were asked for.")
        steps, logged = rows.window(length)
        known = logged & (steps.index <= steps.last_transition)
        terminals = self.gather("terminals", steps) * known
        counted = known & (terminals.cumsum(-1) == terminals)  # no termination came before
        return steps, counted, terminals.amax(-1)

    def _fields(self, rows: Rows, *fields: str) -> dict[str, Tensor]:
        return {field: self.gather(field, rows) for field in fields}


def _masked(values: Tensor, real: Tensor) -> Tensor:
    return values * (real if values.ndim == real.ndim else real.unsqueeze(-1))
