"""The final evaluation. A cohort's is spread over processes, since the card waits for it."""

from __future__ import annotations

import multiprocessing
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from offbench.envs.choice import Choice
from offbench.evaluation.policy import load_policy
from offbench.evaluation.rescore import rescore
from offbench.evaluation.rollout import Stream
from offbench.protocol.scores import Evaluation
from offbench.run.training import Training
from offbench.support.cores import usable_cores

FEWEST_TO_SPREAD = 4  # a process takes seconds to start


def score(runs: Sequence[Training]) -> None:
    """And end each run, unless it has failed."""
    results: dict[Training, Evaluation | None] = {}
    light = [run for run in runs if run.going and _can_be_sent(run)]
    with ExitStack() as stack:
        sent = _send(light, stack) if min(len(light), usable_cores()) >= FEWEST_TO_SPREAD else {}

        def play(run: Training) -> None:
            away = sent.get(run)
            results[run] = away.result() if away else run.play(Stream.FINAL, run.spec.episodes)

        for run in runs:
            if run.going:
                run.attempt(play)
            if not run.failure:
                run.attempt(lambda run: run.end(results.get(run)))


def _can_be_sent(run: Training) -> bool:
    spec, on_cpu = run.spec, run.trial.cpu_twin or run.spec.device.type == "cpu"
    findable = spec.algorithm.path and not callable(spec.options.env)
    plain = not (spec.task.reward_functions or run.policy.lacks_reward)
    return bool(on_cpu and findable and plain and spec.task.environment)


def _send(runs: Sequence[Training], stack: ExitStack) -> dict[Training, Future[Evaluation]]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    count, context = min(len(runs), usable_cores()), multiprocessing.get_context("spawn")
    pool, sent = stack.enter_context(ProcessPoolExecutor(count, context)), {}
    for index, run in enumerate(runs):
        run.policy.save(path := folder / str(index))
        options = run.spec.options
        sent[run] = pool.submit(_play, path, options.environment, options.allow_entry_points)
    return sent


def _play(policy: Path, environment: Choice, allow_entry_points: bool) -> Evaluation:
    return rescore(load_policy(policy), environment, allow_entry_points=allow_entry_points)
