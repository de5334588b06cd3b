"""Arrays that are not one row a step: lists of ends or lengths, and what each episode has once."""

from __future__ import annotations

import re

import numpy as np

from offbench.logs.fields import END_FLAGS, LENGTHS, fold, is_binary
from offbench.logs.layouts.rows import Rows, marking_ends
from offbench.logs.naming import Roles
from offbench.support.errors import OffbenchError

_OF_EPISODES = r"((ep|episodes?|traj|trajectory|path|demo)_)?"
_POSITIONS = (
    rf"{_OF_EPISODES}(ends?|starts?|splits?|offsets|boundaries)(_(idx|idxs|indices))?|indices"
)


def read_boundaries(rows: Rows, roles: Roles, steps: int) -> None:
    """Row numbers or lengths count only if they account for exactly these steps."""
    if "episode" in roles.given and "episode" not in roles.single:
        return
    flagged = [roles.single.get(field) for field in ("episode", "starts", *END_FLAGS)]
    if "episode" not in roles.given:
        flagged[0] = None  # a list of the episodes' numbers says nothing of their rows
    usual = [key for key in rows.arrays if re.fullmatch(f"{_POSITIONS}|{LENGTHS}", fold(key))]
    for key in dict.fromkeys(filter(None, [*flagged, *usual])):
        if key not in rows.arrays or rows.arrays[key].shape[:1] in ((), (steps,)):
            continue
        values = rows.integers(key)
        if values is None or (key in flagged[2:] and is_binary(values)):  # a flag for each episode
            continue
        if (ends := _ends(fold(key), values, steps)) is not None:
            rows.use(key, "episodes")
            cut = marking_ends(np.diff(ends, prepend=0))
            rows.marks["cut"] = rows.marks.get("cut", False) | cut


def _ends(name: str, values: np.ndarray, steps: int) -> np.ndarray | None:
    """One past each episode's last row."""
    rising = (np.diff(values) > 0).all() and ((values >= 0) & (values <= steps)).all()
    if not re.fullmatch(LENGTHS, name) and rising:
        if "start" in name or "split" in name or name == "indices" or 0 in values[:1]:
            return np.union1d(values[values > 0], steps)
        if len(values) and values[-1] in (steps, steps - 1):
            return values + steps - values[-1]
    return np.cumsum(values) if values.sum() == steps and (values >= 0).all() else None


def spread_over_episodes(rows: Rows, roles: Roles, steps: int) -> None:
    """An episode may have one flag, for its end, and one more observation than it has steps."""
    last = rows.marks.get("cut", np.zeros(steps, bool)).copy()
    last[-1] = True
    flags = [key for field in END_FLAGS if (key := roles.single.get(field, "")) in rows.arrays]
    counts = [(int(last.sum()),), (int(last.sum()), 1), *([()] if last.sum() == 1 else [])]
    for key in flags:
        if rows.arrays[key].shape[:1] != (steps,) and rows.arrays[key].shape in counts:
            values = rows.get(key).ravel()
            rows.arrays[key] = np.zeros(steps, values.dtype)
            rows.arrays[key][last] = values

    lengths = {rows.length(key) for key in roles.observations}
    if len(lengths) == 1 and (spare := lengths.pop() - steps) > 0:
        if spare != last.sum():
            for key in flags:
                last |= np.asarray(rows.arrays[key]).size == steps and rows.get(key).ravel() == 1
        if spare == last.sum() and not roles.next_observations:
            _split_finals(rows, roles, last)
    if rows.finals:
        ends = last if len(next(iter(rows.finals.values()))) == last.sum() else rows.marks["cut"]
        rows.marks["final_at"] = np.where(ends, np.cumsum(ends) - 1, -1)


def _split_finals(rows: Rows, roles: Roles, last: np.ndarray) -> None:
    finals = np.flatnonzero(last) + np.arange(1, last.sum() + 1)
    for key in rows.starting_with((len(last) + len(finals),)):
        if key in roles.observations:
            rows.finals[key] = rows.get(key)[finals]
            rows.arrays[key] = np.delete(rows.get(key), finals, axis=0)
        elif key not in roles.used and rows.arrays[key].dtype.kind in "biuf":
            # As in Minari, an info is the reset's and then each step's.
            rows.arrays[key] = np.delete(rows.get(key), np.append(0, finals[:-1] + 1), axis=0)


def keep_filled(rows: Rows, roles: Roles) -> None:
    """`--valid` may name a lone number: how many rows are filled."""
    key = roles.single.get("valid", "")
    count, capacity = rows.integers(key), rows.length(roles.actions[0])
    if count is None or count.size != 1 or capacity == 1:
        return
    if not 0 < count[0] <= capacity:
        raise OffbenchError(f"{rows.name}: {key} is {count[0]}, and there are {capacity:,} rows.")
    rows.use(key, "rows filled")
    for name in rows.starting_with((capacity,)):
        rows.arrays[name] = rows.arrays[name][: count[0]]
    rows.left_out["unfilled"] += capacity - int(count[0])
