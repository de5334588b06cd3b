"""Push-T: its archive, from a loopback server or a local copy, and its environment."""

import json
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import zarr

import offbench
from offbench import OffbenchError
from offbench.catalog.listing import PUSHT
from offbench.catalog.readers import pusht
from offbench.envs.build import make_env
from offbench.envs.pusht import observe, start_of


def made_up_arrays():
    """Each action holds its episode's number."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 5, 206)
    episode = np.repeat(np.arange(206, dtype=np.float32), lengths)
    return {
        "keypoint": rng.random((len(episode), 9, 2), np.float32),
        "state": rng.random((len(episode), 5), np.float32),
        "action": np.stack([episode, episode], axis=1),
        "episode_ends": np.cumsum(lengths),
    }


def save_archive(arrays):
    """As the authors' is laid out: version 2 of zarr, two folders down, with images beside."""
    root = zarr.open_group("unpacked/pusht/pusht_cchi_v7_replay.zarr", mode="w", zarr_format=2)
    for name, array in {**arrays, "img": np.zeros((3, 4, 4, 3), np.float32)}.items():
        root.create_array(f"{'meta' if name == 'episode_ends' else 'data'}/{name}", data=array)
    shutil.make_archive("served/pusht", "zip", "unpacked")


@pytest.fixture
def load(monkeypatch):
    def from_source(source):
        monkeypatch.setenv("OFFBENCH_PUSHT", str(source))
        return offbench.load_dataset(PUSHT)

    return from_source


def test_a_download_and_every_kind_of_local_copy_give_the_same_data(load, offbench_cli):
    arrays = made_up_arrays()
    save_archive(arrays)
    np.savez("lowdim.npz", **arrays)
    Path("served/error.zip").write_text("<html>Sign in</html>")
    handler = partial(SimpleHTTPRequestHandler, directory="served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(OffbenchError, match="404.*Set OFFBENCH_PUSHT"):
            load(f"{address}/none.zip")
        with pytest.raises(OffbenchError, match="a web page.*Set OFFBENCH_PUSHT"):
            load(f"{address}/error.zip")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OFFBENCH_PUSHT", f"{address}/pusht.zip")
            offbench_cli("data", "download", PUSHT, "--force")
        server.shutdown()
    data = load(f"{address}/pusht.zip")
    copies = "served/pusht.zip", "unpacked/pusht", "lowdim.npz"
    assert {load(copy).content_hash for copy in copies} == {data.content_hash}

    numbers = data.actions[data.starts, 0]
    assert len(set(numbers)) == data.episodes == 90 and not {18, 90, 134, 157} & set(numbers)
    rows = np.isin(arrays["action"][:, 0], numbers)
    assert (data.observations[:, :18] == arrays["keypoint"][rows].reshape(-1, 18)).all()
    assert (data.observations[:, 18:] == arrays["state"][rows, :2]).all()
    assert not data.has_rewards and data.origin.environment.comparability.level == "none"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoint": None}, "lacks keypoint"),
        ({"episode_ends": np.arange(1, 9)}, "206 rising"),
        ({"state": np.zeros((4, 5))}, r"state has shape \(4, 5\)"),
    ],
)
def test_other_data_is_refused(load, change, message):
    arrays = made_up_arrays() | change
    np.savez("other.npz", **{name: a for name, a in arrays.items() if a is not None})
    with pytest.raises(OffbenchError, match=message):
        load("other.npz")
    with pytest.raises(OffbenchError, match="OFFBENCH_PUSHT names absent"):
        load("absent")


def test_an_archive_may_not_choose_a_codec_that_runs_code(load):
    save_archive(made_up_arrays())
    described = next(Path("unpacked").rglob("action/.zarray"))
    pickled = json.loads(described.read_text()) | {"compressor": {"id": "pickle"}}
    described.write_text(json.dumps(pickled))
    with pytest.raises(OffbenchError, match="action .*pickle"):
        load("unpacked")


def test_keypoints_turn_with_the_block():
    seen = observe(np.array([1, 2, 100, 200, np.pi / 2]))
    assert seen[[0, 1, 18, 19]] == pytest.approx([100 - 90.04, 200 + 9.27, 1, 2])


def test_starts_are_the_papers():
    assert pusht.ENVIRONMENT.test_seeds == tuple(range(100_000, 100_050))
    assert start_of(100_000) == pytest.approx([235, 124, 335, 128, -0.9049274])


def test_the_simulator_is_an_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_pusht.envs", None)
    with pytest.raises(OffbenchError, match=r"offbench\[pusht\]"):
        make_env(pusht.ENVIRONMENT)


def recorded(state):
    """A reset turns the block about its centre of mass, 45 from its origin, after placing it."""
    angle = state[4]
    return {
        "reset_to_state": np.add(state, [0, 0, -45 * np.sin(angle), 45 * np.cos(angle) - 45, 0])
    }


def test_the_return_is_the_best_coverage():
    pytest.importorskip("gym_pusht")
    env = make_env(pusht.ENVIRONMENT)
    env.reset(options=recorded([50, 50, 256, 256, np.pi / 4]))
    assert env.step([50, 50])[1:3] == (1, True)

    # Slid 15 along its bar, the T keeps 105 × 30 and 15 × 90 of its area of 6,300.
    slid = 256 + 15 / np.sqrt(2)
    env.reset(options=recorded([330, 210, slid, slid, np.pi / 4]))
    assert env.step([330, 210])[1:3] == (pytest.approx(4500 / 6300 / 0.95), False)
    assert env.unwrapped.render().shape == (680, 680, 3)
    before = env.step([330, 210])[0]
    steps = [env.step([330 - 20 * step, 210 + 20 * step]) for step in range(298)]
    assert abs(steps[-1][0] - before)[:18].max() > 30  # pushed away, which loses nothing
    assert all(step[1] >= 0 for step in steps) and steps[-1][3] and not steps[-2][3]


def test_the_real_demonstrations_replay_from_their_seeds(load, samples):
    pytest.importorskip("gym_pusht")
    data = load(samples / "pusht")
    assert (data.episodes, data.steps) == (90, 11_356)
    assert data.origin.environment == pusht.ENVIRONMENT
    env = make_env(data.origin.environment)
    starts = np.array([env.reset(seed=seed)[0] for seed in range(20)])
    for start, end in zip(data.starts[:3], data.ends[:3], strict=True):
        env.reset(seed=int(abs(starts - data.observations[start]).max(1).argmin()))
        seen, rewards = zip(*(env.step(a)[:2] for a in data.actions[start:end]), strict=True)
        assert np.median(abs(np.array(seen[:-1]) - data.observations[start + 1 : end])) < 0.02
        assert 0.85 < sum(rewards) <= 1
