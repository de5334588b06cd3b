"""NumPy's archives and single arrays. Python objects in them go through the safe unpickler."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from offbench.logs.containers.contents import Contents, Lazy, Unreadable, contents_of
from offbench.logs.containers.pickled import unpickle
from offbench.support.errors import OffbenchError, reading

_DAMAGE = zipfile.BadZipFile, zlib.error, ValueError


@contextmanager
def read_npz(path: Path) -> Iterator[Contents]:
    with reading(path, *_DAMAGE):
        archive = zipfile.ZipFile(path)
    with archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name[:-4]: _array(path, partial(archive.open, name)) for name in members}
        # np.savez(path, data) leaves a dict or a list under this key.
        whole = arrays.get("arr_0") if len(arrays) == 1 else None
        yield contents_of(path.name, whole if isinstance(whole, dict | list) else arrays)


def read_in_pieces(path: Path, key: str, lengths: Iterable[int]) -> Iterator[np.ndarray]:
    """One array of an archive, so many rows at a time: for those too large to hold twice."""
    with (
        reading(path, *_DAMAGE),
        zipfile.ZipFile(path) as archive,
        archive.open(f"{key}.npy") as file,
    ):
        (_, *shape), by_columns, dtype = _header(file)
        if by_columns:
            raise OffbenchError(f"{path}: {key} is not stored row by row.")
        for length in lengths:
            stored = file.read(length * math.prod(shape) * dtype.itemsize)
            yield np.frombuffer(stored, dtype).reshape(length, *shape)


def read_npy(path: Path) -> Contents:
    """An array of numbers takes the file's name as its key."""
    value = _array(path, lambda: path.open("rb"))
    if isinstance(value, Unreadable):
        raise OffbenchError(f"{path.name} {value.reason}")
    if isinstance(value, Lazy):
        value = {key: value[key] for key in value.dtype.names or ()} or {path.stem: value}
    return contents_of(path.name, value)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    short = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(file)


def _array(path: Path, open_member: Callable[[], IO[bytes]]) -> Any:
    def read() -> np.ndarray:
        with reading(path, *_DAMAGE), open_member() as member:
            return npy.read_array(member, allow_pickle=False)

    with reading(path, Exception), open_member() as member:
        shape, _, dtype = _header(member)
        if not dtype.hasobject:
            return Lazy(shape, dtype, read)
        try:
            return unpickle(member, "It")
        except Exception as error:  # an `infos` that nothing needs may hold anything
            return Unreadable(f"holds Python objects that cannot be read. {error}")
