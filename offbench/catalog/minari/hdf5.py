"""Minari's HDF5 file: a group of arrays for each episode.

It is read and written with h5py's low-level calls, which cost a fifth of the usual ones. That cost
is nearly all of the work where episodes are short.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5p, h5s, h5t

from offbench.contract.spaces import is_image
from offbench.logs.containers.hdf5 import open_hdf5
from offbench.support.progress import show_progress

FILE_NAME = "main_data.hdf5"
_KEYS = (b"observations", b"actions", b"rewards", b"terminations", b"truncations")
_SMALL_BYTES, _CACHE_BYTES = 4096, 2**19

T = TypeVar("T")


def read_episodes(path: Path, count: int) -> Iterator[dict[str, Any]]:
    """As Minari's own reader yields them, but as floats, and without images or text."""

    def read(node: Any, optional: bool = False) -> Any:
        if isinstance(node, h5g.GroupID):
            return {
                key.decode().removeprefix("_index_"): read(h5o.open(node, key), optional)
                for key in node
            }
        shape = node.shape
        if optional and (node.dtype.kind not in "biuf" or is_image(shape[1:], node.dtype)):
            return None
        array = np.empty(shape, np.float64 if node.dtype == np.float64 else np.float32)
        node.read(h5s.ALL, h5s.ALL, array)
        return array

    with open_hdf5(path) as file:
        _keep_few_headers(file)
        for index in range(count):
            group = h5g.open(file.id, b"episode_%d" % index)
            episode = {key.decode(): read(h5o.open(group, key)) for key in _KEYS}
            if group.links.exists(b"infos"):
                episode["infos"] = read(h5g.open(group, b"infos"), optional=True)
            yield episode


def write_episodes(path: Path, episodes: Iterable[Mapping[str, Any]]) -> None:
    """Minari's own writer makes every array resizable, which costs each one about 3 KiB."""
    space_of, type_of = cache(h5s.create_simple), cache(h5t.py_create)
    scalar, inline = h5s.create(h5s.SCALAR), h5p.create(h5p.DATASET_CREATE)
    inline.set_layout(h5d.COMPACT)  # in the array's header
    inline.set_fill_time(h5d.FILL_TIME_NEVER)
    inline.set_obj_track_times(False)
    untimed = h5p.create(h5p.GROUP_CREATE)
    untimed.set_obj_track_times(False)

    def write(parent: Any, name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            group = h5g.create(parent, name.encode(), gcpl=untimed)
            for key, member in value.items():
                write(group, key, member)
            return group
        kind = type_of(value.dtype, logical=True)
        layout = inline if value.nbytes < _SMALL_BYTES else None
        array = h5d.create(parent, name.encode(), kind, space_of(value.shape), layout)
        array.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(value), kind)
        return array

    # Through Python's file, because HDF5's own driver crashes the process when the disk is full.
    with path.open("w+b") as raw, h5py.File(raw, "w", libver=("v108", "v108")) as file:
        _keep_few_headers(file)
        for index, episode in enumerate(episodes):
            group = write(file.id, f"episode_{index}", episode)
            for name, number in ((b"id", index), (b"total_steps", len(episode["rewards"]))):
                attribute = h5a.create(group, name, h5t.NATIVE_INT64, scalar)
                attribute.write(np.array(number, np.int64), h5t.NATIVE_INT64)


def _keep_few_headers(file: h5py.File) -> None:
    """Each episode is visited once, so HDF5's growing cache would only cost time and memory."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _CACHE_BYTES
    file.id.set_mdc_config(config)


def counted(episodes: Iterable[T], count: int, label: str) -> Generator[T, None, None]:
    """The same episodes, with progress shown."""
    with show_progress(label, "episodes") as show:
        for index, episode in enumerate(episodes):
            if index % (count // 1000 + 1) == 0:
                show(index, count)
            yield episode
