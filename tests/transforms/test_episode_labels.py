"""Rewards from one label for each episode, and datasets that are joined."""

import numpy as np
import pandas as pd
import pytest
from support import random_rows

import offbench
from offbench import OffbenchError
from offbench.run.resolving import make_spec


def graded(where):
    """Episodes of 2 to 9 steps, whose unlogged reward is linear."""
    rng = np.random.default_rng(0)
    episodes = np.repeat(np.arange(400), rng.integers(2, 10, 400))
    x, a = rng.normal(size=(2, len(episodes)))
    table, true = pd.DataFrame({"episode": episodes, "obs": x, "action": a}), 100 + 3 * x - 2 * a
    grade, last = np.bincount(episodes, true)[episodes], np.diff(episodes, append=-1) != 0
    return table.assign(grade=grade if where == "every" else np.where(last, grade, where)), true


@pytest.mark.parametrize("where", ["every", np.nan, 0.0])
def test_linear_rewards_are_recovered_which_equal_shares_are_not(where):
    table, true = graded(where)
    task = make_spec("iql", table, {"episode_labels": "grade", "steps": 1}).task
    assert np.abs(task.dataset.rewards - true).mean() < 0.3  # equal shares err by 2.6
    assert task.tools.flags() == {"episode_labels": "grade"}


def test_labels_that_are_missing_or_differ_within_an_episode_are_refused():
    table = graded("every")[0]
    for change in (np.nan, table["obs"]):
        faulty = table.assign(grade=table["grade"].mask(table["episode"] == 7, change))
        with pytest.raises(OffbenchError, match="one label for each episode.* episode 7"):
            make_spec("iql", faulty, {"episode_labels": "grade"})


def test_datasets_are_joined_in_order_with_the_union_of_their_actions(offbench_cli):
    first, second = (random_rows(40, discrete=True, seed=seed) for seed in range(2))
    second["actions"] += 1
    for name, log in {"a": first | {"cost": np.ones(40)}, "b": second}.items():
        np.savez(name, **log)
    offbench_cli("data", "join", "a.npz", "b.npz", "--out", "both")
    both = offbench.load_dataset("both")
    assert both.logged_actions().tolist() == [*first["actions"], *second["actions"]]
    assert both.ends.tolist() == [7, 20, 27, 40, 47, 60, 67, 80] and not both.extras
    with pytest.raises(OffbenchError, match="its observations are"):
        offbench.load_dataset([both, offbench.load_dataset(random_rows(observation_size=4))])
