"""Our simulators take the steps that D4RL's took, on MuJoCo 2.1.0."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from replaying import DATASETS, NO_NOISE, replay
from support import FIXTURES, PENDULUM, save_minari

import offbench
from offbench import OffbenchError
from offbench.catalog.origins import environment_of
from offbench.contract.spaces import ObservationSpace, Part
from offbench.envs.termination import healthy_ranges


@pytest.mark.parametrize("task", DATASETS)
def test_reference_steps_are_taken_to_rounding_error(task):
    """For each change to the engine, one of the steps is wrong without it."""
    with np.load(FIXTURES / "d4rl-steps.npz") as file:
        steps = {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{task}/")}
    errors, observations, rewards, endings = replay(task, steps)
    assert errors.max() < 2e-6 and observations.max() < 1e-4 and rewards.max() < 1e-6
    assert endings.tolist() == steps["done"].tolist()


@pytest.mark.parametrize("task", DATASETS)
def test_so_are_nine_in_ten_of_many_more(task, samples):
    steps = dict(np.load(samples / f"transitions/{task}.npz"))
    errors, _, rewards, endings = replay(task, steps)
    assert np.percentile(errors, 90) < (1e-5 if task == "kitchen" else 1e-6)
    assert rewards.max() < 1e-6 and endings.tolist() == steps["done"].tolist()


@pytest.mark.parametrize("task", DATASETS)
def test_a_seed_gives_one_start_and_copies_share_no_model(task):
    one, other = (offbench.make_env(DATASETS[task]) for _ in range(2))
    one.unwrapped.model.opt.timestep = 1
    assert other.unwrapped.model.opt.timestep < 0.1
    first = one.reset(seed=3)[0]
    assert first in one.observation_space and np.array_equal(first, other.reset(seed=3)[0])
    assert not np.array_equal(first, other.reset(seed=4)[0])


@pytest.mark.parametrize(
    "name", ["walker2d-medium-v2", "ant-medium-v2", "antmaze-large-play-v2", "kitchen-mixed-v0"]
)
def test_an_environment_can_be_sent_to_another_process(name):
    env = offbench.make_env(name).unwrapped
    assert np.array_equal(pickle.loads(pickle.dumps(env)).reset(seed=1)[0], env.reset(seed=1)[0])


@pytest.mark.parametrize(
    ("name", "corner", "limit"),
    [
        ("umaze-diverse", (0, 8), 700),
        ("medium-play", (20, 20), 1000),
        ("large-play", (32, 24), 1000),
    ],
)
def test_an_ant_starts_at_home_upright_with_a_new_goal(name, corner, limit):
    env, goals = offbench.make_env(f"antmaze-{name}-v2"), []
    for seed in range(200):
        observation, _ = env.reset(seed=seed)
        assert abs(observation[:3] - (0, 0, 0.75)).max() <= 0.1
        assert np.linalg.norm(observation[3:7]) == pytest.approx(1)
        goals.append(env.unwrapped.goal - corner)
    assert env.spec.max_episode_steps == limit and 0 < np.min(goals) < np.max(goals) < 1.5
    assert np.mean(goals) == pytest.approx(0.75, abs=0.05)
    assert np.std(goals) == pytest.approx((1.25 / 12) ** 0.5, abs=0.03)


def test_a_kitchen_subtask_pays_once_and_the_fourth_ends_the_episode():
    env = offbench.make_env("kitchen-mixed-v0")
    observation, _ = env.reset(seed=0)
    assert np.flatnonzero(observation[30:]).tolist() == [11, 12, 17, 18, 22, 23, 24, 25, 26, 29]
    kitchen, outcomes = env.unwrapped, []
    noise = abs(np.array([env.reset()[0][:30] for _ in range(200)]) - kitchen.data.qpos).max(0)
    assert noise[[0, 9, 11, 20, 23, 26]] == pytest.approx(
        [1e-2, 5e-4, 5e-5, 1e-2, 5e-4, 1e-2], 0.05
    )
    kitchen.np_random, position = NO_NOISE, kitchen.data.qpos.copy()
    for solved in (slice(22, 23), slice(22, 23), slice(11, 19), slice(23, 30)):
        position[solved] = observation[30:][solved]
        kitchen.set_state(position, np.zeros(29))
        outcomes.append(env.step(np.zeros(9))[1:3])
    assert outcomes == [(1, False), (0, False), (2, False), (1, True)]


def test_a_learned_model_still_knows_when_a_hopper_has_fallen():
    space = ObservationSpace(parts=(Part(key=(), shape=(11,)),))
    assert healthy_ranges(environment_of("hopper-medium-v2"), space)[:2] == (
        (0.7, None),
        (-0.2, 0.2),
    )


def test_any_named_dataset_gives_its_environment_without_its_data(tmp_path):
    assert offbench.make_env("offbench/hopper/mixed-v0").spec.id == "Hopper-v5"
    assert offbench.make_env("remade/hopper-medium-v2").spec.id == "offbench/Hopper-v2"
    assert offbench.make_env(PENDULUM, max_episode_steps=7, g=2).unwrapped.g == 2
    assert not list(tmp_path.iterdir())
    pendulum = gym.make("Pendulum-v1")
    episodes = [(np.zeros((3, 3), np.float32), np.zeros((2, 1), np.float32))]
    save_minari("mine/swing-v0", episodes, None, None, env=pendulum)
    assert offbench.make_env("mine/swing-v0").spec.max_episode_steps == 200
    with pytest.raises(OffbenchError, match="Did you mean hopper-medium-v2"):
        offbench.make_env("hopper-medum-v2")
