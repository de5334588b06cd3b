"""The flags that say how to read a file work in every container, command and suite."""

import json
from pathlib import Path

import pytest
from saved_logs import (
    LENGTHS,
    LIMIT,
    anywhere,
    episodes,
    flat,
    only,
    require_log,
    save,
)
from support import write_suite

import offbench
from offbench import OffbenchError
from offbench.cli import reading
from offbench.logs.layouts.libraries import LAYOUTS
from offbench.logs.options import READ_KEYWORDS

LOG, DISCRETE, EVEN = episodes(), episodes(discrete=True), episodes([LIMIT] * 6)
STEPS, COUNT = flat(LOG), sum(LENGTHS)


@anywhere
def test_the_column_flags_name_keys_in_every_container(kind):
    path = save(
        kind, only(STEPS, s="obs", u="action", pay="reward", fell="terminated", trip="episode")
    )
    with pytest.raises(OffbenchError, match="--observations ... --actions"):
        offbench.load_dataset(path)
    star = "_*" * (kind == "csv")
    flags = {
        "observations": f"s{star}",
        "actions": f"u{star}",
        "reward": "pay",
        "terminated": "fell",
    }
    require_log(path, LOG, finals=False, episode="trip", **flags)


def test_every_command_that_reads_a_file_takes_the_flags(offbench_cli):
    path = save("npz", only(flat(EVEN), "action reward", seen="obs"))
    flags = "--observations", "seen", "--time-limit", LIMIT, "--layout", "flat"
    printed = offbench_cli("data", "info", path, *flags).out
    assert "log.npz has 120 rows: 120 steps." in printed and "observations: seen" in printed
    offbench_cli("data", "report", path, *flags)
    offbench_cli("data", "import", path, *flags, "--out", "set")
    expected = require_log("set", EVEN, finals=False).content_hash
    offbench_cli("train", "bc", "--dataset", path, *flags, "--steps", 2, "--out", "run")
    assert json.loads(Path("run/result.json").read_text())["dataset"]["hash"] == expected
    assert "is for logs and arrays" in offbench_cli("data", "info", "set", *flags, status=2).err
    assert (
        "Did you mean rlds" in offbench_cli("data", "info", path, "--layout", "rdls", status=2).err
    )


def test_a_suite_says_how_to_read_its_file(offbench_cli):
    fitting = {"seen": flat(EVEN)["obs"] / 10, "action": flat(EVEN)["action"][:, :1]}
    save("npz", only(flat(EVEN), "reward") | fitting)
    how = f'reading = {{ observations = "seen", time_limit = {LIMIT} }}'
    write_suite(2, f'id = "log.npz", env = "Pendulum-v1", {how}')
    offbench_cli("benchmark", "tiny.toml", "--algorithms", "bc", "--out", "sweep", "--workers", 1)
    record = json.loads(next(Path("sweep").rglob("result.json")).read_text())
    assert record["dataset"]["mean_return"] == pytest.approx(flat(EVEN)["reward"].sum() / 6)


def test_the_flags_are_the_keywords_and_the_manual_names_them_and_every_layout():
    assert {name for flags in reading._GROUPS.values() for name in flags} == set(READ_KEYWORDS)
    manual = (Path(__file__).parents[2] / "docs/datasets.md").read_text()
    assert [name for name in LAYOUTS if f"`{name}`" not in manual] == []
    assert [name for name in READ_KEYWORDS if f"--{name.replace('_', '-')}" not in manual] == []
