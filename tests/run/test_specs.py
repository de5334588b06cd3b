"""Before a run: `prepare` is called once, and a large model is never executed whole."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from support import PENDULUM, interrupted, random_rows, same_weights, weights, write_suite

import offbench
from offbench import OffbenchError
from offbench.catalog import listing
from offbench.code.algorithm_files import find_algorithm
from offbench.protocol.suite import Budget, load_suite
from offbench.run import task
from offbench.run.resolving import make_spec
from offbench.sweep import forecast

calls = Counter()


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


class Prepared(offbench.Agent):
    def __init__(self, config, info):
        super().__init__(config, info)
        self.register_buffer("total", torch.zeros(()))

    def prepare(self, data):
        calls["prepare"] += 1
        rewards = data.transitions(8).rewards
        self.total += rewards @ rewards
        self.offset = rewards.mean().item()

    def update(self, batch, phase):
        self.total += self.offset + (batch.observations.T @ batch.observations).mean()
        return {}

    def act(self, step, memory):
        calls["act"] += 1
        return step.observations @ torch.zeros(self.info.observation_size, self.info.action_size)


def test_prepare_runs_once_for_a_run_and_its_resumes(monkeypatch):
    whole = offbench.train(Prepared, random_rows(), steps=4, out="whole")
    assert calls["prepare"] == 1 and whole.record.flops == 2 * 8 + 4 * 2 * 3 * 256 * 3
    interrupted(monkeypatch, 2, Prepared, random_rows(), steps=4, out="parts")
    resumed = offbench.train(Prepared, random_rows(), steps=4, out="parts")
    assert calls["prepare"] == 2 and resumed.record.flops == whole.record.flops
    monkeypatch.setattr("offbench.run.prepared._holds_unknown_objects", lambda *_: True)
    always = offbench.train(Prepared, random_rows(), steps=4, out="always")
    assert calls["prepare"] > 3
    assert same_weights(weights(whole), weights(always))
    assert same_weights(weights(whole), weights(resumed))


class ReadsTheLength(Prepared):
    def prepare(self, data):
        self.offset = self.length()

    def length(self):
        return self.info.steps


class KeepsTheLength(Prepared):
    def __init__(self, config, info):
        super().__init__(config, info)
        self.length = info.steps

    def prepare(self, data):
        self.offset = self.length


class FitsAnObject(Prepared):
    def prepare(self, data):
        length = vars(self.info)["steps"]
        self.fitted = lambda: length

    @property
    def offset(self):
        return self.fitted()


@pytest.mark.parametrize("agent_class", [ReadsTheLength, KeepsTheLength, FitsAnObject])
def test_prepare_runs_again_where_its_outcome_cannot_be_kept(agent_class):
    suite = load_suite("core").replace(budget=Budget(updates=100, flops=50_000))
    made = make_spec(agent_class, random_rows(), {}, suite)
    assert made.cost.steps == 50_000 // (2 * 3 * 256 * 3) == 10
    with offbench.support.randomness.seeded(0, made.device):
        assert made.build(10).agent.offset == 10


def test_sample_is_told_the_phase_if_it_asks():
    class Phased(Prepared):
        def phase(self, step):
            return 3 if step < 2 else 5

        def sample(self, data, phase):
            return data.transitions(phase)

        def update(self, batch, phase):
            return {"rows": torch.tensor(len(batch.rewards))}

    offbench.train(Phased, random_rows(), steps=3, out="run")
    assert Path("run/metrics.csv").read_text().split() == ["step,rows", "1,3.0", "2,3.0", "3,5.0"]


def test_a_suite_stops_counting_an_action_that_is_far_over_its_limit():
    budget = Budget(updates=5, flops=1e12, flops_per_action=0.01)  # an action costs 12
    with pytest.raises(OffbenchError, match="over 1e-07 MFLOP on an action"):
        assert make_spec(
            Prepared, random_rows(), {}, load_suite("core").replace(budget=budget)
        ).cost
    assert calls["act"] == 1


def test_a_dry_run_cuts_a_large_model_short_and_says_so(offbench_cli, monkeypatch):
    write_suite()
    command = "benchmark", "tiny.toml", "--algorithms", "bc", "--dry-run"
    assert "to run: about " in offbench_cli(*command).out
    monkeypatch.setattr(forecast, "MOST_FLOPS", 100)
    agent_class = find_algorithm("bc").agent_class
    act = agent_class.act
    monkeypatch.setattr(agent_class, "act", lambda *given: (calls.update(["act"]), act(*given))[1])
    assert "to run: over " in offbench_cli(*command).out and calls["act"] == 1


def test_a_remade_dataset_gets_its_originals_settings_and_only_the_whole_has_its_recipe(
    monkeypatch,
):
    name = "remade/maze2d-umaze-v1"
    whole, load = offbench.load_dataset(PENDULUM).with_origin(id=name), task.load_dataset
    monkeypatch.setattr(
        task, "load_dataset", lambda data: whole if isinstance(data, str) else load(data)
    )
    bc = find_algorithm("bc").agent_class
    preset = offbench.agent.Preset(bc.presets["small"].config, 1, datasets={name[7:]: {"width": 5}})
    mine = type("Mine", (bc,), {"presets": {"small": preset}})
    for source in (name, whole):
        made = make_spec(mine, source, {})
        assert made.data_settings == {"width": 5}
        assert made.dataset.recipe == listing.remade()[name].recipe.hash
    assert make_spec(mine, whole.select(whole.returns > -500), {}).dataset.recipe is None
