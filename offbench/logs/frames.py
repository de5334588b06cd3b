"""Images that are still in their file. They are most of a log's size, so only one copy is made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from offbench.data.dataset import VALUES_AT_ONCE, chunks
from offbench.data.limits import require_memory


class Frames:
    """Pieces laid end to end. Each is read by the slice, as an HDF5 array can be."""

    def __init__(self, label: str, pieces: Sequence[Any]) -> None:
        self.label, self.pieces = label, pieces
        self.shape = sum(piece.shape[0] for piece in pieces), *pieces[0].shape[1:]

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        wanted = np.arange(self.shape[0])[rows]
        require_memory(self.label, len(wanted) * int(np.prod(self.shape[1:])))
        found, order = np.empty((len(wanted), *self.shape[1:]), np.uint8), np.argsort(wanted)
        wanted, start = wanted[order], 0
        # Up to 512 frames or 64 MB at once, since a compressed file's blocks span many frames.
        width = max(math.prod(self.shape[1:]) // 64, VALUES_AT_ONCE // 512)
        for piece in self.pieces:
            for part in chunks(piece.shape[0], width):
                low, high = np.searchsorted(wanted, [start + part.start, start + part.stop])
                if low < high:
                    inside = wanted[low:high] - start
                    found[order[low:high]] = piece[inside[0] : inside[-1] + 1][inside - inside[0]]
            start += piece.shape[0]
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:]


def read_rows(values: Any, rows: np.ndarray) -> np.ndarray:
    return (values if isinstance(values, Frames) else np.asarray(values))[rows]


def end_to_end(arrays: Sequence[Any]) -> Any:
    if all(isinstance(array, Frames) for array in arrays):
        return Frames(arrays[0].label, [piece for array in arrays for piece in array.pieces])
    return np.concatenate([np.asarray(array) for array in arrays])
