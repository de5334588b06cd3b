"""Cal-QL fine-tuned in each mode, beside SAC from scratch and beside more offline updates.

Runs are kept, so this can resume.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import offbench
from offbench.cli.output import print_table
from offbench.online.finetune import finetuning_spec
from offbench.protocol.record import Record
from offbench.protocol.results import find_records
from offbench.run.execute import Run, execute
from offbench.support.files import write_text

DATASET = "offbench/halfcheetah/medium-v0"
UPDATES, ONLINE_STEPS, CHECKS = 10_000, 50_000, 4
RESULTS = Path(__file__).parent / "results/finetuning"
MODES = "mixed", "warm-start", "guided"  # those that go on from the policy
TITLES = {
    "offline": "Offline, before fine-tuning",
    **{mode: f"`{mode}`" for mode in MODES},
    "scratch": "Online from scratch",
    "longer": f"Offline, for {ONLINE_STEPS:,} more updates",
}


def train(out: Path, updates: int, seed: int) -> Run:
    return offbench.train(
        "cal_ql", DATASET, steps=updates, seed=seed, out=out, compile=True, progress_checks=0
    )


def finetune(start: Run, out: Path, mode: str) -> Record:
    keywords = {"mode": mode, "online_steps": ONLINE_STEPS, "progress_checks": CHECKS}
    spec = finetuning_spec(start.folder, keywords | {"compile": True, "out": out})
    return execute(spec, lambda *_: None).record


def run_all(out: Path, seed: int) -> Iterator[tuple[str, Record]]:
    offline = train(out / "offline", UPDATES, seed)
    yield "offline", offline.record
    for mode in MODES:
        yield mode, finetune(offline, out / mode, mode)
    # One update leaves the weights as good as random, and a warm start has no penalty.
    yield "scratch", finetune(train(out / "untrained", 1, seed), out / "scratch", "warm-start")
    yield "longer", train(out / "longer", UPDATES + ONLINE_STEPS, seed).record


def table(records: dict[str, Record]) -> list[list[str]]:
    rows = [["Run", "Score", "Regret", "Scores on the way"]]
    for name, record in records.items():
        regret = record.online_outcome.regret if record.online_outcome else None
        figures = ("-" if value is None else f"{value:z.1f}" for value in (record.result, regret))
        curve = ", ".join(f"{point.score:z.0f}" for point in record.curve)
        rows.append([TITLES[name], *figures, curve or "-"])
    return rows


def for_the_manual() -> list[list[str]]:
    return table({name: find_records(RESULTS / f"{name}.jsonl")[0] for name in TITLES})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/finetuning"))
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--publish", action="store_true", help="replace the manual's records")
    arguments = parser.parse_args()
    found = dict(run_all(arguments.out / str(arguments.seed), arguments.seed))
    header, *lines = table(found)
    print_table(header, lines)
    if arguments.publish:
        for label, each in found.items():
            write_text(RESULTS / f"{label}.jsonl", each.to_json() + "\n")
