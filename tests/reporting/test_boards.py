"""Which runs are averaged and ranked, and how a board is written out."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from sites import shipped_site
from support import CORE, made_up_record, made_up_row, python, write_records

import offbench
from offbench.protocol.scores import CurvePoint, Evaluation
from offbench.reporting.export import export, to_long_csv, to_markdown
from offbench.reporting.grouping import make_boards
from offbench.reporting.latex import to_latex
from offbench.reporting.table import make_tables, results_table, ties_text

SUITES = {CORE.stamp: CORE}


def board_of(*records):
    (board,) = make_boards(records, SUITES)
    return board


def record(seed, score, **changes):
    return made_up_record("bc", 0, seed, score, **changes)


def test_the_final_weights_are_reported_not_the_best_checkpoint_nor_a_stated_score():
    def curve(*scores):
        return tuple(CurvePoint(step=i, mean_return=s, score=s) for i, s in enumerate(scores))

    first, second = record(0, 20, curve=curve(10, 90)), record(1, 40, curve=curve(80, 10))
    second = second.replace(evaluation=second.evaluation.replace(score=99, mean_return=99))
    rows = results_table(board_of(first, second)).rows
    assert rows == [["bc", "30.0 ± 14.1 (2)"], ["(the data)", "45.0"]]


def test_data_whose_episodes_are_shorter_than_an_evaluation_gets_no_score():
    assert results_table(board_of(*made_up_row("bc"))).rows[-1][-3:] == ["8.3", "-", "-"]


def test_different_benchmarks_and_methods_under_one_name_are_never_averaged():
    base = record(0, 10)
    other_data = record(1, 20, dataset=base.dataset.replace(hash="other"))
    other_env = record(2, 60, environment=base.environment.replace(kwargs={"g": 5}))
    board = board_of(base, other_data, other_env)
    assert results_table(board).rows[0][1:] == ["10.0", "20.0", "60.0"] and not board.ranked
    other_code = record(1, 20, algorithm=base.algorithm.replace(source_hash="other"))
    board = board_of(base, other_code, record(2, 60, settings={"width": 1}))
    assert [row[1] for row in results_table(board).rows[:3]] == ["10.0", "20.0", "60.0"]


def test_only_complete_rows_are_ranked_and_a_diverged_run_counts_as_zero():
    shaky = made_up_row("shaky", lambda d, s: 48)
    shaky[0] = shaky[0].replace(status="diverged", evaluation=None)
    lucky = [run for run in made_up_row("lucky", lambda d, s: 99) if run.seed != 1]
    board = board_of(*shaky, *lucky, *made_up_row("short", lambda d, s: 99)[:-1])
    ranks = {row.name: row.rank or row.unranked for row in board.rows}
    assert ranks == {
        "shaky": 1,
        "lucky": "its seeds are not the suite's",
        "short": "runs are missing",
    }
    assert board.rows[0].aggregates["mean"].value == pytest.approx(46)
    assert results_table(board).rows[0][1] == "32.0 ± 27.7 (3), 1 diverged"
    assert not board_of(*made_up_row("alone")[:21]).ranked


def test_extra_seeds_and_copies_do_not_enter_a_ranked_row():
    row = made_up_row("bc", lambda d, s: 10)
    board = board_of(*row, row[0], record(7, 100))
    assert [row.name for row in board.rows] == ["bc", "bc (other seeds)"]
    assert board.rows[0].scores == pytest.approx(10) and board.rows[0].scores.shape == (3, 8)


def test_rows_that_the_seeds_cannot_tell_apart_say_so():
    levels = {"a": 80, "b": 50, "c": 49, "d": 48, "e": 10, "f": 10}
    runs = [
        r for n, level in levels.items() for r in made_up_row(n, lambda d, s, x=level: x + 9 * s)
    ]
    _, ranking = make_tables([board_of(*runs)], against="b")
    assert [row[1:3] for row in ranking.rows] == [
        ["1", "-"], ["2", "3-4"], ["3", "2, 4"], ["4", "2-3"], ["5", "5"], ["5", "5"]
    ]  # fmt: skip
    assert [row[-1][:4] for row in ranking.rows[:3]] == ["1.00", "-", "0.33"]
    assert [row[-2] for row in ranking.rows] == ["better", "-", *["unclear"] * 2, *["worse"] * 2]
    assert "3 seeds are too few to tell 4 of the 15 pairs of rows apart." in ranking.notes


def test_part_of_a_board_is_ranked_afresh():
    board = board_of(*made_up_row("steady", lambda d, s: 50 + s), *made_up_row("rising"))
    assert [row.name for row in board.ranked] == ["steady", "rising"]
    mazes = board.only(board.columns[6:])
    assert [row.name for row in mazes.ranked] == ["rising", "steady"]
    assert mazes.rows[0].aggregates["mean"].value == pytest.approx(66)


def test_without_reference_returns_rows_are_ranked_by_return():
    def raw(entry, seed, mean):
        run = made_up_record(entry, 0, seed, 0, suite=None)
        evaluation = run.evaluation.replace(returns=(mean,))
        return run.replace(
            environment=run.environment.replace(references=None), evaluation=evaluation
        )

    runs = [raw(n, s, x + 10 * s) for n, x in [("low", -900), ("high", -210)] for s in range(3)]
    _, ranking = make_tables([board_of(*runs)])
    assert ranking.rows[0][:4] == ["high", "1", "-", "-200.0 [-224.8, -175.2]"]
    assert "optimality gap" not in ranking.header and "raw returns" in ranking.notes[0]


def test_a_users_runs_stand_beside_the_baselines(offbench_cli, monkeypatch):
    monkeypatch.setattr("offbench.protocol.results.BASELINES", Path("shipped"))
    write_records("shipped/core/bc.jsonl", made_up_row("bc"))
    assert "yours" not in offbench_cli("leaderboard", "show").out
    write_records("runs/mine.jsonl", [*made_up_row("bc", lambda d, s: 90), *made_up_row("bc")])
    out = offbench_cli("leaderboard", "show", "--format", "markdown").out
    assert "| bc (yours) | 1 |" in out and "| bc | 2 |" in out
    offbench_cli("leaderboard", "show", "--out", "table.tex")
    assert r"BC (yours) & 90.0\,{\scriptsize $\pm$0.0}" in Path("table.tex").read_text()
    assert (
        "Did you mean bc?" in offbench_cli("leaderboard", "show", "--against", "bcc", status=2).err
    )


def test_a_records_text_stays_text():
    name = "=1+<b>|\\input{x}_%\n[2]"
    board = board_of(*made_up_row(name, lambda d, s: -5))
    table = results_table(board)
    assert r"| =1+\<b\>\|\\input{x}\_% \[2\] |" in to_markdown(table)
    latex = r"=1+\textless{}b\textgreater{}\textbar{}\textbackslash{}input\{x\}\_\% {[}2{]} &"
    assert latex in to_latex(table)
    first = next(csv.DictReader(io.StringIO(to_long_csv([board]))))
    assert first["entry"].startswith("'=1+") and (first["measure"], first["value"]) == (
        "IQM",
        "-5.0",
    )


def test_csv_and_json_hold_the_table_that_is_shown():
    board = board_of(*made_up_row("=a", lambda d, s: 50 + 10 * s), *made_up_row("b"))
    tables = make_tables([board], against="b")
    first, second, data = csv.DictReader(io.StringIO(export(tables, "csv")))
    assert [line["entry"] for line in (first, second, data)] == ["'=a", "b", "(the data)"]
    cell = [first[f"hopper/medium-v0{part}"] for part in ("", " std", " runs")]
    assert cell == ["60.0", "10.0", "3"]
    assert (first["rank"], first["verdict"], second["verdict"]) == ("1", "better", "")
    results, ranking = json.loads(export(tables, "json"))
    assert ranking["notes"] == tables[1].notes and results["rows"][0]["entry"] == "=a"
    assert set(tables[0].header + tables[1].header) <= first.keys()
    shown = "{mean:.1f} [{mean low:.1f}, {mean high:.1f}]".format_map(ranking["rows"][0])
    assert shown == tables[1].rows[0][tables[1].header.index("mean")]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_latex_compiles_and_fits_the_page_however_many_rows_there_are():
    rows = (made_up_row(f"decision_diffuser{n}", lambda d, s: 100 - 40 * s) for n in range(45))
    tables = export(make_tables([board_of(*(run for row in rows for run in row))]), "latex")
    tables += "".join(rf"\clearpage{path.read_text()}" for path in shipped_site().glob("*.tex"))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(f"{start}\n{tables}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], check=True, capture_output=True)
    log = Path("paper.log").read_text()
    assert "Overfull" not in log and "too large" not in log
    assert r"\label{tab:suite-core}" in tables and "resizebox" not in tables


def test_a_users_own_suite_gains_the_baselines_that_share_its_data_and_protocol():
    def shown(**changes):
        fields = {"name": "mine", "seeds": (7, 8), "datasets": CORE.datasets[:1]}
        suite = CORE.replace(tuning_datasets=(), **fields | changes)
        own = [made_up_record("new", 0, seed, 50 + seed, suite=suite.stamp) for seed in (7, 8)]
        (board,) = make_boards(own, SUITES | {suite.stamp: suite}, made_up_row("bc"))
        return [(row.name, row.rank) for row in board.rows], " ".join(board.notes)

    assert shown()[0] == shown(budget=None)[0] == [("new (yours)", 1), ("bc", 2)]
    rows, note = shown(budget=CORE.budget.replace(updates=5))
    assert rows == [("new", 1)] and "a budget of 20,000 updates" in note
    assert "the small preset" in shown(preset="paper")[1]


def test_a_suites_name_shows_its_board(offbench_cli, monkeypatch):
    monkeypatch.setattr("offbench.protocol.results.BASELINES", Path("shipped"))
    write_records("shipped/core/all.jsonl", [*made_up_row("bc"), *made_up_row("iql")])
    write_records("runs/single.jsonl", [record(0, 5, suite=None)])
    out = offbench_cli("leaderboard", "show", "core", "--entries", "iql").out
    assert "Suite core" in out and "iql" in out and "bc" not in out
    assert "no file or folder" in offbench_cli("leaderboard", "show", "absent", status=2).err


def test_curves_come_back_with_the_final_evaluation_last():
    curve = (CurvePoint(step=2, mean_return=300, score=10),)
    path = write_records("bc.jsonl", [record(0, 70, curve=curve, updates=4)])
    frame = offbench.load_results(path, curves=True)
    assert frame.step.tolist() == [2, 4] and frame.final.tolist() == [False, True]
    assert frame.score.tolist() == pytest.approx([10, 70])
    assert offbench.load_results(path).curve[0][0] == (2, 300, 10)


def test_records_come_back_as_a_data_frame():
    runs = made_up_row("bc")
    runs[5] = runs[5].replace(status="diverged", evaluation=None)
    frame = offbench.load_results(write_records("bc.jsonl", runs))
    assert frame.score.tolist()[:7] == pytest.approx([0, 1, 2, 10, 11, 0, 20])
    assert frame.groupby("dataset").seed.nunique().tolist() == [3] * 8
    assert set(frame["config.width"]) == {runs[0].config["width"]}


def test_showing_a_table_loads_no_heavy_library():
    write_records("runs/bc.jsonl", made_up_row("bc"))
    code = "import sys, offbench.cli as c; c.run(['leaderboard', 'show']); print(*sys.modules)"
    assert not {"torch", "pandas", "gymnasium"} & set(python(code).split())


def test_a_tie_with_only_some_of_the_rows_that_share_a_rank_names_them():
    rows = [
        made_up_row("high", lambda dataset, seed: 10),
        made_up_row("steady", lambda dataset, seed: 0),
        made_up_row("wild", lambda dataset, seed: (seed - 1) * 64),
    ]
    (board,) = make_boards([record for row in rows for record in row])
    found = {row.name: (row.rank, ties_text(row)) for row in board.ranked}
    assert found == {"high": (1, "wild"), "steady": (2, "2"), "wild": (2, "1-2")}


def test_the_interval_of_a_success_rate_stays_a_percentage():
    def succeeding(seed, successes):
        record = made_up_record("a", 0, seed, 0)
        task = record.environment.replace(scored_by_success=True)
        played = Evaluation.of([0] * 10, [1] * 10, task, [n < successes for n in range(10)])
        return record.replace(suite=None, environment=task, evaluation=played)

    (board,) = make_boards([succeeding(0, 10), succeeding(1, 8)])
    mean = board.rows[0].aggregates["mean"]
    assert (mean.value, mean.interval) == (90, (0, 100))
