"""OGBench's published scores stand beside a board, and only beside the methods that they are of."""

import csv
import io

from sites import build_without_figures, section, text_of
from support import made_up_record, made_up_row, write_records

from offbench.protocol.record import AlgorithmStamp
from offbench.protocol.results import baselines, find_suites
from offbench.protocol.suite import load_suite
from offbench.reporting.export import to_csv
from offbench.reporting.grouping import make_boards
from offbench.reporting.table import make_tables, published_table, results_table

GOALS = load_suite("goals")


def goal_row(name, built_in=True):
    code = AlgorithmStamp(name=name, source_hash="0" * 64, built_in=built_in)
    return [
        record.replace(dataset=record.dataset.replace(id=dataset.id))
        for dataset in GOALS.datasets
        for seed in GOALS.seeds
        for record in [made_up_record(name, 0, seed, 40, suite=GOALS.stamp, algorithm=code)]
    ]


def test_a_remade_dataset_gets_its_originals_scores():
    (board,) = make_boards(goal_row("hiql") + goal_row("qrl", built_in=False), find_suites())
    assert published_table(board).rows == [["hiql", "79.0 ± 5.0", "74.0 ± 6.0", "15.0 ± 3.0"]]
    lines = {
        line["entry"]: line for line in csv.DictReader(io.StringIO(to_csv(make_tables([board]))))
    }
    cube = board.columns[2].name
    assert (lines["hiql"][cube], lines["hiql"][f"{cube} (published)"]) == ("40.0", "15.0")
    assert lines["qrl"][f"{cube} (published)"] == ""


def test_a_board_of_success_rates_says_so():
    boards = {board.name: board for board in make_boards(baselines(), find_suites())}
    said = {name: results_table(boards[name]).notes[0] for name in ("goals", "core")}
    assert "episodes that succeed" in said["goals"] and "100 is expert" in said["core"]


def test_other_boards_get_no_such_table():
    (board,) = make_boards(made_up_row("iql"), find_suites())
    assert published_table(board) is None


def test_the_site_shows_them_with_their_source(tmp_path):
    write_records("results/goals/gcivl.jsonl", goal_row("gcivl"))
    build_without_figures(tmp_path / "results", tmp_path / "site")
    shown = text_of(section(tmp_path / "site/suite-goals.html", "published"))
    assert "arXiv 2410.20092" in shown and "never ranked" in shown
    assert all(score in shown for score in ("63.0", "70.0", "53.0"))
