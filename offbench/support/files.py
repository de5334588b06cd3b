"""Writing files and folders so that a crash leaves the old version or the new, never half."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
LFS_POINTER = b"version https://git-lfs"  # how the stand-in for a large file begins


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to make a file or a folder at; it becomes `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        if scratch.is_file():
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
        elif scratch.is_dir() and path.is_dir():
            path.rmdir()  # Windows renames nothing over a folder, even an empty one
        scratch.replace(path)
    finally:
        _remove(scratch)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def remove_partials(folder: Path, name: str = "*") -> None:
    """Clear what killed writers left behind. The caller must hold the lock on it."""
    for leftover in folder.glob(f".{name}.*{PARTIAL_SUFFIX}"):
        _remove(leftover)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(path: Path) -> int:
    """CRC-32: it finds damage at gigabytes a second."""
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def source_hash(source: bytes) -> str:
    """The same whichever line endings a checkout gave the file."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def cache_folder(purpose: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "offbench"
    return Path(os.environ.get("OFFBENCH_CACHE") or default).expanduser() / purpose


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
