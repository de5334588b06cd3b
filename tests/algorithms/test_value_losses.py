"""The value-based methods, against the papers' formulas."""

import math

import numpy as np
import pytest
import torch
from formulas import (
    array,
    assert_metrics,
    assert_polyak,
    cross_entropy,
    forward,
    gaussian_log_prob,
    logsumexp,
    one_update,
    q_values,
    squashed_sample,
)
from support import build, random_rows, rows


@pytest.mark.parametrize("discrete", [False, True])
def test_iql(discrete):
    settings = {"expectile": 0.8, "beta": 2, "max_weight": 1.1, "discount": 0.9, "target_rate": 0.1}
    agent, after, batch, metrics, _ = one_update("iql", discrete, **settings)
    s, a, r, s2, d = batch
    encoded = np.eye(3)[a] if discrete else a
    u = q_values(agent.target_critics, s, encoded).min(0) - forward(agent.value, s)[:, 0]
    y = r + 0.9 * (1 - d) * forward(agent.value, s2)[:, 0]
    if discrete:
        log_prob = -cross_entropy(forward(agent.actor.network, s), a)
    else:
        log_prob = gaussian_log_prob(agent.actor, s, a)
    assert_metrics(
        metrics,
        value_loss=(np.where(u > 0, 0.8, 0.2) * u**2).mean(),
        critic_loss=((q_values(agent.critics, s, encoded) - y) ** 2).mean(1).sum(),
        actor_loss=-(np.minimum(np.exp(2 * u), 1.1) * log_prob).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


def test_iql_weighs_each_side_of_the_expectile_and_caps_the_advantage():
    policy, data = build("iql", random_rows(), batch_size=2, expectile=0.7, beta=3)
    agent, batch = policy.agent, data.transitions(2)
    assert agent.value_loss(torch.tensor([2.0, -1.0])).item() == pytest.approx((2.8 + 0.3) / 2)
    agent.actor.log_prob = lambda *_: torch.tensor([-1.0, -2.0])
    loss = agent.actor_loss(batch, torch.tensor([10.0, -1.0]))
    assert loss.item() == pytest.approx((100 + 2 * math.exp(-3)) / 2)


@pytest.mark.parametrize(
    ("terminals", "timeouts", "target"), [(0, 1, 10), (1, 0, 1), (1, 1, 1)], ids=str
)
def test_a_time_limit_is_not_the_end_of_the_world(terminals, timeouts, target):
    source = rows([0], [1], next_observations=[[1]], terminals=[terminals], timeouts=[timeouts])
    policy, data = build("iql", source, discount=0.9, batch_size=1)
    agent = policy.agent
    with torch.no_grad():
        for parameter in [*agent.critics.parameters(), *agent.value.parameters()]:
            parameter.zero_()
        agent.value[-1].bias.fill_(10)
    assert agent.critic_loss(agent.sample(data)).item() == pytest.approx(2 * target**2)


@pytest.mark.parametrize("lagrange", [False, True])
def test_cql(lagrange):
    settings = {"alpha": 3, "sampled_actions": 4, "backup_actions": 3, "discount": 0.9}
    settings |= {"target_gap": 0.5, "min_gap": 3.6} if lagrange else {"backup_mode": True}
    agent, after, batch, metrics, draws = one_update("cql", target_rate=0.1, **settings)
    s, a, r, s2, d = batch

    def sample(states):
        return squashed_sample(agent.actor, states, next(draws))

    fresh, log_prob = sample(s)
    eta = math.exp(agent.log_entropy_weight.item())
    proposals = [sample(s), sample(s2), (2 * next(draws) - 1, math.log(1 / 4))]
    weighted = [q_values(agent.critics, s, actions) - log_q for actions, log_q in proposals]
    q = q_values(agent.critics, s, a)
    gap = logsumexp(np.concatenate(weighted, 1), 1) - q
    a2 = sample(s2)[0] if lagrange else np.tanh(forward(agent.actor, s2)[None, :, :2])
    y = r + 0.9 * (1 - d) * q_values(agent.target_critics, s2, a2).min(0).max(0)
    penalty = 3 * gap.mean(1)
    if lagrange:
        assert (gap < 3.6).any() and (gap > 3.6).any()
        penalty = math.exp(agent.log_multiplier.item()) * 3 * (np.maximum(gap, 3.6).mean(1) - 0.5)
    assert_metrics(
        metrics,
        actor_loss=(eta * log_prob - q_values(agent.critics, s, fresh).min(0)).mean(),
        critic_loss=(((q - y) ** 2).mean(1) + penalty).sum(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)
    # The entropy is above its target of −2, so η falls; the gap is above its own, so α′ rises.
    assert -log_prob.mean() > -2 and after.log_entropy_weight < agent.log_entropy_weight
    assert (after.log_multiplier > agent.log_multiplier) == lagrange


def test_discrete_cql():
    settings = {"alpha": 3, "discount": 0.9, "target_period": 1}
    agent, after, (s, a, r, s2, d), metrics, _ = one_update("cql", True, **settings)
    values, each = forward(agent.critic, s), np.arange(len(s))
    best = forward(agent.critic, s2).argmax(1)
    error = abs(values[each, a] - r - 0.9 * (1 - d) * forward(agent.target_critic, s2)[each, best])
    huber = np.where(error < 1, error**2 / 2, error - 0.5)
    assert_metrics(metrics, critic_loss=huber.mean() + 3 * cross_entropy(values, a).mean())
    assert_polyak(agent.target_critic, after.critic, after.target_critic, 1.0)


TD3 = {"target_noise": 0.5, "max_target_noise": 0.4, "actor_period": 1}
BACKUP = {"discount": 0.9, "target_rate": 0.1}


def smoothed(agent, s2, noise):
    return (np.tanh(forward(agent.target_actor, s2)) + (0.5 * noise).clip(-0.4, 0.4)).clip(-1, 1)


def test_td3_bc():
    agent, after, batch, metrics, draws = one_update("td3_bc", alpha=2, **TD3 | BACKUP)
    s, a, r, s2, d = batch
    next_q = q_values(agent.target_critics, s2, smoothed(agent, s2, next(draws))).min(0)
    own = np.tanh(forward(agent.actor, s))
    q = q_values(after.critics, s, own)[0]
    assert_metrics(
        metrics,
        critic_loss=((q_values(agent.critics, s, a) - r - 0.9 * (1 - d) * next_q) ** 2)
        .sum(0)
        .mean(),
        actor_loss=-2 * q.mean() / abs(q).mean() + ((own - a) ** 2).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)
    assert_polyak(agent.target_actor, after.actor, after.target_actor, 0.1)


@pytest.mark.parametrize("name", ["td3_bc", "rebrac"])
def test_only_the_critics_move_between_actor_steps(name):
    agent, after, *_ = one_update(name)
    assert [agent.phase(step) for step in range(4)] == [False, True, False, True]
    pairs = zip(agent.named_parameters(), after.parameters(), strict=True)
    assert {n.split(".")[0] for (n, old), new in pairs if not torch.equal(old, new)} == {"critics"}


def test_rebrac():
    settings = {"actor_beta": 0.3, "critic_beta": 0.7, "batch_size": 64} | TD3 | BACKUP
    agent, after, batch, metrics, draws = one_update("rebrac", **settings)
    s, a, r, s2, d, a2, _ = batch
    noisy = smoothed(agent, s2, next(draws))
    next_q = q_values(agent.target_critics, s2, noisy, norm="after").min(0)
    y = r + 0.9 * (1 - d) * (next_q - 0.7 * ((noisy - a2) ** 2).sum(1))
    own = np.tanh(forward(agent.actor, s))
    q = q_values(after.critics, s, own, norm="after").min(0)
    assert_metrics(
        metrics,
        critic_loss=((q_values(agent.critics, s, a, norm="after") - y) ** 2).sum(0).mean(),
        actor_loss=0.3 * ((own - a) ** 2).sum(1).mean() - q.mean() / abs(q).mean(),
    )
    assert_polyak(agent.target_actor, after.actor, after.target_actor, 0.1)


def test_awac():
    settings = {"temperature": 0.2, "max_weight": 1.1} | BACKUP
    agent, after, (s, a, r, s2, d), metrics, draws = one_update("awac", **settings)

    def sample(states):
        mean = np.tanh(forward(agent.actor.network, states))
        return (mean + np.exp(array(agent.actor.log_std)) * next(draws)).clip(-1, 1)

    y = r + 0.9 * (1 - d) * q_values(agent.target_critics, s2, sample(s2)).min(0)
    advantage = q_values(after.critics, s, a).min(0) - q_values(after.critics, s, sample(s)).min(0)
    weight = np.minimum(np.exp(advantage / 0.2), 1.1)
    assert_metrics(
        metrics,
        critic_loss=((q_values(agent.critics, s, a) - y) ** 2).sum(0).mean(),
        actor_loss=-(weight * gaussian_log_prob(agent.actor, s, a)).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


def test_edac():
    agent, after, batch, metrics, draws = one_update("edac", critics=3, **BACKUP)
    s, a, r, s2, d = batch
    own, log_prob = squashed_sample(agent.actor, s, next(draws))
    a2, next_log_prob = squashed_sample(after.actor, s2, next(draws))
    entropy_term = math.exp(after.log_entropy_weight.item()) * next_log_prob
    y = r + 0.9 * (1 - d) * (q_values(agent.target_critics, s2, a2).min(0) - entropy_term)
    q = q_values(agent.critics, s, a)
    slopes = np.stack([q_values(agent.critics, s, a + 1e-7 * e) - q for e in np.eye(2)], -1) / 1e-7
    g = slopes / (np.linalg.norm(slopes, axis=-1, keepdims=True) + 1e-10)
    likeness = sum((g[i] * g[j]).sum(-1) for i in range(3) for j in range(3) if i != j)
    alpha = math.exp(agent.log_entropy_weight.item())
    assert_metrics(
        metrics,
        actor_loss=(alpha * log_prob - q_values(agent.critics, s, own).min(0)).mean(),
        critic_loss=((q - y) ** 2).sum(0).mean(),
        diversity_loss=likeness.mean() / 2,
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


@pytest.mark.parametrize("kind", ["gumbel", "chi_square", "total_variation"])
def test_xql(kind):
    settings = {"value_loss": kind, "temperature": 0.5, "optimism": 0.8, "huber_threshold": 0.7}
    settings |= {"beta": 2, "max_weight": 1.1, "reward_normalization": "none"} | BACKUP
    agent, after, (s, a, r, s2, d), metrics, _ = one_update("xql", **settings)
    v, next_v = (forward(agent.value, states, norm="before")[:, 0] for states in (s, s2))
    u = q_values(agent.target_critics, s, a).min(0) - v
    value_loss = {
        "gumbel": (np.exp(2 * u) - 2 * u - 1) / np.exp(max(2 * u.max(), -1)),
        "chi_square": 0.8 * np.maximum(u + u**2 / 4, 0) - 0.2 * u,
        "total_variation": 0.8 * np.maximum(u, 0) - 0.2 * u,
    }[kind]
    error = abs(q_values(agent.critics, s, a) - r - 0.9 * (1 - d) * next_v)
    assert_metrics(
        metrics,
        value_loss=value_loss.mean(),
        critic_loss=np.where(error < 0.7, error**2 / 2, 0.7 * (error - 0.35)).sum(0).mean(),
        actor_loss=-(np.minimum(np.exp(2 * u), 1.1) * gaussian_log_prob(agent.actor, s, a)).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


def test_the_gumbel_loss_is_flat_at_the_soft_maximum_and_beyond_its_clip():
    agent = build("xql", random_rows(), temperature=2, max_exponent=3)[0].agent
    q = torch.tensor([0.0, 1.0, 5.0])
    v = (2 * (q / 2).exp().mean().log()).requires_grad_()
    assert torch.autograd.grad(agent.gumbel_loss(q - v), v)[0].abs() < 1e-6
    u = torch.tensor([5.9, 6.1], requires_grad=True)
    assert torch.autograd.grad(agent.gumbel_loss(u), u)[0].bool().tolist() == [True, False]


def test_cal_ql_floors_the_values_of_the_policys_samples_alone():
    settings = {"alpha": 3, "sampled_actions": 4, "discount": 0.9}
    agent, _, (s, a, r, s2, d, g), metrics, draws = one_update("cal_ql", **settings)
    _, *own = (squashed_sample(agent.actor, states, next(draws)) for states in (s, s, s2))
    values = [q_values(agent.critics, s, actions) for actions, _ in own]
    assert (values[0] < g).any() and (values[0] > g).any()
    weighted = [np.maximum(value, g) - log_q for value, (_, log_q) in zip(values, own, strict=True)]
    weighted.append(q_values(agent.critics, s, 2 * next(draws) - 1) - math.log(1 / 4))
    q, a2 = q_values(agent.critics, s, a), squashed_sample(agent.actor, s2, next(draws))[0]
    y = r + 0.9 * (1 - d) * q_values(agent.target_critics, s2, a2).min(0)[0]
    gap = logsumexp(np.concatenate(weighted, 1), 1) - q
    assert_metrics(metrics, critic_loss=((q - y) ** 2 + 3 * gap).mean(1).sum())
