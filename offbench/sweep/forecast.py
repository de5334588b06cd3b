"""How long a sweep will take, from a moment of each entry's updates and actions on this machine."""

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
from offbench.support import devices, randomness
from offbench.support.flops import FlopCounter, TooManyFlops
from offbench.sweep.job import Job, spec_of

TRIAL_SECONDS, ACTING_SECONDS = 0.3, 1.0
MOST_FLOPS = {"cpu": 3e10, "cuda": 1e13}  # of one update: about a second
ACTION_SHARE = 0.1  # of that, since an action's products are thin and wait for memory
START_SECONDS = 6.0
ENVIRONMENT_STEP_SECONDS = 2e-4


class Duration(NamedTuple):
    seconds: float
    cut_short: bool  # the model was too large to run whole, so the truth is more than this


def duration_of_one(jobs: Sequence[Job], device: str) -> Duration:
    """For a run of one entry, with eager updates and episodes that last to their time limit."""
    job = next((job for job in jobs if _is_here(job)), None) or _on_stand_in(jobs[0])
    spec = spec_of(job.with_options(device=device))
    task, limit = spec.task, MOST_FLOPS[spec.device.type]
    with devices.threads(1), randomness.seeded(job.seed, spec.device), devices.enough_memory():
        policy = spec.build().to(spec.device)
        update = _update(policy, task.dataset, limit) if spec.takes_updates else Duration(0, False)
        action = _action(policy, task.dataset, ACTION_SHARE * limit)
    checks = spec.options.progress_checks
    episodes = spec.episodes + checks * spec.options.progress_episodes
    step = (1 + checks) * action.seconds + episodes * ENVIRONMENT_STEP_SECONDS
    playing = task.info.horizon * step if task.environment else 0
    seconds = START_SECONDS + spec.steps * update.seconds + playing
    return Duration(seconds, update.cut_short or action.cut_short)


def _update(policy: Policy, dataset: Dataset, limit: float) -> Duration:
    update = EagerUpdater(policy.agent, Sampler(dataset, policy.units), policy.device)
    began = time.perf_counter()
    try:
        with FlopCounter(limit):
            update(policy.agent.phase(0))
    except TooManyFlops:
        return Duration(time.perf_counter() - began, True)
    count, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TRIAL_SECONDS:
        update(policy.agent.phase(count))[1].tolist()
        count += 1
    return Duration(elapsed / count, False)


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
