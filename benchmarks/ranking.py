"""How far each protocol ranks methods as CORL's D4RL results do, on medium locomotion data.

`core` and `fidelity` differ in both data and budget. The records in benchmarks/results cross the
two: `offbench benchmark benchmarks/suites/NAME.toml` makes them.
"""

from __future__ import annotations

import csv
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pandas as pd

from offbench.cli.output import print_table
from offbench.protocol.results import baselines, find_records
from offbench.reporting.published import PUBLISHED_FILE
from offbench.sources import catalog

RESULTS = Path(__file__).parent / "results"
TASKS = ("halfcheetah", "hopper", "walker2d")
CORL_NAMES = {
    "bc": "BC",
    "bc_top10": "10% BC",
    "awac": "AWAC",
    "iql": "IQL",
    "td3_bc": "TD3+BC",
    "rebrac": "ReBRAC",
    "cql": "CQL",
    "dt": "DT",
    "edac": "EDAC",
}
SUITES = {
    "core": "`core`",
    "paper-on-core": "`core`'s data, `paper` preset",
    "small-on-remade": "Remade data, `core`'s budget",
    "fidelity": "Remade data, `paper` preset",
}


def measured() -> dict[str, pd.DataFrame]:
    """By suite: the mean return as a percentage of the data's, as their scores' scales differ."""
    runs = defaultdict(list)
    for record in (*baselines(), *find_records(RESULTS)):
        for task in TASKS:
            medium = f"offbench/{task}/medium-v0", f"remade/{task}-medium-v2"
            if record.suite and record.entry in CORL_NAMES and record.dataset.id in medium:
                assert record.dataset.mean_return
                earned = record.evaluation.mean_return if record.evaluation else 0
                share = 100 * earned / record.dataset.mean_return
                runs[record.suite.name, task, record.entry].append(share)
    means = pd.Series({key: fmean(shares) for key, shares in runs.items()})
    return {suite: means[suite].unstack(0) for suite in SUITES if suite in means}


def published() -> pd.DataFrame:
    with PUBLISHED_FILE.open(encoding="utf-8", newline="") as file:
        lines = [line for line in csv.DictReader(file) if line["source"].startswith("corl-team")]
    scores = {(line["algorithm"], line["dataset"]): float(line["score_mean"]) for line in lines}

    def share(name: str, task: str) -> float:
        dataset = f"{task}-medium-v2"
        file, data = catalog.d4rl()[dataset], catalog.remade()[f"remade/{dataset}"].original
        assert data.mean_return
        earned = file.random + (file.expert - file.random) * scores[name, dataset] / 100
        return 100 * earned / data.mean_return

    return pd.DataFrame({t: {e: share(name, t) for e, name in CORL_NAMES.items()} for t in TASKS})


def spearman(ours: pd.DataFrame, theirs: pd.DataFrame, entries: list[str], tasks: list[str]) -> str:
    """Between the means over the tasks."""
    both = [table.reindex(index=entries, columns=tasks) for table in (ours, theirs)]
    if both[0].isna().any(axis=None):
        return "-"
    ranks, published_ranks = (table.mean(axis=1).rank() for table in both)
    return f"{ranks.corr(published_ranks):.2f}"


def side_by_side(tables: dict[str, pd.DataFrame], task: str) -> list[list[str]]:
    """A row for each entry, and a column for each table."""
    columns = pd.DataFrame({name: table.get(task) for name, table in tables.items()})
    cells = columns.reindex(CORL_NAMES).map(lambda v: "-" if pd.isna(v) else f"{v:.0f}")
    return [[str(entry), *row] for entry, row in cells.iterrows()]


def for_the_manual(task: str = "walker2d") -> list[list[str]]:
    ours, theirs = measured(), published()
    titles = [SUITES[suite] for suite in ours]
    rows = [[f"`{entry}`", *row] for entry, *row in side_by_side(ours | {"CORL": theirs}, task)]
    agreement = [spearman(table, theirs, list(CORL_NAMES), [task]) for table in ours.values()]
    return [["Entry", *titles, "CORL"], *rows, ["Spearman with CORL", *agreement, ""]]


if __name__ == "__main__":
    ours, theirs = measured(), published()
    tables = ours | {"CORL": theirs}
    for task in TASKS:
        print(f"\n{task} medium: the return, as a percentage of the data's\n")
        print_table(["entry", *tables], side_by_side(tables, task))
    print("\nSpearman's correlation with CORL\n")
    nine = list(CORL_NAMES)
    scopes = [(nine[:6], [*TASKS]), (nine, [*TASKS]), *((nine, [task]) for task in TASKS)]
    rows = [[s, *(spearman(t, theirs, *scope) for scope in scopes)] for s, t in ours.items()]
    print_table(["suite", "the first six", "all nine", *TASKS], rows)
