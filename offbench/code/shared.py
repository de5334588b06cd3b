"""The files of offbench itself that are part of a run's code."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from offbench.code.local_imports import imported_names
from offbench.code.versions import meaning_hash
from offbench.support import resources
from offbench.support.errors import OffbenchError

# What feeds every agent. The rest of the harness is a library to a run, as PyTorch is.
FEEDING = (
    "offbench/agent.py",
    "offbench/contract/batches.py",
    "offbench/contract/info.py",
    *(f"offbench/data/{name}.py" for name in ("sampler", "recipes", "crops", "units")),
)


def name_of(algorithm: str) -> str:
    return f"algorithms/{algorithm}.py"


def is_shared(name: str) -> bool:
    return name in AS_IMPORTED


def files_behind(imported: Iterable[str]) -> dict[str, bytes]:
    """The blocks and built-in algorithms that these dotted names lead to, and what feeds them."""
    found, waiting = list(FEEDING), [file for name in imported for file in _files_of(name)]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.append(file)
            waiting += [each for name in _imports(file) for each in _files_of(name)]
    for name in found:
        if meaning_hash(_path(name).read_bytes()) != meaning_hash(AS_IMPORTED[name]):
            raise OffbenchError(f"{name} was edited after Python had imported it. Restart Python.")
    return {name: AS_IMPORTED[name] for name in sorted(found)}


def _files_of(dotted: str) -> list[str]:
    match dotted.split("."):
        case ["offbench", "algorithms", name, *_]:
            files = [name_of(name)]
        case ["offbench", "nn"] | ["offbench", "nn", "*"]:
            files = [name for name in AS_IMPORTED if name.startswith("offbench/nn/")]
        case ["offbench", "nn", name, *_]:
            homes = [each.split(".") for each in _imports("offbench/nn/__init__.py")]
            files = [f"offbench/nn/{next((h[2] for h in homes if h[-1] == name), name)}.py"]
        case _:
            files = []
    return [file for file in files if file in AS_IMPORTED and not file.endswith("__init__.py")]


def _imports(name: str) -> tuple[str, ...]:
    return imported_names(AS_IMPORTED[name])


def _path(name: str) -> Path:
    return (resources.ROOT if name.startswith("algorithms/") else resources.PACKAGE.parent) / name


_BLOCKS = [f"offbench/nn/{path.name}" for path in (resources.PACKAGE / "nn").glob("*.py")]
AS_IMPORTED = {
    name: _path(name).read_bytes()
    for name in (*FEEDING, *_BLOCKS, *map(name_of, resources.algorithm_names()))
}
