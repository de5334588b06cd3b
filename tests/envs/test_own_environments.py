"""A user's environment: a class, a factory or a module in the current folder."""

import functools
import importlib
import re
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from support import FAST, PENDULUM, write_suite

import offbench
from offbench import OffbenchError
from offbench.envs.build import make_env
from offbench.envs.choice import Choice
from offbench.envs.description import Environment, References
from offbench.envs.matching import choose_environment

OWN = Environment(
    id="Pendulum-v1", max_episode_steps=200, references=References(random=-1200, expert=-200)
)
MODULE = """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class Reach(PendulumEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.g, *rest

gym.register("Reach-v0", entry_point="my_env:Reach", max_episode_steps=5)
"""


@pytest.fixture
def my_env(monkeypatch):
    Path("my_env.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    yield
    sys.modules.pop("my_env", None)
    gym.registry.pop("Reach-v0", None)


def gravity(wanted):
    with make_env(choose_environment(OWN, wanted)) as env:
        return env.unwrapped.g


def test_a_module_in_the_current_folder_gives_an_id_or_a_class(my_env):
    assert choose_environment(OWN, "my_env:Reach-v0") == Environment(
        id="Reach-v0", max_episode_steps=5
    )
    by_name = choose_environment(OWN, "my_env:Reach")
    assert by_name == choose_environment(OWN, sys.modules["my_env"].Reach)
    assert (by_name.id, by_name.references) == ("my_env.Reach", None)
    partial = Choice.of(functools.partial(sys.modules["my_env"].Reach, g=3))
    assert gravity(partial) == 3
    assert partial.flags() == {"env": "my_env:Reach", "env_kwargs": '{"g": 3}'}


def test_a_class_is_trained_with_and_a_suite_ranks_by_its_returns(my_env, offbench_cli):
    sys.path.append(".")
    reach = importlib.import_module("my_env").Reach
    options = {"env_kwargs": {"g": 2, "max_episode_steps": 5}, "reference_returns": (0, 40)}
    run = offbench.train("bc", PENDULUM, env=reach, steps=2, out="run", **options, **FAST)
    assert run.record.evaluation.score == 25  # 2 a step, for 5 steps

    dataset = f'id = "{PENDULUM}", env = "my_env:Reach-v0", env_kwargs = {{ g = 3 }}'
    write_suite(updates=2, dataset=dataset, seeds="0, 1")
    words = "benchmark", "tiny.toml", "--algorithms", "bc", "--workers", "1", "--together", "2"
    out = offbench_cli(*words).out
    assert re.search(r"^bc +1 +- +15.0 \[15.0, 15.0\]", out, re.MULTILINE) and "raw returns" in out


def test_factories_that_differ_are_different_environments():
    def factory(g):
        return lambda: gym.make("Pendulum-v1", g=g)

    first, again, other = (choose_environment(OWN, factory(g)) for g in (1, 1, 2))
    assert first == again != other
    assert (make_env(first).unwrapped.g, make_env(other).unwrapped.g) == (1, 2)
    assert make_env(first).spec.max_episode_steps == 200


def test_other_arguments_void_the_datas_references_and_a_user_may_give_their_own():
    heavy = choose_environment(OWN, Choice.of(None, ["g=20", "max_episode_steps=7"]))
    assert (heavy.kwargs, heavy.max_episode_steps, heavy.references) == ({"g": 20}, 7, None)
    assert choose_environment(OWN, Choice.of(None, "max_episode_steps=200")) == OWN
    scored = choose_environment(OWN, Choice.of(None, {"g": 20}, ["-900", "-100"]))
    assert scored.references.score(-500) == 50


def test_a_choice_survives_the_command_line():
    choice = Choice.of("A-v0", ["a=True", "b=[1,2]", "c=left", "d=1e-3", "e=(1,2)"], (-1, 2))
    assert choice.kwargs == {"a": True, "b": [1, 2], "c": "left", "d": 0.001, "e": [1, 2]}
    assert Choice.of(*choice.flags().values()) == choice


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ((gym.Env(),), "an id, a class or a function"),
        ((None, "g"), "NAME=VALUE"),
        ((None, {"g": object()}), "numbers, text or lists"),
        ((None, "max_episode_steps=0"), "positive whole number"),
        ((None, None, "5"), "a random policy's return and an expert's"),
        ((None, None, (5, 5)), "random return first"),
        (("none", "g=1"), "need an --env"),
        (("absent:A-v0",), "Cannot import absent"),
    ],
)
def test_a_mistake_is_named(given, said):
    with pytest.raises(OffbenchError, match=said):
        choose_environment(OWN, Choice.of(*given))
