"""What this machine offers a run, and whether a few real updates work on each of its devices."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from offbench.catalog.minari import store as minari_store
from offbench.catalog.readers import d4rl
from offbench.protocol.record import Record
from offbench.protocol.stamps import Mode
from offbench.protocol.suite import load_suite
from offbench.run import provenance
from offbench.run.execute import train
from offbench.run.graph import arithmetic, modes
from offbench.support.cores import usable_cores
from offbench.support.files import cache_folder

TRIAL_UPDATES = 20
_LIBRARIES = (*provenance.LIBRARIES, "minari", "pandas", "pydantic", "triton")
# What makes a run choose each mode. Only a long run fuses its kernels.
_CPU_MODES: dict[Mode, dict[str, Any]] = {
    "eager": {"compile": False},
    "compiled": {"compile": True},
}
_GPU_MODES: dict[Mode, dict[str, Any]] = {
    "eager": {"compile": False},
    "cuda-graph": {},
    "cuda-fused": {"steps": modes.WORTH_COMPILING_UPDATES, "stop_at": TRIAL_UPDATES},
}


def versions() -> Iterator[tuple[str, str]]:
    yield "system", platform.platform()
    yield "python", f"{platform.python_version()} ({sys.executable})"
    for library in _LIBRARIES:
        try:
            yield library, metadata.version(library)
        except metadata.PackageNotFoundError:
            yield library, "not installed"
    yield "commit", provenance.commit() or "not known"


def device_names() -> list[str]:
    return ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


def devices() -> Iterator[tuple[str, str]]:
    instructions = torch.backends.cpu.get_cpu_capability()
    instructions += " with bf16" if arithmetic.processor_has_bf16() else ""
    memory = _gibibytes(psutil.virtual_memory().total)
    yield "cpu", f"{platform.machine()}, {instructions}, {usable_cores()} cores, {memory}"
    if torch.version.cuda is None:
        yield "cuda", "this build of torch has none"
        return
    built_for = " ".join(torch.cuda.get_arch_list()) or "no GPU or no driver was found"
    yield "cuda", f"{torch.version.cuda}: {built_for}"
    for name in device_names()[1:]:
        try:
            card = torch.cuda.get_device_properties(name)
        except RuntimeError as error:  # an old driver
            yield name, str(error).partition("\n")[0]
        else:
            yield name, f"{card.name}, sm_{card.major}{card.minor}, {_gibibytes(card.total_memory)}"


def compiler() -> Iterator[tuple[str, str]]:
    from offbench.run.graph.compiled import compiler_name

    name = compiler_name()
    if path := shutil.which(name):
        said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        yield name, said.partition("\n")[0]
    else:
        yield name, "not found, so a CPU trains eagerly. Install one, or name it in CXX"


def caches() -> Iterator[tuple[str, str]]:
    """By the variable that moves each."""
    places = {
        "OFFBENCH_CACHE": cache_folder(""),
        "MINARI_DATASETS_PATH": minari_store.root(),
        "D4RL_DATASET_DIR": d4rl.folder(),
    }
    for variable, place in places.items():
        yield variable, f"{place}: {_describe_folder(place.absolute())}"


def modes_of(device: str) -> dict[Mode, dict[str, Any]]:
    return _CPU_MODES if device == "cpu" else _GPU_MODES


def short_run(device: str, mode: Mode) -> Record:
    """A whole run, with an episode. Its record has another mode if this one is not available."""
    suite = load_suite("quick")
    keywords = {"steps": TRIAL_UPDATES, "episodes": 1, "progress_checks": 0, "device": device}
    with tempfile.TemporaryDirectory() as out:
        keywords |= modes_of(device)[mode] | {"out": out}
        return train(suite.algorithms[-1], suite.datasets[0].id, **keywords).record


def _describe_folder(folder: Path) -> str:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return "cannot be written to"
    used = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return f"{_gibibytes(used)} used, {_gibibytes(shutil.disk_usage(existing).free)} free"


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"
