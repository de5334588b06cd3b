"""Other people's policies: fetched once, held to their checksums, and read without their code."""

import hashlib
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from offbench import OffbenchError
from offbench.catalog import listing
from offbench.catalog.remade.pickled_weights import read_weights
from offbench.catalog.remade.weights import load_weights

PEN = "remade/pen-expert-v1"


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("form", ["zip", "legacy", "pickle"])
def test_a_pickled_network_gives_its_state_dict_and_runs_nothing(form):
    network = nn.Sequential(nn.Linear(3, 2), nn.ReLU(), nn.Linear(2, 1))
    network.register_buffer("view", torch.arange(12.0).reshape(3, 4)[1:, ::2].T)
    contents, file = {"actor": network, "trap": RunsCode()}, io.BytesIO()
    if form == "pickle":
        pickle.dump(contents, file, protocol=3)
    else:
        torch.save(contents, file, _use_new_zipfile_serialization=form == "zip")
    Path("policy").write_bytes(file.getvalue())
    found = read_weights(Path("policy"), "actor")
    assert found.keys() == network.state_dict().keys() and not Path("ran").exists()
    assert all(np.array_equal(found[name], own) for name, own in network.state_dict().items())


@pytest.fixture
def published(server, monkeypatch):
    file = io.BytesIO()
    torch.save({"log_std": torch.ones(2)}, file)
    body = server.files["/pen-v0.pickle"] = file.getvalue()
    changes = {"url": f"{server.url}/pen-v0.pickle", "sha256": hashlib.sha256(body).hexdigest()}
    policy = listing.policies()["pen-v0.pickle"].replace(**changes)
    monkeypatch.setitem(listing.policies(), policy.name, policy)
    monkeypatch.delenv("OFFBENCH_POLICIES")
    return server


def test_a_policy_is_fetched_once_and_credited(published, caplog):
    caplog.set_level("INFO", "offbench")
    for _ in range(2):
        assert load_weights(listing.remade()[PEN].recipe)["log_std"].tolist() == [1, 1]
    assert len(published.requests) == 1 and "aravindr93/hand_dapg (Apache-2.0)" in caplog.text


@pytest.mark.parametrize("fault", ["altered", 404])
def test_a_policy_that_cannot_be_had_takes_one_line(fault, published, offbench_cli):
    published.faults["/pen-v0.pickle"] = [fault]
    said = offbench_cli("data", "download", PEN, status=2).err.splitlines()[-1]
    assert f"{published.url}/pen-v0.pickle" in said and "set OFFBENCH_POLICIES" in said


def test_a_folder_must_hold_the_very_file():
    recipe, folder = listing.remade()[PEN].recipe, Path(os.environ["OFFBENCH_POLICIES"])
    address = "hand_dapg/9a1de23df6574e1b94e1da742e3326eb1f61c013/dapg/policies/pen-v0.pickle"
    with pytest.raises(OffbenchError, match=f"There is no pen-v0.pickle.*{address}"):
        load_weights(recipe)
    folder.mkdir()
    (folder / "pen-v0.pickle").write_bytes(pickle.dumps(RunsCode()))
    with pytest.raises(OffbenchError, match="checksum differs"):
        load_weights(recipe)


def test_the_real_adroit_policy_has_the_numbers_that_were_taken_from_it(samples):
    found, arrays = (
        read_weights(samples / "policies/pen-v0.pickle"),
        np.load(samples / "dapg/pen.npz"),
    )
    names = {"w1": "model.fc_layers.1.weight", "in_scale": "model.in_scale", "log_std": "log_std"}
    assert all(np.array_equal(arrays[theirs], found[ours]) for theirs, ours in names.items())
