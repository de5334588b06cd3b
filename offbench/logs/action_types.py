"""Whether a log's actions are continuous or discrete, and their bounds or categories."""

from __future__ import annotations

import math
import re

import numpy as np

from offbench.contract.precision import needed_dtype
from offbench.contract.spaces import ActionSpace, Part
from offbench.data.actions import index_actions
from offbench.logs.fields import is_binary
from offbench.logs.log import Log
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError

STORED_AS_FLOATS = (
    "The actions are stored as floats, so they were read as continuous although all are whole "
    "numbers. --action-type discrete overrides that."
)


def settle_actions(log: Log, options: ReadOptions) -> tuple[np.ndarray, ActionSpace]:
    """The type comes from the user, else the source, else the dtype; never from the values."""
    logged, space = log.fields["actions"], log.action_space
    in_table = log.blame is not None  # its space came from its cells and the flags
    if not (in_table or options.discrete) and logged.dtype.kind == "U":
        logged = _if_measured(logged)
    if not in_table and (options.discrete or (options.continuous and space and space.discrete)):
        space = None
    discrete = options.discrete or (not options.continuous and logged.dtype.kind != "f")
    if space.discrete if space else discrete:
        values = _whole(log, logged, options)
        if space is None and options.categories:
            space = _categories(log.name, values, options)
        actions, found = index_actions(log.name, values, space if space and space.size else None)
        return actions, found.replace(columns=space.columns) if space else found
    if space is None or (options.action_low and not in_table):
        space = box(logged.shape[1:] or (1,), options)
        whole = logged.dtype.kind == "f" and not np.modf(logged[:4096])[0].any()
        if whole and not options.continuous and len(log) > 20 and _few_values(logged):
            log.notes.append(STORED_AS_FLOATS)
    try:
        return Part(key=("actions",), shape=space.shape).flatten(
            logged, len(log), needed_dtype(logged)
        ), space
    except OffbenchError as error:
        raise OffbenchError(f"{log.name}: {error}") from None


def box(shape: tuple[int, ...], options: ReadOptions) -> ActionSpace:
    low, high, size = (
        options.action_low or (-np.inf,),
        options.action_high or (np.inf,),
        math.prod(shape),
    )
    if {len(low), len(high)} - {1, size}:
        raise OffbenchError(f"An action bound is one number, or one for each of the {size}.")
    if np.any(np.greater_equal(low, high)):
        raise OffbenchError("--action-low must be below --action-high.")
    low_, high_ = (np.broadcast_to(bound, size).reshape(shape) for bound in (low, high))
    return ActionSpace.box(shape, low_, high_)


def is_integer(value: int | str) -> bool:
    return re.fullmatch(r"[+-]?\d+", str(value)) is not None


def _if_measured(labels: np.ndarray) -> np.ndarray:
    """Fractions that were saved as text, as JSON often has them, are no categories."""
    try:
        return labels.astype(np.float32) if np.char.count(labels, ".").any() else labels
    except ValueError:
        return labels


def _few_values(logged: np.ndarray) -> bool:
    return not np.modf(logged)[0].any() and 1 < len(np.unique(logged)) <= 20


def _whole(log: Log, logged: np.ndarray, options: ReadOptions) -> np.ndarray:
    table = logged.reshape(len(logged), -1)
    if table.shape[1] > 1 and is_binary(table) and (table.sum(axis=1) == 1).all():
        log.notes.append("The actions are one-hot, and each was read as the place of its 1.")
        return table.argmax(axis=1)
    if logged.dtype.kind != "f":
        plain = {"b": np.int64, "O": str, "S": str}.get(logged.dtype.kind, logged.dtype)
        return logged.astype(plain, copy=False)
    problem = "is not a whole number, as a discrete action must be"
    log.refuse((table != np.round(table)).any(axis=1), "actions", problem)
    return logged.astype(np.int64)


def _categories(name: str, logged: np.ndarray, options: ReadOptions) -> ActionSpace:
    given = options.categories or ()
    if logged.dtype.kind == "U":
        return ActionSpace(values=tuple(dict.fromkeys(map(str, given))), declared=True)
    if not all(map(is_integer, given)):
        raise OffbenchError(f"{name}: the actions are numbers, and --categories holds words.")
    values, factors = sorted(set(map(int, given))), logged[0].size
    if factors > 1:
        return ActionSpace.joint([values] * factors)
    return ActionSpace(values=tuple(values), declared=True)
