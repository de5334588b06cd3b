"""Other libraries' dumps, each written here from its documented layout."""

import collections
import os
import pickle
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fixture_f, python, random_rows, rows, save_hdf5

import offbench
from offbench import OffbenchError
from offbench.data import limits


def save_pickle(contents, protocol=4):
    Path("data.pkl").write_bytes(pickle.dumps(contents, protocol))
    return "data.pkl"


def save_npz(arrays):
    np.savez_compressed("data.npz", **arrays)
    return "data.npz"


WRITERS = [lambda arrays: save_hdf5("data.h5", arrays), save_npz, save_pickle]


@pytest.mark.parametrize("save", WRITERS, ids=["hdf5", "npz", "pickle"])
def test_flat_files_under_other_spellings_shapes_and_precision(save):
    arrays = random_rows()
    other = {
        "Obs": arrays["observations"].astype(np.float64),
        "acts": arrays["actions"].astype(">f8"),
        "reward": arrays["rewards"][:, None],
        "terminations": arrays["terminals"][:, None].astype(np.float32),
        "truncated": arrays["timeouts"].astype(np.uint8),
        "episode_returns": np.zeros(3),
    }
    loaded = offbench.load_dataset(save(other))
    assert loaded.content_hash == offbench.load_dataset(arrays).content_hash
    assert loaded.lengths.tolist() == [7, 13] * 3


@pytest.mark.parametrize("save", WRITERS, ids=["hdf5", "npz", "pickle"])
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.98])
def test_a_cut_off_file_is_called_one(save, kept):
    path = Path(save(random_rows(2000)))
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(OffbenchError, match="cut off or damaged"):
        offbench.load_dataset(path)


def test_a_file_of_another_kind_or_of_nothing_is_refused():
    Path("data.xlsx").write_bytes(b"PK\3\4")
    Path("data.h5").touch()
    with pytest.raises(OffbenchError, match="not one that offbench reads"):
        offbench.load_dataset("data.xlsx")
    with pytest.raises(OffbenchError, match="is empty"):
        offbench.load_dataset("data.h5")


def test_files_that_declare_more_than_memory_are_refused_unread():
    with h5py.File("huge.h5", "w") as file:
        for key in ("observations", "actions", "rewards"):
            file.create_dataset(key, (10**12, 1), np.float32, chunks=(1024, 1))
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 1)}
    with zipfile.ZipFile("huge.npz", "w") as archive:
        for key in ("observations", "actions", "rewards"):
            with archive.open(f"{key}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(member, header)
    for name in ("huge.h5", "huge.npz"):
        with pytest.raises(OffbenchError, match="declares .* GiB"):
            offbench.load_dataset(name)


def test_d3rlpy_1_ends_episodes_at_episode_terminals_alone():
    arrays = rows(range(5), terminals=[0, 1, 1, 0, 0], episode_terminals=[0, 0, 1, 0, 1])
    discrete = offbench.load_dataset(save_hdf5("d.h5", arrays | {"discrete_action": True}))
    assert discrete.lengths.tolist() == [3, 2]
    assert discrete.terminated.tolist() == [True, False]
    assert discrete.action_space.type == "discrete"
    integers = arrays | {"discrete_action": False, "actions": np.arange(5)}
    assert offbench.load_dataset(save_hdf5("c.h5", integers)).action_space.type == "continuous"


@pytest.mark.parametrize("parts", [1, 12])
def test_d3rlpy_2(parts):
    arrays = {"num_episodes": 11, "version": "2.1"}
    for index in range(11):
        for part in range(parts):
            key = f"observations_{index}" + (f"_{part}" if parts > 1 else "")
            arrays[key] = np.full((3, 1), 100 * index + part)
        arrays[f"actions_{index}"] = np.full((3, 1), index % 2)
        arrays[f"rewards_{index}"] = np.full((3, 1), index)
        arrays[f"terminated_{index}"] = index == 1
    dataset = offbench.load_dataset(save_hdf5("d.h5", arrays))
    assert dataset.returns.tolist() == [3 * index for index in range(11)]
    assert dataset.transition_counts.tolist() == [2, 3] + [2] * 9
    assert dataset.observations[3].tolist() == [100 + part for part in range(parts)]
    assert dataset.actions[:7].tolist() == [0, 0, 0, 1, 1, 1, 0]


def demo(index, **observations):
    time = np.arange(4.0)[:, None]
    return {
        "actions": np.full((4, 2), 0.25),
        "rewards": [0, 0, 1, 1],
        "dones": [0, 0, 1, 1],
        "states": np.zeros((4, 9)),
        "obs": {"robot": time, "object": np.full((4, 2), index), **observations},
        "next_obs": {"robot": time + 1, "object": np.full((4, 2), index), **observations},
    }


def test_robomimic():
    data = {f"demo_{index}": demo(index) for index in (10, 2)}
    dataset = offbench.load_dataset(save_hdf5("r.hdf5", {"data": data, "mask": {"train": [b"x"]}}))
    assert dataset.lengths.tolist() == [4, 4] and dataset.terminals[:4].tolist() == [0, 0, 1, 1]
    assert dataset.final_observations.tolist() == [[2, 2, 4], [10, 10, 4]]
    assert dataset.action_space.low == (-1, -1)


def test_robomimics_parts_are_all_read_unless_some_are_chosen():
    camera = demo(7, camera=np.full((4, 84, 84, 3), 9, np.uint8))
    path = save_hdf5("r.hdf5", {"data": {"demo_0": camera}})
    whole = offbench.load_dataset(path)
    assert whole.observations[1].tolist() == [7, 7, 1] and (whole.images["camera"] == 9).all()
    chosen = offbench.load_dataset(path, observations=["robot"])
    assert chosen.observations.tolist() == [[0], [1], [2], [3]] and not chosen.images
    assert chosen.final_observations.tolist() == [[4]]


def test_a_raw_robomimic_file_is_refused_unless_its_states_are_asked_for():
    raw = {key: value for key, value in demo(0).items() if "obs" not in key}
    path = save_hdf5("r.hdf5", {"data": {"demo_0": raw}})
    with pytest.raises(OffbenchError, match="raw robomimic.*--observations states"):
        offbench.load_dataset(path)
    assert offbench.load_dataset(path, observations="states").observations.shape == (4, 9)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_decision_transformers_pickled_episodes(protocol):
    first = collections.defaultdict(
        list, rows([0, 1], [np.float32(1), np.float64(2)], terminals=[False] * 2)
    )
    second = collections.OrderedDict(
        rows([10, 11], np.array([3, 4]), terminals=np.array([False, True]))
    )
    loaded = offbench.load_dataset(save_pickle([first, second], protocol))
    assert loaded.content_hash == offbench.load_dataset(fixture_f()).content_hash


@given(st.sampled_from(["<f4", ">f8", "<i2", "?"]), st.permutations([0, 1, 2]), st.integers(2, 5))
def test_pickled_arrays_keep_their_values_in_any_memory_layout(dtype, axes, protocol):
    values = (np.arange(24).reshape(2, 3, 4) % 7).astype(dtype).transpose(axes)
    source = rows(range(len(values))) | {"observations": values}
    loaded = offbench.load_dataset(save_pickle(source, protocol))
    assert loaded.observations.tolist() == values.reshape(len(values), -1).tolist()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "save",
    [
        lambda: save_pickle([Trap()]),
        lambda: save_pickle(rows([0]) | {"info": np.array([Trap()])}),
        lambda: save_npz(rows([0]) | {"rewards": np.array([Trap()])}),
    ],
)
def test_no_code_runs_from_a_data_file(save):
    with pytest.raises(OffbenchError, match="code"):
        offbench.load_dataset(save())
    assert not Path("ran").exists()


def test_episodes_that_disagree_are_named():
    with pytest.raises(OffbenchError, match=r"episode 1 has observation \(2,\)"):
        offbench.load_dataset([rows([0]), rows([[0, 1]])])
    with pytest.raises(OffbenchError, match="episode 1 has .* continuous.*discrete"):
        offbench.load_dataset([rows([0]) | {"actions": [1]}, rows([0]) | {"actions": [[0.5]]}])


def test_files_that_never_end_are_refused():
    with h5py.File("loop.h5", "w") as file:
        group = file.create_group("data")
        for index in range(10):
            group[f"again{index}"] = group
    with pytest.raises(OffbenchError, match="data/again0 links to one that holds it"):
        offbench.load_dataset("loop.h5")
    nested = [0.0, 1.0]
    for _ in range(40):
        nested = [nested, nested]
    Path("vast.pkl").write_bytes(pickle.dumps({"observations": nested}))
    with pytest.raises(OffbenchError, match="repeats its own lists"):
        offbench.load_dataset("vast.pkl")


def test_the_memory_of_a_job_is_the_limit_and_not_the_machines(monkeypatch):
    Path("groups/job/step").mkdir(parents=True)
    Path("groups/job/step/memory.max").write_text("max\n")
    Path("groups/job/memory.max").write_text("123456789\n")
    Path("own").write_text("0::/job/step\n")
    monkeypatch.setattr(limits, "CGROUPS", Path("groups"))
    monkeypatch.setattr(limits, "OWN_CGROUPS", Path("own"))
    assert limits.memory_bytes() == 123456789


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's limits")
def test_the_memory_of_a_process_is_the_limit_too():
    code = "import resource as r; from offbench.data.limits import memory_bytes\n"
    code += "r.setrlimit(r.RLIMIT_AS, (2**30, 2**30)); print(memory_bytes())"
    assert python(code) == str(2**30)
