"""The goal-conditioned methods' losses, against NumPy written from the papers' formulas."""

import copy
import math

import numpy as np
import pytest
import torch
from formulas import _layers, array, assert_metrics, assert_polyak, cross_entropy, forward, gelu
from offbench.algorithms.qrl import IntervalQuasimetric
from support import build, random_rows, rows

from offbench.agent import Step
from offbench.nn.goals import GoalActor

each_actor = pytest.mark.parametrize(
    ("discrete", "extraction"), [(False, "ddpg_bc"), (False, "awr"), (True, "ddpg_bc")]
)


def one_update(algorithm, discrete=False, source=None, **settings):
    """The agent before and after, each of its batches as a list of arrays, and the metrics."""
    source = source or random_rows(discrete=discrete)
    policy, data = build(algorithm, source, batch_size=32, width=8, **settings)
    agent = policy.agent
    with torch.no_grad():  # so that targets differ from their sources, and some means are clipped
        for parameter in agent.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    batch, before = agent.sample(data), copy.deepcopy(agent)
    metrics = {name: value.item() for name, value in agent.update(batch, None).items()}
    parts = batch if isinstance(batch, tuple) else [batch]
    unused = ("rewards", "terminals")
    arrays = [[array(v) for k, v in vars(part).items() if k not in unused] for part in parts]
    return before, agent, arrays, metrics


def heads(network, *parts):
    members = zip(*map(array, network.parameters()), strict=True)
    return np.stack([_layers(member, np.hstack(parts), gelu, "after") for member in members])


def values(network, *parts):
    return heads(network, *parts)[..., 0]


def mean_of(actor, s, g):
    return forward(actor, np.hstack([s, g]), gelu)


def log_prob(actor, s, g, a):
    outputs = mean_of(actor, s, g)
    if a.ndim == 1:
        return -cross_entropy(outputs, a)
    return np.log(np.exp(-((a - outputs) ** 2) / 2) / (2 * np.pi) ** 0.5).sum(1)


def vectors(actions):
    return np.eye(3)[actions] if actions.ndim == 1 else actions


def awr(advantage, likelihood, beta):
    return -np.mean(np.minimum(np.exp(beta * advantage), 100) * likelihood)


def ddpg_bc(q, likelihood, alpha):
    return -q.mean() / abs(q).mean() - alpha * likelihood.mean()


def twin_expectile(online, target, next_target, reached, expectile):
    assert 0 < reached.mean() < 1
    y = np.where(reached, 0, -1 + 0.9 * next_target)
    weight = np.where(y.min(0) >= target.mean(0), expectile, 1 - expectile)
    return sum(np.mean(weight * (y[head] - online[head]) ** 2) for head in range(2))


@pytest.mark.parametrize("discrete", [False, True])
def test_gcbc(discrete):
    old, _, [(s, a, _, g, _)], metrics = one_update("gcbc", discrete)
    assert_metrics(metrics, actor_loss=-log_prob(old.actor, s, g, a).mean())


def test_gcivl():
    old, new, (batch, for_actor), metrics = one_update("gcivl", discount=0.9, target_rate=0.1)
    s, _, s2, g, reached = batch
    targets = values(old.target_values, s, g), values(old.target_values, s2, g)
    value_loss = twin_expectile(values(old.values, s, g), *targets, reached, 0.9)
    s, a, s2, g, _ = for_actor
    advantage = values(old.values, s2, g).mean(0) - values(old.values, s, g).mean(0)
    assert (10 * advantage).max() > math.log(100)
    actor_loss = awr(advantage, log_prob(old.actor, s, g, a), 10)
    assert_metrics(metrics, value_loss=value_loss, actor_loss=actor_loss)
    assert_polyak(old.target_values, new.values, new.target_values, 0.1)


@each_actor
def test_gciql(discrete, extraction):
    settings = {"discount": 0.9, "target_rate": 0.1, "alpha": 0.2, "extraction": extraction}
    old, new, (batch, for_actor), metrics = one_update("gciql", discrete, **settings)
    s, a, s2, g, reached = batch
    u = values(old.target_critics, s, g, vectors(a)).min(0) - values(old.value, s, g)[0]
    y = np.where(reached, 0, -1 + 0.9 * values(old.value, s2, g)[0])
    assert_metrics(
        metrics,
        value_loss=np.mean(np.where(u < 0, 0.1, 0.9) * u**2),
        critic_loss=((values(old.critics, s, g, vectors(a)) - y) ** 2).mean(1).sum(),
    )
    s, a, _, g, _ = for_actor
    likelihood = log_prob(old.actor, s, g, a)
    if discrete or extraction == "awr":
        advantage = values(old.critics, s, g, vectors(a)).min(0) - values(old.value, s, g)[0]
        assert_metrics(metrics, actor_loss=awr(advantage, likelihood, 3))
    else:
        q = values(old.critics, s, g, mean_of(old.actor, s, g).clip(-1, 1)).min(0)
        assert_metrics(metrics, actor_loss=ddpg_bc(q, likelihood, 0.2))
    assert_polyak(old.target_critics, new.critics, new.target_critics, 0.1)


@each_actor
def test_crl(discrete, extraction):
    def logits(pair, g, *x):
        return np.einsum("mik,mjk->mij", heads(pair.phi, *x), heads(pair.psi, g)) / 2

    def entropy(f):
        chance = 1 / (1 + np.exp(-f))
        return -np.log(np.where(np.eye(32), chance, 1 - chance)).mean()

    def own(*arguments):
        return logits(*arguments).diagonal(0, 1, 2).min(0)

    settings = {"latent_size": 4, "alpha": 0.2, "extraction": extraction}
    old, _, (batch, for_actor), metrics = one_update("crl", discrete, **settings)
    s, a, _, g, _ = batch
    critic_loss = entropy(logits(old.critics, g, s, vectors(a)))
    if weighted := discrete or extraction == "awr":
        critic_loss += entropy(logits(old.value, g, s))
    s, a, _, g, _ = for_actor
    likelihood = log_prob(old.actor, s, g, a)
    if weighted:
        actor_loss = awr(own(old.critics, g, s, vectors(a)) - own(old.value, g, s), likelihood, 3)
    else:
        q = own(old.critics, g, s, mean_of(old.actor, s, g).clip(-1, 1))
        actor_loss = ddpg_bc(q, likelihood, 0.2)
    assert_metrics(metrics, critic_loss=critic_loss, actor_loss=actor_loss)


def union_length(starts, ends):
    """By a sweep along the line."""
    total, edge = 0, -math.inf
    for start, end in sorted(zip(starts, ends, strict=True)):
        total += max(end - max(start, edge), 0)
        edge = max(edge, end)
    return total


def distances(agent, x, y):
    groups = zip(x.reshape(-1, 8), y.reshape(-1, 8), strict=True)
    lengths = np.reshape([union_length(*group) for group in groups], (len(x), -1))
    share = 1 / (1 + np.exp(-array(agent.distance.mix)))
    return share * lengths.mean(1) + (1 - share) * lengths.max(1)


def test_overlapping_intervals_count_once_and_backward_ones_not_at_all():
    # [0, 2] twice, [1, 3], [1.5, 2] and [5, 6] cover 4. The second group covers nothing.
    x = torch.tensor([0, 0, 1, 1.5, 5, 9, 9, 9, *[0] * 8])
    y = torch.tensor([2, 2, 3, 2, 6, 9, 8, 7, *[0.0] * 8])
    assert IntervalQuasimetric()(x, y) == (4 / 2 + 4) / 2
    assert IntervalQuasimetric()(y, x) == (2 / 2 + 2) / 2  # [8, 9] and [7, 9]


@each_actor
def test_qrl(discrete, extraction):
    old, _, (batch, for_actor), metrics = one_update(
        "qrl", discrete, alpha=0.2, extraction=extraction
    )
    s, a, s2, g, _ = batch
    z, z2, zg = (heads(old.encoder, x)[0] for x in (s, s2, g))
    assert_metrics(
        metrics,
        spread_loss=np.mean(100 * np.log1p(np.exp(5 - distances(old, z, zg) / 100))),
        violation=np.mean(np.maximum(distances(old, z, z2) - 1, 0) ** 2),
    )
    if not (weighted := discrete or extraction == "awr"):
        guess = z + heads(old.dynamics, z, a)[0]
        both_ways = distances(old, z2, guess), distances(old, guess, z2)
        assert_metrics(metrics, dynamics_loss=np.mean(both_ways))
    s, a, s2, g, _ = for_actor
    z, z2, zg = (heads(old.encoder, x)[0] for x in (s, s2, g))
    likelihood = log_prob(old.actor, s, g, a)
    if weighted:
        actor_loss = awr(distances(old, z, zg) - distances(old, z2, zg), likelihood, 3)
    else:
        guess = z + heads(old.dynamics, z, mean_of(old.actor, s, g).clip(-1, 1))[0]
        actor_loss = ddpg_bc(-distances(old, guess, zg), likelihood, 0.2)
    assert_metrics(metrics, actor_loss=actor_loss)


@pytest.mark.parametrize(("tolerance", "direction"), [(1e-6, 1), (1e6, -1)])
def test_qrls_multiplier_grows_only_while_steps_are_too_long(tolerance, direction):
    old, new, _, _ = one_update("qrl", tolerance=tolerance)
    assert (new.log_multiplier - old.log_multiplier).sign() == direction


def test_qrl_ties_a_partial_goal_to_the_states_that_have_reached_it():
    source = random_rows()
    seen = source["observations"]
    source["observations"] = {"achieved_goal": seen[:, :1], "observation": seen[:, 1:]}
    old, _, [(s, _, s2, _, _), _], metrics = one_update("qrl", source=source)
    z, z2 = (heads(old.encoder, x)[0] for x in (s, s2))
    tie = distances(old, z, heads(old.goal_encoder, s[:, :1])[0])
    assert_metrics(metrics, violation=np.mean((distances(old, z, z2) - 1).clip(0) ** 2 + tie**2))


def test_hiql():
    def rescaled(z):
        return z / np.linalg.norm(z, axis=1, keepdims=True) * 10**0.5

    def code(s, g):
        return rescaled(heads(old.encoder, s, g)[0])

    def v(s, g, network=None):
        return values(network or old.values, s, code(s, g))

    settings = {"discount": 0.9, "target_rate": 0.1, "high_beta": 2, "subgoal_steps": 4}
    old, new, (batch, legs), metrics = one_update("hiql", **settings)
    s, _, s2, g, reached = batch
    targets = v(s, g, old.target_values), v(s2, g, old.target_values)
    assert_metrics(metrics, value_loss=twin_expectile(v(s, g), *targets, reached, 0.7))
    s, a, s2, near, w, g = legs
    high, low = (
        log_prob(old.high_actor, s, g, code(s, w)),
        log_prob(old.low_actor, s, code(s, near), a),
    )
    assert_metrics(
        metrics,
        high_loss=awr((v(w, g) - v(s, g)).mean(0), high, 2),
        low_loss=awr((v(s2, near) - v(s, near)).mean(0), low, 3),
    )
    assert_polyak(old.target_values, new.values, new.target_values, 0.1)

    step = Step(
        observations=torch.tensor(s).float(),
        goals=torch.tensor(g).float(),
        rewards=None,
        timesteps=None,
    )
    expected = mean_of(old.low_actor, s, rescaled(mean_of(old.high_actor, s, g))).clip(-1, 1)
    np.testing.assert_allclose(array(old.act(step, {})), expected, atol=1e-4)


def drawn(algorithm, **settings):
    """From two episodes, whose observations are 0 to 9 and 100 to 109. 9 and 109 are only seen."""
    source = rows([*range(10), *range(100, 110)], timeouts=np.arange(20) % 10 == 9)
    settings |= {"batch_size": 4000, "standardize_observations": False}
    policy, data = build(algorithm, source, **settings)
    return policy.agent.sample(data)


@pytest.mark.parametrize(
    ("algorithm", "current", "anywhere"),
    [("gcivl", 0.2, 0.3), ("gciql", 0.2, 0.3), ("hiql", 0.2, 0.3), ("crl", 0, 0), ("qrl", 0, 1)],
)
def test_each_method_draws_its_papers_goals(algorithm, current, anywhere):
    steep = {} if algorithm == "qrl" else {"discount": 0.5}
    batch, for_actor = drawn(algorithm, actor_anywhere=0.5, **steep)
    s, g = batch.observations[:, 0], batch.goals[:, 0]
    ahead, later = (g - s)[s % 100 < 7], 1 - current - anywhere
    shares = [ahead == 0, ahead == 1, ahead.abs() > 50]
    assert [share.float().mean() for share in shares] == pytest.approx(
        [current + anywhere / 18, later / 2 + anywhere / 18, anywhere / 2], abs=0.03
    )
    elsewhere = (for_actor.goals - for_actor.observations).abs() > 50
    assert elsewhere.float().mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("anywhere", [0, 1])
def test_hiqls_subgoals_stop_at_the_episodes_end_and_at_a_goal_on_the_way(anywhere):
    _, legs = drawn("hiql", subgoal_steps=3, actor_anywhere=anywhere)
    ahead = torch.minimum(legs.observations + 3, legs.observations // 100 * 100 + 8)
    assert torch.equal(legs.low_goals, ahead)
    assert torch.equal(legs.subgoals, ahead if anywhere else torch.minimum(ahead, legs.goals))


def test_discrete_actions_are_drawn_at_a_temperature_of_three_tenths():
    torch.manual_seed(0)
    actor, blank = GoalActor(2, 2, 4, 1, discrete=True), torch.zeros(4000, 1)
    actor.network[-1].bias.data[1] = 0.3 * math.log(3)
    assert actor.act(blank, blank).float().mean() == pytest.approx(0.75, abs=0.03)
