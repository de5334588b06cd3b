"""What every container gives: arrays by their path, such as `data/demo_0/obs/pos`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from offbench.data.limits import require_memory
from offbench.logs.fields import END_FLAGS, field_of, fold
from offbench.support.errors import OffbenchError

SLASH = "∕"  # stands for a slash inside a nested key, which is no separator
_DEEPEST, _MOST_KEYS = 12, 5_000_000  # links and shared references can lead round for ever


@dataclass(frozen=True)
class Contents:
    name: str
    arrays: dict[str, Any]  # NumPy's, or with their `shape` and `dtype` and still on disk


class Lazy:
    """An array that is read when it is first needed."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[], np.ndarray]) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read
        self._values: np.ndarray | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._values is None:
            self._values = self._read()
        return np.asarray(self._values, dtype)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.asarray(self)[rows]


class Unreadable:
    """Not an array, which is an error only if it turns out to be needed."""

    shape, dtype = (), np.dtype(object)

    def __init__(self, reason: str, items: Sequence[Any] = ()) -> None:
        self.reason = reason
        self.items = items  # of a list whose members differ in length: perhaps its episodes


def load(label: str, array: Any) -> np.ndarray:
    if isinstance(array, Unreadable):
        raise OffbenchError(f"{label} {array.reason}")
    if not isinstance(array, np.ndarray) and math.prod(array.shape) > 1 << 24:
        require_memory(label, math.prod(array.shape) * array.dtype.itemsize)
    return np.asarray(array)


def contents_of(name: str, value: Any) -> Contents:
    """Of nested mappings and lists, as Python holds them."""
    if isinstance(value, Mapping):
        pairs = (pair for key, child in value.items() for pair in paths(str(key), child))
    elif isinstance(value, list | tuple) and len(value):
        pairs = ((path[1:], array) for path, array in paths("", _with_named_items(value)))
    elif isinstance(value, list | tuple):
        raise OffbenchError(f"{name} holds no episodes.")
    else:
        raise OffbenchError(
            f"{name} holds a {type(value).__name__}; expected a dict of arrays, or a list of "
            "episodes or of steps."
        )
    arrays = dict(islice(pairs, _MOST_KEYS))
    if next(pairs, None):
        raise OffbenchError(f"{name} holds over {_MOST_KEYS:,} arrays. Save one for each field.")
    return Contents(name, arrays)


def paths(path: str, value: Any, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    if len(above) > _DEEPEST:
        yield path, Unreadable("is nested too deeply.")
    elif (children := _children(path, value)) is not None:
        place = getattr(value, "id", id(value))  # an HDF5 group is a new object at each visit
        if place in above:
            raise OffbenchError(f"The group {path} links to one that holds it, and so never ends.")
        for key, child in children.items():
            yield from paths(f"{path}/{str(key).replace('/', SLASH)}", child, (*above, place))
    else:
        yield path, as_array(value)


def as_array(value: Any) -> Any:
    if isinstance(value, Lazy | Unreadable):
        return value
    if type(value).__module__.startswith("h5py"):
        return value if getattr(value, "shape", None) is not None else Unreadable("is empty.")
    if isinstance(value, list) and any(item is None for item in value):
        example = next((item for item in value if item is not None), np.nan)
        gap = np.full(as_array(example).shape, np.nan)
        value = [gap if item is None else item for item in value]
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        items = value if isinstance(value, list | tuple) else ()
        return Unreadable(f"is not a rectangular array: {error}", items)


def _children(path: str, value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if names := getattr(getattr(value, "dtype", None), "names", None):  # a structured array
        kinds = {name: value.dtype[name] for name in names}
        return {
            name: Lazy(value.shape + kind.shape, kind.base, partial(value.__getitem__, name))
            for name, kind in kinds.items()
        }
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = list(value)
    if not isinstance(value, list | tuple) or not len(value):
        return None
    if all(isinstance(item, Mapping) for item in value):
        key = path.rpartition("/")[2]
        per_step = field_of(key) not in (None, "episode") or fold(key) in ("info", "infos", "steps")
        return _by_key(value) if per_step or _are_steps(value) else dict(enumerate(value))
    return dict(enumerate(value)) if all(map(_lists_mappings, value)) else None


def _by_key(steps: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    keys = dict.fromkeys(key for step in steps for key in step)
    return {key: [step.get(key) for step in steps] for key in keys}


def _lists_mappings(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _with_named_items(rows: Sequence[Any]) -> Any:
    """Steps saved as tuples have no keys, so their places serve: item0, item1."""
    if not all(isinstance(row, list | tuple) and row and not _lists_mappings(row) for row in rows):
        return rows
    if all(isinstance(item, list | tuple) for item in rows[0]) and isinstance(
        as_array(rows[0][0]), Unreadable
    ):
        return dict(enumerate(map(_with_named_items, rows)))  # episodes, each a list of steps
    return _by_key([{f"item{at}": item for at, item in enumerate(row)} for row in rows])


def _are_steps(items: Sequence[Mapping[Any, Any]]) -> bool:
    """Or else they are episodes, whose arrays share a first axis."""
    if any(map(_lists_mappings, items[0].values())):
        return False
    arrays = [pair for key, value in items[0].items() for pair in paths(str(key), value)]
    shapes = {field_of(path.partition("/")[0]): array.shape for path, array in arrays}
    if not {"observations", "actions"} <= shapes.keys():
        ranks = [len(array.shape) for _, array in arrays]
        return bool(ranks) and min(ranks) == 0 and max(ranks) <= 1 and not shapes.get("rewards")
    seen, actions, rewards = shapes["observations"], shapes["actions"], shapes.get("rewards")
    if not actions or (rewards == () and len(seen) < 2):
        return True
    length = actions[0]
    if seen[:1] not in ((length,), (length + 1,)):
        return len(actions) == 1 and rewards in (None, (), (1,))
    alike = all(np.shape(_field(item, "actions")) == actions for item in items[:50])
    if not alike or len(items) <= length or "episode" in shapes:
        return False
    if rewards is None and len(seen) == len(actions) == 1:
        return len(items) > 4 * length
    return length <= 64 and _from_parallel_environments(items, length)


def _from_parallel_environments(items: Sequence[Mapping[Any, Any]], count: int) -> bool:
    """Episodes end on their last row. One step of several environments may end on any, or none."""
    keys = [key for key in items[0] if field_of(key) in END_FLAGS]
    flags = [as_array([item.get(key) for item in items]) for key in keys]
    flags = [values.reshape(-1, count) == 1 for values in flags if values.shape[1:2] == (count,)]
    if not flags:
        return False
    ended = np.any(flags, axis=0)
    return bool(ended[:, 0].any() and ended[:, -1].mean() < 0.5)


def _field(item: Mapping[Any, Any], field: str) -> Any:
    return next((as_array(value) for key, value in item.items() if field_of(key) == field), None)
