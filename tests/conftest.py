import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from loopback import server  # noqa: F401

from offbench import cli

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# There is a worker on every core already, and threads that wait for each other spin.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

NOBODY_LISTENS = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """No test reads or writes the user's folders, and none can reach a real host."""
    for variable in ("OFFBENCH_CACHE", "MINARI_DATASETS_PATH", "D4RL_DATASET_DIR", "HF_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable.lower()))
    for variable in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "wandb-home"))
    monkeypatch.setenv("OFFBENCH_POLICIES", str(tmp_path / "policies"))
    monkeypatch.setenv("HF_ENDPOINT", NOBODY_LISTENS)
    monkeypatch.setenv("OFFBENCH_D4RL_MIRROR", NOBODY_LISTENS)
    monkeypatch.setenv("OFFBENCH_OGBENCH_MIRROR", NOBODY_LISTENS)
    monkeypatch.setenv("OFFBENCH_OGBENCH_DIR", str(tmp_path / "ogbench"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.delenv("MINARI_REMOTE", raising=False)
    monkeypatch.setattr("offbench.catalog.download.RETRY_WAITS", (0, 0))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def samples():
    folder = os.environ.get("OFFBENCH_SAMPLES")
    if not folder:
        pytest.skip("OFFBENCH_SAMPLES does not name a folder of real files")
    return Path(folder)


@pytest.fixture
def offbench_cli(capsys):
    """Runs a command in this process, checks its exit status and returns what it printed."""

    def run(*words, status=0):
        capsys.readouterr()
        returned = cli.run([str(word) for word in words])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run
