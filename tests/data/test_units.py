"""Spaces, and the conversions between an environment's units and an agent's."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import FAST, PENDULUM, fixture_f, python, rows, sampler_of

import offbench
from offbench import OffbenchError
from offbench.agent import BaseConfig, RewardConfig
from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.nn import TanhGaussian


def test_actions_in_any_bounds_map_to_the_unit_box_and_back():
    dataset = offbench.load_dataset(rows([75, 75]))
    sampler, units = sampler_of(replace(dataset, action_space=ActionSpace.box((1,), 0, 100)))
    assert sampler.pairs(2).actions.tolist() == [[0.5], [0.5]]
    assert units.raw_actions(torch.tensor([[0.5], [7.0]])).tolist() == [[75], [100]]
    on_the_bound = units.actions(torch.tensor([[100.0]]))
    assert TanhGaussian(torch.zeros(1, 1), torch.zeros(1, 1)).log_prob(on_the_bound).isfinite()


def test_without_an_environment_the_bounds_are_the_datas():
    source = rows([1, 2, 3]) | {"actions": [[20.0, 5], [30, 5], [25, 5]]}
    _, units = sampler_of(source)
    assert units.actions(torch.tensor([[30.0, 5], [25, 5]])).tolist() == [[1, 0], [0, 0]]
    assert units.raw_actions(torch.tensor([[-1.0, 1]])).tolist() == [[20, 5]]


def test_the_action_type_comes_from_the_dtype_and_not_the_values():
    floats = offbench.load_dataset(rows([20, 30])).action_space
    assert (floats.type, floats.size) == ("continuous", 1)
    integers = offbench.load_dataset(rows([1, 2]) | {"actions": [20, 30]}).action_space
    assert integers.values == (20, 30)


def test_logged_discrete_actions_take_their_places_in_the_environments_space():
    source = rows(np.zeros((2, 6))) | {"actions": [2, 0]}
    run = offbench.train("bc", source, env="Acrobot-v1", steps=1, **FAST)
    assert offbench.load_policy(run).agent.info.action_space.values == (0, 1, 2)


def test_a_policy_answers_in_the_logs_own_action_values():
    source = rows([-1, 1] * 8) | {"actions": [30, 20] * 8}
    policy = offbench.load_policy(offbench.train("bc", source, steps=50))
    assert [policy.act([-1]), policy.act([1])] == [30, 20]


def test_dict_observations_are_ordered_by_key_everywhere():
    source = rows([0]) | {"observations": {"b": [[3]], "a": [[1, 2]]}}
    dataset = offbench.load_dataset(source)
    assert dataset.observations.tolist() == [[1, 2, 3]]
    pairs = [("b", gym.spaces.Box(0, 9, (1,))), ("a", gym.spaces.Box(0, 9, (2,)))]
    from_env = ObservationSpace.of_gym(gym.spaces.Dict(pairs))
    assert from_env == dataset.observation_space
    assert from_env.flatten({"b": [3], "a": [1, 2]}).tolist() == [[1, 2, 3]]
    policy = offbench.load_policy(offbench.train("bc", dataset, steps=1))
    assert policy.flatten({"b": [3], "a": [1, 2]}).tolist() == [[1, 2, 3]]
    with pytest.raises(OffbenchError, match="no key 'b'"):
        policy.act({"a": [1, 2]})


def test_discrete_and_tuple_observations_are_one_hot():
    space = gym.spaces.Tuple([gym.spaces.Discrete(3, start=1), gym.spaces.Box(0, 9, (1,))])
    flat = ObservationSpace.of_gym(space)
    assert flat.flatten((2, [7])).tolist() == [[0, 1, 0, 7]]
    with pytest.raises(OffbenchError, match="outside 1 to 3"):
        flat.flatten((0, [7]))


@pytest.mark.parametrize("value", [5, 0.1, 1e7 + 1])
def test_a_constant_column_becomes_zero(value):
    sampler, _ = sampler_of(rows([value] * 3), BaseConfig())
    assert sampler.pairs(3).observations.tolist() == [[0]] * 3


def test_the_normaliser_travels_with_the_policy():
    run = offbench.train("bc", rows([8, 12]), steps=1)  # mean 10, std 2
    seen = python(f"""
import offbench
policy = offbench.load_policy({str(run.folder)!r})
policy.agent.actor.register_forward_pre_hook(lambda _, inputs: print(inputs[0].item()))
policy.act([14])""")
    assert float(seen) == pytest.approx(2, abs=2e-3)


def test_a_reward_recipe_changes_batches_and_nothing_else():
    dataset = offbench.load_dataset(rows([0, 1], [0, 1], terminals=[0, 1]))
    sampler, _ = sampler_of(dataset, RewardConfig(reward_scale=10, reward_shift=-5))
    assert sampler.transitions(50).rewards.unique().tolist() == [-5, 5]
    assert sampler.windows(50, 1).returns_to_go.unique().tolist() == [0, 5]
    assert dataset.rewards.tolist() == [0, 1]


def test_scores_use_raw_rewards_and_the_recipe_is_recorded():
    record = offbench.train(
        "iql",
        PENDULUM,
        steps=2,
        reward_normalization="none",
        reward_scale=10,
        reward_shift=500,
        **FAST,
    ).record
    assert record.reward_recipe.model_dump() == {"scale": 10, "shift": 500}
    assert record.config["reward_shift"] == 500
    assert all(-17 * 200 < value < 0 for value in record.evaluation.returns)


def test_standardised_rewards_have_mean_zero_and_std_one():
    _, units = sampler_of(fixture_f(), RewardConfig(reward_normalization="standard"))
    scaled = units.rewards(torch.tensor([1.0, 2, 3, 4]))
    assert scaled.tolist() == pytest.approx([(r - 2.5) / 1.25**0.5 for r in (1, 2, 3, 4)])
