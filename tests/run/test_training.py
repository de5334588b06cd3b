"""Runs: seeding, resuming, divergence, and what a run folder holds."""

import csv
import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import (
    AGENTS,
    CARTPOLE,
    FAST,
    OFFBENCH,
    PENDULUM,
    build,
    contents,
    discrete_only,
    interrupted,
    log_for,
    python,
    random_rows,
    same_weights,
    slow_except,
    wait_for,
    weights,
)

import offbench
from offbench import OffbenchError
from offbench.code.algorithm_files import find_algorithm
from offbench.run import checkpoint, folder
from offbench.support import resources

STOCK = AGENTS / "stock_torch.py"


def metrics(run):
    with (Path(run) / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_seed_decides_everything_and_evaluating_changes_nothing():
    def run(out, seed, checks):
        keywords = {"steps": 12, "episodes": 3, "seed": seed, "progress_checks": checks}
        return offbench.train(STOCK, PENDULUM, out=out, **keywords)

    first, again, checked, other = run("a", 1, 0), run("b", 1, 0), run("c", 1, 3), run("d", 2, 0)
    assert first.record.evaluation == again.record.evaluation == checked.record.evaluation
    assert same_weights(weights(first), weights(checked))
    assert not same_weights(weights(first), weights(other))
    assert len(set(first.record.evaluation.returns)) == 3
    assert [point.step for point in checked.record.curve] == [3, 6, 9]


def test_training_leaves_the_callers_random_streams_and_threads_alone():
    before = torch.get_rng_state(), torch.get_num_threads()
    offbench.train("bc", random_rows(), steps=3)
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]


@pytest.mark.parametrize("callers", [False, True])
def test_training_leaves_the_callers_handling_of_subnormals_alone(callers):
    torch.set_flush_denormal(callers)
    try:
        offbench.train("bc", random_rows(), steps=3)
        assert (torch.tensor(1e-30) * 1e-10 == 0) == callers
    finally:
        torch.set_flush_denormal(False)


def test_updates_drop_subnormals_and_reach_the_same_weights(monkeypatch):
    def train(out):
        keywords = {"steps": 1000, "width": 16, "batch_size": 8, "learning_rate": 0.1}
        run = offbench.train("bc", random_rows(), out=out, **keywords)
        policy = build("bc", random_rows(), **keywords)[0]
        checkpoint.load(run.folder / "checkpoint.pt", policy)
        sizes = torch.cat([buffer.flatten() for buffer in policy.agent.buffers()]).abs()
        return weights(run), int(((sizes > 0) & (sizes < torch.finfo().tiny)).sum())

    flushed, none = train("flushed")
    monkeypatch.setattr(torch, "set_flush_denormal", lambda mode: False)
    kept, some = train("kept")
    assert none == 0 < some and same_weights(flushed, kept)


@pytest.mark.parametrize(
    "algorithm",
    [*slow_except(resources.algorithm_names(), "iql", "cql_discrete", "dt", "idql", "gcbc"), STOCK],
    ids=lambda a: Path(a).stem,
)
def test_resuming_is_continuing_bit_for_bit(algorithm, monkeypatch):
    agent = find_algorithm(algorithm).agent_class
    brief = {"cql_discrete": {"target_period": 3}, "mbrcsl": {"rollout_length": 3}}
    keywords = {"steps": 10, "episodes": 1, "progress_checks": 0, **brief.get(algorithm, {})}
    keywords |= {"env": "none"} if agent.takes_goals else {}
    source = CARTPOLE if discrete_only(algorithm) else PENDULUM
    source = log_for(algorithm) if agent.needs_extras else source
    whole = offbench.train(algorithm, source, out="whole", **keywords)
    interrupted(monkeypatch, 5, algorithm, source, out="parts", **keywords)
    assert not Path("parts/result.json").exists()
    resumed = offbench.train(algorithm, source, out="parts", **keywords)
    assert same_weights(weights(whole), weights(resumed))
    assert metrics(whole) == metrics(resumed)
    untimed = {"seconds": 0, "seconds_per_action": 0}
    assert whole.record.replace(**untimed) == resumed.record.replace(**untimed)


def test_kill_9_at_any_moment_loses_nothing():
    flags = ["--dataset", PENDULUM, "--steps", "330", "--episodes", "1", "--progress-checks", "1"]
    command = [*OFFBENCH, "train", "iql", *flags, "--width", "16"]
    subprocess.run([*command, "--out", "whole"], check=True)
    command += ["--out", "killed"]

    def reached(step):
        return (
            Path("killed/metrics.csv").exists()
            and int([{"step": 0}, *metrics("killed")][-1]["step"]) >= step
        )

    # With a checkpoint after every update, most kills land in the middle of a write.
    for step in (10, 50, 165):
        process = subprocess.Popen([*command, "--checkpoint-seconds", "0"])
        wait_for(lambda step=step, process=process: reached(step) or process.poll() is not None)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    last = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "Resuming" in last.stderr
    assert same_weights(weights("whole"), weights("killed"))
    assert metrics("whole") == metrics("killed")
    assert contents("whole").keys() == contents("killed").keys()


def test_a_run_that_has_ended_is_not_touched():
    first = offbench.train("bc", PENDULUM, steps=5, **FAST)
    before = contents(first)
    assert offbench.train("bc", PENDULUM, steps=5, **FAST) == first
    assert contents(first) == before
    assert first.folder == Path("runs/bc/offbench-pendulum-mixed-v0/seed-0")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 9}, "width is 128 there and 9 here"),
        ({"steps": 6}, "steps is 5 there and 6 here"),
        ({"seed": 1}, "seed is 0"),
        ({"algorithm": "iql"}, "the algorithm is bc"),
        ({"dataset": random_rows(seed=1)}, "the dataset's hash"),
    ],
)
def test_another_run_in_the_same_folder_is_refused(change, message):
    keywords = {"algorithm": "bc", "dataset": random_rows(), "steps": 5, "out": "run"}
    before = contents(offbench.train(**keywords))
    with pytest.raises(OffbenchError, match=message):
        offbench.train(**keywords | change)
    assert contents("run") == before


def test_someone_elses_files_are_not_written_over():
    Path("results").mkdir()
    Path("results/metrics.csv").write_text("mine")
    with pytest.raises(OffbenchError, match="holds metrics.csv"):
        offbench.train("bc", random_rows(), steps=1, out="results")
    assert Path("results/metrics.csv").read_text() == "mine"


def test_two_runs_cannot_share_a_folder():
    with folder.locked(Path("run")), pytest.raises(OffbenchError, match="Another run"):
        offbench.train("bc", random_rows(), steps=1, out="run")


def test_a_damaged_checkpoint_is_named_and_kept(monkeypatch):
    interrupted(monkeypatch, 2, "bc", random_rows(), steps=4, out="run")
    Path("run/checkpoint.pt").write_bytes(b"PK")
    with pytest.raises(OffbenchError, match="Cannot resume from run/checkpoint.pt"):
        offbench.train("bc", random_rows(), steps=4, out="run")
    assert Path("run/checkpoint.pt").read_bytes() == b"PK"


def test_one_non_finite_loss_between_log_rows_stops_the_run(offbench_cli):
    flags = "--dataset", PENDULUM, "--steps", 1000, "--explode-at", 13, "--out", "run"
    assert "Diverged: loss was nan" in offbench_cli("train", STOCK, *flags, status=1).out
    record = json.loads(Path("run/result.json").read_text())
    assert (record["status"], record["evaluation"], record["updates"]) == ("diverged", None, 20)
    assert not Path("run/policy.safetensors").exists()


def test_a_real_blow_up_is_recorded_as_diverged():
    record = offbench.train("iql", PENDULUM, steps=50, critic_learning_rate=1e30, **FAST).record
    assert record.status == "diverged"


def test_the_record_says_what_was_run_and_its_command_repeats_it(offbench_cli, tmp_path):
    run = offbench.train(
        "dt", PENDULUM, steps=7, seed=3, context=2, decay_learning_rate=False, **FAST
    )
    text = (run.folder / "result.json").read_text()
    record = json.loads(text)
    assert (record["status"], record["seed"], record["updates"]) == ("finished", 3, 7)
    assert record["config"]["context"] == 2 and record["flops"] > 0
    assert record["dataset"]["hash"] == offbench.load_dataset(PENDULUM).content_hash
    assert record["evaluation"]["lengths"] == [200, 200]
    assert str(tmp_path) not in text and str(Path.home()) not in text
    offbench_cli(*shlex.split(record["command"])[1:], "--out", "again")
    assert same_weights(weights(run), weights("again"))
    assert [row["step"] for row in metrics(run)] == list("1234567")


def test_with_no_environment_there_is_no_evaluation():
    record = offbench.train("iql", random_rows(), steps=3).record
    assert (record.status, record.environment, record.evaluation) == ("finished", None, None)


def test_training_from_arrays_loads_no_simulator_and_no_file_library():
    loaded = python("""
import sys, offbench
offbench.train("iql", {"obs": [[0.0], [1.0]], "action": [[0.0], [1.0]], "reward": [0, 1]}, steps=2)
print(*{"mujoco", "gymnasium", "minari", "pandas", "wandb", "h5py"} & sys.modules.keys())""")
    assert loaded == ""


@pytest.mark.parametrize("script", [resources.ALGORITHMS / "iql.py", STOCK], ids=["shipped", "own"])
def test_a_file_run_as_a_script_is_the_same_as_train(script):
    flags = ["--dataset", PENDULUM, "--steps", "5", "--episodes", "1", "--progress-checks", "0"]
    subprocess.run([sys.executable, script, *flags, "--out", "script"], check=True)
    run = offbench.train(script, PENDULUM, steps=5, episodes=1, progress_checks=0)
    assert same_weights(weights("script"), weights(run))
    assert (
        json.loads(Path("script/result.json").read_text())["algorithm"]
        == run.record.algorithm.model_dump()
    )


def test_wandb_gets_the_config_and_the_metrics_offline():
    flags = ["--dataset", PENDULUM, "--steps", "5", "--episodes", "1", "--out", "run", "--wandb"]
    subprocess.run([*OFFBENCH, "train", "bc", *flags], check=True)
    (stream,) = Path("run/wandb").glob("offline-run-*/run-*.wandb")
    logged = stream.read_bytes()
    assert all(name in logged for name in (b"top_fraction", b"actor_loss", b"final_score"))
    plain = offbench.train("bc", PENDULUM, steps=5, episodes=1)
    assert same_weights(weights("run"), weights(plain))


@pytest.mark.parametrize("algorithm", ["bc", "iql", "cql", "dt"])
def test_discrete_actions_are_learned(algorithm):
    record = offbench.train(algorithm, CARTPOLE, steps=300, seed=100, episodes=5).record
    assert record.evaluation.mean_return > record.dataset.mean_return


def test_an_algorithm_for_other_actions_names_those_that_fit():
    message = "discrete, which diffusion_ql does not.*bc, bcq_discrete, cql"
    with pytest.raises(OffbenchError, match=message):
        offbench.train("diffusion_ql", CARTPOLE)
