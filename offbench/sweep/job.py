"""One run of a sweep, as plain data that can be sent to another process, and its spec."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offbench.logs.options import ReadOptions
from offbench.protocol.suite import Entry, Suite, SuiteDataset
from offbench.run.options import Options
from offbench.support.errors import OffbenchError
from offbench.support.schema import Model

if TYPE_CHECKING:
    from offbench.run.spec import Spec
    from offbench.run.task import Task

Tasks = dict[str, "Task"]  # those already loaded, so that jobs share their data


class Job(Model):
    suite: Suite
    entry: Entry  # it names a file: a class cannot be sent to another process
    dataset: SuiteDataset
    source: str  # the dataset's id, or the path that it stands for
    seed: int
    folder: Path  # unless another run is there
    options: Options  # the sweep's; `out` is its folder, if the user named that
    in_cohort: bool = False
    log_folder: Path | None = None  # where it is expected to go, if that is not `folder`
    deadline: float | None = None  # by `time.time()`

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.time() >= self.deadline

    @property
    def label(self) -> str:
        return f"{self.entry.name} on {self.dataset.id}, seed {self.seed}"

    def with_options(self, **changes: Any) -> Job:
        return self.replace(options=self.options.replace(**changes))


def suite_options(suite: Suite, **flags: Any) -> Options:
    """What the suite asks of every run, unless a flag says otherwise."""
    own = suite.model_dump(include={"preset", "precision", "progress_checks", "progress_episodes"})
    return Options(
        **{
            name: value
            for each in (own, flags)
            for name, value in each.items()
            if value is not None
        }
    )


def spec_of(job: Job, tasks: Tasks | None = None) -> Spec:
    from offbench.code.algorithm_files import find_algorithm
    from offbench.run.resolving import resolve
    from offbench.run.task import load_task

    listed, tasks = job.dataset, {} if tasks is None else tasks
    own = listed.model_dump(include=set(Options.model_fields))
    options = job.options.replace(seed=job.seed, **own)
    reading = ReadOptions.from_keywords(listed.reading).model_dump(exclude_defaults=True)

    def task() -> Task:
        if (name := repr((job.source, listed))) not in tasks:
            tasks[name] = load_task(job.source, reading, options.environment, False)
        return tasks[name] if job.seed in job.suite.seeds else _without_test_starts(tasks[name])

    algorithm = find_algorithm(job.entry.algorithm)
    spec = resolve(job.entry, algorithm, task, options, {}, job.suite, job.folder, reading)
    if listed.recipe not in (None, spec.dataset.recipe):
        raise OffbenchError(f"{listed.id} is not made by the recipe that the suite asks for.")
    if listed.hash not in (None, spec.dataset.hash):
        raise OffbenchError(
            f"{listed.id} has the hash {spec.dataset.hash}, and the suite asks for "
            f"{listed.hash}. These are not the same data."
        )
    return spec.but(in_cohort=job.in_cohort)


def _without_test_starts(task: Task) -> Task:
    """Those are kept for the suite's own seeds, so that nothing is tuned on them."""
    if not (task.environment and task.environment.test_seeds):
        return task
    environment = task.environment.replace(test_seeds=())
    return replace(task, dataset=task.dataset.with_origin(environment=environment))
