"""How `core` ranks nine methods on its medium data, against CORL's results on D4RL's."""

from __future__ import annotations

import csv

import pandas as pd

import offbench
from offbench.catalog import listing
from offbench.reporting.published import PUBLISHED_FILE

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


def on_core() -> pd.Series:
    """Returns as shares of the data's, since the two scales of scores differ."""
    runs = offbench.load_results().query("suite == 'core'")
    names = [f"offbench/{task}/medium-v0" for task in TASKS]
    logged = {name: listing.built_in()[name].mean_return for name in names}
    shares = runs.mean_return.fillna(0) / runs.dataset.map(logged)
    return shares.groupby(runs.entry).mean()[list(CORL_NAMES)]


def in_corl() -> pd.Series:
    with PUBLISHED_FILE.open(encoding="utf-8", newline="") as file:
        lines = [line for line in csv.DictReader(file) if line["source"].startswith("corl-team")]
    scores = {(line["algorithm"], line["dataset"]): float(line["score_mean"]) for line in lines}

    def share(name: str, task: str) -> float:
        dataset = f"{task}-medium-v2"
        file, data = listing.d4rl()[dataset], listing.remade()[f"remade/{dataset}"].original
        assert data.mean_return
        earned = file.random + (file.expert - file.random) * scores[name, dataset] / 100
        return earned / data.mean_return

    return pd.Series({e: sum(share(name, t) for t in TASKS) for e, name in CORL_NAMES.items()})


if __name__ == "__main__":
    print(f"Spearman's correlation: {on_core().rank().corr(in_corl().rank()):.2f}")
