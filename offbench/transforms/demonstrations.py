"""Demonstrations beside a log, for a method that draws from both."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from offbench.data.dataset import ARRAYS, Dataset
from offbench.data.flattening import in_other_columns
from offbench.support.errors import OffbenchError


def require_same_observations(dataset: Dataset, demonstrations: Dataset) -> None:
    ours, theirs = dataset.observation_space, demonstrations.observation_space
    if ours.size != theirs.size or in_other_columns(ours, theirs):
        raise OffbenchError(
            f"The demonstrations' observations ({', '.join(theirs.columns or ()) or theirs}) are "
            f"not the data's ({', '.join(ours.columns or ()) or ours})."
        )


def with_demonstrations(dataset: Dataset, demonstrations: Dataset) -> Dataset:
    """The log's episodes, and then the demonstrations. Rewards and extras are dropped."""
    require_same_observations(dataset, demonstrations)
    ours, theirs = dataset.action_space, demonstrations.action_space
    if (ours.size, ours.values) != (theirs.size, theirs.values):
        raise OffbenchError(f"The demonstrations' actions ({theirs}) are not the data's ({ours}).")
    if demonstrations.without_actions is not None:
        raise OffbenchError("This algorithm needs the actions of every demonstration.")
    both: dict[str, Any] = {
        name: np.concatenate([getattr(dataset, name), getattr(demonstrations, name)])
        for name in ARRAYS
    }
    both["ends"] = np.concatenate([dataset.ends, dataset.steps + demonstrations.ends])
    both["rewards"] = np.zeros_like(both["rewards"])
    weights, added = dataset.episode_weights, demonstrations.episodes
    return replace(
        dataset,
        **both,
        has_rewards=False,
        action_probabilities=None,
        extras={},
        episode_weights=None if weights is None else np.pad(weights, (0, added), "maximum"),
        demonstrations=added,
    )
