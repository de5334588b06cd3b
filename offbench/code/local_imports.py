"""The modules of a user's own that an algorithm imports: part of its code, so hashed and copied."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from offbench.support.errors import reading
from offbench.support.files import atomic, source_hash

Helpers = Mapping[str, bytes]  # by path from the folder that it is imported from: "lib/nets.py"

_imported: dict[str, bytes] = {}  # as they were when they were last imported


def helper_folder(algorithm_file: Path) -> Path:
    """Where a copy of an algorithm's file keeps the copies of its helpers."""
    return algorithm_file.with_suffix(".helpers")


def find_helpers(names: Iterable[str], own_file: Path | None = None) -> dict[str, bytes]:
    """The local files behind these modules, and behind all that they import. Nothing is run."""
    importlib.invalidate_caches()
    found: dict[str, bytes] = {}
    waiting = list(names)
    while waiting:
        for root, path in _files_of(waiting.pop(), own_file):
            relative = path.relative_to(root)
            if relative.as_posix() not in found and path.resolve() != own_file:
                with reading(path):
                    source = found[relative.as_posix()] = path.read_bytes()
                waiting += imported_names(source, relative.parts[:-1])
    return dict(sorted(found.items()))


@cache
def imported_names(source: bytes, package: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Those inside functions too. `from a import b` gives a.b, which may or may not be a module."""
    return tuple(_imported_names(source, package))


def _imported_names(source: bytes, package: tuple[str, ...]) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # running it will say so, with the line
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "offbench":
            yield f"offbench.{node.attr}"
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)


@contextmanager
def importing(helpers: Helpers) -> Iterator[None]:
    """Inside, an import gives these very files, even if they were imported before an edit."""
    if any(_imported.get(name, text) != text for name, text in helpers.items()):
        for name in helpers:
            module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            sys.modules.pop(module, None)
    _imported.update(helpers)
    # Cached bytecode is trusted by size and second, so it could outlive a quick edit.
    caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = caching


def is_library(module: str) -> bool:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top == "offbench":
        return True
    loaded = vars(sys.modules[top]) if top in sys.modules and top != "__main__" else {}
    places: list[Any] = [*loaded.get("__path__", ()), loaded.get("__file__")]
    return bool(places[0]) and holds_libraries(Path(places[0]).parent)


@cache
def holds_libraries(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))


def hashes(helpers: Helpers) -> dict[str, str]:
    return {name: source_hash(source) for name, source in helpers.items()}


def read_copies(algorithm_file: Path) -> dict[str, bytes]:
    folder = helper_folder(algorithm_file)
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in sorted(folder.rglob("*.py"))}


def write_copies(algorithm_file: Path, source: bytes, helpers: Helpers) -> None:
    folder = helper_folder(algorithm_file)
    for stale in read_copies(algorithm_file).keys() - helpers.keys():
        (folder / stale).unlink()
    copies = {folder / name: text for name, text in helpers.items()} | {algorithm_file: source}
    for path, text in copies.items():
        with atomic(path) as scratch:
            scratch.write_bytes(text)


def _files_of(name: str, own_file: Path | None) -> Iterator[tuple[Path, Path]]:
    """Each package on the way to a module, and the module, with the folder that they are under."""
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names or parts[0] in ("offbench", ""):
        return
    search = sys.path
    for depth, part in enumerate(parts):
        spec = PathFinder.find_spec(part, search)
        if spec is None:
            return
        search = list(spec.submodule_search_locations or ())
        place = Path(search[0] if search else spec.origin or "")
        root = place.parents[depth]
        if holds_libraries(root) and root != (own_file and own_file.parent):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield root, Path(spec.origin)
