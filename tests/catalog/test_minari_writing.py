"""Writing Minari datasets: Minari opens them, nothing is lost, and a failure leaves nothing."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import minari
import numpy as np
import pytest
from filelock import FileLock
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from support import (
    CARTPOLE,
    FIXTURES,
    OFFBENCH,
    PENDULUM,
    fixture_f,
    random_rows,
    save_hdf5,
    save_minari,
)

import offbench
from offbench.catalog.minari import store as minari_store
from offbench.catalog.minari.writer import write_minari
from offbench.contract.spaces import ActionSpace


def test_pixels_discrete_observations_and_multi_discrete_actions_outlast_an_import(offbench_cli):
    frames = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    space = Dict({"cell": Discrete(4, start=1), "eye": Box(0, 255, (32, 32, 3), np.uint8)})
    episodes = [({"cell": np.array([1, 4, 2]), "eye": frames}, np.array([[1, -1], [0, 1]]))]
    actions = MultiDiscrete([2, 3], start=[0, -1])
    save_minari("a-v0", episodes, space, actions, jpeg_encoding=False)
    offbench_cli("data", "import", "a-v0", "--id", "b-v0")
    dataset, theirs = offbench.load_dataset("b-v0"), minari.load_dataset("b-v0")
    assert dataset.content_hash == offbench.load_dataset("a-v0").content_hash
    assert dataset.observations.tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]
    assert (dataset.images["eye"] == frames[:2]).all() and dataset.actions.tolist() == [3, 2]
    assert (theirs.observation_space, theirs.action_space) == (space, actions)
    assert theirs[0].actions.tolist() == [[1, -1], [0, 1]]
    assert theirs[0].observations["cell"].tolist() == [1, 4, 2]


@given(
    values=st.lists(
        st.tuples(st.sampled_from(["on", "off"]), st.sampled_from([-3, 4, 5])),
        min_size=1,
        unique=True,
    ),
    names=st.sets(st.sampled_from(["cost", "a/b", "a", ".", "_0", "action_probability", "€"])),
    seed=st.integers(0, 9),
)
@settings(max_examples=15)
def test_any_extras_and_any_joint_actions_read_back_the_same(values, names, seed):
    rng, plain = np.random.default_rng(seed), offbench.load_dataset(random_rows())
    dataset = replace(
        plain,
        actions=rng.integers(len(values), size=plain.steps),
        action_space=ActionSpace(shape=(2,), values=tuple(values)),
        action_probabilities=rng.uniform(0.1, 1, plain.steps).astype(np.float32),
        extras={name: rng.random((plain.steps, *[2] * (seed % 3)), np.float32) for name in names},
    )
    folder = write_minari(dataset, "a-v0", Path(tempfile.mkdtemp(dir=".")), "")
    back, theirs = offbench.load_dataset(folder), minari.MinariDataset(folder.resolve() / "data")
    assert (back.content_hash, back.extras_hash) == (dataset.content_hash, dataset.extras_hash)
    assert (back.action_probabilities == dataset.action_probabilities).all()
    assert all(action in theirs.action_space for action in theirs[0].actions)


def test_short_episodes_stay_small_and_minari_can_split_and_extend_them(offbench_cli):
    rows = {"observations": np.arange(600.0), "actions": np.ones(600), "rewards": np.ones(600)}
    save_hdf5("f.h5", rows | {"terminals": np.arange(600) % 2 == 1})
    offbench_cli("data", "import", "f.h5", "--id", "a-v0")
    assert (minari_store.data_folder("a-v0") / "main_data.hdf5").stat().st_size < 300 * 2000
    theirs = minari.load_dataset("a-v0")
    assert theirs.filter_episodes(lambda episode: episode.id < 7).total_steps == 14
    assert (
        theirs[299].terminations.tolist() == [False, True] and theirs[0].truncations.dtype == bool
    )
    flags = dict.fromkeys(("rewards", "terminations", "truncations"), np.ones(1))
    more = EpisodeBuffer(observations=np.zeros((2, 1)), actions=np.ones((1, 1)), **flags)
    theirs.update_dataset_from_buffer([more])
    assert offbench.load_dataset("a-v0").steps == 601


@pytest.mark.parametrize(
    "command", [["import", PENDULUM], ["collect", PENDULUM, "--steps", "3000"]]
)
def test_a_full_disk_gets_one_line_and_leaves_nothing(command):
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [*OFFBENCH, "data", *command, "--out", "new"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: Cannot write new: File too large.")
    assert not any(Path().iterdir())


def test_what_a_killed_import_left_is_cleared_and_a_live_ones_is_not(offbench_cli):
    for name in ("killed.v1", "live", "new"):
        Path(f".{name}.0123abcd.partial/data").mkdir(parents=True)
        Path(f".{name}.0123abcd.partial/data/main_data.hdf5").touch()
    Path(".other.0123abcd.partial").mkdir()
    with FileLock(".live.lock"):
        offbench_cli("data", "import", CARTPOLE, "--out", "new")
        refused = offbench_cli("data", "import", CARTPOLE, "--out", "live", status=2).err
    left = [path.name.split(".")[1] for path in sorted(Path().glob("*.partial"))]
    assert left == ["live", "other"] and "Another command is writing" in refused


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


def test_version_2_of_our_additions_opens_whole():
    dataset = offbench.load_dataset(FIXTURES / "imported-v2")
    assert dataset.observations.tolist() == [[1, 0], [0, 1]]
    assert [dataset.action_space.values[a] for a in dataset.actions] == [("on", 5), ("off", 4)]
    assert {name: v.tolist() for name, v in dataset.extras.items()} == {"cost/h": [0.5, 2]}
    assert dataset.images["eye"][:, 0, 0].tolist() == [0, 1] and dataset.has_final.all()
