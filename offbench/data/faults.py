"""Faults of recording: sensors that stick or change units, far values, and repeated episodes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from offbench.data.dataset import Dataset
from offbench.data.statistics import has_fractions
from offbench.support.words import count_of

SHORTEST_FREEZE = 20  # steps, and at least LONGER times as long as the column usually holds still
LONGER = 10
FARTHER = 20  # times as far from the median as all but the rarest values
RARE = 0.005
RESCALED, EACH_SIDE = 10, 3  # times larger in every episode on one side, of at least so many


@dataclass(frozen=True)
class Stretches:
    """In which a column keeps one value. They run on from one episode into the next."""

    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray) -> Stretches:
        starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
        return cls(starts, np.diff(starts, append=len(column)))

    @property
    def too_long(self) -> float:
        return max(SHORTEST_FREEZE, LONGER * float(np.quantile(self.lengths, 0.9)))


def frozen(dataset: Dataset, name: str, column: np.ndarray) -> str | None:
    held = Stretches.of(column)
    long, values = held.lengths >= held.too_long, column[held.starts]
    # A value to which it comes back again and again is a limit or a place of rest.
    seen, visits = np.unique(values[~long & (held.lengths > 1)], return_counts=True)
    long &= ~np.isin(values, seen[visits >= 3])
    if not long.any():
        return None
    first, last = held.starts[long][0], (held.starts + held.lengths)[long][-1] - 1
    ends = np.searchsorted(dataset.ends, [first, last], side="right").tolist()
    names = " to ".join(dict.fromkeys(map(dataset.episode_name, ends)))
    return (
        f"{name} is frozen for {held.lengths[long].sum():,} steps in "
        f"episode{'s' * (ends[0] != ends[1])} {names}, though it usually moves. It first sticks "
        f"at {values[long][0]:g}, at {dataset.place_of(first)}."
    )


def far_values(dataset: Dataset, name: str, column: np.ndarray) -> str | None:
    distances = np.abs(column - np.median(column))
    rest = np.quantile(distances, 1 - max(RARE, 1 / len(column)), method="lower")
    rows = np.flatnonzero(distances > FARTHER * rest)
    if len(column) < SHORTEST_FREEZE or not (rest and len(rows)):  # all else equal: a rare event
        return None
    if len(rows) > 2 and np.isin(rows + 1, dataset.ends).all():  # as a prize or a crash is
        return None
    worst, others = rows[distances[rows].argmax()], np.delete(column, rows)
    more = f" {len(rows) - 1:,} more are far out too." * (len(rows) > 1)
    return (
        f"{name} is {column[worst]:,.6g} at {dataset.place_of(worst)}, and its other values run "
        f"from {others.min():.4g} to {others.max():.4g}.{more}"
    )


def rescaled(dataset: Dataset, name: str, column: np.ndarray) -> str | None:
    sizes = np.maximum.reduceat(np.abs(column), dataset.starts).astype(np.float64)
    for word, way in (("larger", 1), ("smaller", -1)):
        small = np.maximum.accumulate(sizes[::way])[:-1]
        large = np.minimum.accumulate(sizes[::-way])[::-1][1:]
        apart = np.flatnonzero((large > RESCALED * small) & (small > 0)) + 1
        for count in apart[(apart >= EACH_SIDE) & (apart <= len(sizes) - EACH_SIDE)].tolist():
            split = count if way == 1 else len(sizes) - count
            ratio = sizes[::way][count:].max() / small[count - 1]
            return (
                f"{name} is about {ratio:,.0f} times {word} from episode "
                f"{dataset.episode_name(split)} on. Its unit may have changed."
            )
    return None


def in_columns(dataset: Dataset) -> Iterator[str | None]:
    space = dataset.action_space
    columns = chain(
        columns_of(dataset.observation_space.names, dataset.observations),
        () if space.discrete else columns_of(space.names, dataset.actions),
        [("The reward", dataset.rewards)],
    )
    for name, column in columns:
        yield from (check(dataset, name, column) for check in (frozen, far_values, rescaled))


def too_still_to_judge(dataset: Dataset) -> list[str]:
    """The columns that could stick for a whole episode unnoticed."""
    return [
        name
        for name, column in columns_of(dataset.observation_space.names, dataset.observations)
        if len((held := Stretches.of(column)).starts) > 1
        if held.too_long > max(SHORTEST_FREEZE, dataset.lengths.max())
    ]


def columns_of(names: Sequence[str], table: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    return zip(names, map(np.ascontiguousarray, table.T), strict=True)


def duplicates(dataset: Dataset) -> str | None:
    """Measurements do not repeat by chance, unless start, task and policy are all fixed."""
    if not has_fractions(dataset.observations):
        return None
    glance = np.column_stack(
        [dataset.lengths, dataset.observations[dataset.ends - 1, :8].sum(axis=1)]
    )
    _, kinds, counts = np.unique(glance, axis=0, return_inverse=True, return_counts=True)
    seen: dict[bytes, int] = {}
    copies = []
    for index in np.flatnonzero((counts[kinds] > 1) & (dataset.lengths > 1)).tolist():
        rows = slice(dataset.starts[index], dataset.ends[index])
        content = dataset.observations[rows].tobytes() + dataset.actions[rows].tobytes()
        if (original := seen.setdefault(hashlib.sha256(content).digest(), index)) != index:
            copies.append((index, original))
    if not copies:
        return None
    copy, source = map(dataset.episode_name, copies[0])
    return (
        f"Found {count_of(len(copies), 'duplicate episode')}: episode {copy} repeats episode "
        f"{source}. Duplicates are kept, and so weigh more in training."
    )
