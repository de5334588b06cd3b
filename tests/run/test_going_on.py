"""Runs that go on: after --stop-at, with --extend, on another device, or beside other runs."""

import json
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    AGENTS,
    FAST,
    PENDULUM,
    contents,
    interrupted,
    random_rows,
    same_weights,
    weights,
    write_suite,
)

import offbench
from offbench import OffbenchError
from offbench.protocol.record import read_record
from offbench.protocol.results import find_records
from offbench.run import checkpoint, loop
from offbench.run.graph import arithmetic, turns
from offbench.support.devices import CPU

TINY = {"width": 8, "batch_size": 8}


def train(algorithm="iql", out="run", **keywords):
    return offbench.train(algorithm, random_rows(), out=out, **TINY | keywords)


def test_a_stopped_run_is_scored_and_then_ends_as_if_it_had_not_stopped(offbench_cli):
    flags = "--dataset", PENDULUM, "--width", 8, "--steps", 9, "--episodes", 1, "--progress-checks"
    command = "train", "iql", *flags, 0, "--out"
    printed = offbench_cli(*command, "run", "--stop-at", 4).out
    assert printed.startswith("Score") and "Stopped at update 4 of 9." in printed
    stopped, early = read_record(Path("run/result.json")), weights("run")
    assert "already ended" in offbench_cli(*command, "run", "--stop-at", 4).err
    assert "from update 4" in offbench_cli(*command, "run").err
    offbench_cli(*command, "whole")
    assert same_weights(weights("run"), weights("whole"))
    (finished,) = find_records(Path("run"))
    assert (stopped.status, finished.status) == ("stopped", "finished")
    assert finished.method == read_record(Path("whole/result.json")).method != stopped.method
    assert read_record(Path("run/result-4.json")) == stopped
    assert same_weights(offbench.load_policy("run/policy-4.safetensors").weights(), early)
    assert "update 9, past --stop-at" in offbench_cli(*command, "run", "--stop-at", 6).err
    assert "Exact" in offbench_cli("reproduce", "run/result-4.json").out


def test_an_extended_run_says_so_and_its_command_repeats_it(offbench_cli):
    keywords = {"out": "run", **TINY, **FAST}
    offbench.train("iql", PENDULUM, steps=4, **keywords)
    with pytest.raises(OffbenchError, match="Add --extend"):
        offbench.train("iql", PENDULUM, steps=9, **keywords)
    run = offbench.train("iql", PENDULUM, steps=9, extend=True, **keywords)
    assert (run.record.updates, run.record.extended_from) == (9, (4,))
    assert offbench.train("iql", PENDULUM, steps=9, extend=True, **keywords) == run
    assert offbench.load_policy(run).agent.info.steps == 9
    for command in run.record.command.split(" && "):
        offbench_cli(*shlex.split(command)[1:], "--progress-checks", 0, "--out", "again")
    assert same_weights(weights(run), weights("again"))


def test_extending_is_training_for_longer_except_where_a_schedule_had_run_out():
    for name, alike in [("td3_bc", True), ("iql", False)]:
        short = weights(train(name, name, steps=4))
        extended, whole = train(name, name, steps=8, extend=True), train(name, f"{name}8", steps=8)
        assert same_weights(weights(extended), weights(whole)) == alike
        assert extended.record.method != whole.record.method
        actor = next(key for key in short if key.startswith("agent.actor.") and "weight" in key)
        assert not torch.equal(weights(extended)[actor], short[actor])


def test_an_extension_that_is_cut_off_resumes(monkeypatch):
    train(steps=4), train(out="whole", steps=4)
    interrupted(monkeypatch, 6, "iql", random_rows(), out="run", steps=9, extend=True, **TINY)
    resumed = train(steps=9, extend=True)
    assert resumed.record.extended_from == (4,)
    assert same_weights(weights(resumed), weights(train(out="whole", steps=9, extend=True)))


@pytest.mark.parametrize(
    ("first", "spoil", "then", "message"),
    [
        ({"stop_at": 2}, None, {}, "has not finished"),
        ({}, None, {"steps": 3}, "steps is 4 there and 3 here"),
        ({}, None, {"beta": 1.0}, "beta is 3.0 there"),
        ({}, None, {"out": "elsewhere"}, "no run in elsewhere to extend"),
        ({}, None, {"stop_at": 10}, "beyond the run's 9 updates"),
        ({}, Path.unlink, {}, "no checkpoint.pt"),
        ({}, lambda path: path.write_bytes(b"PK"), {}, "it is damaged"),
    ],
)
def test_an_extension_that_cannot_be_made_changes_nothing(first, spoil, then, message):
    train(steps=4, **first)
    if spoil:
        spoil(Path("run/checkpoint.pt"))
    before = contents("run")
    with pytest.raises(OffbenchError, match=message):
        train(**{"steps": 9, "extend": True} | then)
    assert contents("run") == before


def test_a_gpus_checkpoint_resumes_on_a_cpu_and_the_record_says_so(monkeypatch):
    with monkeypatch.context() as patch:  # as a GPU writes its tensors
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        interrupted(monkeypatch, 2, "iql", random_rows(), out="run", steps=5, **TINY)
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load("run/checkpoint.pt")
    identity = json.loads(Path("run/run.json").read_text())
    on_gpu = {"device": "cuda", "mode": "cuda-fused", "precision": "tf32"}
    Path("run/run.json").write_text(json.dumps(identity | on_gpu))
    run = train(steps=5)
    assert (run.record.earlier_devices, run.record.mode) == (("cuda in tf32",), "eager")
    assert same_weights(weights(run), weights(train(out="whole", steps=5)))


def test_a_run_that_starts_again_forgets_how_it_was_first_run():
    train(steps=4)
    train(steps=9, extend=True, stop_at=6)
    Path("run", checkpoint.CHECKPOINT_FILE).unlink()
    assert train(steps=9).record.extended_from == ()


def test_bf16_changes_the_sums_a_little_and_makes_another_run(monkeypatch):
    monkeypatch.setattr(arithmetic, "processor_has_bf16", lambda: True)
    keywords = {"steps": 2, "width": 64, "batch_size": 64, "compile": False}
    exact, rounded = train(**keywords), train(out="bf16", precision="bf16", **keywords)
    assert rounded.record.precision == "bf16" and "--precision bf16" in rounded.record.command
    assert rounded.record.method != exact.record.method
    assert not same_weights(weights(exact), weights(rounded))
    torch.testing.assert_close(weights(exact), weights(rounded), rtol=0, atol=5e-3)
    with pytest.raises(OffbenchError, match="precision is bf16 there and fp32 here"):
        train(out="bf16", **keywords)


def test_a_precision_that_the_device_lacks_is_never_recorded(monkeypatch, caplog):
    monkeypatch.setattr(arithmetic, "processor_has_bf16", lambda: False)
    assert train(steps=1, precision="bf16").record.precision == "fp32"
    assert "has no bf16 instructions" in caplog.text
    with pytest.raises(OffbenchError, match="tf32 is for a GPU"):
        train(steps=1, precision="tf32")


def test_a_run_in_the_fastest_precision_may_go_on_where_that_is_another(monkeypatch):
    def on(processor_has_bf16, **keywords):
        monkeypatch.setattr(arithmetic, "processor_has_bf16", lambda: processor_has_bf16)
        return train(steps=4, precision="fastest", compile=False, **keywords).record

    assert on(True, stop_at=2).precision == on(False, stop_at=2).precision == "bf16"
    moved = on(False)
    assert (moved.precision, moved.earlier_devices) == ("fp32", ("cpu in bf16",))


def test_runs_that_take_turns_in_one_process_end_as_each_does_alone(monkeypatch):
    def run(out, seed):
        source = random_rows(action_size=1)
        return offbench.train(AGENTS / "stock_torch.py", source, steps=9, seed=seed, out=out)

    alone = [run(f"alone{seed}", seed) for seed in (0, 1)]
    seeds = []
    give_way = turns.give_way
    monkeypatch.setattr(loop, "UPDATES_PER_TURN", 2)
    monkeypatch.setattr(turns, "give_way", lambda: (seeds.append(torch.initial_seed()), give_way()))
    shared = turns.together([partial(run, f"shared{seed}", seed) for seed in (0, 1)], CPU)
    assert seeds != sorted(seeds) and seeds != sorted(seeds, reverse=True)
    assert all(same_weights(weights(a), weights(b)) for a, b in zip(alone, shared, strict=True))


def test_a_run_that_fails_spares_those_that_share_its_process(offbench_cli):
    write_suite(seeds="100, 101")
    Path("crash.toml").write_text(
        f"name = 'crash'\nalgorithm = '{AGENTS / 'stock_torch.py'}'\nsettings = {{ crash = true }}"
    )
    flags = "--algorithms", "crash.toml", "bc", "--together", 4, "--workers", 1
    printed = offbench_cli("benchmark", "tiny.toml", *flags, status=1)
    assert "a bug of the user's own" in printed.err
    records = find_records(Path("runs"))
    assert [(record.entry, record.seed) for record in records] == [("bc", 100), ("bc", 101)]
    alone = offbench.train("bc", PENDULUM, steps=8, seed=101, out="alone", **FAST)
    assert alone.record.evaluation == records[1].evaluation


def test_a_run_on_a_file_that_needed_flags_is_reproduced_with_them(offbench_cli):
    np.savez("log.npz", **random_rows(), cost=np.ones(60))
    reading = "--reward", "cost"
    offbench_cli("train", "bc", "--dataset", "log.npz", *reading, "--steps", 2, "--out", "run")
    assert "how to read it" in offbench_cli("reproduce", "run", status=2).err
    assert "Exact" in offbench_cli("reproduce", "run", *reading).out


def test_a_record_names_the_reference_returns_that_it_was_scored_against():
    keywords = {"steps": 4, "out": "run", **FAST}
    offbench.train("bc", PENDULUM, stop_at=2, **keywords)
    record = offbench.train("bc", PENDULUM, reference_returns=(-100, 0), **keywords).record
    assert (
        record.result
        == record.evaluation.score
        == pytest.approx(record.evaluation.mean_return + 100)
    )
    with pytest.raises(OffbenchError, match="references"):
        offbench.train("bc", PENDULUM, **keywords)
