"""The CUDA tests and timings, in pieces that each end within eight minutes. It needs no network.

python benchmarks/gpu_check.py [PIECE ...]
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))  # a node may have the dependencies, but not offbench installed

from offbench.support import resources  # noqa: E402
from offbench.support.cores import ONE_THREAD, usable_cores  # noqa: E402

PIECE_SECONDS = 470
TEST_PROCESSES = 8


def pytest(selection: str) -> list[str]:
    processes = min(usable_cores(), TEST_PROCESSES)
    parallel = ["-n", str(processes)] if importlib.util.find_spec("xdist") else []
    return ["-m", "pytest", "-q", *parallel, "tests/run/test_cuda.py", "-k", selection]


def timings(part: str) -> list[str]:
    return ["benchmarks/gpu.py", part]


def fused_tests(half: int) -> list[str]:
    names = resources.algorithm_names()[half::2]
    return pytest(f"fused_kernels and ({' or '.join(f'[{name}]' for name in names)})")


PIECES: dict[str, Callable[[], list[str]]] = {
    "doctor": lambda: ["-m", "offbench", "doctor"],
    "tests": partial(pytest, "not fused_kernels and not paper_sizes"),
    "paper-tests": partial(pytest, "paper_sizes"),
    "fused-tests-1": partial(fused_tests, 0),
    "fused-tests-2": partial(fused_tests, 1),
    **{part: partial(timings, part) for part in ("updates", "seeds", "memory")},
}


def passes(piece: str) -> bool:
    print(f"\n== {piece}", flush=True)
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, **ONE_THREAD, "PYTHONPATH": paths}
    command = [sys.executable, *PIECES[piece]()]
    try:
        return not subprocess.run(
            command, cwd=ROOT, env=variables, timeout=PIECE_SECONDS
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"{piece} was stopped after {PIECE_SECONDS} s. Compiled kernels are kept: try again.")
        return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pieces", nargs="*", metavar="PIECE", help=f"of {', '.join(PIECES)}")
    pieces = parser.parse_args().pieces or list(PIECES)
    if unknown := set(pieces) - set(PIECES):
        parser.error(f"there is no piece {min(unknown)}")
    import torch

    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU here. `offbench doctor` says why.")
    if failed := [piece for piece in pieces if not passes(piece)]:
        sys.exit(f"Failed: {', '.join(failed)}")
