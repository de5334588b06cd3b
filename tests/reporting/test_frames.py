"""Images are read from an HDF5 file once, whatever its layout."""

import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offbench
from offbench.logs.frames import Frames

EPISODES, STEPS = 20, 400


@given(st.lists(st.integers(1, 1200), min_size=1, max_size=4), st.integers(0, 99))
def test_any_rows_of_the_pieces_are_those_of_the_whole(lengths, seed):
    rng = np.random.default_rng(seed)
    whole = rng.integers(256, size=(sum(lengths), 2, 3), dtype=np.uint8)
    frames = Frames("film", np.split(whole, np.cumsum(lengths)[:-1]))
    for rows in (slice(None), rng.random(len(whole)) < 0.01, rng.integers(len(whole), size=50)):
        np.testing.assert_array_equal(frames[rows], whole[rows])


def write_flat(file, films):
    file["observations"] = films[:, :-1].reshape(-1, *films.shape[2:])
    file["next_observations"] = films[:, 1:].reshape(-1, *films.shape[2:])
    file["actions"] = np.zeros((EPISODES * STEPS, 2))
    file["timeouts"] = np.arange(EPISODES * STEPS) % STEPS == STEPS - 1


def write_robomimic(file, films):
    for index, film in enumerate(films):
        demo = file.create_group(f"data/demo_{index}")
        demo["obs/camera"], demo["next_obs/camera"] = film[:-1], film[1:]
        demo["actions"] = np.zeros((STEPS, 2))


@pytest.mark.parametrize("write", [write_flat, write_robomimic])
def test_a_file_of_images_and_their_successors_is_held_once(write):
    shape = EPISODES, STEPS + 1, 32, 32, 3
    films = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for name in ("warm-up.hdf5", "films.hdf5"):  # the first load imports modules
        with h5py.File(name, "w") as file:
            write(file, films)
    offbench.load_dataset("warm-up.hdf5")
    tracemalloc.start()
    dataset = offbench.load_dataset("films.hdf5")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    (images,), (finals,) = dataset.images.values(), dataset.final_images.values()
    np.testing.assert_array_equal(images.reshape(films[:, :-1].shape), films[:, :-1])
    np.testing.assert_array_equal(finals, films[:, -1])
    assert peak < 1.5 * films.nbytes
