"""Aggregates with 95% intervals, and the one test of whether A is better than B.

The aggregates and the bootstrap are those of Agarwal et al. 2021, "Deep Reinforcement Learning at
the Edge of the Statistical Precipice", arXiv 2108.13264. That bootstrap is too narrow with a few
seeds, so intervals are Student's t by default. Both take the datasets as given, and ask only what
other seeds would have scored.

Scores have the shape (..., runs, datasets), with 100 for an expert. Leading axes are resamples.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

DRAWS = 2000
EXPERT = 100.0
Z = 1.959964

Method = Literal["t", "bootstrap"]
Statistic = Callable[..., np.ndarray]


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
    interval: tuple[float, float] | None  # 95%; None with one seed


@dataclass(frozen=True)
class Comparison:
    difference: Estimate  # our IQM less theirs

    @property
    def verdict(self) -> Literal["better", "worse", "unclear"]:
        low, high = self.difference.interval or (0, 0)
        return "better" if low > 0 else "worse" if high < 0 else "unclear"


def estimate(statistic: Statistic, *scores: np.ndarray, method: Method = "t") -> Estimate:
    """One of AGGREGATES for one row's scores, or `improvement` for two rows'."""
    value = float(statistic(*scores))
    if min(map(len, scores)) < 2:
        return Estimate(value, None)
    if method == "bootstrap":
        low, high = band(statistic, *scores)
    elif statistic is improvement:
        # These counts give Mann and Whitney's variance, and the step between possible values.
        (ours, datasets), theirs = scores[0].shape, len(scores[1])
        pairs = ours * theirs * datasets
        low, high = _wilson(value, 3 * pairs / (ours + theirs + 1), step=1 / pairs)
    else:
        reach = _reach(_spread(_SHARES[statistic](*scores)))
        low, high = value - reach, value + reach
        low = max(low, 0) if statistic is optimality_gap else low
    return Estimate(value, (float(low), float(high)))


def compare(ours: np.ndarray, theirs: np.ndarray, method: Method = "t") -> Comparison:
    """Welch's test of the difference in IQM. Swapping the two only changes the sign."""
    if min(len(ours), len(theirs)) < 2:
        return Comparison(Estimate(float(iqm(ours) - iqm(theirs)), None))
    if method == "t":
        (our_iqm, our_spread), (their_iqm, their_spread) = (
            _iqm_and_spread(scores.astype(float).tobytes(), len(scores))
            for scores in (ours, theirs)
        )
        value, reach = our_iqm - their_iqm, _reach(our_spread, their_spread)
        return Comparison(Estimate(value, (value - reach, value + reach)))
    if ours.tolist() > theirs.tolist():  # so that the draws are the same both ways
        found = compare(theirs, ours, method).difference
        ends = found.interval and (-found.interval[1], -found.interval[0])
        return Comparison(Estimate(-found.value, ends))
    return Comparison(estimate(lambda a, b: iqm(a) - iqm(b), ours, theirs, method=method))


def profile_band(scores: np.ndarray, thresholds: np.ndarray, method: Method = "t") -> np.ndarray:
    """The lower and the upper end at each threshold."""
    if method == "bootstrap":
        return band(lambda drawn: profile(drawn, thresholds), scores)
    return np.array(_wilson(profile(scores, thresholds), scores.size, step=1 / scores.size))


def student(freedom: float) -> float:
    """The 97.5th percentile of Student's t."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


class _Spread(NamedTuple):
    """Of a sum of datasets' means."""

    variance: float
    doubt: float  # Σ v² / ν over the datasets, for Satterthwaite's degrees of freedom


def _spread(shares: np.ndarray) -> _Spread:
    variances = shares.var(0, ddof=1) / len(shares)
    return _Spread(float(variances.sum()), float(np.square(variances).sum() / (len(shares) - 1)))


@lru_cache(maxsize=4096)
def _iqm_and_spread(packed: bytes, runs: int) -> tuple[float, _Spread]:
    """A board compares each row with every other."""
    scores = np.frombuffer(packed).reshape(runs, -1)
    return float(iqm(scores)), _spread(_iqm_shares(scores))


def _reach(*spreads: _Spread) -> float:
    """Half the interval of the sum."""
    variance, doubt = map(sum, zip(*spreads, strict=True))
    return student(variance * variance / doubt) * math.sqrt(variance) if doubt else 0.0


def _iqm_shares(scores: np.ndarray) -> np.ndarray:
    """Winsorised, as in Yuen's test of trimmed means, but at the nearest runs that are dropped.

    The runs that are kept understate the spread of a small sample: 4 seeds would cover 75%.
    """
    pooled, cut = np.sort(scores, axis=None), scores.size // 4
    edge = max(cut - 1, 0)
    return scores.clip(pooled[edge], pooled[-1 - edge]) * len(scores) / (scores.size - 2 * cut)


def _median_shares(scores: np.ndarray) -> np.ndarray:
    order = scores.mean(0).argsort()
    middle = order[(len(order) - 1) // 2 : len(order) // 2 + 1]
    return scores[:, middle] / len(middle)


# To first order, an aggregate varies as the sum of the datasets' means of these.
_SHARES: dict[Statistic, Statistic] = {
    iqm: _iqm_shares,
    mean: lambda scores: scores / scores.shape[1],
    median: _median_shares,
    optimality_gap: lambda scores: np.minimum(scores, EXPERT) / scores.shape[1],
}


def _wilson(share: float | np.ndarray, count: float, step: float = 0) -> tuple[np.ndarray, ...]:
    """For a share, where t would be sure of itself whenever a few runs happen to agree."""
    ends = []
    for side in (-1, 1):
        near = np.clip(share + side * step / 2, 0, 1)
        reach = Z * np.sqrt(near * (1 - near) / count + (Z / count) ** 2 / 4)
        ends.append(np.clip((near + Z**2 / count / 2 + side * reach) / (1 + Z**2 / count), 0, 1))
    return tuple(ends)


def resample(scores: np.ndarray, rng: np.random.Generator, draws: int = DRAWS) -> np.ndarray:
    """The stratified bootstrap: runs are redrawn within each dataset, and the datasets stay."""
    picks = rng.integers(len(scores), size=(draws, *scores.shape))
    return scores[picks, np.arange(scores.shape[1])]


def band(statistic: Statistic, *scores: np.ndarray) -> np.ndarray:
    """The 2.5th and 97.5th percentiles. Seeded, so a table never varies."""
    draws = map(np.take, scores, _drawn_positions(*(s.shape for s in scores)))
    return np.percentile(statistic(*draws), [2.5, 97.5], axis=0)


@lru_cache(maxsize=4)
def _drawn_positions(*shapes: tuple[int, int]) -> list[np.ndarray]:
    """A board's rows have one shape, so they share these."""
    rng = np.random.default_rng(0)
    return [resample(np.arange(np.prod(shape)).reshape(shape), rng) for shape in shapes]
