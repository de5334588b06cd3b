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


def bootstrap(scores):
    return stats.estimate(stats.mean, scores, method="bootstrap")


def test_the_bootstrap_redraws_seeds_within_each_dataset_and_never_datasets():
    assert bootstrap(np.array([[0, 100.0]] * 3)).interval == (50, 50)
    # Whole rows would always give 50; each dataset is redrawn by itself.
    assert bootstrap(np.array([[0, 100.0], [100, 0]])).interval == (0, 100)
    assert bootstrap(X[:1]).interval is None


def test_a_bootstrap_interval_matches_that_from_every_possible_resample():
    firsts, seconds = ([np.mean(draw) for draw in itertools.product(c, repeat=5)] for c in X.T)
    exact = np.percentile(np.add.outer(firsts, seconds) / 2, [2.5, 97.5])
    assert bootstrap(X).interval == pytest.approx(exact, abs=1.5)
    assert bootstrap(X) == bootstrap(X)


def test_t_intervals_match_the_tables_and_a_worked_example():
    found = [stats.student(freedom) for freedom in (1, 2, 4, 30, 1e9)]
    assert found == pytest.approx([12.706, 4.303, 2.776, 2.042, 1.960], abs=2e-3)
    assert [stats.student(1.3), stats.student(2.7)] == pytest.approx([7.5005, 3.3921], abs=2e-3)
    # Both datasets have a deviation of 10: an error of 10 / √6, and 4 degrees of freedom.
    scores = np.array([[10, 60], [20, 70], [30, 80.0]])
    assert stats.estimate(stats.mean, scores).interval == pytest.approx((33.665, 56.335), abs=1e-3)


WORLDS = {  # each dataset's mean and deviation
    "one": ([50], [10]),
    "alike": ([50] * 8, [10] * 8),
    "unlike": (np.linspace(10, 90, 8), [2, 20, 5, 12, 1, 25, 8, 3]),
}


@pytest.mark.parametrize(
    ("seeds", "world"), [(3, "alike"), (3, "unlike"), (3, "one"), (2, "one"), (4, "one")]
)
def test_intervals_cover_the_truth_and_equal_methods_are_seldom_told_apart(seeds, world):
    rng, (means, deviations) = np.random.default_rng(1), WORLDS[world]
    population = rng.normal(means, deviations, (50_000, len(means)))
    trials = rng.normal(means, deviations, (1000, seeds, len(means)))

    def coverage(truth, found):
        return np.mean([each.interval[0] <= truth <= each.interval[1] for each in found])

    for statistic in (stats.iqm, stats.mean):
        found = (stats.estimate(statistic, scores) for scores in trials)
        covered = coverage(statistic(population), found)
        assert covered >= 0.93
        assert covered < 0.985 or seeds == 4  # where IQM keeps 2 runs, its interval errs wide
    pairs = list(itertools.pairwise(trials[:400]))
    assert coverage(0, (stats.compare(*pair).difference for pair in pairs)) >= 0.93
    assert coverage(0.5, (stats.estimate(stats.improvement, *pair) for pair in pairs)) >= 0.93
    low, high = np.transpose(
        [stats.profile_band(scores, np.array([55]))[:, 0] for scores in trials]
    )
    truth = (population > 55).mean()
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93


@given(SCORES, SCORES, st.sampled_from(["t", "bootstrap"]))
def test_swapping_two_rows_only_changes_the_sign(ours, theirs, method):
    forth, back = stats.compare(ours, theirs, method), stats.compare(theirs, ours, method)
    assert {forth.verdict, back.verdict} in ({"unclear"}, {"better", "worse"})
    assert forth.difference.value == -back.difference.value
    if forth.difference.interval and ours.tolist() != theirs.tolist():
        assert forth.difference.interval == tuple(-end for end in back.difference.interval[::-1])


def test_a_clear_lead_is_found_but_never_from_one_seed():
    assert stats.compare(X + 200, Y).verdict == "better"
    assert stats.compare(X[:1] + 200, Y).verdict == "unclear"
