"""Suites that score a run on its way: its records, its boards, and what they are set beside."""

import csv
import io
import json
import runpy
from pathlib import Path

import pytest
from sites import build_without_figures, commands_in, text_of
from support import PENDULUM, made_up_record, same_weights, weights, write_records

import offbench
from offbench import OffbenchError
from offbench.catalog.origins import environment_of
from offbench.protocol.record import AlgorithmStamp, DatasetStamp
from offbench.protocol.results import find_records, find_suites
from offbench.protocol.scores import Evaluation
from offbench.protocol.suite import Suite, load_suite
from offbench.reporting import guests, published
from offbench.reporting.export import export
from offbench.reporting.fidelity import compare_with_papers
from offbench.reporting.grouping import make_boards
from offbench.reporting.table import make_tables, methods_table
from offbench.support import resources

BOARD = load_suite("d4rl-remade")
LOCOMOTION, ANTMAZES = BOARD.datasets[:9], BOARD.datasets[9:]
NO_PRESETS = """
import torch, offbench
from offbench.nn import Adam

class Line(offbench.Agent):
    def __init__(self, config, info):
        super().__init__(config, info)
        self.line = torch.nn.Linear(info.observation_size, info.action_size)
        self.optimizer = Adam(self.line.parameters(), 0.01)
        self.register_buffer("count", torch.zeros(()))

    def update(self, batch, phase):
        loss = (self.line(batch.observations) - batch.actions).square().mean()
        self.optimizer.minimize(loss)
        return {"loss": loss / (self.count.add_(1) < DIVERGES_AT)}

    def act(self, step, memory):
        return self.line(step.observations)
"""


def write_ladder(diverges_at=99):
    Path("line.py").write_text(NO_PRESETS.replace("DIVERGES_AT", str(diverges_at)))
    Path("ladder.toml").write_text(f"""
name = "ladder"
preset = "paper"
rungs = [4, 8, 16]
progress_checks = 0
seeds = [0, 1]
algorithms = ["line.py"]
datasets = [{{ id = "{PENDULUM}", episodes = 2 }}]
""")


def held(path="runs"):
    return sorted((record.updates, record.status) for record in find_records(Path(path)))


def test_a_short_run_is_the_start_of_the_whole_one_and_each_rung_is_kept(offbench_cli):
    write_ladder()
    words = "benchmark", "ladder.toml", "--seeds", 0
    assert "at 8 updates" in offbench_cli(*words, "--stop-at", 8).out
    assert held() == [(4, "stopped"), (8, "stopped")]
    assert "1 already ended" in offbench_cli(*words, "--stop-at", 4).err
    offbench_cli(*words, "--stop-at", 99)
    assert held() == [(4, "stopped"), (8, "stopped"), (16, "finished")]

    (folder,) = (path.parent for path in Path("runs").rglob("result.json"))
    keywords = {"steps": 16, "episodes": 2, "progress_checks": 0}
    assert same_weights(
        weights(folder), weights(offbench.train("line.py", PENDULUM, out="a", **keywords))
    )
    early = offbench.train("line.py", PENDULUM, out="b", stop_at=4, **keywords).record
    first, _, last = sorted(find_records(folder), key=lambda record: record.updates)
    assert first.evaluation == early.evaluation and [point.step for point in last.curve] == [4, 8]
    said = offbench_cli("reproduce", folder, "--at", 8, "--algorithm", "line.py").out
    assert "Exact" in said

    for path in folder.glob("r*.json"):  # if the checkout is dirty
        path.write_text(json.dumps(json.loads(path.read_text()) | {"commit": None}))
    offbench_cli("leaderboard", "add", "runs")
    offbench_cli("leaderboard", "check")
    added = Path("leaderboard/results/ladder/line.jsonl")
    assert held(added) == held()
    assert (
        "There are runs at 4, 8, 16"
        in offbench_cli("leaderboard", "show", added, "--at", 2, status=2).err
    )
    added.write_text(added.read_text().split("\n", 1)[1])
    assert "at rung 4 is missing" in offbench_cli("leaderboard", "check", status=2).err


def test_a_run_that_diverges_keeps_its_earlier_rungs_and_scores_0_at_the_later(offbench_cli):
    write_ladder(diverges_at=6)
    offbench_cli("benchmark", "ladder.toml", "--seeds", 0)
    assert held() == [(4, "stopped"), (6, "diverged")]
    records, suites = find_records(Path("runs")), find_suites(Path("runs"))
    early, late = (make_boards(records, suites, at=at)[0].rows[0].cells[0] for at in (4, 16))
    assert (early.diverged, late.diverged, late.mean) == (0, 1, 0) and early.mean != 0


def run(entry, dataset, seed, updates, score, planned=1_000_000, **changes):
    environment = environment_of(dataset.id)
    low, high = environment.references.random, environment.references.expert
    returns = [low + score / 100 * (high - low)] * dataset.episodes
    fields = {
        "suite": BOARD.stamp,
        "algorithm": AlgorithmStamp(name=entry, source_hash="0" * 64, built_in=True),
        "status": "stopped" if updates < planned else "finished",
        "preset": "paper",
        "settings": {},
        "updates": updates,
        "planned_updates": planned,
        "dataset": DatasetStamp(id=dataset.id, hash="", mean_return=1, recipe=dataset.recipe),
        "environment": environment,
        "evaluation": Evaluation.of(returns, [9] * dataset.episodes, environment),
    }
    return made_up_record(entry, 0, seed, 0).replace(**fields | changes)


def row(entry, seeds, updates, score, datasets=LOCOMOTION, **changes):
    return [run(entry, d, s, updates, score + s, **changes) for d in datasets for s in seeds]


RECORDS = [
    *row("bc", [0, 1], 100_000, 40),
    *row("bc", [2], 100_000, 40, precision="bf16"),
    *row("bc", [0], 100_000, 5, ANTMAZES[:5]),
    *row("iql", [0], 100_000, 47),
    *row("iql", [1], 100_000, 0, LOCOMOTION[:8]),
    *row("iql", [0], 1_000_000, 70),
    *row("dt", [0], 100_000, 60, planned=100_000),
]


def test_a_row_is_ranked_in_a_domain_on_the_seeds_that_it_has_everywhere_there():
    locomotion, antmaze = make_boards(RECORDS, find_suites(), at=100_000)
    found = [(r.name, r.rank, r.seeds, r.aggregates["mean"]) for r in locomotion.rows]
    assert [(*rest, round(mean.value, 6), bool(mean.interval)) for *rest, mean in found] == [
        ("dt", 1, 1, 60, False),
        ("iql", 2, 1, 47, False),
        ("bc", 3, 3, 41, True),
    ]
    assert (antmaze.domain, antmaze.ranked, antmaze.rows[0].unranked) == (
        "antmaze",
        [],
        "runs are missing",
    )


def test_a_method_whose_paper_ends_sooner_stands_as_it_ended():
    (board,) = make_boards(RECORDS, find_suites(), at=1_000_000)
    assert [row.name for row in board.ranked] == ["iql", "dt"]
    assert "dt stands as it ended, after 100,000 updates." in make_tables([board])[0].notes


def test_only_a_rung_before_the_planned_end_is_called_the_start_of_a_run():
    early, late = (make_boards(RECORDS, find_suites(), at=at)[0] for at in (100_000, 1_000_000))
    assert early.scale.endswith("trained for the first 100,000 updates of their full length.")
    assert late.scale.endswith("trained for their full length.")
    failed = row("iql", [0], 60_000, 0, status="diverged", evaluation=None)
    assert make_boards(failed, find_suites(), at=100_000)[0].scale == early.scale


def test_the_users_runs_are_shown_at_their_own_rung_beside_the_baselines():
    own = row("mine", [0], 100_000, 50)
    board, _ = make_boards(own, find_suites(), RECORDS)
    assert (board.rung, [r.name for r in board.ranked]) == (
        100_000,
        ["dt", "mine (yours)", "iql", "bc"],
    )


def test_a_published_score_is_of_the_methods_own_source_and_length():
    hopper, maze = "remade/hopper-medium-v2", "antmaze-medium-play-v2"
    assert published.score("iql", hopper).mean == 66.3  # the authors', where CORL has 67.5
    assert published.score("iql", hopper, 100_000).mean == 50.3
    assert published.score("dt", hopper).mean == 67.6
    assert published.score("iql", maze).source.label == "rerun by CORL"
    assert published.score("cql", hopper, 100_000) is published.score("dt", maze) is None


def test_published_rows_join_a_table_marked_and_unranked():
    board, _ = make_boards(RECORDS, find_suites(), at=100_000)
    tables = make_tables([board], guests=guests.chosen([], ["iql", "cql"]))
    lines = {line["entry"]: line for line in csv.DictReader(io.StringIO(export(tables, "csv")))}
    early, whole = lines["iql (published, at 100,000)"], lines["cql (published, at full length)"]
    assert (early["remade/hopper-medium-v2"], whole["remade/hopper-medium-v2"]) == ("50.3", "59.08")
    assert early["rank"] == "" and lines["iql"]["rank"] == "2"
    latex = export(tables, "latex")
    assert "CQL (published, at full length)" in latex and "corl-team/CORL" in latex
    with pytest.raises(OffbenchError, match="Did you mean iql"):
        guests.chosen([], ["iqll"])


def test_the_baselines_join_a_table_on_the_original_files():
    suite = load_suite("d4rl")
    own = row("mine", [0], 100_000, 50, suite.datasets[:9], suite=suite.stamp)
    own = [record.replace(dataset=record.dataset.replace(hash=record.dataset.id)) for record in own]
    (board,) = make_boards(own, find_suites(), RECORDS)
    results, ranking = make_tables([board], guests=guests.chosen(RECORDS, None))
    means = {line[0]: line[-1] for line in results.rows}
    assert means["bc (remade data, at 100,000)"] == "41.0" and len(ranking.rows) == 1


def test_fidelity_judges_a_rung_by_a_curve_and_counts_apart_what_bc_would_pass():
    edited = row("td3_bc", [0], 100_000, 47, settings={"alpha": 1})
    report = compare_with_papers([*RECORDS, *edited], load_suite("fidelity"))
    cells = {(o.entry, o.dataset.removeprefix("remade/"), o.updates): o for o in report.outcomes}
    early = cells["iql", "halfcheetah-medium-v2", 100_000]
    assert (early.published, early.source[:4]) == (
        published.score("iql", early.dataset, 100_000).mean,
        "sony",
    )
    late = cells["iql", "hopper-medium-v2", 1_000_000]
    assert (late.published, late.verdict, late.easy) == (66.3, "matches", False)  # BC has 53.5
    assert cells["dt", "hopper-medium-v2", 100_000].published == 67.6  # that is its end
    assert cells["bc", "halfcheetah-medium-v2", 100_000].easy
    assert not any(entry == "td3_bc" for entry, _, _ in cells)
    lines = {line[0]: line[1:5] for line in methods_table(report).rows}
    assert lines["iql"] == ["1,000,000", "70.0", "77.0", "77.0"]
    # Ours are in the order iql, bc, dt at that rung, and the published ones bc, dt, iql.
    assert (
        "At 100,000 updates, the order of 3 methods has a Spearman correlation of -0.50"
        in " ".join(report.notes)
    )


def test_a_run_that_passed_two_rungs_counts_once_among_the_precisions():
    records = [r for at in (25_000, 100_000) for r in row("iql", [0], at, 47, precision="bf16")]
    report = compare_with_papers(records, load_suite("fidelity"))
    assert report.judged == 18 and "Runs by precision: 9 in bf16." in report.notes


def test_the_readmes_table_keeps_to_whole_seeds_and_gives_each_whole_runs_mean():
    board, _ = make_boards(RECORDS, find_suites(), at=100_000)
    report = compare_with_papers(RECORDS, load_suite("fidelity"))
    text = runpy.run_path(resources.ROOT / "docs/update_readme.py")["d4rl_table"](board, report)
    cells = (line.strip("| ").split(" | ") for line in text.splitlines())
    lines = {name: rest for name, *rest in cells}
    assert lines["After 100,000 updates"] == ["`bc`", "`iql`", "`dt`"]
    assert lines["hopper-medium-v2"] == ["41.0", "47.0", "60.0"]  # without iql's second seed
    assert lines["**Mean**"] == ["**41.0**", "**47.0**", "**60.0**"]
    assert lines["Ours, at full length"] == ["-", "70.0 (1 seed)", "60.0 (1 seed)"]


def test_the_site_opens_with_the_table_and_offers_its_other_rungs():
    write_records("results/all.jsonl", RECORDS)
    site = build_without_figures(Path("results"), Path("site"))
    home = (site / "index.html").read_text()
    first_table = text_of(home[home.index("<table") : home.index("</table>")])
    assert (
        "47.0" in first_table and "published, at 100,000" in first_table and "50.3" in first_table
    )
    later = "suite-d4rl-remade-locomotion-1000000.html"
    assert later in home and "70.0" in (site / later).read_text()
    assert commands_in(home)[0].endswith("my_method.py --stop-at 100000")
    assert "--seed 0 --at 1000000" in " ".join(
        commands_in((site / "algorithm-iql.html").read_text())
    )


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"rungs": [8, 4]}, "must rise"),
        ({"budget": {"updates": 5, "flops": 1}}, "neither a budget"),
    ],
)
def test_rungs_that_cannot_be_climbed_are_refused(changes, said):
    with pytest.raises(OffbenchError, match=said):
        Suite.parse(BOARD.model_dump() | changes, "ladder.toml")
