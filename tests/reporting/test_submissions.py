"""Adding runs to a board, and running one again."""

import json
from pathlib import Path

from support import AGENTS, FAST, PENDULUM, made_up_row, write_records, write_suite

import offbench


def edit(path, line, field, value):
    lines = path.read_text().splitlines() if line else [path.read_text()]
    node = record = json.loads(lines[(line or 1) - 1])
    *parents, last = (int(part) if part.isdigit() else part for part in field.split("."))
    for part in parents:
        node = node[part]
    node[last] = value
    lines[(line or 1) - 1] = json.dumps(record)
    path.write_text("\n".join(lines) + "\n")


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
    assert "No faults in 2 records" in offbench_cli("leaderboard", "check").out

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
