"""Sweeps, and the tables made from their records."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from support import AGENTS, FAST, OFFBENCH, PENDULUM, wait_for

import offbench
from offbench.data import catalog
from offbench.data.origin import References
from offbench.protocol.record import CurvePoint, Evaluation
from offbench.protocol.suite import find_entry, load_suite, suite_names
from offbench.reporting.table import make_tables, to_markdown
from offbench.training import folder


def write_suite(updates=8, dataset=f'id = "{PENDULUM}"'):
    Path("tiny.toml").write_text(f"""
name = "tiny"
seeds = [100]
progress_checks = 0
algorithms = ["bc", "bc_top10"]
budget = {{ updates = {updates}, flops = 1e15 }}
datasets = [{{ {dataset}, episodes = 2 }}]
""")


def results():
    return {path: path.stat().st_mtime_ns for path in Path("runs").rglob("result.json")}


def test_a_sweep_survives_a_failure_skips_what_has_ended_and_prints_its_table(offbench_cli):
    write_suite()
    source = (AGENTS / "stock_torch.py").read_text()
    Path("mine.py").write_text(source.replace("crash: bool = False", "crash: bool = True"))
    command = "benchmark", "tiny.toml", "--algorithms", "mine.py", "bc_top10"
    first = offbench_cli(*command, status=1)
    assert "failed: mine on" in first.err and "a bug of the user's own" in first.err
    assert "Traceback" in next(Path("runs/tiny/mine").rglob("log.txt")).read_text()
    ended = results()
    (path,) = ended
    record = json.loads(path.read_text())
    assert (record["entry"], record["seed"], record["updates"]) == ("bc_top10", 100, 8)
    assert record["config"]["top_fraction"] == 0.1 and record["suite"]["name"] == "tiny"

    # The mended file starts afresh, since its failed run had learned nothing worth keeping.
    Path("mine.py").write_text(source)
    second = offbench_cli(*command)
    assert results().items() > ended.items()
    assert f"{record['evaluation']['score']:.1f}" in second.out and "(the data)" in second.out
    assert offbench_cli("leaderboard", "show").out in second.out
    assert "| bc_top10 |" in Path("runs/tiny/leaderboard.md").read_text()

    Path("mine.py").write_text(source + "\n# edited\n")
    assert "holds another run: its source" in offbench_cli(*command, status=1).err


def test_a_suite_refuses_other_data_under_its_datasets_name(offbench_cli):
    write_suite(dataset=f'id = "{PENDULUM}", hash = "abc"')
    printed = offbench_cli("benchmark", "tiny.toml", "--algorithms", "bc", status=1)
    assert "not the same data" in printed.err and not results()


def test_workers_die_with_the_sweep_and_a_second_sweep_is_refused(offbench_cli):
    write_suite(updates=1_000_000)
    sweep = subprocess.Popen([*OFFBENCH, "benchmark", "tiny.toml", "--algorithms", "bc"])
    run = Path("runs/tiny/bc/offbench-pendulum-mixed-v0/seed-100")
    try:
        wait_for((run / "run.json").exists)
        assert "Another benchmark" in offbench_cli("benchmark", "tiny.toml", status=2).err
    finally:
        sweep.kill()
    assert sweep.wait() == -signal.SIGKILL
    with folder.locked(run):  # free only once the worker has gone
        assert not results()


@pytest.mark.parametrize("name", suite_names())
def test_shipped_suites_name_real_algorithms_and_frozen_data(name):
    suite = load_suite(name)
    assert suite.name == name and all(map(find_entry, suite.algorithms))
    for dataset in suite.datasets:
        if name in ("quick", "core"):
            assert dataset.hash == catalog.built_in()[dataset.id].hash
        else:
            assert (dataset.id in catalog.d4rl()) == (name == "d4rl")


def test_a_suites_hash_follows_its_protocol_alone():
    suite = load_suite("core")
    assert suite.replace(description="", algorithms=("bc",)).stamp == suite.stamp
    assert suite.replace(seeds=(1,)).stamp != suite.stamp


@pytest.fixture
def record():
    """Makes variations of one real record, on a scale where a return is its own score."""
    real = offbench.train("bc", PENDULUM, steps=1, **FAST).record
    environment = real.environment.replace(references=References(random=0, expert=100))
    real = real.replace(environment=environment, dataset=real.dataset.replace(mean_return=5))

    def vary(seed, result, **changes):
        evaluation = Evaluation(returns=(result,), lengths=(1,), mean_return=-1, score=-1)
        return real.replace(**{"seed": seed, "evaluation": evaluation} | changes)

    return vary


def test_the_final_weights_are_reported_not_the_best_checkpoint(record):
    def curve(*scores):
        return tuple(CurvePoint(step=i, mean_return=s, score=s) for i, s in enumerate(scores))

    runs = [record(0, 20, curve=curve(10, 90)), record(1, 40, curve=curve(80, 10))]
    assert make_tables(runs)[0].rows == [["bc", "30.0 ± 14.1 (2)"], ["(the data)", "5.0"]]


def test_different_benchmarks_and_methods_under_one_name_are_never_averaged(record):
    base = record(0, 10)
    other_data = record(1, 20, dataset=base.dataset.replace(hash="other"))
    other_env = record(2, 60, environment=base.environment.replace(kwargs={"g": 5}))
    (table,) = make_tables([base, other_data, other_env])
    assert sorted(table.rows[0][1:]) == ["10.0", "20.0", "60.0"]
    other_code = record(1, 20, algorithm=base.algorithm.replace(source_hash="other"))
    (table,) = make_tables([base, other_code, record(2, 60, settings={"width": 1})])
    assert [row[1] for row in table.rows[:3]] == ["60.0", "20.0", "10.0"]


def test_diverged_runs_count_and_incomplete_rows_are_not_ranked(record):
    elsewhere = record(0, 0).dataset.replace(id="second", hash="other")
    runs = [record(0, 50), record(1, 0, status="diverged", evaluation=None)]
    runs += [record(0, 35, dataset=elsewhere), record(0, 99, entry="<b>|partial")]
    (table,) = make_tables(runs)
    assert table.rows[:2] == [
        ["bc", "25.0 ± 35.4 (2), 1 diverged", "35.0", "30.0"],
        ["<b>|partial", "99.0", "-", "-"],
    ]
    assert r"| \<b\>\|partial |" in to_markdown(table)
