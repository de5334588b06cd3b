"""A source's arrays, on their way to having one row for each step."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbench.logs.containers.contents import Unreadable, load
from offbench.logs.fields import fold


@dataclass
class Rows:
    """Layouts change it in place. The fields after `arrays` pass to the `Log`."""

    name: str
    arrays: dict[str, Any]
    marks: dict[str, np.ndarray] = field(default_factory=dict)
    finals: dict[str, np.ndarray] = field(default_factory=dict)  # by the observation's keys
    keys: dict[str, list[str]] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    shape: str = "flat"

    def get(self, key: str) -> np.ndarray:
        return load(f"{self.name}: {key}", self.arrays[key])

    def find(self, *spellings: str) -> str | None:
        folded = {fold(key): key for key in self.arrays}
        return next((folded[name] for name in spellings if name in folded), None)

    def integers(self, key: str | None) -> np.ndarray | None:
        """A short list of whole numbers, such as positions or lengths; None if it is not one."""
        array = self.arrays.get(key or "")
        if array is None or array.dtype.kind not in "biuf" or sum(n > 1 for n in array.shape) > 1:
            return None
        values = np.asarray(array).ravel()
        whole = np.isfinite(values).all() and not np.modf(values)[0].any()
        return values.astype(np.int64) if whole else None

    def use(self, key: str, meaning: str) -> None:
        """A key has done its work, and is no field."""
        del self.arrays[key]
        self.keys.setdefault(meaning, []).append(key)

    def starting_with(self, lead: tuple[int, ...]) -> list[str]:
        return [key for key, array in self.arrays.items() if array.shape[: len(lead)] == lead]

    def length(self, key: str) -> int:
        if isinstance(self.arrays[key], Unreadable):
            self.get(key)
        return (self.arrays[key].shape or (0,))[0]


def marking_ends(lengths: Any) -> np.ndarray:
    """The last row of each piece."""
    ends = np.cumsum(lengths)
    last = np.zeros(ends[-1], bool)
    last[ends[ends > 0] - 1] = True
    return last
