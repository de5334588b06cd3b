"""Ablations: `offbench benchmark` with --vary, --steps and settings."""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from support import CORE, PENDULUM, write_suite

import offbench
from offbench.protocol.results import find_records
from offbench.protocol.suite import find_entry, find_suite_entry
from offbench.sweep.job import suite_options
from offbench.sweep.jobs import list_jobs
from offbench.sweep.variations import vary


def test_each_value_gets_a_ranked_row(offbench_cli):
    write_suite(seeds="0, 1")
    words = "benchmark", "tiny.toml", "--algorithms", "bc", "--vary", "width=4,8", "--depth", "1"
    words += "--steps", "3", "--workers", "1", "--together", "4"
    ranking = offbench_cli(*words).out.partition("Suite tiny-3-steps: ranking")[2]
    rows = [line.split() for line in ranking.splitlines() if line.startswith("bc")]
    assert {row[0] for row in rows} == {"bc+width=4+depth=1", "bc+width=8+depth=1"}
    assert [row[1] for row in rows] == ["1", "2"]
    records = find_records(Path("runs/tiny-3-steps"))
    found = [(r.config["width"], r.config["depth"], r.updates, r.seed) for r in records]
    assert found == [(4, 1, 3, 0), (4, 1, 3, 1), (8, 1, 3, 0), (8, 1, 3, 1)]
    assert "4 already ended" in offbench_cli(*words).err


def test_wandb_groups_an_entrys_seeds(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock(__spec__=sys.__spec__))
    for algorithm, seed in [("bc", 0), ("bc", 1), ("bc_top10", 0)]:
        offbench.train(algorithm, PENDULUM, steps=1, seed=seed, wandb=True, env="none")
    first, second, other = (call.kwargs for call in wandb.init.call_args_list)
    assert first["group"] == second["group"] != other["group"] and first["id"] != second["id"]


def test_values_that_differ_only_in_sign_get_folders_of_their_own():
    entries = vary([find_entry("iql")], CORE, {"reward_shift": ["-1", "1"]})
    assert (
        len(
            {job.folder for job in list_jobs(CORE, entries, [0], Path("runs"), suite_options(CORE))}
        )
        == 16
    )


def test_equal_values_are_run_once_and_an_algorithm_without_the_setting_once():
    entries = vary([find_entry("iql"), find_entry("bc")], CORE, {"beta": ["3", "3.0", "0.5"]})
    assert [entry.name for entry in entries] == ["iql+beta=3", "iql+beta=0.5", "bc"]


def test_a_varied_value_wins_over_a_tuned_one_and_the_other_tuned_ones_stay():
    (entry,) = vary([find_suite_entry("iql", CORE)], CORE, {"beta": ["1"]})
    assert entry.settings == {"beta": 1} and entry.tuning.chosen["maze"] == {"expectile": 0.7}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--vary", "widht=1,2"], "Did you mean --width?"),
        (["--vary", "width=8,wide"], "--width cannot be 'wide'"),
        (["--vary", "width"], "takes NAME=VALUE"),
        (["--vary", "steps=1,2"], "once for each --steps"),
        (["--vary", "width=4,8", "--width", "4"], "both set and varied"),
        (["--seed", "1"], "--seeds"),
        (["--datasets", "hopper"], "Unknown dataset of core"),
        (["--originals"], "needs a suite of remade data"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(words, said, offbench_cli):
    assert said in offbench_cli("benchmark", "core", "--algorithms", "bc", *words, status=2).err
    assert not Path("runs").exists()
