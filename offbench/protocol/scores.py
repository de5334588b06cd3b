"""What an evaluation found."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from offbench.envs.description import Environment
from offbench.support.schema import Model


class Evaluation(Model):
    returns: tuple[float, ...] = Field(min_length=1)  # raw, one for each episode
    lengths: tuple[PositiveInt, ...]
    mean_return: float
    # 0 is random and 100 is expert, or else the percentage of successes; null with neither
    score: float | None
    # Where the score is of successes. With several tasks, episode n is at task n % tasks + 1.
    successes: tuple[bool, ...] | None = Field(default=None, exclude_if=lambda s: s is None)
    # Each episode's sum of `info["cost"]`, where the environment gives one.
    costs: tuple[float, ...] | None = Field(default=None, exclude_if=lambda c: c is None)
    # The mean return at each episode of a lifetime. Each of `returns` is then its later half's.
    by_episode: tuple[float, ...] | None = Field(default=None, exclude_if=lambda c: c is None)

    @classmethod
    def of(
        cls,
        returns: Sequence[float],
        lengths: Sequence[int],
        environment: Environment,
        successes: Sequence[bool] | None = None,
    ) -> Evaluation:
        mean, references = statistics.fmean(returns), environment.references
        plain = cls(returns=tuple(returns), lengths=tuple(lengths), mean_return=mean, score=None)
        if not environment.scored_by_success:
            return plain.replace(score=references.score(mean) if references else None)
        if not successes:
            return plain
        return plain.replace(score=_percentage(successes), successes=tuple(successes))

    @model_validator(mode="after")
    def _one_for_each_episode(self) -> Self:
        for name, values in {"successes": self.successes, "costs": self.costs}.items():
            if values is not None and len(values) != len(self.returns):
                raise ValueError(f"`{name}` needs one entry for each of the returns")
        return self

    def task_scores(self, environment: Environment) -> dict[int, float]:
        """The percentage of successes at each task that was played, by its `task_id`."""
        tasks, successes = environment.tasks or 1, self.successes or ()
        return {at + 1: _percentage(successes[at::tasks]) for at in range(tasks)[: len(successes)]}


def _percentage(successes: Sequence[bool]) -> float:
    return 100 * sum(successes) / len(successes)


class CurvePoint(Model):
    """A progress check. It is never reported as a result."""

    step: int
    mean_return: float
    score: float | None
