"""How long a sweep will take, from a moment of each entry's updates and actions on this CPU.

Compiling would take too long, so its effect comes from the figures of docs/speed.md. So does a
GPU's speed: a sweep is often planned on a node that has none.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from offbench.catalog import listing
from offbench.data.dataset import Dataset
from offbench.data.sampler import Sampler
from offbench.evaluation.policy import Policy
from offbench.protocol.suite import SuiteDataset, load_suite
from offbench.run.cost import rehearsal
from offbench.run.graph.eager import EagerUpdater
from offbench.run.graph.modes import wanted_mode
from offbench.run.spec import Spec
from offbench.support import devices, randomness
from offbench.support.flops import FlopCounter, TooManyFlops
from offbench.sweep.job import Job, spec_of

TRIAL_SECONDS, ACTING_SECONDS = 0.3, 1.0
MOST_FLOPS = 3e10  # of one update: about a second
ACTION_SHARE = 0.1  # of that, since an action's products are thin and wait for memory
START_SECONDS = 6.0
ENVIRONMENT_STEP_SECONDS = 2e-4
# Of an eager update on a CPU. Compiling takes away Python's time, which a large update lacks.
SMALL_FLOPS, COMPILED_SMALL, COMPILED_LARGE, BF16_SHARE = 1e8, 0.4, 0.8, 0.65
# On an H100: an update's fixed cost, alone and among other runs, and its rate of work.
CARD_SECONDS_ALONE, CARD_SECONDS_SHARED, CARD_SECONDS_EAGER = 2e-4, 4e-5, 1e-2
CARD_FLOPS_IN_FP32, CARD_FLOPS = 1e13, 2e13


class Duration(NamedTuple):
    seconds: float
    cut_short: bool  # the model was too large to run whole, so the truth is more than this
    card_seconds: float = 0.0  # for which it keeps a GPU from other runs


def duration_of_one(jobs: Sequence[Job], on_card: bool) -> Duration:
    """For a run of one entry, with episodes that last to their time limit."""
    job = next((job for job in jobs if _is_here(job)), None) or _on_stand_in(jobs[0])
    wanted = job.options.precision
    spec = spec_of(job.with_options(device="cpu", precision="fp32" if on_card else wanted))
    task, options = spec.task, spec.options
    with devices.threads(1), randomness.seeded(job.seed, spec.device), devices.enough_memory():
        policy, update, flops = spec.build(), Duration(0, False), 0
        if spec.takes_updates:
            update, flops = _update(policy, task.dataset, MOST_FLOPS * (10 if on_card else 1))
        action = _action(policy, task.dataset, ACTION_SHARE * MOST_FLOPS)
    if on_card:
        work = flops / (CARD_FLOPS_IN_FP32 if wanted == "fp32" else CARD_FLOPS)
        fixed = CARD_SECONDS_EAGER if options.compile is False else CARD_SECONDS_ALONE
        each, shared = fixed + work, CARD_SECONDS_SHARED + work
    else:
        each, shared = update.seconds * _compiled_share(spec, flops), 0.0
    checks = options.progress_checks
    episodes = spec.episodes + checks * options.progress_episodes
    step = (1 + checks) * action.seconds + episodes * ENVIRONMENT_STEP_SECONDS
    playing = task.info.horizon * step if task.environment else 0
    seconds = START_SECONDS + spec.last_step * each + playing
    return Duration(seconds, update.cut_short or action.cut_short, spec.last_step * shared)


def _compiled_share(spec: Spec, flops: int) -> float:
    if wanted_mode(spec) == "eager":
        return 1.0
    share = COMPILED_SMALL if flops < SMALL_FLOPS else COMPILED_LARGE
    return share * (BF16_SHARE if spec.precision == "bf16" else 1)


def _update(policy: Policy, dataset: Dataset, limit: float) -> tuple[Duration, int]:
    """And its FLOPs."""
    update = EagerUpdater(policy.agent, Sampler(dataset, policy.units), policy.device)
    began = time.perf_counter()
    try:
        with FlopCounter(limit) as counter:
            update(policy.agent.phase(0))
    except TooManyFlops:
        return Duration(time.perf_counter() - began, True), int(limit)
    if counter.total > MOST_FLOPS:
        return Duration(time.perf_counter() - began, False), counter.total
    count, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TRIAL_SECONDS:
        update(policy.agent.phase(count))[1].tolist()
        count += 1
    return Duration(elapsed / count, False), counter.total


def _action(policy: Policy, dataset: Dataset, limit: float) -> Duration:
    """Only the first is counted, since counting slows an action."""
    actions, began = rehearsal(policy, dataset), time.perf_counter()
    try:
        with FlopCounter(limit):
            next(actions)
    except TooManyFlops:
        return Duration(time.perf_counter() - began, True)
    count, began = 0, time.perf_counter()
    for _ in actions:
        count += 1
        if time.perf_counter() - began > ACTING_SECONDS:
            break
    return Duration((time.perf_counter() - began) / count, False)


def _is_here(job: Job) -> bool:
    return job.source in listing.built_in() or Path(job.source).expanduser().exists()


def _on_stand_in(job: Job) -> Job:
    """A forecast downloads nothing."""
    name = load_suite("quick").datasets[0].id
    return job.replace(dataset=SuiteDataset(id=name, episodes=job.dataset.episodes), source=name)
