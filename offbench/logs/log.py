"""A log on its way to being a dataset: fields with one row for each step, and what was done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.dataset import chunks
from offbench.logs.fields import END_FLAGS
from offbench.logs.frames import read_rows
from offbench.support.errors import OffbenchError

VECTOR = ""  # the observation's parts that are no images, side by side in float32
UNUSED = "not used"  # among `Log.keys`


@dataclass
class Log:
    """Layouts, and the remedies that checks find, change it in place.

    Beside those in `SPELLINGS` and `FLAGS`, `fields` may hold:
        cut         an id or the container ends an episode here
        break       the next row is another environment's, or another file's
        final_at    where in `finals` the observation after this step is, or -1
        reset_final the next observation stored here is a reset's
        absent      the row has no action
        unlabelled  nor has any in its episode
        steps       false where the row holds only a final observation (OGBench)
        row         a table's row, for messages
        named       where in `episode_names` the row's id is
    """

    name: str
    space: ObservationSpace
    seen: dict[str, Any]  # the observations: VECTOR, and each image; arrays, once logs are joined
    fields: dict[str, np.ndarray]
    next_seen: dict[str, Any] = field(default_factory=dict)  # these may still be on disk
    finals: dict[str, np.ndarray] = field(default_factory=dict)
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # lone values, by their folded key
    action_space: ActionSpace | None = None  # where the source or the user says
    terminals_end_episodes: bool = True  # False where they flag success, as in antmaze
    explicit: bool = False  # ids or the container say what an episode is
    padded: bool = False  # its pieces had to be of one length
    clock: str = "numbers"  # or "dates", or "times of day"

    layout: str = "flat"
    shape: str = "flat"  # or "stacked", "time-major", "episodes" or "files"
    given: frozenset[str] = frozenset()  # the fields that the user named, or turned off
    keys: dict[str, list[str]] = field(default_factory=dict)  # the source's, by their meaning
    left_out: Counter[str] = field(default_factory=Counter)  # rows that are no steps, by kind
    skipped: Counter[str] = field(default_factory=Counter)  # the container's, which hold no data
    notes: list[str] = field(default_factory=list)
    episode_names: Any = None  # the distinct ids
    lines: np.ndarray | None = None  # of a text file: the line of each of its rows
    blame: Callable[[np.ndarray, str, str], None] | None = None  # names a table's cell

    def __len__(self) -> int:
        return len(self.seen[VECTOR])

    @property
    def observations(self) -> np.ndarray:
        return self.seen[VECTOR]

    def flag(self, *names: str) -> np.ndarray:
        """Where any of these is set; one that is missing is not."""
        found = np.zeros(len(self), bool)
        for name in self.fields.keys() & names:
            found |= self.fields[name]
        return found

    def flagged_ends(self) -> np.ndarray:
        ending = set(END_FLAGS) - (set() if self.terminals_end_episodes else {"terminals"})
        if "terminated" in self.fields:
            ending -= {"terminals"} if self.terminals_end_episodes else {"terminated"}
        ends = self.flag(*ending)
        if "not_done" in self.fields:
            if self.fields.keys() & {"terminals", "done", "ends"}:
                return ends | self.flag("terminals")
            ends |= ~self.fields["not_done"] & self.terminals_end_episodes
        return ends

    def last(self) -> np.ndarray:
        """The last row of each episode, as far as anything marks it."""
        last = self.flagged_ends() | self.flag("cut", "break")
        last[:-1] |= self.flag("starts")[1:]
        last[-1] = True
        return last

    def first(self) -> np.ndarray:
        return np.roll(self.last(), 1)

    def follows(self, stride: int = 1) -> np.ndarray:
        """Whether each row's stored next observation is that of the row `stride` later."""
        found = np.zeros(len(self), bool)
        for rows in chunks(len(self) - stride, self.space.size):
            later = self.observations[rows.start + stride : rows.stop + stride]
            found[rows] = same_rows(self.next_seen[VECTOR][rows], later)
        return found

    def take(self, rows: np.ndarray) -> None:
        for arrays in (self.seen, self.next_seen, self.fields, self.extras):
            arrays.update({key: read_rows(values, rows) for key, values in arrays.items()})

    def drop(self, rows: np.ndarray, kind: str | None) -> None:
        """Leave out the rows marked. No episode goes on across them."""
        if rows.all():
            why = f"all its rows are {kind}" if kind else "none of its rows has an action"
            raise OffbenchError(f"{self.name} holds no steps: {why}.")
        if not rows.any():
            return
        kept, breaks = np.flatnonzero(~rows), numbered(self.flag("break"))
        self.take(kept)
        self.fields["cut"] = self.flag("cut") | np.append(np.diff(kept) > 1, False)
        self.fields["break"] = np.append(np.diff(breaks[kept]) > 0, False)
        if kind:
            self.left_out[kind] += int(rows.sum())

    def drop_finals(self, final: np.ndarray, kind: str = "final observations") -> None:
        """The rows marked are no steps: each holds the observation that the row above led to."""
        led_there = ~final & np.append(final[1:], False) & ~self.flag("cut", "break")
        steps = np.flatnonzero(led_there)
        for name in self.fields.keys() & END_FLAGS:
            self.fields[name] = self.fields[name].copy()
            self.fields[name][steps] |= self.fields[name][steps + 1]
        if "not_done" in self.fields:
            self.fields["not_done"] = self.fields["not_done"].copy()
            self.fields["not_done"][steps] &= self.fields["not_done"][steps + 1]
        self.add_finals(steps, {key: values[steps + 1] for key, values in self.seen.items()})
        self.left_out[kind] += len(steps)
        self.left_out["lone observations with no step, left out"] += int(final.sum()) - len(steps)
        self.drop(final, None)

    def add_finals(self, steps: np.ndarray, finals: dict[str, np.ndarray]) -> None:
        places = self.fields.setdefault("final_at", np.full(len(self), -1))
        places[steps] = len(self.finals.get(VECTOR, ())) + np.arange(len(steps))
        for key, values in finals.items():
            self.finals[key] = np.concatenate([self.finals.get(key, values[:0]), values])

    def set(self, **fields: np.ndarray) -> None:
        self.fields.update(fields)

    def use_extra(self, key: str, name: str, values: np.ndarray) -> None:
        """An extra turns out to be a field."""
        del self.extras[key]
        self.fields[name], self.keys[name] = values, [key]

    def refuse(self, rows: np.ndarray, name: str, problem: str) -> None:
        """Raise for the first of the rows marked, if any is, blaming that field."""
        if not rows.any():
            return
        key = self.keys.get(name, [name])[0]
        if self.blame:
            self.blame(self.fields["row"][rows], key, problem)
        raise OffbenchError(f"{self.name}: {key} at row {np.argmax(rows)} {problem}.")


def numbered(last: np.ndarray) -> np.ndarray:
    """Each row's piece, from a mask of the pieces' last rows."""
    return np.cumsum(last) - last


def same_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    same = (first == second).all(axis=1)
    # The two may have been saved with different precision.
    same[~same] = np.isclose(first[~same], second[~same], rtol=1e-6, atol=1e-9).all(axis=1)
    return same


def to_the_end(marked: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The marked rows that only marked rows follow in their piece."""
    unmarked, ends = np.cumsum(~marked), np.flatnonzero(np.append(last[:-1], True))
    return marked & (unmarked == np.repeat(unmarked[ends], np.diff(ends, prepend=-1)))


def from_the_start(marked: np.ndarray, last: np.ndarray) -> np.ndarray:
    return to_the_end(marked[::-1], np.roll(last, 1)[::-1])[::-1]
