"""Methods that the harness has never heard of, written from docs/writing-an-algorithm.md alone."""

import re
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from following import assert_follows_eager_and_resumes_exactly, lively
from gymnasium import spaces
from small_tasks import dataset_of, exported
from support import AGENTS, FAST, PENDULUM, interrupted, same_weights, weights

import offbench
from offbench.agent import BaseConfig
from offbench.code.algorithm_files import find_algorithm
from offbench.data.episodes import Episode
from offbench.envs.description import Environment
from offbench.nn import Adam, CategoricalActor
from offbench.reporting.grouping import make_boards
from offbench.run import checkpoint
from offbench.support import resources
from offbench.verify import contract
from offbench.verify.run import verify

METHODS = CHUNKED, GOALS, MODEL = [
    str(AGENTS / f"{name}.py") for name in ("chunked_critic", "goal_cloner", "model_based")
]
each_method = pytest.mark.parametrize("method", METHODS, ids=["chunks", "goals", "model"])


def broken(method, checks):
    return {v.check: v.finding.evidence for v in verify(method, checks) if v.broken}


@each_method
def test_it_keeps_the_contract(method):
    assert broken(method, list(contract.CHECKS)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("method", [CHUNKED, MODEL], ids=["chunks", "model"])
def test_it_does_what_it_claims(method):
    assert broken(method, list(find_algorithm(method).agent_class.claims)) == {}


@pytest.mark.slow
@each_method
def test_it_compiles_follows_eager_updates_and_resumes(method, monkeypatch):
    assert_follows_eager_and_resumes_exactly(method, "compiled", monkeypatch, "cpu")


def test_the_manuals_excerpts_are_theirs():
    page = (resources.ROOT / "docs/writing-an-algorithm.md").read_text()
    found = re.findall(r"tests/agents/(\w+\.py)\)[^\n]*\n\n```python\n(.*?)```", page, re.DOTALL)
    assert len(found) == len(METHODS)
    for name, excerpt in found:
        lines = [line.strip() for line in (AGENTS / name).read_text().splitlines()]
        assert {line.strip() for line in excerpt.splitlines()} - {"..."} <= set(lines)


def test_imagined_steps_are_in_the_checkpoint_and_not_in_the_policy(monkeypatch):
    keywords = {"steps": 40, **lively(MODEL)[1], **FAST}
    whole = offbench.train(MODEL, PENDULUM, out="whole", **keywords)
    interrupted(monkeypatch, 25, MODEL, PENDULUM, out="parts", **keywords)
    stored = checkpoint.read_tensors("parts/checkpoint.pt")["agent"]["tensors"]
    assert stored["imagined.added"] == 2 * 200  # Pendulum's rule ends no rollout
    resumed = offbench.train(MODEL, PENDULUM, out="parts", **keywords)
    assert same_weights(weights(whole), weights(resumed))
    assert not [name for name in weights(whole) if "imagined" in name]
    assert offbench.load_policy(whole).act([1, 0, 0]).shape == (1,)


def test_a_loaded_chunk_is_played_to_its_end_whatever_is_seen():
    policy = offbench.load_policy(offbench.train(CHUNKED, PENDULUM, steps=2, length=3, **FAST))

    def played(*speeds):
        policy.reset()
        return [policy.act([1, 0, speed]).item() for speed in speeds]

    steady, shaken = played(0, 0, 0, 0), played(0, 5, -5, 5)
    assert steady[:3] == shaken[:3] and steady[3] == steady[0] != shaken[3]
    assert len(set(steady)) == 3


class Corridor(gym.Env):
    """Task 1 is to be at -2 after four steps, and task 2 at 2."""

    place = spaces.Box(-9, 9, (1,))
    observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.at, self.goal = 0.0, 4.0 * (options or {}).get("task_id", 1) - 6
        return self.seen(), {}

    def step(self, action):
        self.at += action.item()
        return self.seen(), 0.0, False, False, {"success": abs(self.at - self.goal) < 0.7}

    def seen(self):
        places = {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}
        return {key: np.array([value], np.float32) for key, value in places.items()}


gym.register("Corridor-v0", Corridor, max_episode_steps=4)


def test_the_goal_cloner_reaches_goals_that_the_logger_never_aimed_at():
    rng, episodes = np.random.default_rng(0), []
    for _ in range(200):
        actions = (rng.uniform(-0.7, 0.7) + rng.normal(0, 0.5, (4, 1))).clip(-1, 1)
        places = np.vstack([[0], actions.cumsum(0)])
        seen = {"observation": places, "achieved_goal": places, "desired_goal": 0 * places}
        episodes.append(Episode(seen, actions, np.zeros(4), np.zeros(4), True))
    environment = Environment(id="Corridor-v0", tasks=2, scored_by_success=True)
    run = offbench.train(GOALS, dataset_of(episodes, Corridor, environment=environment), steps=300)
    assert run.record.evaluation.task_scores(environment) == {1: 100, 2: 100}
    assert run.record.result == 100 and run.record.evaluation.mean_return == 0
    assert [column.name for column in make_boards([run.record])[0].columns] == ["made"]
    policy, start = offbench.load_policy(run), Corridor().reset()[0]
    assert policy.act(start) < -0.3 and policy.act(start, goal=[2.0]) > 0.3
    assert exported(policy, observation=[[0, 0, 0]], goal=[[2]]) == pytest.approx(
        policy.act(start, goal=[2.0]), abs=1e-5
    )


class Panel(gym.Env):
    """Pays when one dial shows the mode, and the other whether the lamp is lit."""

    lamp = spaces.Box(0, 255, (16, 16, 1), np.uint8)
    observation_space = spaces.Dict(mode=spaces.Discrete(3), lamp=lamp)
    action_space = spaces.MultiDiscrete([3, 2])

    def reset(self, *, seed=None, options=None):
        self.answer = seed % 3, seed % 2
        self.seen = {"mode": seed % 3, "lamp": np.full((16, 16, 1), 200 * (seed % 2), np.uint8)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(tuple(action) == self.answer), True, False, {}


gym.register("Panel-v0", Panel, max_episode_steps=1)


@dataclass(frozen=True)
class Config(BaseConfig):
    batch_size: int = 64


class Thrifty(offbench.Agent):
    """Clones the steps that cost nothing."""

    config: Config
    action_types, takes_images, imitates = ("discrete",), True, True

    def __init__(self, config, info):
        super().__init__(config, info)
        self.actor = CategoricalActor(4, info.action_size, 32, 1)
        self.optimizer = Adam(self.actor.parameters(), 0.03)

    def features(self, observations):
        lit = self.info.part("lamp", observations).mean((1, 2))
        return torch.cat([self.info.part("mode", observations), lit], -1)

    def sample(self, data):
        rows = data.rows(self.config.batch_size)
        return {name: data.gather(name, rows) for name in ("observations", "actions", "cost")}

    def update(self, batch, phase):
        likelihood = self.actor.log_prob(self.features(batch["observations"]), batch["actions"])
        loss = -((batch["cost"] == 0) * likelihood).mean()
        self.optimizer.minimize(loss)
        return {"loss": loss}

    def act(self, step, memory):
        return self.actor.mode(self.features(step.observations))


@pytest.mark.parametrize("mode", ["eager", pytest.param("compiled", marks=pytest.mark.slow)])
def test_costs_pixels_discrete_parts_and_several_dials_train_together(mode):
    env, episodes = Panel(), []
    for number in range(36):  # every action in every state, so only the cost tells them apart
        seen, action = env.reset(seed=number % 6)[0], divmod(number // 6, 2)
        seen, cost = {key: [value] for key, value in seen.items()}, float(action != env.answer)
        episodes.append(Episode(seen, [action], [0], [1], False, {"cost": np.array([cost])}))
    keywords = {"env": "Panel-v0", "steps": 100, "episodes": 30, "compile": mode == "compiled"}
    run = offbench.train(Thrifty, dataset_of(episodes, Panel), **keywords)
    assert (run.record.mode, run.record.evaluation.mean_return) == (mode, 1)
    policy = offbench.load_policy(run, algorithm=Thrifty)
    lamp = {"observation.lamp": np.full((1, 16, 16, 1), 200, np.uint8)}
    assert exported(policy, lamp, observation=[[0, 0, 1]]).tolist() == [2, 1]
