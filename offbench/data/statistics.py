"""The figures that describe a dataset, to an agent and to a person."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from offbench.data.dataset import Dataset, chunks
from offbench.support.words import count_of

_PAYING_ONCE = "offbench/AntMaze-v2", "offbench/Kitchen-v0"


def mean_and_std(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Column statistics in float64, from two passes: one pass loses columns with a large offset."""
    mean = sum(table[rows].sum(0, dtype=np.float64) for rows in chunks(*table.shape)) / len(table)
    squares = sum(np.square(table[rows] - mean).sum(0) for rows in chunks(*table.shape))
    return np.asarray(mean), np.sqrt(squares / len(table))


def best_episodes(dataset: Dataset, fraction: float) -> np.ndarray:
    """Indices of the top `fraction` of episodes by undiscounted return; at least one."""
    return best_of(dataset.ranked_returns, fraction)


def best_of(returns: np.ndarray, fraction: float) -> np.ndarray:
    count = max(1, math.floor(fraction * len(returns) + 1e-9))
    return np.argsort(-returns, kind="stable")[:count]


def returns_to_go(dataset: Dataset, discount: float = 1.0) -> np.ndarray:
    """By doubling: after each pass, every row holds the sum over twice as many later rewards."""
    returns = dataset.rewards.astype(np.float64)
    later = np.repeat(dataset.ends - 1, dataset.lengths) - np.arange(dataset.steps)
    span = 1
    while span < dataset.lengths.max():
        returns[:-span] += discount**span * returns[span:] * (later[:-span] >= span)
        span *= 2
    return returns.astype(np.float32)


def actions_outside(dataset: Dataset, low: np.ndarray, high: np.ndarray) -> int:
    """How many steps have an action beyond the bounds, by more than rounding."""
    slack = 1e-5 * np.where(np.isfinite(high - low), high - low, 1.0)
    blocks = (dataset.actions[rows] for rows in chunks(dataset.steps))
    return sum(int(((a < low - slack) | (a > high + slack)).any(1).sum()) for a in blocks)


def notes(dataset: Dataset) -> list[str]:
    """What the reader assumed, what the log lacks, and a time limit stored as a termination."""
    found = list(dataset.origin.notes)
    if not dataset.has_rewards:
        remedy = " If a column holds them, name it with --reward."
        found.append("It has no rewards." + remedy * (dataset.origin.layout is not None))
    if dataset.without_actions is not None:
        count = int(dataset.without_actions.sum())
        found.append(
            f"It has {count_of(count, 'episode')} with no actions, of {dataset.episodes:,}."
        )
    longest = int(dataset.lengths.max())
    at_longest = int((dataset.terminated & (dataset.lengths == longest)).sum())
    if not (dataset.ambiguous_ends and longest > 1 and at_longest > 1):
        return found
    return [
        *found,
        f"{at_longest:,} episodes terminate after exactly {longest:,} steps, and nothing tells "
        "terminations from time limits. If that is a time limit, train with --env, or give "
        f"--time-limit {longest}.",
    ]


def why_unscored(dataset: Dataset) -> list[str]:
    """A return that is summed over more or fewer steps than an evaluation's is on another scale."""
    environment, lengths = dataset.origin.environment, dataset.lengths
    limit = environment and environment.references and environment.max_episode_steps
    if not (limit and dataset.has_rewards):
        return []
    if environment and environment.id in _PAYING_ONCE:
        return ["It gets no score: it pays on every step for what an evaluation pays once."]
    # By a tenth, since some files' episodes are a step short. A fall ends an evaluation too.
    unlike = (lengths > 1.1 * limit) | (dataset.truncated & (lengths < 0.9 * limit))
    if lengths[unlike].sum() <= 0.1 * dataset.steps:
        return []
    return [
        f"It gets no score: {unlike.sum():,} of its episodes last {lengths[unlike].mean():,.0f} "
        f"steps on average, where an evaluation allows {limit:,}, so their returns do not compare."
    ]


def summary(dataset: Dataset) -> dict[str, Any]:
    environment = dataset.origin.environment
    references = environment.references if environment else None
    mean_return, unscored = float(dataset.returns.mean()), why_unscored(dataset)
    scored = dataset.has_rewards and not unscored
    return {
        "id": dataset.origin.id,
        "layout": dataset.origin.layout,
        "episodes": dataset.episodes,
        "steps": dataset.steps,
        "transitions": int(dataset.transition_counts.sum()),
        "terminated_episodes": int(dataset.terminated.sum()),
        "truncated_episodes": int(dataset.truncated.sum()),
        "mean_return": mean_return if dataset.has_rewards else None,
        "min_return": float(dataset.returns.min()) if dataset.has_rewards else None,
        "max_return": float(dataset.returns.max()) if dataset.has_rewards else None,
        "score": references.score(mean_return) if references and scored else None,
        "observation_size": dataset.observation_space.size,
        "observations": ", ".join(dataset.observation_space.columns or ())
        or str(dataset.observation_space),
        "action_type": dataset.action_space.type,
        "action_size": dataset.action_space.size,
        "actions": str(dataset.action_space),
        "action_probabilities": dataset.action_probabilities is not None,
        "extras": list(dataset.extras),
        "environment": environment.id if environment else None,
        "references": references.model_dump() if references else None,
        "domain": dataset.origin.domain,
        "hash": dataset.content_hash,
        "notes": notes(dataset) + unscored,
    }


def has_fractions(values: np.ndarray) -> bool:
    """Whether these are measurements, which do not repeat by chance as whole numbers do."""
    sample = values[:: max(1, len(values) // 4096)]
    return bool((np.modf(sample)[0][np.isfinite(sample)] != 0).any())
