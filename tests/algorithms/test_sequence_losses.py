"""Cloning and the sequence models, against the papers' formulas."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from formulas import (
    array,
    assert_metrics,
    cross_entropy,
    forward,
    gaussian_log_prob,
    gelu,
    layer_norm,
    logsumexp,
    one_update,
    sinusoids,
    transformer,
)
from support import build, random_rows, rows


@pytest.mark.parametrize("discrete", [False, True])
def test_bc(discrete):
    agent, _, (s, a), metrics, _ = one_update("bc", discrete)
    output = forward(agent.actor, s)
    loss = cross_entropy(output, a) if discrete else (np.tanh(output) - a) ** 2
    assert_metrics(metrics, actor_loss=loss.mean())


@pytest.mark.parametrize("discrete", [False, True])
def test_dt(discrete):
    agent, _, batch, metrics, _ = one_update("dt", discrete, return_scale=7, context=5)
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
        output = forward(model.head, transformer(model.transformer, x, np.tri(len(x))))[1::3]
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


def test_rvs():
    agent, _, (s, a, _, to_go, times, _), metrics, _ = one_update("rvs")
    info = agent.info  # episodes have 7 or 13 steps
    outcomes = to_go / (13 - times) * 13 / max(-info.return_min, info.return_max)
    inputs = np.hstack([s[:, 0], outcomes])
    assert_metrics(metrics, actor_loss=-gaussian_log_prob(agent.actor, inputs, a[:, 0]).mean())


def test_rvs_asks_for_the_same_reward_per_step_all_through_an_episode():
    policy, _ = build("rvs", rows([0, 1, 2, 3], [2, 2, 2, 2]), target_return=4)
    asked = []
    policy.agent.actor.network.register_forward_pre_hook(lambda _, x: asked.append(x[0][0, -1]))
    for reward in (0.0, 3.0):
        policy.act([0], reward)
    assert asked == [0.5, 0.5]


@pytest.mark.parametrize("blur", [0.0, 1.5])
def test_tt(blur):
    settings = {"blur": blur, "bins": 4, "context": 3, "heads": 1, "action_weight": 3}
    agent, _, (s, a, r, to_go, _, mask), metrics, _ = one_update("tt", **settings)
    model, edges = agent.model, array(agent.quantiles.edges)
    later = (to_go.astype(np.float32) - r.astype(np.float32))[..., None]
    numbers = np.concatenate([s, a, r[..., None], later], -1)
    total, count = 0, 0
    assert not mask.all()
    for window, real in zip(numbers, mask.sum(1).astype(int), strict=True):
        tokens = (window[:real, :, None] >= edges[:, 1:-1]).sum(-1).ravel()
        slots = np.arange(len(tokens)) % 7
        x = array(model.embed_token.weight)[4 * slots + np.where(slots == 6, 0, tokens)]
        x = x + array(model.embed_position)[: len(x)]
        outputs = transformer(model.transformer, x, np.tri(len(x)), gelu)
        for before, token, slot in zip(outputs, tokens[1:], slots[1:], strict=False):
            logits = before @ array(model.heads)[slot]
            near = np.exp(-((np.arange(4) - token) ** 2) / 4.5) if blur else np.eye(4)[token]
            surprise = logsumexp(logits, 0) - np.average(logits, weights=near)
            total += (3 if slot in (3, 4) else 1) * surprise
            count += 1
    assert_metrics(metrics, token_loss=total / count)


def test_on_a_log_that_mostly_rests_tt_spends_its_bins_and_batches_on_the_rest():
    log = rows(
        np.append(np.linspace(-1, 1, 200), np.ones(800)), timeouts=np.arange(1000) % 50 == 49
    )

    def shares(**settings):
        policy, data = build("tt", log, bins=10, standardize_observations=False, **settings)
        drawn = torch.cat([policy.agent.sample(data).observations[:, 0] for _ in range(20)])
        return [(x < 0.8).float().mean() for x in (policy.agent.quantiles.means[0], drawn)]

    assert shares(evenness=0.0, oversampling=1) == pytest.approx([0.2, 0.18], abs=0.05)
    assert shares() == pytest.approx([0.9, 0.9], abs=0.05)


def test_tt_predicts_the_same_from_its_cache_as_from_the_whole_sequence():
    model = build("tt", random_rows(), context=3)[0].agent.model
    tokens, cache = torch.randint(32, (5, 3, 7)), {}
    whole = model(tokens).flatten(1, 2)
    for length in (3, 4, 5, 9, 20):
        cached = model.next_logits(tokens.flatten(1)[:, :length], cache)
        torch.testing.assert_close(cached, whole[:, length])


@pytest.mark.parametrize(("horizon", "best"), [(1, [0, 1]), (2, [1, 0]), (3, [1, 0])])
def test_tt_plans_each_episode_as_far_as_its_horizon(horizon, best):
    """From 0 or 1, the like action pays 1 and leads to 2; the other leads to 3, which pays 3."""
    settings = {"bins": 4, "beam": 32, "branches": 1, "horizon": horizon, "action_cutoff": 0}
    agent = build("tt", rows([0, 1], [0, 1]), **settings)[0].agent
    agent.quantiles.means.copy_(torch.arange(4.0))

    def world(tokens, cache):
        slot = tokens.shape[1] % 4
        if slot == 1:
            return torch.tensor([0, 0, -99.0, -99.0]).expand(len(tokens), 4)
        place, action = tokens[:, -(slot or 4)], tokens[:, 1 - (slot or 4)]
        outcome = {
            2: torch.where(place < 2, (place == action).long(), 3 * (place == 3)),
            3: 0 * place,
            0: torch.where((place < 2) & (place != action), 3, 2),
        }[slot]
        return 99.0 * torch.nn.functional.one_hot(outcome, 4)

    agent.model.next_logits = world
    assert agent.beam_search(torch.tensor([[0], [1]])).flatten().tolist() == best


def test_tt_drops_the_least_likely_actions_and_samples_the_rest_in_proportion():
    agent = build("tt", random_rows(), action_cutoff=0.35)[0].agent
    logits = torch.tensor([0.3, 0.1, 0.4, 0.2]).log().expand(20_000, 4)
    shares = agent.sample_action_token(logits).bincount(minlength=4) / 20_000
    assert shares.tolist() == pytest.approx([3 / 7, 0, 4 / 7, 0], abs=0.01)


def test_mtm():
    agent, _, batch, metrics, draws = one_update("mtm", context=3, heads=1)
    s, a, r, to_go, times, mask = batch
    model, shares = agent.model, np.array([0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1])[next(draws)]
    kept, coin, step = next(draws) < shares, next(draws), next(draws)
    cut = 3 * step + np.digitize(coin, [0.2, 0.3])
    visible = kept & (np.arange(9).reshape(3, 3) < cut) & (mask[..., None] == 1)
    rates = ((to_go - r) / (13 - times) - agent.rate_mean.item()) / agent.rate_std.item()
    time_codes, errors = sinusoids(np.arange(3), 8)[:, None] / 2, []
    for *values, shown, real in zip(s, rates[..., None], a, visible, mask, strict=True):
        x = np.stack([forward(*pair) for pair in zip(model.embed, values, strict=True)], 1)
        x = (x + time_codes + array(model.encoder_kinds))[shown]  # the hidden are left out
        filled = np.tile(array(model.gaps), (3, 1, 1))
        filled[shown] = transformer(model.encoder, x, 1, gelu) if len(x) else x
        x = (filled + time_codes + array(model.decoder_kinds)).reshape(9, 8)
        x = transformer(model.decoder, x, 1, gelu)
        guesses = [forward(head, x[kind::3], gelu) for kind, head in enumerate(model.heads)]
        errors.append([((g - v) ** 2).mean(1) @ real for g, v in zip(guesses, values, strict=True)])
    observation, rate, action = np.sum(errors, 0) / mask.sum()
    assert_metrics(metrics, observation_loss=observation, return_loss=rate, action_loss=action)


def test_mtm_acts_from_the_past_and_the_present_observation():
    plain = {"standardize_observations": False, "raise_target": False}
    policy, _ = build("mtm", rows([-1, 0, 1]), context=2, **plain)
    seen = []
    policy.agent.model.register_forward_pre_hook(lambda _, x: seen.append(copy.deepcopy(x)))
    actions = [policy.act([s]) for s in (5, 6, 7)]
    (_, first_mask), ((observations, _, played), mask) = seen[0], seen[2]
    assert first_mask.flatten().tolist() == [1, 1, 0, 0, 0, 0]
    assert mask.flatten().tolist() == [1, 1, 1, 1, 1, 0]
    assert observations.flatten().tolist() == [6, 7]
    assert played[0, 0].item() == pytest.approx(actions[1].item(), abs=1e-6)


@pytest.mark.parametrize(("expected", "asked"), [(5.0, 5.0), (-5.0, 1.0)])
def test_mtm_never_asks_for_less_than_it_expects(expected, asked):
    policy, _ = build("mtm", rows([-1, 0, 1], [1, 1, 1]), context=1)
    agent, rates = policy.agent, []
    guess = (expected - agent.rate_mean) / agent.rate_std

    def rebuild(observations, rate, actions, visible):
        rates.append((rate.item(), bool(visible[0, 0, 1])))
        return None, (observations, guess.expand(1, 1, 1), actions)

    agent.rebuild = rebuild
    policy.act([0])
    assert not rates[0][1] and rates[1] == (pytest.approx(asked), True)
