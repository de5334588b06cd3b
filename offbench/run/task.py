"""A dataset joined to its environment: the facts that an agent is built from."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbench.agent import Agent, Info
from offbench.catalog import listing
from offbench.catalog.load import load_dataset
from offbench.data import statistics
from offbench.data.dataset import Dataset
from offbench.data.in_environment import in_environment
from offbench.data.info import describe
from offbench.data.masks import with_action_mask
from offbench.envs.choice import Choice
from offbench.envs.description import Environment
from offbench.protocol.stamps import DatasetStamp, DataTools
from offbench.support.errors import OffbenchError

DEFAULT_EPISODES = {"maze": 20, "antmaze": 20, "ogbench": 25}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    dataset: Dataset  # with the environment's action space and time limit applied
    info: Info  # `steps` is filled in once the budget is known
    stamp: DatasetStamp  # of the dataset as it was loaded
    held_out: Dataset | None = None
    tools: DataTools | None = None
    tool_flops: int = 0
    reward_functions: tuple[Callable, ...] = ()  # of the environment's `rewards`
    adaptations: tuple[str, ...] = ()  # what was done about its units

    @property
    def content_hash(self) -> str:
        return self.stamp.hash

    @property
    def environment(self) -> Environment | None:
        return self.dataset.origin.environment


def default_episodes(domain: str) -> int:
    return DEFAULT_EPISODES.get(domain, 10)


def load_task(source: Any, reading: dict[str, Any], env: Choice, allow_entry_points: bool) -> Task:
    task = make_task(load_dataset(source, **reading), env, allow_entry_points)
    remade = listing.remade().get(task.stamp.id)
    # A part of a remade dataset keeps its id, and is no draw of its recipe.
    if remade and (isinstance(source, str) or _is_whole(task.stamp)):
        return replace(task, stamp=task.stamp.replace(recipe=remade.recipe.hash))
    return task


def _is_whole(stamp: DatasetStamp) -> bool:
    return load_dataset(stamp.id).content_hash == stamp.hash


def stamp_of(dataset: Dataset) -> DatasetStamp:
    mean = float(dataset.returns.mean())
    return DatasetStamp(id=dataset.origin.id, hash=dataset.content_hash, mean_return=mean)


def make_task(dataset: Dataset, env: Choice | str | None, allow_entry_points: bool = False) -> Task:
    joined = with_action_mask(_with_bounds(in_environment(dataset, env, allow_entry_points)))
    for note in statistics.notes(joined):
        log.warning("%s: %s", dataset.origin.id, note)
    stamp = stamp_of(dataset).replace(mean_return=float(joined.returns.mean()))
    return Task(joined, describe(joined), stamp)


def with_rewards(task: Task, given: Any, agent_class: type[Agent]) -> Task:
    """To be scored on these functions, and not on what the environment pays."""
    from offbench.envs.rewards import named_rewards, paid

    if task.environment is None:
        raise OffbenchError("--rewards needs an --env to play in.")
    if not agent_class.imitates:
        raise OffbenchError(
            f"{agent_class.__name__} learns one reward, so it cannot be scored on --rewards. "
            "`offbench algorithms` lists the zero-shot methods."
        )
    rewards, functions = zip(*named_rewards(given), strict=True)
    for function in functions:  # now, and not after training
        paid(function, task.dataset.policy_inputs(slice(7)))
    dataset = task.dataset.with_origin(environment=task.environment.replace(rewards=rewards))
    return replace(task, dataset=dataset, reward_functions=functions)


def _with_bounds(dataset: Dataset) -> Dataset:
    """Where neither the environment nor the source bounds an action, the data's range does."""
    space = dataset.action_space
    if space.discrete:
        return dataset
    low, high = space.bounds()
    outside = statistics.actions_outside(dataset, low, high)
    if outside:
        log.warning(
            "%s: %.1f%% of the actions lie outside the bounds (%s), and are clipped to them.",
            dataset.origin.id,
            100 * outside / dataset.steps,
            space,
        )
    if np.isinf([low, high]).any():
        low = np.where(np.isinf(low), dataset.actions.min(0), low)
        high = np.where(np.isinf(high), dataset.actions.max(0), high)
    bounded = space.replace(low=tuple(low.tolist()), high=tuple(high.tolist()))
    return replace(dataset, action_space=bounded)
