"""Sweeps and tuning."""

import json
import os
import re
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import AGENTS, OFFBENCH, PENDULUM, start, wait_for, write_suite

from offbench.catalog import listing
from offbench.protocol.results import find_records
from offbench.protocol.suite import find_entry, find_suite_entry, load_suite, suite_names
from offbench.run import folder
from offbench.run.task import load_task
from offbench.support import resources
from offbench.sweep import local
from offbench.sweep.job import spec_of, suite_options
from offbench.sweep.jobs import list_jobs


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
    assert "2 already ended" in offbench_cli(*command).err  # a comment is no edit


def test_a_sweep_from_a_checkout_trains_with_its_code_and_not_the_installed_copy():
    write_suite()
    shutil.copytree(resources.PACKAGE, "offbench")
    for shipped in resources.ALGORITHMS, resources.DATASETS, resources.LEADERBOARD:
        Path(shipped.name).symlink_to(shipped)
    with Path("offbench/run/provenance.py").open("a") as file:
        file.write("commit = lambda: 'this checkout'\n")
    subprocess.run([*OFFBENCH, "benchmark", "tiny.toml", "--algorithms", "bc"], check=True)
    assert [record.commit for record in find_records(Path("runs"))] == ["this checkout"]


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
    assert suite.name == name and all(find_suite_entry(each, suite) for each in suite.algorithms)
    for dataset in suite.datasets:
        if name in ("quick", "core"):
            assert dataset.hash == listing.built_in()[dataset.id].hash
        elif suite.cells:
            assert {cell.entry for cell in suite.cells} == set(suite.algorithms)
            assert dataset.id in (*listing.remade(), listing.PUSHT)
        else:
            assert (dataset.id in listing.d4rl()) == (name == "d4rl")


def test_a_suites_hash_follows_its_protocol_alone():
    suite = load_suite("core")
    assert suite.replace(description="", algorithms=("bc",)).stamp == suite.stamp
    assert suite.replace(seeds=(1,)).stamp != suite.stamp


def worker_of(sweep):
    children = Path(f"/proc/{sweep.pid}/task").glob("*/children")
    (pid,) = " ".join(path.read_text() for path in children).split()
    return int(pid)


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize("victim", ["worker", "sweep"])
def test_a_stopped_sweep_leaves_nothing_running_and_carries_on(victim, offbench_cli):
    write_suite(updates=1500)
    words = ["benchmark", "tiny.toml", "--algorithms", "bc"]
    sweep = start(*words)
    wait_for(lambda: list(Path("runs").rglob("run.json")))
    worker = worker_of(sweep)
    os.kill(*((worker, signal.SIGKILL) if victim == "worker" else (sweep.pid, signal.SIGINT)))
    said = sweep.communicate()[1]
    assert ("killed by signal 9 (log: runs/" if victim == "worker" else "Interrupted") in said
    assert sweep.returncode and not Path(f"/proc/{worker}").exists() and not results()
    offbench_cli(*words)
    assert [record.updates for record in find_records(Path("runs"))] == [1500]


def test_a_dry_run_counts_and_writes_nothing(offbench_cli):
    write_suite(seeds="1, 2, 3")
    out = offbench_cli("benchmark", "tiny.toml", "--dry-run", "--workers", "2").out
    assert re.search(r"6 runs, 6 to run: about \d+ \w+, 2 at once", out)
    out = offbench_cli("benchmark", "minari", "--dry-run", "--algorithms", "bc").out
    assert f"{4 * len(load_suite('minari').datasets)} runs" in out  # with nothing downloaded
    assert not Path("runs").exists()


def test_workers_are_dealt_out_over_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(local, "find_device", torch.device)
    monkeypatch.setattr(local, "usable_cores", lambda: 64)
    assert local.device_slots(["cuda"], None) == ["cuda:0", "cuda:1"] * 2
    assert local.device_slots(["cuda:1"], 3) == ["cuda:1"] * 3
    assert local.device_slots(["cpu"], None) == ["cpu"] * 64


def test_tuning_picks_the_best_and_its_cost_reaches_the_records(offbench_cli):
    write_suite(seeds="100, 5")
    words = "tune", "bc", "--suite", "tiny.toml", "--try", "learning-rate=1e-2,1e30,0.01,1e-6"
    command = offbench_cli(*words).out.splitlines()[-1].split()
    trials = find_records(Path("tuning"))
    assert len(trials) == 3 and {trial.seed for trial in trials} == {101}
    best = max(
        (t for t in trials if t.status == "finished"), key=lambda t: t.evaluation.mean_return
    )

    assert "Run the .toml entry" in offbench_cli(*command[1:4], "bc", "--dry-run").err
    assert "tuning runs" in offbench_cli(*command[1:]).out
    records = find_records(Path("runs"))
    assert [record.entry for record in records] == ["bc_tuned"] * 2
    for record in records:
        assert record.config["learning_rate"] == best.config["learning_rate"]
        assert (record.tuning.runs, record.tuning.seeds) == (3, (101,))
        assert record.tuning.flops == sum(trial.flops for trial in trials) > 0
    assert "2 already ended" in offbench_cli(*command[1:]).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bc", "--seeds", "1"], "Seed 1 is one that core is scored on"),
        (["bc", "--try", "widht=1,2"], "Did you mean --width?"),
        (["bc", "--try", "width=8,wide"], "--width cannot be 'wide'"),
        (["bc", "--try", "width"], "takes NAME=VALUE"),
        (["bc", "--datasets", "hopper"], "Unknown dataset of core"),
        ([AGENTS / "stock_torch.py"], "Say what to search"),
    ],
)
def test_a_bad_search_is_refused_before_it_costs_anything(words, message, offbench_cli):
    assert message in offbench_cli("tune", *words, "--suite", "core", status=2).err
    assert not Path("tuning").exists()


def test_a_gpus_time_is_forecast_where_there_is_none(offbench_cli):
    flags = "--algorithms", "iql", "--datasets", "remade/hopper-medium-v2", "--seeds", 0
    out = offbench_cli("benchmark", "d4rl-remade", *flags, "--device", "cuda", "--dry-run").out
    minutes = float(re.search(r"about (\d+) min, on one GPU", out)[1])
    assert 3 <= minutes < 15  # a million fused updates take 3 to 4 on an H100


def test_only_the_suites_own_seeds_play_a_tasks_test_starts(monkeypatch):
    def with_test_starts(*arguments):
        task = load_task(*arguments)
        environment = task.environment.replace(test_seeds=(7, 8))
        return replace(task, dataset=task.dataset.with_origin(environment=environment))

    monkeypatch.setattr("offbench.run.task.load_task", with_test_starts)
    suite = load_suite("quick")
    jobs = list_jobs(suite, [find_entry("bc")], [100, 7], Path(), suite_options(suite))
    starts = {job.seed: spec_of(job).task.environment.test_seeds for job in jobs}
    assert starts == {100: (7, 8), 7: ()}
