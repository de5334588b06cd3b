"""A policy is estimated on the log that it was trained on, however its environment read that."""

import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import offbench
from offbench.deploy.estimate.choices import as_read_by
from offbench.envs.choice import Choice
from offbench.run.task import make_task

QUICK = {"steps": 2, "episodes": 1, "progress_checks": 0}


def logged(name, whole=False, offset=0.0):
    rows = []
    with gym.make(name, max_episode_steps=8) as env:
        env.action_space.seed(0)
        for episode in range(30):
            (seen, info), ended = env.reset(seed=episode), False
            while not ended:
                mask = info.get("action_mask")
                action = np.squeeze(env.action_space.sample(mask))
                action = int(action) if whole else float(action)
                row = {f"obs_{at}": value for at, value in enumerate(np.ravel(seen))}
                row |= {f"action_mask_{at}": v for at, v in enumerate([] if mask is None else mask)}
                step = np.reshape(action, env.action_space.shape).astype(env.action_space.dtype)
                seen, reward, terminated, truncated, info = env.step(step[()])
                outcome = {"reward": reward + offset, "terminated": terminated}
                rows.append({"episode": episode, "action": action, **row, **outcome})
                ended = terminated or truncated
    pd.DataFrame(rows).to_csv("log.csv", index=False)
    return "log.csv"


@pytest.mark.parametrize(
    ("name", "whole"),
    [("Taxi-v4", True), ("Blackjack-v1", True), ("Pendulum-v1", True), ("CartPole-v1", False)],
)
def test_the_log_is_read_as_training_read_it(name, whole):
    dataset = offbench.load_dataset(logged(name, whole))
    policy = offbench.load_policy(offbench.train("bc", dataset, env=name, **QUICK))
    ours, trained = as_read_by(policy, dataset), make_task(dataset, Choice.of(name)).dataset
    assert np.array_equal(ours.observations, trained.observations)
    assert np.array_equal(ours.actions, trained.actions)
    assert ours.action_space.type == policy.agent.info.action_space.type


def test_an_interval_far_from_zero_shows_its_width(offbench_cli):
    source = logged("Pendulum-v1", offset=1e7)
    offbench.train("bc", source, out="run", **QUICK)
    said = offbench_cli("estimate", "run", "--dataset", source, "--steps", 5).out
    value, low, high = map(float, re.search(r"policy\) +(\S+) \[(\S+), (\S+)\]", said).groups())
    returns = pd.read_csv(source).groupby("episode").reward.sum()
    assert value == pytest.approx(returns.mean(), abs=0.1)
    assert high - low == pytest.approx(2 * 1.96 * returns.sem(), abs=0.2)
