"""The folder that a TensorDict's `memmap` writes: raw arrays, and a meta.json for each group."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from offbench.logs.containers.contents import Contents, Lazy, Unreadable
from offbench.support.errors import reading


def is_memmaps(folder: Path) -> bool:
    return (folder / "meta.json").is_file() and any(folder.glob("*.memmap"))


def read_memmaps(folder: Path) -> Contents:
    arrays = {}
    for path in sorted(folder.rglob("*.memmap")):
        with reading(path.with_name("meta.json"), ValueError, KeyError, TypeError):
            described = json.loads(path.with_name("meta.json").read_bytes())[path.stem]
            shape, dtype = tuple(map(int, described["shape"])), str(described["dtype"])
        arrays[path.relative_to(folder).with_suffix("").as_posix()] = _array(path, shape, dtype)
    return Contents(folder.name, arrays)


def _array(path: Path, shape: tuple[int, ...], dtype: str) -> Any:
    def read(kind: np.dtype) -> np.ndarray:
        with reading(path, ValueError):
            return np.fromfile(path, kind).reshape(shape)

    try:
        kind = np.dtype(dtype.removeprefix("torch."))
    except TypeError:
        return Unreadable(f"is of the type {dtype}, which NumPy lacks.")
    return Lazy(shape, kind, partial(read, kind))
