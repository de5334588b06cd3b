"""The diffusion and flow methods, against the papers' formulas."""

import copy
import math

import numpy as np
import pytest
import torch
from formulas import (
    array,
    assert_metrics,
    assert_polyak,
    forward,
    gelu,
    mish,
    one_update,
    q_values,
    residual_mlp,
    sinusoids,
    swish,
    vp_signal,
)
from support import build, random_rows, rows

from offbench.agent import Step


def test_diffusion_ql():
    settings = {"diffusion_steps": 3, "backup_actions": 2, "discount": 0.9, "target_rate": 0.1}
    settings |= {"activation": "mish"}
    agent, after, batch, metrics, draws = one_update("diffusion_ql", **settings)
    s, a, r, s2, d = batch
    alpha = np.exp(-0.1 / 3 - 4.95 * (2 * np.arange(1, 4) - 1) / 9)
    bar = np.cumprod(alpha)

    def predict(actor, x, k, states):
        level = forward(actor.embed_level, sinusoids(np.broadcast_to(k, len(x)), 16), mish)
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


def cosine_noising(clean, noise, k):
    """With 10 levels. The last β is capped at 0.999."""
    bar = np.cos(np.pi / 2 * (np.arange(11) / 10 + 0.008) / 1.008) ** 2
    bar = np.append(bar[1:10], bar[9] * 0.001)[k, None, None] / bar[0]
    return bar**0.5 * clean + (1 - bar) ** 0.5 * noise


def test_diffusion_policy():
    agent, after, (s, a, *_), metrics, draws = one_update("diffusion_policy", context=2)
    noise, k = next(draws), next(draws)
    level = forward(agent.actor.embed_level, sinusoids(k, 16), mish)
    condition = np.hstack([level, s[:, 0], s[:, 1]])
    predicted = residual_mlp(agent.actor.network, cosine_noising(a, noise, k), condition)
    assert_metrics(metrics, diffusion_loss=((predicted - noise) ** 2).mean())
    assert_polyak(agent.averaged_actor, after.actor, after.averaged_actor, 1.0)
    before = copy.deepcopy(after.averaged_actor)
    after.update(after.sample(build("diffusion_policy", random_rows())[1]), None)
    assert_polyak(before, after.actor, after.averaged_actor, 2**-0.75)


def test_diffusion_policy_plays_its_chunk_from_the_present_step_and_then_samples_again():
    settings = {"context": 2, "chunk": 5, "played": 3, "standardize_observations": False}
    policy, _ = build("diffusion_policy", rows([-1, 0, 1]), **settings)
    agent, seen = policy.agent, []
    agent.averaged_actor.forward = lambda _, __, s: seen.append(s.flatten().tolist())
    chunk = torch.arange(5.0).reshape(1, 5, 1) / 8
    agent.schedule.sample = lambda denoiser, _: denoiser(None, None) or chunk
    assert [8 * policy.act([s]).item() for s in (10, 11, 12, 13, 14)] == [1, 2, 3, 1, 2]
    assert seen == [[10, 10], [12, 13]]


def test_idql():
    settings = {"expectile": 0.8, "discount": 0.9, "target_rate": 0.1, "average_rate": 0.2}
    agent, after, (s, a, r, s2, d), metrics, draws = one_update("idql", **settings)
    v, next_v = (forward(agent.value, states, norm="before")[:, 0] for states in (s, s2))
    u = q_values(agent.target_critics, s, a).min(0) - v
    noise, k = next(draws), next(draws)
    bar = vp_signal(5)[k, None]
    angles = 2 * np.pi * k[:, None] * array(agent.actor.frequencies)
    level = forward(agent.actor.embed_level, np.hstack([np.cos(angles), np.sin(angles)]), swish)
    noisy = bar**0.5 * a + (1 - bar) ** 0.5 * noise
    predicted = residual_mlp(agent.actor.network, noisy, np.hstack([level, s]))
    assert_metrics(
        metrics,
        value_loss=(np.where(u > 0, 0.8, 0.2) * u**2).mean(),
        critic_loss=((q_values(agent.critics, s, a) - r - 0.9 * (1 - d) * next_v) ** 2)
        .sum(0)
        .mean(),
        diffusion_loss=((predicted - noise) ** 2).sum(1).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)
    assert_polyak(agent.averaged_actor, after.actor, after.averaged_actor, 0.2)


@pytest.mark.parametrize(("greedy", "share"), [(True, 1.0), (False, 0.8)])
def test_idql_picks_the_best_candidate_or_weighs_them_by_the_expectile(greedy, share):
    agent = build("idql", random_rows(action_size=1), expectile=0.8, greedy=greedy)[0].agent
    candidates = torch.tensor([0.0, 1.0]).reshape(2, 1, 1).expand(2, 20_000, 1)
    agent.averaged_actor.sample = lambda s, n: candidates
    agent.advantage = lambda s, a: a[..., 0] - 0.5
    step = Step(observations=torch.zeros(20_000, 3), rewards=None, timesteps=None)
    assert agent.act(step, {}).mean().item() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("changes", [False, True])
def test_decision_diffuser(changes):
    settings = {"plan_changes": changes, "condition_dropout": 0.4, "average_rate": 0.1}
    agent, after, batch, metrics, draws = one_update("decision_diffuser", **settings)
    plan, _, _, to_go, times, _, s, a, _, s2, _ = batch
    model = agent.model

    def encode(sequence):
        # The distribution functions have a test of their own.
        x = torch.tensor(sequence, dtype=torch.float32)
        future = x[:, 1:] - x[:, :-1] if changes else x[:, 1:]
        return array(agent.present.uniform(x[:, :1])), array(agent.future.uniform(future))

    (present, future), noise, k, coin = encode(plan), next(draws), next(draws), next(draws)
    y = (to_go[:, :1] - agent.return_mean.item()) / agent.return_std.item()
    y = np.hstack([y, times[:, :1] / 13])
    wish = np.where(coin[:, None] < 0.4, 0, forward(model.embed_return, y, mish))
    condition = np.hstack([forward(model.embed_level, sinusoids(k, 16), mish), wish])
    noisy = np.concatenate([present, cosine_noising(future, noise, k)], 1)
    pair = np.hstack([part[:, 0] for part in encode(np.stack([s, s2], 1))])
    assert_metrics(
        metrics,
        diffusion_loss=((residual_mlp(model.network, noisy, condition)[:, 1:] - noise) ** 2).mean(),
        inverse_loss=((forward(model.inverse, pair) - a) ** 2).mean(),
    )
    assert_polyak(agent.averaged_model, after.model, after.averaged_model, 0.1)


def test_decision_diffuser_guides_from_the_free_prediction_towards_the_told_one():
    agent = build("decision_diffuser", random_rows(), guidance=1.5)[0].agent
    agent.averaged_model.forward = lambda present, noisy, levels, y, told: 10 + y[:, 0] * told
    plans, wishes = torch.zeros(2, 1, 3), torch.tensor([[3.0, 0], [-2, 0]])
    assert agent.guided_noise(plans, plans, None, wishes).tolist() == [14.5, 7]


@pytest.mark.parametrize("cautious", [False, True])
def test_fql(cautious):
    settings = {"normalize_q": cautious, "pessimistic": cautious, "activation": "gelu"}
    settings |= {"flow_steps": 3, "discount": 0.9, "target_rate": 0.1}
    agent, after, (s, a, r, s2, d), metrics, draws = one_update("fql", **settings)
    a2 = forward(agent.actor, np.hstack([s2, next(draws)]), gelu).clip(-1, 1)
    next_q = q_values(agent.target_critics, s2, a2, gelu, "after")
    y = r + 0.9 * (1 - d) * (next_q.min(0) if cautious else next_q.mean(0))
    z, t = next(draws), next(draws)
    velocity = forward(agent.flow, np.hstack([s, (1 - t) * z + t * a, t]), gelu)
    x = start = next(draws)
    for time in (0, 1 / 3, 2 / 3):
        x = x + forward(agent.flow, np.hstack([s, x, np.full_like(t, time)]), gelu) / 3
    own = forward(agent.actor, np.hstack([s, start]), gelu)
    q = q_values(agent.critics, s, own.clip(-1, 1), gelu, "after").mean(0)
    assert_metrics(
        metrics,
        critic_loss=((q_values(agent.critics, s, a, gelu, "after") - y) ** 2).mean(),
        flow_loss=((velocity - (a - z)) ** 2).mean(),
        distill_loss=((own - x.clip(-1, 1)) ** 2).mean(),
        q_loss=-q.mean() / (abs(q).mean() if cautious else 1),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)
