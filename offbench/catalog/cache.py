"""A memory-mapped copy of each large source: it loads at once, and workers share its pages."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.dataset import ARRAYS, NAMED_ARRAYS, OPTIONAL_ARRAYS, Dataset
from offbench.data.origin import Origin
from offbench.support import resources
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic, cache_folder, checksum, remove_partials
from offbench.support.schema import Model

SMALLEST_CACHED_BYTES = 8 * 2**20

log = logging.getLogger(__name__)


class _Header(Model):
    fingerprint: str
    content_hash: str
    observation_space: ObservationSpace
    action_space: ActionSpace
    origin: Origin
    ambiguous_ends: bool
    has_rewards: bool
    extras_hash: str | None
    checksums: dict[str, int]  # of each file
    named: dict[str, list[str]]  # their files are numbered, since a column may have any name


def cached(source: Path, name: str, read: Callable[[], Dataset]) -> Dataset:
    """`read()`, unless it was called before under this name on the same unchanged files."""
    files = sorted(path for path in source.rglob("*") if path.is_file()) or [source]
    if sum(path.stat().st_size for path in files) < SMALLEST_CACHED_BYTES:
        return read()
    key = hashlib.sha256(f"{source.resolve()}\n{name}".encode()).hexdigest()[:24]
    folder, fingerprint = cache_folder("datasets") / key, _fingerprint(files)
    dataset = None
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            dataset = _open(folder, fingerprint)
            if dataset is not None:
                return dataset
            dataset = read()
            _store(folder, dataset, fingerprint)
            return _open(folder, fingerprint) or dataset
    except OSError as error:
        log.warning("Not caching %s: %s. Set OFFBENCH_CACHE to a folder with room.", name, error)
        return dataset or read()


def _fingerprint(files: list[Path]) -> str:
    """Changes with the source, and with the code that reads it."""
    # ctime too, because copying tools restore mtime.
    stats = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
    digest = hashlib.sha256(json.dumps(stats).encode())
    patterns = "catalog/**/*.py", "logs/**/*.py", "data/*.py", "contract/spaces.py"
    for reader in sorted(path for each in patterns for path in resources.PACKAGE.glob(each)):
        digest.update(reader.read_bytes())
    return digest.hexdigest()


def _open(folder: Path, fingerprint: str) -> Dataset | None:
    try:
        header = _Header.parse((folder / "header.json").read_text(encoding="utf-8"), folder)
        if header.fingerprint != fingerprint:
            return None
        if header.checksums != _checksums(folder):
            log.warning("The cached copy of %s is damaged, and is made again.", header.origin.id)
            return None
        names = [*ARRAYS, *(n for n in OPTIONAL_ARRAYS if (folder / f"{n}.npy").exists())]
        arrays: dict[str, Any] = {name: _map(folder, name) for name in names}
        for kind, keys in header.named.items():
            arrays[kind] = {key: _map(folder, f"{kind}-{at}") for at, key in enumerate(keys)}
    except (OSError, ValueError, EOFError, OffbenchError):
        return None
    dataset = Dataset(
        **arrays,
        observation_space=header.observation_space,
        action_space=header.action_space,
        origin=header.origin,
        ambiguous_ends=header.ambiguous_ends,
        has_rewards=header.has_rewards,
    )
    # This spares a far slower pass.
    vars(dataset).update(content_hash=header.content_hash, extras_hash=header.extras_hash)
    return dataset


def _checksums(folder: Path) -> dict[str, int]:
    return {path.name: checksum(path) for path in folder.glob("*.npy")}


def _map(folder: Path, name: str) -> np.ndarray:
    """Copy-on-write: torch gets writable arrays, and no write can reach the cache."""
    return np.asarray(np.load(folder / f"{name}.npy", "c"))


def _store(folder: Path, dataset: Dataset, fingerprint: str) -> None:
    remove_partials(folder.parent, folder.name)
    shutil.rmtree(folder, ignore_errors=True)
    fields = _Header.model_fields.keys() - {"fingerprint", "checksums", "named"}
    described = {name: getattr(dataset, name) for name in fields}
    named = {kind: list(getattr(dataset, kind)) for kind in NAMED_ARRAYS}
    with atomic(folder) as scratch:
        scratch.mkdir()
        for name in (*ARRAYS, *OPTIONAL_ARRAYS):
            if (array := getattr(dataset, name)) is not None:
                np.save(scratch / f"{name}.npy", array)
        for kind in NAMED_ARRAYS:
            for at, array in enumerate(getattr(dataset, kind).values()):
                np.save(scratch / f"{kind}-{at}.npy", array)
        header = _Header(
            fingerprint=fingerprint, checksums=_checksums(scratch), named=named, **described
        )
        (scratch / "header.json").write_text(header.model_dump_json(), encoding="utf-8")
