"""From arrays with one row a step to a `Log`, and from several logs to one."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offbench.contract.precision import narrowed, needed_dtype
from offbench.contract.spaces import Key, ObservationSpace, Part, is_image
from offbench.data.dataset import chunks
from offbench.data.limits import require_memory, require_memory_for_steps
from offbench.logs.containers.contents import SLASH, Lazy, Unreadable, load
from offbench.logs.fields import FLAGS, SPELLINGS, as_column, as_flags, fold
from offbench.logs.frames import Frames, end_to_end, read_rows
from offbench.logs.layouts.rows import Rows, marking_ends
from offbench.logs.log import UNUSED, VECTOR, Log
from offbench.logs.naming import Roles, part_of
from offbench.support.errors import OffbenchError

WIDEST_EXTRA = 1024
_LARGEST_FACT = 64
GLANCE = 2**16  # values
_ONLY_IF_PER_STEP = ("episode", "env", "time", "valid", "not_done")


def log_of(
    rows: Rows, roles: Roles, space: ObservationSpace | None = None, *, to_join: bool = False
) -> Log:
    """With `to_join`, images may stay on disk until `join_logs` has room for them all."""
    name, steps = rows.name, rows.length(roles.actions[0])
    if steps == 0:
        raise OffbenchError(f"{name} holds no steps.")
    single = {
        field: key
        for field, key in roles.single.items()
        if key in rows.arrays
        and (field not in set(_ONLY_IF_PER_STEP) - roles.given or _is_column(rows, key, steps))
    }
    roles = replace(roles, single=single)
    for key in roles.used:
        if rows.length(key) != steps:
            raise OffbenchError(
                f"{name}: {key} has shape {rows.arrays[key].shape}, but {roles.actions[0]} has "
                f"{steps:,} rows. Every array needs one row for each step."
            )
    for arrays in (rows.arrays, rows.finals):
        for key in arrays.keys() & {*roles.observations, *roles.next_observations}:
            arrays[key] = _as_bytes(f"{name}: {key}", arrays[key])
    parts = _Parts(rows, roles, space)
    width = parts.space.size + sum(part.size for part in parts.space.images) // 4
    require_memory_for_steps(
        name, steps, width + math.prod(rows.arrays[roles.actions[0]].shape[1:])
    )
    log = Log(
        name,
        parts.space,
        {
            key: values if to_join and isinstance(values, Frames) else np.asarray(values)
            for key, values in parts.read(roles.observations, rows.arrays).items()
        },
        {"actions": _actions(rows, roles.actions), **rows.marks},
        keys=roles.keys | rows.keys,
        left_out=rows.left_out,
        notes=rows.notes,
    )
    if roles.next_observations:
        log.next_seen = parts.read(roles.next_observations, rows.arrays)
    if rows.finals:
        log.finals = {
            k: np.asarray(v) for k, v in parts.read(roles.observations, rows.finals).items()
        }
    log.padded = rows.shape != "flat"
    for field, key in single.items():
        log.fields[field] = _field(
            rows, field, key, gaps=log.padded or "valid" in single or "info" in key
        )
    add_others(log, {k: array for k, array in rows.arrays.items() if k not in roles.used}, steps)
    return log


def add_others(log: Log, arrays: dict[str, Any], steps: int | None = None) -> None:
    """Numbers at each step become extras. A few numbers, or a word, may be a fact."""
    for key, array in arrays.items():
        size, numeric = math.prod(array.shape[1:]), array.dtype.kind in "biuf"
        per_step = array.shape[:1] == (steps,) and 0 < size <= WIDEST_EXTRA
        if numeric and per_step and not is_image(array.shape[1:], array.dtype):
            short = re.sub("^infos?/", "", key)
            require_memory(f"{log.name}: {key}", 4 * size * len(log))
            with np.errstate(over="ignore"):
                values = np.array(array, np.float32)
            log.extras[(key if short in arrays else short).replace("/", ".")] = values
            continue
        log.keys.setdefault(UNUSED, []).append(key)
        if not isinstance(array, Unreadable) and math.prod(array.shape) <= _LARGEST_FACT:
            log.facts[fold(key)] = np.asarray(array)


def join_logs(name: str, logs: Sequence[Log]) -> Log:
    """End to end, with a cut after each."""
    first = logs[0]
    for log in logs:
        _require_alike(first, log)
    if not all(log.next_seen for log in logs):
        for log in filter(lambda log: log.next_seen, logs):
            last = log.last()
            log.add_finals(
                np.flatnonzero(last), {k: read_rows(v, last) for k, v in log.next_seen.items()}
            )
            log.next_seen = {}
    earlier = 0
    for log in logs:
        places = log.fields.get("final_at", np.full(len(log), -1))
        log.fields["final_at"] = np.where(places >= 0, places + earlier, -1)
        earlier += len(log.finals.get(VECTOR, ()))
    for flag in {field for log in logs for field in log.fields} & {*FLAGS, *_MARKS}:
        for log in logs:
            log.fields.setdefault(flag, np.full(len(log), flag in ("valid", "not_done")))
    keys: dict[str, dict[str, None]] = {}
    for meaning, found in (pair for log in logs for pair in log.keys.items()):
        keys.setdefault(meaning, {}).update(dict.fromkeys(found))
    joined = replace(
        first,
        name=name,
        seen={k: np.asarray(v) for k, v in _joined([log.seen for log in logs]).items()},
        fields=_joined([log.fields for log in logs]),
        next_seen=_joined([log.next_seen for log in logs]),
        finals=_joined([log.finals for log in logs if log.finals] or [{}]),
        extras=_joined([log.extras for log in logs]),
        keys={meaning: list(found) for meaning, found in keys.items()},
        left_out=sum((log.left_out for log in logs), Counter()),
        notes=list(dict.fromkeys(note for log in logs for note in log.notes)),
    )
    lost = [joined.keys.pop(field) for field in keys.keys() & _SOMETIMES - joined.fields.keys()]
    lost.append(sorted({key for log in logs for key in log.extras} - joined.extras.keys()))
    if any(lost):
        joined.keys["not in every episode"] = [key for found in lost for key in found]
    if not earlier:
        del joined.fields["final_at"]
    joined.fields["cut"] = joined.flag("cut") | marking_ends([len(log) for log in logs])
    return joined


_MARKS = ("cut", "break", "unlabelled")
_SOMETIMES = {"probabilities", "episode", "env", "time"}


def _require_alike(first: Log, log: Log) -> None:
    def actions(of: Log) -> str:
        values = of.fields["actions"]
        kind = "continuous" if values.dtype.kind == "f" else "discrete"
        return f"{kind} actions of size {math.prod(values.shape[1:])}"

    if (log.space, actions(log)) != (first.space, actions(first)):
        raise OffbenchError(
            f"{log.name} has {log.space} and {actions(log)}; the first has {first.space} and "
            f"{actions(first)}."
        )
    if ("rewards" in log.fields) != ("rewards" in first.fields):
        raise OffbenchError(f"Of {first.name} and {log.name}, only one has rewards.")
    log.fields["actions"] = log.fields["actions"].reshape(-1, *first.fields["actions"].shape[1:])


def _joined(pieces: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The arrays that every piece has, in one shape."""
    found = {}
    for key in pieces[0]:
        arrays = [piece[key] for piece in pieces if key in piece]
        if len(arrays) == len(pieces) and len({array.shape[1:] for array in arrays}) == 1:
            found[key] = end_to_end(arrays)
    return found


def _as_bytes(label: str, array: Any) -> Any:
    """Images whose shades of 0 to 255 were saved in a wider type, as Push-T's are, become uint8."""
    if array.dtype == np.uint8 or array.dtype.kind not in "iuf":
        return array
    if not is_image(array.shape[1:], array.dtype):
        return array
    values = load(label, array)
    with np.errstate(invalid="ignore"):
        pixels = values.astype(np.uint8)
    return pixels if pixels.max() > 1 and np.array_equal(pixels, values) else array


def _is_column(rows: Rows, key: str, steps: int) -> bool:
    return rows.arrays[key].shape in ((steps,), (steps, 1))


def _actions(rows: Rows, keys: list[str]) -> np.ndarray:
    arrays = [rows.get(key) for key in keys]
    if len(arrays) == 1:
        return arrays[0].copy() if isinstance(rows.arrays[keys[0]], np.ndarray) else arrays[0]
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise OffbenchError(
            f"{rows.name}: not all of {', '.join(keys)} are numbers. Give --actions."
        )
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def _field(rows: Rows, field: str, key: str, gaps: bool) -> np.ndarray:
    label, values = f"{rows.name}: {key}", rows.get(key)
    if field == "probabilities":
        return values
    if field == "rewards":
        try:
            return narrowed(
                Part(key=(key,)).flatten(values, len(values), np.float64), is_piece=True
            )[:, 0].copy()
        except OffbenchError as error:
            raise OffbenchError(f"{rows.name}: {error}") from None
    if field in ("episode", "env", "time"):
        return as_column(label, values)
    return as_flags(label, np.nan_to_num(values) if gaps else values)


class _Parts:
    """Where each of the observation's keys goes."""

    def __init__(self, rows: Rows, roles: Roles, space: ObservationSpace | None) -> None:
        self.name, keys = rows.name, roles.observations
        if roles.next_observations and len(roles.next_observations) != len(keys):
            raise OffbenchError(
                f"{self.name}: give a next observation for each of {', '.join(keys)}."
            )
        arrays = [rows.arrays[key] for key in keys]
        below = [part_of(key, SPELLINGS["observations"]) for key in keys]
        self.in_columns = not space and len(keys) > 1 and not any(below)
        self.in_columns &= all(len(array.shape) == 1 for array in arrays)
        self.places: list[Key] = [
            tuple(name.replace(SLASH, "/") for name in (part or key).split("/"))
            if part or len(keys) > 1
            else ()
            for key, part in zip(keys, below, strict=True)
        ]
        if self.in_columns:
            self.space = ObservationSpace(parts=(Part(shape=(len(keys),)),), columns=tuple(keys))
            return
        try:
            self.space = space or ObservationSpace.of_arrays(self._tree(arrays), images=True)
        except OffbenchError as error:
            hint = " Or choose other parts with --observations." * (len(keys) > 1)
            raise OffbenchError(f"{self.name}: {error}{hint}") from None
        if not space and "observations" in roles.given and not all(below):
            parts = sorted(self.space.parts, key=lambda part: self.places.index(part.key))
            self.space = self.space.replace(parts=tuple(parts))

    def read(self, keys: list[str], arrays: dict[str, Any]) -> dict[str, Any]:
        found = [arrays[key] for key in keys]
        count, tree = found[0].shape[0], self._tree(found)
        try:
            images = {p.name: self._images(p, p.pick(tree), count) for p in self.space.images}
        except OffbenchError as error:
            raise OffbenchError(f"{self.name}: {error}") from None
        return {VECTOR: _Flattened(self, found), **images}

    def _images(self, part: Part, array: Any, count: int) -> np.ndarray | Frames:
        sound = array.dtype == np.uint8 and array.shape == (count, *part.shape)
        if sound and not isinstance(array, np.ndarray | Lazy):
            return Frames(f"{self.name}: {part.name}", [array])
        return part.pixels(array, count)

    def flatten(self, arrays: list[Any], rows: slice, dtype: Any) -> np.ndarray:
        images = {part.key for part in self.space.images}
        placed = zip(self.places, arrays, strict=True)
        cut = [array if place in images else array[rows] for place, array in placed]
        try:
            return self.space.flatten(self._tree(cut), rows.stop - rows.start, dtype)
        except OffbenchError as error:
            raise OffbenchError(f"{self.name}: {error}") from None

    def _tree(self, arrays: list[Any]) -> Any:
        if self.places == [()]:
            return arrays[0]
        tree: dict[str, Any] = {}
        for (*groups, name), array in zip(self.places, arrays, strict=True):
            node = tree
            for group in groups:
                node = node.setdefault(group, {})
            node[name] = array
        return tree


class _Flattened:
    """Read by the chunk, so that no second copy of a large array is held."""

    def __init__(self, parts: _Parts, arrays: list[Any]) -> None:
        self.parts, self.arrays, self.count = parts, arrays, arrays[0].shape[0]
        self.shape, self.dtype = (self.count, parts.space.size), np.float32
        if any(array.dtype.kind in "fiu" and array.dtype.itemsize == 8 for array in arrays):
            opening = slice(0, min(self.count, GLANCE // max(self.shape[1], 1) + 2))
            self.dtype = needed_dtype(parts.flatten(arrays, opening, np.float64), is_piece=True)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.parts.flatten(self.arrays, rows, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        table = np.empty(self.shape, self.dtype)
        for rows in chunks(*self.shape):
            table[rows] = self[rows]
        return table
