"""ADT, GCPC, DTR and LDCQ, against the papers' formulas."""

import copy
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
    forward,
    gelu,
    layer_norm,
    mish,
    one_update,
    q_values,
    recorded,
    relu,
    residual_mlp,
    shaken,
    transformer,
    vp_signal,
)
from support import build, random_rows, rows, trained

from offbench.agent import Transitions
from offbench.run.graph.eager import draw_batch


def step_transformer(model, inputs, a, times):
    """Each step's action, for each of a batch of sequences."""
    kinds = [forward(embed, x) for embed, x in zip(model.embed, [*inputs, a], strict=True)]
    tokens = np.stack(kinds, 2) + array(model.embed_time.weight)[times][:, :, None]
    outputs = [
        transformer(model.transformer, x, np.tri(len(x)))[len(inputs) - 1 :: len(kinds)]
        for x in layer_norm(tokens.reshape(len(a), -1, 8), model.norm)
    ]
    return np.tanh(forward(model.head, np.array(outputs)))


def test_adt_first_fits_iqls_values():
    settings = {"value_width": 8, "expectile": 0.8, "discount": 0.9, "target_rate": 0.1}
    agent, after, (s, a, r, s2, d), metrics, _ = one_update("adt", **settings)
    u = q_values(agent.target_critics, s, a).min(0) - forward(agent.value, s)[:, 0]
    y = r + 0.9 * (1 - d) * forward(agent.value, s2)[:, 0]
    assert_metrics(
        metrics,
        value_loss=(np.where(u > 0, 0.8, 0.2) * u**2).mean(),
        critic_loss=((q_values(agent.critics, s, a) - y) ** 2).sum(0).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


def test_adt_then_clones_by_advantage_with_q_as_the_prompt():
    agent, data = shaken("adt", value_width=8, context=4, beta=6.0, tell_time=True)
    agent.prompt_scale.fill_(2)
    s, a, _, _, times, mask = arrays(batch := draw_batch(agent, data, "policy"))
    q = q_values(agent.critics, s, a).min(0)
    weights = np.minimum(np.exp(6 * (q - forward(agent.value, s)[..., 0])), 100)
    guesses = step_transformer(agent.model, [np.dstack([q / 2, s])], a, times)
    errors = weights * ((guesses - a) ** 2).mean(-1)
    assert_close(agent.action_loss(batch), errors[mask == 1].mean())


def test_adt_acts_with_v_as_the_prompt():
    policy, _ = build("adt", random_rows(), width=8, standardize_observations=False)
    s = np.array([[[1.0, 2, 3], [0, 1, 0], [2, 0, 1]]])
    a = np.array([[policy.units.actions(torch.tensor(policy.act(x))).numpy() for x in s[0]]])
    prompted = np.dstack([forward(policy.agent.value, s), s])
    last = step_transformer(policy.agent.model, [prompted[:, 1:]], a[:, 1:], np.zeros((1, 2), int))
    np.testing.assert_allclose(a[0, -1], last[0, -1], atol=1e-5)


@pytest.mark.parametrize(("name", "heeds"), [("dt", True), ("adt", False), ("dtr", False)])
def test_rewards_seen_while_acting_change_dt_alone(name, heeds):
    def second_action(reward):
        policy, _ = build(name, random_rows(), width=8)
        return [policy.act([1, 2, 3], reward) for _ in range(2)][1]

    assert np.array_equal(second_action(0.0), second_action(5.0)) != heeds


def slots_of(net, past, visible, goal):
    observed = (forward(net.embed_observation, past) + array(net.positions))[visible]
    tokens = np.vstack([array(net.slots), forward(net.embed_goal, goal[None, None]), observed])
    return transformer(net.encoder, tokens, 1, gelu)[:2]


def test_gcpc():
    agent, data = shaken("gcpc", past=3, future=2, heads=1, actor_width=8)
    s, a, _, to_go, times, mask = arrays(batch := agent.sample(data))
    net, goals = agent.trajnet, to_go[:, 2] / (13 - times[:, 2]) / agent.goal_scale.item()
    loss, draws = recorded(agent.coding_loss, batch)
    rates, coins = np.floor(5 * next(draws)) / 5, next(draws)
    real, errors, guesses = mask[:, :3] == 1, [], []
    for i in range(16):
        slots = slots_of(net, s[i, :3], real[i] & (coins[i] >= rates[i]), goals[i])
        decoded = transformer(net.decoder, np.vstack([slots, array(net.masks)]), 1, gelu)[2:]
        errors.append(((forward(net.head, decoded) - s[i]) ** 2).mean(1))
        present = forward(agent.project_present, np.append(s[i, 2], goals[i]))
        summary = forward(agent.project_slots, slots_of(net, s[i, :3], real[i], goals[i]).ravel())
        guesses.append(np.tanh(forward(agent.actor, relu(np.append(present, summary)))))
    assert_close(loss, np.array(errors)[mask == 1].mean())
    assert_close(agent.actor_loss(batch), ((guesses - a[:, 2]) ** 2).mean())


def test_gcpcs_policy_reads_the_past_and_never_the_future_and_leaves_the_encoder_alone():
    agent, data = shaken("gcpc")
    batch, before = agent.sample(data), copy.deepcopy(agent.trajnet)

    def loss_if_moved(time):
        moved = batch.observations + (torch.arange(6) == time).unsqueeze(-1)
        return agent.actor_loss(replace(batch, observations=moved))

    assert loss_if_moved(2) == agent.actor_loss(batch) != loss_if_moved(0)
    agent.update(batch, "policy")
    assert_polyak(before, before, agent.trajnet, 0)


def test_dtr():
    settings = {"batch_size": 64, "context": 4, "discount": 0.9, "target_rate": 0.1}
    agent, after, batch, metrics, draws = one_update("dtr", **settings)
    s, a, r, to_go, times, mask, d = batch
    inputs = [to_go[..., None] / agent.return_scale.item(), s]
    own, averaged = (
        step_transformer(m, inputs, a, times) for m in (agent.model, agent.averaged_model)
    )
    q, errors = q_values(agent.critics, s, a, mish), []
    later = q_values(agent.target_critics, s, averaged, mish)
    for i, last in enumerate(mask.sum(1).astype(int) - 1):
        worth = [*r[i, :last], r[i, last] if d[i, last] else later[:, i, last].min()]
        for t in range(last + int(d[i, last])):
            errors.append(((q[:, i, t] - np.polyval(worth[t:][::-1], 0.9)) ** 2).sum())
    gains, twin = q_values(agent.critics, s, own, mish)[:, mask == 1], int(next(draws) >= 0.5)
    assert d.any() and not mask.all()
    assert_metrics(
        metrics,
        critic_loss=np.mean(errors),
        clone_loss=((own - a)[mask == 1] ** 2).mean(),
        climb_loss=-gains[twin].mean() / abs(gains[1 - twin]).mean(),
    )
    assert_polyak(agent.averaged_model, after.model, after.averaged_model, 0.1)


def test_dtr_with_no_weight_on_q_and_one_target_owes_nothing_to_its_critics():
    def action(eta, discount):
        alone = {"target_return": 1.0, "tries": 1, "width": 8}
        return trained("dtr", random_rows(), 5, eta=eta, discount=discount, **alone).act([1, 2, 3])

    assert np.array_equal(action(0.0, 0.0), action(0.0, 0.99))
    assert not np.array_equal(action(3.0, 0.0), action(3.0, 0.99))


def gaussian(network, x):
    mean, log_std = np.split(forward(network, x), 2, -1)
    return mean, np.exp(log_std.clip(-4, 2))


def surprise(value, mean, std):
    return ((value - mean) ** 2 / (2 * std**2) + np.log(std * (2 * np.pi) ** 0.5)).sum(-1)


def test_ldcq_fits_skills_by_a_vae():
    agent, _, (s, a, _, s3, _, mask, _, path), metrics, draws = one_update("ldcq", horizon=3)
    skills = agent.skills
    mean, std = gaussian(skills.encoder, (np.dstack([path, a]) * mask[..., None]).reshape(16, -1))
    z, (prior_mean, prior_std) = mean + std * next(draws), gaussian(skills.prior, s)
    played = gaussian(skills.decoder, np.dstack([path, np.repeat(z[:, None], 3, 1)]))
    kl = np.log(prior_std / std) + (std**2 + (mean - prior_mean) ** 2) / (2 * prior_std**2) - 0.5
    assert_metrics(
        metrics,
        action_loss=(surprise(a, *played) * mask).mean(),
        end_loss=surprise(s3 - s, *gaussian(skills.predictor, np.hstack([s, z]))).mean(),
        kl=kl.sum(1).mean(),
    )


def test_ldcqs_diffusion_predicts_the_clean_skill():
    agent, data = shaken("ldcq", prior_width=8)
    batch, z = draw_batch(agent, data, "prior"), torch.rand(16, 4)
    agent.logged_skills = lambda _: z
    loss, draws = recorded(agent.prior_loss, batch)
    noise, k, z = next(draws), next(draws), array(z)
    bar = vp_signal(5)[k, None]
    noisy = bar**0.5 * z + (1 - bar) ** 0.5 * noise / 3  # as skills are in thirds of a deviation
    guess = residual_mlp(agent.denoiser, noisy, np.column_stack([array(batch.observations), k / 5]))
    assert_close(loss, (np.minimum(bar / (1 - bar), 5) * (guess - z) ** 2).mean())


def test_ldcq_backs_up_a_whole_skill_by_the_other_twins_best_candidate():
    log = rows([0, 1, 2, 3], [1, 2, 4, 8], terminals=[0, 0, 0, 1])
    raw = {"standardize_observations": False, "reward_normalization": "none"}
    agent, data = shaken("ldcq", log, horizon=2, discount=0.5, stored=32, **raw)
    agent.update(draw_batch(agent, data, "store"), "store")
    stored: Transitions = agent.store.sample(64)
    s, skills, r, s2, _ = arrays(stored)
    starts, skills = s[:, 0].astype(int), skills.reshape(64, 9, 4).transpose(1, 0, 2)
    assert r.tolist() == np.array([2, 4, 8, 8])[starts].tolist()
    values = q_values(agent.target_critics, s2, skills[1:], norm="after")
    onward = np.array([values.min(0)[values[1 - twin].argmax(0), range(64)] for twin in (0, 1)])
    y = r + np.where(starts < 2, 0.25, 0) * onward
    q = q_values(agent.critics, s, skills[0], norm="after")
    assert_close(agent.critic_loss(stored), ((q - y) ** 2).sum(0).mean())


def test_ldcqs_diffusion_avoids_the_gap_between_two_skills_and_a_gaussian_prior_does_not():
    choices = np.resize([-0.8, 0.8], (200, 1))
    log = rows(np.zeros(200), np.ones(200), terminals=np.ones(200), actions=choices)
    small = {"horizon": 1, "skill_size": 1, "width": 16, "prior_width": 16, "stored": 8}
    stages = {"skill_share": 0.49, "prior_share": 0.49, "skill_learning_rate": 0.01}
    stages |= {"diffusion_steps": 10, "prior_learning_rate": 0.02}
    agent, s = trained("ldcq", log, 600, **small, **stages).agent, torch.zeros(1000, 1)
    diffused = array(agent.skill_mean + 3 * agent.skill_std * agent.proposals(s, 1)[0])
    drawn = np.random.default_rng(0).normal(*gaussian(agent.skills.prior, array(s)))
    near_middle = [
        (abs(z - agent.skill_mean.item()) < agent.skill_std.item() / 2).mean()
        for z in (diffused, drawn)
    ]
    assert near_middle[0] < 0.1 and near_middle[1] > 0.3
