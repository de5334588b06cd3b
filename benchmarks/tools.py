"""Each data tool, with and without it, on hopper/mixed.

Scores are the mean ± standard deviation of three seeds. Runs are kept, so this can resume.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import offbench
from offbench.cli.output import print_table
from offbench.logs.builder import without_actions_in
from offbench.run.execute import Run

DATASET, SEEDS = "offbench/hopper/mixed-v0", (100, 101, 102)
UPDATES = 5000
QUIET = {"compile": True, "progress_checks": 0}


def spread(values: Sequence[float | None]) -> str:
    known = [value or 0.0 for value in values]  # a diverged run counts as 0
    return f"{statistics.fmean(known):.1f} ± {statistics.stdev(known):.1f}"


def train(out: Path, algorithm: str, data: Any, **tools: Any) -> list[Run]:
    return [
        offbench.train(
            algorithm, data, steps=UPDATES, seed=seed, out=out / str(seed), **QUIET, **tools
        )
        for seed in SEEDS
    ]


def data_tools(out: Path) -> None:
    full = offbench.load_dataset(DATASET)
    rewardless = replace(full, rewards=np.zeros_like(full.rewards), has_rewards=False)
    best = full.select(np.arange(full.episodes) == full.returns.argmax())
    labelled = np.random.default_rng(0).permutation(full.episodes) < full.episodes // 10
    trials: list[tuple[str, str, Any, dict[str, Any]]] = [
        ("uniform", "iql", full, {}),
        ("return weights", "iql", full, {"episode_weights": "return"}),
        ("advantage weights", "iql", full, {"episode_weights": "advantage"}),
        ("no rewards", "bc", rewardless, {}),
        ("rewards from one demonstration", "iql", rewardless, {"demonstrations": best}),
        ("the tenth with actions", "iql", full.select(labelled), {}),
        ("the rest inferred", "iql", without_actions_in(full, ~labelled), {"infer_actions": True}),
    ]
    rows = [
        [label, name, spread([run.record.result for run in runs])]
        for label, name, data, tools in trials
        for runs in [train(out / label.replace(" ", "-"), name, data, **tools)]
    ]
    print_table(["data", "algorithm", "score"], rows, left=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/tools"))
    data_tools(parser.parse_args().out)
