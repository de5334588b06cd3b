"""The rules that keep the code readable."""

import ast
import re

import pytest

from offbench.code.algorithm_files import find_algorithm
from offbench.online.finetune import MODES
from offbench.support import resources

LAYERS = [
    "cli",
    "sweep",
    "verify",
    "deploy",
    "online",
    "reporting",
    "run",
    "transforms",
    "catalog",
    "logs",
    "evaluation",
    "protocol",
    "data",
    "envs",
]
IN_ORDER = [
    *["claims", "__init__", "prepare", "sample", "phase"],
    *["target", "critic_loss", "update", "act", "explore", "q_value"],
    *["search_space", "presets"],
]
SOURCES = sorted(resources.PACKAGE.rglob("*.py"))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def depth(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_imports_point_down():
    upward = [
        (path.name, name)
        for path in SOURCES
        if not (path.parent == resources.PACKAGE and path.name.startswith("__"))
        for name in imported(path)
        if name.startswith("offbench.")
        and depth(name.split(".")[1]) < depth(path.relative_to(resources.PACKAGE).parts[0])
    ]
    assert upward == []


def test_the_harness_names_no_algorithm():
    names = set(resources.algorithm_names()) - {*MODES, "act"}  # also a method, and a column
    quoted = re.compile(f"""["']({"|".join(names)})["']""")
    assert [path.name for path in SOURCES if quoted.search(path.read_text())] == []


@pytest.mark.parametrize("name", resources.algorithm_names())
def test_an_algorithm_sees_only_the_contract_and_the_shared_blocks(name):
    ours = [n for n in imported(resources.ALGORITHMS / f"{name}.py") if n.startswith("offbench.")]
    assert ours and all(n.startswith(("offbench.agent.", "offbench.nn.")) for n in ours)


@pytest.mark.parametrize("name", resources.algorithm_names())
def test_algorithms_give_the_contract_in_one_order(name):
    own = [member for member in vars(find_algorithm(name).agent_class) if member in IN_ORDER]
    assert own == sorted(own, key=IN_ORDER.index)
