"""Making a log's units harmless. A benchmark keeps its papers' conventions.

A change is made only where the units call for it, so a log in usual ones is left as it is.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from offbench.agent import BaseConfig, RewardConfig
from offbench.catalog.named import is_listed
from offbench.contract.info import SMALL_STD
from offbench.data.dataset import DURATION, Dataset
from offbench.data.info import describe
from offbench.run.task import Task

LEAST_SHARE_USED = 1 / 3  # of the range that an action's bounds allow
MARGIN = 0.05  # of the logged range, on either side, since a tanh never reaches its ends
LARGE_OFFSET = 5.0  # standard deviations of the reward


def in_harmless_units(task: Task, config: BaseConfig) -> Task:
    dataset = task.dataset
    made_rewards = bool(task.tools and task.tools.made_rewards)
    own = task.info.domain == "unknown" and not is_listed(dataset.origin.id)
    offset = _reward_offset(task, config) if own and not made_rewards else 0.0
    actions = _used_bounds(dataset) if own else None

    def adapted(data: Dataset) -> Dataset:
        rewards = (data.rewards - np.float64(offset)) if offset else data.rewards
        space = data.action_space.replace(**actions) if actions else data.action_space
        return replace(data, rewards=rewards.astype(np.float32, copy=False), action_space=space)

    std = np.array(task.info.observation_std)
    changes = {
        "rewards are centred": offset,
        "actions keep to the logged range": actions,
        "small observations are scaled up": own and ((std > 0) & (std < SMALL_STD)).any(),
        "episodes that were cut off rank lower": (dataset.ranked_returns != dataset.returns).any(),
        "actions are masked": dataset.observation_space.masked,
    }
    info = task.info
    if offset or actions or dataset.rewards.dtype != np.float32:
        info = describe(dataset := adapted(dataset))
    stand_in = info.return_top / float(dataset.lengths.mean()) if made_rewards else None
    exact = bool(changes["small observations are scaled up"])
    return replace(
        task,
        dataset=dataset,
        held_out=task.held_out and adapted(task.held_out),
        info=info.replace(reward_offset=offset, reward_stand_in=stand_in, exact_scales=exact),
        adaptations=tuple(name for name, made in changes.items() if made),
    )


def _reward_offset(task: Task, config: BaseConfig) -> float:
    """Only where every policy earns it equally often, and the user has not set the rewards."""
    dataset, info = task.dataset, task.info
    if isinstance(config, RewardConfig) and (
        config.reward_shift or config.reward_normalization == "none"
    ):
        return 0.0
    one_length = dataset.terminated.all() and np.ptp(dataset.lengths) == 0
    may_end = dataset.terminals.any() or any(map(any, info.healthy_ranges or ()))
    if (may_end and not one_length) or DURATION in dataset.extras:
        return 0.0
    return info.reward_mean if abs(info.reward_mean) > LARGE_OFFSET * info.reward_std > 0 else 0.0


def _used_bounds(dataset: Dataset) -> dict[str, tuple[float, ...]] | None:
    """Noise, exploration and cloning errors are all measured against the bounds."""
    if dataset.action_space.discrete:
        return None
    low, high = dataset.action_space.bounds()
    least, most = (end.clip(low, high) for end in (dataset.actions.min(0), dataset.actions.max(0)))
    loose = most - least < LEAST_SHARE_USED * (high - low)
    if not loose.any():
        return None
    low = np.where(loose, np.maximum(least - MARGIN * (most - least), low), low)
    high = np.where(loose, np.minimum(most + MARGIN * (most - least), high), high)
    return {"low": tuple(low.tolist()), "high": tuple(high.tolist())}
