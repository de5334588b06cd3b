"""Cal-QL fine-tuned in each mode, beside SAC from scratch and beside more offline updates.

Runs are kept, so this can resume.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import offbench
from offbench.cli.output import print_table
from offbench.online.finetune import MODES, plan_finetuning
from offbench.protocol.record import Record
from offbench.training.run import Run, execute

DATASET = "offbench/halfcheetah/medium-v0"
UPDATES, ONLINE_STEPS, CHECKS = 10_000, 50_000, 4


def train(out: Path, updates: int, seed: int) -> Run:
    return offbench.train(
        "cal_ql", DATASET, steps=updates, seed=seed, out=out, compile=True, progress_checks=0
    )


def finetune(start: Run, out: Path, mode: str) -> Record:
    keywords = {"mode": mode, "online_steps": ONLINE_STEPS, "progress_checks": CHECKS}
    plan = plan_finetuning(start.folder, keywords | {"compile": True, "out": out})
    return execute(plan, lambda *_: None).record


def records(out: Path, seed: int) -> Iterator[tuple[str, Record]]:
    offline = train(out / "offline", UPDATES, seed)
    yield "offline", offline.record
    for mode in MODES:
        yield mode, finetune(offline, out / mode, mode)
    # One update leaves the weights as good as random, and a warm start has no penalty.
    yield "from scratch", finetune(train(out / "untrained", 1, seed), out / "scratch", "warm-start")
    yield "offline, longer", train(out / "longer", UPDATES + ONLINE_STEPS, seed).record


def row(label: str, record: Record) -> list[str]:
    regret = record.online_outcome.regret if record.online_outcome else None
    curve = " ".join(f"{point.score:.0f}" for point in record.curve)
    return [
        label,
        curve or "-",
        *("-" if x is None else f"{x:.1f}" for x in (record.result, regret)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/finetuning"))
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    found = records(arguments.out / str(arguments.seed), arguments.seed)
    print_table(["run", "on the way", "score", "regret"], [row(*each) for each in found], left=2)
