"""The manual's examples run, and its links and tables match the project."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import offbench
from offbench.protocol.suite import find_entry, load_suite
from offbench.support import resources

DOCS = resources.ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_example_algorithm_verifies_and_trains(offbench_cli):
    Path("my_method.py").write_text(blocks("writing-an-algorithm.md", "python")[0])
    verify, train = map(shlex.split, blocks("writing-an-algorithm.md", "sh")[0].splitlines())
    assert re.search("stitching +yes", offbench_cli(*verify[1:]).out)
    assert subprocess.check_output([sys.executable, *train[1:]], text=True).startswith("Score")


@pytest.mark.slow
def test_the_tutorial_goes_from_a_csv_file_to_an_onnx_file(offbench_cli, capsys):
    make_log, use_policy = blocks("tutorial.md", "python")
    exec(make_log, {})
    commands = "".join(blocks("tutorial.md", "sh")).replace("\\\n", "").splitlines()
    printed = {words[1]: offbench_cli(*words[1:]).out for words in map(shlex.split, commands)}
    assert "<svg" in Path("report.html").read_text()
    assert re.search(r"^runs/iql +better", printed["estimate"], re.MULTILINE)
    exec(use_policy, {})
    cold, warm = map(float, capsys.readouterr().out.split())
    assert 100 >= cold > 70 and 30 > warm >= 0


def test_a_trainer_needs_only_the_three_calls():
    names = {}
    exec(blocks("own-training.md", "python")[0], names)
    assert names["result"].score > 10 and len(names["result"].returns) == 10


@pytest.mark.slow
def test_the_notebook_goes_from_data_to_a_figure(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = json.loads((resources.ROOT / "examples/tour.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    subprocess.run([sys.executable, "-c", code], check=True)
    scores = offbench.load_results("runs/tour").groupby("entry").score.mean()
    assert scores.iql > scores.bc and Path("tour.png").stat().st_size > 10_000


def test_the_example_entry_and_suite_are_valid():
    for name, text in zip(["wide", "pumps"], blocks("experiments.md", "toml"), strict=True):
        Path(f"{name}.toml").write_text(text)
    assert find_entry("wide.toml").settings["width"] == 512
    assert load_suite("pumps.toml").datasets[0].episodes == 20


@pytest.mark.parametrize(
    "page", sorted([*resources.ROOT.glob("*.md"), *DOCS.glob("*.md")]), ids=lambda p: p.name
)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_readme_and_the_fidelity_page_show_todays_records():
    for path, text in runpy.run_path(DOCS / "update_readme.py")["files"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make readme`"


@pytest.mark.slow
def test_a_zero_shot_policy_follows_the_manuals_rewards(offbench_cli, monkeypatch):
    Path("wishes.py").write_text(blocks("many-tasks.md", "python")[0])
    monkeypatch.delitem(sys.modules, "wishes", raising=False)
    monkeypatch.syspath_prepend(Path.cwd())
    commands = blocks("many-tasks.md", "sh")[0].replace("\\\n", "").splitlines()
    for words in map(shlex.split, commands):
        offbench_cli(*words[1:])
    returns = offbench.load_results("runs").set_index("reward").mean_return
    assert returns.upright > 60 and returns.spinning > 600  # random actions: about 5, and 0
