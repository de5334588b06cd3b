"""Aggregates with intervals, after Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of
the Statistical Precipice", arXiv 2108.13264.

Scores have the shape (..., runs, datasets), with 100 for an expert. Leading axes are resamples.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

DRAWS = 2000
EXPERT = 100.0


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all the runs."""
    pooled = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = pooled.shape[-1] // 4
    return pooled[..., cut : pooled.shape[-1] - cut].mean(-1)


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean((-2, -1))


def median(scores: np.ndarray) -> np.ndarray:
    """Of the datasets' means."""
    return np.median(scores.mean(-2), axis=-1)


def optimality_gap(scores: np.ndarray) -> np.ndarray:
    """How far a run falls short of the expert, on average. Beating the expert earns nothing."""
    return EXPERT - np.minimum(scores, EXPERT).mean((-2, -1))


def improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The chance that one of our runs beats one of theirs on a random dataset. A tie is half."""
    signs = np.sign(ours[..., :, None, :] - theirs[..., None, :, :])
    return (signs.mean((-3, -2, -1)) + 1) / 2


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The share of all the runs that score above each threshold."""
    return (scores[..., None] > thresholds).mean((-3, -2))


AGGREGATES = {"IQM": iqm, "mean": mean, "median": median, "optimality gap": optimality_gap}


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # 95%; None where one seed leaves nothing to resample


def resample(scores: np.ndarray, rng: np.random.Generator, draws: int = DRAWS) -> np.ndarray:
    """The stratified bootstrap: runs are redrawn within each dataset, and the datasets stay."""
    picks = rng.integers(len(scores), size=(draws, *scores.shape))
    return scores[picks, np.arange(scores.shape[1])]


def band(statistic: Callable[..., np.ndarray], *scores: np.ndarray) -> np.ndarray:
    """The 2.5th and 97.5th percentiles. Seeded, so a table never varies."""
    draws = map(np.take, scores, _drawn_positions(*(s.shape for s in scores)))
    return np.percentile(statistic(*draws), [2.5, 97.5], axis=0)


@lru_cache(maxsize=4)
def _drawn_positions(*shapes: tuple[int, int]) -> list[np.ndarray]:
    """A board's rows have one shape, so they share these."""
    rng = np.random.default_rng(0)
    return [resample(np.arange(np.prod(shape)).reshape(shape), rng) for shape in shapes]


def estimate(statistic: Callable[..., np.ndarray], *scores: np.ndarray) -> Estimate:
    value = float(statistic(*scores))
    if min(map(len, scores)) < 2:
        return Estimate(value, None)
    low, high = band(statistic, *scores).tolist()
    return Estimate(value, (low, high))
