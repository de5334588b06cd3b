"""Methods that start from another entry's policy."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from support import AGENTS, FAST, PENDULUM, weights

import offbench
from offbench import OffbenchError
from offbench.agent import RefinerConfig
from offbench.nn import Adam, mlp
from offbench.protocol.results import find_records
from offbench.protocol.suite import Budget, load_suite
from offbench.reporting.checks import check
from offbench.run.resolving import make_spec

REFINER = AGENTS / "refiner.py"


@dataclass(frozen=True)
class Config(RefinerConfig):
    base: str = "bc"


class Student(offbench.Agent):
    config: Config

    def __init__(self, config, info):
        super().__init__(config, info)
        self.net = mlp(info.observation_size, info.action_size, 256, 2)
        self.optimizer = Adam(self.net.parameters(), 1e-3)
        self.register_buffer("seen", torch.zeros(()))

    def prepare(self, data):
        self.seen.copy_(next(self.base.parameters()).sum())

    def update(self, batch, phase):
        loss = (self.net(batch.observations) - batch.actions).square().mean()
        self.optimizer.minimize(loss)
        return {"loss": loss}

    def act(self, step, memory):
        return self.net(step.observations)


def test_each_seed_gets_its_own_base_which_is_trained_once_and_charged_for():
    first = offbench.train("iql", PENDULUM, steps=6, **FAST)
    runs = [offbench.train(REFINER, PENDULUM, steps=6, seed=s, step_size=0, **FAST) for s in (0, 1)]
    second = offbench.train("iql", PENDULUM, steps=6, seed=1, **FAST)
    for run, base in zip(runs, (first, second), strict=True):
        assert run.record.evaluation == base.record.evaluation
        assert (run.record.updates, run.record.flops) == (6, base.record.flops)
        assert run.record.reward_recipe == base.record.reward_recipe
        assert run.record.seconds > base.record.seconds
    assert runs[0].record.base.policy_hash != runs[1].record.base.policy_hash

    shutil.rmtree("runs/iql")
    assert offbench.evaluate(runs[0], episodes=2) == first.record.evaluation
    moved = offbench.load_policy(runs[0], changes={"step_size": 0.5})
    assert offbench.evaluate(moved, episodes=2) != first.record.evaluation


def test_another_base_under_the_same_name_is_refused():
    Path("narrow.toml").write_text('name = "narrow"\nalgorithm = "iql"\nsettings = { width = 4 }')
    keywords = {"base": "narrow.toml", "steps": 2, "out": "run", **FAST}
    offbench.train(REFINER, PENDULUM, **keywords)
    Path("narrow.toml").write_text(Path("narrow.toml").read_text().replace("4", "8"))
    with pytest.raises(OffbenchError, match="in the base, --width is 4 there and 8 here"):
        offbench.train(REFINER, PENDULUM, **keywords)
    with pytest.raises(OffbenchError, match="has a base itself"):
        offbench.train(REFINER, PENDULUM, base=str(REFINER))


def test_one_that_takes_updates_is_prepared_on_the_trained_base_and_resumes(monkeypatch):
    small = load_suite("core").replace(budget=Budget(updates=3))
    monkeypatch.setattr("offbench.run.cost.load_suite", lambda name: small)
    whole = offbench.train(Student, PENDULUM, steps=8, out="whole", **FAST)
    offbench.train(Student, PENDULUM, steps=8, stop_at=4, out="parts", **FAST)
    parts = offbench.train(Student, PENDULUM, steps=8, out="parts", **FAST)
    assert parts.record.evaluation == whole.record.evaluation
    assert (whole.record.updates, whole.record.base.updates) == (8, 3)
    assert whole.record.flops > whole.record.base.flops > 0
    base = offbench.load_policy("whole/base")
    assert weights(whole)["agent.seen"] == next(base.agent.parameters()).sum()


def test_a_suites_budget_covers_both():
    def planned(flops):
        suite = load_suite("core").replace(name="s", budget=Budget(updates=100, flops=flops))
        return make_spec(Student, PENDULUM, {}, suite)

    ample = planned(None)
    needed = ample.base.cost.training_flops + ample.cost.training_flops / 2
    assert (ample.cost.steps, planned(needed).cost.steps) == (100, 50)


def test_a_sweep_trains_the_bases_first_and_refines_each_rung(offbench_cli):
    Path("s.toml").write_text(
        'name = "s"\nseeds = [0]\nrungs = [2, 4]\nprogress_checks = 0\nalgorithms = ["iql"]\n'
        f'datasets = [{{ id = "{PENDULUM}", episodes = 2 }}]'
    )
    sweep = "benchmark", "s.toml", "--algorithms", REFINER, "--vary", "step_size=0,0.5"
    printed = offbench_cli(*sweep, "--workers", 1, "--together", 2)
    assert "3 runs: 0 already ended" in printed.err
    assert "starts from iql, after its 4 updates" in printed.out
    found = {(r.entry, r.updates): r.evaluation for r in find_records(Path("runs"))}
    for rung in (2, 4):
        assert found["iql", rung] == found["refiner+step_size=0", rung]
        assert found["iql", rung] != found["refiner+step_size=0.5", rung]
    assert "3 already ended" in offbench_cli(*sweep).err
    assert [f for f in check(Path("runs"))[1] if f.field != "commit"] == []
    run = next(Path("runs/s/refiner-step_size-0").rglob("result.json"))
    refused = offbench_cli("reproduce", run, "--algorithm", REFINER, status=2).err
    assert "refines another" in refused
