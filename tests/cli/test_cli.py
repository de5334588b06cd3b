"""The command line's help and its answers to mistakes."""

import json
import logging.handlers
from pathlib import Path

import pytest
from support import AGENTS, PENDULUM, python

from offbench.support import resources

HEAD = "import offbench\nclass Mine(offbench.Agent):\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"train ilq --dataset {PENDULUM}", "Unknown algorithm 'ilq'. Did you mean iql"),
        (f"train IQL --dataset {PENDULUM}", "Did you mean iql"),
        (f"train gone.py --dataset {PENDULUM}", "no algorithm file gone.py"),
        ("train iql --dataset offbench/hopper/mixd-v0", "Did you mean offbench/hopper/mixed-v0"),
        ("train iql --dataset offbench/hopper/mixed", "Did you mean offbench/hopper/mixed-v0"),
        ("train iql --dataset hopper-medum-v2", "Did you mean hopper-medium-v2"),
        ("train iql --dataset gone.csv", "no file or folder gone.csv"),
        (f"train iql --dataset {PENDULUM} --expectil 0.9", "Did you mean --expectile"),
        (f"train iql --dataset {PENDULUM} --stepz=4", "Did you mean --steps"),
        (f"train iql --datset {PENDULUM}", "Did you mean --dataset"),
        (f"train iql --dataset {PENDULUM} --preset papr", "Did you mean paper"),
        (f"train iql --dataset {PENDULUM} --device gpu", "Unknown device 'gpu'"),
        (f"train iql --dataset {PENDULUM} --device cuda:99", "CUDA device"),
        (f"train iql --dataset {PENDULUM} --out /dev/null/run", "Cannot write to /dev/null/run"),
        (f"train --dataset {PENDULUM}", "Name an algorithm"),
        ("train iql", "Give one --dataset"),
        ("trian iql", "Did you mean train"),
        (f"data info {PENDULUM} --jsn", "Did you mean --json"),
        ("data info .", "a folder with no data"),
        ("benchmark quik", "Did you mean quick"),
        ("benchmark quick --algorithms ilq", "Did you mean iql"),
        ("benchmark quick --seeds -1", "not a whole number"),
        ("benchmark quick --device gpu", "Unknown device"),
        ("evaluate nowhere", "no policy at nowhere"),
        ("leaderboard show --no-baselines", "make benchmark"),
    ],
)
def test_a_mistake_exits_with_2_and_names_the_mend(command, message, offbench_cli):
    assert message in offbench_cli(*command.split(), status=2).err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (", "fails at line 1: SyntaxError"),
        ("\nimport not_installed", "fails at line 2: ModuleNotFoundError"),
        ("x = 1", "must define one subclass of offbench.Agent; it has none"),
        (HEAD + " pass", "Mine must define update()"),
        (
            HEAD + " def update(s, b, p): return {}\n def act(s, t, m): return t.rewards",
            "shape (1, 1)",
        ),
        (
            HEAD + " def update(s, b, p): pass\n def act(s, t, m): return t.rewards[:, None]",
            "a dict",
        ),
        ((AGENTS / "stock_torch.py").read_text().replace("crash", "seed"), "flag of the harness"),
    ],
)
def test_a_faulty_algorithm_file_is_refused_before_training(source, message, offbench_cli):
    Path("mine.py").write_text(source)
    assert message in offbench_cli("train", "mine.py", "--dataset", PENDULUM, status=2).err
    assert not Path("runs").exists()


def test_help_lists_an_algorithms_settings_with_their_comments(offbench_cli):
    printed = offbench_cli("train", "iql", "--help").out
    assert "--expectile" in printed and "inverse temperature" in printed and "--wandb" in printed


def test_help_says_what_a_preset_changes_for_a_domain(offbench_cli):
    printed = " ".join(offbench_cli("train", "iql", "--help").out.split())
    assert "small, unknown domain --reward-normalization rms" in printed
    assert "small, maze --expectile 0.8 --beta 10.0" in printed


def test_list_and_info(offbench_cli):
    listed = offbench_cli("data", "list").out.split()
    assert {PENDULUM, "hopper-medium-v2", "remade/maze2d-umaze-v1", "pusht/human-v0"} <= set(listed)
    facts = json.loads(offbench_cli("data", "info", PENDULUM, "--json").out)
    assert (facts["episodes"], facts["steps"], facts["action_type"]) == (60, 12_000, "continuous")


def test_light_commands_never_import_torch_or_a_simulator():
    loaded = python("""
import sys
from offbench import cli
for words in ([], ["data", "list"], ["leaderboard", "show"], ["train", "--help"]):
    cli.run(words)
print("loaded:", *{"torch", "gymnasium", "pandas", "h5py"} & sys.modules.keys())""")
    assert loaded.endswith("loaded:")


def test_no_algorithm_shadows_a_module():
    """A script's own folder comes first on the path."""
    found = f"[n for n in {resources.algorithm_names()} if importlib.util.find_spec(n)]"
    assert python(f"import importlib.util; print({found})") == "[]"


def test_a_line_is_printed_once_where_a_library_has_set_up_logging(offbench_cli, tmp_path):
    root, kept = logging.getLogger(), logging.handlers.BufferingHandler(100)
    root.addHandler(kept)
    try:
        flags = "--steps", 2, "--env", "none", "--out", tmp_path
        printed = offbench_cli("train", "iql", "--dataset", PENDULUM, *flags)
    finally:
        root.removeHandler(kept)
    assert printed.err.count("the preset sets") == 1 and not kept.buffer
