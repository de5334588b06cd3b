"""Random searches, what they spend online, and the score that such spending buys."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support import PENDULUM

from offbench import OffbenchError
from offbench.protocol.suite import find_entry
from offbench.reporting import budget
from offbench.sweep.ranges import draw

MEANS = [-30.0, -20, -5, -50, -12, -41, -33, -8, -27, -60]
EXACT = [np.full(3, mean) for mean in MEANS]
NOISY = [mean + np.random.default_rng(seed).normal(0, 30, 40) for seed, mean in enumerate(MEANS)]


def test_without_noise_the_bandit_finds_the_best_of_the_arms_that_it_has_tried():
    """All are negative, so an untried arm that counted as 0 would seem the best."""
    curve = budget.bandit_curve(EXACT, pulls=20)
    for pulls in (1, 2, 5, 8):
        best = np.mean([max(arms) for arms in itertools.combinations(MEANS, pulls)])
        assert curve[pulls - 1] == pytest.approx(best, abs=0.8)
    assert curve[8:] == pytest.approx(curve[7])


def test_the_bandit_does_not_depend_on_the_units_and_learns_through_noise():
    curve = budget.bandit_curve(NOISY, trials=500)
    rescaled = budget.bandit_curve([scores / 100 + 7 for scores in NOISY], trials=500)
    assert (rescaled - 7) * 100 == pytest.approx(curve, abs=1e-6)
    assert curve[0] < curve[7] < curve[-1] < max(map(np.mean, NOISY))


def test_the_band_is_of_the_policies_and_does_not_shrink_with_more_trials():
    for trials in (100, 1000):
        low, high = budget.band(lambda p, n=trials: budget.bandit_curve(p, n, 1), EXACT)
        assert high - low == pytest.approx(2 * 1.96 * np.std(MEANS) / 10**0.5, rel=0.2)


def test_expected_online_performance_is_the_mean_best_of_every_draw():
    means = MEANS[:4]
    by_hand = [np.mean([*map(max, itertools.product(means, repeat=n))]) for n in range(1, 5)]
    assert budget.expected_best(EXACT[:4]) == pytest.approx(by_hand)
    assert budget.best_so_far(EXACT[:4]).tolist() == [-30, -20, -5, -5]


def test_draws_follow_their_ranges():
    search = {"rate": ["log:1e-5..1e-1"], "depth": ["1..3"], "tau": ["-1..1"], "kind": ["a", "b"]}
    drawn = [draw(search, {"depth"}, index) for index in range(900)]
    rates, depths, taus, kinds = (np.array([each[name] for each in drawn]) for name in search)
    assert np.percentile(np.log10(rates), [0, 25, 50, 100]) == pytest.approx([-5, -4, -3, -1], 0.1)
    assert np.bincount(depths) == pytest.approx([0, 300, 300, 300], abs=45)
    assert np.mean(taus < -0.5) == pytest.approx(0.25, abs=0.05) and set(kinds) == {"a", "b"}
    assert abs(np.corrcoef(taus, depths)[0, 1]) < 0.1


@pytest.mark.parametrize("text", ["3..1", "log:0..1", "a..b", "1..2..3", "1..inf"])
def test_a_bad_range_is_named(text):
    with pytest.raises(OffbenchError, match="is no range"):
        draw({"beta": [text]}, (), 0)


def test_a_search_counts_its_episodes_and_is_drawn(offbench_cli):
    Path("s.toml").write_text(
        'name = "s"\nseeds = [0]\nrungs = [2, 4, 8]\nalgorithms = ["bc"]\n'
        f'datasets = [{{ id = "{PENDULUM}", episodes = 2 }}]'
    )
    tune = "tune", "bc", "--suite", "s.toml", "--try", "width=4..64", "learning-rate=log:1e-4..1e-1"
    assert "with --draws" in offbench_cli(*tune, status=2).err
    offbench_cli(*tune, "--draws", 3, "--stop-at", 4, "--workers", 1, "--together", 3)
    tuning = find_entry("tuning/s/bc/entry.toml").tuning
    assert (tuning.runs, tuning.episodes, tuning.environment_steps) == (3, 12, 2400)  # two rungs
    assert tuning.ranges["width"] == "4..64" and len(tuning.searched["width"]) == 3

    plot = "plot", "tuning/s", "--kind", "budget", "--out", "budget.svg"
    assert "each method's 3 trained policies" in offbench_cli(*plot).out
    assert "episodes spent choosing" in Path("budget.svg").read_text()
    runs = sorted(path.parent for path in Path("tuning").rglob("result.json"))
    estimates = offbench_cli("estimate", *runs, "--dataset", PENDULUM, "--steps", 5, "--json").out
    assert len(json.loads(estimates)["policies"]) == 3
    Path("estimates.json").write_text(estimates)
    assert "Dashed lines" in offbench_cli(*plot, "--estimates", "estimates.json").out
