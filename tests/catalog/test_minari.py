"""Minari datasets: reading every storage format, trusting none, and mending the official ones."""

import json
import os
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from support import (
    FAST,
    sampler_of,
    save_minari,
)

import offbench
from offbench import OffbenchError
from offbench.run.resolving import make_spec

LINE = Box(-1000, 1000, (1,))
FORMATS = ["hdf5", "arrow", "parquet"]


def counting(episodes):
    marks = [
        50 * index + np.arange(index % 3 + 2, dtype=np.float32)[:, None]
        for index in range(episodes)
    ]
    return [(values, values[:-1]) for values in marks]


def pendulum(name="toy/pendulum-v0", **keywords):
    env = gym.make("Pendulum-v1")
    episodes = [(np.zeros((3, 3), np.float32), np.zeros((2, 1), np.float32))]
    return save_minari(name, episodes, env.observation_space, env.action_space, env=env, **keywords)


def edit_metadata(folder, spec=None, **changes):
    path = folder / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    if spec:
        metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | spec)
    path.write_text(
        json.dumps({key: value for key, value in metadata.items() if value is not None})
    )


@pytest.mark.parametrize("data_format", FORMATS)
def test_observations_never_drift_against_actions(data_format):
    folder = save_minari("toy/count-v0", counting(12), LINE, LINE, data_format=data_format)
    dataset = offbench.load_dataset("toy/count-v0")
    assert dataset.observations[dataset.starts, 0].tolist() == list(range(0, 600, 50))
    assert dataset.terminated.tolist() == [True] + [False] * 11
    sampler, units = sampler_of(dataset)
    batch = sampler.transitions(1000)
    assert len(batch.observations.unique()) == dataset.steps == 24
    np.testing.assert_allclose(units.raw_actions(batch.actions), batch.observations, atol=1e-3)
    assert (batch.next_observations == batch.observations + 1).all()
    for path in (folder, folder.parent, folder / "metadata.json"):
        assert offbench.load_dataset(path).content_hash == dataset.content_hash


@pytest.mark.parametrize("data_format", FORMATS)
def test_nested_observations_and_declared_discrete_actions(data_format):
    space = Dict([("b", LINE), ("a", Tuple([Discrete(2), LINE]))])
    column = np.arange(4, dtype=np.float32)[:, None]
    observations = {"b": column + 30, "a": (np.array([1, 0, 0, 1]), column + 20)}
    episodes = [(observations, np.array([0, 2, 3]))]
    save_minari("nested-v0", episodes, space, Discrete(5), data_format=data_format)
    dataset = offbench.load_dataset("nested-v0")
    assert dataset.observations[:2].tolist() == [[0, 1, 20, 30], [1, 0, 21, 31]]
    assert (dataset.action_space.size, dataset.actions.tolist()) == (5, [0, 2, 3])


def test_a_dict_environment_is_trained_on_and_scored_in_its_evaluation_form():
    from offbench.envs.build import import_robotics

    import_robotics()
    env = gym.make("PointMaze_UMaze-v3", max_episode_steps=10**6)
    observations = {key: np.ones((3, *s.shape)) for key, s in env.observation_space.items()}
    episodes = [(observations, np.zeros((2, 2), np.float32))]
    evaluation = gym.make("PointMaze_UMaze-v3", max_episode_steps=7)
    save_minari(
        "toy/maze-v0",
        episodes,
        env.observation_space,
        env.action_space,
        env=env,
        eval_env=evaluation,
    )
    record = offbench.train("iql", "toy/maze-v0", steps=2, **FAST).record
    assert (record.evaluation.lengths, record.evaluation.score) == ((7, 7), None)
    assert (record.config["expectile"], record.environment.comparability.level) == (0.8, "none")


def test_reference_returns_give_a_score():
    pendulum(ref_min_score=-2000.0, ref_max_score=0.0)
    evaluation = offbench.train("bc", "toy/pendulum-v0", steps=1, **FAST).record.evaluation
    assert evaluation.score == pytest.approx(100 + np.mean(evaluation.returns) / 20)


@pytest.mark.parametrize(
    "spec",
    [
        {"entry_point": "trap:make"},
        {"id": "trap:Mine-v0", "entry_point": "trap:make"},
        {"additional_wrappers": [{"name": "wrap", "entry_point": "trap:wrap", "kwargs": {}}]},
    ],
)
def test_an_entry_point_is_called_only_when_allowed(spec, monkeypatch, offbench_cli):
    Path("trap.py").write_text(
        "import gymnasium\n"
        "def make(): return wrap(gymnasium.make('Pendulum-v1').unwrapped)\n"
        "def wrap(env): open('ran', 'w').close(); return env\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    edit_metadata(pendulum(), spec)
    command = "train", "bc", "--dataset", "toy/pendulum-v0", "--steps", 1, "--episodes", 1
    offbench_cli("data", "info", "toy/pendulum-v0")
    assert "--allow-entry-points" in offbench_cli(*command, status=2).err
    offbench_cli(*command, "--env", "none", "--out", "blind")
    offbench_cli(*command, "--env", "Pendulum-v1", "--out", "named")
    assert not Path("ran").exists()
    offbench_cli(*command, "--allow-entry-points")
    assert Path("ran").exists()


def test_a_missing_space_comes_from_a_registered_environment_and_no_other():
    folder = pendulum()
    edit_metadata(folder, observation_space=None, action_space=None)
    assert offbench.load_dataset("toy/pendulum-v0").action_space.high == (2,)
    edit_metadata(folder, {"entry_point": "os:mkdir", "kwargs": {"path": "ran"}})
    with pytest.raises(OffbenchError, match="declares no observation_space"):
        offbench.load_dataset("toy/pendulum-v0")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: os.truncate(f / "main_data.hdf5", 2000), "cut off or damaged"),
        (lambda f: os.truncate(f / "metadata.json", 50), "cut off or damaged"),
        (lambda f: (f / "main_data.hdf5").unlink(), "main_data.hdf5"),
        (lambda f: edit_metadata(f, total_episodes=2), "cut off or damaged"),
        (lambda f: edit_metadata(f, total_steps=3), "holds 2 steps and declares 3"),
        (lambda f: edit_metadata(f, total_steps=10**13), "GiB"),
    ],
)
def test_a_damaged_dataset_is_refused(damage, message):
    damage(pendulum())
    with pytest.raises(OffbenchError, match=message):
        offbench.load_dataset("toy/pendulum-v0")


def test_tuple_actions_are_refused():
    save_minari("b-v0", [(np.zeros((2, 1)), (np.zeros(1, int),))], LINE, Tuple([Discrete(2)]))
    with pytest.raises(OffbenchError, match="Tuple actions"):
        offbench.load_dataset("b-v0")


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_numbers_logged_at_each_step_are_extras_without_the_resets(data_format):
    frames = np.zeros((3, 16, 16), np.uint8)
    infos = {"cost": np.array([9.0, 1, 2]), "hit": np.array([False, False, True]), "seen": frames}
    if data_format == "hdf5":
        infos |= {"state": {"at": np.eye(2)}, "word": ["a", "b", "c"], "seed": 3}
    else:
        infos = {"cost": infos["cost"].tolist(), "hit": infos["hit"].tolist(), "seen": frames}
    flags = dict.fromkeys(("terminations", "truncations"), np.array([False, True]))
    zeros = np.zeros((3, 1), np.float32)
    episode = EpisodeBuffer(observations=zeros, actions=zeros[1:], rewards=[0, 0], **flags)
    storage = MinariStorage.new(Path("data").resolve(), LINE, LINE, data_format=data_format)
    storage.update_episodes([replace(episode, infos=infos)] * 2)
    extras = {name: v.tolist() for name, v in offbench.load_dataset(".").extras.items()}
    assert extras.pop("state.at", None) == ([[1, 0], [0, 1]] * 2 if data_format == "hdf5" else None)
    assert extras == {"cost": [1, 2, 1, 2], "hit": [0, 1, 0, 1]}


def official(name, spec, evaluation=None, **metadata):
    """The environment and notes of a dataset with that id, `spec` and `metadata`."""
    folder = pendulum(name)
    if evaluation:
        metadata["eval_env_spec"] = json.dumps(spec | evaluation)
    edit_metadata(folder, spec, **metadata)
    origin = offbench.load_dataset(name).origin
    assert offbench.load_dataset(folder).origin == origin
    return origin.environment, " ".join(origin.notes)


def test_the_mujoco_sets_are_scored_by_d4rls_references_unless_they_have_their_own():
    environment, notes = official("mujoco/hopper/medium-v0", {"id": "Hopper-v5"})
    assert environment.references.score(3234.3) == 100 and "D4RL's are used" in notes
    assert environment.references.score(-20.272305) == 0 and "no score" not in notes
    own = {"ref_min_score": 1, "ref_max_score": 2}
    assert official("mujoco/hopper/medium-v1", {"id": "Hopper-v5"}, **own)[0].references.expert == 2
    assert "no score" in official("mujoco/humanoid/medium-v0", {"id": "Humanoid-v5"})[1]


@pytest.mark.parametrize(
    ("name", "expert", "steps"),
    [("D4RL/pen/a-v2", 3200, 100), ("D4RL/pen/a-v3", 7000, 200), ("D4RL/door/a-v2", 2940, 200)],
)
def test_pen_is_scored_over_as_many_steps_as_its_references(name, expert, steps):
    spec = {"id": "AdroitHandPen-v1", "max_episode_steps": 200}
    environment, _ = official(name, spec, ref_min_score=100, ref_max_score=expert)
    assert environment.max_episode_steps == steps


def maze(rows):
    cells = ["11111", *rows.split(), "11111"]
    return {"maze_map": [[int(c) if c.isdigit() else c for c in row] for row in cells]}


@pytest.mark.parametrize(
    ("collected", "named", "scored"),
    [
        ("1g001 11101 1r001", "100r1 10111 100g1", "1g001 11101 1r001"),
        ("10001 11101 10001", "100r1 10111 100g1", "1g001 11101 1r001"),
        ("10001 11101 10001", "1r001 11101 1g001", "1r001 11101 1g001"),
    ],
    ids=["umaze", "umaze-diverse", "not mirrored"],
)
def test_antmaze_is_scored_in_the_maze_that_its_data_came_from(collected, named, scored):
    spec = {"id": "AntMaze_UMaze-v4", "kwargs": maze(collected)}
    environment, notes = official("D4RL/antmaze/u-v1", spec, {"kwargs": maze(named)})
    assert environment.kwargs == maze(scored) and ("mirror" in notes) == (named != scored)


def test_dt_takes_its_target_from_minaris_antmaze_and_not_from_d4rls_successes():
    name = "D4RL/antmaze/u-v1"
    official(name, {"id": "AntMaze_UMaze-v4"})
    spec = make_spec("dt", name, {"preset": "paper", "env": "none"})
    assert spec.task.info.domain == "antmaze"
    assert (spec.config.target_return, spec.config.return_scale) == (None, None)
