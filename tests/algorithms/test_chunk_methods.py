"""IFQL, QC and QC-FQL: their losses against NumPy, and what tells each from its siblings."""

import numpy as np
import pytest
import torch
from formulas import (
    assert_metrics,
    assert_polyak,
    flow_errors,
    forward,
    one_update,
    q_values,
    velocity,
)
from support import build, random_rows, same_weights, trained

from offbench import OffbenchError
from offbench.agent import Step
from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings as configs
from offbench.nn import play_chunks

SETTINGS = {"flow_steps": 2, "discount": 0.9, "target_rate": 0.1}


def flowed(flow, s, z):
    half = z + velocity(flow, s, z, 0.0) / 2
    return (half + velocity(flow, s, half, 0.5) / 2).clip(-1, 1)


def q_of(critics, s, a):
    return q_values(critics, s, a, norm="after")


def test_ifql():
    settings = SETTINGS | {"expectile": 0.8}
    agent, after, (s, a, r, s2, d), metrics, draws = one_update("ifql", **settings)
    v, v2 = (forward(agent.value, x, norm="after")[:, 0] for x in (s, s2))
    u = q_of(agent.target_critics, s, a).min(0) - v
    assert_metrics(
        metrics,
        value_loss=(np.where(u > 0, 0.8, 0.2) * u**2).mean(),
        critic_loss=((q_of(agent.critics, s, a) - r - 0.9 * (1 - d) * v2) ** 2).sum(0).mean(),
        flow_loss=flow_errors(agent.flow, s, a, next(draws), next(draws)).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


def test_ifql_plays_the_candidate_that_the_lower_critic_likes_best():
    agent = build("ifql", random_rows(), width=8, candidates=6, flow_steps=2)[0].agent
    s = torch.randn(20, 3)
    torch.manual_seed(1)
    candidates = flowed(agent.flow, s.numpy(), torch.randn(6, 20, 2).numpy())
    best = q_of(agent.critics, s.numpy(), candidates).min(0).argmax(0)
    torch.manual_seed(1)
    played = agent.act(Step(observations=s, rewards=s[:, 0], timesteps=s[:, 0]), {})
    np.testing.assert_allclose(played, candidates[best, range(20)], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "policy", "blind"),
    [("ifql", "flow", True), ("qc", "flow", True), ("qc_fql", "actor", False)],
)
def test_only_a_one_step_policy_is_moved_by_rewards(name, policy, blind):
    log = random_rows()
    first, second = (
        getattr(trained(name, log | {"rewards": r}, 3, width=8, batch_size=8).agent, policy)
        for r in (log["rewards"], -log["rewards"])
    )
    assert same_weights(first.state_dict(), second.state_dict()) == blind


def test_qc():
    settings = SETTINGS | {"chunk": 4, "candidates": 3, "batch_size": 64}
    agent, after, batch, metrics, draws = one_update("qc", **settings)
    s, a, r, s2, discounts, mask, complete = batch
    assert 0 < complete.mean() < 1 and 0 < mask.mean() < 1
    a, proposals = a.reshape(64, 8), flowed(agent.flow, s2, next(draws))
    best = proposals[q_of(agent.critics, s2, proposals).mean(0).argmax(0), range(64)]
    y = r + discounts * q_of(agent.target_critics, s2, best).mean(0)
    errors = flow_errors(agent.flow, s, a, next(draws), next(draws))
    assert_metrics(
        metrics,
        critic_loss=(complete * (q_of(agent.critics, s, a) - y) ** 2).mean(),
        flow_loss=(mask.repeat(2, 1) * errors).mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


@pytest.mark.parametrize("cautious", [False, True])
def test_qc_fql(cautious):
    settings = SETTINGS | {"chunk": 4, "batch_size": 64}
    settings |= {"normalize_q": cautious, "pessimistic": cautious}
    agent, after, batch, metrics, draws = one_update("qc_fql", **settings)
    s, a, r, s2, discounts, mask, complete = batch
    a, a2 = a.reshape(64, 8), forward(agent.actor, np.hstack([s2, next(draws)])).clip(-1, 1)
    next_q = q_of(agent.target_critics, s2, a2)
    y = r + discounts * (next_q.min(0) if cautious else next_q.mean(0))
    errors, z = flow_errors(agent.flow, s, a, next(draws), next(draws)), next(draws)
    own = forward(agent.actor, np.hstack([s, z]))
    q = q_of(agent.critics, s, own.clip(-1, 1)).mean(0)
    assert_metrics(
        metrics,
        critic_loss=(complete * (q_of(agent.critics, s, a) - y) ** 2).mean(),
        flow_loss=(mask.repeat(2, 1) * errors).mean(),
        distill_loss=((own - flowed(agent.flow, s, z)) ** 2).mean(),
        q_loss=-q.mean() / (abs(q).mean() if cautious else 1),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


@pytest.mark.parametrize("name", ["qc", "qc_fql"])
def test_a_chunk_longer_than_every_episode_is_refused(name):
    """Its critic would never be trained."""
    with pytest.raises(OffbenchError, match="lower --chunk to 13"):
        build(name, random_rows(), chunk=14)


def test_a_chunk_is_played_to_its_end_whatever_is_seen_meanwhile():
    def plan(observations):
        return observations + torch.arange(6.0)

    memory, played = {}, []
    for time in range(5):
        now = torch.tensor([time])
        step = Step(observations=100.0 * now[:, None], rewards=now, timesteps=now)
        played += play_chunks(plan, 3, step, memory).tolist()
    assert played == [[0, 1], [2, 3], [4, 5], [300, 301], [302, 303]]


@pytest.mark.parametrize(
    ("name", "settings", "tails", "values"),
    [
        ("qc", {"chunk": 2, "candidates": 1}, [[-1.0], [1.0]], [0, 1]),
        ("qc_fql", {"chunk": 2}, [[-1.0], [1.0]], [0, 1]),
        ("fql", {"n_steps": 2}, [[]], [0.5]),
    ],
)
def test_a_chunks_value_knows_the_second_action_and_a_two_step_return_averages_over_it(
    name, settings, tails, values
):
    """Two steps, which pay 1 only if the second action is 1. It is in half of the episodes."""
    log = {
        "observations": np.resize(np.float32([0, 1]), (40, 1)),
        "actions": np.resize(np.float32([0, -1, 0, 1]), (40, 1)),
        "rewards": np.resize(np.float32([0, 0, 0, 1]), 40),
        "terminals": np.resize([False, True], 40),
    }
    settings = settings | {"discount": 1.0, "reward_normalization": "none", "flow_steps": 1}
    policy = trained(name, log, 80, width=16, depth=1, critic_learning_rate=0.01, **settings)
    start = policy.units.observations(torch.zeros(1, 1))
    found = policy.agent.critics(start, torch.tensor([[0.0, *tail] for tail in tails])).mean(0)
    assert found.tolist() == pytest.approx(values, abs=0.15)


@pytest.mark.parametrize("prefix", ["ogbench", "remade"])
@pytest.mark.parametrize(
    ("name", "family", "expected"),
    [
        ("iql", "cube-single-play", {"beta": 1, "expectile": 0.9, "depth": 4, "layer_norm": True}),
        ("iql", "puzzle-3x3-play", {"beta": 10}),
        ("rebrac", "cube-double-play", {"actor_beta": 0.1, "critic_beta": 0, "width": 512}),
        ("rebrac", "scene-play", {"critic_beta": 0.01, "actor_learning_rate": 3e-4}),
        ("fql", "cube-single-play", {"alpha": 300, "normalize_q": False}),
        ("fql", "puzzle-3x3-play", {"alpha": 1000}),
        ("fql", "puzzle-3x3-play-sparse", {"alpha": 100}),
        ("fql", "antmaze-giant-navigate", {"alpha": 10, "discount": 0.995, "pessimistic": True}),
        ("ifql", "scene-play", {"candidates": 32, "expectile": 0.9}),
        ("qc", "scene-play", {"candidates": 32, "chunk": 5}),
        ("qc", "puzzle-3x3-play-sparse", {"candidates": 64}),
        ("qc_fql", "puzzle-3x3-play-sparse", {"alpha": 300, "normalize_q": False}),
        ("qc_fql", "cube-triple-play", {"alpha": 100}),
    ],
)
def test_paper_has_ogbenchs_single_task_settings(name, family, expected, prefix):
    preset = find_algorithm(name).agent_class.presets["paper"]
    changes = preset.for_data("unknown", None, f"{prefix}/{family}-singletask-task2-v0")
    config, steps = configs.resolve(preset, changes, {})
    usual = {"batch_size": 256, "reward_normalization": "none", "standardize_observations": False}
    assert steps == 1_000_000 and vars(config).items() >= (usual | expected).items()
    assert preset.for_data("unknown", None, f"{prefix}/{family}-v0") == preset.for_data("unknown")
