"""DQN and discrete BCQ, and their semi-Markov forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from formulas import assert_metrics, assert_polyak, cross_entropy, forward, one_update
from support import build, random_rows, rows, sampler_of

import offbench
from offbench import OffbenchError
from offbench.agent import Decisions


def huber(errors):
    return np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5).mean()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("dqn", {}), ("dqn", {"double": True}), ("bcq_discrete", {"threshold": 0.8})],
    ids=str,
)
def test_losses(name, settings):
    usual = {"discount": 0.9, "target_rate": 0.1, "batch_size": 64}
    agent, after, batch, metrics, _ = one_update(name, True, **usual | settings)
    (s, a, r, s2, d, k), every = batch, range(64)
    merits = forward(agent.critic if settings else agent.target_critic, s2)
    if name == "bcq_discrete":
        chances = np.exp(forward(agent.clone, s2))
        merits = np.where(chances / chances.max(1, keepdims=True) > 0.8, merits, -1e9)
        logits = forward(agent.clone, s)
        clone_loss = cross_entropy(logits, a).mean() + 0.01 * (logits**2).mean()
        assert_metrics(metrics, clone_loss=clone_loss)
    y = r + 0.9 * (1 - d) * forward(agent.target_critic, s2)[every, merits.argmax(1)]
    assert (k == 1).all()
    assert_metrics(metrics, critic_loss=huber(forward(agent.critic, s)[every, a] - y))
    assert_polyak(agent.target_critic, after.critic, after.target_critic, 0.1)


@pytest.mark.parametrize(
    ("name", "settings", "bootstrap"),
    [
        ("dqn", {}, -5),
        ("dqn", {"double": True}, -8),
        ("bcq_discrete", {"threshold": 0.0}, -8),
        ("bcq_discrete", {"threshold": 0.3}, -6),
        ("bcq_discrete", {"threshold": 1.0}, -5),
    ],
    ids=str,
)
def test_which_action_is_bootstrapped_and_for_how_long(name, settings, bootstrap):
    """Values are negative, so that masking an action with 0 would favour it."""
    agent = build(name, random_rows(discrete=True), discount=0.5, **settings)[0].agent
    agent.critic.forward = lambda s: torch.tensor([[-1.0, -3, -2]])
    agent.target_critic.forward = lambda s: torch.tensor([[-8.0, -5, -6]])
    if name == "bcq_discrete":
        agent.clone.forward = lambda s: torch.tensor([[0.15, 0.6, 0.25]]).log()
    one = torch.ones(1)
    unread = dict.fromkeys(["observations", "actions", "next_observations"])
    batch = Decisions(**unread, rewards=one, terminals=0 * one, durations=3 * one)
    assert agent.target(batch).item() == 1 + bootstrap / 8


def test_several_decisions_are_each_discounted_by_the_time_before_them():
    log = rows([0, 1, 2], [1, 8, 64], terminals=[0, 0, 1], duration=[2.0, 0.5, 3.0])
    data = sampler_of(log)[0]

    def drawn(timed):
        batch = data.decisions(50, 2, 0.5, timed)
        columns = batch.observations[:, 0], batch.rewards, batch.durations, batch.terminals
        return torch.stack(columns, 1).unique(dim=0)

    timed = [[0, 1 + 8 / 4, 2.5, 0], [1, 8 + 64 * 0.5**0.5, 3.5, 1], [2, 64, 3, 1]]
    np.testing.assert_allclose(drawn(True), timed, rtol=1e-6)
    assert drawn(False).tolist() == [[0, 1 + 8 / 2, 2, 0], [1, 8 + 64 / 2, 2, 1], [2, 64, 1, 1]]


@pytest.mark.parametrize("name", ["dqn", "bcq_discrete"])
@pytest.mark.parametrize(("semi_markov", "choice"), [(True, 0), (False, 1)])
def test_only_the_semi_markov_form_prefers_a_little_less_much_sooner(name, semi_markov, choice):
    """One option reaches a state worth 1 in one tick, and the other one worth 1.2 in five."""
    steps = [
        (f"{option}{last}", *step)
        for option, ticks, worth in [(0, 1, 1.0), (1, 5, 1.2)]
        for last in (0, 1)
        for step in [(0, option, 0.0, ticks, False), (2 * option - 1, last, worth, 1, True)]
    ]
    columns = ["episode", "obs", "action", "reward", "duration", "terminated"]
    pd.DataFrame(steps, columns=columns).to_csv("log.csv", index=False)
    settings = {"discount": 0.9, "reward_normalization": "none", "semi_markov": semi_markov}
    settings |= {"width": 16, "batch_size": 32, "learning_rate": 0.01, "target_rate": 0.2}
    policy, data = build(name, "log.csv", **settings)
    for _ in range(120):
        policy.agent.update(policy.agent.sample(data), None)
    values = policy.agent.critic(policy.units.observations(torch.zeros(1)))
    assert values.tolist() == pytest.approx([0.9, 1.2 * 0.9 ** (5 if semi_markov else 1)], abs=0.05)
    assert policy.eval().act([0.0]) == choice


@pytest.mark.parametrize("duration", [np.full(60, -1.0), np.ones((60, 2))], ids=["negative", "two"])
def test_a_duration_that_cannot_be_one_is_refused(duration):
    with pytest.raises(OffbenchError, match="one number at each step, and not negative"):
        offbench.train("dqn", random_rows(discrete=True) | {"duration": duration}, steps=1)
