"""The commands on the built pages, taken as a reader would copy them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sites import build_without_figures, commands_in, section, shipped_site
from support import slow_except, write_suite

from offbench import cli
from offbench.code.algorithm_files import find_algorithm
from offbench.protocol.results import baselines
from offbench.protocol.suite import named_entries
from offbench.reporting.site.names import file_name
from offbench.support import resources
from offbench.sweep import reproduce

MY_METHOD = (resources.ALGORITHMS / "bc.py").read_text() + "# my own\n"
TINY_BOARD = """
name = "d4rl-remade"
seeds = [0]
progress_checks = 0
algorithms = ["bc"]
rungs = [8]
datasets = [{ id = "offbench/hopper/mixed-v0", episodes = 2 }]
"""


def test_every_cell_of_the_shipped_board_leads_to_the_commands_for_its_own_runs():
    site, scores = shipped_site(), {}
    for run in baselines():
        if run.suite.name == "core":
            scores.setdefault((run.entry, run.dataset.id), {})[str(run.seed)] = run.result
    board = (site / "suite-core.html").read_text()
    cells = re.findall(r'data-value="([^"]*)"[^>]*><a href="(algorithm-[^"#]*)#([^"]*)"', board)
    assert len(cells) == len(scores)
    for value, page, anchor in cells:
        lines = [shlex.split(line) for line in commands_in(section(site / page, anchor))]
        (_, _, row, _, dataset, _, _), seeds = lines[0][:7], [words[6] for words in lines]
        own = scores.pop((row.removeprefix("core/"), dataset))
        assert seeds == list(own) and float(value) == pytest.approx(sum(own.values()) / len(own))
    assert reproduce.pick_record(row, dataset, int(seeds[0])).result == own[seeds[0]]


@pytest.mark.parametrize("name", slow_except(named_entries(), "cql_discrete", "bc_top10"))
def test_the_command_on_an_algorithms_page_trains_it(name):
    page = (shipped_site() / file_name("algorithm", name)).read_text()
    agent = find_algorithm(named_entries()[name].algorithm).agent_class
    if agent.needs_extras:  # which no built-in data has
        assert "To train it once" not in page
        return
    first, short = commands_in(page)[0], ["--steps", "2", "--env", "none", "--no-compile"]
    if name == "mbrcsl":
        short[1:2] = ["10", "--rollout-length", "2"]
    assert first.startswith(f"offbench train {name} ")
    assert ("pointmaze" in first) == agent.takes_goals  # the built-in task that sets a goal
    assert cli.run([*shlex.split(first)[1:], *short]) == 0


def test_a_cells_command_repeats_a_submitted_run_from_the_sites_own_files(
    offbench_cli, monkeypatch
):
    Path("my_method.py").write_text(MY_METHOD)
    write_suite()
    offbench_cli("benchmark", "tiny.toml", "--algorithms", "my_method.py", "--no-compile")
    site = build_without_figures(Path("runs"), Path("site"))
    monkeypatch.chdir(site)
    (line,) = commands_in(Path("algorithm-my_method.html").read_text())
    assert "Exact:" in offbench_cli(*shlex.split(line)[1:]).out


def test_the_steps_name_only_targets_that_exist():
    targets = re.findall(r"^([\w-]+):", (resources.ROOT / "Makefile").read_text(), re.MULTILINE)
    steps = commands_in((shipped_site() / "start.html").read_text())
    named = [line.split()[1] for line in steps if line.startswith("make ")]
    assert named == ["install", "readme", "fingerprints"] and set(named) <= set(targets)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_following_the_submission_steps_passes_the_checks_that_ci_runs():
    """In a copy of the checkout whose D4RL table is one short run."""
    folders = ("offbench", "algorithms", "benchmarks", "datasets", "leaderboard", "docs", "tests")
    for name in folders:
        shutil.copytree(resources.ROOT / name, name)
    for name in ("Makefile", "README.md"):
        shutil.copy(resources.ROOT / name, name)
    for kind in ("results", "fingerprints"):
        for path in Path("leaderboard", kind).glob("*/*"):
            if (path.parent.name, path.stem) != ("core", "bc"):
                path.unlink()
    Path("offbench/protocol/suites/d4rl-remade.toml").write_text(TINY_BOARD)
    Path("my_method.py").write_text(MY_METHOD)
    programs = Path(sys.executable).parent
    settings = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path.cwd()),
        "MAKEFLAGS": f"BIN={programs} READY=",  # so that nothing is installed
    }

    def run(line):
        done = subprocess.run(
            shlex.split(line), env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == 0, (line, done.stdout, done.stderr)

    for line in commands_in(section(shipped_site() / "start.html", "submit")):
        run(line.replace("my_method.py", "my_method.py bc"))
    assert Path("leaderboard/results/d4rl-remade/my_method.py").read_text() == MY_METHOD
    assert "my_method" in Path("README.md").read_text()
    run(
        "pytest -k 'readme or behaves' tests/test_docs.py tests/protocol/test_baselines.py"
        " --deselect tests/test_docs.py::test_links_resolve"
    )
    run("offbench leaderboard build --out site")
    (line,) = commands_in(Path("site/algorithm-my_method.html").read_text())
    assert line.endswith("--algorithm leaderboard/results/d4rl-remade/my_method.py")
    run(line)
