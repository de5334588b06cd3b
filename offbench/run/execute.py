"""Runs from spec to record: claim a folder, begin or resume, loop, score, and write the results."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from offbench.code.algorithm_files import Algorithm, AlgorithmSource
from offbench.evaluation import known_code
from offbench.protocol.record import Record
from offbench.run import base, ended, logs, rungs
from offbench.run.claim import claimed, find
from offbench.run.graph import arithmetic
from offbench.run.graph.modes import make_updater
from offbench.run.loop import run_loop
from offbench.run.resolving import make_spec
from offbench.run.scoring import score
from offbench.run.spec import Spec
from offbench.run.training import Progress, Training
from offbench.run.trial import try_out
from offbench.support import devices, randomness
from offbench.support.errors import OffbenchError
from offbench.support.progress import show_progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run that has ended. It can stand wherever the path of its folder can."""

    folder: Path
    record: Record

    def __fspath__(self) -> str:
        return str(self.folder)


Outcome = Run | Exception


def train(algorithm: AlgorithmSource | Algorithm, dataset: Any, **keywords: Any) -> Run:
    """Train, score and record one run; or resume it; or return it if it has already ended.

    `algorithm` is a name, a path or an `Agent` subclass, and `dataset` is anything that
    `load_dataset` takes. Keywords are the flags of `offbench train` (`env`, `preset`, `steps`,
    `seed`, `device`, `out`, ...) and the fields of the algorithm's config.
    """
    spec = make_spec(algorithm, dataset, keywords)
    with show_progress(f"{spec.entry} on {spec.dataset.id}") as on_progress:
        return execute(spec, on_progress)


def execute(spec: Spec, on_progress: Progress) -> Run:
    (outcome,) = execute_all([spec], [on_progress])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def execute_all(specs: Sequence[Spec], reporters: Sequence[Progress]) -> list[Outcome]:
    """Runs of one suite, if several, a rung at a time. One's failure is its own."""
    outcomes: dict[Spec, Outcome] = {}
    waiting = dict(zip(specs, reporters, strict=True))
    with devices.threads(specs[0].options.threads):
        for rung in rungs.stops(specs[0]):
            stages = {spec: rungs.stopped_at(spec, rung) for spec in waiting}
            done = _stage({stages[spec]: waiting[spec] for spec in waiting}, rung is None)
            for spec, stage in stages.items():
                outcomes[spec] = outcome = done[stage]
                if isinstance(outcome, Exception) or outcome.record.status != "stopped":
                    del waiting[spec]
    return [outcomes[spec] for spec in specs]


def _stage(reporters: dict[Spec, Progress], last: bool) -> dict[Spec, Outcome]:
    outcomes: dict[Spec, Outcome] = {}
    with ExitStack() as stack:
        begun: dict[Training, Spec] = {}
        for spec, on_progress in reporters.items():
            try:
                opened = _open(spec, on_progress, stack, last)
            except Exception as error:
                outcomes[spec] = error
                continue
            if isinstance(opened, Run):
                outcomes[spec] = opened
            else:
                begun[opened] = spec
        for training in _train_in_cohorts([each for each in begun if each.wants_cohort]):
            training.attempt(_train_alone)
        for training, spec in begun.items():
            if not training.wants_cohort:
                training.attempt(_train_alone)
            outcomes[spec] = training.failure or Run(training.folder, training.record)
    return outcomes


@devices.enough_memory()
def _open(spec: Spec, on_progress: Progress, stack: ExitStack, last: bool) -> Run | Training:
    logs.require_packages(spec.options)
    found = find(spec)
    trial = None if found.ended else try_out(found.spec)  # before the disk is touched
    claim = stack.enter_context(claimed(spec))
    spec = claim.spec
    known_code.remember(spec.algorithm, known_code.stamp_of(spec.algorithm))
    if claim.ended and claim.earlier:
        ended.mend_policy(spec, claim.folder, claim.earlier)
        if last:
            log.info("%s has already ended; nothing was trained.", claim.folder)
        if last and claim.earlier.updates > (spec.options.stop_at or claim.earlier.updates):
            log.warning("Its record is of update %d, past --stop-at.", claim.earlier.updates)
        return Run(claim.folder, claim.earlier)
    trial, trained = trial or try_out(spec), None
    if spec.base:
        trained = _base_run(spec.base, on_progress)
        on_it = replace(spec, trained_base=trained.policy).but(cost=spec.cost)
        claim = replace(claim, spec=on_it)
    return Training(claim, trial, trained, on_progress, stack)


def _base_run(spec: Spec, on_progress: Progress) -> base.Trained:
    """One that has come far enough is only read, so that many refiners can share it."""
    try:
        if not (claim := find(spec)).ended:
            log.info("Training the base, %s, in %s.", spec.entry, claim.folder)
            return base.trained(execute(spec, on_progress).folder, spec.last_step)
        return base.trained(claim.folder, spec.last_step)
    except OffbenchError as error:
        raise OffbenchError(f"The base, {spec.entry}, cannot be used. {error}") from error


def _train_alone(training: Training) -> None:
    spec = training.spec
    with _arithmetic_of(training), randomness.seeded(spec.seed, spec.device):
        training.build()
        update, mode = make_updater(spec, training.policy, training.kept_mode, training.data)
        training.resume()
        training.start(mode)
        run_loop([training], update)
        score([training])


def _train_in_cohorts(trainings: list[Training]) -> list[Training]:
    """Gives those that could join none."""
    if not trainings:
        return []
    from offbench.run.cohort import form_cohorts

    with _arithmetic_of(trainings[0]):
        left = list(trainings)
        for members, update in form_cohorts(trainings):
            left = [training for training in left if training not in members]
            for member in members:
                member.attempt(partial(Training.start, mode="cohort", cohort=len(members)))
            try:
                run_loop(members, update)
                score(members)
            except Exception as error:  # of the update that they share
                for member in members:
                    member.failure = member.failure or error
    return [training for training in left if not training.failure]


def _arithmetic_of(training: Training) -> Any:
    spec = training.spec
    return arithmetic.chosen(spec.device, spec.precision, training.trial.deterministic)
