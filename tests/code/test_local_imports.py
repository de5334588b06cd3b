"""A run knows all of its code: the algorithm's file, and the user's modules that it imports."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
from support import FAST, PENDULUM, contents, python, write_suite

import offbench
from offbench import OffbenchError
from offbench.code import local_imports
from offbench.evaluation import known_code
from offbench.reporting.grouping import make_boards

MINE = """
import numpy, torch
import offbench
from my_lib.nets import gain

class Mine(offbench.Agent):
    def update(self, batch, phase):
        return {}

    def act(self, step, memory):
        import my_sign
        return torch.full((len(step.observations), 1), my_sign.SIGN * gain())
"""
FILES = {
    "mine.py": MINE,
    "my_sign.py": "SIGN = 1",
    "my_lib/__init__.py": "",
    "my_lib/nets.py": "from .sizes import GAIN\ndef gain(): return GAIN",
    "my_lib/sizes.py": "GAIN = 0.25",
    "my_lib/unused.py": "",
}


@pytest.fixture(autouse=True)
def project(monkeypatch):
    for name, text in FILES.items():
        Path("code", name).parent.mkdir(parents=True, exist_ok=True)
        Path("code", name).write_text(text)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(local_imports, "_imported", {})
    monkeypatch.setattr(known_code, "_in_this_process", {})
    yield
    for name in [name for name in sys.modules if name.startswith(("my_", "mine"))]:
        del sys.modules[name]


def train(out="run", source="code/mine.py"):
    return offbench.train(source, PENDULUM, steps=1, out=out, **FAST)


def torque(run, **keywords):
    return offbench.load_policy(run, **keywords).act([1, 0, 0]).item()


def edit():
    Path("code/my_lib/sizes.py").write_text("GAIN = 0.75")  # the same size, in the same second


def test_what_is_imported_is_hashed_and_copied_however_deep_or_late():
    used = {"my_sign.py", "my_lib/__init__.py", "my_lib/nets.py", "my_lib/sizes.py"}
    assert train().record.algorithm.helpers.keys() == used
    assert all(Path("run/algorithm.helpers", name).read_text() == FILES[name] for name in used)


def test_an_edited_helper_makes_another_run_and_another_row():
    first = train()
    before = contents(first)
    Path("code/my_lib/unused.py").write_text("anything = 1")
    assert train() == first
    edit()
    with pytest.raises(OffbenchError, match="my_lib/sizes.py"):
        train()
    assert contents(first) == before
    second = train("second")
    assert (torque(first), torque(second)) == (0.5, 1.5)
    (board,) = make_boards([first.record, second.record])
    assert len(board.rows) == 2


def test_a_policy_keeps_the_helpers_that_it_was_trained_with():
    train()
    edit()
    act = "offbench.load_policy('run'{}).act([1, 0, 0]).item()"
    cached, copied = act.format(""), act.format(", algorithm='run/algorithm.py'")
    remove = "import shutil; shutil.rmtree('code')"
    printed = python(f"import offbench; print({cached}); {remove}; print({copied})")
    assert printed.split() == ["0.5", "0.5"]


def test_reproducing_needs_the_same_helpers_and_the_runs_copy_has_them(offbench_cli):
    train()
    edit()
    refused = offbench_cli("reproduce", "run", "--algorithm", "code/mine.py", status=2)
    assert "other helper modules" in refused.err
    shutil.rmtree("code")
    assert "Exact" in offbench_cli("reproduce", "run", "--algorithm", "run/algorithm.py").out


def test_a_sweep_does_not_take_an_edited_helpers_run_for_ended(offbench_cli):
    write_suite()
    command = "benchmark", "tiny.toml", "--algorithms", "code/mine.py"
    offbench_cli(*command)
    assert "1 run, 0 to run" in offbench_cli(*command, "--dry-run").out
    edit()
    assert "1 run, 1 to run" in offbench_cli(*command, "--dry-run").out


def test_a_class_knows_the_modules_that_it_uses():
    sys.path.insert(0, str(Path("code").resolve()))
    helpers = train(source=importlib.import_module("mine").Mine).record.algorithm.helpers
    assert {"my_lib/nets.py", "my_lib/sizes.py", "my_sign.py"} <= helpers.keys()
