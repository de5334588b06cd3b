"""Time and memory on large data: loading states or images, estimating, and importing.

Each figure comes from a fresh process, after its imports. The large files have HalfCheetah's sizes,
random values and episodes of 1,000 steps; the flat one stores next observations, as D4RL's do.
Estimates and imports run on one thread, and are timed in processor seconds.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import offbench
from offbench import cli
from offbench.cli.output import print_table
from offbench.data.dataset import ARRAYS

EPISODE_STEPS = 1000
MIB = 2**20


def write_flat(path: Path, steps: int) -> None:
    rng = np.random.default_rng(0)
    observations = rng.random((steps + 1, 17), np.float32)
    with h5py.File(path, "w") as file:
        file["observations"], file["next_observations"] = observations[:-1], observations[1:]
        file["actions"] = rng.random((steps, 6), np.float32)
        file["rewards"] = rng.random(steps, np.float32)
        file["terminals"] = np.zeros(steps, bool)
        file["timeouts"] = np.arange(steps) % EPISODE_STEPS == EPISODE_STEPS - 1


def memory(field: str) -> int:
    (kib,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kib)


def measure_load(path: str) -> dict[str, float]:
    import offbench.catalog.readers.d4rl
    import offbench.catalog.readers.minari

    load = offbench.load_dataset
    resident, private, start = memory("VmRSS"), memory("RssAnon"), time.perf_counter()
    dataset = load(path)
    seconds = time.perf_counter() - start
    arrays = [getattr(dataset, name) for name in ARRAYS] + [*dataset.images.values()]
    for array in arrays:  # touch every page, as training will
        array.max(initial=0)
    return {
        "seconds": seconds,
        "arrays": sum(array.nbytes for array in arrays),
        "peak": memory("VmHWM") - resident,
        "private": memory("RssAnon") - private,
    }


def measure_command(*words: str) -> dict[str, float]:
    if words[0] == "estimate":
        import offbench.deploy.estimate.compare  # noqa: F401
    resident, start = memory("VmRSS"), time.process_time()
    with redirect_stdout(sys.stderr):
        if status := cli.run(words):
            sys.exit(status)
    return {"seconds": time.process_time() - start, "peak": memory("VmHWM") - resident}


def in_fresh_process(*words: object) -> dict[str, Any]:
    command = [sys.executable, __file__, "--measure", json.dumps(list(map(str, words)))]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def loading(steps: int, scratch: Path) -> list[dict[str, str]]:
    from offbench.catalog.minari.writer import write_minari

    flat, minari = scratch / "flat.hdf5", scratch / "minari"
    write_flat(flat, steps)
    write_minari(offbench.load_dataset(flat), "scale-v0", minari, "Random values.")
    os.environ["OFFBENCH_CACHE"] = f"{scratch}/empty-cache"
    os.sync()  # or the set-up's writes would be timed too
    return [
        {"format": label, "steps": f"{steps:,}", **load_figures(first, again)}
        for label, path in [("flat HDF5", flat), ("Minari", minari)]
        for first, again in [(in_fresh_process("load", path), in_fresh_process("load", path))]
    ]


def write_frames(path: Path, frames: int, by_episode: bool) -> None:
    rng = np.random.default_rng(0)
    film = rng.integers(256, size=(EPISODE_STEPS, 64, 64, 3), dtype=np.uint8)
    with h5py.File(path, "w") as file:
        if not by_episode:
            file["actions"] = rng.random((frames, 6), np.float32)
            file["timeouts"] = np.arange(frames) % EPISODE_STEPS == EPISODE_STEPS - 1
            file.create_dataset("observations", (frames, *film.shape[1:]), np.uint8)
        for episode, start in enumerate(range(0, frames, EPISODE_STEPS)):
            if by_episode:
                file[f"data/demo_{episode}/obs/camera"] = film
                file[f"data/demo_{episode}/actions"] = rng.random((EPISODE_STEPS, 6), np.float32)
            else:
                file["observations"][start : start + EPISODE_STEPS] = film


def images(frames: int, scratch: Path) -> list[dict[str, str]]:
    rows = []
    for label, by_episode in [("flat HDF5", False), ("robomimic", True)]:
        write_frames(path := scratch / "frames.hdf5", frames, by_episode)
        first, again = in_fresh_process("load", path), in_fresh_process("load", path)
        rows.append({"format": label, "frames": f"{frames:,}", **load_figures(first, again)})
    return rows


def load_figures(first: dict[str, float], again: dict[str, float]) -> dict[str, str]:
    return {
        "arrays": f"{first['arrays'] / MIB:.0f} MiB",
        "first load": f"{first['seconds']:.2f} s",
        "cached": f"{again['seconds']:.3f} s",
        "peak / arrays": f"{first['peak'] / first['arrays']:.2f}×",
        "unshared": f"{again['private'] / MIB:.1f} MiB",
    }


def estimating(steps: int, scratch: Path) -> list[dict[str, str]]:
    """One policy, at the default settings. The data is cached, as it is after training on it."""
    flat, small = scratch / "flat.hdf5", scratch / "small.hdf5"
    write_flat(flat, steps)
    write_flat(small, 2 * EPISODE_STEPS)
    offbench.train("bc", small, steps=10, compile=False, out=scratch / "run")
    dataset = offbench.load_dataset(flat)
    arrays = sum(getattr(dataset, name).nbytes for name in ARRAYS)
    found = in_fresh_process("estimate", scratch / "run", "--dataset", flat)
    return [
        {
            "steps": f"{steps:,}",
            "arrays": f"{arrays / MIB:.0f} MiB",
            "estimate": f"{found['seconds']:.0f} s",
            "peak": f"{found['peak'] / MIB:.0f} MiB",
            "peak / arrays": f"{found['peak'] / arrays:.2f}×",
        }
    ]


def importing(episodes: int, scratch: Path) -> list[dict[str, str]]:
    log, out, rows = scratch / "log.csv", scratch / "imported", np.arange(2 * episodes)
    table = np.column_stack([rows // 2, rows % 2, np.random.default_rng(0).random((len(rows), 6))])
    header = "episode,terminated,obs_0,obs_1,obs_2,obs_3,action,reward"
    np.savetxt(log, table, ["%d"] * 2 + ["%.6f"] * 6, ",", header=header, comments="")
    imported = in_fresh_process("data", "import", log, "--out", out)
    saved = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return [
        {
            "two-step episodes": f"{episodes:,}",
            "CSV": f"{log.stat().st_size / MIB:.0f} MiB",
            "import": f"{imported['seconds']:.0f} s",
            "saved": f"{saved / MIB:.0f} MiB",
            "first read": f"{in_fresh_process('data', 'info', out)['seconds']:.0f} s",
        }
    ]


def report(part: Callable[[int, Path], list[dict[str, str]]], sizes: list[int]) -> None:
    rows = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["OFFBENCH_CACHE"] = f"{scratch}/cache"
            rows += part(size, Path(scratch))
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print(flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loading, images, estimating, importing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--steps", nargs="+", type=int, default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--episodes", nargs="+", type=int, default=[8000, 200_000])
    parser.add_argument("--frames", nargs="+", type=int, default=[100_000], help="of 64 × 64")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if words := arguments.measure:
        print(json.dumps(measure_load(words[1]) if words[0] == "load" else measure_command(*words)))
    else:
        for name in arguments.parts:
            sizes = {"importing": arguments.episodes, "images": arguments.frames}
            report(parts[name], sizes.get(name, arguments.steps))
