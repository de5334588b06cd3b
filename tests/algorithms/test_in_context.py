"""Histories, lifetimes, and the two methods whose memory lasts across episodes."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from formulas import (
    array,
    assert_close,
    cross_entropy,
    forward,
    q_values,
    recorded,
    shaken,
    transformer,
)
from hypothesis import given
from hypothesis import strategies as st
from support import build, random_rows, rows, sampler_of

import offbench
from offbench import OffbenchError
from offbench.agent import BaseConfig
from offbench.evaluation.rescore import rescore
from offbench.run.resolving import make_spec


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=2, max_size=7))
def test_draws_cross_episodes_and_never_histories(episodes):
    lengths, begins = np.array(episodes).T
    numbers = np.repeat(np.arange(len(lengths)), lengths)
    ids, steps = np.cumsum(begins)[numbers], np.arange(len(numbers))
    data = sampler_of(rows(steps, timeouts=np.diff(numbers, append=-1) != 0, history=ids))[0]
    drawn = data.rows(20)
    later, real = data.across_episodes(drawn, 5)
    firsts, exist = data.earlier_episodes(drawn, 3)
    for at, row in enumerate(drawn.index.tolist()):
        own = steps[ids == ids[row]]
        assert later.index[at][real[at]].tolist() == own[own >= row][:5].tolist()
        starts = [step for step in own[own <= row] if step == numbers.searchsorted(numbers[step])]
        assert firsts.index[at][exist[at]].tolist() == starts[-3:]
    assert (numbers[later.index] == later.episodes.numpy()).all()


def test_a_tables_histories_are_gathered_by_name_and_keep_their_order():
    table = pd.DataFrame({"episode": np.arange(12) // 2, "obs": np.arange(12.0), "action": 0.5})
    table["deployment"], table["reward"] = np.repeat(["north", "south"] * 3, 2), table["obs"]
    dataset = make_spec("ad", table, {"steps": 1}).task.dataset
    assert dataset.observations[dataset.starts, 0].tolist() == [0, 4, 8, 2, 6, 10]


class Pays(gym.Env):
    """Each step pays its task's number, which is also how many steps an episode has."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Box(0, 99, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.task = (options or {}).get("task_id", 1)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        self.actions.append((self.task, round(float(action[0]))))
        return np.zeros(1, np.float32), self.task, not self.left, False, {}


@dataclass(frozen=True)
class Config(BaseConfig):
    pass


class Adder(offbench.Agent):
    """Plays all that it has ever been paid."""

    config: Config
    in_context = True

    def update(self, batch, phase):
        return {}

    def act(self, step, memory):
        memory["total"] = memory.get("total", 0) + step.rewards
        return memory["total"][:, None] / 49.5 - 1


def test_memory_lasts_a_lifetime_on_held_out_tasks_whatever_the_companions_lengths():
    tasks = np.repeat([1, 2, 3, 4], 10)
    log = rows(np.arange(40) * 2.4, terminals=np.arange(40) % 5 == 4, task_id=tasks)
    flags = {"env": Pays, "lifetime": 3, "held_out_tasks": [1, 3], "episodes": 2, "steps": 1}
    Pays.actions = []
    assert set(make_spec(Adder, log, flags).task.dataset.extra("task_id")) == {2, 4}
    run = offbench.train(Adder, log, progress_checks=0, **flags)
    assert run.record.evaluation.by_episode == (5, 5, 5) and run.record.evaluation.returns == (1, 9)
    assert "--lifetime 3 --held-out-tasks 1,3" in run.record.command

    def played(forgets):
        policy = offbench.load_policy(run, algorithm=Adder)
        policy.forgets = forgets
        rescore(policy)
        return [[a for task, a in Pays.actions[-12:] if task == each] for each in (1, 3)]

    assert played(False) == [[0, 1, 2], list(range(0, 27, 3))]
    assert played(True) == [[0, 1, 1], [0, 3, 6, 3, 6, 9, 3, 6, 9]]
    with pytest.raises(OffbenchError, match="needs a task_id column"):
        make_spec(Adder, rows(range(9)), flags | {"env": "none"})


def test_ad():
    agent, data = shaken("ad", random_rows(discrete=True), context=6, heads=1, depth=1)
    batch, errors = agent.sample(data), []
    starts = batch.starts.numpy()
    s, a, r, mask = map(array, (batch.observations, batch.actions, batch.rewards, batch.mask))
    assert starts[:, 1:].any()
    for row in range(16):
        before = np.vstack([np.zeros(4), np.column_stack([np.eye(3)[a[row]], r[row]])[:-1]])
        tokens = forward(agent.embed, np.column_stack([s[row], starts[row], before]))
        hidden = transformer(agent.transformer, tokens + array(agent.positions), np.tri(6))
        errors.append(cross_entropy(forward(agent.head, hidden), a[row]))
    assert_close(agent.loss(batch), (errors * mask).sum() / mask.sum())


def test_ad_acts_on_the_tokens_that_it_trains_on():
    raw = {"standardize_observations": False, "reward_normalization": "none"}
    policy = build("ad", random_rows(), context=3, width=8, **raw)[0]
    seen, outcomes = torch.randn(5, 3), []
    for time in range(5):
        if time == 3:
            policy.next_episode()
        action = policy.units.actions(torch.tensor(policy.act(seen[time].numpy(), float(time))))
        outcomes.append(torch.cat([action, torch.tensor([time + 1.0])]))
    before = torch.stack([torch.zeros(3), *outcomes[2:4]])
    expected = policy.agent.predict(seen[None, 2:], torch.tensor([[0.0, 1, 0]]), before[None])
    assert_close(action, array(expected[0, -1]))


def gru(network, latents, real):
    weights, state = list(map(array, network.cell.parameters())), np.zeros((len(latents), 32))
    for x, counts in zip(latents.swapaxes(0, 1), real.T, strict=True):
        (xr, xz, xn), (hr, hz, hn) = (
            np.split(v @ weights[i].T + weights[i + 2], 3, -1) for i, v in enumerate([x, state])
        )
        reset, keep = 1 / (1 + np.exp(-xr - hr)), 1 / (1 + np.exp(-xz - hz))
        state = np.where(
            counts[:, None], (1 - keep) * np.tanh(xn + reset * hn) + keep * state, state
        )
    return state


def test_cospa():
    agent, data = shaken("cospa", encoder_width=8, alpha=2.0, discount=0.9)
    episodes = agent.sample(data, "encoder")
    codes, real = forward(agent.encoder, array(episodes.steps)[:, :, 0]), array(episodes.real)
    summary = gru(agent.summary, codes[:, :3], real[:, :3])
    offered = (np.hstack([summary, np.roll(codes[:, 3], shift, 0)]) for shift in range(11))
    chances = 1 / (1 + np.exp(-forward(agent.classifier, np.stack(list(offered)))))
    loss = agent.update(episodes, "encoder")["contrastive_loss"]
    assert_close(loss, -np.log(chances[0]).mean() - np.log(1 - chances[1:]).mean())

    batch, (s, s2) = agent.sample(data, "critics")[1], torch.randn(2, 16, 7)
    loss, draws = recorded(agent.critic_loss, batch, s, s2)
    _, a, r, _, d = map(array, vars(batch).values())
    tried = np.tanh(forward(agent.target_actor, array(s2))) + (0.2 * next(draws)).clip(-0.5, 0.5)
    target = r + 0.9 * (1 - d) * q_values(agent.target_critics, array(s2), tried.clip(-1, 1)).min(0)
    assert_close(loss, 2 * ((q_values(agent.critics, array(s), a) - target) ** 2).mean())
    own = np.tanh(forward(agent.actor, array(s)))
    q = q_values(agent.critics, array(s), own)[0]
    expected = ((own - a) ** 2).mean() - 2 * q.mean() / abs(q).mean()
    assert_close(agent.actor_loss(s, batch.actions), expected)


def test_cospa_acts_on_the_forecast_from_the_last_episodes_mean_code():
    raw = {"standardize_observations": False, "reward_normalization": "none"}
    policy = build("cospa", random_rows(), width=8, **raw)[0]
    agent, seen = policy.agent, np.random.default_rng(0).normal(size=(4, 3))
    done = [array(policy.units.actions(torch.tensor(policy.act(x, 2.0)))) for x in seen[:3]]
    policy.next_episode()
    action = policy.units.actions(torch.tensor(policy.act(seen[3], 9.0)))
    latent = forward(agent.encoder, np.column_stack([seen[:2], done[:2], [2, 2], seen[1:3]])).mean(
        0
    )
    forecast = forward(
        agent.forecast_head, gru(agent.forecaster, latent[None, None], np.ones((1, 1)))
    )
    assert_close(action, np.tanh(forward(agent.actor, np.append(seen[3], forecast))))
