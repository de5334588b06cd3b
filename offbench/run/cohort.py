"""Runs that share a graph, updated as one: which may join, and each one's own random numbers.

A small update fills little of a GPU, so a cohort's takes hardly longer than one run's.
"""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from offbench.code.versions import short_hash
from offbench.run import state
from offbench.run.graph import cuda_graph, stacking
from offbench.run.graph.agreement import require_agreement
from offbench.run.graph.eager import EagerUpdater, NoFastPath, draw_batch
from offbench.run.graph.modes import Updater
from offbench.run.graph.noise import Draw, hoist_noise
from offbench.run.graph.trace import Trace, batch_tensors, first_line, state_tensors, trace_update
from offbench.run.training import Training
from offbench.support import randomness
from offbench.support.errors import OffbenchError

# A run draws so many updates' batches and noise at once. It must not depend on the cohort.
MOST_AHEAD, BYTES_AHEAD = 256, 16 * 2**20
SHARE_OF_FREE_MEMORY = 0.4  # a card has two processes

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Member:
    run: Training
    traces: Mapping[Hashable, Trace]  # by phase, with their noise as inputs
    draws: Mapping[Hashable, list[Draw]]


def form_cohorts(runs: Sequence[Training]) -> Iterator[tuple[list[Training], Updater]]:
    """One after another, so that only one holds the card's memory. It may leave runs out."""
    groups: dict[str, list[_Member]] = defaultdict(list)
    for run in runs:
        run.attempt(partial(_enlist, groups=groups))
    for group in groups.values():
        size = _most_that_fit(group[0], len(group))
        for members in (group[first : first + size] for first in range(0, len(group), size)):
            try:
                yield [member.run for member in members], _Cohort(members)
            except NoFastPath as reason:
                for member in members:
                    member.run.attempt(partial(_leave_out, reason=reason))


def _enlist(run: Training, groups: dict[str, list[_Member]]) -> None:
    spec = run.spec
    with randomness.seeded(spec.seed, spec.device):
        run.build()
        run.resume()
        probe = spec.build().to(spec.device)
        try:
            if not spec.takes_updates:
                raise NoFastPath("it takes no updates")
            traces = {
                phase: trace_update(probe.agent, run.data, phase, spec.precision)
                for phase in spec.cost.phases
            }
            draws = {phase: hoist_noise(trace.graph) for phase, trace in traces.items()}
            stacking.require_steady_sampling(probe.agent, run.data, traces)
        except NoFastPath as reason:
            return _leave_out(run, reason)
    phases = short_hash([*map(probe.agent.phase, range(spec.last_step))])
    events = run.history.step, spec.steps, spec.options.progress_checks, bool(spec.task.held_out)
    graphs = [stacking.shape_of(trace) for trace in traces.values()]
    groups[repr((phases, events, [*run.history.sums], graphs))].append(_Member(run, traces, draws))


def _leave_out(run: Training, reason: NoFastPath) -> None:
    if run.kept_mode:
        raise OffbenchError(
            f"This run began in a cohort and cannot resume in one, because {reason}."
        )
    log.warning("%s trains alone, because %s.", run.spec.entry, reason)


def _most_that_fit(member: _Member, waiting: int) -> int:
    device = member.run.spec.device
    if device.type != "cuda":
        return waiting
    needed = sum(stacking.bytes_of(trace) + BYTES_AHEAD for trace in member.traces.values())
    most = max(int(SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] / needed), 1)
    return -(-waiting // -(-waiting // most))  # in even parts


class _Cohort(nn.Module):
    """Each agent's tensors become rows of shared ones, so it is saved and played as if alone."""

    def __init__(self, members: Sequence[_Member]) -> None:
        super().__init__()
        self.members, first = members, members[0]
        self.device, self.phases = first.run.spec.device, list(first.traces)
        self.agents = nn.ModuleList(member.run.policy.agent for member in members)
        stacked = stacking.stack([state_tensors(agent) for agent in self.agents])
        self.taken = Counter(map(first.run.policy.agent.phase, range(first.run.history.step)))
        self.ahead: dict[Hashable, list[Tensor]] = {}  # each of (updates, runs, ...)
        self.slots = {
            phase: torch.zeros(1, dtype=torch.int64, device=self.device) for phase in self.phases
        }
        self.drawn: set[Hashable] = set()
        try:
            with randomness.seeded(0, self.device):
                self.update = self._updater(stacked)
                self._require_agreement()
        except (RuntimeError, ImportError, AttributeError, TypeError) as error:
            raise NoFastPath(f"its update cannot be stacked ({first_line(error)})") from error

    def forward(self, phase: Hashable) -> tuple[tuple[str, ...], Tensor]:
        block, slot = divmod(self.taken[phase], len(self.ahead[phase][0]))
        if slot == 0 or phase not in self.drawn:
            self._draw_ahead(phase, block)
            self.slots[phase].fill_(slot)
            self.drawn.add(phase)
        self.taken[phase] += 1
        return self.update(phase)

    def _updater(self, stacked: list[Tensor]) -> Updater:
        updates = {}
        for phase in self.phases:
            example = self._inputs(self.members[0], phase)
            size = np.clip(BYTES_AHEAD // sum(each.nbytes for each in example), 1, MOST_AHEAD)
            shape = int(size), len(self.members)
            self.ahead[phase] = [each.expand(*shape, *each.shape).clone() for each in example]
            traces = [member.traces[phase] for member in self.members]
            updates[phase] = stacking.stacked_update(
                traces, stacked, self.ahead[phase], self.slots[phase]
            )
        if self.device.type == "cuda":
            return cuda_graph.CudaGraphUpdater(self.agents, updates, self.device)
        return lambda phase: updates[phase]()

    def _inputs(self, member: _Member, phase: Hashable) -> list[Tensor]:
        """One update's batch and noise, drawn as an eager update would."""
        batch = draw_batch(member.run.policy.agent, member.run.data, phase)
        return [*batch_tensors(batch), *(draw() for draw in member.draws[phase])]

    def _draw_ahead(self, phase: Hashable, block: int) -> None:
        """From a stream that is keyed by the run's seed and by how far it has come."""
        size = len(self.ahead[phase][0])
        for index, member in enumerate(self.members):
            run, entropy = member.run, [member.run.spec.seed, self.phases.index(phase), block]
            seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
            with randomness.seeded(seed, self.device), torch.no_grad():
                batches = stacking.many_batches(run.policy.agent, run.data, phase, size)
                noise = [draw.many(size) for draw in member.draws[phase]]
            for held, drawn in zip(self.ahead[phase], [*batches, *noise], strict=True):
                held[:, index] = drawn

    def _require_agreement(self) -> None:
        """Of the first run and the last, whose hyperparameters may differ."""
        before = state.capture(self.agents)
        try:
            for index in {0, len(self.members) - 1}:
                run = self.members[index].run
                eager = EagerUpdater(run.policy.agent, run.data, self.device, run.spec.precision)
                require_agreement(partial(self._as_if_alone, index), eager, self.phases)
                state.restore(self.agents, before)
        finally:
            state.restore(self.agents, before)

    def _as_if_alone(self, index: int, phase: Hashable) -> tuple[tuple[str, ...], Tensor]:
        inputs = self._inputs(self.members[index], phase)
        for held, drawn in zip(self.ahead[phase], inputs, strict=True):
            held[0, index] = drawn
        self.slots[phase].zero_()
        names, values = self.update(phase)
        return names, values[index]
