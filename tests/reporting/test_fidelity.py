"""Suites of cells: what is run, how it is added, and the verdict beside a published score."""

import json
import runpy
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from sites import dots_in
from support import PENDULUM, made_up_record

from offbench import OffbenchError
from offbench.protocol.results import Place, find_records
from offbench.protocol.scores import Evaluation
from offbench.protocol.suite import Suite, find_suite_entry
from offbench.reporting import agreement
from offbench.reporting.fidelity import compare_with_papers
from offbench.reporting.fidelity_plot import scatter_svg
from offbench.reporting.table import fidelity_table
from offbench.support import resources
from offbench.sweep.job import suite_options
from offbench.sweep.jobs import Swept, list_jobs
from offbench.sweep.variations import on_originals

HOPPER, MAZE = "remade/hopper-medium-v2", "remade/maze2d-umaze-v1"
PAPER = {"mean": 50, "std": 3, "source": "A <paper>"}
FIELDS = {
    "name": "papers",
    "preset": "paper",
    "seeds": [0, 1],
    "algorithms": ["bc", "iql", "iql_full"],
    "datasets": [{"id": HOPPER, "episodes": 2}, {"id": MAZE, "episodes": 2}],
    "cells": [
        {"entry": "bc", "dataset": HOPPER, "updates": 20, "published": PAPER},
        {"entry": "bc", "dataset": MAZE, "updates": 20, "published": PAPER | {"std": None}},
        {"entry": "iql", "dataset": MAZE, "updates": 20, "published": PAPER},
        {"entry": "iql_full", "algorithm": "iql", "dataset": MAZE, "updates": 90, "seeds": [0]},
    ],
}
SUITE = Suite(**FIELDS)


def run(dataset, seed, *scores, **changes):
    """Of bc, with these scores in its two episodes, on a draw of the data that is its own."""
    base = made_up_record("bc", 0, seed, 0, suite=SUITE.stamp, preset="paper", settings={})
    low, high = base.environment.references.random, base.environment.references.expert
    returns = [low + score / 100 * (high - low) for score in (scores * 2)[:2]]
    return base.replace(
        dataset=base.dataset.replace(id=dataset, hash=f"draw {seed}", recipe="recipe"),
        evaluation=Evaluation.of(returns, [9, 9], base.environment),
    ).replace(**changes)


def jobs(suite, seeds=(0, 1), datasets=()):
    entries = [find_suite_entry(name, suite) for name in suite.algorithms]
    listed = list_jobs(suite, entries, seeds, Path("runs"), suite_options(suite), datasets=datasets)
    return [(job.entry.name, job.source, job.seed, job.options.steps) for job in listed]


@pytest.mark.parametrize(
    ("runs", "tolerance", "verdict"),
    [
        ([(HOPPER, 0, 55.9)], 6, "matches"),
        ([(HOPPER, 0, 56.1)], 6, "above"),
        ([(HOPPER, 0, 36.5), (HOPPER, 1, 44.5)], 10, "matches"),  # 2 sqrt(3² + 4²)
        ([(HOPPER, 0, 35.5), (HOPPER, 1, 43.5)], 10, "below"),
        ([(HOPPER, 0, 36.5, 44.5)], 10, "matches"),  # a lone seed's error is its episodes'
        ([(HOPPER, 0, 0, 80), (HOPPER, 1, 0, 80)], 6, "below"),  # and only a lone seed's
        ([(MAZE, 0, 45.1)], 5, "matches"),
        ([(MAZE, 0, 44.9)], 5, "below"),
    ],
)
def test_the_rule(runs, tolerance, verdict):
    report = compare_with_papers([run(*each) for each in runs], SUITE)
    (outcome,) = (outcome for outcome in report.outcomes if outcome.runs)
    assert (outcome.tolerance, outcome.verdict) == (pytest.approx(tolerance), verdict)


def test_the_table_shows_what_is_missing_and_counts_no_run_of_another_protocol():
    diverged = run(MAZE, 1, 0, status="diverged", evaluation=None)
    unlike = [{"planned_updates": 10}, {"settings": {"width": 8}}, {"status": "stopped"}]
    three = Evaluation.of([1] * 3, [9] * 3, diverged.environment)
    strays = [run(HOPPER, 1, 0, **changes) for changes in [*unlike, {"evaluation": three}]]
    records = [run(HOPPER, 0, 52), run(MAZE, 0, 2), diverged, run(HOPPER, 7, 0), *strays]
    table = fidelity_table(compare_with_papers(records, SUITE))
    assert [row[2:8] for row in table.rows] == [
        ["52.0 ± 0.0", "50.0 ± 3.0", "6.0", "matches", "20", "1 of 2"],
        ["1.0 ± 1.0", "50.0", "5.0", "below", "20", "2, 1 diverged"],
        ["-", "50.0 ± 3.0", "-", "not run", "20", "0 of 2"],
        ["-", "-", "-", "not run", "90", "0 of 1"],
    ]
    said = " ".join(table.notes)
    assert "1 of 2 cells match the published score. The misses: 1 below it. 2 more have not" in said
    assert "data is remade" in said and "of 20 updates" in said and "cells ask: 5 runs" in said


def test_a_cells_own_hyperparameters_and_a_lower_precision_are_stated():
    own = {"settings": {"width": 8}}
    suite = Suite(**FIELDS | {"cells": [FIELDS["cells"][0] | own, *FIELDS["cells"][1:]]})
    plain = [run(MAZE, 0, 2), run(MAZE, 1, 2)]
    said = " ".join(compare_with_papers(plain, suite).notes)
    assert "departs" not in said and "precision" not in said
    report = compare_with_papers([*plain, run(HOPPER, 0, 52, precision="bf16", **own)], suite)
    assert f"The cell of bc on {HOPPER} departs from the preset: width = 8." in report.caveats
    assert "Runs by precision: 2 in fp32 and 1 in bf16." in report.notes


def test_the_plot_and_the_pages_say_that_the_data_is_remade():
    report = compare_with_papers([run(HOPPER, 0, 52), run(MAZE, 0, 2)], SUITE)
    svg = ET.fromstring(scatter_svg(report))
    dot = dots_in(scatter_svg(report))[f"bc on {MAZE}: ours 2.0, published 50.0"]
    assert dot == (False, pytest.approx(50, abs=0.2), pytest.approx(2, abs=0.2))
    page = runpy.run_path(resources.ROOT / "docs/update_readme.py")["full_table"](report)
    for text in (" ".join(svg.itertext()), page):
        assert "1 of 2 cells match" in text and "remade" in text and "20 updates" in text
    assert "(fidelity.svg)" in page and r"A \<paper\>" in page


def test_an_entrys_cells_are_shown_before_any_has_been_run(offbench_cli):
    words = "leaderboard", "show", "fidelity", "--no-baselines", "--entries"
    out = offbench_cli(*words, "diffusion_policy").out
    assert "not run" in out and "diffusion_policy" in out and "iql" not in out
    assert "Did you mean iql?" in offbench_cli(*words, "iqll", status=2).err


def test_a_new_method_is_sent_to_the_board(offbench_cli):
    said = offbench_cli("benchmark", "fidelity", "--algorithms", "cql", status=2).err
    assert "Run it on d4rl-remade" in said


def test_a_published_score_of_another_length_is_shown_and_not_judged():
    longer = FIELDS["cells"][0] | {"published": PAPER | {"updates": 200}}
    report = compare_with_papers([run(HOPPER, 0, 50)], Suite(**FIELDS | {"cells": [longer]}))
    assert (report.outcomes[0].verdict, report.judged) == ("another length", 0)


def test_draws_of_one_recipe_are_one_dataset():
    first, second = run(HOPPER, 0, 1), run(HOPPER, 1, 2)
    other = second.replace(dataset=second.dataset.replace(recipe="another"))
    for record, count in [(second, 0), (other, 1)]:
        located = [(Place(Path("a"), 1), first), (Place(Path("a"), 2), record)]
        assert len(list(agreement.one_benchmark(located))) == count


def test_cells_are_chosen_by_dataset_and_seed():
    assert jobs(SUITE, [1], ["maze2d-umaze-v1"]) == [("bc", MAZE, 1, 20), ("iql", MAZE, 1, 20)]
    assert jobs(SUITE)[-1] == ("iql_full", MAZE, 0, 90)
    with pytest.raises(OffbenchError, match=f"Did you mean {HOPPER}"):
        jobs(SUITE, datasets=["hopper-medium-v1"])
    with pytest.raises(OffbenchError, match="Unknown entry of papers"):
        jobs(SUITE.replace(algorithms=("bc", "cql")))


def test_the_originals_are_run_at_the_presets_length_under_another_name():
    originals = on_originals(SUITE)
    assert originals.name == "papers-originals" and jobs(originals, [0]) == [
        ("bc", "hopper-medium-v2", 0, None),
        ("bc", "maze2d-umaze-v1", 0, None),
        ("iql", "maze2d-umaze-v1", 0, None),
    ]
    assert originals.cells[0].published == SUITE.cells[0].published


def test_one_flag_turns_a_command_to_the_originals(offbench_cli, monkeypatch):
    swept = []
    monkeypatch.setattr(
        "offbench.sweep.jobs.run_sweep", lambda *a: swept.extend(a[0]) or Swept({}, [])
    )
    Path("runs/d4rl-remade-originals").mkdir(parents=True)
    words = "--algorithms", "iql", "--datasets", HOPPER, "--seeds", "0"
    offbench_cli("benchmark", "d4rl-remade", *words, "--originals")
    ((source, recipe, steps),) = ((j.source, j.dataset.recipe, j.options.steps) for j in swept)
    assert (source, recipe, steps) == ("hopper-medium-v2", None, None)


def test_the_table_may_grow_without_voiding_its_records():
    assert SUITE.replace(cells=SUITE.cells[:1], seeds=(0, 1, 2)).stamp == SUITE.stamp
    assert SUITE.replace(preset="small").stamp != SUITE.stamp


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"seeds": [1]}, "seed 0 of a cell"),
        ({"datasets": [{"id": MAZE}]}, f"dataset {HOPPER} of a cell"),
        ({"cells": FIELDS["cells"] * 2}, "listed twice"),
        ({"budget": {"updates": 5, "flops": 1e9}}, "either a budget"),
    ],
)
def test_a_table_that_cannot_be_run_is_refused(changes, said):
    with pytest.raises(OffbenchError, match=said):
        Suite.parse(FIELDS | changes, "papers.toml")


def test_cells_are_added_as_they_end(offbench_cli):
    Path("papers.toml").write_text(f"""
name = "papers"
seeds = [0, 1]
progress_checks = 1
algorithms = ["long"]
datasets = [{{ id = "{PENDULUM}", episodes = 2 }}]

[[cells]]
entry = "long"
algorithm = "bc_top10"
dataset = "{PENDULUM}"
updates = 6
settings = {{ width = 8 }}
published = {{ mean = 500, source = "A paper" }}
""")
    added = Path("leaderboard/results/papers/long.jsonl")
    for seed, seeds in [(1, "1 of 2"), (0, " 2 ")]:
        offbench_cli("benchmark", "papers.toml", "--seeds", seed, "--out", seed)
        (path,) = Path(str(seed)).rglob("result.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"commit": None}))  # if dirty
        offbench_cli("leaderboard", "add", seed)
        offbench_cli("leaderboard", "check")
        shown = offbench_cli("leaderboard", "show", added).out
        (row,) = (line for line in shown.splitlines() if line.startswith("long"))
        assert "below" in row and seeds in row
    for record in find_records(added):
        assert (record.updates, record.settings) == (6, {"top_fraction": 0.1, "width": 8})
    added.write_text(added.read_text().replace('"width": 8', '"width": 9'))
    assert "settings.width" in offbench_cli("leaderboard", "check", status=2).err
