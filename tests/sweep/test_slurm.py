"""Against a real one-host Slurm, which `make test-slurm` starts and stops."""

import os
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import AGENTS, same_weights, start, wait_for, weights, write_suite

from offbench.protocol.results import find_records

pytestmark = pytest.mark.skipif(
    "OFFBENCH_TEST_CLUSTER" not in os.environ, reason="run by `make test-slurm`"
)
SWEEP = ["benchmark", "tiny.toml", "--executor", "slurm", "--no-compile"]
RUN = Path("runs/tiny/bc/offbench-pendulum-mixed-v0/seed-100")


def queue(*flags):
    return subprocess.check_output(["squeue", "--noheader", "--array", *flags], text=True).split()


def test_an_array_gives_the_local_results_and_lists_a_failure_with_its_log(offbench_cli):
    write_suite(seeds="100, 101")
    source = (AGENTS / "stock_torch.py").read_text()
    Path("mine.py").write_text(source.replace("crash: bool = False", "crash: bool = True"))
    said = offbench_cli(*SWEEP, "--algorithms", "bc", "mine.py", status=1).err
    failure = next(line for line in said.splitlines() if line.startswith("failed: mine"))
    assert "a bug of the user's own" in failure
    assert "Traceback" in Path(failure.rpartition("log: ")[2][:-1]).read_text()
    assert len(find_records(Path("runs"))) == 2 and not queue()
    offbench_cli("benchmark", "tiny.toml", "--algorithms", "bc", "--out", "local")
    assert same_weights(weights(RUN), weights("local" / RUN.relative_to("runs/tiny")))
    assert "0 to run" in offbench_cli(*SWEEP, "--algorithms", "bc").err
    refused = offbench_cli(*SWEEP, "--sbatch", "partition=nowhere", status=2).err
    assert "Slurm refused" in refused and "partition" in refused


def test_workers_caps_a_sweep_of_several_arrays(offbench_cli, monkeypatch):
    write_suite(seeds="100, 101, 102")
    monkeypatch.setattr("offbench.sweep.slurm.LARGEST_ARRAY", 2)
    running = []

    def watch(seconds):
        running.append(len(queue("--states=running", "--format=%i")))
        time.sleep(0.5)

    monkeypatch.setattr("offbench.sweep.slurm.time", SimpleNamespace(sleep=watch))
    offbench_cli(*SWEEP, "--algorithms", "bc", "--workers", 1)
    assert max(running) == 1 and len(find_records(Path("runs"))) == 3


@pytest.mark.parametrize("cause", ["pre-emption", "the warning before a time limit"])
def test_a_requeued_run_resumes(cause):
    write_suite(updates=60_000)
    sweep = start(*SWEEP, "--algorithms", "bc")
    wait_for((RUN / "checkpoint.pt").exists)
    if cause == "pre-emption":
        subprocess.run(["srun", "--partition=urgent", "--cpus-per-task=2", "true"], check=True)
    else:
        subprocess.run(["scancel", "--signal=USR2", *queue("--format=%i")], check=True)
    said = sweep.communicate()[1]
    assert sweep.returncode == 0, said
    assert "Resuming" in "".join(log.read_text() for log in Path("runs/tiny/slurm").glob("*.out"))
    assert [record.updates for record in find_records(Path("runs"))] == [60_000]


def test_jobs_outlive_a_killed_sweep_are_not_doubled_and_stop_on_an_interrupt():
    write_suite(updates=10**7, seeds="100, 101, 102")
    first = start(*SWEEP, "--algorithms", "bc", "--workers", "1")
    wait_for(lambda: queue("--states=running"))
    first.kill()
    first.communicate()
    jobs = queue("--format=%i")
    second = start(*SWEEP, "--algorithms", "bc")
    assert "Waiting for 3 jobs" in second.stderr.readline()
    assert sorted(queue("--format=%i")) == sorted(jobs)
    second.send_signal(signal.SIGINT)
    assert "Interrupted" in second.communicate()[1]
    wait_for(lambda: not queue(), 30)
