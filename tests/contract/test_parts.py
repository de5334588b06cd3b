"""What a dataset holds beside vectors: extras, images, and discrete values of several kinds."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from parted_logs import ORIGIN, dataset_of, filmed
from support import FAST, fixture_f, random_rows

import offbench
from offbench import OffbenchError
from offbench.catalog import cache
from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.actions import index_actions
from offbench.data.episodes import Episode, concatenate, from_episodes, iterate_episodes


def test_extras_and_images_follow_their_rows():
    first, second = dataset_of(filmed([1, 2, 3]), filmed([7, 8])), dataset_of(filmed([20, 21]))
    kept = concatenate([first, second], ORIGIN).select(np.array([True, False, True])).checked()
    assert kept.observations.tolist() == [[1], [2], [20]]
    assert kept.images["camera"].dtype == np.uint8
    assert kept.images["camera"][:, 5, 5, 0].tolist() == kept.extras["cost"].tolist() == [1, 2, 20]
    assert kept.final_images["camera"][:, 5, 5, 0].tolist() == [3, 21]
    assert [e.extras["cost"].tolist() for e in iterate_episodes(kept)] == [[1, 2], [20]]


def test_the_cache_maps_extras_and_images(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SMALLEST_CACHED_BYTES", 0)
    (source := tmp_path / "source").write_text("x")
    read = dataset_of(filmed([1, 2, 3]))
    read = replace(read, extras={"../a/cost": read.extras["cost"]})
    cache.cached(source, "made", lambda: read)
    again = cache.cached(source, "made", pytest.fail)
    assert isinstance(again.images["camera"].base, np.memmap)
    assert again.extras["../a/cost"].tolist() == [1, 2]
    fresh = replace(again)  # without the hashes that were stored
    assert (fresh.content_hash, fresh.extras_hash) == (read.content_hash, read.extras_hash)


def test_pixels_are_in_the_content_hash_and_extras_in_one_of_their_own():
    plain, dearer = dataset_of(filmed([1, 2])), dataset_of(filmed([1, 2], cost=1))
    darker = replace(plain, images={"camera": 0 * plain.images["camera"]})
    assert plain.content_hash == dearer.content_hash != darker.content_hash
    assert plain.extras_hash == darker.extras_hash != dearer.extras_hash
    assert offbench.load_dataset(fixture_f()).extras_hash is None


def test_a_gap_in_an_extra_matters_only_when_it_is_read():
    dataset = dataset_of(filmed([1, 2], cost=np.nan))
    with pytest.raises(OffbenchError, match="cost is nan at row 0"):
        dataset.extra("cost")
    with pytest.raises(OffbenchError, match=r"no 'risk' at each step.*it has: cost"):
        dataset.extra("risk")


def test_images_cannot_be_dropped_unnoticed():
    episode = filmed([1, 2])
    with pytest.raises(OffbenchError, match=r"camera has shape .* an image"):
        ObservationSpace.of_arrays(episode.observations)
    with pytest.raises(OffbenchError, match="expected an image"):
        replace(dataset_of(episode), images={}).checked()


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(3, 6)), min_size=1))
def test_joint_actions_give_back_what_was_logged(logged):
    declared = ActionSpace.of_gym(spaces.MultiDiscrete([3, 4], start=[-1, 3]))
    positions, _ = index_actions("log", np.array(logged), declared)
    assert positions.tolist() == [4 * (a + 1) + b - 3 for a, b in logged]
    assert declared.factor_positions[positions].tolist() == [[a + 1, b - 3] for a, b in logged]
    positions, guessed = index_actions("log", np.array(logged), None)
    assert guessed.size == len(set(logged))
    assert [guessed.values[at] for at in positions] == logged
    assert ActionSpace.parse(guessed.model_dump_json(), "space") == guessed


def test_too_many_combinations_are_refused():
    with pytest.raises(OffbenchError, match="combine in 59,049 ways"):
        ActionSpace.of_gym(spaces.MultiDiscrete([3] * 10))


class Dials(gym.Env):
    """Pays when two dials are turned to the place's quotient and remainder by 3."""

    observation_space = spaces.Discrete(6)
    action_space = spaces.MultiDiscrete([2, 4])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(6))
        return self.place, {}

    def step(self, action):
        assert action in self.action_space
        return self.place, float(tuple(action) == divmod(self.place, 3)), True, False, {}


gym.register("Dials-v0", entry_point=Dials, max_episode_steps=1)


def dials(places):
    turns = np.stack(np.divmod(places, 3), axis=1)
    played = [Episode([[p]], [t], [1], [1], False) for p, t in zip(places, turns, strict=True)]
    space = ObservationSpace.of_arrays(places[:, None])
    dataset = from_episodes(played, len(places), space, index_actions("", turns, None)[1], ORIGIN)
    assert dataset.logged_actions().tolist() == turns.tolist()
    return dataset


def test_discrete_observations_and_multidiscrete_actions_train_and_score():
    settings = FAST | {
        "episodes": 20,
        "steps": 300,
        "learning_rate": 0.01,
        "width": 32,
        "batch_size": 32,
    }
    run = offbench.train("bc", dials(np.arange(60) % 6), env="Dials-v0", **settings)
    assert run.record.evaluation.mean_return == 1
    policy = offbench.load_policy(run)
    assert (policy.agent.info.observation_size, policy.agent.info.action_size) == (6, 8)
    assert policy.act(5).tolist() == [1, 2]


def test_a_lone_named_part_fits_an_environment_of_plain_vectors():
    log = random_rows(action_size=1)
    log["observations"] = np.tanh(log["observations"])
    named = offbench.load_dataset(log | {"observations": {"state": log["observations"]}})
    assert named.observation_space.parts[0].key == ("state",)
    runs = [
        offbench.train("bc", source, env="Pendulum-v1", steps=1, out=out, **FAST)
        for out, source in [("named", named), ("plain", log)]
    ]
    assert runs[0].record.evaluation == runs[1].record.evaluation


def test_a_state_that_the_environment_lacks_is_refused():
    with pytest.raises(OffbenchError, match="value outside 0 to 5"):
        offbench.train("bc", dials(np.arange(7)), env="Dials-v0", steps=1)
