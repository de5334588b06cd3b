"""Seeing what a run does: TensorBoard, histograms and the learning curve."""

import pytest
import torch
from support import FAST, PENDULUM, weights

import offbench
from offbench.evaluation import rollout
from offbench.nn import Adam, mlp


class Spread(offbench.Agent):
    def __init__(self, config, info):
        super().__init__(config, info)
        self.net = mlp(info.observation_size, info.action_size, 4, 1)
        self.optimizer = Adam(self.net.parameters(), 1e-2)

    def update(self, batch, phase):
        loss = (self.net(batch.observations) - batch.actions).square().mean()
        self.optimizer.minimize(loss)
        return {"loss": loss, "ramp": torch.arange(5.0)}

    def act(self, step, memory):
        return self.net(step.observations)


def test_tensorboard_has_every_row_and_histogram_and_changes_nothing(caplog):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with caplog.at_level("INFO", "offbench"):
        plain = offbench.train(Spread, PENDULUM, steps=6, out="plain", **FAST)
    assert "only the mean of ramp" in caplog.text
    for stop in ({"stop_at": 3}, {}):
        run = offbench.train(Spread, PENDULUM, steps=6, tensorboard=True, **stop, **FAST)
    torch.testing.assert_close(weights(run), weights(plain), rtol=0, atol=0)
    events = EventAccumulator(str(run.folder / "tensorboard"), {"histograms": 0}).Reload()
    assert [(e.step, e.value) for e in events.Scalars("ramp")] == [(s, 2) for s in range(1, 7)]
    assert events.Scalars("final_score")[-1].value == pytest.approx(run.record.result)
    histograms = [event.histogram_value for event in events.Histograms("ramp_histogram")]
    assert [(h.num, h.min, h.max) for h in histograms] == [(5, 0, 4)] * 6


def test_wandb_is_given_the_histogram(monkeypatch):
    import wandb

    rows = []
    monkeypatch.setattr(wandb.Run, "log", lambda self, row: rows.append(row))
    offbench.train(Spread, PENDULUM, steps=1, wandb=True, **FAST)
    assert sum(rows[0]["ramp_histogram"].histogram) == 5 and rows[0]["ramp"] == 2


def test_each_point_of_a_curve_plays_the_chosen_number_of_fresh_episodes(monkeypatch):
    played = []

    def watched(policy, environment, seeds, *rest):
        played.append(seeds)
        return rollout.evaluate(policy, environment, seeds, *rest)

    monkeypatch.setattr("offbench.run.training.evaluate", watched)
    offbench.train(Spread, PENDULUM, steps=3, progress_checks=2, progress_episodes=5, episodes=4)
    assert list(map(len, played)) == [5, 5, 4]
    assert len({seed for seeds in played for seed in seeds}) == 14
