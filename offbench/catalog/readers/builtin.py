"""The built-in datasets: the in-memory arrays as they are, in compressed HDF5."""

from __future__ import annotations

from pathlib import Path

import h5py

from offbench.catalog import listing
from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.dataset import ARRAYS, Dataset
from offbench.data.origin import Origin
from offbench.envs.description import domain_of
from offbench.support.errors import OffbenchError, reading
from offbench.support.files import atomic
from offbench.support.resources import DATASETS
from offbench.support.schema import check_version

FORMAT_VERSION = 1
VERSION_KEY = "offbench_format_version"


def read_built_in(name: str) -> Dataset:
    entry = listing.built_in()[name]
    origin = Origin(id=name, environment=entry.environment, domain=domain_of(entry.environment.id))
    path = DATASETS / entry.file
    with reading(path, KeyError), h5py.File(path) as file:
        dataset = read_frozen(file, origin)
    if dataset.content_hash != entry.hash:
        raise OffbenchError(f"{path} does not match the catalog's hash. Reinstall offbench.")
    return dataset


def read_frozen(file: h5py.File, origin: Origin) -> Dataset:
    check_version(int(file.attrs[VERSION_KEY]), FORMAT_VERSION, origin.id)
    return Dataset(
        **{name: file[name][()] for name in ARRAYS},
        observation_space=ObservationSpace.parse(file.attrs["observation_space"], origin.id),
        action_space=ActionSpace.parse(file.attrs["action_space"], origin.id),
        origin=origin,
    ).checked()


def write_frozen(dataset: Dataset, path: Path) -> None:
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs[VERSION_KEY] = FORMAT_VERSION
        file.attrs["observation_space"] = dataset.observation_space.model_dump_json()
        file.attrs["action_space"] = dataset.action_space.model_dump_json()
        for name in ARRAYS:
            array = getattr(dataset, name)
            # A column at a time, byte-shuffled: neighbouring values share their leading bytes.
            chunks = (len(array), *[1] * (array.ndim - 1))
            file.create_dataset(name, data=array, chunks=chunks, shuffle=True, compression=9)
