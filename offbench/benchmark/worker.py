"""One run of a sweep, in a process of its own: `python -m offbench.benchmark.worker`.

It reads its job from the first line of standard input and reports in JSON lines on standard
output. Everything else that it prints goes to standard error, which is the run's log.
"""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
from pathlib import Path
from typing import Any

from offbench.errors import OffbenchError
from offbench.model import Model
from offbench.protocol.suite import Suite, SuiteDataset


class Job(Model):
    suite: Suite
    algorithm: str  # an entry's name, or a path: a class cannot be sent to another process
    entry: str
    dataset: SuiteDataset
    seed: int
    folder: Path
    flags: dict[str, Any]

    @property
    def label(self) -> str:
        return f"{self.entry} on {self.dataset.id}, seed {self.seed}"


def plan_job(job: Job) -> Any:
    from offbench.training.plan import make_plan

    keywords = {
        **job.flags,
        "env": job.dataset.env,
        "episodes": job.dataset.episodes,
        "preset": job.suite.preset,
        "progress_checks": job.suite.progress_checks,
        "seed": job.seed,
        "out": job.folder,
    }
    plan = make_plan(job.algorithm, job.dataset.id, keywords, job.suite)
    if job.dataset.hash not in (None, plan.dataset.hash):
        raise OffbenchError(
            f"{job.dataset.id} has the hash {plan.dataset.hash}, and the suite asks for "
            f"{job.dataset.hash}. These are not the same data."
        )
    return plan


def _exit_with_parent() -> None:
    """The pipe closes however the parent dies, and the last checkpoint is always whole."""
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os._exit(1)


def main() -> int:
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    logging.basicConfig(format="%(message)s")
    logging.getLogger("offbench").setLevel(logging.INFO)
    job = Job.parse(sys.stdin.readline(), "the job")
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def report(**message: Any) -> None:
        print(json.dumps(message), file=reports)

    from offbench.training.run import execute

    try:
        execute(plan_job(job), lambda step, steps: report(step=step, steps=steps))
    except OffbenchError as error:
        print(error, file=sys.stderr)
        report(error=str(error))
        return 2
    except Exception as error:
        report(error=f"{type(error).__name__}: {error}")
        raise
    return 0


if __name__ == "__main__":
    sys.exit(main())
