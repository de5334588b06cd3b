"""Episode boundaries, from flat rows to sampled batches."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import fixture_f, random_rows, rows, sampler_of

import offbench
from offbench import OffbenchError
from offbench.agent import RewardConfig


def drawn_transitions(source):
    batch = sampler_of(source)[0].transitions(2000)
    columns = batch.observations[:, 0], batch.next_observations[:, 0], batch.terminals
    return set(zip(*(column.tolist() for column in columns), strict=True))


def test_the_last_step_is_kept():
    dataset = offbench.load_dataset(fixture_f())
    assert (dataset.episodes, dataset.steps) == (2, 4)
    assert dataset.returns.tolist() == [3, 7]
    assert dataset.terminated.tolist() == [False, True]
    assert dataset.truncated.tolist() == [True, False]


def test_stored_next_observations_let_every_step_serve_td_learning():
    source = fixture_f(next_observations=[[1], [2], [11], [12]])
    assert drawn_transitions(source) == {(0, 1, 0), (1, 2, 0), (10, 11, 0), (11, 12, 1)}


def test_no_transition_crosses_a_reset_and_the_terminal_step_still_serves():
    assert drawn_transitions(fixture_f()) == {(0, 1, 0), (10, 11, 0), (11, 11, 1)}


def test_cloning_uses_the_steps_that_td_learning_cannot():
    pairs = sampler_of(fixture_f())[0].pairs(500)
    assert set(pairs.observations[:, 0].tolist()) == {0, 1, 10, 11}


def test_no_window_spans_two_episodes():
    windows = sampler_of(fixture_f())[0].windows(500, 3)
    seen = zip(windows.observations[..., 0].tolist(), windows.mask.tolist(), strict=True)
    assert {(*observations, *mask) for observations, mask in seen} == {
        (0, 1, 0, 1, 1, 0),
        (1, 0, 0, 1, 0, 0),
        (10, 11, 0, 1, 1, 0),
        (11, 0, 0, 1, 0, 0),
    }


def test_an_unfinished_tail_is_a_truncated_episode():
    dataset = offbench.load_dataset(rows(range(5), terminals=[0, 1, 0, 0, 0]))
    assert dataset.lengths.tolist() == [2, 3]
    assert dataset.truncated.tolist() == [False, True]


def test_returns_to_go_include_the_steps_own_reward():
    windows = sampler_of(rows([0, 1, 2], [1, 2, 3]))[0].windows(50, 3)
    whole = windows.mask.sum(1) == 3
    assert windows.returns_to_go[whole][0].tolist() == [6, 5, 3]
    assert windows.timesteps[whole][0].tolist() == [0, 1, 2]


def test_range_scaling_uses_the_real_boundaries():
    source = rows(range(9), np.repeat([1, 10, 2], 3), timeouts=[0, 0, 1] * 3)
    sampler, _ = sampler_of(source, RewardConfig(reward_normalization="range"))
    expected = [1000 * reward / (30 - 3) for reward in (1, 2, 10)]
    assert sampler.transitions(300).rewards.unique().tolist() == pytest.approx(expected)


def test_the_top_fraction_counts_episodes_by_return():
    source = rows(range(7), [9, 1, 1, 1, 1, 2, 3], timeouts=[1, 0, 0, 0, 1, 0, 1])
    sampler, _ = sampler_of(source)
    assert set(sampler.pairs(300, 0.01).observations[:, 0].tolist()) == {0}
    assert set(sampler.pairs(300, 2 / 3).observations[:, 0].tolist()) == {0, 5, 6}


def test_steps_are_drawn_uniformly_whatever_their_episodes_length():
    sampler, _ = sampler_of(rows(range(10), terminals=[1] + [0] * 8 + [1]))
    counts = torch.bincount(sampler.transitions(50_000).observations[:, 0].long())
    assert (counts - 5000).abs().max() < 300


def test_a_break_in_the_chain_of_next_observations_ends_an_episode():
    """What d4rl.qlearning_dataset returns: no timeouts, and the timed-out rows dropped."""
    source = rows([0, 1, 10, 11], next_observations=[[1], [2], [11], [12]], terminals=[0] * 4)
    dataset = offbench.load_dataset(source)
    assert dataset.lengths.tolist() == [2, 2]
    assert dataset.final_observations.tolist() == [[2], [12]]


def test_done_beside_a_timeout_flag_is_no_termination():
    dataset = offbench.load_dataset(rows(range(4), dones=[0, 1, 0, 1], timeouts=[0, 1, 0, 0]))
    assert dataset.terminals.tolist() == [False, False, False, True]


def test_a_lone_end_flag_at_the_time_limit_is_a_truncation():
    source = rows(range(5), dones=[0, 0, 1, 0, 1])
    dataset = offbench.load_dataset(source, time_limit=3)
    assert dataset.terminated.tolist() == [False, True]
    explicit = rows(range(5), terminated=[0, 0, 1, 0, 1])
    assert offbench.load_dataset(explicit, time_limit=3).terminated.tolist() == [True, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, 2, 3]}, r"rewards has shape \(3,\), but actions has 4 rows"),
        ({"rewards": np.ones((4, 2))}, r"rewards has shape \(4, 2\)"),
        ({"terminals": [0, 2, 0, 0]}, "terminals is 2 at row 1; expected 0 or 1"),
        ({"rewards": [1, 2, np.inf, 4]}, "reward is inf at row 2"),
        ({"observations": [[0], [1], [np.nan], [3]]}, r"observation\[0\] is nan at row 2"),
        ({"observations": [[0], [1], [1e60], [3]]}, "is inf at row 2"),
        ({"observations": [[0], [1, 2], [3], [4]]}, "not a rectangular array"),
        ({"observations": list("abcd")}, "not an array of numbers"),
        ({"observations": np.zeros((4, 64, 64, 3))}, "is an image. Store it as uint8"),
        ({"actions": np.zeros((0, 1))}, "holds no steps"),
    ],
)
def test_bad_arrays_are_refused_at_load_time(changes, message):
    with pytest.raises(OffbenchError, match=message):
        offbench.load_dataset(fixture_f() | changes)


def test_a_missing_field_lists_the_keys_that_are_there():
    with pytest.raises(OffbenchError, match="no actions. Its keys are: obs, rew"):
        offbench.load_dataset({"obs": [[1.0]], "rew": [[1.0]]})


episodes = st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=8)


@given(episodes, st.booleans(), st.integers(1, 5))
def test_batches_hold_exactly_what_the_episodes_do(shape, with_final, length):
    """Observation 100·e + t marks step t of episode e, and pays t + 1."""
    source, expected = [], set()
    for index, (steps, terminated) in enumerate(shape):
        marks = 100.0 * index + np.arange(steps + 1)
        source.append(
            {
                "obs": marks[: steps + with_final, None],
                "action": np.zeros((steps, 1)),
                "reward": np.arange(1, steps + 1),
                "terminated": terminated,
            }
        )
        expected |= {(mark, mark + 1, 0) for mark in marks[:-2]}
        if with_final or terminated:
            expected.add((marks[-2], marks[-2] + with_final, terminated))
    if expected:
        assert drawn_transitions(source) == expected

    windows = sampler_of(source)[0].windows(64, length)
    for row in range(64):
        index, first = divmod(int(windows.observations[row, 0]), 100)
        times = list(range(first, min(first + length, shape[index][0])))
        padding = [0] * (length - len(times))
        to_go = [sum(range(time + 1, shape[index][0] + 1)) for time in times]
        assert (
            windows.observations[row, :, 0].tolist() == [100 * index + t for t in times] + padding
        )
        assert windows.timesteps[row].tolist() == times + padding
        assert windows.returns_to_go[row].tolist() == to_go + padding
        assert windows.mask[row].tolist() == [1] * len(times) + padding


@given(episodes)
def test_every_way_of_marking_episodes_gives_the_same_dataset(shape):
    lengths = [steps for steps, _ in shape]
    ids = np.repeat(np.arange(len(lengths)), lengths)
    last = np.append(ids[1:] != ids[:-1], True)
    marks = [{"timeouts": last}, {"episode_starts": np.roll(last, 1)}, {"episode_id": ids}]
    marks.append({"Truncations": last[:, None].astype(np.float64)})
    loaded = [offbench.load_dataset(rows(range(len(ids)), **mark)) for mark in marks]
    assert loaded[0].lengths.tolist() == lengths
    assert len({dataset.content_hash for dataset in loaded}) == 1


def test_the_hash_changes_with_any_value():
    changes = [{}, {"rewards": [1, 2, 3, 5]}, {"terminals": [0] * 4}, {"timeouts": [1, 0, 0, 0]}]
    changes += [{key: [[0.0], [1], [10], [12]]} for key in ("observations", "actions")]
    hashes = {offbench.load_dataset(fixture_f() | change).content_hash for change in changes}
    assert len(hashes) == len(changes)


def test_next_actions_never_cross_a_reset():
    data, units = sampler_of(fixture_f(next_observations=[[1], [2], [11], [12]]))
    batch = data.sarsa(200)
    following = units.raw_actions(batch.next_actions)[:, 0].round() * batch.continues
    found = set(zip(batch.observations[:, 0].tolist(), following.tolist(), strict=True))
    assert found == {(0, 1), (1, 0), (10, 11), (11, 0)}


def test_windows_reach_back_only_to_their_own_episodes_start():
    data, _ = sampler_of(fixture_f())
    for edges, expected in [
        (True, {(0, 0, 1), (0, 1, 1), (10, 10, 11), (10, 11, 11)}),
        (False, {(0, 0, 1), (0, 1, 0), (0, 10, 11), (10, 11, 0)}),
    ]:
        batch = data.windows(200, 3, history=1, repeat_edges=edges)
        assert set(map(tuple, batch.observations[..., 0].tolist())) == expected
        assert set(map(tuple, batch.mask.tolist())) == {(0, 1, 1), (1, 1, 0)}


@pytest.mark.parametrize("discount", [0.0, 0.9, 1.0])
def test_discounted_returns_follow_the_recipe_and_penalise_terminations_alone(discount):
    source = random_rows() | {"observations": np.arange(60.0)[:, None]}
    config = RewardConfig(standardize_observations=False, reward_scale=2, reward_shift=-1)
    rewards = 2 * source["rewards"] - 1 - 50 * source["terminals"]
    ends, expected = source["terminals"] | source["timeouts"], np.zeros(61)
    for row in reversed(range(60)):
        expected[row] = rewards[row] + discount * expected[row + 1] * (not ends[row])
    batch = sampler_of(source, config)[0].windows(500, 1, discount=discount, termination_reward=-50)
    drawn = batch.observations.flatten().long()
    np.testing.assert_allclose(batch.rewards[:, 0], rewards[drawn], atol=1e-4)
    np.testing.assert_allclose(batch.returns_to_go[:, 0], expected[drawn], atol=1e-4)


@pytest.mark.parametrize(("shift", "returns"), [(0, [2, 2, 5, 4]), (-5, [-7, -6, -2.5, -1])])
def test_a_cut_off_episode_goes_on_paying_a_cost_but_not_earning_a_gain(shift, returns):
    config = RewardConfig(standardize_observations=False, reward_shift=shift)
    batch = sampler_of(fixture_f(next_observations=[[1], [2], [11], [12]]), config)[0].with_returns(
        99, 0.5
    )
    found = dict(zip(batch.observations[:, 0].tolist(), batch.returns.tolist(), strict=True))
    assert found == dict(zip([0, 1, 10, 11], returns, strict=True))
