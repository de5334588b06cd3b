"""A sweep under a scheduler's limits."""

import shlex
from pathlib import Path

import pytest
from support import same_weights, weights, write_suite

from offbench.protocol.suite import find_entry, load_suite
from offbench.run import checkpoint
from offbench.support import resources
from offbench.support.errors import OffbenchError
from offbench.sweep import worker
from offbench.sweep.job import suite_options
from offbench.sweep.jobs import list_jobs
from offbench.sweep.slurm import SlurmExecutor


def job_in(out):
    write_suite(updates=30)
    suite = load_suite("tiny.toml")
    options = suite_options(suite, compile=False)
    return list_jobs(suite, [find_entry("bc")], [100], Path(out), options)[0]


def attempt(job, on_step=lambda step: None):
    """The cause, if it fails."""
    outcome = {}
    worker.attempt([job], lambda _, step, __: on_step(step), lambda _, end: outcome.update(end))
    return outcome.get("error")


def test_a_run_that_is_out_of_time_is_saved_and_goes_on_to_the_same_end(monkeypatch):
    whole, parts, steps = job_in("whole"), job_in("parts"), []
    assert attempt(whole) is None
    with monkeypatch.context() as patch:
        ticks = (0.05 * tick for tick in range(10**6))
        patch.setattr("offbench.run.loop.time.monotonic", lambda: next(ticks))
        patch.setattr(worker.Job, "out_of_time", property(lambda _: steps[-1] > 10))
        assert attempt(parts, steps.append) == worker.OUT_OF_TIME
    assert 10 < checkpoint.read(parts.folder / "checkpoint.pt")["history"]["step"] == steps[-1] < 30
    assert attempt(parts) is None
    assert same_weights(weights(parts.folder), weights(whole.folder))


def test_no_run_begins_once_the_time_is_up(offbench_cli):
    write_suite(seeds="100, 101")
    said = offbench_cli(
        "benchmark", "tiny.toml", "--algorithms", "bc", "--stop-after", "0.00001"
    ).err
    assert "with 2 runs left" in said and "failed" not in said
    assert not list(Path("runs").rglob("run.json"))


def test_a_users_sbatch_options_replace_ours(monkeypatch):
    Path("bin").mkdir()
    for name, script in [("sbatch", 'cp "$1" submitted.sh; exit 1'), ("srun", "")]:
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=":")
    executor = SlurmExecutor(Path("out"), options={"cpus-per-task": "4", "job-name": "mine"})
    with pytest.raises(OffbenchError, match="Slurm refused"):
        executor._submit([job_in("out")])
    lines = Path("submitted.sh").read_text().splitlines()
    assert [line for line in lines if "cpus-per-task" in line] == ["#SBATCH --cpus-per-task=4"]
    assert [line for line in lines if "job-name" in line] == [f"#SBATCH --job-name={executor.name}"]
    assert executor.name.startswith("mine-")
    (exported,) = (shlex.split(line)[1] for line in lines if "PYTHONPATH" in line)
    assert str(resources.PACKAGE.parent) in exported.removeprefix("PYTHONPATH=").split(":")
