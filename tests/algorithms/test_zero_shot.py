"""FB and HILP against their formulas, and a policy that is told its reward afterwards."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from formulas import (
    array,
    assert_close,
    assert_metrics,
    forward,
    logsumexp,
    members,
    one_update,
    recorded,
    relu,
    shaken,
)
from small_tasks import exported
from support import PENDULUM, rows

import offbench
from offbench import OffbenchError
from offbench.protocol.record import read_record
from offbench.run.graph.arithmetic import products_in

SMALL = {"size": 4, "labels": 200}


def sphere(x):
    return 2 * x / np.linalg.norm(x, axis=-1, keepdims=True)


def towers(network, first, second):
    both = np.broadcast_arrays(forward(network.first, first), forward(network.second, second))
    return relu(np.concatenate(both, -1))


def successors(network, s, a, z):
    acted = np.concatenate([np.broadcast_to(s, (*a.shape[:-1], s.shape[1])), a], -1)
    return members(network.heads, towers(network.towers, acted, np.hstack([s, z])))


def noisy(actor, s, z, noise):
    mean = np.tanh(forward(actor.head, towers(actor.towers, s, np.hstack([s, z]))))
    return (mean + (0.2 * noise).clip(-0.3, 0.3)).clip(-1, 1)


def mixed(features, draws):
    return sphere(np.where(next(draws) < 0.5, np.roll(features, 1, 0), next(draws)))


@pytest.mark.parametrize("form", ["value", "measure"])
def test_fb(form):
    agent, after, (s, a, _, s2, d), metrics, draws = one_update(
        "fb", conservative=form, discount=0.9, **SMALL
    )
    b, off = sphere(forward(agent.backwards, s2)), ~np.eye(16, dtype=bool)
    z = mixed(b, draws)
    f = successors(agent.forwards, s, a, z)
    later = successors(agent.target_forwards, s2, noisy(agent.actor, s2, z, next(draws)), z)
    target = (later @ sphere(forward(agent.target_backwards, s2)).T).min(0)
    errors = f @ b.T - 0.9 * (1 - d)[:, None] * target
    tried = [2 * next(draws) - 1, *(noisy(agent.actor, x, z, next(draws)) for x in (s, s2))]
    every = successors(agent.forwards, s, np.concatenate([*tried, [a, a]]), z)
    values = (every * z).sum(-1) if form == "value" else every @ b.T
    own = successors(after.forwards, s, noisy(agent.actor, s, z, next(draws)), z)
    assert_metrics(
        metrics,
        measure_loss=sum(
            (e[off] ** 2).mean() / 2 - np.diag(m @ b.T).mean()
            for e, m in zip(errors, f, strict=True)
        ),
        orthonormality_loss=((b @ b.T)[off] ** 2).mean() - 2 * 4,
        penalty=2 * (logsumexp(values, 1) - values[:, -1]).mean(),
        actor_loss=-(own * z).sum(-1).min(0).mean(),
    )
    assert (after.log_alpha > agent.log_alpha) == (metrics["penalty"] > agent.config.budget)


def test_hilp():
    agent, data = shaken("hilp", expectile=0.7, discount=0.9, encoder_width=8, **SMALL)
    batch = agent.sample(data)
    s, a, _, s2, d, g, reached = map(array, vars(batch).values())

    def value(encoders, x):
        return -np.linalg.norm(members(encoders, x) - members(encoders, g), axis=-1).clip(1e-3)

    targets = (1 - reached) * (-1 + 0.9 * value(agent.target_encoders, s2))
    weights = np.where(targets.min(0) >= value(agent.target_encoders, s).mean(0), 0.7, 0.3)
    errors = targets - value(agent.encoders, s)
    assert_close(agent.distance_loss(batch), 2 * (weights * errors**2).mean())

    z, f = torch.randn(16, 4), members(agent.encoders, s2)[0]
    loss, draws = recorded(agent.critic_loss, batch, agent.features(batch.next_observations), z)
    z = array(z)
    later = successors(agent.target_successors, s2, noisy(agent.actor, s2, z, next(draws)), z)
    target = (f * z).sum(-1) + 0.9 * (1 - d) * (later * z).sum(-1).min(0)
    q = (successors(agent.successors, s, a, z) * z).sum(-1)
    assert_close(loss, 2 * ((q - target) ** 2).mean())


def test_a_reward_becomes_a_task_by_a_mean_for_fb_and_by_least_squares_for_hilp():
    s, r = torch.randn(200, 3), torch.randn(200)
    fb, hilp = (shaken(name, **SMALL)[0] for name in ("fb", "hilp"))
    centred = array(r - r.mean())
    assert_close(fb.task_of(s, r + 5), sphere(centred @ sphere(forward(fb.backwards, array(s)))))
    careful = shaken("fb", conservative="measure", **SMALL)[0]
    lifted = array(r - r.min()) @ sphere(forward(careful.backwards, array(s)))
    assert_close(careful.task_of(s, r), sphere(lifted))
    fitted = np.linalg.lstsq(members(hilp.encoders, array(s))[0], centred)[0]
    np.testing.assert_allclose(array(hilp.task_of(s, r)), sphere(fitted), atol=0.05)


def test_hilp_fits_the_same_task_when_products_are_rounded():
    agent = shaken("hilp", size=64, encoder_width=16, labels=200)[0]
    s, r = torch.randn(200, 3), torch.randn(200)
    f = array(agent.features(s))
    moment = f.T @ f / (f**2).sum() + 1e-4 * np.eye(64)
    fitted = np.linalg.solve(moment, array(r - r.mean()) @ f)
    with products_in("bf16"):
        task = array(agent.task_of(s, r))
    np.testing.assert_allclose(task, 8 * fitted / np.linalg.norm(fitted), atol=1e-3)


def line_log():
    """Random steps along a line, with no rewards."""
    rng = np.random.default_rng(0)
    places, moves = rng.uniform(-1, 1, (2, 3000, 1))
    log = rows(places, next_observations=(places + 0.2 * moves).clip(-1, 1), timeouts=np.ones(3000))
    return {k: v for k, v in log.items() if k != "rewards"} | {"actions": moves}


@pytest.mark.parametrize("name", ["fb", "hilp"])
def test_one_set_of_weights_follows_rewards_that_it_never_saw(name, offbench_cli):
    run = offbench.train(name, line_log(), steps=500, width=32, discount=0.8, out="run", **SMALL)
    policy = offbench.load_policy(run)
    with pytest.raises(OffbenchError, match="told no reward"):
        policy.act([0.0])
    policy.set_reward(lambda observations: observations[:, 0] > 0.7)
    assert policy.act([0.0]) > 0.5
    assert exported(policy, observation=[[0.0]])[0] > 0.5
    places = np.linspace(-1, 1, 50)[:, None]
    policy.set_reward(-places[:, 0], places)
    assert policy.act([0.0]) < -0.5
    with pytest.raises(OffbenchError, match="prefers nothing"):
        policy.set_reward(lambda observations: observations[:, 0] > 2)
    assert "told no reward" in offbench_cli("export", "run", "--out", "a.onnx", status=2).err


REWARDS = (
    "def alive(rows):\n    return 2 + 1e-6 * rows[:, 0]\n\n\ndef up(rows):\n    return rows[:, 0]\n"
)


@pytest.fixture
def goals_file(monkeypatch):
    Path("wishes.py").write_text(REWARDS)
    monkeypatch.delitem(sys.modules, "wishes", raising=False)
    monkeypatch.syspath_prepend(Path.cwd())


def test_a_run_is_scored_on_each_reward_and_an_edited_one_is_another_run(goals_file, offbench_cli):
    flags = "--dataset", PENDULUM, "--steps", 3, "--episodes", 2, "--rewards", "wishes:alive"
    out = offbench_cli("train", "fb", *flags, "wishes:up", "--out", "run").out
    assert "alive. No score (no reference returns): return 400.0" in out
    record = read_record(Path("run/result.json"))
    assert "--rewards wishes:alive wishes:up" in record.command
    again = offbench_cli("evaluate", "run", "--reward", "wishes:up", "--json").out
    assert record.by_reward["up"].model_validate_json(again) == record.by_reward["up"]
    assert "Score" in offbench_cli("evaluate", "run", "--reward", PENDULUM).out
    assert "learns one reward" in offbench_cli("train", "iql", *flags, status=2).err

    Path("wishes.py").write_text(REWARDS.replace("2 +", "30 +"))
    said = offbench_cli("train", "fb", *flags, "wishes:up", "--out", "run", status=2).err
    assert "the code of wishes.py differs" in said


def test_a_suite_has_a_column_for_each_reward(goals_file, offbench_cli):
    Path("own.toml").write_text(
        f"""name = "own"\nseeds = [0]\nalgorithms = ["fb", "bc"]\nbudget = {{ updates = 3 }}
        [[datasets]]\nid = "{PENDULUM}"\nepisodes = 1
        rewards.alive = {{ function = "wishes:alive", reference_returns = [0, 800] }}
        rewards.up = {{ function = "wishes:up", reference_returns = [-200, 200] }}"""
    )
    out = offbench_cli("benchmark", "own.toml").out
    assert "pendulum/mixed-v0: alive" in out and "pendulum/mixed-v0: up" in out
    assert out.count(" 50.0 ") >= 2 and "not ranked" not in out
