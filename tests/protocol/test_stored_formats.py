"""What a release stored must open in every later one. Never rewrite a fixture: add a new one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import AGENTS, FIXTURES, PENDULUM, contents

import offbench
from offbench import OffbenchError
from offbench.evaluation.policy import Header
from offbench.protocol import migrations
from offbench.protocol.fingerprints import Fingerprint, read_fingerprint
from offbench.protocol.identity import Identity
from offbench.protocol.record import Record, read_record
from offbench.protocol.results import find_suites
from offbench.protocol.suite import Entry, Suite, find_entry, load_suite
from offbench.reporting.grouping import make_boards
from offbench.run import checkpoint
from offbench.verify.fingerprint import departures

RUN = FIXTURES / "run-v1"
SETTINGS = {"steps": 20, "width": 4, "episodes": 2, "progress_checks": 0}


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    return whole == part


@pytest.mark.parametrize("name", ["run-v1", "run-v2", "stopped-run-v2", "run-v4"])
def test_a_run_opens_whole_and_its_policy_still_earns_its_returns(name, offbench_cli):
    for file, model in [("result.json", Record), ("run.json", Identity)]:
        stored = json.loads((FIXTURES / name / file).read_text())
        opened = model.parse(stored, file).model_dump(mode="json")
        stored.pop("bare_log_settings", None)  # which `chosen` stands for
        assert holds(opened, stored | {"format_version": len(model.migrations) + 1})
    record = read_record(FIXTURES / name / "result.json")
    assert (record.precision, record.deterministic) == ("fp32", True)
    returns = json.loads(offbench_cli("evaluate", FIXTURES / name, "--json").out)["returns"]
    assert returns == pytest.approx(record.evaluation.returns, rel=1e-3)


def test_a_policy_keeps_its_extras_its_termination_rule_and_its_tasks():
    policy = offbench.load_policy(FIXTURES / "policy-v2.safetensors")
    info, environment = policy.agent.info, policy.header.environment
    assert info.extras == {"cost": ()} and info.healthy_ranges == ((None, None),) * 3
    assert (environment.tasks, environment.scored_by_success) == (2, True)
    assert environment.test_seeds == (7, 8)
    assert policy.act([1, 0, 0.5]) == pytest.approx(0.05258, abs=1e-4)


@pytest.mark.parametrize("name", ["stopped-run-v1", "stopped-run-v2"])
def test_a_checkpoint_resumes_to_the_same_end(name, caplog):
    shutil.copytree(FIXTURES / name, "run")
    with caplog.at_level("INFO", "offbench"):
        run = offbench.train("bc", PENDULUM, out="run", **SETTINGS)
    assert "from update 10" in caplog.text
    ours, theirs = (offbench.load_policy(folder).act([1, 0, 0.5]) for folder in (run, RUN))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("name", ["run-v1", "run-v2"])
def test_a_run_that_has_ended_is_found_and_left_as_it_is(name):
    before = contents(shutil.copytree(FIXTURES / name, "run"))
    assert offbench.train("bc", PENDULUM, out="run", **SETTINGS).record.updates == 20
    assert contents("run").items() >= before.items()


def test_a_run_on_a_bare_log_keeps_the_reward_recipe_that_it_began_with():
    shutil.copytree(FIXTURES / "stopped-bare-log-v1", "old")
    keywords = {"steps": 20, "width": 4, "depth": 1, "env": "none"}
    offbench.train("iql", PENDULUM, out="old", stop_at=15, **keywords)
    old, new = (offbench.train("iql", PENDULUM, out=out, **keywords) for out in ("old", "new"))
    assert [run.record.config["reward_normalization"] for run in (old, new)] == ["range", "rms"]
    # As 0.1.0 ended this run.
    assert old.record.reward_recipe.scale == pytest.approx(0.5688508)
    assert offbench.load_policy(old).act([1, 0, 0.5]) == pytest.approx([0.28682423], rel=1e-4)
    (board,) = make_boards([old.record, new.record.replace(seed=1)])
    assert len(board.rows) == 2


def test_old_and_new_records_rank_together():
    old = read_record(FIXTURES / "record-v1.json")  # by the bc.py of 0.1.0
    new = offbench.train("bc", PENDULUM, **SETTINGS | {"seed": 1}).record
    (board,) = make_boards([old, new.replace(config=new.config | {"added_since": 0})])
    (row,) = board.rows
    assert row.rank == 1 and [run.seed for run in row.cells[0].runs] == [0, 1]


def test_a_suite_of_cells_keeps_its_hash_and_its_cells():
    suite = load_suite(str(FIXTURES / "suite-v2/cells.toml"))
    assert suite.stamp.hash.startswith("6e78181a59a2a0a7")
    assert find_suites(FIXTURES)[suite.stamp] == suite
    cell = suite.cell("narrow", PENDULUM)
    assert (cell.updates, cell.settings, cell.published.mean) == (8, {"width": 4}, 50)
    assert suite.datasets[0].env_kwargs == {"g": 9}


def test_a_suite_with_rungs_keeps_its_hash_and_its_rungs():
    suite = load_suite(str(FIXTURES / "suite-v3/ladder.toml"))
    assert suite.stamp.hash.startswith("d614cad5463e2e9e")
    assert find_suites(FIXTURES)[suite.stamp] == suite
    assert (suite.rungs, suite.precision) == ((4, 8), "fastest")


def test_a_refiners_run_keeps_its_base():
    run, code = FIXTURES / "refiner-v3", AGENTS / "refiner.py"
    for file, model in [("result.json", Record), ("run.json", Identity)]:
        stored = json.loads((run / file).read_text())
        for each in (stored, stored.get("base", {})):
            each.pop("bare_log_settings", None)
            each.pop("format_version", None)
        assert holds(model.parse((run / file).read_text(), file).model_dump(mode="json"), stored)
    record = read_record(run / "result.json")
    assert (record.base.entry, record.base.updates) == ("iql", 20)
    again = offbench.evaluate(offbench.load_policy(run, algorithm=code), episodes=2)
    assert again.returns == pytest.approx(record.evaluation.returns, rel=1e-3)


def test_a_record_from_elsewhere_and_a_drawn_search_keep_what_they_state():
    record = read_record(FIXTURES / "elsewhere-v3.json")
    assert (record.trained_elsewhere, record.entry, record.updates) == (True, "still", 7)
    tuning = find_entry(str(FIXTURES / "entry-v2.toml")).tuning
    assert (tuning.ranges, tuning.episodes, tuning.environment_steps) == ({"width": "4..8"}, 4, 800)


def test_lifetimes_rewards_and_pools_keep_what_they_state():
    names = "run-v4/result.json", "rewards-v4.json", "pooled-v4.json"
    lived, rewarded, pooled = (read_record(FIXTURES / name) for name in names)
    assert (len(lived.evaluation.by_episode), lived.data_tools.episode_labels) == (2, "returns")
    assert rewarded.apart()[0].result == rewarded.by_reward["up"].mean_return
    assert (pooled.online.updates_per_step, len(pooled.online.pool)) == (20, 1)
    suite = load_suite(str(FIXTURES / "suite-v4/many.toml"))
    assert suite.stamp.hash.startswith("56d16f5607e00051")
    assert (suite.datasets[0].held_out_tasks, list(suite.datasets[0].rewards)) == ((3,), ["up"])


def test_an_imported_dataset_keeps_its_warnings_and_its_places():
    dataset = offbench.load_dataset(FIXTURES / "imported-v3")
    assert dataset.place_of(2) == "step 0 of episode tue, line 4"
    assert any("only 3 steps" in note for note in dataset.origin.notes)


def test_a_fingerprint_still_vouches_for_its_code():
    stored = read_fingerprint(FIXTURES / "fingerprint-v1.json")
    assert stored.probes and list(departures(stored)) == []


@pytest.mark.parametrize("model", [Record, Identity, Header, Suite, Entry, Fingerprint])
def test_every_earlier_version_has_a_migration(model):
    assert model.model_fields["format_version"].default == len(model.migrations) + 1


def test_a_tuned_entry_and_a_checkpoint_pass_through_their_migrations(monkeypatch):
    def renamed(letter):
        return lambda entry: entry | {"name": entry["name"] + letter}

    monkeypatch.setattr(Entry, "migrations", (renamed("2"), renamed("3")))
    assert find_entry(str(FIXTURES / "entry-v1.toml")).name == "bc_tuned23"
    second = {"format_version": 2, "name": "a", "algorithm": "bc"}
    assert Entry.parse(second, "it").name == "a3"
    monkeypatch.setattr(migrations, "CHECKPOINT", (lambda stored: stored | {"added": 7},))
    opened = checkpoint.read(FIXTURES / "stopped-run-v1/checkpoint.pt")
    assert (opened["format_version"], opened["added"]) == (2, 7)


def test_an_imported_dataset_keeps_its_names_and_values():
    dataset = offbench.load_dataset(FIXTURES / "imported-v1")
    assert dataset.observations.tolist() == [[0.5], [1.5], [7.0]]
    assert dataset.returns.tolist() == [3, 5] and dataset.terminated.tolist() == [True, False]
    assert dataset.observation_space.names == ["obs_level"]
    assert [dataset.action_space.values[a] for a in dataset.actions] == ["heat", "wait", "heat"]


def test_a_suite_keeps_its_hash_and_a_tuned_entry_its_choice():
    suite = load_suite(str(FIXTURES / "suite-v1/tiny.toml"))
    assert suite.stamp.hash.startswith("1952e897a67aa3c6") and suite.stamp in find_suites(FIXTURES)
    entry = find_entry(str(FIXTURES / "entry-v1.toml"))
    assert (entry.name, entry.tuning.runs) == ("bc_tuned", 2)
    assert entry.tuning.chosen == {"unknown": {"width": 4}}


def test_a_newer_format_asks_for_an_upgrade():
    path = shutil.copytree(RUN, Path("run")) / "result.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(OffbenchError, match="format version 99.*Upgrade"):
        read_record(path)
    checkpoint.write_tensors(Path("newer.pt"), {"format_version": 99})
    with pytest.raises(OffbenchError, match=r"format version 99.*Upgrade offbench\.$"):
        checkpoint.load(Path("newer.pt"), None)
