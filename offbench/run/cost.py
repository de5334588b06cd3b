"""What a run costs, counted on throwaway agents, and how long a budget lets it be."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar

import torch

from offbench.data.dataset import Dataset
from offbench.data.sampler import Sampler
from offbench.evaluation.policy import NonFiniteAction, Policy
from offbench.protocol.suite import Budget, load_suite
from offbench.run.base import takes_updates
from offbench.run.graph.eager import draw_batch, tensors_among
from offbench.run.spec import Spec
from offbench.support import randomness
from offbench.support.devices import CPU
from offbench.support.errors import OffbenchError
from offbench.support.flops import FlopCounter, TooManyFlops

DEFAULT_BUDGET_SUITE = "core"
MOST_PHASES = 16
MOST_COUNTED = 10  # times a suite's limit on an action; a count of more could take many minutes
# Enough to fill a history, and at their end enough to average over a chunk of actions.
REHEARSED_ACTIONS, _COUNTED_ACTIONS = 48, 16
_LIGHT_ACTION_FLOPS = 5e6

Reading = TypeVar("Reading", int, float)


class Update(NamedTuple):
    flops: int
    tensors: tuple[str, ...]  # its metrics that are no scalars


@dataclass(frozen=True)
class Cost:
    """Each figure is counted when it is first needed, so planning a large model executes none."""

    spec: Spec
    steps: int
    device: torch.device

    @cached_property
    def phases(self) -> Counter[Hashable]:
        with self._throwaway() as policy:
            return self._phases_of(policy)

    @cached_property
    def updates(self) -> Mapping[Hashable, Update]:
        """By phase."""
        with self._throwaway() as policy:
            phases = vars(self)["phases"] = self._phases_of(policy)
            data = Sampler(self.spec.task.dataset, policy.units)
            return {phase: _try_update(policy, data, phase) for phase in phases}

    @property
    def update_flops(self) -> Mapping[Hashable, int]:
        return {phase: update.flops for phase, update in self.updates.items()}

    @property
    def training_flops(self) -> int:
        return sum(flops * self.phases[phase] for phase, flops in self.update_flops.items())

    @property
    def setup_flops(self) -> int:
        """What `prepare` and the data tools fit is inside the budget too."""
        assert self.phases  # by now an agent has been prepared
        return self.spec.task.tool_flops + self.spec.preparer.flops

    @cached_property
    def action_flops(self) -> int:
        with self._throwaway() as policy:
            actions = rehearsal(policy, self.spec.task.dataset)
            list(islice(actions, REHEARSED_ACTIONS - _COUNTED_ACTIONS))  # counting is slow
            with FlopCounter() as counter:
                list(actions)
        return counter.total // _COUNTED_ACTIONS

    def count_action(self, most: float) -> int | None:
        """None as soon as the actions prove to cost more than `most` each."""
        with suppress(TooManyFlops), self._throwaway() as policy:
            with FlopCounter(most * REHEARSED_ACTIONS) as counter:
                spent = [counter.total for _ in rehearsal(policy, self.spec.task.dataset)]
            vars(self)["action_flops"] = _growth(spent) // _COUNTED_ACTIONS
            return self.action_flops
        return None

    def acts_lightly(self) -> bool:
        """Whether an action is so little work that a CPU takes it sooner than a GPU would."""
        flops = vars(self).get("action_flops") or self.count_action(_LIGHT_ACTION_FLOPS)
        return flops is not None and flops <= _LIGHT_ACTION_FLOPS

    @contextmanager
    def _throwaway(self) -> Iterator[Policy]:
        with randomness.seeded(self.spec.seed, self.device):
            yield self.spec.build(self.steps).to(self.device)

    def _phases_of(self, policy: Policy) -> Counter[Hashable]:
        phases = Counter(map(policy.agent.phase, range(self.steps)))
        if len(phases) > MOST_PHASES:
            raise OffbenchError(f"phase() must return at most {MOST_PHASES} different values.")
        return phases


def cost_of(spec: Spec) -> Cost:
    limits = spec.suite.budget if spec.suite else None
    if spec.base and not spec.takes_updates:
        cost = Cost(spec, spec.base.steps, spec.device)
    elif spec.length:
        cost = Cost(spec, spec.length, spec.device)
    else:
        charged = spec.base.cost if spec.base and limits else None
        budget = limits or load_suite(DEFAULT_BUDGET_SUITE).budget
        assert budget is not None
        cost = within(
            budget, Cost(spec, 1, CPU), charged
        )  # on the CPU, so that every device agrees
    if limits and limits.flops_per_action:
        _require_cheap_actions(cost, limits.flops_per_action)
    return cost


def _require_cheap_actions(cost: Cost, allowed: float) -> None:
    spent = cost.count_action(MOST_COUNTED * allowed)
    if spent is None or spent > allowed:
        amount = f"{spent / 1e6:,.1f}" if spent else f"over {MOST_COUNTED * allowed / 1e6:g}"
        raise OffbenchError(
            f"{cost.spec.algorithm.name} spends {amount} MFLOP on an action, and the suite "
            f"allows {allowed / 1e6:g}. Make its networks or its search smaller."
        )


def within(budget: Budget, cost: Cost, base: Cost | None = None) -> Cost:
    """As many updates as the budget allows, after what a refiner's `base` takes of it."""
    cost = replace(cost, steps=budget.updates)
    spent = base.setup_flops + base.training_flops if base else 0
    # Phases may depend on the length of the run, so a shortened run is counted again.
    while budget.flops:
        total, left = cost.training_flops, budget.flops - cost.setup_flops - spent
        if total <= left:
            break
        cost = replace(cost, steps=int(cost.steps * left / max(total, 1)))
        if cost.steps <= 0:
            what = "its base leaves of the" if base else "the whole"
            raise OffbenchError(f"One update costs more than {what} budget. Set --steps.")
    return cost


def _try_update(policy: Policy, data: Sampler, phase: Hashable) -> Update:
    if not takes_updates(type(policy.agent)):
        return Update(0, ())
    with FlopCounter() as counter:
        metrics = policy.agent.update(draw_batch(policy.agent, data, phase), phase)
    if not isinstance(metrics, Mapping):
        raise OffbenchError("update() must return a dict of scalar tensors, such as its losses.")
    return Update(counter.total, tuple(tensors_among(metrics)))


def action_seconds(policy: Policy, dataset: Dataset) -> float:
    times = [time.perf_counter() for _ in rehearsal(policy, dataset)]
    return _growth(times) / _COUNTED_ACTIONS


def rehearsal(policy: Policy, dataset: Dataset) -> Iterator[None]:
    """Yields after each of a few actions, so that the caller can read a clock or a counter."""
    observation = dataset.policy_inputs(slice(1))
    policy.reset()
    with policy.evaluating():
        for _ in range(REHEARSED_ACTIONS):
            with suppress(NonFiniteAction):  # the run itself will record it, as divergence
                policy.rehearse(observation)
            yield
    policy.reset()


def _growth(readings: list[Reading]) -> Reading:
    return readings[-1] - readings[-1 - _COUNTED_ACTIONS]
