"""Runs that are updated as one each end as they would have in a cohort of their own."""

from pathlib import Path

import numpy as np
import pytest
from following import UPDATES, assert_alike, in_a_cohort, lively, metrics
from support import (
    AGENTS,
    PENDULUM,
    in_ci_only_some,
    random_rows,
    same_weights,
    weights,
    write_suite,
)

import offbench
from offbench.protocol.results import find_records
from offbench.run import checkpoint, cohort, scoring
from offbench.run.execute import execute_all
from offbench.run.training import Pause
from offbench.support import resources
from offbench.sweep.reproduce import spec_again

AS_SHIPPED = cohort.MOST_AHEAD


@pytest.fixture(autouse=True)
def few_ahead(monkeypatch):
    monkeypatch.setattr(cohort, "MOST_AHEAD", 7)  # so that short runs draw several times


@pytest.mark.parametrize("name", in_ci_only_some(resources.algorithm_names(), "iql"))
def test_a_run_ends_alike_whatever_its_companions(name):
    log, settings = lively(name)
    first, second = in_a_cohort(name, "pair", (log, {"seed": 0}), (log, {"seed": 1}), **settings)
    (alone,) = in_a_cohort(name, "alone", (log, {"seed": 1}), **settings)
    assert [(run.record.mode, run.record.cohort) for run in (second, alone)] == [
        ("cohort", 2),
        ("cohort", 1),
    ]
    assert_alike(second, alone)
    assert not np.allclose(metrics(first), metrics(second), equal_nan=True)


def test_datasets_and_scalar_hyperparameters_share_a_cohort_and_sizes_part_it():
    other = random_rows(200, seed=1)
    changes = {"expectile": 0.9, "beta": 0.5, "discount": 0.5, "actor_learning_rate": 0.01}
    members = (random_rows(), {}), (other, changes), (other, {"depth": 1})
    runs = in_a_cohort("iql", "all", *members, width=16)
    assert [run.record.cohort for run in runs] == [2, 2, 1]
    assert_alike(runs[1], *in_a_cohort("iql", "alone", members[1], width=16))


def test_it_learns_as_an_eager_run_does():
    log = random_rows(400, action_size=1)
    log["actions"] = np.tanh(log["observations"][:, :1] / 4)
    (run,) = in_a_cohort("bc", "run", (log, {}), steps=400, width=16, learning_rate=0.01)
    policy = offbench.load_policy(run)
    errors = [policy.act(row) - np.tanh(row[0] / 4) for row in log["observations"]]
    assert np.abs(errors).mean() < 0.02


def test_a_cohort_pauses_as_one_and_resumes_exactly(monkeypatch):
    def report(step, steps):
        if step == 25:
            raise Pause

    members = [(random_rows(), {"seed": seed}) for seed in range(2)]
    keywords = {"width": 16, "steps": 300}
    whole = in_a_cohort("td3_bc", "whole", *members, **keywords)
    monkeypatch.setattr("offbench.run.loop.PROGRESS_SECONDS", 0)
    paused = in_a_cohort("td3_bc", "parts", *members, report=report, **keywords)
    assert all(isinstance(outcome, Pause) for outcome in paused)
    assert checkpoint.read(Path("parts/1/checkpoint.pt"))["history"]["step"] == 25
    for ours, theirs in zip(
        in_a_cohort("td3_bc", "parts", *members, **keywords), whole, strict=True
    ):
        assert same_weights(weights(ours), weights(theirs))
        np.testing.assert_array_equal(metrics(ours), metrics(theirs))


def test_one_that_diverges_does_not_stop_the_others():
    members = [(random_rows(), {"critic_learning_rate": rate}) for rate in (1e30, 1e-3)]
    lost, kept = in_a_cohort("iql", "pair", *members, width=16)
    assert (lost.record.status, kept.record.status, kept.record.cohort) == (
        "diverged",
        "finished",
        2,
    )
    assert lost.record.updates < UPDATES and not (lost.folder / "policy.safetensors").exists()
    assert_alike(kept, *in_a_cohort("iql", "alone", members[1], width=16))


def test_an_update_that_cannot_be_traced_trains_alone(caplog):
    log = random_rows(action_size=1)
    (run,) = in_a_cohort(AGENTS / "stock_torch.py", "run", (log, {}), steps=8)
    assert "trains alone, because it reads a tensor's value" in caplog.text
    assert same_weights(
        weights(run), weights(offbench.train(AGENTS / "stock_torch.py", log, steps=8))
    )


def test_a_stacked_update_that_is_wrong_is_not_used(monkeypatch, caplog):
    right = cohort.stacking.stacked_update
    monkeypatch.setattr(
        cohort.stacking,
        "stacked_update",
        lambda traces, *rest: right([traces[0]] * len(traces), *rest),
    )
    runs = in_a_cohort(
        "iql", "pair", *((random_rows(), {"expectile": x}) for x in (0.1, 0.9)), width=16
    )
    assert [run.record.mode for run in runs] == ["eager"] * 2
    assert "is not an eager update's" in caplog.text


@pytest.mark.slow
def test_episodes_that_are_played_in_other_processes_are_the_same(monkeypatch):
    members = [(PENDULUM, {"seed": seed}) for seed in range(2)]
    keywords = {"width": 8, "episodes": 2, "progress_checks": 0}
    here = in_a_cohort("bc", "here", *members, **keywords)
    monkeypatch.setattr(scoring, "FEWEST_TO_SPREAD", 1)
    monkeypatch.setattr(scoring.Training, "play", None)
    away = in_a_cohort("bc", "away", *members, **keywords)
    assert [run.record.evaluation for run in away] == [run.record.evaluation for run in here]


@pytest.mark.slow
def test_the_stacked_graph_compiles_as_it_would_for_a_gpu(monkeypatch, caplog):
    members = [(random_rows(), {"seed": n, "beta": 1.0 + n}) for n in range(2)]
    plain = in_a_cohort("iql", "plain", *members, width=16)
    monkeypatch.setattr(cohort.stacking, "FUSED_ON", ("cpu",))
    with caplog.at_level("INFO", "offbench"):
        fused = in_a_cohort("iql", "fused", *members, width=16)
    assert "Compiling" in caplog.text and "without fused" not in caplog.text
    assert fused[1].record.cohort == 2
    assert_alike(fused[1], plain[1])


KILLER = """
import os, signal, torch
from offbench.algorithms.bc import BC

class Killer(BC):
    def act(self, step, memory):
        if len(step.observations) == 2 and self.config.learning_rate == 0.5:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().act(step, memory)
"""


@pytest.mark.slow
def test_in_a_sweep_one_that_kills_its_process_fails_alone(offbench_cli):
    write_suite()
    Path("killer.py").write_text(KILLER)
    flags = "--cohorts", "--together", 3, "--vary", "learning-rate=0.5,0.1,0.2"
    printed = offbench_cli("benchmark", "tiny.toml", "--algorithms", "killer.py", *flags, status=1)
    assert printed.err.count("killed by signal 9") == 1
    assert sorted(r.config["learning_rate"] for r in find_records(Path("runs"))) == [0.1, 0.2]


def test_a_sweeps_cohort_is_scored_at_each_rung_and_its_record_reproduces(
    offbench_cli, monkeypatch
):
    Path("ladder.toml").write_text(f"""
name = "ladder"
seeds = [100, 101]
rungs = [4, 8]
progress_checks = 0
algorithms = ["bc"]
datasets = [{{ id = "{PENDULUM}", episodes = 2 }}]
""")
    offbench_cli("benchmark", "ladder.toml", "--cohorts", "--together", 2, "--workers", 1)
    records = find_records(Path("runs"))
    assert sorted((r.seed, r.updates, r.cohort) for r in records) == [
        (seed, rung, 2) for seed in (100, 101) for rung in (4, 8)
    ]
    monkeypatch.setattr(cohort, "MOST_AHEAD", AS_SHIPPED)
    spec = spec_again(records[0], Path("again"), None, None, "cpu", False)
    (again,) = execute_all([spec], [lambda *_: None])
    assert again.record.evaluation.returns == pytest.approx(records[0].evaluation.returns, rel=1e-4)
