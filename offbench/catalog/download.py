"""Fetching one file: from the first address that has it, resumed, checked, and only ever whole.

pooch and `snapshot_download` both start a file again after an outage or a kill, so neither is used.
"""

from __future__ import annotations

import glob
import hashlib
import logging
import os
import socket
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import responses
from pathlib import Path
from typing import TypeVar
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock
from rich import progress
from rich.console import Console

from offbench.support.errors import OffbenchError
from offbench.support.files import LFS_POINTER, sha256

RETRY_WAITS = (1, 2, 4, 8, 15, 30, 60)  # seconds; they begin again whenever more has arrived
TIMEOUT_SECONDS = 30

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int | None = None
    sha256: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    mirrors: Sequence[str] = ()  # other addresses of the same file


class Failed(Exception):
    """One try at one address."""

    def __init__(self, cause: str, lasting: bool = False, offline: bool = False) -> None:
        super().__init__(cause)
        self.lasting, self.offline = lasting, offline


def fetch_once(remote: RemoteFile, path: Path, mend: str, force: bool = False) -> Path:
    """Unless it is there. `mend` says what to do if it cannot be had."""
    if path.exists() and not force:
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if force or not path.exists():  # another worker may have fetched it meanwhile
                fetch(remote, path)
    except (OffbenchError, OSError) as error:
        raise OffbenchError(f"{str(error).rstrip('.')}. {mend}") from error
    return path


def fetch(remote: RemoteFile, path: Path) -> None:
    """What a failed call received is kept for the next. One process at a time may fetch `path`."""
    try:
        from_any(
            path.name,
            [remote.url, *remote.mirrors],
            lambda url: _transfer(remote, url, path),
            lambda: sum(piece.stat().st_size for piece in _pieces(path)),
        )
    except OSError as error:
        _discard(path)
        raise OffbenchError(f"Could not write {path}: {error.strerror}.") from error


def from_any(
    what: str,
    urls: Sequence[str],
    get: Callable[[str], T],
    held: Callable[[], int] = lambda: 0,
    retries: int | None = None,
) -> T:
    """Go round the addresses until one gives it, all have refused, or the waits run out."""
    failures: dict[str, Failed] = {}
    untried, waits = list(urls), iter(RETRY_WAITS[:retries])
    most = at_first = held()
    while untried:
        url = untried.pop(0)
        try:
            return get(url)
        except Failed as failure:
            failures[url] = failure
        if held() > most:
            most, waits = held(), iter(RETRY_WAITS)
            untried.insert(0, url)
        elif untried:
            log.warning("%s: %s. Trying the next address.", url, failures[url])
        else:
            hopeful = [url for url, failure in failures.items() if not failure.lasting]
            # A machine that never had a network is told at once.
            offline = most == at_first and all(failures[url].offline for url in hopeful)
            if hopeful and not offline and (wait := next(waits, None)) is not None:
                log.warning("%s: %s. Trying again in %g s.", url, failures[url], wait)
                time.sleep(wait)
                untried = hopeful
    causes = "; ".join(f"{url}: {failure}" for url, failure in failures.items())
    kept = f" The next try goes on from byte {held():,}." if held() else ""
    raise OffbenchError(f"Could not download {what} ({causes}).{kept}")


@contextmanager
def network() -> Iterator[None]:
    """Reword an HTTP library's errors. The hub's client changes its library between releases."""
    try:
        yield
    except Exception as error:
        status = getattr(error, "code", None)
        if status := getattr(getattr(error, "response", None), "status_code", status):
            lasting = status < 500 and status not in (408, 416, 429)
            answer = f"the server answered {status} {responses.get(status, '')}"
            raise Failed(answer.strip(), lasting) from error
        root: BaseException = error
        while root.__context__ and not isinstance(root, socket.gaierror):
            root = root.__context__
        cause = str(getattr(error, "reason", error))
        raise Failed(cause, offline=isinstance(root, socket.gaierror)) from error


def _transfer(remote: RemoteFile, url: str, path: Path) -> None:
    earlier = next(_pieces(path), None)
    # From the last byte held, because a range that starts at the file's end is refused.
    start = max(earlier.stat().st_size - 1, 0) if earlier else 0
    request = Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    for name, value in remote.headers.items():
        request.add_unredirected_header(name, value)  # a token must not follow a redirect
    with network():
        try:
            response = urlopen(request, timeout=TIMEOUT_SECONDS)
        except HTTPError as error:
            error.close()
            if error.code == 416:  # the file is now shorter than what is held
                _discard(path)
            raise
    with response, _progress_bar() as bar:
        start = start if response.status == 206 else 0
        length = response.headers["Content-Length"]
        size = start + int(length) if length else remote.size
        if remote.size not in (None, size):
            raise Failed(f"it has {size:,} bytes, not {remote.size:,}", lasting=True)
        # Named for its version of the file, so that two versions are never joined.
        stamp = repr([size, *map(response.headers.get, ["ETag", "Last-Modified"])])
        version = remote.sha256 or hashlib.sha256(stamp.encode()).hexdigest()
        piece = path.with_name(f".{path.name}.{version[:16]}.part")
        if piece != earlier or not start:
            _discard(path)
            if start:
                raise Failed("the file has changed since its start was fetched")
        path.parent.mkdir(parents=True, exist_ok=True)
        with piece.open("ab") as file:
            file.truncate(start)
            task = bar.add_task(path.name, total=size, completed=start)
            read = network()(response.read1)
            while block := read(1 << 20):
                bar.advance(task, file.write(block))
            file.flush()
            os.fsync(file.fileno())
    if size and (received := piece.stat().st_size) < size:
        raise Failed(f"the transfer was cut off at {received:,} of {size:,} bytes")
    if remote.sha256 and (found := sha256(piece)) != remote.sha256:
        piece.unlink()  # and unless it all came from here, the fault may have been in its start
        raise Failed(f"it has the wrong checksum, {found}, not {remote.sha256}", lasting=not start)
    if not remote.sha256 and (fault := _fault_in(piece, path.suffix)):
        piece.unlink()
        raise Failed(fault, lasting=True)
    piece.replace(path)


def _fault_in(piece: Path, suffix: str) -> str | None:
    """A server may answer with a page, or hang up early without having said how much to expect."""
    with piece.open("rb") as file:
        start = file.read(64).lstrip().lower()
    if start.startswith((b"<!doctype", b"<html")):
        return "it gave a web page, perhaps to sign in"
    if start.startswith(LFS_POINTER):
        return "it gave a Git LFS pointer, and not the file"
    if suffix in (".npz", ".zip") and not zipfile.is_zipfile(piece):
        return "what it gave is no whole archive"
    if suffix in (".hdf5", ".h5"):
        import h5py

        try:
            h5py.File(piece, locking=False).close()
        except OSError:
            return "what it gave is no whole HDF5 file"
    return None


def _pieces(path: Path) -> Iterator[Path]:
    return path.parent.glob(f".{glob.escape(path.name)}.*.part")


def _discard(path: Path) -> None:
    for piece in _pieces(path):
        piece.unlink()


def _progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
    )
