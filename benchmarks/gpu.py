"""Times and memory of `paper` updates on a GPU. `make gpu-check` runs each part."""

from __future__ import annotations

import argparse
import importlib.util
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple

import torch
from own import peer_arguments

from offbench.cli.output import print_table
from offbench.code.algorithm_files import find_algorithm
from offbench.run.cohort import MOST_AHEAD
from offbench.run.execute import execute_all
from offbench.run.graph import arithmetic, turns
from offbench.run.graph.modes import make_updater
from offbench.run.loop import UPDATES_PER_TURN
from offbench.run.resolving import make_spec
from offbench.run.spec import Spec
from offbench.run.training import Pause
from offbench.support import randomness, resources
from offbench.support.cores import usable_cores
from offbench.sweep.local import MANY_STREAMS

DATASET = "offbench/halfcheetah/medium-v0"
DEVICE = torch.device("cuda", 0)
SECONDS, JAX_SCAN = 1.0, 1000
MOST_PROCESSES = 6  # the driver refuses many more, if each has many streams
JAX_PEERS = ("iql", "td3_bc")
JAX_PRECISIONS = {"fp32": "float32", "tf32": "tensorfloat32"}
EPISODES, ACTIONS = 10, 2  # played side by side, as a suite does

Wait = Callable[[], None]


class Case(NamedTuple):
    name: str
    mode: Any  # one of offbench's, or "jax"
    precision: str = "fp32"
    runs: int = 1


def plan_of(name: str, **keywords: Any) -> Spec:
    continuous = "continuous" in find_algorithm(name).agent_class.action_types
    dataset = DATASET if continuous else "offbench/cartpole/mixed-v0"
    return make_spec(name, dataset, {"preset": "paper", "env": "none", **keywords})


def own_milliseconds(case: Case, wait: Wait) -> float:
    """For one update of every one of the runs."""
    ready: list[float] = []

    def run(seed: int) -> float:
        spec = plan_of(case.name, device="cuda", seed=seed, precision=case.precision)
        with arithmetic.chosen(DEVICE, spec.precision, True), randomness.seeded(seed, DEVICE):
            policy = spec.build().to(DEVICE)
            update, _ = make_updater(spec, policy, case.mode)
            total = update(policy.agent.phase(0))[1][0] + 0
            if len(ready) == case.runs - 1:
                wait()
            ready.append(time.perf_counter())
            while len(ready) < case.runs:
                turns.give_way()
            step = 0
            while time.perf_counter() - ready[-1] < SECONDS:
                for _ in range(UPDATES_PER_TURN if case.runs > 1 else 10):
                    total = total + update(policy.agent.phase(step))[1][0]  # as the loop's sums
                    step += 1
                turns.give_way()
            turns.wait_for_device()
            total.item()
            return step / (time.perf_counter() - ready[-1])

    rates = turns.together([partial(run, seed) for seed in range(case.runs)], DEVICE)
    return 1000 * case.runs / sum(rates)


def cohort_milliseconds(case: Case, wait: Wait) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = {"device": "cuda", "precision": case.precision, "progress_checks": 0}
        specs = [plan_of(case.name, seed=s, out=f"{folder}/{s}", **flags) for s in range(case.runs)]
        return time_cohort(specs, wait)


def time_cohort(specs: Sequence[Spec], wait: Wait) -> float:
    """Through the real loop, once it is warm."""
    readings: list[tuple[float, int]] = []

    def report(done: int, _planned: int) -> None:
        if done >= MOST_AHEAD and not readings:
            wait()
        if done >= MOST_AHEAD:
            turns.wait_for_device()
            readings.append((time.perf_counter(), done))
        if readings and readings[-1][0] - readings[0][0] > 2 * SECONDS:
            raise Pause

    def follow(_done: int, _planned: int) -> None:
        if readings and readings[-1][0] - readings[0][0] > 2 * SECONDS:
            raise Pause

    members = [spec.but(in_cohort=True) for spec in specs]
    for outcome in execute_all(members, [report, *[follow] * (len(specs) - 1)]):
        if isinstance(outcome, Exception) and not isinstance(outcome, Pause):
            raise outcome
    (start, first), (end, last) = readings[0], readings[-1]
    return 1000 * (end - start) / (last - first)


def jax_milliseconds(case: Case, wait: Wait) -> float:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    from jax_peer import JaxPeer

    jax.config.update("jax_platforms", "cuda")
    jax.config.update("jax_default_matmul_precision", JAX_PRECISIONS[case.precision])
    peer = JaxPeer()
    with tempfile.TemporaryDirectory() as folder:
        name, config, arrays, units, *_ = peer_arguments(plan_of(case.name), folder)
        peer.seeded(name, config, arrays, units, list(range(case.runs)))
    peer.update(JAX_SCAN)
    wait()
    start, updates = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        peer.update(JAX_SCAN)
        updates += JAX_SCAN
    return 1000 * (time.perf_counter() - start) / updates


def _time_alone(case: Case, all_ready: Any, card: Any) -> float:
    waited = False

    def wait() -> None:
        nonlocal waited
        waited = True
        all_ready.wait()
        card.acquire()

    try:
        timers = {"jax": jax_milliseconds, "cohort": cohort_milliseconds}
        return timers.get(case.mode, own_milliseconds)(case, wait)
    except Exception as error:
        print(f"{case} failed: {error}", flush=True)
        return float("nan")
    finally:
        if waited:
            card.release()
        else:
            all_ready.wait()


def milliseconds(cases: Sequence[Case]) -> dict[Case, float]:
    """Several processes each compile a case. Then they have the card one at a time."""
    context, times = get_context("spawn"), dict[Case, float]()
    size = min(usable_cores(), MOST_PROCESSES)
    with context.Manager() as shared:
        for group in (cases[first : first + size] for first in range(0, len(cases), size)):
            timed = partial(_time_alone, all_ready=shared.Barrier(len(group)), card=shared.Lock())
            with ProcessPoolExecutor(len(group), context) as pool:
                times |= dict(zip(group, pool.map(timed, group), strict=True))
    return times


def print_times(names: Sequence[str], columns: dict[str, tuple]) -> None:
    cases = [Case(name, *column) for name in names for column in columns.values()]
    times = milliseconds([case for case in cases if case.mode != "jax" or case.name in JAX_PEERS])
    shown = {case: f"{time:.3f}" for case, time in times.items()}
    rows = [[name, *(shown.get(Case(name, *c), "-") for c in columns.values())] for name in names]
    print_table(["algorithm", *columns], rows)
    if not all(time > 0 for time in times.values()):
        raise SystemExit(1)


def updates(names: Sequence[str]) -> None:
    """One run, in ms an update."""
    fused = {f"fused {each}": ("cuda-fused", each) for each in ("fp32", "tf32", "bf16")}
    print_times(
        names or ["iql", "cql", "dt"], {"eager": ("eager",), "graph": ("cuda-graph",)} | fused
    )


def seeds(names: Sequence[str]) -> None:
    """Seeds as a cohort and as streams, in tf32, in ms for an update of every seed."""
    os.environ.update(MANY_STREAMS | os.environ)  # for the processes that are timed, as in a sweep
    modes = {"cohort": "cohort", "streams": "cuda-fused"} | (
        {"JAX": "jax"} if importlib.util.find_spec("optax") else {}
    )
    columns = {f"{who} × {n}": (mode, "tf32", n) for who, mode in modes.items() for n in (1, 8, 32)}
    print_times(names or ["iql"], columns)


def memory(names: Sequence[str]) -> None:
    """The peak in GiB, over a captured update of each phase and two actions in ten episodes."""
    rows = []
    for name in names or resources.algorithm_names():
        if find_algorithm(name).agent_class.needs_extras:  # which no bundled dataset has
            rows.append([name, "-"])
            continue
        spec = plan_of(name, device="cuda")
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        with arithmetic.chosen(DEVICE, spec.precision, True):
            policy = spec.build().to(DEVICE)
            update, _ = make_updater(spec, policy, "cuda-graph")
            for phase in spec.cost.phases:
                update(phase)
            with policy.evaluating():
                for _ in range(ACTIONS):
                    policy.rehearse(spec.task.dataset.policy_inputs(slice(EPISODES)))
        rows.append([name, f"{torch.cuda.max_memory_reserved() / 2**30:.2f}"])
        del policy, update
    print_table(["algorithm", "peak"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (updates, seeds, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--algorithms", nargs="+", choices=resources.algorithm_names(), default=[])
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}. {parts[arguments.part].__doc__}\n", flush=True)
    parts[arguments.part](arguments.algorithms)
