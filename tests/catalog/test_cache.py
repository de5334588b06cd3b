"""The memory-mapped cache."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import random_rows, save_hdf5

import offbench
from offbench.catalog import cache
from offbench.logs.containers import hdf5
from offbench.support.files import cache_folder


@pytest.fixture
def reads(monkeypatch):
    calls, read = [], hdf5.read_hdf5
    monkeypatch.setattr(cache, "SMALLEST_CACHED_BYTES", 0)
    monkeypatch.setattr(hdf5, "read_hdf5", lambda *arguments: calls.append(1) or read(*arguments))
    save_hdf5("data.h5", random_rows())
    return calls


def test_a_second_load_maps_the_same_dataset_and_cannot_alter_it(reads):
    offbench.load_dataset("data.h5").observations[0] = 99
    again, direct = offbench.load_dataset("data.h5"), offbench.load_dataset(random_rows())
    assert len(reads) == 1 and isinstance(again.observations.base, np.memmap)
    assert (again.observations == direct.observations).all()
    assert again.content_hash == direct.content_hash
    assert offbench.train("dt", again, steps=2).record.status == "finished"


def test_a_changed_source_renews_it_even_with_its_size_and_date_kept(reads):
    before, stat = offbench.load_dataset("data.h5"), Path("data.h5").stat()
    save_hdf5("data.h5", random_rows(seed=1))
    os.utime("data.h5", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert offbench.load_dataset("data.h5").content_hash != before.content_hash
    assert (before.rewards == random_rows()["rewards"]).all()
    assert len(list(cache_folder("datasets").glob("*/"))) == 1


def test_a_damaged_or_unwritable_cache_costs_only_time(reads, monkeypatch):
    expected = offbench.load_dataset("data.h5").returns.tolist()
    os.truncate(next(cache_folder("datasets").glob("*/rewards.npy")), 150)
    assert offbench.load_dataset("data.h5").returns.tolist() == expected
    monkeypatch.setenv("OFFBENCH_CACHE", "/dev/null/cache")
    assert offbench.load_dataset("data.h5").returns.tolist() == expected
    assert len(reads) == 3


def test_zeroed_bytes_are_never_trained_on(reads):
    expected = offbench.load_dataset("data.h5").rewards.tolist()
    path = next(cache_folder("datasets").glob("*/rewards.npy"))
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert offbench.load_dataset("data.h5").rewards.tolist() == expected and len(reads) == 2


def test_a_git_lfs_pointer_is_called_one():
    Path("data.h5").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    )
    with pytest.raises(offbench.OffbenchError, match="git lfs pull"):
        offbench.load_dataset("data.h5")
