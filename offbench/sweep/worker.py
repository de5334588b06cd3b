"""Some runs of a sweep, in a process of their own: `python -m offbench.sweep.worker`.

It reads its jobs from the first line of standard input and reports in JSON lines on standard
output. Everything else that it prints goes to standard error, which is their log.
"""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from offbench.support.errors import OffbenchError
from offbench.sweep.job import Job, Tasks, spec_of

if TYPE_CHECKING:
    from offbench.run.spec import Spec


OUT_OF_TIME = "the time was up"


@dataclass(frozen=True)
class Failure:
    cause: str
    log: Path


Ended = Generator[tuple[Job, Path | Failure], None, None]  # closing it stops every run
JobProgress = Callable[[Job, int, int], None]
Report = dict[str, str]  # of a job that is over: its "folder", or else its "error"


class Executor(Protocol):
    def wait_for_strays(self) -> None:
        """Until nothing that an earlier sweep started is still running."""

    def run(self, jobs: Sequence[Job], on_progress: JobProgress) -> Ended: ...


def outcome_of(report: Report, log: Path) -> Path | Failure:
    return Failure(report["error"], log) if "error" in report else Path(report["folder"])


def attempt(
    jobs: Sequence[Job], on_progress: JobProgress, on_end: Callable[[Job, Report], None]
) -> None:
    """Run the jobs in this process. Those that might make a cohort share a thread."""
    from offbench.run.execute import execute_all
    from offbench.run.graph.turns import together
    from offbench.run.training import Pause

    def report(job: Job, step: int, steps: int) -> None:
        on_progress(job, step, steps)
        if job.out_of_time and step < steps:  # one that has only its episodes left may end
            raise Pause(OUT_OF_TIME)

    def run(group: list[tuple[Job, Spec]]) -> None:
        reporters = [partial(report, job) for job, _ in group]
        outcomes = execute_all([spec for _, spec in group], reporters)
        for (job, _), outcome in zip(group, outcomes, strict=True):
            if isinstance(outcome, Pause):
                on_end(job, {"error": OUT_OF_TIME})
            elif isinstance(outcome, Exception):
                on_end(job, _failed(outcome))
            else:
                on_end(job, {"folder": str(outcome.folder)})

    logging.basicConfig(format="%(message)s")
    logging.getLogger("offbench").setLevel(logging.INFO)
    groups: dict[object, list[tuple[Job, Spec]]] = defaultdict(list)
    tasks: Tasks = {}
    for job in jobs:
        try:
            spec = spec_of(job, tasks)
            device, info = spec.device, spec.task.info
        except Exception as error:
            on_end(job, _failed(error))
            continue
        alike = spec.algorithm.name, info.observation_size, info.action_size
        groups[alike if spec.in_cohort else job.folder].append((job, spec))
    if groups:
        together([partial(run, group) for group in groups.values()], device)


def _failed(error: Exception) -> Report:
    """Prints why, for the log."""
    if isinstance(error, OffbenchError):
        print(error, file=sys.stderr)
        return {"error": str(error)}
    traceback.print_exception(error)
    return {"error": f"{type(error).__name__}: {error}"}


def _exit_with_parent(pipe: int) -> None:
    """The pipe closes however the parent dies, and the last checkpoint is always whole."""
    while os.read(pipe, 1024):
        pass
    if hasattr(os, "killpg") and os.getpgid(0) == os.getpid():
        os.killpg(0, signal.SIGKILL)  # with any compiler that it has started
    os._exit(1)


def main() -> None:
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    jobs = [Job.model_validate(job) for job in json.loads(sys.stdin.readline())]
    # On Windows, loading a library or starting a program waits for any read of standard input.
    pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    threading.Thread(target=_exit_with_parent, args=[pipe], daemon=True).start()

    def report(job: Job, **message: Any) -> None:
        print(json.dumps({"job": jobs.index(job), **message}), file=reports)

    attempt(
        jobs,
        lambda job, step, steps: report(job, step=step, steps=steps),
        lambda job, outcome: report(job, **outcome),
    )


if __name__ == "__main__":
    main()
