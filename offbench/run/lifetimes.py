"""Tasks that are met over several episodes: ordered histories to learn from, and held-out tasks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from offbench.data.histories import TASK_NAMES, history_bounds, ids_of, in_histories
from offbench.data.info import describe
from offbench.run.options import Options
from offbench.run.task import Task
from offbench.support.errors import OffbenchError

LONGEST_USUAL_LIFETIME = 20


def with_lifetimes(task: Task, options: Options, in_context: bool) -> Task:
    dataset, environment, lifetime = task.dataset, task.environment, options.lifetime
    if options.held_out_tasks and (ids := ids_of(dataset, TASK_NAMES)) is not None:
        if (held := np.isin(ids, options.held_out_tasks)).all():
            raise OffbenchError("--held-out-tasks leaves no episode to train on.")
        dataset = dataset.select(~held)
    elif options.held_out_tasks:
        raise OffbenchError(f"--held-out-tasks needs a task_id column in {dataset.origin.id}.")
    if in_context:
        dataset = in_histories(dataset)
        usual = int(np.median(np.diff(history_bounds(dataset)))) + 1
        lifetime = lifetime or min(usual, LONGEST_USUAL_LIFETIME)
    if dataset is not task.dataset:
        task = replace(task, dataset=dataset, info=describe(dataset))
    if environment is None and (options.lifetime or options.held_out_tasks):
        raise OffbenchError("--lifetime and --held-out-tasks need an --env.")
    if environment and (lifetime or options.held_out_tasks):
        environment = environment.replace(lifetime=lifetime, task_ids=options.held_out_tasks)
        return replace(task, dataset=dataset.with_origin(environment=environment))
    return task
