"""Editing code and running it again: no edit gives the old score, and no comment a new run."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import FAST, PENDULUM, contents, interrupted, random_rows, write_suite

import offbench
from offbench import OffbenchError
from offbench.code import local_imports
from offbench.code.in_memory import Survey
from offbench.code.versions import meaning_hash
from offbench.protocol.results import find_records
from offbench.reporting.grouping import make_boards
from offbench.run import folder
from offbench.support import resources

MINE = '''"""Always the same torque."""
import torch
import offbench

GAIN = 0.25

def torque():
    return GAIN

class Mine(offbench.Agent):
    def update(self, batch, phase):
        return {}

    def act(self, step, memory):
        return torch.full((len(step.observations), 1), torque())
'''
WORLD = """
import gymnasium as gym
import numpy as np

PAY = 1.0
RESETS = []

class World(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        RESETS.append(seed)
        return np.zeros(3, "f"), {}

    def step(self, action):
        return np.zeros(3, "f"), PAY, False, False, {}

gym.register("World-v0", World, max_episode_steps=20)
"""


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(local_imports, "_imported", {})
    yield
    sys.modules.pop("edited_world", None)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def train(source="mine.py", **keywords):
    return offbench.train(source, PENDULUM, **{"steps": 2, **FAST, **keywords})


def test_a_comment_changes_nothing_and_an_edit_gets_a_folder_beside_the_old(caplog):
    Path("mine.py").write_text(MINE)
    first = train()
    before = contents(first)
    edit("mine.py", "Always the same torque.", "Reworded.")
    edit("mine.py", "return GAIN", "# why not\n    return (\n        GAIN\n    )")
    assert train() == first

    edit("mine.py", "0.25", "-0.5")
    with caplog.at_level("INFO", "offbench"):
        second = train()
    assert second.folder == first.folder.with_name("seed-0.2") and contents(first) == before
    assert "the code of mine.py differs. This one goes in" in caplog.text
    assert [offbench.load_policy(run).act([1, 0, 0]) for run in (first, second)] == [0.5, -1]
    edit("mine.py", "-0.5", "0.25")
    assert train() == first

    (board,) = make_boards([first.record, second.record])
    assert [row.name for row in sorted(board.rows, key=lambda r: r.name)] == ["mine #1", "mine #2"]
    assert board.notes == ("mine #2 is apart from #1: the code of mine.py differs.",)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"width": 5}, "--width is 4 there and 5 here"),
        ({"progress_checks": 1}, "progress checks"),
        ({"reference_returns": (-9, 0)}, "references"),
        ({"steps": 3}, "steps is 2 there and 3 here. Add --extend"),
    ],
)
def test_a_named_folder_is_refused_with_what_differs_unless_it_is_overwritten(change, named):
    first = train("bc", width=4, out="run", stop_at=1)
    first = train("bc", width=4, out="run")
    Path("run/notes.txt").write_text("mine")
    before, asked = contents(first), {"width": 4, "out": "run"} | change
    with pytest.raises(OffbenchError, match=f"{named}.*--overwrite"):
        train("bc", **asked)
    assert contents(first) == before
    second = train("bc", overwrite=True, **asked)
    assert second.record != first.record and train("bc", **asked) == second
    assert Path("run/notes.txt").exists() and not Path("run/result-1.json").exists()


def test_other_code_never_resumes_a_run(monkeypatch):
    Path("mine.py").write_text(MINE)
    interrupted(monkeypatch, 2, "mine.py", PENDULUM, steps=4, **FAST)
    edit("mine.py", "0.25", "0.75")
    assert train(steps=4).folder.name == "seed-0.2"
    assert not list(Path("runs").glob("*/*/seed-0/result.json"))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [("GAIN = 0.25", "GAIN = 0.75", "GAIN"), ("return GAIN", "return 3 * GAIN", "torque")],
)
def test_a_notebook_is_followed_through_its_functions_and_globals(old, new, named, caplog):
    def run(text):
        exec(text, cells := {"__name__": "__main__"})
        return train(cells["Mine"])

    first = run(MINE)
    assert (
        run("unused = 1\n" + MINE.replace("    return {}", "    # nothing\n        return {}"))
        == first
    )
    with caplog.at_level("INFO", "offbench"):
        second = run(MINE.replace(old, new))
    assert f"the code of {named} differs" in caplog.text
    assert [offbench.load_policy(run).act([1, 0, 0]) for run in (first, second)] == [0.5, 1.5]


@pytest.mark.parametrize(
    "form",
    [
        "def f(x=VALUE): return x",
        "def make(v): return lambda: v\nf = make(VALUE)",
        "import functools\nf = functools.partial(max, VALUE)",
        "import functools\n@functools.cache\ndef g(): return VALUE\ndef f(): return g()",
        "import torch\n@torch.no_grad()\ndef f(): return VALUE",
        "import numpy\nT = numpy.arange(5000)\nT[2500] = VALUE\ndef f(): return T",
        "import torch\nf = torch.nn.PReLU(init=VALUE)",
        "TABLE = {'a': [VALUE]}\ndef f(): return [x for x in TABLE['a']]",
        "class A:\n  @property\n  def p(self): return VALUE\nclass f(A): pass",
        "class A:\n  pass\na = A()\na.gain = VALUE\ndef f(): return a.gain",
    ],
)
def test_a_value_is_found_wherever_code_keeps_it(form):
    def hashes(value):
        exec(form.replace("VALUE", str(value)), cells := {"__name__": "__main__"})
        return Survey(cells["f"]).hashes

    assert hashes(1) == hashes(1) != hashes(2)


def test_the_hash_of_a_file_is_the_same_on_every_python():
    source = b"def f(a, /, *b, c=1.0) -> int:\n    return f'{a!r:>{c}} {b}', None, [*b][0:]"
    assert meaning_hash(source) == "621c604053d8d14a"


@pytest.mark.parametrize("name", ["edited_world:World-v0", "edited_world:World"])
def test_an_edited_environment_is_imported_again_and_gets_its_own_run_and_column(name):
    def run():
        return offbench.train("bc", random_rows(action_size=1), env=name, steps=2, **FAST)

    Path("edited_world.py").write_text(WORLD)
    first = run()
    edit("edited_world.py", "PAY = 1.0", "PAY = 1.0  # a step")
    assert run() == first
    edit("edited_world.py", "PAY = 1.0", "PAY = 3.0")
    second = run()
    assert second.record.result == 3 * first.record.result > 0
    (board,) = make_boards([first.record, second.record])
    assert len(board.columns) == 2 and "edited_world.py differs" in board.notes[0]


def test_a_sweep_notices_a_replaced_data_file_and_so_does_its_dry_run(offbench_cli):
    write_suite(dataset='id = "log.npz"')
    command = "benchmark", "tiny.toml", "--algorithms", "bc"
    np.savez("log.npz", **random_rows())
    offbench_cli(*command)
    assert "0 to run" in offbench_cli(*command, "--dry-run").out
    np.savez("log.npz", **random_rows(seed=1))
    assert "1 to run" in offbench_cli(*command, "--dry-run").out
    assert "--overwrite" in offbench_cli(*command, "--out", "runs/tiny", status=1).err
    assert "the dataset's hash is" in offbench_cli(*command).err
    assert len({record.dataset.hash for record in find_records(Path("runs"))}) == 2


def test_a_sweep_says_which_row_is_new_and_lists_an_entry_that_failed(offbench_cli):
    write_suite()
    Path("mine.py").write_text(MINE)
    command = "benchmark", "tiny.toml", "--algorithms", "mine.py"
    offbench_cli(*command)
    edit("mine.py", "0.25", "0.75")
    assert "This sweep's row is mine #2." in offbench_cli(*command).out
    edit("mine.py", "return {}", "return 1 / 0")
    assert "mine (failed)" in offbench_cli(*command, status=1).out
    assert "mine (failed)" in offbench_cli(*command, "--out", "fresh", status=1).out


def test_a_folder_that_another_run_has_just_taken_is_passed_over():
    first = train("bc", width=4)
    for path in first.folder.iterdir():
        if path.name != "run.json":
            path.unlink()
    with folder.locked(first.folder), ThreadPoolExecutor(1) as pool:
        assert pool.submit(train, "bc", width=5).result().folder.name == "seed-0.2"


SESSION = """
import json, pathlib, sys, offbench
def run():
    run = offbench.train("iql", "offbench/pendulum/mixed-v0", steps=3, env="none")
    action = offbench.load_policy(run).act([1, 0, 0]).item()
    print(json.dumps([run.folder.name, action]))
def edit(name, old, new):
    path = pathlib.Path("checkout", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
"""


def test_edits_of_a_checkout():
    for part in ("offbench", "algorithms", "leaderboard/fingerprints"):
        shutil.copytree(resources.ROOT / part, Path("checkout", part))
    Path("checkout/datasets").symlink_to(resources.DATASETS)

    def session(*lines):
        variables = os.environ | {"PYTHONPATH": "checkout"}
        command = [sys.executable, "-c", "\n".join([SESSION, *lines])]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    (shipped, reworded, flipped), refusal = session(
        "run()",
        "edit('algorithms/iql.py', 'Deviations', 'Changes')",
        "edit('offbench/nn/flow.py', 'import torch', 'import os, torch'); run()",
        "edit('algorithms/iql.py', 'return -(weight', 'return (weight'); run()",
        "edit('algorithms/iql.py', 'return (weight * self.actor', 'return -(weight * self.actor')",
        "edit('offbench/nn/optim.py', 'rate = self.learning_rate *', 'rate = 0.5 *'); run()",
    )
    assert shipped == reworded and flipped[0] == "seed-0.2" and flipped[1] != shipped[1]
    assert "optim.py was edited after Python had imported it" in refusal
    (faster,), _ = session("run()")
    assert faster[0] == "seed-0.3" and faster[1] != shipped[1]

    runs = next(Path("runs").glob("*/*"))
    assert not (runs / "seed-0/algorithm.py").exists()
    assert "return (weight * self.actor" in (runs / "seed-0.2/algorithm.py").read_text()
    assert "rate = 0.5 *" in (runs / "seed-0.3/edited/offbench/nn/optim.py").read_text()
    (board,) = make_boards(find_records(runs))
    assert len(board.rows) == 3 and "offbench/nn/optim.py differs" in board.notes[1]
