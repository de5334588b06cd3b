"""Turning any SOURCE into a dataset: the one place that chooses a reader."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offbench.catalog.cache import cached
from offbench.catalog.minari import store as minari_store
from offbench.catalog.named import is_listed, load_d4rl, load_minari, load_named
from offbench.data.dataset import Dataset
from offbench.data.joining import join
from offbench.data.origin import Origin
from offbench.logs.containers.formats import format_of
from offbench.logs.options import ReadOptions, flag
from offbench.logs.reading import read_frame, read_path, read_value
from offbench.support.errors import OffbenchError, nearest


def load_dataset(source: Any, **columns: Any) -> Dataset:
    """Load a built-in, Minari or D4RL id, a path, a DataFrame, a dict of arrays or a list of them.

    Keywords say how to read a file or arrays, as the flags of `offbench data import` do. A list of
    datasets is joined.
    """
    options = ReadOptions.from_keywords(columns)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        dataset = read_frame(source, options)
    elif isinstance(source, Dataset):
        dataset = _as_declared(source, options)
    elif isinstance(source, list | tuple) and {*map(type, source)} == {Dataset}:
        dataset = _as_declared(join(source), options)
    elif isinstance(source, Mapping | list | tuple):
        dataset = read_value(
            "arrays" if isinstance(source, Mapping) else "episodes", source, options
        )
    elif isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        dataset = _load_path(Path(source).expanduser(), options)
    elif isinstance(source, str):
        dataset = _as_declared(load_named(source), options)
    else:
        raise OffbenchError(
            f"Cannot load a dataset from a {type(source).__name__}. Give an id, a path, a "
            "DataFrame, a dict of arrays or a list of episodes."
        )
    return dataset.with_time_limit(options.time_limit) if options.time_limit else dataset


def _is_path(source: str) -> bool:
    path = Path(source).expanduser()
    looks_so = os.path.lexists(path) or path.suffix or source.startswith(("/", ".", "~"))
    return bool(source and looks_so and not is_listed(source))


def _given(options: ReadOptions) -> list[str]:
    """The options that only a user's own data can take."""
    return list(options.model_dump(exclude_defaults=True, exclude={"time_limit"}))


def _as_declared(dataset: Dataset, options: ReadOptions) -> Dataset:
    if given := _given(options):
        raise OffbenchError(
            f"{flag(given[0])} is for logs and arrays. {dataset.origin.id} declares what it holds."
        )
    return dataset


def _load_path(path: Path, options: ReadOptions) -> Dataset:
    if not path.exists():
        siblings = [other.name for other in path.parent.glob("*")]
        raise OffbenchError(f"There is no file or folder {path}.{nearest(path.name, siblings)}")
    if folder := _minari_folder(path):
        return _as_declared(load_minari(folder), options)
    if path.is_file() and format_of(path) == "hdf5":
        from offbench.catalog.readers import builtin, d4rl
        from offbench.logs.containers.hdf5 import open_hdf5

        if (name := d4rl.id_of_file(path)) and not _given(options):
            return load_d4rl(name, path)
        with open_hdf5(path) as file:
            if builtin.VERSION_KEY in file.attrs:
                return _as_declared(builtin.read_frozen(file, Origin(id=path.name)), options)
    flags = options.model_dump_json(exclude_defaults=True).strip("{}")
    return cached(path, f"{path.name} {flags}".strip(), lambda: read_path(path, options))


def _minari_folder(path: Path) -> Path | None:
    if path.is_file():
        if path.name not in ("main_data.hdf5", "metadata.json"):
            return None
        return path.parent if path.with_name("metadata.json").exists() else None
    for folder in (path / "data", path):
        metadata = folder / "metadata.json"
        if metadata.is_file() and (
            (folder / "main_data.hdf5").exists()
            or all(key in metadata.read_bytes() for key in (b'"data_format"', b'"total_episodes"'))
        ):
            return folder
    if inside := [str(path / name) for name in minari_store.local_ids(path)]:
        raise OffbenchError(
            f"{path} is a folder, but not a Minari dataset. It holds: {', '.join(inside[:5])}."
        )
    return None
