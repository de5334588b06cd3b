"""Minari datasets: reading every storage format, trusting none, and writing them."""

import json
import os
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from support import CARTPOLE, FAST, PENDULUM, fixture_f, sampler_of, save_hdf5, save_minari

import offbench
from offbench import OffbenchError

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


def test_images_and_unsupported_actions_are_refused():
    frames = np.zeros((2, 32, 32, 3), np.uint8)
    save_minari(
        "a-v0", [(frames, np.array([0]))], Box(0, 255, frames.shape[1:], np.uint8), Discrete(2)
    )
    save_minari("b-v0", [(np.zeros((2, 1)), np.zeros((1, 2), int))], LINE, MultiDiscrete([2, 2]))
    for name, message in [("a-v0", "is an image"), ("b-v0", "MultiDiscrete actions")]:
        with pytest.raises(OffbenchError, match=message):
            offbench.load_dataset(name)


def test_any_source_imports_to_a_dataset_that_minari_opens_and_offbench_reads_back(offbench_cli):
    nested = fixture_f() | {"observations": {"b": np.ones((4, 2, 2)), "a": {"x": np.arange(4.0)}}}
    for index, source in enumerate([save_hdf5("f.h5", nested), CARTPOLE]):
        name, original = f"mine/deep/copy-v{index}", offbench.load_dataset(source)
        offbench_cli("data", "import", source, "--id", name)
        assert offbench.load_dataset(name).content_hash == original.content_hash
        theirs = minari.load_dataset(name)
        assert [episode.rewards.sum() for episode in theirs] == original.returns.tolist()
        assert name in minari.list_local_datasets() and name in offbench_cli("data", "list").out
    assert theirs.recover_environment().spec.id == "CartPole-v1"
    assert offbench.load_dataset(name).origin.environment.references.expert == 500


@pytest.mark.parametrize(
    ("name", "message"),
    [("mine/a-v0", "already exists"), ("../a-v0", "not a Minari id"), (PENDULUM, "reserved")],
)
def test_an_import_never_replaces_or_hides_a_dataset(name, message, offbench_cli):
    offbench_cli("data", "import", save_hdf5("f.h5", fixture_f()), "--id", "mine/a-v0")
    assert message in offbench_cli("data", "import", PENDULUM, "--id", name, status=2).err
    assert offbench.load_dataset("mine/a-v0").steps == 4
