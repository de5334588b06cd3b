"""A remade dataset on disk: made once, in the layout of the original, and checked on loading."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import h5py
import numpy as np
from filelock import FileLock
from numpy.lib import format as npy
from safetensors import safe_open
from safetensors.numpy import load_file

from offbench.catalog import listing
from offbench.catalog.cache import cached
from offbench.catalog.readers import d4rl, ogbench
from offbench.catalog.remade.shards import Job
from offbench.catalog.remade.weights import load_weights
from offbench.catalog.remade.workers import make_shards
from offbench.data.dataset import Dataset
from offbench.envs.description import Environment
from offbench.logs.containers.contents import load
from offbench.logs.containers.npz import read_npz
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic, cache_folder, checksum, remove_partials, write_text

CHECKSUM_SUFFIX = ".crc32"

log = logging.getLogger(__name__)


def local_path(name: str) -> Path:
    recipe, original = listing.remade()[name].recipe, listing.original_id(name)
    if entry := listing.ogbench().get(original):
        return cache_folder("remade") / f"{entry.file}-{recipe.hash}.npz"
    return cache_folder("remade") / f"{original}-{recipe.hash}.hdf5"


def make_ahead(name: str, force: bool = False) -> Path:
    path = _make(name, force)
    log.info("%s has %s.", name, _in_words(_measure(load_remade(name), path)))
    log.info("The original has %s.", _in_words(listing.remade()[name].original))
    return path


def load_remade(name: str) -> Dataset:
    path, original = _make(name), listing.original_id(name)
    if original in listing.ogbench():
        note = f"Made again by OGBench's recipe for {original}: a new draw, on a newer simulator."
        origin = ogbench.origin_of(original).replace(id=name, notes=(note,))
        dataset = ogbench.load_ogbench(original, path, origin)
    else:
        note = f"Made again after D4RL's recipe for {original}: a new draw, not the original file."
        origin = d4rl.origin_of(original).replace(id=name, notes=(note,))
        dataset = cached(path, name, lambda: d4rl.read_d4rl(original, path, origin))
    found = _measure(dataset, path)
    if faults := listing.remade()[name].faults(**found.model_dump()):
        raise OffbenchError(
            f"{name} did not come out as its recipe should: {'; '.join(faults)}. The simulator "
            "may differ: install the versions of mujoco, gymnasium and gymnasium-robotics in "
            f"requirements.txt, then run `offbench data download {name} --force`. "
            f"The refused draw, {path}, has {_in_words(found)}."
        )
    return dataset


def measure(dataset: Dataset) -> listing.Statistics:
    return listing.Statistics(
        rows=dataset.steps,
        episodes=dataset.episodes,
        mean_return=dataset.returns.mean(),
        spread=dataset.returns.std(),
        gap=gap(dataset.observations, listing.original_id(dataset.origin.id)),
    )


def gap(observations: np.ndarray, original: str) -> float | None:
    """The root mean square, over the observed numbers, of (our mean − its mean) ÷ its std."""
    if (moments := listing.observations().get(original)) is None:
        return None
    misses = (observations.mean(0, np.float64) - moments.mean) / moments.std
    return float(np.sqrt(np.mean(misses**2)))


def _measure(dataset: Dataset, path: Path) -> listing.Statistics:
    if path.suffix != ".npz":
        return measure(dataset)
    with read_npz(path) as contents:  # there are no rewards to judge an oracle by
        arrivals = load(f"{path}: arrivals", contents.arrays["arrivals"]).sum() / dataset.episodes
    return listing.Statistics(rows=dataset.steps, episodes=dataset.episodes, arrivals=arrivals)


def _in_words(statistics: listing.Statistics) -> str:
    known = statistics.model_dump(exclude_none=True)
    return ", ".join(f"{name.replace('_', ' ')} {round(known[name], 2):,}" for name in known)


def _make(name: str, force: bool = False) -> Path:
    path, recipe = local_path(name), listing.remade()[name].recipe
    if not force and _is_whole(path):
        return path
    job = job_for(name)
    load_weights(recipe)  # so that a fault in them shows before anything starts
    parts = [_make(listing.REMADE_PREFIX + part) for part in recipe.parts]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if force:
                shutil.rmtree(job.folder, ignore_errors=True)
            if force or not _is_whole(path):  # another worker may have made it meanwhile
                if path.exists() and not force:
                    log.warning("%s is damaged.", path)
                log.info("Making %s in %s. This is done once.", name, path.parent)
                remove_partials(path.parent, path.name)
                make_shards(job, f"Making {name}")
                _require_room(path, [*parts, *map(job.shard, range(recipe.shards))])
                if path.suffix == ".npz":
                    _join_npz(job, path)
                else:
                    shards = (load_file(job.shard(index)) for index in range(recipe.shards))
                    _join(_one_after_another(parts) if parts else shards, recipe.rows, path)
                write_text(path.with_suffix(CHECKSUM_SUFFIX), str(checksum(path)))
                shutil.rmtree(job.folder, ignore_errors=True)
    except OSError as error:
        raise OffbenchError(
            f"Could not make {name}: {error}. Set OFFBENCH_CACHE to a folder with room."
        ) from error
    return path


def _is_whole(path: Path) -> bool:
    """An archive has checksums of its own, which are checked as it is read."""
    if path.suffix == ".npz" or not path.exists():
        return path.exists()
    noted = path.with_suffix(CHECKSUM_SUFFIX)
    return noted.exists() and noted.read_bytes() == b"%d" % checksum(path)


def _require_room(path: Path, pieces: list[Path]) -> None:
    """HDF5 crashes the process when a disk fills."""
    needed = sum(piece.stat().st_size for piece in pieces)
    if path.suffix != ".npz" and shutil.disk_usage(path.parent).free < 1.1 * needed:
        raise OSError(f"it needs {1.1 * needed / 2**20:,.0f} MiB more on the disk")


def job_for(name: str) -> Job:
    return Job(
        recipe=listing.remade()[name].recipe,
        environment=_collected_in(name),
        folder=local_path(name).with_suffix(".shards"),
        moments=listing.observations().get(listing.original_id(name)),
    )


def _collected_in(name: str) -> Environment:
    original = listing.original_id(name)
    if entry := listing.ogbench().get(original):
        from offbench.envs.ogbench import require_package

        require_package()  # so that its absence shows before anything starts
        behaviour = listing.remade()[name].recipe.behaviour
        kwargs: dict[str, str | bool] = {"name": f"{entry.task}-v0"}
        if behaviour != "paint":
            kwargs["terminate_at_goal"] = False
        if behaviour in ("play", "paint"):
            kwargs["mode"] = "data_collection"
        return Environment(id="offbench/OGBench-v0", kwargs=kwargs)
    return d4rl.environment_of(original)


def _join_npz(job: Job, path: Path) -> None:
    """Shard by shard, since images would not fit in memory twice."""
    recipe = job.recipe
    with atomic(path) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, first in load_file(job.shard(0)).items():
            shape = recipe.episodes * recipe.length, *first.shape[1:]
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array_header_1_0(
                    file, npy.header_data_from_array_1_0(first) | {"shape": shape}
                )
                for index in range(recipe.shards):
                    with safe_open(job.shard(index), "np") as shard:
                        file.write(shard.get_tensor(name).tobytes())


def _one_after_another(paths: list[Path]) -> Iterator[dict[str, np.ndarray]]:
    """Each but the last is taken up to its last finished episode."""
    for path in paths:
        with h5py.File(path) as file:
            finished = np.flatnonzero(file["terminals"][()] | file["timeouts"][()])[-1] + 1
            yield {field: file[field][: None if path == paths[-1] else finished] for field in file}


def _join(pieces: Iterable[dict[str, np.ndarray]], rows: int, path: Path) -> None:
    """As in D4RL, a count of rows cuts the last episode short."""
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        start = 0
        for arrays in pieces:
            arrays.pop("carried", None)
            stop = start + len(arrays["rewards"])
            stop = min(stop, rows or stop)
            for field, array in arrays.items():
                if field not in file:
                    file.create_dataset(field, data=array[:0], maxshape=(None, *array.shape[1:]))
                file[field].resize(stop, axis=0)
                file[field][start:] = array[: stop - start]
            start = stop
