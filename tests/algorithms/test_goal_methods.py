"""The goal-conditioned methods, as a user meets them."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from small_tasks import dataset_of, exported
from support import FAST, PENDULUM, random_rows

import offbench
from offbench.data.episodes import Episode
from offbench.envs.build import import_robotics
from offbench.support.errors import OffbenchError
from offbench.verify import tasks
from offbench.verify.run import verify

NAMES = "gcbc", "gcivl", "gciql", "crl", "qrl", "hiql"
TINY = {"steps": 2, "width": 8, "batch_size": 8}


@pytest.mark.parametrize("name", NAMES)
def test_it_trains_on_a_log_without_rewards_and_heeds_the_goal_when_loaded(name):
    source = random_rows()
    del source["rewards"]
    policy = offbench.load_policy(offbench.train(name, source, **TINY))
    one, other = (policy.act([0, 0, 0], goal=goal) for goal in ([5, 5, 5], [-5, 5, -5]))
    assert one.shape == (2,) and not np.array_equal(one, other)


@pytest.mark.parametrize("name", ["qrl", "hiql"])
def test_it_is_scored_in_one_of_gymnasiums_goal_environments(name):
    import_robotics()
    with gym.make("PointMaze_UMaze-v3") as env:
        actions = np.random.default_rng(0).uniform(-1, 1, (20, 2))
        seen = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]
        parts = {key: np.array([each[key] for each in seen]) for key in seen[0]}
        data = dataset_of([Episode(parts, actions, np.zeros(20), np.zeros(20), True)], env)
    short = {"env": "PointMaze_UMaze-v3", "env_kwargs": {"max_episode_steps": 3}}
    run = offbench.train(name, data, **short, **TINY, **FAST)
    assert run.record.evaluation.lengths == (3, 3)
    policy, moved = offbench.load_policy(run), seen[0] | {"desired_goal": np.array([1.0, -1.0])}
    assert np.array_equal(policy.act(moved), policy.act(seen[0], goal=[1, -1]))
    assert not np.array_equal(policy.act(moved), policy.act(seen[0]))


def test_the_built_in_mazes_set_their_goal():
    with gym.make("offbench/Maze2D-v0", maze="medium") as env:
        env.unwrapped.place(env.reset(seed=0)[1]["goal"])
        assert env.step(np.zeros(2))[1] == 1


def test_an_environment_without_a_goal_is_refused_before_any_training():
    with pytest.raises(OffbenchError, match="gcbc needs a goal.*--env none"):
        offbench.train("gcbc", PENDULUM, out="run", progress_checks=0, **TINY)
    assert not Path("run/metrics.csv").exists()


@pytest.mark.slow
def test_drawn_discrete_actions_are_exported():
    policy = offbench.load_policy(offbench.train("gcbc", random_rows(discrete=True), **TINY))
    inputs = {"observation": [[0, 0, 0]], "goal": [[1, 1, 1]]}
    assert [exported(policy, **inputs, noise=3 * row) for row in np.eye(3)] == [0, 1, 2]


@pytest.mark.parametrize("discrete", [False, True])
def test_in_the_goal_task_most_visits_to_a_side_come_the_long_way(discrete):
    data = tasks.GOALS.dataset(discrete)
    routes = {tuple(route) for route in data.observations.argmax(1).reshape(-1, 6)}
    start, left, right, back = tasks.START, tasks.LEFT, tasks.RIGHT, tasks.BACK
    assert routes == {(start, left, back, *[right] * 3), (start, right, back, *[left] * 3)}


@pytest.mark.parametrize(("name", "passes"), [("gcbc", False), ("gcivl", True), ("bc", None)])
def test_cloning_fails_the_goal_task_and_a_value_method_passes(name, passes):
    (verdict,) = verify(name, ["goals"], steps=150, batch_size=32, width=16, learning_rate=0.01)
    assert verdict.finding.passed is passes
