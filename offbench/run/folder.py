"""Run folders on the disk: their names, their locks and their `run.json`."""

from __future__ import annotations

import itertools
import re
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from offbench.protocol.identity import Identity
from offbench.support.errors import OffbenchError, reading
from offbench.support.files import remove_partials, write_text

IDENTITY_FILE = "run.json"
_WORTH_KEEPING = ("result.json", "policy.safetensors", "checkpoint.pt")
_OUTPUTS = (*_WORTH_KEEPING, "metrics.csv", "algorithm.py")
EDITED = "edited"  # holds copies of offbench's own files, where the run's were edited
_ALL_ITS_OWN = (
    *(*_OUTPUTS, IDENTITY_FILE, "prepared.pt", "algorithm.helpers", "tensorboard", EDITED),
    *("result-[0-9]*.json", "rung-[0-9]*.json", "policy-[0-9]*.safetensors"),
)


class Busy(OffbenchError):
    pass


def default_folder(root: Path, entry: str, dataset: str, seed: int) -> Path:
    return root / _slug(entry) / _slug(dataset) / f"seed-{seed}"


def of_another_entry(home: Path, entry: str) -> Path:
    """On the same dataset and seed."""
    return home.parents[2] / _slug(entry) / home.parent.name / home.name


def beside(home: Path) -> list[Path]:
    """`home`, and those that other runs were given in its place: seed-0.2, seed-0.3 and so on."""
    others = [path for path in home.parent.glob("seed-*.*") if path.stem == home.name]
    numbered = [path for path in others if path.suffix[1:].isdecimal()]
    return [home, *sorted(numbered, key=lambda path: int(path.suffix[1:]))]


def first_free(home: Path, taken: Container[Path]) -> Path:
    later = (home.with_name(f"{home.name}.{number}") for number in itertools.count(2))
    return next(place for place in itertools.chain([home], later) if place not in taken)


def clear(folder: Path) -> None:
    """Of what a run writes. Any other file is the user's."""
    for path in (path for pattern in _ALL_ITS_OWN for path in folder.glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def locked(folder: Path, what: str = "run") -> Iterator[None]:
    """The system drops the lock when its holder dies, so a killed run never blocks the next."""
    lock = FileLock(folder / f".{what}.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except Timeout:
        raise Busy(f"Another {what} is writing to {folder}. Wait, or stop it.") from None
    except OSError as error:
        raise OffbenchError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        remove_partials(folder)
        yield
    finally:
        lock.release()


def read_identity(folder: Path, locked_by_us: bool = True) -> Identity | None:
    path = folder / IDENTITY_FILE
    if path.exists():
        begun = any((folder / name).exists() for name in _WORTH_KEEPING)
        if not begun and (locked_by_us or not _is_busy(folder)):
            return None  # it failed or was stopped at once, so a mended run may take its place
        with reading(path):
            return Identity.parse(path.read_bytes(), path)
    if strays := [name for name in _OUTPUTS if (folder / name).exists()]:
        raise OffbenchError(
            f"{folder} holds {strays[0]} but no {IDENTITY_FILE}, so it is not a run that can be "
            "resumed. Choose another --out."
        )
    return None


def _is_busy(folder: Path) -> bool:
    try:
        with FileLock(folder / ".run.lock", timeout=0):
            return False
    except OSError:  # a timeout is one
        return True


def write_identity(folder: Path, identity: Identity) -> None:
    write_text(folder / IDENTITY_FILE, identity.model_dump_json(indent=2) + "\n")


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip(".-") or "unnamed"
