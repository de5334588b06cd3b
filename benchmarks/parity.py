"""Does offbench learn as well as d3rlpy, from the same data, settings and number of updates?

Both policies play the same episodes of the same environment. The status is 1 if offbench's mean
is lower than d3rlpy's by more than the larger of their standard deviations over seeds.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from typing import Any

import numpy as np
from own import peer_arguments
from pipe import PEER_PYTHON, Remote

from offbench.cli.output import print_table
from offbench.evaluation.rollout import Stream, episode_seeds, evaluate
from offbench.run.execute import execute
from offbench.run.resolving import make_spec

DATASET, SEEDS = "offbench/hopper/mixed-v0", (100, 101, 102)
LIKE_THE_PEER = {"cql": {"backup_mode": True}}  # d3rlpy cannot back up from one sampled action


def scores(name: str, dataset: str, settings: dict[str, Any], seed: int) -> tuple[float, float]:
    """offbench's and d3rlpy's."""
    with tempfile.TemporaryDirectory() as folder, Remote(PEER_PYTHON, "peer.py") as peer:
        keywords = {"seed": seed, "compile": True, "progress_checks": 0, "out": f"{folder}/run"}
        spec = make_spec(name, dataset, keywords | LIKE_THE_PEER.get(name, {}) | settings)
        steps = settings["steps"]
        ours = execute(spec, lambda *_: None).record.evaluation
        peer.call("build", *peer_arguments(spec, folder))
        peer.call("update", steps)

        stand_in: Any = spec.build(steps)
        stand_in.act_flat = lambda rows, *_: np.array(
            peer.call("act", rows.tolist())[0], np.float32
        )
        assert spec.task.environment
        seeds = episode_seeds(seed, Stream.FINAL, spec.episodes)
        theirs = evaluate(stand_in, spec.task.environment, seeds)
    return (ours and ours.score) or 0.0, theirs.score or 0.0  # a diverged run counts as 0


def compare(name: str, dataset: str, settings: dict[str, Any]) -> list[str]:
    both = list(zip(*(scores(name, dataset, settings, seed) for seed in SEEDS), strict=True))
    ours, theirs = map(statistics.fmean, both)
    cells = [f"{statistics.fmean(s):.1f} ± {statistics.stdev(s):.1f}" for s in both]
    return [name, *cells, "yes" if ours >= theirs - max(map(statistics.stdev, both)) else "no"]


if __name__ == "__main__":
    names = ["bc", "iql", "cql"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=names, default=names)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--dataset", default=DATASET)
    parser.add_argument(
        "--settings", type=json.loads, default={}, metavar="JSON", help="changes to the preset"
    )
    arguments = parser.parse_args()
    settings = arguments.settings | {"steps": arguments.steps}
    rows = [compare(name, arguments.dataset, settings) for name in arguments.algorithms]
    print_table(["algorithm", "offbench", "d3rlpy", "no worse"], rows)
    sys.exit(any(row[-1] == "no" for row in rows))
