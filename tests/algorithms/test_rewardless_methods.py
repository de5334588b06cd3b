"""ReCOIL, RbSL and PLDM, which need no rewards, against the papers' formulas."""

import copy

import gymnasium as gym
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
    gaussian_log_prob,
    layer_norm,
    one_update,
    q_values,
    recorded,
    shaken,
)
from support import build, log_for, random_rows, rows, same_weights, trained, weights

import offbench
from offbench import OffbenchError
from offbench.agent import Step


def test_recoil():
    settings = {"batch_size": 64, "discount": 0.9, "temperature": 0.1, "target_rate": 0.1}
    agent, after, (s, a, _, s2, d, s_e, a_e), metrics, _ = one_update("recoil", **settings)
    advantage = q_values(agent.target_critics, s, a).min(0) - forward(agent.value, s)[:, 0]
    z = np.minimum(advantage / 0.1, 7)
    y = -2 + 0.9 * ((1 - d) * forward(agent.value, s2)[:, 0] - 20 * d)
    errors = q_values(agent.critics, s_e, a_e) - 20, q_values(agent.critics, s, a) - y
    weighted = np.minimum(np.exp(3 * advantage), 100) * gaussian_log_prob(agent.actor, s, a)
    assert d.any()
    assert_metrics(
        metrics,
        value_loss=((np.exp(z) - z - 1) / np.exp(max(z.max(), -1))).mean(),
        critic_loss=sum((error**2).mean(1).sum() / 2 for error in errors),
        actor_loss=-weighted.mean(),
    )
    assert_polyak(agent.target_critics, after.critics, after.target_critics, 0.1)


def test_recoil_takes_the_demonstrations_or_else_the_best_episode():
    def shown(**tools):
        log = rows([1, 2, 3, 4], [0, 0, 1, 1], terminals=[0, 1, 0, 1])
        policy, data = build("recoil", log, standardize_observations=False, **tools)
        return [set(part.observations[:, 0].tolist()) for part in policy.agent.sample(data)]

    assert shown() == [{1, 2, 3, 4}, {3, 4}]
    assert shown(demonstrations=rows([1.5, 2.5], terminals=[0, 1])) == [
        {1, 2, 3, 4, 1.5, 2.5},
        {1.5, 2.5},
    ]


def test_recoil_ignores_rewards_and_needs_none():
    def run(out, rewards):
        log = {k: v for k, v in (random_rows() | {"rewards": rewards}).items() if v is not None}
        good = random_rows(7, seed=1)
        return offbench.train("recoil", log, demonstrations=good, steps=5, width=8, out=out)

    assert same_weights(weights(run("some", np.arange(60.0))), weights(run("none", None)))
    with pytest.raises(OffbenchError, match="demonstrations' actions"):
        offbench.train("recoil", random_rows(), demonstrations=random_rows(action_size=3), steps=1)


def test_recoil_learns_the_way_back_to_a_demonstration_that_never_left_it():
    """The demonstration stays at 0. From 1, the log goes left to it as often as right."""
    s = np.resize([1.0, 1.0, 2.0], (90, 1))
    a = np.resize([-1.0, 1.0, 0.0], (90, 1))
    log = {"observations": s, "actions": a, "next_observations": s + a, "timeouts": np.ones(90)}
    good = rows(np.zeros(30), timeouts=np.arange(30) == 29)
    settings = {"discount": 0.8, "width": 64, "batch_size": 32, "target_rate": 0.2}
    settings |= {"actor_learning_rate": 0.003, "critic_learning_rate": 0.01}
    assert trained("recoil", log, 200, demonstrations=good, **settings).act([1.0]) < -0.8


def test_rbsl():
    after, data = shaken("rbsl", batch_size=64, discount=0.5, tolerance=0.1, target_rate=0.1)
    agent, batch = copy.deepcopy(after), after.sample(data)
    metrics, draws = recorded(after.update, batch, None)
    (x, x2, a, r, c, lags), nets, targets = arrays(batch), agent.networks, agent.targets
    assert (x[:, 3:] == x2[:, 3:]).all() and not r[lags == 0].any() and set(c) == {0, 1}
    assert (-r == (np.linalg.norm(x2[:, :3] - x2[:, 3:], axis=1) > 0.1)).all()

    def q(critic, x, actor):
        return q_values(critic, x, np.tanh(forward(actor, x)))[0]

    y = (r + 0.5 * q(targets.goal_q, x2, targets.goal_actor)).clip(-2, 0)
    y_r = (r + 0.5 * q(targets.recovery_q, x2, targets.recovery_actor)).clip(-2, 0)
    y_c = (c + 0.5 * q(targets.cost_q, x2, targets.recovery_actor)).clip(0, 2)
    pairs = (nets.goal_q, y), (nets.recovery_q, y_r), (nets.cost_q, y_c)
    unlogged = q_values(nets.recovery_q, x, 2 * next(draws) - 1)[0]
    penalty = (np.average(unlogged, 0, np.exp(unlogged)) - q_values(nets.recovery_q, x, a)).mean()
    own_q, cost = q(nets.goal_q, x, nets.goal_actor), q(nets.cost_q, x, nets.recovery_actor)
    errors = ((np.tanh(forward(nets.goal_actor, x)) - a) ** 2).mean(1)
    cloning = (0.5**lags * np.minimum(np.exp(y - own_q), 10) * errors).mean()
    assert_metrics(
        {name: value.item() for name, value in metrics.items()},
        critic_loss=sum(((q_values(n, x, a)[0] - t) ** 2).mean() for n, t in pairs) + penalty,
        goal_loss=cloning - own_q.mean() / abs(own_q).mean(),
        recovery_loss=(10 * cost - q(nets.recovery_q, x, nets.recovery_actor)).mean()
        + 0.1 * (forward(nets.recovery_actor, x) ** 2).mean(),
    )
    assert_polyak(targets, after.networks, after.targets, 0.1)


@pytest.mark.parametrize(("limit", "recovers"), [(None, [0, 0]), (0.95, [0, 1]), (0.5, [1, 1])])
def test_rbsl_hands_over_only_above_its_limit(limit, recovers):
    agent, _ = shaken("rbsl", cost_limit=limit)
    agent.networks.cost_q.first = lambda x, a: torch.tensor([0.9, 1.0])
    s, g = torch.randn(2, 2, 3)
    actions = agent.act(Step(observations=s, rewards=None, timesteps=None, goals=g), {})
    actors = agent.networks.goal_actor, agent.networks.recovery_actor
    both = np.stack([np.tanh(forward(actor, np.hstack([s, g]))) for actor in actors])
    assert_close(actions, both[recovers, [0, 1]])


def test_rbsl_refuses_a_log_without_costs():
    with pytest.raises(OffbenchError, match="cost"):
        offbench.train("rbsl", random_rows(), steps=1)


class Costly(gym.Env):
    """Its steps cost 0.5, 1 and 1.5."""

    observation_space, action_space = gym.spaces.Box(-20, 20, (3,)), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(3, np.float32), {"goal": np.ones(3, np.float32)}

    def step(self, action):
        self.time += 1
        return np.zeros(3, np.float32), 1.0, self.time == 3, False, {"cost": self.time / 2}


def test_an_episodes_cost_reaches_the_record_and_the_table(offbench_cli):
    brief = {"steps": 1, "episodes": 2, "progress_checks": 0, "out": "runs/safe"}
    run = offbench.train("rbsl", log_for("rbsl"), env=f"{__name__}:Costly", **brief)
    assert run.record.evaluation.costs == (3, 3)
    assert "cost 3.0" in offbench_cli("evaluate", run.folder, "--allow-entry-points").out
    assert "cost 3.0" in offbench_cli("leaderboard", "show", "runs").out
    exported = offbench_cli("leaderboard", "show", "runs", "--format", "csv").out
    assert "cost" in exported.splitlines()[0]


def gru(cell, a, z):
    w, u, b, c = map(array, cell.parameters())
    (r1, k1, n1), (r2, k2, n2) = np.split(a @ w.T + b, 3, -1), np.split(z @ u.T + c, 3, -1)
    reset, keep = 1 / (1 + np.exp(-r1 - r2)), 1 / (1 + np.exp(-k1 - k2))
    return keep * z + (1 - keep) * np.tanh(n1 + reset * n2)


def codes_of(agent, s):
    return layer_norm(forward(agent.encoder[:-1], s), agent.encoder[-1])


def imagined(agent, z, actions):
    return np.array([z := layer_norm(gru(agent.predictor, a, z), agent.norm) for a in actions])


def test_pldm():
    agent, _, (s, a, mask), metrics, _ = one_update("pldm", window=3, code_size=4)
    z, real = codes_of(agent, s), mask == 1
    guesses = forward(agent.inverse, np.dstack([z[:-1], z[1:]]))

    def hinge(x):
        return np.maximum(0, 1 - (x.var(0, ddof=1) + 1e-4) ** 0.5).mean()

    assert not real.all()
    assert_metrics(
        metrics,
        prediction_loss=((imagined(agent, z[0], a) - z[1:])[real] ** 2).mean(),
        variance_loss=hinge(z[0]),
        covariance_loss=(np.cov(z[0].T)[np.triu_indices(4, 1)] ** 2).mean(),
        time_variance_loss=hinge(z),
        smoothness_loss=(np.diff(z, axis=0)[real] ** 2).mean(),
        inverse_loss=((guesses - a)[real] ** 2).mean(),
    )


def test_pldm_plans_by_mppi():
    agent, _ = shaken("pldm", plans=5, horizon=3, plan_noise=0.7, temperature=0.5)
    (s, g), memory = torch.randn(2, 1, 3), {"plan": torch.full((1, 3, 2), 0.2)}
    step = Step(observations=s, rewards=None, timesteps=None, goals=g)
    action, draws = recorded(agent.act, step, memory)
    plans = (0.2 + 0.7 * next(draws)[:, 0]).clip(-1, 1)
    paths = imagined(agent, codes_of(agent, array(s)), plans.transpose(1, 0, 2))
    costs = ((paths - codes_of(agent, array(g))) ** 2).mean(-1).sum(0)
    plan = np.average(plans, 0, np.exp(-(costs - costs.min()) / 0.5))
    assert_close(action[0], plan[0])
    assert_close(memory["plan"][0], plan[[1, 2, 2]])


def walk():
    actions = np.random.default_rng(0).uniform(-1, 1, (100, 8, 1))
    places = np.cumsum(np.concatenate([np.linspace(-4, 4, 100)[:, None, None], actions], 1), 1)
    return [{"observations": s, "actions": a} for s, a in zip(places, actions, strict=True)]


def test_pldms_codes_collapse_without_their_guards():
    def fitted(**guards):
        settings = {"window": 2, "width": 16, "learning_rate": 0.02, **guards}
        agent = trained("pldm", walk(), 150, **settings).agent
        return agent.encoder(torch.linspace(-1.5, 1.5, 50)[:, None]).std(0).mean()

    unguarded = dict.fromkeys(["variance_weight", "time_variance_weight", "inverse_weight"], 0.0)
    assert fitted(**unguarded) < 0.02 and fitted() > 0.3


def test_pldm_flees_the_goal_if_its_cost_is_negated():
    policy = trained("pldm", walk(), 200, window=2, horizon=2, width=16, learning_rate=0.02)
    assert policy.act([0.0], goal=[1.5]) > 0.3
    costs = policy.agent.costs
    policy.agent.costs = lambda *arguments: -costs(*arguments)
    policy.reset()
    assert policy.act([0.0], goal=[1.5]) < -0.3
