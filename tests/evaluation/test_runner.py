"""The one episode runner: goals, tasks, success, and data that grows while it is drawn from."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import FAST, RAW, build, random_rows, rows

import offbench
from offbench import OffbenchError
from offbench.agent import Agent, BaseConfig
from offbench.data.episodes import from_episodes, iterate_episodes
from offbench.data.origin import Origin
from offbench.data.units import Units
from offbench.envs.description import Environment
from offbench.evaluation import rollout
from offbench.evaluation.rescore import rescore
from offbench.evaluation.rollout import Stream, episode_seeds, evaluate
from offbench.evaluation.runner import LiveEpisode
from offbench.online.growing import GrowingSampler
from offbench.run.task import make_task
from offbench.support import devices


class Jump(gym.Env):
    """Task n sets the goal 10 n. An action is where to land, as far as 25; it pays the seed."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(0, 100, (1,))

    def __init__(self, key="success"):
        self.key, self.info = key, {}

    def reset(self, *, seed=None, options=None):
        self.goal, self.pay = 10.0 * (options or {}).get("task_id", 1), seed
        return np.zeros(1, np.float32), {"goal": np.array([self.goal])}

    def step(self, action):
        place = np.minimum(action, 25)
        self.info[self.key] = abs(place[0] - self.goal) < 0.1  # one dict for every step
        return place, self.pay, True, False, self.info


gym.register("Jump-v0", Jump, disable_env_checker=True)
JUMP = Environment(id="Jump-v0", tasks=3, scored_by_success=True, max_episode_steps=1)


class Noisy(gym.RewardWrapper):
    def reward(self, reward):
        return np.random.random()


gym.register("NoisyHopper-v0", lambda: Noisy(gym.make("Hopper-v5")))


class Obedient(Agent):
    config: BaseConfig
    takes_goals = True

    def act(self, step, memory):
        return step.goals / 50 - 1


def obedient():
    policy, _ = build("bc", rows([0, 100]), standardize_observations=False)
    agent = Obedient(policy.agent.config, policy.agent.info)
    return type(policy)(agent, policy.header, policy.algorithm)


@pytest.mark.parametrize("key", ["success", "is_success"])
def test_episodes_take_turns_at_the_tasks_and_the_score_is_of_successes(key, monkeypatch):
    monkeypatch.setattr(rollout, "LARGEST_BATCH", 2)
    result = evaluate(obedient(), JUMP.replace(kwargs={"key": key}), [5, 6, 7, 8, 9])
    assert result.successes == (True, True, False, True, True) and result.score == 80
    assert result.task_scores(JUMP) == {1: 100, 2: 100, 3: 0} and result.mean_return == 7


def test_success_that_is_never_reported_is_an_error_and_not_a_score_of_0():
    with pytest.raises(OffbenchError, match="neither success nor is_success"):
        evaluate(obedient(), JUMP.replace(kwargs={"key": "won"}), [1])


def test_the_caller_hears_of_each_step_of_the_batch():
    policy, _ = build("bc", random_rows(action_size=1))
    calls, short = [], Environment(id="Pendulum-v1", max_episode_steps=7)
    evaluate(policy, short, [1, 2, 3], on_step=lambda: calls.append(1))
    assert len(calls) == 7


@pytest.mark.parametrize(
    ("environment", "sizes", "threaded"),
    [
        (Environment(id="Hopper-v5"), (11, 3), True),
        (Environment(id="offbench/Adroit-v0", kwargs={"task": "pen"}), (45, 24), True),
        (Environment(id="offbench/Maze2D-v0"), (4, 2), False),
        (Environment(id="NoisyHopper-v0"), (11, 3), False),
    ],
    ids=lambda value: getattr(value, "id", ""),
)
def test_threads_step_only_simulators_that_share_nothing(environment, sizes, threaded, monkeypatch):
    policy, _ = build("bc", random_rows(60, *sizes), width=8)
    environment, step, stepped_by = (
        environment.replace(max_episode_steps=30),
        LiveEpisode.step,
        set(),
    )

    def noted(episode, action):
        stepped_by.add(threading.get_ident())
        step(episode, action)

    monkeypatch.setattr(LiveEpisode, "step", noted)
    alone = evaluate(policy, environment, range(4))
    with devices.threads(3):
        together = evaluate(policy, environment, range(4))
    assert together == alone or not threaded  # torch's own threads may round differently
    assert (len(stepped_by) > 1) == threaded


def test_a_final_evaluation_begins_with_the_tasks_own_test_starts():
    fixed = JUMP.replace(test_seeds=(11, 12, 13))
    dataset = offbench.load_dataset(rows([0, 100])).with_origin(environment=fixed)
    run = offbench.train("bc", dataset, steps=1, seed=4, **FAST)
    policy = offbench.load_policy(run)
    assert run.record.evaluation.returns == (11, 12) and rescore(policy) == run.record.evaluation
    assert len(set(rescore(policy, episodes=5).returns) - {11, 12, 13}) == 2
    assert not {11, 12} & {*rescore(policy, seed=5).returns}
    assert not {11, 12} & {*episode_seeds(4, Stream.PROGRESS, 2, fixed)}


@pytest.mark.parametrize("logged_share", [0, 0.25])
def test_added_episodes_are_drawn_whole_and_in_their_share(logged_share):
    def counted(first, lengths):
        steps = first + np.arange(sum(lengths))
        ends = np.isin(steps, first + np.cumsum(lengths) - 1)
        arrays = rows(steps, steps, timeouts=ends, next_observations=steps[:, None] + 1.0)
        return make_task(offbench.load_dataset(arrays), None)

    logged = counted(-10, [4, 6])
    added = counted(0, np.random.default_rng(0).integers(1, 90, 60)).dataset
    data = GrowingSampler(logged.dataset, Units(RAW, logged.info), logged_share)
    torch.manual_seed(0)
    for episode, end in zip(iterate_episodes(added), added.ends, strict=True):
        spaces = added.observation_space, added.action_space
        data.add(from_episodes([episode], len(episode.rewards), *spaces, Origin(id="new")))
        drawn = data.rows(400, transitions=True)
        batch = data.transitions_at(drawn)
        steps = batch.observations[:, 0]
        assert (steps < 0).float().mean() == logged_share and end - 40 <= steps.max() < end
        assert torch.equal(batch.next_observations[:, 0], steps + 1)
        last = steps + drawn.steps_left
        assert set(last.tolist()) <= {-7, -1, *(added.ends - 1)}
        assert torch.equal(data.returns_to_go(drawn), (steps + last) * (drawn.steps_left + 1) / 2)
    best = data.pairs(400, top_fraction=1e-6).observations[:, 0]
    number = added.returns.argmax()
    assert set(best[best >= 0].tolist()) <= set(range(added.starts[number], added.ends[number]))
