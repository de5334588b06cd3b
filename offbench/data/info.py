"""What an agent is told about its dataset."""

from __future__ import annotations

import numpy as np

from offbench.agent import Info
from offbench.data import statistics
from offbench.data.dataset import Dataset
from offbench.envs.termination import healthy_ranges

TOP_FRACTION = 0.05

MOST_TIMED_STEPS = 4096


def describe(dataset: Dataset) -> Info:
    environment, longest = dataset.origin.environment, int(dataset.lengths.max())
    mean, std = statistics.mean_and_std(dataset.observations)
    reward_mean, reward_std = statistics.mean_and_std(dataset.rewards)
    returns = dataset.ranked_returns
    return Info(
        observation_space=dataset.observation_space,
        action_space=dataset.action_space,
        domain=dataset.origin.domain,
        steps=1,
        horizon=(environment and environment.max_episode_steps) or longest,
        longest_episode=longest,
        most_timed_steps=MOST_TIMED_STEPS,
        observation_mean=tuple(mean.tolist()),
        observation_std=tuple(std.tolist()),
        reward_mean=float(reward_mean),
        reward_std=float(reward_std),
        return_mean=float(returns.mean()),
        return_min=float(returns.min()),
        return_max=float(returns.max()),
        return_top=float(returns[statistics.best_episodes(dataset, TOP_FRACTION)].mean()),
        in_float64=np.float64 in (dataset.observations.dtype, dataset.actions.dtype),
        extras={name: values.shape[1:] for name, values in dataset.extras.items()},
        healthy_ranges=healthy_ranges(environment, dataset.observation_space),
    )
