"""How fast offbench trains, beside d3rlpy, JAX and the floor. Run it on a quiet Linux machine.

Rivals are separate processes that take turns on one core. A time is the median of several turns,
and includes sampling. The floor is the counted FLOPs over the measured rate of matrix products.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from own import peer_arguments
from pipe import PEER_PYTHON, Remote

from offbench.cli.output import print_table
from offbench.code.algorithm_files import find_algorithm
from offbench.run.resolving import make_spec
from offbench.support import resources

DATASET = "offbench/halfcheetah/medium-v0"  # 17 observations, 6 actions
PENDULUM = "offbench/pendulum/mixed-v0"  # its episodes have one length, whatever the policy
TURNS, TURN_SECONDS, JAX_SCAN = 7, 0.4, 50
OFFBENCH = [sys.executable, "-m", "offbench"]


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def start_own(stack: ExitStack, name: str, dataset: str, **keywords: Any) -> Remote:
    remote = stack.enter_context(Remote(sys.executable, "own.py"))
    mode, _ = remote.call("build", name, dataset, keywords)
    if keywords["compile"] and mode == "eager":
        sys.exit(f"{name} fell back to eager updates, so there is no fast path to time.")
    return remote


def start_peer(stack: ExitStack, name: str, dataset: str, script: str = "peer.py") -> Remote:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    arguments = peer_arguments(make_spec(name, dataset, {"preset": "paper"}), folder)
    remote = stack.enter_context(Remote(PEER_PYTHON, script))
    remote.call("build", *arguments)
    return remote


def milliseconds(*rivals: tuple[Remote, str], count: int | None = None) -> list[float]:
    counts = []
    for remote, method in rivals:
        remote.call(method, count or 4)
        counts.append(count or 2 * max(1, round(TURN_SECONDS / remote.call(method, 2)[1])))
    turns = [
        [remote.call(method, n)[1] / n for (remote, method), n in zip(rivals, counts, strict=True)]
        for _ in range(TURNS)
    ]
    return [1000 * statistics.median(times) for times in zip(*turns, strict=True)]


def floor(remote: Remote) -> float:
    return 1000 * remote.call("flops")[0] / remote.call("matrix_rate")[0]


def timed(action: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(*arguments, **keywords), time.perf_counter() - start


def peers(names: list[str]) -> None:
    """`paper` updates against d3rlpy, in ms. Pairs are offbench / d3rlpy."""
    rows = []
    for name in [name for name in ("iql", "td3_bc", "cql", "dt") if name in names]:
        with one_core(), ExitStack() as stack, tempfile.TemporaryDirectory() as cache:
            os.environ["OFFBENCH_CACHE"] = cache
            fast = {"preset": "paper", "compile": True}
            _, cold = timed(start_own, stack, name, DATASET, **fast)
            own, warm = timed(start_own, stack, name, DATASET, **fast)
            del os.environ["OFFBENCH_CACHE"]
            eager = start_own(stack, name, DATASET, preset="paper", compile=False)
            peer, peer_start = timed(start_peer, stack, name, DATASET)
            half = start_own(stack, name, DATASET, **fast, precision="bf16")  # or fp32, if it must
            rivals = [(remote, "update") for remote in (peer, eager, own, half)]
            *times, halved, sampling = milliseconds(*rivals, (own, "sample"))
            rows.append(
                [
                    name,
                    *(f"{value:.1f}" for value in (*times, floor(own))),
                    f"{times[0] / times[2]:.2f}×",
                    f"{halved:.1f}",
                    f"{floor(half):.1f}",
                    f"{times[0] / halved:.2f}×",
                    f"{sampling / times[2]:.1%}",
                    f"{own.peak_mib():.0f} / {peer.peak_mib():.0f}",
                    f"{warm:.0f} ({cold:.0f} cold) / {peer_start:.0f}",
                ]
            )
    header = ["d3rlpy", "eager", "compiled", "floor", "gain", "bf16", "its floor", "its gain"]
    print_table(["algorithm", *header, "sampling", "peak MiB", "start-up s"], rows)


def small(names: list[str]) -> None:
    """`small` updates, in ms."""
    rows = []
    for name in names:
        continuous = "continuous" in find_algorithm(name).agent_class.action_types
        dataset = DATASET if continuous else "offbench/cartpole/mixed-v0"
        with one_core(), ExitStack() as stack:
            eager, own = (start_own(stack, name, dataset, compile=fast) for fast in (False, True))
            slow, fast = milliseconds((eager, "update"), (own, "update"))
            ratios = f"{slow / fast:.2f}×", f"{fast / floor(own):.2f}×"
            rows.append([name, f"{slow:.2f}", f"{fast:.2f}", *ratios])
    print_table(["algorithm", "eager", "compiled", "gain", "over the floor"], rows)


def jax(names: list[str]) -> None:
    """`paper` updates against plain JAX, jitted whole and scanned, in ms."""
    rows = []
    for name in [name for name in ("iql", "td3_bc") if name in names]:
        with one_core(), ExitStack() as stack:
            own = start_own(stack, name, DATASET, preset="paper", compile=True)
            half = start_own(stack, name, DATASET, preset="paper", compile=True, precision="bf16")
            peer = start_peer(stack, name, DATASET, "jax_peer.py")
            rivals = [(remote, "update") for remote in (peer, own, half)]
            theirs, *ours = milliseconds(*rivals, count=JAX_SCAN)
            gains = [text for each in ours for text in (f"{each:.2f}", f"{theirs / each:.2f}×")]
            rows.append([name, f"{theirs:.2f}", *gains])
    print_table(["algorithm", "JAX", "fp32", "gain", "bf16", "its gain"], rows)


def cuda(names: list[str]) -> None:
    """`paper` updates on a GPU, in ms."""
    import gpu

    gpu.updates(names)


def evaluation(names: list[str]) -> None:
    """Ten Pendulum episodes of a `paper` Decision Transformer, in s."""
    with one_core(), ExitStack() as stack:
        own = start_own(stack, "dt", PENDULUM, preset="paper", compile=False)
        rivals = start_peer(stack, "dt", PENDULUM), own
        turns = [[r.call("evaluate", "Pendulum-v1", 10)[1] for r in rivals] for _ in range(3)]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    row = [f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.2f}×"]
    print_table(["d3rlpy", "offbench", "gain"], [row], left=0)


def commands(names: list[str]) -> None:
    """Whole commands, in s."""

    def seconds(*words: str) -> float:
        run = [*OFFBENCH, *words]
        return timed(subprocess.run, run, cwd=folder, check=True, capture_output=True)[1]

    with tempfile.TemporaryDirectory() as folder:
        suite = ["benchmark", "quick", "--algorithms", "bc", "--seeds", "100", "101", "--out"]
        with one_core():
            one = seconds(*suite, str(Path("runs", "one")))
        two = seconds(*suite, str(Path("runs", "two")), "--workers", "2")
        rows = [
            ["two BC runs on one core", f"{one:.1f}"],
            ["the same on two", f"{two:.1f} ({one / two:.2f}×)"],
        ]
        for words in ("--help", "data list", "leaderboard show"):
            median = statistics.median(seconds(*words.split()) for _ in range(5))
            rows.append([f"offbench {words}", f"{median:.2f}"])
    print_table(["command", "time"], rows)


PARTS = {part.__name__: part for part in (peers, jax, small, evaluation, commands, cuda)}

if __name__ == "__main__":
    every = resources.algorithm_names()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:-1])
    parser.add_argument("--algorithms", nargs="+", choices=every, default=every)
    arguments = parser.parse_args()
    for part in arguments.parts:
        print(f"\n{PARTS[part].__doc__}\n", flush=True)
        PARTS[part](arguments.algorithms)
