"""What observations and actions look like, in a form that is stored with data and policies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from pydantic import Field

from offbench.contract.precision import narrowed
from offbench.support.errors import OffbenchError
from offbench.support.schema import Model
from offbench.support.words import count_of

Key = tuple[str, ...]
ActionType = Literal["continuous", "discrete"]
Value = int | str
MOST_JOINT_ACTIONS = 4096
ACHIEVED_GOAL, DESIRED_GOAL = "achieved_goal", "desired_goal"  # Gymnasium's keys
ACTION_MASK = "action_mask"


class Part(Model):
    """One array of an observation. A Box observation is a single part with an empty key."""

    key: Key = ()
    shape: tuple[int, ...] = ()
    categories: tuple[int, int] | None = None  # first value and count; one-hot when flattened

    @property
    def name(self) -> str:
        return ".".join(self.key) or "observation"

    @property
    def size(self) -> int:
        return self.categories[1] if self.categories else math.prod(self.shape)

    def pick(self, observation: Any) -> Any:
        for step in self.key:
            try:
                by_position = isinstance(observation, Sequence)  # a Tuple space is one too
                observation = observation[int(step) if by_position else step]
            except (KeyError, IndexError, TypeError, ValueError):
                raise OffbenchError(f"The observation has no key {self.name!r}.") from None
        return observation

    def flatten(self, values: Any, rows: int, dtype: Any = np.float32) -> np.ndarray:
        try:
            with np.errstate(over="ignore"):  # infinities are reported with their row later
                array = np.asarray(values, dtype=dtype)
        except (TypeError, ValueError) as error:
            raise OffbenchError(f"{self.name} is not an array of numbers: {error}.") from None
        if array.size != rows * math.prod(self.shape):
            raise OffbenchError(
                f"{self.name} has shape {array.shape}; "
                f"expected {self.shape if rows == 1 else (rows, *self.shape)}."
            )
        if self.categories is None:
            return array.reshape(rows, self.size)
        first, count = self.categories
        one_hot = array.reshape(rows, 1) == np.arange(first, first + count)
        if not one_hot.any(axis=1).all():
            raise OffbenchError(f"{self.name} has a value outside {first} to {first + count - 1}.")
        return one_hot.astype(dtype)

    @property
    def grid(self) -> tuple[int, int, int, int]:
        """An image's shape as (channels before, height, width, channels after)."""
        sides = [min(pair) for pair in pairwise(self.shape)]  # of each two neighbouring axes
        at = max(range(len(sides)), key=lambda first: (sides[first], first))
        height, width = self.shape[at : at + 2]
        return math.prod(self.shape[:at]), height, width, math.prod(self.shape[at + 2 :])

    def pixels(self, values: Any, rows: int) -> np.ndarray:
        """`rows` images as uint8 of shape (rows, *shape). An array is not copied."""
        array = np.asarray(values)
        if array.dtype != np.uint8 or array.shape not in (self.shape, (rows, *self.shape)):
            raise OffbenchError(
                f"{self.name} is {array.dtype} of shape {array.shape}; expected an image: uint8 "
                f"of shape {self.shape if rows == 1 else (rows, *self.shape)}."
            )
        return array.reshape(rows, *self.shape)


class ObservationSpace(Model):
    """Parts in the order of their sorted keys, unless a user or a flat log gives another."""

    parts: tuple[Part, ...]  # all but the images
    columns: tuple[str, ...] | None = None  # the names of a log's columns
    images: tuple[Part, ...] = Field(default=(), exclude_if=lambda images: not images)
    # Whether its `action_mask` says which actions are allowed; and that mask's size, if it is no
    # part of the environment's observation, and follows the parts.
    masked: bool = Field(default=False, exclude_if=lambda masked: not masked)
    appended_mask: int = Field(default=0, exclude_if=lambda size: not size)

    @property
    def size(self) -> int:
        """Of the parts that are not images."""
        return sum(part.size for part in self.parts) + self.appended_mask

    @property
    def words(self) -> int:
        """The memory of one observation with its images, in units of a float32."""
        return self.size + sum(image.size for image in self.images) // 4

    @property
    def names(self) -> list[str]:
        named = self.columns and not self._one_hot
        parts = self._appended if named else (*self.parts, *self._appended)
        numbered = [f"{part.name}[{index}]" for part in parts for index in range(part.size)]
        return [*self.columns, *numbered] if self.columns and named else numbered

    @property
    def _appended(self) -> tuple[Part, ...]:
        return (Part(key=(ACTION_MASK,), shape=(self.appended_mask,)),) * bool(self.appended_mask)

    @property
    def spans(self) -> dict[str, slice]:
        """Where each part lies in an agent's observation. The images come last."""
        parts = (*self.parts, *self._appended, *self.images)
        ends = itertools.accumulate(part.size for part in parts)
        return {p.name: slice(end - p.size, end) for p, end in zip(parts, ends, strict=True)}

    def under(self, name: str) -> tuple[Part, ...]:
        """The parts below that top-level key."""
        return tuple(part for part in (*self.parts, *self._appended) if part.key[:1] == (name,))

    def span_of(self, name: str) -> slice | None:
        spans = [self.spans[part.name] for part in self.under(name)]
        return slice(spans[0].start, spans[-1].stop) if spans else None

    @property
    def _one_hot(self) -> tuple[int, int] | None:
        """The categories of an observation that is a single discrete value."""
        return self.parts[0].categories if len(self.parts) == 1 else None

    def flatten(
        self, observations: Any, rows: int = 1, dtype: Any = np.float32, mask: Any = None
    ) -> np.ndarray:
        """One observation, or `rows` stacked ones, as (rows, size), without images."""
        if self.columns and hasattr(observations, "keys"):
            parts = tuple(Part(key=(name,), categories=self._one_hot) for name in self.columns)
        else:
            parts = self.parts
        pieces = [part.flatten(part.pick(observations), rows, dtype) for part in parts]
        for part in self._appended:  # without one, every action is allowed
            pieces.append(part.flatten(np.ones((rows, part.size)) if mask is None else mask, rows))
        return pieces[0] if len(pieces) == 1 else _side_by_side(pieces, rows)

    def pick_images(self, observations: Any, rows: int = 1) -> dict[str, np.ndarray]:
        """What `flatten` leaves out, by name."""
        return {part.name: part.pixels(part.pick(observations), rows) for part in self.images}

    def join(self, flat: np.ndarray, images: Mapping[str, np.ndarray]) -> np.ndarray:
        """The rows that a policy reads: `flat`, and then every pixel."""
        pixels = [images[part.name].reshape(len(flat), -1) for part in self.images]
        return _side_by_side([flat, *pixels], len(flat))

    def __str__(self) -> str:
        return ", ".join(
            f"{part.name} ({part.size} categories)"
            if part.categories
            else f"{part.name} {part.shape}"
            for part in (*self.parts, *self.images)
        )

    @classmethod
    def of_arrays(cls, observations: Any, *, images: bool = False) -> ObservationSpace:
        """The space of stacked observations: an array, or nested mappings of arrays.

        Images are refused, unless the caller says that it keeps them.
        """
        arrays = leaves(observations)
        return cls._of(((Part(key=k, shape=a.shape[1:]), a.dtype) for k, a in arrays), images)

    @classmethod
    def of_gym(cls, space: Any, *, images: bool = False) -> ObservationSpace:
        return cls._of(_gym_parts(space, ()), images)

    @classmethod
    def _of(cls, typed: Iterable[tuple[Part, Any]], keep_images: bool) -> ObservationSpace:
        parts, images = [], []
        for part, dtype in typed:
            if not is_image(part.shape, dtype):
                parts.append(part)
            elif keep_images and dtype == np.uint8:
                images.append(part)
            else:
                cure = (
                    f"Store it as uint8, not {dtype}."
                    if keep_images
                    else "Image observations are not supported in this format; use "
                    "low-dimensional states, or encode the images as vectors first."
                )
                raise OffbenchError(
                    f"{part.name} has shape {part.shape}, which is an image. {cure}"
                )
        return cls(parts=tuple(parts), images=tuple(images))


class ActionSpace(Model):
    """Continuous actions have bounds. Discrete ones are stored as positions in `values`.

    A MultiDiscrete action is one discrete action too: its value is a tuple, with an entry for
    each factor, and `shape` is that of the environment's array.
    """

    shape: tuple[int, ...] = ()
    low: tuple[float | None, ...] = ()  # None where there is no bound, or it is not known
    high: tuple[float | None, ...] = ()
    values: tuple[Value | tuple[Value, ...], ...] | None = None
    declared: bool = False  # whether the source states this, or it was read off the actions
    columns: tuple[str, ...] | None = None

    @property
    def type(self) -> ActionType:
        return "continuous" if self.values is None else "discrete"

    @property
    def discrete(self) -> bool:
        return self.values is not None

    @property
    def multi_discrete(self) -> bool:
        return bool(self.values and isinstance(self.values[0], tuple))

    @property
    def factors(self) -> list[list[Value]]:
        """The values that each factor of a discrete action takes. A plain one has one factor."""
        return [sorted(set(column)) for column in zip(*self._tuples, strict=True)]

    @property
    def factor_positions(self) -> np.ndarray:
        """(actions, factors): for each discrete action, where its entries stand in `factors`."""
        places = [{value: at for at, value in enumerate(factor)} for factor in self.factors]
        return np.array([list(map(dict.__getitem__, places, entries)) for entries in self._tuples])

    @property
    def _tuples(self) -> list[tuple[Value, ...]]:
        return [value if isinstance(value, tuple) else (value,) for value in self.values or ()]

    @property
    def size(self) -> int:
        """Dimensions of a continuous action, or the number of discrete ones."""
        return math.prod(self.shape) if self.values is None else len(self.values)

    @property
    def names(self) -> list[str]:
        count = math.prod(self.shape)
        return list(self.columns or (f"action[{index}]" for index in range(count)))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds, infinite where there are none."""
        low = [-np.inf if bound is None else bound for bound in self.low]
        high = [np.inf if bound is None else bound for bound in self.high]
        both = narrowed(np.array([low, high], np.float64))
        return both[0], both[1]

    def __str__(self) -> str:
        if self.values is not None:
            shown = ", ".join(map(str, self.values[:8])) + (", ..." if self.size > 8 else "")
            return f"discrete, {self.size} actions ({shown})"
        low, high = self.bounds()
        known = np.isfinite([low, high]).any()
        bounds = f" in [{low.min():g}, {high.max():g}]" if known else ""
        return f"continuous, {count_of(self.size, 'dimension')}{bounds}"

    @classmethod
    def box(cls, shape: tuple[int, ...], low: Any = -np.inf, high: Any = np.inf) -> ActionSpace:
        given = [np.broadcast_to(np.asarray(end, np.float64), shape).ravel() for end in (low, high)]
        lows, highs = (
            tuple(float(value) if np.isfinite(value) else None for value in bound)
            for bound in narrowed(np.stack(given))
        )
        declared = any(bound is not None for bound in lows + highs)
        return cls(shape=shape, low=lows, high=highs, declared=declared)

    @classmethod
    def joint(cls, factors: Sequence[Sequence[Value]]) -> ActionSpace:
        """Every combination of the factors' values; the last factor changes fastest."""
        if (count := math.prod(map(len, factors))) > MOST_JOINT_ACTIONS:
            raise OffbenchError(
                f"The {len(factors)} factors of the action combine in {count:,} ways, and agents "
                f"choose among at most {MOST_JOINT_ACTIONS:,}."
            )
        return cls(shape=(len(factors),), values=tuple(itertools.product(*factors)), declared=True)

    @classmethod
    def of_gym(cls, space: Any) -> ActionSpace:
        from gymnasium import spaces

        if isinstance(space, spaces.Discrete):
            first = int(space.start)
            return cls(values=tuple(range(first, first + int(space.n))), declared=True)
        if isinstance(space, spaces.Box):
            return cls.box(space.shape, space.low, space.high)
        if isinstance(space, spaces.MultiDiscrete):
            firsts, counts = space.start.ravel().tolist(), space.nvec.ravel().tolist()
            factors = [range(first, first + n) for first, n in zip(firsts, counts, strict=True)]
            return cls.joint(factors).replace(shape=space.shape)
        if isinstance(space, spaces.MultiBinary):
            return cls.joint([range(2)] * math.prod(space.shape)).replace(shape=space.shape)
        raise OffbenchError(
            f"{type(space).__name__} actions are not supported; use a Box, Discrete, "
            "MultiDiscrete or MultiBinary space."
        )


def leaves(tree: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """The arrays of nested mappings, in the order of their sorted keys."""
    if isinstance(tree, Mapping):
        for name in sorted(tree):
            yield from leaves(tree[name], (*key, name))
    else:
        yield key, tree


def is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    """Of one step's array."""
    return sum(length >= 16 for length in shape) >= 2 and (len(shape) >= 3 or dtype == np.uint8)


def _side_by_side(tables: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return np.concatenate([np.empty((rows, 0), np.float32), *tables], axis=1)


def _gym_parts(space: Any, key: Key) -> Iterator[tuple[Part, Any]]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        for name in sorted(space.spaces):
            yield from _gym_parts(space[name], (*key, name))
    elif isinstance(space, spaces.Tuple):
        for position, member in enumerate(space.spaces):
            yield from _gym_parts(member, (*key, str(position)))
    elif isinstance(space, spaces.Discrete):
        yield Part(key=key, categories=(int(space.start), int(space.n))), space.dtype
    elif isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        yield Part(key=key, shape=space.shape), space.dtype
    else:
        raise OffbenchError(
            f"{Part(key=key).name} is a {type(space).__name__} space, which is not supported."
        )
