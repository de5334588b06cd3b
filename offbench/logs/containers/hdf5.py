"""HDF5 files. Their arrays stay on disk until they are needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from offbench.logs.containers.contents import Contents, contents_of
from offbench.support.errors import reading


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    with reading(path, KeyError, RuntimeError), h5py.File(path, locking=False) as file:
        yield file


@contextmanager
def read_hdf5(path: Path) -> Iterator[Contents]:
    """The file's own attributes count as keys: a buffer's position is often kept there."""
    with open_hdf5(path) as file:
        yield contents_of(path.name, {**file.attrs, **file})
