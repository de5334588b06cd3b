"""Flow cloning, ACT, Diffuser, TD3-AWR, MoBRAC, QAM and RLPD against their formulas."""

import copy

import numpy as np
import pytest
import torch
from formulas import (
    array,
    arrays,
    assert_close,
    assert_metrics,
    flow_errors,
    forward,
    one_update,
    q_values,
    recorded,
    residual_mlp,
    shaken,
    sinusoids,
    squashed_sample,
    transformer,
    velocity,
)

import offbench
from offbench.agent import Step

NEWEST = ["flow_bc", "act", "diffuser", "td3_awr", "mobrac", "qam", "rlpd", "sac_n"]
NEWEST += ["ad", "cospa", "fb", "hilp"]


def slope(function, x, step=1e-5):
    """Of a function with one value for each row, by central differences."""
    nudges = step * np.eye(x[0].size).reshape(-1, *x.shape[1:])
    slopes = [(function(x + each) - function(x - each)) / (2 * step) for each in nudges]
    return np.stack(slopes, -1).reshape(x.shape)


def test_flow_bc():
    agent, _, (s, chunks, logged), metrics, draws = one_update("flow_bc", batch_size=64)
    errors = flow_errors(agent.flow, s, chunks.reshape(64, -1), next(draws), next(draws))
    assert not logged.all()
    assert_metrics(metrics, flow_loss=(errors * np.repeat(logged, 2, axis=1)).mean())


def test_act():
    agent, data = shaken("act", heads=1)
    batch, before = agent.sample(data), copy.deepcopy(agent)
    metrics, draws = recorded(agent.update, batch, None)
    l1, kl, noise = [], [], next(draws)
    for s, chunk, logged, z in zip(*arrays(batch), noise, strict=True):
        state, actions = forward(before.embed_state, s), forward(before.embed_action, chunk)
        tokens = np.vstack([np.zeros(8), state, actions]) + array(before.places)
        allowed = np.maximum(np.tile([1, 1, *logged], (6, 1)), np.eye(6))
        summary = transformer(before.style_encoder, tokens, allowed)[0]
        mean, log_variance = np.split(forward(before.style_head, summary), 2)
        style = forward(before.embed_style, mean + np.exp(log_variance / 2) * z)
        encoded = transformer(before.state_encoder, np.vstack([style, state]), 1)
        decoded = transformer(before.decoder, np.vstack([encoded, array(before.queries)]), 1)[2:]
        l1.append(logged[:, None] * abs(forward(before.action_head, decoded) - chunk))
        kl.append(0.5 * (mean**2 + np.exp(log_variance) - 1 - log_variance).sum())
    assert_close(metrics["l1_loss"], np.mean(l1))
    assert_close(metrics["kl"], np.mean(kl))


def test_act_averages_its_plans_with_the_oldest_first():
    agent, memory, seen = shaken("act", ensembling=0.5, chunk=3)[0], {}, torch.randn(4, 1, 3)
    actions = [agent.act(Step(observations=s, rewards=None, timesteps=None), memory) for s in seen]
    plans = [array(agent.plan(seen[time]))[0, 3 - time] for time in (1, 2, 3)]
    assert_close(actions[3][0], np.average(plans, 0, np.exp([0, -0.5, -1])))


def over_plans(network, plans, levels):
    return residual_mlp(network.network, plans, sinusoids(levels, 32))


def test_diffuser():
    agent, _, (s, a, _, returns, *_), metrics, draws = one_update("diffuser", plan_changes=False)
    plans, noise, levels = np.concatenate([a, s], -1), next(draws), next(draws)
    signal = array(agent.schedule.signal)[levels, None, None]
    noisy = signal * plans + np.sqrt(1 - signal**2) * noise
    noisy[:, 0, 2:] = s[:, 0]
    errors = (over_plans(agent.denoiser, noisy, levels) - plans) ** 2
    errors[:, 0] *= [10, 10, 0, 0, 0]
    wanted = (returns[:, 0] - agent.return_mean.item()) / agent.return_std.item()
    guessed = over_plans(agent.guide, noisy, levels).mean((1, 2))
    assert_metrics(
        metrics, diffusion_loss=errors.mean(), guide_loss=((guessed - wanted) ** 2).mean()
    )


def test_diffusers_guide_moves_a_plan_up_its_slope_by_the_steps_variance():
    agent, plans, levels = shaken("diffuser", guidance=7.0)[0], torch.randn(2, 4, 5), np.full(2, 3)
    with torch.no_grad():
        found, draws = recorded(agent.denoise, plans, 3, plans)
    x, schedule = array(plans), agent.schedule
    std = schedule.posterior_std[3].item()
    rise = slope(lambda x: over_plans(agent.averaged_guide, x, levels).mean((1, 2)), x)
    rise[:, 0, 2:] = 0
    moved = x + 7 * std**2 * rise
    clean = over_plans(agent.averaged_denoiser, moved, levels)
    mean = schedule.clean_weight[3].item() * clean + schedule.noisy_weight[3].item() * moved
    expected = mean + std * next(draws)
    expected[:, 0, 2:] = x[:, 0, 2:]
    assert_close(found, expected)


def rebrac_terms(agent, batch, noise):
    s, a, r, s2, d, a2, continues = arrays(batch)
    tried = np.tanh(forward(agent.target_actor, s2, norm="after")) + (0.2 * noise).clip(-0.5, 0.5)
    later = q_values(agent.target_critics, s2, tried := tried.clip(-1, 1), norm="after").min(0)
    target = r + 0.9 * (1 - d) * (later - 0.3 * continues * ((tried - a2) ** 2).sum(1))
    own = np.tanh(forward(agent.actor, s, norm="after"))
    q, own_q = (q_values(agent.critics, s, each, norm="after") for each in (a, own))
    gain = own_q.min(0).mean() / abs(own_q.min(0)).mean()
    return 2 * ((q - target) ** 2).mean(), q.min(0), ((own - a) ** 2).sum(1), gain


BETAS = {"actor_beta": 0.4, "critic_beta": 0.3, "discount": 0.9}


def test_td3_awr():
    agent, data = shaken("td3_awr", eta=4.0, **BETAS)
    batch = agent.sample(data)
    metrics, draws = recorded(copy.deepcopy(agent).update, batch, False)
    critic_loss, q, straying, gain = rebrac_terms(agent, batch, next(draws))
    advantage = q - forward(agent.value, array(batch.observations))[:, 0]
    assert_close(metrics["critic_loss"], critic_loss)
    assert_close(metrics["value_loss"], (np.where(advantage > 0, 0.7, 0.3) * advantage**2).mean())
    advantage = np.linspace(-1, 2, 16)
    expected = 0.4 * (np.minimum(np.exp(4 * advantage), 100) * straying).mean() - gain
    assert_close(agent.actor_loss(batch, torch.tensor(advantage).float()), expected)


def test_mobrac():
    agent, data = shaken("mobrac", rollouts=32, model_width=8, penalty=0.0, **BETAS)
    agent.update(agent.sample(data, "rollout"), "rollout")
    batch = agent.with_imagined(agent.sample(data, "critics"))
    following = np.tanh(forward(agent.actor, array(batch.next_observations), norm="after"))
    assert_close(batch.next_actions[8:], following[8:])
    loss, draws = recorded(agent.critic_loss, batch)
    critic_loss, _, straying, gain = rebrac_terms(agent, batch, next(draws))
    assert_close(loss, critic_loss)
    assert_close(agent.actor_loss(batch), 0.4 * straying.mean() - gain)


def test_qam():
    agent, data = shaken("qam", flow_steps=2, tau=1.5, critics=3, pessimism=0.5)
    batch = agent.sample(data)
    loss, draws = recorded(agent.matching_loss, batch.observations)
    s, a, r, s2, discounts, _, complete = arrays(batch)
    sigmas, x0 = (6**0.5, 2**0.5), next(draws)  # at h = ½
    x1 = velocity(agent.actor, s, x0, 0) + 0.5**0.5 * sigmas[0] * next(draws)
    end = x1 + velocity(agent.target_clone, s, x1, 0.5) / 2

    def value(states, x):
        return q_values(agent.target_critics, states, x.clip(-1, 1), norm="after")

    g, expected = -1.5 * slope(lambda x: value(s, x).mean(0), end), 0
    for x, t, sigma in [(x1, 0.5, sigmas[1]), (x0, 0.0, sigmas[0])]:

        def along(y, t=t + 0.5, g=g):
            return ((2 * velocity(agent.target_clone, s, y, t) - y / t) * g).sum(1)

        g = g + slope(along, x) / 2
        tilt = velocity(agent.actor, s, x, t) - velocity(agent.target_clone, s, x, t)
        expected += ((2 * tilt / sigma + sigma * g) ** 2).sum(1).mean()
    assert_close(loss, expected)

    loss, draws = recorded(agent.critic_loss, batch)
    x = next(draws)
    for t in (0, 0.5):
        x = x + velocity(agent.actor, s2, x, t) / 2
    target = r + discounts * (value(s2, x).mean(0) - 0.5 * value(s2, x).std(0))
    q = q_values(agent.critics, s, a[:, 0], norm="after")
    assert_close(loss, (complete * (q - target) ** 2).mean())


def test_rlpd():
    settings = {"critics": 5, "actor_period": 1, "entropy_in_target": True, "discount": 0.9}
    agent, after, (s, a, r, s2, d), metrics, draws = one_update("rlpd", **settings)
    weight = agent.log_entropy_weight.exp().item()
    tried, log_prob = squashed_sample(agent.actor, s2, next(draws))
    pair = q_values(agent.target_critics, s2, tried, norm="before")[next(draws).argsort()[-2:]]
    target = r + 0.9 * (1 - d) * (pair.min(0) - weight * log_prob)
    own, log_prob = squashed_sample(agent.actor, s, next(draws))
    assert_metrics(
        metrics,
        critic_loss=((q_values(agent.critics, s, a, norm="before") - target) ** 2).mean(),
        actor_loss=(weight * log_prob - q_values(after.critics, s, own, norm="before")).mean(),
    )
    assert agent.entropy_loss(torch.tensor(1.0) + 1) == 0  # at an entropy of −½·dim(A)


def test_mbrcsl_keeps_the_best_episode_of_each_start_and_not_the_luckiest_starts():
    agent = shaken("mbrcsl", kept=2, rollouts=4, rollout_length=1, model_width=8)[0]
    agent.episodes[0, :, -2] = torch.tensor([9.0, -5, 8, -3])
    agent.keep_best()
    assert agent.kept_returns.tolist() == [9, -3] == agent.kept[0, :, -2].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", NEWEST)
def test_each_learns_from_a_log_in_its_own_units_with_its_defaults(name):
    """The log steers a point towards 50, with noise. Its rewards are costs."""
    rng, places, pushes = np.random.default_rng(0), [np.linspace(20, 80, 100)], []
    for _ in range(20):
        pushes.append((0.1 * (50 - places[-1]) + rng.normal(0, 2, 100)).clip(-5, 5))
        places.append(places[-1] + pushes[-1])
    seen, pushes = np.transpose(places), np.transpose(pushes)
    log = [
        {"observations": x[:, None], "actions": a[:, None], "rewards": -abs(x[1:] - 50)}
        for x, a in zip(seen, pushes, strict=True)
    ]
    policy, left = offbench.load_policy(offbench.train(name, log, steps=700)), []
    for start in (25.0, 75.0):
        policy.reset()
        place = start
        for _ in range(20):
            place += policy.act([place], -abs(place - 50))[0]
        left.append(abs(place - 50))
    assert max(left) < 12
