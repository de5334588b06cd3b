"""Datasets that are known by an id: finding, fetching and loading them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from offbench.catalog import listing
from offbench.catalog.cache import cached
from offbench.catalog.minari import store as minari_store
from offbench.data.dataset import Dataset
from offbench.data.origin import Origin
from offbench.support.errors import OffbenchError, nearest, unknown


def is_listed(name: str) -> bool:
    """Whether a catalog has this id. Such an id outranks a file of the same name."""
    return name in _listed_ids()


def is_at_hand(source: str) -> bool:
    """Whether loading it would need no download, and no remaking."""
    from offbench.catalog.readers import d4rl, ogbench, pusht
    from offbench.catalog.remade import store

    kinds: list[tuple[Any, Any]] = [
        (d4rl, listing.d4rl()),
        (ogbench, listing.ogbench()),
        (store, listing.remade()),
    ]
    for module, ids in kinds:
        if source in ids:
            return module.local_path(source).exists()
    if source == listing.PUSHT:
        return pusht.local_path().exists()
    stored = minari_store.is_id(source) and minari_store.data_folder(source).is_dir()
    return source in listing.built_in() or stored or Path(source).expanduser().exists()


def load_named(name: str) -> Dataset:
    if name in listing.built_in():
        from offbench.catalog.readers.builtin import read_built_in

        return read_built_in(name)
    if name in listing.d4rl():
        return load_d4rl(name, download(name))
    if name in listing.ogbench():
        from offbench.catalog.readers.ogbench import load_ogbench

        return load_ogbench(name, download(name))
    if name in listing.remade():
        from offbench.catalog.remade.store import load_remade

        return load_remade(name)
    if name == listing.PUSHT:
        from offbench.catalog.readers.pusht import read_pusht

        return read_pusht(download(name))
    return load_minari(download(name), name)


def download(name: str, force: bool = False) -> Path:
    """Fetch or make a dataset, unless this machine has it, and say where it is."""
    if name in listing.d4rl():
        from offbench.catalog.readers import d4rl

        return d4rl.download(name, force)
    if name in listing.ogbench():
        from offbench.catalog.readers import ogbench

        return ogbench.download(name, force)
    if name in listing.remade():
        from offbench.catalog.remade.store import make_ahead

        return make_ahead(name, force)
    if name == listing.PUSHT:
        from offbench.catalog.readers import pusht

        return pusht.download(force)
    own = {listing.REMADE_PREFIX: [*listing.remade()], listing.OGBENCH_PREFIX: [*listing.ogbench()]}
    for prefix, ids in own.items():
        if name.startswith(prefix) and not minari_store.data_folder(name).is_dir():
            raise unknown("dataset", name, ids)
    if not _may_be_minari(name):
        raise _unknown_dataset(name)
    try:
        return minari_store.download(name, force)
    except OffbenchError as error:
        raise OffbenchError(
            f"{error} It is not in {minari_store.root()} either.{nearest(name, _known_ids())}"
        ) from error


def load_minari(folder: Path, name: str | None = None) -> Dataset:
    def read() -> Dataset:
        from offbench.catalog.readers.minari import read_minari

        return read_minari(folder, name)

    return cached(folder, name or folder.resolve().parent.name, read)


def minari_origin(name: str) -> Origin:
    """A Minari dataset names its own environment, so it must be on this machine."""
    from offbench.catalog.readers.minari import read_origin

    if not _may_be_minari(name) or name.startswith((listing.REMADE_PREFIX, listing.OGBENCH_PREFIX)):
        raise _unknown_dataset(name)
    return read_origin(download(name), name)


def load_d4rl(name: str, path: Path) -> Dataset:
    from offbench.catalog.readers.d4rl import read_d4rl

    return cached(path, name, lambda: read_d4rl(name, path))


def _may_be_minari(name: str) -> bool:
    """Only ids with a namespace are looked for on the hub, so most typos never reach it."""
    if not minari_store.is_id(name):
        return False
    remote = "/" in name and not name.startswith("offbench/")
    return remote or minari_store.data_folder(name).is_dir()


def _listed_ids() -> list[str]:
    published = [*listing.d4rl(), *listing.ogbench(), listing.PUSHT]
    return [*listing.built_in(), *published, *listing.remade()]


def _known_ids() -> list[str]:
    return [*_listed_ids(), *minari_store.local_ids()]


def _unknown_dataset(name: str) -> OffbenchError:
    hint = "`offbench data list` shows the ids; a Minari id ends in its version, such as -v0."
    return unknown("dataset", name, _known_ids(), hint)
