"""Guidance by advantage (CFGRL and RECAP), and values along a flow (RQL)."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from formulas import (
    array,
    arrays,
    assert_close,
    assert_metrics,
    assert_polyak,
    cross_entropy,
    flow_errors,
    forward,
    one_update,
    q_values,
    recorded,
    shaken,
    velocity,
)
from support import FAST, PENDULUM, log_for, rows, trained

import offbench
from offbench.agent import Step

WORSE, BETTER, NO_LABEL = range(3)


def labelled(guided, s, labels):
    return np.hstack([s, array(guided.codes)[np.broadcast_to(labels, len(s))]])


def guided_loss(guided, s, a, better, dropout, draws):
    labels = np.where(next(draws) < dropout, NO_LABEL, better)
    assert set(labels) == {WORSE, BETTER, NO_LABEL}
    return flow_errors(guided.flow, labelled(guided, s, labels), a, next(draws), next(draws)).mean()


def test_cfgrl():
    settings = {"batch_size": 256, "expectile": 0.8, "discount": 0.9, "target_rate": 0.1}
    agent, after, (s, a, r, s2, d), metrics, draws = one_update("cfgrl", **settings)
    v, next_v = (forward(agent.value, states, norm="after")[:, 0] for states in (s, s2))
    q, target_q = (q_values(c, s, a, norm="after") for c in (agent.critics, agent.target_critics))
    u = target_q.min(0) - v
    assert_metrics(
        metrics,
        value_loss=(np.where(u > 0, 0.8, 0.2) * u**2).mean(),
        critic_loss=((q - r - 0.9 * (1 - d) * next_v) ** 2).sum(0).mean(),
        flow_loss=guided_loss(agent.flow, s, a, q.min(0) >= v, 0.1, draws),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


@pytest.mark.parametrize("name", ["cfgrl", "recap"])
def test_guidance_goes_from_the_unlabelled_flow_past_the_better_one(name):
    agent, data = shaken(name, guidance=2.5, flow_steps=2)
    seen = data.pairs(16).observations
    actions, draws = recorded(agent.act, Step(observations=seen, rewards=None, timesteps=None), {})
    x = next(draws)
    for t in (0.0, 0.5):
        free, better = (
            velocity(agent.flow.flow, labelled(agent.flow, array(seen), label), x, t)
            for label in (NO_LABEL, BETTER)
        )
        x = x + (2.5 * better - 1.5 * free) / 2
    assert_close(actions, x.clip(-1, 1))


@pytest.mark.parametrize(("name", "settings"), [("cfgrl", {}), ("recap", {"better_share": 0.5})])
def test_no_guidance_clones_the_log_and_a_guidance_of_one_its_better_half(name, settings):
    choices = np.resize([-0.8, 0.8], (200, 1))
    log = rows(np.zeros(200), choices[:, 0], terminals=np.ones(200), actions=choices)
    small = {"width": 32, "batch_size": 128, "label_dropout": 0.3}
    agent = trained(name, log, 400, **small, **settings).agent
    cloned, guided = ((agent.flow.sample(torch.zeros(500, 1), w, 8) > 0).float() for w in (0, 1))
    assert 0.35 < cloned.mean() < 0.65 and guided.mean() > 0.95


def test_guidance_is_chosen_after_training(offbench_cli):
    def returns(*words):
        return json.loads(offbench_cli("evaluate", "run", "--json", *words).out)["returns"]

    run = offbench.train("cfgrl", PENDULUM, steps=2, width=8, flow_steps=1, out="run", **FAST)
    assert returns("--set", "guidance=3") == list(run.record.evaluation.returns)
    assert returns("--set", "guidance=0") != returns()
    refusals = {
        "guidanse=1": "guidance",
        "guidance=-1": "--guidance cannot be",
        "guidance": "NAME=VALUE",
        "width=9": "do not fit",
    }
    for word, message in refusals.items():
        assert message in offbench_cli("evaluate", "run", "--set", word, status=2).err


def test_recap():
    log = log_for("recap") | {"intervention": np.arange(60) % 10 == 0}
    agent, data = shaken("recap", log, batch_size=100, lookahead=3, discount=0.9, bins=5)
    s, a, returns, r, discounts, s3, corrected = arrays(batch := agent.sample(data))
    logged = array(data.returns_to_go(data.rows(9999), 0.9))
    levels = np.linspace(logged.min(), logged.max(), 5)
    nearest = np.rint((returns - levels[0]) / (levels[1] - levels[0])).astype(int)
    assert_close(
        agent.value_loss(batch), cross_entropy(forward(agent.classifier, s), nearest).mean()
    )

    odds = np.exp(forward(agent.classifier, np.stack([s, s3])))
    v, later = odds @ levels / odds.sum(-1)
    advantage = r + discounts * later - v
    better, least = array(agent.labels(batch)), np.sort(advantage)[70]
    certain = (advantage != least) | (corrected == 1)  # a row may be drawn twice
    assert (better == ((advantage > least) | (corrected == 1)))[certain].all()
    assert corrected.any() and np.isclose(np.unique(discounts)[:2], [0, 0.9**3]).all()
    loss, draws = recorded(agent.flow_loss, batch)
    assert_close(loss, guided_loss(agent.flow, s, a, better, 0.3, draws))


def test_recaps_labels_ignore_a_constant_in_the_advantages():
    agent, data = shaken("recap")
    batch = agent.sample(data)
    assert torch.equal(agent.labels(replace(batch, rewards=batch.rewards + 9)), agent.labels(batch))


def test_recap_labels_only_its_share_where_most_advantages_are_equal():
    log = rows(np.ones(100), 1.0 * (np.arange(100) < 5), terminals=np.ones(100))
    agent, data = shaken("recap", log, batch_size=200)
    labels = agent.labels(batch := agent.sample(data))
    assert labels.sum() == 60 and labels[batch.rewards > 0].all()


def test_rql():
    settings = {"chunk": 2, "flow_steps": 2, "expectile": 0.8, "target_rate": 0.1}
    agent, after, batch, metrics, draws = one_update("rql", average_rate=0.2, **settings)
    (s, a, r, s2, discounts, mask, complete), flow = batch, agent.flow
    chunks = a.reshape(16, 4)

    def values(networks, s, x, t):
        return q_values(networks, s, np.hstack([x, np.broadcast_to(t, (16, 1))]), norm="after")

    z, t = next(draws), next(draws)
    x, stride = (1 - t) * z + t * chunks, np.minimum(0.5, 1 - t)
    onward = values(agent.values, s, x + stride * velocity(flow, s, x, t), t + stride)
    errors = flow_errors(flow, s, chunks, z, t).reshape(16, 2, 2) * mask[..., None]

    span = next(draws)[:, None]
    span[1::2] = np.floor(3 * span[1::2]) / 2
    half = chunks - span / 2 * velocity(flow, s, chunks, 1.0)
    start = half - span / 2 * velocity(flow, s, half, 1 - span / 2)
    ahead = values(agent.target_values, s2, next(draws), 0.0)
    u = r + discounts * (ahead.mean(0) - 0.5 * ahead.std(0))
    u = u - values(agent.values, s, start, 1 - span)
    assert_metrics(
        metrics,
        flow_loss=errors.mean(),
        value=(complete * onward).mean(),
        value_loss=(complete * np.where(u > 0, 0.8, 0.2) * u**2).mean(),
    )
    assert_polyak(agent.target_values, after.values, after.target_values, 0.1)
    assert_polyak(agent.averaged_flow, after.flow, after.averaged_flow, 0.2)


def test_rqls_reversal_leads_back_to_the_logged_chunk_and_its_target_needs_no_policy():
    agent, data = shaken("rql", flow_steps=100)
    batch = agent.sample(data)
    chunks = batch.actions.flatten(1)
    noise, _ = agent.reverse(batch.observations, chunks, torch.ones(16, 1))
    assert (noise - chunks).abs().max() > 0.1
    assert (agent.flow.integrate(batch.observations, noise, 100) - chunks).abs().max() < 0.01
    without = copy.deepcopy(agent)
    without.flow = without.averaged_flow = None
    assert without.target(batch).isfinite().all()
