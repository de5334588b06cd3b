"""Both kinds of download, against a server on the loopback address."""

import hashlib
import json
import shutil
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pytest
from support import OFFBENCH, PENDULUM, random_rows, save_hdf5, save_minari

import offbench
from offbench import OffbenchError
from offbench.catalog import listing
from offbench.catalog.download import RemoteFile, fetch
from offbench.catalog.minari import store as minari_store
from offbench.catalog.readers import d4rl

COMMIT = "a" * 40


def serve_d4rl(server, monkeypatch):
    name, path = "door-human-v1", "/mirror/door-human-v1.hdf5"
    body = server.files[path] = Path(save_hdf5("source.h5", random_rows())).read_bytes()
    known = listing.d4rl()[name].replace(bytes=len(body), sha256=hashlib.sha256(body).hexdigest())
    monkeypatch.setitem(listing.d4rl(), name, known)
    return SimpleNamespace(name=name, path=path, folder=d4rl.local_path(name).parent)


def serve_minari(server, monkeypatch):
    name, line = "toy/line/a-v0", gym.spaces.Box(-1, 1, (1,))
    folder = save_minari(name, [(np.zeros((61, 1)), np.zeros((60, 1)))], line, line)
    tree, api = [], "/api/datasets/org/toy"
    for file in folder.iterdir():
        body, inner = file.read_bytes(), f"line/a-v0/data/{file.name}"
        server.files[f"/datasets/org/toy/resolve/{COMMIT}/{inner}"] = body
        tree.append({"type": "file", "path": inner, "size": len(body), "oid": COMMIT})
        if file.suffix == ".hdf5":
            digest = hashlib.sha256(body).hexdigest()
            tree[-1]["lfs"] = {"oid": digest, "size": len(body), "pointerSize": 1}
    server.files[f"{api}/revision/main"] = json.dumps({"id": "org/toy", "sha": COMMIT}).encode()
    server.files[f"{api}/tree/{COMMIT}"] = json.dumps(tree).encode()
    shutil.rmtree(minari_store.root())
    path = f"/datasets/org/toy/resolve/{COMMIT}/line/a-v0/data/main_data.hdf5"
    return SimpleNamespace(name=name, path=path, folder=minari_store.root())


@pytest.fixture(params=[serve_d4rl, serve_minari], ids=["d4rl", "minari"])
def remote(request, server, monkeypatch):
    return request.param(server, monkeypatch)


def kept(remote):
    return [path for path in remote.folder.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_it_downloads_once_and_again_only_when_forced(remote, server, offbench_cli):
    assert offbench.load_dataset(remote.name).steps == 60
    server.requests.clear()
    offbench_cli("data", "download", remote.name)
    assert offbench.load_dataset(remote.name).steps == 60 and server.requests == []
    offbench_cli("data", "download", remote.name, "--force")
    assert remote.path in server.requests


@pytest.mark.parametrize("faults", [[503], [503, 429, "cut", 503, 503], ["cut"] * 7], ids=str)
def test_it_goes_on_from_where_it_was_for_as_long_as_more_arrives(remote, server, faults):
    server.faults[remote.path] = list(faults)
    assert offbench.load_dataset(remote.name).steps == 60
    assert server.requests.count(remote.path) == len(faults) + 1
    assert server.sent[remote.path] == len(server.files[remote.path]) + faults.count("cut")


def test_a_later_command_goes_on_from_where_one_gave_up(remote, server, offbench_cli):
    size, server.faults[remote.path] = len(server.files[remote.path]), ["cut", 503, 503, 503]
    said = offbench_cli("data", "download", remote.name, status=2).err
    assert f"goes on from byte {size // 8:,}" in said and minari_store.local_ids() == []
    assert offbench.load_dataset(remote.name).steps == 60
    assert server.sent[remote.path] == size + 1
    assert not [path for path in kept(remote) if "/." in path.as_posix()]


@pytest.mark.parametrize("then", ["no ranges", "altered"])
def test_what_cannot_be_joined_is_fetched_from_its_start(remote, server, then):
    server.faults[remote.path] = ["cut", then]
    assert offbench.load_dataset(remote.name).steps == 60


@pytest.mark.parametrize("new", [b"b" * 800, b"c" * 50], ids=["as long", "shorter"])
def test_without_a_checksum_two_versions_are_never_joined(server, new):
    server.files["/f"], server.faults["/f"] = b"a" * 800, ["cut", 404]
    with pytest.raises(OffbenchError, match="404"):
        fetch(RemoteFile(f"{server.url}/f"), Path("f"))
    server.files["/f"] = new
    fetch(RemoteFile(f"{server.url}/f"), Path("f"))
    assert [path.read_bytes() for path in Path().iterdir()] == [new]


@pytest.mark.parametrize(
    ("fault", "tries", "message"), [(503, 3, "503"), (404, 1, "404"), ("altered", 1, "checksum")]
)
def test_a_lasting_fault_is_named_and_leaves_no_dataset(remote, server, fault, tries, message):
    server.faults[remote.path] = [fault] * tries
    with pytest.raises(OffbenchError, match=message):
        offbench.load_dataset(remote.name)
    assert server.requests.count(remote.path) == tries
    assert not [path for path in kept(remote) if "hdf5" in path.name]
    assert offbench.load_dataset(remote.name).steps == 60


def test_a_failed_forced_download_keeps_the_old_copy(remote, server, offbench_cli):
    offbench_cli("data", "download", remote.name)
    server.faults[remote.path] = [404]
    offbench_cli("data", "download", remote.name, "--force", status=2)
    server.files.clear()
    assert offbench.load_dataset(remote.name).steps == 60


def test_two_workers_asking_at_once_download_it_once(remote, server):
    server.faults[remote.path] = ["slow"]
    command = [*OFFBENCH, "data", "info", remote.name, "--json"]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [json.loads(worker.communicate()[0])["steps"] for worker in workers] == [60, 60]
    assert server.requests.count(remote.path) == 1


def test_minari_opens_what_was_downloaded_and_a_typo_gets_the_hubs_names(server, monkeypatch):
    remote = serve_minari(server, monkeypatch)
    server.faults["/api/datasets/org/toy/revision/main"] = [503]
    with pytest.raises(OffbenchError, match="Did you mean toy/line/a-v0"):
        offbench.load_dataset("toy/line/b-v0")
    with pytest.raises(OffbenchError, match="404"):
        offbench.load_dataset("other/a-v0")
    offbench.load_dataset(remote.name)
    assert minari.load_dataset(remote.name).total_steps == 60


@pytest.mark.parametrize("fault", [None, 404, 503, "altered"])
def test_the_mirror_is_used_where_d4rls_own_server_fails(server, monkeypatch, fault):
    remote, own = serve_d4rl(server, monkeypatch), "/hand_dapg_v1/door-human-v1.hdf5"
    server.files[own], server.faults[own] = server.files[remote.path], [fault]
    monkeypatch.setattr(d4rl, "ADDRESS", server.url)
    monkeypatch.setattr(d4rl, "MIRROR", f"{server.url}/mirror")
    monkeypatch.delenv("OFFBENCH_D4RL_MIRROR")
    environment = offbench.load_dataset(remote.name).origin.environment
    assert environment.comparability.level == "approximate"
    assert server.requests == ([own, remote.path] if fault else [own])


def test_https_comes_first_and_a_strangers_copy_only_with_a_checksum(monkeypatch):
    monkeypatch.setenv("OFFBENCH_D4RL_MIRROR", "http://a/ http://b")
    assert d4rl.addresses("pen-human-v1") == [f"http://{h}/pen-human-v1.hdf5" for h in "ab"]
    monkeypatch.delenv("OFFBENCH_D4RL_MIRROR")
    own = "rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2/hopper_medium-v2.hdf5"
    copy = "https://huggingface.co/datasets/imone/D4RL/resolve/main/hopper_medium-v2.hdf5"
    assert d4rl.addresses("hopper-medium-v2") == [f"https://{own}", copy, f"http://{own}"]
    assert all("berkeley" in url for url in d4rl.addresses("antmaze-umaze-v2"))
    assert listing.d4rl()["hopper-medium-v2"].bytes == 152_756_557


def test_a_suite_is_fetched_ahead_and_one_failure_stops_no_other(server, monkeypatch, offbench_cli):
    first, second = serve_d4rl(server, monkeypatch), serve_minari(server, monkeypatch)
    Path("mine").mkdir()
    save_hdf5("mine/log.h5", random_rows())
    ids = ", ".join(f'{{id = "{id}"}}' for id in (first.name, "log.h5", PENDULUM, second.name))
    Path("mine/s.toml").write_text(
        f'name = "s"\nseeds = [0]\nalgorithms = ["bc"]\ndatasets = [{ids}]'
    )
    server.faults[first.path] = [404]
    said = offbench_cli("data", "download", "--suite", "mine/s.toml", status=2).err
    assert f"1 of 3 datasets are missing: {first.name}." in said
    assert minari_store.local_ids() == [second.name]
    offbench_cli("data", "download", "--suite", "mine/s.toml")
    server.files.clear()
    assert [offbench.load_dataset(each.name).steps for each in (first, second)] == [60, 60]
    assert "--suite" in offbench_cli("data", "download", status=2).err


def test_a_machine_with_no_network_is_told_at_once(remote, monkeypatch):
    looked_up = []

    def no_such_host(*arguments):
        looked_up.append(arguments)
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    with pytest.raises(OffbenchError, match="name resolution"):
        offbench.load_dataset(remote.name)
    assert len(looked_up) == 1


def test_a_cut_off_file_in_d4rls_cache_is_kept_and_the_mend_named(server, monkeypatch):
    remote = serve_d4rl(server, monkeypatch)
    remote.folder.mkdir()
    d4rl.local_path(remote.name).write_bytes(server.files[remote.path][:3000])
    with pytest.raises(OffbenchError, match="cut off.*data download door-human-v1 --force"):
        offbench.load_dataset(remote.name)
    assert len(kept(remote)) == 1


def test_with_no_server_the_mirror_setting_is_named():
    with pytest.raises(OffbenchError, match="refused.*OFFBENCH_D4RL_MIRROR"):
        offbench.load_dataset("hopper-medium-v2")


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("data.hdf5", b"\n<!DOCTYPE html><p>Sign in", "a web page"),
        ("data.npz", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("data.npz", b"PK\x03\x04 and no more", "no whole archive"),
        ("data.hdf5", None, "no whole HDF5 file"),
    ],
)
def test_with_no_checksum_what_is_plainly_not_the_file_is_not_kept(name, body, message, server):
    whole = Path(save_hdf5("source.h5", random_rows())).read_bytes()
    server.files["/file"] = body or whole[:-100]
    with pytest.raises(OffbenchError, match=message):
        fetch(RemoteFile(f"{server.url}/file"), Path("kept", name))
    assert not list(Path("kept").iterdir())
