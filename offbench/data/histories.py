"""Histories: the episodes of one learner or one deployment, in the order in which they came."""

from __future__ import annotations

import numpy as np

from offbench.data.dataset import Dataset
from offbench.support.errors import OffbenchError

TASK_NAMES = "task_id", "task", "task_index"
NAMES = "history", "history_id", "deployment", "deployment_id", *TASK_NAMES


def ids_of(dataset: Dataset, names: tuple[str, ...] = NAMES) -> np.ndarray | None:
    """For each episode, from the first of these extras that the log has."""
    extras = {name.casefold().replace(" ", "_"): name for name in dataset.extras}
    if (name := next((extras[name] for name in names if name in extras), None)) is None:
        return None
    column = dataset.extra(name).reshape(dataset.steps, -1)
    if (
        column.shape[1] > 1
        or (np.repeat(column[dataset.starts], dataset.lengths, 0) != column).any()
    ):
        raise OffbenchError(f"{dataset.origin.id}: {name} must be one number for a whole episode.")
    return column[dataset.starts, 0]


def in_histories(dataset: Dataset) -> Dataset:
    """With each history's episodes next to each other, and still in their order."""
    if (ids := ids_of(dataset)) is None:
        return dataset
    _, firsts, kinds = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(firsts[kinds], kind="stable")
    return dataset.select(order) if (np.diff(order) < 0).any() else dataset


def history_bounds(dataset: Dataset) -> np.ndarray:
    """For each episode, its history's first episode and last. With no ids, the log is one."""
    ids = ids_of(dataset)
    firsts = np.flatnonzero(np.append(True, () if ids is None else ids[1:] != ids[:-1]))
    counts = np.diff(firsts, append=dataset.episodes)
    return np.repeat(np.column_stack([firsts, firsts + counts - 1]), counts, axis=0)
