"""Telling a zero-shot policy its reward, as the commands name one."""

from __future__ import annotations

import re

import numpy as np

from offbench.catalog.load import load_dataset
from offbench.envs.rewards import RewardFunction, find_function
from offbench.evaluation.policy import Policy
from offbench.support.errors import OffbenchError


def give_reward(policy: Policy, named: str) -> RewardFunction | None:
    """Gives the function, if it is one. Labelled rows cannot score an episode."""
    if re.fullmatch(r"[\w.]+:\w+", named):
        policy.set_reward(function := find_function(named))
        return function
    rows = load_dataset(named)
    if not rows.has_rewards:
        raise OffbenchError(f"{named} has no rewards to label its rows with.")
    arrived, known = np.roll(rows.observations, -1, axis=0), np.ones(rows.steps, bool)
    arrived[rows.ends - 1] = rows.final_observations
    known[rows.ends - 1] = rows.has_final | rows.terminated | (rows.lengths == 1)
    policy.set_reward(rows.rewards[known], arrived[known])
    return None
