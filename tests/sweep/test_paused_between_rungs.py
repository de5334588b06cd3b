"""A run that was cut off on its way to a rung has passed the earlier ones, and goes on."""

from pathlib import Path

import pytest
from support import AGENTS, PENDULUM, same_weights, weights

from offbench.protocol.results import find_records
from offbench.protocol.suite import find_entry, load_suite
from offbench.run import loop
from offbench.run.execute import execute
from offbench.run.training import Pause
from offbench.sweep.job import spec_of, suite_options
from offbench.sweep.jobs import list_jobs

SWEEP = "benchmark", "s.toml", "--workers", 1


@pytest.fixture
def spec(monkeypatch):
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0)
    Path("s.toml").write_text(
        'name = "s"\nseeds = [0]\nrungs = [2, 4, 6]\nprogress_checks = 0\nalgorithms = ["iql"]\n'
        f'datasets = [{{ id = "{PENDULUM}", episodes = 2 }}]'
    )
    suite = load_suite("s.toml")
    (job,) = list_jobs(suite, [find_entry("iql")], [0], Path("runs/s"), suite_options(suite))
    return spec_of(job)


def pause(spec, at):
    def report(step, _):
        if step == at:
            raise Pause

    with pytest.raises(Pause):
        execute(spec, report)


def scores(path="runs"):
    return {(r.entry, r.updates): r.evaluation for r in find_records(Path(path))}


@pytest.mark.parametrize("at", [3, 4, 5])
def test_it_ends_as_one_that_was_never_paused(spec, at):
    pause(spec, at)
    resumed = execute(spec, lambda *_: None)
    kept = scores()
    resumed.folder.rename("resumed")
    whole = execute(spec, lambda *_: None)
    assert len(kept) == 3 and kept == scores()
    assert same_weights(weights(Path("resumed")), weights(whole))


def test_its_earlier_rungs_serve_a_table_and_a_refiner_as_they_are(spec, offbench_cli):
    pause(spec, 5)
    assert "1 already ended" in offbench_cli(*SWEEP, "--stop-at", 4).err
    offbench_cli(
        *SWEEP, "--stop-at", 4, "--algorithms", AGENTS / "refiner.py", "--vary", "step_size=0"
    )
    found = scores()
    assert found["iql", 4] == found["refiner+step_size=0", 4] and ("iql", 6) not in found
