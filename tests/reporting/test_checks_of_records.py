"""`offbench leaderboard check`, on copies of shipped records that are then falsified."""

import json
from pathlib import Path

import pytest
from support import made_up_record

from offbench.catalog.readers.pusht import ENVIRONMENT
from offbench.envs.description import Environment, References
from offbench.protocol.results import BASELINES
from offbench.protocol.scores import Evaluation
from offbench.protocol.suite import SuiteDataset
from offbench.reporting import checks
from offbench.reporting.rules import benchmark

FILE = Path("results/core/bc.jsonl")
CHEETAH, MAZE = 4, 13  # among the records: seed 1 of halfcheetah/mixed and of pointmaze/large


def shipped(entry="bc"):
    return list(map(json.loads, (BASELINES / f"core/{entry}.jsonl").read_text().splitlines()))


def save(records, path=FILE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def faults(records, path=FILE):
    save(records, path)
    return checks.check(Path("results"))[1]


def blamed(records, path=FILE):
    return {(fault.place.line - 1, fault.field) for fault in faults(records, path)}


def put(record, field, value):
    *parents, last = (int(part) if part.isdigit() else part for part in field.split("."))
    for part in parents:
        record = record[part]
    record[last] = value


def test_the_published_schema_and_the_shipped_results_are_in_order():
    assert json.loads(checks.SCHEMA_FILE.read_text()) == checks.record_schema()
    count, found = checks.check(BASELINES)
    assert count >= 432 and found == []


@pytest.mark.parametrize(
    ("field", "value", "named"),
    [
        ("evaluation.score", 99.0, None),
        ("evaluation.returns.0", 3000.0, "evaluation.mean_return"),
        ("evaluation.returns.3", float("nan"), None),
        ("evaluation.returns.3", 1.7e308, None),
        ("evaluation.returns", [1.0], None),
        ("evaluation.lengths.0", 5000, "evaluation.lengths"),
        ("evaluation", None, None),
        ("curve.0.score", 80.0, None),
        ("status", "diverged", "evaluation"),
        ("config.width", float("inf"), None),
        ("config.width", 512, None),
        ("dataset.hash", "0" * 64, None),
        ("dataset.recipe", "abc", None),
        ("dataset.id", "hopper-medium-v2", None),
        ("dataset.mean_return", 1.0, None),
        ("environment.id", "Hopper-v4", None),
        ("environment.kwargs", {"healthy_reward": 9}, None),
        ("environment.references.expert", 400.0, "environment.references"),
        ("environment.references.expert", -279.71, "environment.references"),
        ("suite.hash", "abc", None),
        ("flops", 3_000_000_000_001, None),
        ("flops", -1, None),
        ("flops", 300_000_000_000, None),
        ("flops_per_action", 10**9, None),
        ("updates", 20_001, None),
        ("updates", 1, None),
        ("preset", "paper", None),
        ("seed", 0, None),
        ("seed", 100, None),
        ("seed", "1", None),
        ("commit", "abc-dirty", None),
        ("entry", "other", None),
        ("tuning.seeds", [0], None),
        ("format_version", 99, None),
        ("extra", 1, "record"),
    ],
)
def test_a_fault_is_named_by_file_line_and_field(field, value, named):
    records = shipped()
    put(records[CHEETAH], field, value)
    assert any(str(f).startswith(f"{FILE}, line 5: {named or field}: ") for f in faults(records))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"flops": 0}, "flops"),
        ({"flops_per_action": 0}, "flops_per_action"),
        ({"environment.entry_point": "easy:Hopper"}, "environment.entry_point"),
        ({"algorithm.source_hash": "a" * 64}, "algorithm.source_hash"),
        ({"config.width": 512}, "config.width"),
        ({"config.width": 512, "settings.width": 512}, "settings.width"),
        ({"config.learning_rate": 0.5, "settings.learning_rate": 0.5}, "settings.learning_rate"),
        ({"updates": 4000, "planned_updates": 4000}, "curve"),
        ({"updates": 4000, "planned_updates": 4000, "curve": []}, "planned_updates"),
    ],
)
@pytest.mark.parametrize("where", [[CHEETAH], range(24)], ids=["one seed", "the whole row"])
def test_a_change_is_caught_even_where_the_row_agrees_with_itself(changes, named, where):
    records = shipped()
    for index in where:
        for field, value in changes.items():
            put(records[index], field, value)
    assert {(index, named) for index in where} <= blamed(records)


@pytest.mark.parametrize("index", [CHEETAH, MAZE])
def test_one_seeds_record_cannot_stand_for_the_others(index):
    records = shipped("iql")
    best = records[index]
    for other, seed in [(index - 1, 0), (index + 1, 2)]:
        command = best["command"].replace("--seed 1", f"--seed {seed}")
        records[other] = best | {"seed": seed, "command": command}
    found = blamed(records, FILE.with_stem("iql"))
    assert found == {(index, "evaluation"), (index + 1, "evaluation")}


def test_records_cannot_be_renamed():
    as_iql = [record | {"entry": "iql"} for record in shipped()]
    assert (0, "entry") in blamed(as_iql, FILE.with_stem("iql"))
    code = {"algorithm": shipped("iql")[0]["algorithm"]}
    assert (0, "settings") in blamed([record | code for record in as_iql], FILE.with_stem("iql"))

    FILE.with_stem("iql").unlink()
    save([record | {"entry": "novel"} for record in shipped()], FILE.with_stem("novel"))
    assert "is a copy of another entry's" in faults(shipped())[0].problem


def test_a_maze_pays_at_most_one_a_step():
    records = shipped()
    record = records[MAZE]
    lengths, environment = record["evaluation"]["lengths"], Environment(**record["environment"])
    for extra, due in [(0, set()), (1, {(MAZE, "evaluation.returns.0")})]:
        forged = Evaluation.of([length + extra for length in lengths], lengths, environment)
        record["evaluation"] = forged.model_dump(mode="json")
        assert blamed(records) == due


def test_push_t_is_scored_against_its_own_references():
    dataset = SuiteDataset(id="pusht/human-v0")
    easier = ENVIRONMENT.replace(references=References(random=0, expert=0.5))
    for environment, due in [(ENVIRONMENT, []), (easier, ["environment.references"])]:
        record = made_up_record("bc", 0, 0, 0, environment=environment)
        assert [field for field, _ in benchmark.broken_rules(record, dataset)] == due


def test_a_huge_return_is_an_error_in_every_command(offbench_cli):
    records = shipped()
    records[0]["evaluation"]["returns"][:2] = [1.7e308] * 2
    save(records)
    for words in (["check", "results"], ["show", "results"], ["build", "results", "--out", "site"]):
        assert "line 1: evaluation.returns" in offbench_cli("leaderboard", *words, status=2).err


def test_a_missing_seed_a_cut_line_and_no_records_all_fail(offbench_cli):
    save(shipped()[1:])
    said = offbench_cli("leaderboard", "check", "results", status=2).err
    assert "offbench/halfcheetah/medium-v0 is missing seed 0" in said
    FILE.write_text(FILE.read_text()[:-50])
    (fault,) = checks.check(Path("results"))[1]
    assert str(fault).startswith(f"{FILE}, line 23: record: is not JSON")
    FILE.write_text("")
    assert "no records" in offbench_cli("leaderboard", "check", "results", status=2).err
