"""Adding runs to a board, checking them, and running one again."""

import json
from pathlib import Path

import pytest
from support import AGENTS, FAST, PENDULUM, made_up_row, write_records, write_suite

import offbench
from offbench.protocol.results import BASELINES
from offbench.reporting import checks

FILE = Path("results/core/bc.jsonl")


def edit(path, line, field, value):
    lines = path.read_text().splitlines() if line else [path.read_text()]
    node = record = json.loads(lines[(line or 1) - 1])
    *parents, last = (int(part) if part.isdigit() else part for part in field.split("."))
    for part in parents:
        node = node[part]
    node[last] = value
    lines[(line or 1) - 1] = json.dumps(record)
    path.write_text("\n".join(lines) + "\n")


def faults():
    return [str(fault) for fault in checks.check(Path("results"))[1]]


def test_the_published_schema_and_the_shipped_results_are_in_order():
    assert json.loads(checks.SCHEMA_FILE.read_text()) == checks.record_schema()
    count, found = checks.check(BASELINES)
    assert count and found == []


@pytest.mark.parametrize(
    ("field", "value", "blamed"),
    [
        ("evaluation.score", 99.0, None),
        ("evaluation.returns.0", 3000.0, "evaluation.mean_return"),
        ("evaluation.returns.3", float("nan"), None),
        ("evaluation.returns", [1.0], None),
        ("evaluation.lengths.0", 5000, "evaluation.lengths"),
        ("evaluation", None, None),
        ("status", "diverged", "evaluation"),
        ("config.width", float("inf"), None),
        ("dataset.hash", "0" * 64, None),
        ("dataset.id", "hopper-medium-v2", None),
        ("dataset.mean_return", 1.0, None),
        ("environment.id", "Hopper-v4", None),
        ("environment.kwargs", {"healthy_reward": 9}, None),
        ("environment.references.expert", 400.0, "environment.references"),
        ("environment.references.expert", 16.67, "environment.references"),
        ("suite.hash", "abc", None),
        ("flops", 3_000_000_000_001, None),
        ("flops", -1, None),
        ("flops_per_action", 10**9, None),
        ("updates", 20_001, None),
        ("updates", 1, None),
        ("preset", "paper", None),
        ("seed", 0, None),
        ("seed", 100, None),
        ("seed", "1", None),
        ("commit", "abc-dirty", None),
        ("entry", "other", None),
        ("algorithm.source_hash", "abc", "algorithm"),
        ("format_version", 2, None),
        ("extra", 1, "record"),
    ],
)
def test_a_fault_is_named_by_file_line_and_field(field, value, blamed):
    write_records(FILE, made_up_row("bc"))
    assert faults() == []
    edit(FILE, 5, field, value)
    assert any(fault.startswith(f"{FILE}, line 5: {blamed or field}: ") for fault in faults())


def test_a_missing_seed_a_cut_line_and_no_records_all_fail(offbench_cli):
    write_records(FILE, made_up_row("bc")[1:])
    said = offbench_cli("leaderboard", "check", "results", status=2).err
    assert "offbench/hopper/medium-v0 is missing seed 0" in said
    FILE.write_text(FILE.read_text()[:-50])
    (fault,) = faults()
    assert fault.startswith(f"{FILE}, line 23: record: is not JSON")
    FILE.write_text("")
    assert "no records" in offbench_cli("leaderboard", "check", "results", status=2).err


def test_from_a_users_file_to_a_checked_submission_and_back(offbench_cli):
    write_suite(seeds="0, 1", path="paper/tiny.toml")
    Path("mine.py").write_text((AGENTS / "stock_torch.py").read_text())
    sweep = "benchmark", "paper/tiny.toml", "--algorithms", "mine.py"

    def run(*more):
        offbench_cli(*sweep, *more)
        for path in Path("runs").rglob("result.json"):
            edit(path, None, "commit", None)  # these tests may run with uncommitted changes

    run("--seeds", "0")
    assert "is missing seed 1" in offbench_cli("leaderboard", "add", status=1).err
    assert not Path("leaderboard").exists()
    run()
    offbench_cli("leaderboard", "add")
    added = Path("leaderboard/results/tiny/mine.jsonl")
    assert "All 2 records" in offbench_cli("leaderboard", "check").out

    again = "reproduce", added, "--seed", "1"
    assert "runs no code that a record asks for" in offbench_cli(*again, status=2).err
    assert "Exact" in offbench_cli(*again, "--algorithm", added.with_suffix(".py")).out
    assert "--seed (0, 1)" in offbench_cli("reproduce", added, status=2).err

    edit(added, 2, "seconds", 1e6)
    kept = added.read_text()
    assert "--replace" in offbench_cli("leaderboard", "add", status=1).err
    assert added.read_text() == kept
    added.with_suffix(".py").write_text("print('another method')")
    assert "algorithm.source_hash" in offbench_cli("leaderboard", "check", status=2).err


def test_an_entrys_name_cannot_choose_where_it_is_written(offbench_cli):
    for index, record in enumerate(made_up_row("../../escape")):
        write_records(f"runs/{index}/result.json", [record])
    assert "only letters" in offbench_cli("leaderboard", "add", status=1).err
    assert [path.name for path in Path().iterdir()] == ["runs"]


def test_reproducing_notices_a_false_record_and_obeys_none_of_its_text(offbench_cli):
    result = offbench.train("bc_top10", PENDULUM, steps=5, out="run", **FAST).folder / "result.json"
    edit(result, None, "command", "touch obeyed")
    assert "Exact" in offbench_cli("reproduce", "run").out
    edit(result, None, "evaluation.returns.0", -1.0)
    edit(result, None, "versions.torch", "1.0")
    edit(result, None, "commit", None)
    said = offbench_cli("reproduce", "run", status=1).out
    assert "torch was 1.0" in said and "None" not in said
    edit(result, None, "config.env", "this:Hopper-v5")
    assert "Unknown flag --env" in offbench_cli("reproduce", "run", status=2).err
    assert not Path("obeyed").exists()
