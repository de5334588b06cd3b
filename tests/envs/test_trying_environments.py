"""What is learned of a user's environment by playing it, before any training."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import offbench
from offbench import OffbenchError
from offbench.envs.choice import Choice
from offbench.envs.trying import copies_are_unsound
from offbench.evaluation.runner import LiveEpisode
from offbench.run.task import make_task
from offbench.support import randomness
from offbench.support.devices import CPU

QUICK = {"steps": 2, "episodes": 4, "progress_checks": 0}


class Drift(gym.Env):
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-9, 9, (1,))

    def __init__(self, ends=5, terminates=False):
        self.ends, self.terminates = ends, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, self.draw()
        return self.see(), {}

    def draw(self):
        return self.np_random.uniform(-1, 1, 2)

    def see(self):
        return self.place

    def step(self, action):
        self.time += 1
        over = self.time == self.ends
        return (
            self.see(),
            self.place[:1],
            over and self.terminates,
            over and not self.terminates,
            {},
        )


def log(length=5, shape=(2,), scale=1, **others):
    rng, steps = np.random.default_rng(0), 40 * length
    return {
        "observations": scale * rng.uniform(-1, 1, (steps, *shape)),
        "actions": rng.uniform(-1, 1, (steps, 1)),
        "rewards": rng.normal(size=steps),
        "dones": np.arange(steps) % length == length - 1,
    } | others


def joined(arrays, env, **kwargs):
    return make_task(offbench.load_dataset(arrays), Choice.of(env, kwargs)).dataset


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"reset": lambda self: np.zeros(2)}, "fails in reset.*old Gym"),
        ({"reset": lambda self, **_: np.zeros(2)}, r"must return \(observation, info\)"),
        ({"step": lambda self, _: (np.zeros(2), 0, False, {})}, "terminated, truncated, info"),
        ({"step": lambda self, _: (np.zeros(2), [1, 2], 0, 0, {})}, "must be one number"),
        ({"see": lambda self: np.zeros(3)}, "does not keep to its observation space"),
    ],
)
def test_a_broken_interface_is_refused_before_training(method, message):
    with pytest.raises(OffbenchError, match=message):
        joined(log(), type("Broken", (Drift,), method))


def test_a_grid_fits_its_flattened_form_and_not_its_transpose():
    class Grid(Drift):
        observation_space = spaces.Box(-1, 1, (2, 3))

        def see(self):
            return np.zeros((2, 3))

    assert joined(log(shape=(6,)), Grid).observation_space.size == 6
    with pytest.raises(OffbenchError, match=r"\(2, 3\).*\(3, 2\)"):
        joined(log(shape=(3, 2)), Grid)


def test_a_log_in_other_units_is_refused_unless_the_bounds_mean_nothing():
    with pytest.raises(OffbenchError, match="outside its bounds of -1 and 1"):
        joined(log(scale=3), Drift)
    assert joined(log(scale=1.1), Drift).steps == 200
    loose = type("Loose", (Drift,), {"see": lambda self: 3 * self.place})
    assert joined(log(scale=3), loose).steps == 200


def test_an_environment_that_ignores_seeds_plays_the_episodes_that_one_copy_would():
    class OwnLuck(Drift):
        def __init__(self):
            super().__init__()
            self.luck = np.random.default_rng(3)

        def draw(self):
            return self.luck.uniform(-1, 1, 2)

    returns = offbench.train("bc", log(), env=OwnLuck, **QUICK).record.evaluation.returns
    assert returns == pytest.approx(5 * np.random.default_rng(3).uniform(-1, 1, (4, 2))[:, 0])


def returns_in(env):
    return offbench.train("bc", log(), env=env, **QUICK).record.evaluation.returns


@pytest.mark.parametrize("shared", ["buffer", "simulator"])
def test_copies_that_share_their_state_play_what_separate_ones_do(shared):
    state = np.zeros(2)

    class Steered(Drift):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + action, *rest

    class OneBuffer(Steered):
        def see(self):
            state[:] = self.place
            return state

    class OneSimulator(Steered):
        place = property(lambda self: state.copy(), lambda self, new: np.copyto(state, new))

    env = OneBuffer if shared == "buffer" else OneSimulator
    assert returns_in(env) == pytest.approx(returns_in(Steered), abs=1e-5)


def test_copies_that_seed_the_global_stream_are_still_played_side_by_side():
    class Global(Drift):
        def reset(self, *, seed=None, options=None):
            np.random.seed(seed)
            return super().reset(seed=seed)

        def see(self):
            return np.random.uniform(-1, 1, 2)

    assert not copies_are_unsound(Global(), Global(), "Global", lambda: randomness.seeded(0, CPU))


@pytest.mark.parametrize(("ends", "played"), [(17, 17), (None, 5)])
def test_only_an_endless_environment_is_cut_at_the_logs_length(ends, played):
    run = offbench.train("bc", log(), env=Drift, env_kwargs={"ends": ends}, **QUICK)
    assert run.record.evaluation.lengths == (played,) * 4


@pytest.mark.parametrize("limit", [{}, {"max_episode_steps": 5}])
@pytest.mark.parametrize("terminates", [False, True])
def test_a_lone_end_flag_means_what_the_environment_does_there(terminates, limit):
    assert (joined(log(), Drift, terminates=terminates, **limit).terminated == terminates).all()


def test_a_bandit_log_trains():
    kwargs = {"ends": 1, "terminates": True}
    assert offbench.train("iql", log(1), env=Drift, env_kwargs=kwargs, **QUICK).record.updates == 2
    assert offbench.load_dataset(log(1), time_limit=1).terminated.all()


def test_whole_numbers_are_amounts_where_the_environment_takes_a_box():
    amounts = np.arange(200) % 3 * 4 - 2
    assert joined(log(actions=amounts), Drift).actions[:, 0].tolist() == amounts.tolist()


def test_a_box_of_integers_is_given_the_nearest_ones():
    counted = type("Counted", (Drift,), {"action_space": spaces.Box(-9, 9, (2,), np.int64)})
    episode = LiveEpisode(counted(), 0)
    episode.step(np.float32([1.9, -2.6]))
    assert episode.action.tolist() == [2, -3] and episode.action in counted.action_space


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([3, 2], start=[-1, 0])]
)
def test_whole_numbers_stored_as_floats_are_categories_where_the_environment_has_those(space):
    space.seed(0)
    taken = np.array([space.sample() for _ in range(200)])
    env = type("Choosing", (Drift,), {"action_space": space})
    assert np.array_equal(joined(log(actions=taken.astype(float)), env).logged_actions(), taken)
    with pytest.raises(OffbenchError, match="the data's are continuous"):
        joined(log(actions=taken + 0.5), env)


def test_actions_in_other_units_are_refused_and_unclipped_noise_is_not():
    noise = np.random.default_rng(0).normal(size=(200, 1))
    assert joined(log(actions=9 + 9 * noise), Drift).action_space.high == (9,)
    with pytest.raises(OffbenchError, match=r"action\[0\] runs from .* bounds of -9 and 9"):
        joined(log(actions=50 + 9 * noise), Drift)


@pytest.mark.parametrize(("soonest", "limit"), [(30, 1000), (1, 20)])
def test_a_logs_time_limit_stands_only_if_random_play_ends_before_it(soonest, limit):
    class Failing(Drift):
        def reset(self, *, seed=None, options=None):
            start = super().reset(seed=seed)
            self.ends = soonest + self.np_random.integers(15)
            return start

    assert joined(log(20), Failing, terminates=True).origin.environment.max_episode_steps == limit
