"""The aggregates, against rliable's values and against their definitions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from offbench.reporting import statistics as stats

X = np.array([[10, 90], [20, 140], [50, 70], [40, 30], [0, 110.0]])
Y = np.array([[20, 60], [30, 80], [10, 100.0]])
SCORES = arrays(float, st.tuples(st.integers(1, 5), st.just(3)), elements=st.integers(-20, 150))


def test_the_values_that_rliable_gives():
    found = {name: statistic(X) for name, statistic in stats.AGGREGATES.items()}
    assert found == pytest.approx({"IQM": 50, "mean": 56, "median": 56, "optimality gap": 49})
    assert stats.improvement(X, Y) == pytest.approx(17 / 30)


def test_the_median_is_of_datasets_and_a_profile_counts_runs_strictly_above():
    assert stats.median(np.array([[0, 0, 90], [0, 20, 90.0]])) == 10
    assert stats.profile(X, np.array([-1, 0, 50, 140])).tolist() == [1, 0.9, 0.4, 0]


@given(SCORES, SCORES)
def test_statistics_follow_their_definitions(ours, theirs):
    pooled, cut = sorted(ours.flat), ours.size // 4
    assert stats.iqm(ours) == pytest.approx(np.mean(pooled[cut : len(pooled) - cut]))
    wins = [(a > b) + (a == b) / 2 for d in range(3) for a in ours[:, d] for b in theirs[:, d]]
    assert stats.improvement(ours, theirs) == pytest.approx(np.mean(wins))
    assert stats.improvement(theirs, ours) == pytest.approx(1 - np.mean(wins))


def test_the_bootstrap_redraws_seeds_within_each_dataset_and_never_datasets():
    assert stats.estimate(stats.mean, np.array([[0, 100.0]] * 3)).interval == (50, 50)
    # Whole rows would always give 50; each dataset is redrawn by itself.
    assert stats.estimate(stats.mean, np.array([[0, 100.0], [100, 0]])).interval == (0, 100)
    assert stats.estimate(stats.mean, X[:1]).interval is None


def test_an_interval_matches_that_from_every_possible_resample():
    firsts, seconds = ([np.mean(draw) for draw in itertools.product(c, repeat=5)] for c in X.T)
    exact = np.percentile(np.add.outer(firsts, seconds) / 2, [2.5, 97.5])
    assert stats.estimate(stats.mean, X).interval == pytest.approx(exact, abs=1.5)
    assert stats.estimate(stats.mean, X) == stats.estimate(stats.mean, X)
