"""Each algorithm's losses, against NumPy written from the papers' formulas.

The references read only an agent's weights and the random numbers that it drew.
"""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import build, random_rows, rows

from offbench.agent import Step

SMALL = {"batch_size": 16, "width": 8}


def relu(x):
    return np.maximum(x, 0)


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def logsumexp(x, axis):
    return np.log(np.exp(x).sum(axis))


def array(tensor):
    return tensor.detach().numpy().astype(np.float64 if tensor.is_floating_point() else int)


def forward(network, x, activation=relu):
    parameters = [array(parameter) for parameter in network.parameters()]
    for index in range(0, len(parameters), 2):
        x = (activation(x) if index else x) @ parameters[index].T + parameters[index + 1]
    return x


def q_values(critics, s, a, activation=relu):
    """Of shape (2, ...), one member at a time."""
    parameters, members = [array(parameter) for parameter in critics.parameters()], []
    for member in range(2):
        x = np.concatenate([np.broadcast_to(s, (*a.shape[:-1], s.shape[-1])), a], -1)
        for index in range(0, len(parameters), 2):
            weight, bias = parameters[index][member], parameters[index + 1][member, 0]
            x = (activation(x) if index else x) @ weight + bias
        members.append(x[..., 0])
    return np.stack(members)


def one_update(monkeypatch, algorithm, discrete=False, **settings):
    """The agent before and after, the batch as arrays, the metrics and the random draws."""
    policy, data = build(algorithm, random_rows(discrete=discrete), **SMALL, **settings)
    agent, draws = policy.agent, []
    with torch.no_grad():  # so that targets differ from their sources, and no weight is still zero
        for parameter in agent.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    batch, before = agent.sample(data), copy.deepcopy(agent)

    def recording(draw):
        return lambda *a, **k: (value := draw(*a, **k), draws.append(array(value)))[0]

    with monkeypatch.context() as patch:
        for name in ("randn", "rand", "randint", "randn_like"):
            patch.setattr(torch, name, recording(getattr(torch, name)))
        metrics = {k: v.item() for k, v in agent.update(batch, agent.phase(0)).items()}
    return before, agent, [array(value) for value in vars(batch).values()], metrics, iter(draws)


def assert_metrics(metrics, **expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=2e-4)


def cross_entropy(logits, actions):
    return logsumexp(logits, -1) - np.take_along_axis(logits, actions[..., None], -1)[..., 0]


@pytest.mark.parametrize("discrete", [False, True])
def test_bc(monkeypatch, discrete):
    agent, _, (s, a), metrics, _ = one_update(monkeypatch, "bc", discrete)
    output = forward(agent.actor, s)
    loss = cross_entropy(output, a) if discrete else (np.tanh(output) - a) ** 2
    assert_metrics(metrics, actor_loss=loss.mean())


@pytest.mark.parametrize("discrete", [False, True])
def test_iql(monkeypatch, discrete):
    settings = {"expectile": 0.8, "beta": 2, "max_weight": 1.1, "discount": 0.9, "target_rate": 0.1}
    agent, after, batch, metrics, _ = one_update(monkeypatch, "iql", discrete, **settings)
    s, a, r, s2, d = batch
    encoded = np.eye(3)[a] if discrete else a
    u = q_values(agent.target_critics, s, encoded).min(0) - forward(agent.value, s)[:, 0]
    y = r + 0.9 * (1 - d) * forward(agent.value, s2)[:, 0]
    output, std = forward(agent.actor.network, s), np.exp(array(agent.actor.log_std))
    if discrete:
        log_prob = -cross_entropy(output, a)
    else:
        density = np.exp(-((a - np.tanh(output)) ** 2) / (2 * std**2)) / (std * (2 * np.pi) ** 0.5)
        log_prob = np.log(density).sum(1)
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


def assert_polyak(old_target, online, new_target, rate):
    networks = old_target, online, new_target
    for old, source, new in zip(*(network.parameters() for network in networks), strict=True):
        torch.testing.assert_close(new, (1 - rate) * old + rate * source.detach())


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
def test_cql(monkeypatch, lagrange):
    settings = {"alpha": 3, "sampled_actions": 4, "backup_actions": 3, "discount": 0.9}
    settings |= {"target_gap": 0.5, "min_gap": 3.6} if lagrange else {}
    agent, after, batch, metrics, draws = one_update(
        monkeypatch, "cql", target_rate=0.1, **settings
    )
    s, a, r, s2, d = batch

    def sample(states):
        mean, log_std = np.split(forward(agent.actor, states), 2, -1)
        noise = next(draws)
        action = np.tanh(mean + np.exp(log_std) * noise)
        density = np.exp(-(noise**2) / 2 - log_std) / (2 * np.pi) ** 0.5 / (1 - action**2)
        return action, np.log(density).sum(-1)

    fresh, log_prob = sample(s)
    eta = math.exp(agent.log_entropy_weight.item())
    proposals = [sample(s), sample(s2), (2 * next(draws) - 1, math.log(1 / 4))]
    weighted = [q_values(agent.critics, s, actions) - log_q for actions, log_q in proposals]
    q = q_values(agent.critics, s, a)
    gap = logsumexp(np.concatenate(weighted, 1), 1) - q
    y = r + 0.9 * (1 - d) * q_values(agent.target_critics, s2, sample(s2)[0]).min(0).max(0)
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


def test_discrete_cql(monkeypatch):
    settings = {"alpha": 3, "discount": 0.9, "target_period": 1}
    agent, after, (s, a, r, s2, d), metrics, _ = one_update(monkeypatch, "cql", True, **settings)
    values, each = forward(agent.critic, s), np.arange(len(s))
    best = forward(agent.critic, s2).argmax(1)
    error = abs(values[each, a] - r - 0.9 * (1 - d) * forward(agent.target_critic, s2)[each, best])
    huber = np.where(error < 1, error**2 / 2, error - 0.5)
    assert_metrics(metrics, critic_loss=huber.mean() + 3 * cross_entropy(values, a).mean())
    assert_polyak(agent.target_critic, after.critic, after.target_critic, 1.0)


def test_diffusion_ql(monkeypatch):
    settings = {"diffusion_steps": 3, "backup_actions": 2, "discount": 0.9, "target_rate": 0.1}
    settings |= {"activation": "mish"}
    agent, after, batch, metrics, draws = one_update(monkeypatch, "diffusion_ql", **settings)
    s, a, r, s2, d = batch
    alpha = np.exp(-0.1 / 3 - 4.95 * (2 * np.arange(1, 4) - 1) / 9)
    bar = np.cumprod(alpha)

    def predict(actor, x, k, states):
        angles = np.broadcast_to(k, len(x))[:, None] * 1e4 ** (-np.arange(8) / 7)
        level = forward(actor.embed_level, np.hstack([np.sin(angles), np.cos(angles)]), mish)
        return forward(actor.network, np.hstack([x, level, states]), mish)

    def sample(actor, states):
        x = next(draws)
        for k in (2, 1, 0):
            earlier, beta = bar[k - 1] if k else 1, 1 - alpha[k]
            clean = (x - (1 - bar[k]) ** 0.5 * predict(actor, x, k, states)) / bar[k] ** 0.5
            x = beta * earlier**0.5 * clean.clip(-1, 1) + (1 - earlier) * alpha[k] ** 0.5 * x
            x /= 1 - bar[k]
            if k:
                x += (beta * (1 - earlier) / (1 - bar[k])) ** 0.5 * next(draws)
        return x

    next_actions = sample(agent.averaged_actor, np.tile(s2, (2, 1))).reshape(2, len(s), -1)
    y = r + 0.9 * (1 - d) * q_values(agent.target_critics, s2, next_actions, mish).max(1).min(0)
    noise, k = next(draws), next(draws)
    noisy = bar[k, None] ** 0.5 * a + (1 - bar[k, None]) ** 0.5 * noise
    q = q_values(after.critics, s, sample(agent.actor, s), mish)
    i = int(next(draws) >= 0.5)
    assert_metrics(
        metrics,
        critic_loss=((q_values(agent.critics, s, a, mish) - y) ** 2).mean(1).sum(),
        diffusion_loss=((predict(agent.actor, noisy, k, s) - noise) ** 2).mean(),
        q_loss=-q[i].mean() / abs(q[1 - i]).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)
    assert_polyak(agent.averaged_actor, after.actor, after.averaged_actor, 0.1)


def test_diffusion_ql_picks_candidates_by_the_softmax_of_their_values():
    agent = build("diffusion_ql", random_rows(action_size=1), candidates=2)[0].agent
    agent.actor.sample = lambda s, n: torch.tensor([0.0, 1.0]).reshape(2, 1, 1).expand(2, len(s), 1)
    agent.target_critics.forward = lambda s, a: torch.stack([a[..., 0], a[..., 0] + 5])
    step = Step(observations=torch.zeros(20_000, 3), rewards=None, timesteps=None)
    assert agent.act(step, {}).mean().item() == pytest.approx(math.e / (1 + math.e), abs=0.01)


def layer_norm(x, norm):
    standard = (x - x.mean(-1, keepdims=True)) / (x.var(-1, keepdims=True) + 1e-5) ** 0.5
    return standard * array(norm.weight) + array(norm.bias)


@pytest.mark.parametrize("discrete", [False, True])
def test_dt(monkeypatch, discrete):
    agent, _, batch, metrics, _ = one_update(monkeypatch, "dt", discrete, return_scale=7, context=5)
    model, errors = agent.model, []
    assert not batch[-1].all()
    for s, a, _, to_go, times, mask in zip(*batch, strict=True):
        tokens, real = [], int(mask.sum())
        for t in range(real):
            embed = model.embed_action
            action = array(embed.weight)[a[t]] if discrete else forward(embed, a[t])
            kinds = (
                forward(model.embed_return, to_go[t, None] / 7),
                forward(model.embed_observation, s[t]),
                action,
            )
            tokens += [kind + array(model.embed_time.weight)[times[t]] for kind in kinds]
        x = layer_norm(np.array(tokens), model.norm)
        for block in model.transformer.blocks:
            normed = layer_norm(x, block.attention_norm)
            key, value = np.split(forward(block.key_value, normed), 2, -1)
            weights = np.tril(np.exp(forward(block.query, normed) @ key.T / 8**0.5))
            x = x + forward(block.projection, weights / weights.sum(1, keepdims=True) @ value)
            x = x + forward(block.feed_forward[1:], layer_norm(x, block.feed_forward[0]))
        output = forward(model.head, layer_norm(x, model.transformer.norm))[1::3]
        error = cross_entropy(output, a[:real]) if discrete else (np.tanh(output) - a[:real]) ** 2
        errors += error.ravel().tolist()
    assert_metrics(metrics, action_loss=np.mean(errors))


def dt_outputs(agent, batch):
    return agent.model(batch.returns_to_go, batch.observations, batch.actions, batch.timesteps)


def test_dt_ignores_whatever_the_padding_holds():
    policy, data = build("dt", rows([0, 1], [1, 1]), context=4)
    agent, batch = policy.agent, policy.agent.sample(data)
    padding = 1 - batch.mask
    changed = replace(
        batch,
        observations=batch.observations + 9 * padding[..., None],
        actions=batch.actions - padding[..., None],
        returns_to_go=batch.returns_to_go + 5 * padding,
        timesteps=batch.timesteps + padding.long(),
    )
    real = batch.mask.bool()
    assert not real[:, 2:].any()
    assert torch.equal(agent.action_loss(batch), agent.action_loss(changed))
    assert torch.equal(dt_outputs(agent, batch)[real], dt_outputs(agent, changed)[real])


def test_dt_cannot_see_the_action_that_it_predicts():
    policy, data = build("dt", rows([0, 1, 2], [1, 2, 3]), context=3)
    batch = data.windows(8, 3)
    changed = replace(batch, actions=batch.actions + torch.tensor([[1.0], [0], [0]]))
    before, after = dt_outputs(policy.agent, batch), dt_outputs(policy.agent, changed)
    assert torch.equal(before[:, 0], after[:, 0])
    assert (before[:, 1:] != after[:, 1:]).all()


def test_dt_acts_on_the_same_tokens_that_it_trains_on():
    settings = {"context": 2, "target_return": 10, "return_scale": 2}
    policy, _ = build("dt", rows([-1, 0, 1]), standardize_observations=False, **settings)
    seen = []
    policy.agent.model.register_forward_pre_hook(
        lambda _, __, inputs: seen.append(copy.deepcopy(inputs)), with_kwargs=True
    )
    actions = [policy.act([s], reward) for s, reward in [(5, 99.0), (6, 1.0), (7, 3.0)]]
    assert seen[0]["returns"].tolist() == [[5]]
    assert seen[2]["returns"].tolist() == [[4.5, 3]]
    assert seen[2]["observations"].tolist() == [[[6], [7]]]
    assert seen[2]["timesteps"].tolist() == [[1, 2]]
    assert seen[2]["actions"][0, 0].item() == pytest.approx(actions[1].item(), abs=1e-6)


def test_dt_gives_steps_beyond_the_data_no_time_embedding_rather_than_the_last():
    policy, data = build("dt", rows([0, 1, 2], [1, 2, 3]), warmup_steps=0)
    agent = policy.agent
    for _ in range(5):
        agent.update(agent.sample(data), None)
    embedded = []
    agent.model.embed_time.register_forward_hook(lambda _, __, out: embedded.append(out[0, -1]))
    assert all(np.isfinite(policy.act([0])).all() for _ in range(10))
    assert [bool(row.any()) for row in embedded] == [True] * 3 + [False] * 7
