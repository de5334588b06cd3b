"""Rewards that a user gives as functions of the observation, in place of an environment's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from offbench.code import local_imports
from offbench.code.in_memory import Survey
from offbench.code.versions import Code
from offbench.envs.build import import_for_user
from offbench.envs.choice import home_of, references_of
from offbench.envs.description import Reward
from offbench.support.errors import OffbenchError

RewardFunction = Callable[[np.ndarray], Any]


def find_function(given: Any) -> RewardFunction:
    if callable(given):
        return given
    module, _, name = str(given).rpartition(":")
    if not (module and callable(found := getattr(import_for_user(module, given), name, None))):
        raise OffbenchError(f"A reward is a function, or its name as module:function; not {given}.")
    return found


def named_rewards(given: Any) -> list[tuple[Reward, RewardFunction]]:
    """From functions, or from a table of them. In a table, each may have `reference_returns`."""
    if not isinstance(given, Mapping):
        functions = list(map(find_function, given if isinstance(given, list | tuple) else [given]))
        given = {home_of(function)[1]: function for function in functions}
        if len(given) < len(functions):
            raise OffbenchError("Two rewards have one name. Give them as a dict, by other names.")
    found = []
    for name, each in given.items():
        each = each if isinstance(each, Mapping) else {"function": each}
        function = find_function(each.get("function"))
        survey = Survey(function)
        files = local_imports.find_helpers(survey.modules - {"__main__", ""})
        reward = Reward(
            name=name,
            function=":".join(home_of(function)),
            code=Code.of(files, survey.hashes),
            references=references_of(each.get("reference_returns")),
        )
        found.append((reward, function))
    return found


def paid(function: RewardFunction, observations: np.ndarray) -> np.ndarray:
    rewards = np.asarray(function(observations), np.float64)
    if rewards.size != len(observations) or not np.isfinite(rewards).all():
        raise OffbenchError(
            f"The reward {home_of(function)[1]} must give one finite number for each row of an "
            f"array of observations. For the shape {observations.shape} it gave {rewards.shape}."
        )
    return rewards.ravel()


class Rewarded(gym.Wrapper):
    """A step pays by where it arrives."""

    def __init__(self, env: gym.Env, function: RewardFunction, flatten: Callable) -> None:
        super().__init__(env)
        self.function, self.flatten = function, flatten

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, _, *rest = self.env.step(action)
        return observation, paid(self.function, self.flatten(observation))[0], *rest  # type: ignore[return-value]
