"""A few updates of every phase of a whole run, however late that phase begins."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from offbench.evaluation.policy import Policy
from offbench.protocol.suite import load_suite
from offbench.run import checkpoint
from offbench.run.cost import DEFAULT_BUDGET_SUITE
from offbench.run.spec import Spec
from offbench.support import randomness
from offbench.support.devices import CPU
from offbench.verify import tasks
from offbench.verify.subject import Subject, take_updates

TASK = tasks.CONDITIONING
UPDATES = 20  # in all, unless that leaves a phase fewer than the next
FEWEST_UPDATES = 9
UPDATES_BEFORE_STOP = 7  # a prime, so that a hidden counter is unlikely to have come full circle


@dataclass(frozen=True)
class Tour:
    spec: Spec
    visits: dict[Hashable, list[int]]  # for each phase, the first steps that are of it

    @classmethod
    def of(cls, subject: Subject, task: tasks.Diagnostic = TASK) -> Tour:
        budget = load_suite(DEFAULT_BUDGET_SUITE).budget
        assert budget
        spec = subject.spec(task, steps=max(subject.steps, subject.preset.steps or budget.updates))
        count = max(UPDATES // len(spec.cost.phases), FEWEST_UPDATES)
        agent, visits = spec.build().agent, defaultdict(list)
        for step in range(spec.steps):
            visits[agent.phase(step)].append(step)
        return cls(spec, {phase: steps[:count] for phase, steps in visits.items()})

    @property
    def extent(self) -> str:
        return f" in each of {len(self.visits)} phases" if len(self.visits) > 1 else ""

    def take(self, seed: int, interrupted: bool = False) -> Policy:
        """If `interrupted`, a new agent takes over from a checkpoint once in each phase."""
        spec, visits = self.spec, self.visits.values()
        stops = {steps[:UPDATES_BEFORE_STOP][-1] for steps in visits} if interrupted else ()
        with randomness.seeded(seed, CPU), tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, checkpoint.CHECKPOINT_FILE)
            policy = spec.build()
            for step in sorted(step for steps in visits for step in steps):
                take_updates(spec, policy, [step])
                if step in stops:
                    checkpoint.save(path, policy, checkpoint.History(step=step + 1))
                    with randomness.seeded(seed, CPU):
                        policy = spec.build()
                    checkpoint.load(path, policy)
        return policy.eval()
