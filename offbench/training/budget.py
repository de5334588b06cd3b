"""How long a run may be. A throwaway agent is tried once, which also finds its faults early."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from offbench.data.dataset import Dataset
from offbench.data.sampler import Sampler
from offbench.errors import OffbenchError
from offbench.evaluation.policy import NonFiniteAction, Policy
from offbench.protocol.suite import Budget
from offbench.training.flops import FlopCounter

MOST_PHASES = 16
# Enough steps to fill a history, then enough to average over a chunk of actions.
_SETTLING_ACTIONS, _COUNTED_ACTIONS = 32, 16


@dataclass(frozen=True)
class Cost:
    steps: int
    update_flops: Mapping[Hashable, int]  # by phase
    action_flops: int


def measure(
    build: Callable[[int], Policy], dataset: Dataset, steps: int | None, budget: Budget
) -> Cost:
    """The cost of `steps` updates; with None, of as many as `budget` allows."""
    planned = steps or budget.updates
    policy = build(planned)
    action_flops = _action_flops(policy, dataset)
    update_flops: dict[Hashable, int] = {}
    # Phases may depend on the length of the run, so a shortened run is counted again.
    while True:
        phases = Counter(map(policy.agent.phase, range(planned)))
        if len(phases) > MOST_PHASES:
            raise OffbenchError(f"phase() must return at most {MOST_PHASES} different values.")
        for phase in phases:
            if phase not in update_flops:
                update_flops[phase] = _update_flops(policy, dataset, phase)
        total = sum(update_flops[phase] * count for phase, count in phases.items())
        if steps or total <= budget.flops:
            return Cost(planned, update_flops, action_flops)
        planned = int(planned * budget.flops / total)
        if planned == 0:
            raise OffbenchError("One update costs more than the whole budget. Set --steps.")
        policy = build(planned)


def _update_flops(policy: Policy, dataset: Dataset, phase: Hashable) -> int:
    agent = policy.agent
    with FlopCounter() as counter:
        metrics = agent.update(agent.sample(Sampler(dataset, policy.units)), phase)
    if not isinstance(metrics, Mapping):
        raise OffbenchError("update() must return a dict of scalar tensors, such as its losses.")
    return counter.total


def _action_flops(policy: Policy, dataset: Dataset) -> int:
    observation = np.asarray(dataset.observations[:1])
    counter = FlopCounter()
    with policy.evaluating():
        try:
            for _ in range(_SETTLING_ACTIONS):
                policy.act_flat(observation, [0.0])
            with counter:
                for _ in range(_COUNTED_ACTIONS):
                    policy.act_flat(observation, [0.0])
        except NonFiniteAction:
            pass  # the run itself will record this, as divergence
    return counter.total // _COUNTED_ACTIONS
