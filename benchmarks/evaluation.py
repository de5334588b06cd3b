"""Where the time of an evaluation goes, and what more threads save. Run it on a quiet machine.

The policy is a `paper` IQL, trained briefly so that its episodes last.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import offbench
from offbench.cli.output import print_table
from offbench.envs.build import make_env
from offbench.evaluation.policy import Policy
from offbench.evaluation.rollout import evaluate
from offbench.evaluation.runner import LiveEpisode, Moves, PolicyPlayer, in_turn, play
from offbench.support import devices

DATASETS = ("offbench/walker2d/medium-v0", "remade/pen-expert-v1")
EPISODES, UPDATES, THREADS = 100, 2000, (2, 4)


def cpu_seconds(policy: Policy, episodes: int) -> tuple[int, float, float, float]:
    """The steps taken, and the time of building and resetting, of stepping, and of acting."""
    assert policy.header.environment
    stepping = 0.0

    def timed(moves: Moves) -> None:
        nonlocal stepping
        began = time.process_time()
        in_turn(moves)
        stepping += time.process_time() - began

    with ExitStack() as stack, devices.threads(1):
        began = time.process_time()
        envs = [stack.enter_context(make_env(policy.header.environment)) for _ in range(episodes)]
        live = [LiveEpisode(env, seed) for seed, env in enumerate(envs)]
        built = time.process_time()
        play(PolicyPlayer(policy), live, advance=timed)
        acting = time.process_time() - built - stepping
    return sum(episode.steps for episode in live), built - began, stepping, acting


def wall_seconds(policy: Policy, episodes: int, threads: int) -> float:
    assert policy.header.environment
    with devices.threads(threads):
        began = time.perf_counter()
        evaluate(policy, policy.header.environment, range(episodes))
        return time.perf_counter() - began


def simulators(
    datasets: Sequence[str] = DATASETS,
    episodes: int = EPISODES,
    threads: Sequence[int] = THREADS,
    updates: int = UPDATES,
) -> None:
    rows = []
    for dataset in datasets:
        with tempfile.TemporaryDirectory() as scratch:
            short = {"steps": updates, "episodes": 1, "progress_checks": 0, "compile": False}
            run = offbench.train("iql", dataset, preset="paper", out=Path(scratch), **short)
            policy = offbench.load_policy(run)
        steps, *parts = cpu_seconds(policy, episodes)
        alone = wall_seconds(policy, episodes, 1) if threads else 0
        gains = [f"{alone / wall_seconds(policy, episodes, count):.2f}×" for count in threads]
        shares = [f"{part / sum(parts):.0%}" for part in parts]
        rows.append([dataset, f"{steps:,}", f"{sum(parts):.1f}", *shares, *gains])
    header = ["dataset", "steps", "CPU s", "building", "simulator", "policy"]
    print_table([*header, *(f"{count} threads" for count in threads)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--episodes", type=int, default=EPISODES)
    parser.add_argument("--threads", type=int, nargs="*", default=THREADS)
    parser.add_argument("--updates", type=int, default=UPDATES)
    simulators(**vars(parser.parse_args()))
