"""The files that a user's code reads, such as parameters or a model: a part of that code."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from offbench.code.local_imports import holds_libraries
from offbench.support.files import sha256

_SYSTEM = "/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib", sysconfig.get_path("stdlib")
_NOT_THE_USERS = (*map(Path, _SYSTEM), Path(__file__).parents[1])

_watchers: list[OpenedFiles] = []


@dataclass
class OpenedFiles:
    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)  # a log or a cache, which is no input

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        _watchers.append(self)
        try:
            yield
        finally:
            _watchers.pop()

    def hashes(self) -> dict[str, str]:
        """By name alone, so that a folder may move."""
        found: dict[str, str] = {}
        for path in sorted(filter(_is_the_users, self.read - self.written)):
            found[path.name] = found.get(path.name, "") + sha256(path)[:16]
        return found


@cache
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if _watchers and event == "open" and not isinstance(arguments[0], int):
        name, _, flags = arguments
        opened, writes = _watchers[-1], flags & (os.O_WRONLY | os.O_RDWR)
        (opened.written if writes else opened.read).add(Path(os.fsdecode(name)).resolve())


def _is_the_users(path: Path) -> bool:
    """Python files are followed by their imports, and libraries keep their caches in `~/.*`."""
    home = Path.home()
    hidden = path.is_relative_to(home) and str(path.relative_to(home)).startswith(".")
    elsewhere = hidden or any(map(path.is_relative_to, _NOT_THE_USERS))
    installed = any(map(holds_libraries, path.parents))
    return path.suffix not in (".py", ".pyc") and not (elsewhere or installed) and path.is_file()
