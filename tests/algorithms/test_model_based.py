"""The dynamics ensemble, the methods that learn in it, and its reuse."""

import copy
from pathlib import Path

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
    logsumexp,
    members,
    q_values,
    recorded,
    residual_mlp,
    shaken,
    squashed_sample,
    swish,
    vp_signal,
)
from support import build, random_rows, trained, weights

import offbench
from offbench import OffbenchError
from offbench.agent import Step
from offbench.run.graph.eager import draw_batch

TINY = {"model_width": 8, "rollouts": 8, "rollout_length": 3}
USUAL = TINY | {"real_share": 0.25, "discount": 0.9, "target_rate": 0.1}


def softplus(x):
    return np.log1p(np.exp(x))


def predicted(model, s, a):
    """Each member's standardised mean, log-variance and logit of an end."""
    x = (np.hstack([s, a]) - array(model.input_mean)) / array(model.input_std)
    mean, raw, logit = np.split(members(model.networks, x, swish), [4, 8], -1)
    upper, lower = array(model.upper), array(model.lower)
    return mean, lower + softplus(upper - softplus(upper - raw) - lower), logit[..., 0]


def with_rollouts(name, **settings):
    agent, data = shaken(name, **USUAL | settings)
    agent.update(draw_batch(agent, data, "rollout"), "rollout")
    return agent, data


def test_the_model_is_fitted_by_likelihood_and_not_to_its_held_out_rows():
    agent, data = shaken("mopo", batch_size=256, **TINY)
    model, fitting = copy.deepcopy(agent.dynamics), agent.dynamics.draw(data)
    s, a, r, s2, d, held_out = arrays(fitting)
    mean, log_variance, logit = predicted(model, s, a)
    y = (np.column_stack([s2 - s, r]) - array(model.output_mean)) / array(model.output_std)
    losses = ((mean - y) ** 2 / np.exp(log_variance) + log_variance).mean(-1)
    losses -= np.log(np.where(d, 1, np.exp(-logit)) / (1 + np.exp(-logit)))
    bounds = 0.01 * array(model.upper - model.lower).sum()
    assert 0 < held_out.sum() < 32
    loss = agent.dynamics.fit(fitting)["model_loss"]
    assert_close(loss, losses[:, held_out == 0].sum() / 256 + bounds)
    assert_close(agent.dynamics.held_out_errors, ((mean - y) ** 2).mean(-1) @ held_out)


def test_a_step_is_drawn_from_a_random_elite_and_gives_every_members_spread():
    agent, data = shaken("mopo", elites=2, **TINY)
    model, batch = agent.dynamics, data.pairs(16)
    model.held_out_errors.copy_(torch.tensor([3.0, 2.0, 4.0, 1.0]))
    (step, spreads, _), draws = recorded(model.step, batch.observations, batch.actions)
    s, a = arrays(batch)
    mean, log_variance, _ = predicted(model, s, a)
    chosen, std = (np.array([3, 1])[next(draws)], range(16)), np.exp(log_variance / 2)
    outcome = (mean[chosen] + std[chosen] * next(draws)) * array(model.output_std)
    outcome += array(model.output_mean)
    assert_close(step.next_observations, s + outcome[:, :3])
    assert_close(step.rewards, outcome[:, 3])
    assert_close(spreads, std * array(model.output_std))


def test_a_rollout_keeps_the_step_that_terminates_and_none_after_it_or_far_from_the_data():
    model = shaken("mopo", **TINY)[0].dynamics
    model.termination_rule = lambda following: torch.tensor([0.0, 1.0, 0.0])
    starts = torch.tensor([[0.0], [0.0], [1e6]]).expand(3, 3)
    steps = list(model.rollouts(starts, lambda s: s[:, :2].tanh(), 3))
    assert [step.valid.tolist() for step in steps] == [[1, 1, 0], [1, 0, 0], [1, 0, 0]]
    assert steps[-1].transitions.terminals[0] == 0


@pytest.mark.parametrize(("name", "penalty"), [("mopo", 0.5), ("combo", 0), ("mobile", 0)])
def test_only_mopo_lowers_the_rewards_that_it_stores(name, penalty):
    agent, data = shaken(name, **TINY | {"rollout_length": 1})
    starts = draw_batch(agent, data, "rollout")
    torch.manual_seed(1)
    step, spreads, _ = agent.dynamics.step(starts, agent.policy(starts).sample()[0])
    noise = torch.tensor(np.linalg.norm(array(spreads), axis=-1).max(0))
    torch.manual_seed(1)
    agent.update(starts, "rollout")
    assert noise.min() > 0.1
    assert_close(agent.imagined.rewards[:8], array(step.rewards - penalty * noise))


def test_a_batch_is_its_share_of_logged_rows_and_then_imagined_ones():
    agent, data = with_rollouts("mopo")
    logged = draw_batch(agent, data, "policy")
    batch = agent.imagined.after(logged)
    assert len(batch.rewards) == 16 and torch.equal(batch.rewards[:4], logged.rewards)
    assert torch.isin(batch.rewards[4:], agent.imagined.rewards[: agent.imagined.added]).all()


@pytest.mark.parametrize("name", ["mopo", "combo", "mobile"])
def test_losses(name):
    settings = {"combo": {"sampled_actions": 2}, "mobile": {"draws": 2, "target_floor": -0.5}}
    after, data = with_rollouts(name, **settings.get(name, {}))
    batch = data.transitions(16)
    after.imagined.after = lambda _: batch
    agent = copy.deepcopy(after)
    metrics, draws = recorded(after.update, None, "policy")
    (s, a, r, s2, d), alpha = arrays(batch), np.exp(agent.log_entropy_weight.item())

    if name == "mobile":
        model, elites = agent.dynamics, array(agent.dynamics.best_members())
        mean, log_variance, _ = (out[elites] for out in predicted(model, s[4:], a[4:]))
        change = (mean + np.exp(log_variance / 2) * next(draws)) * array(model.output_std)
        futures = s[4:] + (change + array(model.output_mean))[..., :3]
        own, _ = squashed_sample(agent.actor, futures, next(draws))
        values = q_values(agent.target_critics, futures, own).min(0)
        r = r - 0.5 * np.pad(values.mean(0).std(0, ddof=1), (4, 0))
    a2, log_prob = squashed_sample(agent.actor, s2, next(draws))
    next_value = q_values(agent.target_critics, s2, a2).min(0) - (name == "mopo") * alpha * log_prob
    y = np.maximum(r + 0.9 * (1 - d) * next_value, -0.5 if name == "mobile" else -np.inf)
    q = q_values(agent.critics, s, a)
    critic_loss = ((q - y) ** 2).mean(1).sum()
    if name == "combo":
        likely, log_prob = squashed_sample(agent.actor, np.stack([s, s2]), next(draws))
        terms = [
            q_values(agent.critics, s, likely.reshape(4, 16, 2)) - log_prob.reshape(4, 16),
            q_values(agent.critics, s, 2 * next(draws) - 1) - np.log(1 / 4),
        ]
        critic_loss += 0.5 * (logsumexp(np.hstack(terms), 1).mean(1) - q[:, :4].mean(1)).sum()

    own, log_prob = squashed_sample(agent.actor, s, next(draws))
    weight = min(alpha, 1) if name == "mobile" else alpha
    actor_loss = (weight * log_prob - q_values(after.critics, s, own).min(0)).mean()
    found = {key: value.item() for key, value in metrics.items()}
    assert_metrics(found, critic_loss=critic_loss, actor_loss=actor_loss)
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)
    assert (after.log_entropy_weight > agent.log_entropy_weight) == (-log_prob.mean() < -2)


def test_mobile_forgives_noise_that_all_members_share_and_any_error_that_changes_no_value():
    def doubt(draws, alike=False, flat=False):
        agent, data = shaken("mobile", draws=draws, **TINY)
        with torch.no_grad():
            for parameter in agent.dynamics.networks.parameters() if alike else ():
                parameter[1:] = parameter[0]
            agent.target_critics.ensemble.layers[-1].weight.mul_(not flat)
        batch = data.pairs(16)
        return agent.inconsistency(batch.observations, batch.actions).mean()

    assert doubt(2000, alike=True) < min(doubt(2, alike=True) / 20, doubt(2000) / 3)
    assert doubt(2, flat=True) < 1e-7


def test_mbrcsl_clones_by_diffusion():
    agent, data = shaken("mbrcsl", kept=2, **TINY)
    loss, draws = recorded(agent.clone_loss, batch := data.pairs(16))
    (s, a), noise, k = arrays(batch), next(draws), next(draws)
    bar = vp_signal(5)[k, None]
    noisy = bar**0.5 * a + (1 - bar) ** 0.5 * noise
    guess = residual_mlp(agent.clone, noisy, np.column_stack([s, k / 5]))
    assert_close(loss, ((guess - noise) ** 2).mean())


def test_mbrcsl_fits_the_best_episodes_of_all_rounds_and_counts_down_from_the_very_best():
    sizes = TINY | {"kept": 2, "rollouts": 3, "rollout_length": 2}
    agent, _ = shaken("mbrcsl", by_start=False, **sizes)
    for rewards in ([[1, 5, 0], [1, 3, 0]], [[0, 1, 4], [1, 0, 0]]):
        agent.episodes.normal_()
        agent.episodes[..., -2] = torch.tensor(rewards)
        agent.episodes[..., -1] = torch.tensor([[1, 1, 1], [1, 1, 0]])
        agent.keep_best()
    assert agent.kept[..., -2].tolist() == [[8, 4], [3, 0]]

    loss, draws = recorded(agent.actor_loss)
    rows = array(agent.kept).reshape(4, -1)[[pick for pick in next(draws) if pick != 3]]
    guess = forward(agent.actor, np.column_stack([rows[:, :3], rows[:, 5] / 8]))
    assert_close(loss, ((guess - rows[:, 3:5]) ** 2).mean())

    raw = {"by_start": False, "reward_normalization": "none"}
    policy, _ = build("mbrcsl", random_rows(), kept=2, **raw, **TINY)
    policy.agent.kept_returns.copy_(agent.kept_returns)
    asked = []
    policy.agent.actor.register_forward_pre_hook(lambda _, x: asked.append(x[0][0, -1].item()))
    policy.act([0, 0, 0]), policy.act([0, 0, 0], 5.0)
    assert asked == [8, 3]


def test_by_start_mbrcsl_keeps_each_starts_best_and_asks_for_that_of_the_nearest():
    sizes = TINY | {"kept": 2, "rollouts": 4, "rollout_length": 1}
    agent, _ = shaken("mbrcsl", by_start=True, **sizes)
    for rewards in ([9.0, 1.0, 8.0, 2.0], [7.0, 0.0, 6.0, 3.0]):  # the two starts take turns
        agent.episodes[0, :, -2] = torch.tensor(rewards)
        agent.keep_best()
    assert agent.kept[0, :, -2].tolist() == [9, 3]

    agent.starts.copy_(torch.tensor([[0.0, 0, 0], [5, 5, 5]]))
    seen, zeros, memory = torch.tensor([[4.0, 4, 4], [1, 1, 1]]), torch.zeros(2), {}
    agent.act(Step(observations=seen, rewards=zeros, timesteps=zeros.long()), memory)
    assert memory["to_go"].tolist() == [3, 9]


def test_the_model_learns_a_simple_rule_and_where_episodes_end():
    rng = np.random.default_rng(0)
    s, a = rng.uniform(-1, 1, (2, 2000, 1))
    log = {"observations": s, "actions": a, "rewards": (s * a)[:, 0], "next_observations": s + a}
    log |= {"terminals": s[:, 0] > 0.5, "timeouts": s[:, 0] <= 0.5}
    raw = {"standardize_observations": False, "reward_normalization": "none"}
    small = {"model_share": 0.999, "model_width": 32, "model_depth": 2, "model_learning_rate": 0.02}
    model = trained("mopo", log, 400, **raw, **small).agent.dynamics
    step = model.step(torch.tensor([[-0.5], [0.9]]), torch.tensor([[0.8], [0.5]])).transitions
    assert step.next_observations[:, 0].tolist() == pytest.approx([0.3, 1.4], abs=0.1)
    assert step.rewards.tolist() == pytest.approx([-0.4, 0.45], abs=0.1)
    assert step.terminals.tolist() == [0, 1]


def fitted_model(run):
    return {k: v for k, v in weights(run).items() if k.startswith("agent.dynamics.")}


def test_another_method_reuses_a_fitted_model_and_spends_no_update_on_it():
    first = offbench.train("mopo", random_rows(), steps=20, out="first", **TINY)
    second = offbench.train("combo", random_rows(), steps=5, seed=1, reuse="first", **TINY)
    assert fitted_model(first) and fitted_model(first).keys() == fitted_model(second).keys()
    assert all(torch.equal(v, fitted_model(second)[k]) for k, v in fitted_model(first).items())
    assert "model_loss" not in (second.folder / "metrics.csv").read_text()
    assert second.record.data_tools.parent_hash and "--reuse RUN" in second.record.command

    offbench.train("mopo", random_rows(), steps=20, seed=2, out="other", **TINY)
    with pytest.raises(OffbenchError, match="parent_hash|data tools"):
        offbench.train(
            "combo", random_rows(), steps=5, seed=1, reuse="other", out=second.folder, **TINY
        )


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("iql", {}, "iql fits no model"),
        ("mopo", {"reuse": "nowhere"}, "nowhere is not the folder of a run"),
        ("mopo", {"reuse": "plain"}, "plain has no dynamics"),
        ("mopo", {"dataset": random_rows(seed=1)}, "trained on other data"),
        ("mopo", {"model_width": 9}, "has other sizes"),
        ("mopo", {"reward_scale": 2.0}, "scaled its observations or rewards differently"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(name, changes, message):
    offbench.train("mopo", random_rows(), steps=5, out="first", **TINY)
    offbench.train("iql", random_rows(), steps=1, out="plain")
    keywords = {"dataset": random_rows(), "reuse": "first", **(TINY if name == "mopo" else {})}
    with pytest.raises(OffbenchError, match=message):
        offbench.train(name, steps=5, out="second", **keywords | changes)
    assert not Path("second").exists()
