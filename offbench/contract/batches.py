"""What an agent can draw from its data: rows of the log, and the usual batches made of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rows:
    """Places in the log, for `Data.gather`. However they are moved, they stay in their episodes."""

    index: Tensor  # two places are the same step where this is equal
    episodes: Tensor
    first: Tensor  # the index of the episode's first step
    last: Tensor
    last_transition: Tensor  # `last`, or the one before if the log lacks what followed that

    @property
    def timesteps(self) -> Tensor:
        return self.index - self.first

    @property
    def steps_left(self) -> Tensor:
        """How many of the episode's steps come after this one."""
        return self.last - self.index

    @property
    def transitions_left(self) -> Tensor:
        """How many of those have a known outcome."""
        return self.last_transition - self.index

    def shift(self, offsets: Tensor | int) -> Rows:
        """So many steps later, or earlier. It stops at the episode's ends."""
        return replace(self, index=(self.index + offsets).clamp(self.first, self.last))

    def window(self, length: int, history: int = 0) -> tuple[Rows, Tensor]:
        """Consecutive rows on a new last axis, of which `history` come before this one.

        Beyond the episode's ends the nearest step is repeated, and the second result is False.
        """
        offsets = torch.arange(-history, length - history, device=self.index.device)
        column = Rows(*(values.unsqueeze(-1) for values in vars(self).values()))
        rows = column.shift(offsets)
        return rows, rows.index == column.index + offsets

    def where(self, condition: Tensor, others: Rows) -> Rows:
        """These where `condition` holds, and `others` elsewhere."""
        pairs = zip(vars(self).values(), vars(others).values(), strict=True)
        return Rows(*(torch.where(condition, ours, theirs) for ours, theirs in pairs))


@dataclass(frozen=True, kw_only=True)
class Pairs:
    observations: Tensor  # (batch, observation)
    actions: Tensor  # (batch, action), or (batch,) integers


@dataclass(frozen=True, kw_only=True)
class Transitions:
    observations: Tensor
    actions: Tensor
    rewards: Tensor  # (batch,)
    next_observations: Tensor
    terminals: Tensor  # (batch,), 1.0 on true termination; a time limit leaves it 0.0


@dataclass(frozen=True, kw_only=True)
class Sarsa(Transitions):
    next_actions: Tensor  # what the log did next; zero where the episode had ended
    continues: Tensor  # (batch,), 1.0 where there was a next action


@dataclass(frozen=True, kw_only=True)
class WithReturns(Transitions):
    # Discounted, from this step on. A cut-off episode whose last reward is a cost pays it forever.
    returns: Tensor


@dataclass(frozen=True, kw_only=True)
class Decisions(Transitions):
    """Transitions that take unequal times: the target is r + γ^durations·(1 − d)·V(s′)."""

    durations: Tensor  # (batch,)


@dataclass(frozen=True, kw_only=True)
class Windows:
    """Consecutive steps of one episode. Those beyond its ends are padding, and masked."""

    observations: Tensor  # (batch, time, observation)
    actions: Tensor
    rewards: Tensor  # (batch, time)
    returns_to_go: Tensor  # to the episode's end, including the step's own reward
    timesteps: Tensor  # steps since the episode began
    mask: Tensor  # 1.0 on real steps


@dataclass(frozen=True, kw_only=True)
class Chunks:
    """Several steps as one transition: the target is `rewards + discounts * V(next_observations)`.

    The steps that count stop early at a termination, or where the log was cut.
    """

    observations: Tensor  # (batch, observation), before the first action
    actions: Tensor  # (batch, length, action). Beyond the episode's end, its last is repeated
    rewards: Tensor  # (batch,), the discounted sum over the steps that count
    next_observations: Tensor  # after the last step that counts
    discounts: Tensor  # (batch,), discount ** (steps that count), or 0.0 after a termination
    mask: Tensor  # (batch, length), 1.0 on actions that were logged
    complete: Tensor  # (batch,), 0.0 where the log was cut before the chunk's outcome


@dataclass(frozen=True, kw_only=True)
class WithGoals(Transitions):
    goals: Tensor  # (batch, info.goal_size)
    reached: Tensor  # (batch,), 1.0 where the goal was taken from this very step


class Data(Protocol):
    """Draws from the dataset: uniform over its steps, unless the user has weighted episodes."""

    def rows(
        self,
        count: int,
        *,
        transitions: bool = False,  # only steps with a next observation, or that terminate
        top_fraction: float = 1.0,  # only this share of the episodes, those of the best returns
    ) -> Rows: ...

    def gather(self, field: str, rows: Rows) -> Tensor:
        """A tensor of shape (*rows.index.shape, ...), in the agent's units.

        `field` is "observations", "next_observations", "goals", "actions", "rewards",
        "terminals", or one of `info.extras`. Extras come as they were logged.
        """

    def returns_to_go(self, rows: Rows, discount: float = 1.0) -> Tensor:
        """To the episode's end, including the step's own reward."""

    def across_episodes(self, rows: Rows, length: int) -> tuple[Rows, Tensor]:
        """As `rows.window(length)`, but it runs on into the next episodes of the same history."""

    def earlier_episodes(self, rows: Rows, count: int) -> tuple[Rows, Tensor]:
        """On a new last axis, the first steps of `count` episodes, ending with each row's own.

        Before the history's start its first episode is repeated, and the second result is False.
        """

    def goal_rows(
        self,
        rows: Rows,  # of one axis
        *,
        current: float = 0.0,  # the share of goals that are the step itself
        anywhere: float = 0.0,  # the share drawn from all the data; the rest come later on
        discount: float = 1.0,  # below 1, n steps later has the chance (1 - γ) γ^(n - 1)
    ) -> Rows:
        """Hindsight goals. A later one is uniform over the transitions left, or else geometric."""

    def transitions_at(self, rows: Rows, n_steps: int = 1, discount: float = 1.0) -> Transitions:
        """With `n_steps`, r + γ(1 − d)·V(s′) is the n-step target.

        r is the discounted sum of k rewards, and s′ follows them; k is below n only at an
        episode's end. d is 1 after a termination, and otherwise 1 − γ^(k − 1).
        """

    def chunks_at(self, rows: Rows, length: int, discount: float) -> Chunks: ...

    def transitions(
        self, batch_size: int, n_steps: int = 1, discount: float = 1.0
    ) -> Transitions: ...

    def pairs(self, batch_size: int, top_fraction: float = 1.0) -> Pairs: ...

    def demonstrations(self, batch_size: int) -> Pairs:
        """From the episodes that `--demonstrations` gave, or else from the log's best one."""

    def sarsa(self, batch_size: int, n_steps: int = 1, discount: float = 1.0) -> Sarsa: ...

    def with_returns(self, batch_size: int, discount: float, n_steps: int = 1) -> WithReturns: ...

    def decisions(self, batch_size: int, n_steps: int, discount: float, timed: bool) -> Decisions:
        """Each spans up to `n_steps` steps. A step lasts its `duration` if `timed`, or else 1."""

    def windows(
        self,
        batch_size: int,
        length: int,
        *,
        history: int = 0,  # this many of the steps come before the one that was drawn
        repeat_edges: bool = False,  # pad with the nearest real step, not with zeros
        discount: float = 1.0,  # of the returns-to-go
        termination_reward: float = 0.0,  # added to the reward of a step that terminates
    ) -> Windows: ...

    def chunks(self, batch_size: int, length: int, discount: float) -> Chunks: ...

    def with_goals(
        self, batch_size: int, *, current: float = 0.0, anywhere: float = 0.0, discount: float = 1.0
    ) -> WithGoals: ...
