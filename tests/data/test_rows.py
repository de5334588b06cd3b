"""Rows, chunks and goals, against values worked out step by step."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parted_logs import dataset_of, filmed
from support import RAW, rows, sampler_of
from torch.fx.experimental.proxy_tensor import make_fx

import offbench
from offbench import OffbenchError
from offbench.agent import BaseConfig, PixelConfig, Transitions
from offbench.contract.spaces import ObservationSpace
from offbench.data.info import describe
from offbench.envs.description import Environment
from offbench.envs.termination import healthy_ranges
from offbench.nn import ReplayBuffer
from offbench.run.graph.trace import batch_tensors, trace_with_sampling

# Each episode: whether each of its steps terminates, and whether its final observation is known.
EPISODES = st.lists(
    st.tuples(st.lists(st.booleans(), min_size=2, max_size=6), st.booleans()),
    min_size=1,
    max_size=4,
)


def numbered(episodes):
    """Row n observes n, pays n + 1 and costs -n. A known final observation is n + 0.5."""
    terminals = np.concatenate([flags for flags, _ in episodes])
    ends, count = np.cumsum([len(flags) for flags, _ in episodes]), len(terminals)
    known, steps = np.array([known for _, known in episodes]), np.arange(count, dtype=np.float32)
    return replace(
        offbench.load_dataset(rows(steps, steps + 1, timeouts=np.isin(steps + 1, ends))),
        terminals=terminals,
        has_final=known,
        final_observations=(ends - 1 + 0.5 * known).astype(np.float32)[:, None],
        extras={"cost": -steps},
    )


@given(EPISODES, st.integers(1, 4))
def test_a_chunk_is_what_stepping_through_the_log_gives(episodes, length):
    dataset = numbered(episodes)
    data, units = sampler_of(dataset)
    batch = data.chunks(40, length, 0.5)
    actions = units.raw_actions(batch.actions)[..., 0].round()
    for at, start in enumerate(batch.observations[:, 0].int().tolist()):
        episode = np.searchsorted(dataset.ends, start, "right")
        last, total, weight, taken = dataset.ends[episode] - 1, 0, 1, 0
        for row in range(start, min(start + length, last + 1)):
            if row == last and not (dataset.has_final[episode] or dataset.terminals[row]):
                break
            total, weight, taken = total + weight * (row + 1), weight * 0.5, taken + 1
            after = row + 1 if row < last else dataset.final_observations[episode, 0]
            if dataset.terminals[row]:
                weight = 0
                break
        assert (batch.rewards[at], batch.discounts[at]) == (total, weight)
        assert batch.next_observations[at, 0] == after
        assert batch.complete[at] == (taken == length or weight == 0)
        assert actions[at].tolist() == [min(start + k, last) for k in range(length)]
        assert batch.mask[at].tolist() == [start + k <= last for k in range(length)]


@given(EPISODES, st.integers(-7, 7))
def test_moved_rows_stay_in_their_episodes_and_gather_extras(episodes, offset):
    dataset = numbered(episodes)
    data, _ = sampler_of(dataset)
    drawn = data.rows(40)
    episode = np.searchsorted(dataset.ends, drawn.index.numpy(), "right")
    moved = np.clip(
        drawn.index.numpy() + offset, dataset.starts[episode], dataset.ends[episode] - 1
    )
    assert data.gather("cost", drawn.shift(offset)).tolist() == (-moved).tolist()


def goal_steps(**law):
    """For goals of row 2, in the first of two episodes of 7 transitions and an eighth step."""
    data, _ = sampler_of(numbered([([False] * 8, False)] * 2))
    batch = data.with_goals(140_000, **law)
    assert torch.equal(batch.reached == 1, batch.goals[:, 0] == batch.observations[:, 0])
    goals = batch.goals[batch.observations[:, 0] == 2, 0].long()
    return (goals.bincount(minlength=16) / len(goals)).tolist()


@pytest.mark.parametrize(
    ("law", "chances"),
    [
        ({}, [0, 0, 0, 1 / 4, 1 / 4, 1 / 4, 1 / 4] + [0] * 9),
        ({"discount": 0.5}, [0, 0, 0, 1 / 2, 1 / 4, 1 / 8, 1 / 8] + [0] * 9),
        (
            {"current": 0.18, "anywhere": 0.42},
            [0.03, 0.03, 0.21, 0.13, 0.13, 0.13, 0.13, 0] + [0.03] * 7 + [0],
        ),
    ],
)
def test_goals_follow_their_law(law, chances):
    found = goal_steps(**law)
    assert found == pytest.approx(chances, abs=0.015)
    assert [share > 0 for share in found] == [chance > 0 for chance in chances]


def test_impossible_shares_are_refused():
    with pytest.raises(OffbenchError, match="add up to at most 1"):
        goal_steps(current=0.6, anywhere=0.6)


def test_images_join_a_batch_as_named_parts():
    dataset = dataset_of(filmed([0, 51, 102]), filmed([204, 255]))
    data, _ = sampler_of(dataset, BaseConfig())
    batch, info = data.transitions(50), describe(dataset)
    before, after = (info.part("camera", o) for o in (batch.observations, batch.next_observations))
    assert before.shape == (50, 16, 16, 3) and info.observation_size == 1 + 768
    assert {round(shade, 3) for shade in before.unique().tolist()} == {0, 0.2, 0.8}
    assert torch.allclose(after, before + 0.2)
    assert data.windows(4, 3).observations.shape == (4, 3, 769)
    assert data.with_goals(4).goals.shape == (4, 769)
    with pytest.raises(OffbenchError, match=r"camera is an image, and \w+ does not take images"):
        offbench.train("td3_bc", dataset, steps=1)


def test_every_draw_fits_in_a_cuda_graph():
    dataset = replace(dataset_of(filmed(range(9)), filmed([7, 8])), episode_weights=np.ones(2))
    data, _ = sampler_of(dataset)

    class Drawer(torch.nn.Linear):
        config, info = PixelConfig(crop=0.5), describe(dataset)

        def update(self, batch, phase):
            return {"cost": batch[0].mean()}

        def sample(self, data):
            return [
                data.gather("cost", data.rows(8).window(3, 1)[0]),
                data.with_goals(8, current=0.2, anywhere=0.3, discount=0.9),
                data.with_goals(8),
                data.chunks(8, 3, 0.9),
                data.sarsa(8),
                data.with_returns(8, 0.9),
                data.windows(8, 3, termination_reward=-1),
            ]

    trace_with_sampling(Drawer(1, 1), data, None)
    drawer = Drawer(1, 1)
    replay = make_fx(lambda: batch_tensors(drawer.sample(data)))()
    assert not torch.equal(replay()[0], replay()[0])


@pytest.mark.parametrize("name", ["Hopper-v5", "Walker2d-v5", "CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("config", [RAW, BaseConfig()])
def test_the_termination_rule_is_the_environments(name, config):
    env, seen, ended = gym.make(name), [], []
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(400):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(observation)
        ended.append(float(terminated))
        if terminated or truncated:
            env.reset()
    dataset = offbench.load_dataset(rows(seen)).with_origin(environment=Environment(id=name))
    _, units = sampler_of(dataset.with_origin(environment=None), config)
    terminates = describe(dataset).termination_rule(config)
    assert terminates(units.observations(torch.from_numpy(dataset.observations))).tolist() == ended
    assert terminates(torch.full((len(observation),), torch.nan)) == 1


def test_no_rule_is_offered_for_a_changed_or_unknown_task():
    space = ObservationSpace.of_arrays(np.zeros((1, 11)))
    changed = Environment(id="Hopper-v5", kwargs={"healthy_z_range": [0, 9]})
    for environment in (None, changed, Environment(id="Acrobot-v1")):
        assert healthy_ranges(environment, space) is None


def test_a_replay_buffer_holds_the_newest_rows_that_were_kept():
    buffer = ReplayBuffer(4, 1, 1)

    def add(values, keep):
        flat = torch.tensor(values)
        vectors = dict.fromkeys(["observations", "actions", "next_observations"], flat[:, None])
        buffer.add(Transitions(**vectors, rewards=flat, terminals=flat), torch.tensor(keep))
        return set(buffer.sample(200).rewards.tolist())

    assert add([1.0, 2.0, 3.0], [1, 0, 1]) == {1, 3}
    assert add([4.0, 5.0, torch.nan, 7.0], [1, 1, 0, 1]) == {3, 4, 5, 7}
    assert buffer.state_dict() == {}
