"""Data is float32, unless a column lies so far from zero that float32 would erase its changes."""

from __future__ import annotations

from typing import Any

import numpy as np

FAR_FROM_ZERO = 1e5  # standard deviations. There, float32's steps are a hundredth of one
LARGE = 100.0
SAMPLED_ROWS = 4096


def needed_dtype(table: np.ndarray, *, is_piece: bool = False) -> Any:
    """A column that is constant in a piece of a log may still vary between pieces."""
    if table.dtype != np.float64 or not table.size:
        return np.float32
    sample = table[:: max(len(table) // SAMPLED_ROWS, 1)]
    sample = np.ma.masked_invalid(sample.reshape(len(sample), -1))
    with np.errstate(all="ignore"):
        size, spread = abs(sample.mean(0)), (sample - sample.max(0)).std(0)
        far = (size > FAR_FROM_ZERO * spread) & ((spread > 0) | (is_piece & (size > LARGE)))
        rounded = (sample.astype(np.float32) != sample).any(0)
    return np.float64 if (far & rounded).filled(False).any() else np.float32


def narrowed(table: np.ndarray, *, is_piece: bool = False) -> np.ndarray:
    with np.errstate(over="ignore"):  # infinities are reported with their row later
        return table.astype(needed_dtype(table, is_piece=is_piece), copy=False)
