"""Running jobs on this machine's cores and GPUs: one process and one thread each."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

import torch

from offbench.benchmark.worker import Ended, Failure, Job, JobProgress
from offbench.devices import find_device

LOG_FILE = "log.txt"
RUNS_PER_GPU = 4  # networks this small leave most of a card idle
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device_slots(devices: Sequence[str], workers: int | None) -> list[str]:
    """The device of each worker, dealt out in turn. "cuda" stands for every GPU."""
    names = []
    for name in devices:
        find_device(name)
        every = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        names += every if name == "cuda" else [name]
    most = usable_cores() if "cpu" in names else min(usable_cores(), RUNS_PER_GPU * len(names))
    return [names[index % len(names)] for index in range(workers or most)]


@dataclass(frozen=True)
class LocalExecutor:
    slots: list[str]

    def wait_for_strays(self) -> None:
        """There are none: a worker dies with its sweep."""

    def run(self, jobs: Sequence[Job], on_progress: JobProgress) -> Ended:
        running: list[subprocess.Popen[str]] = []
        stopping = False
        free = SimpleQueue[str]()
        for device in self.slots:
            free.put(device)

        def run(job: Job) -> Failure | None:
            device = free.get()
            try:
                running.append(process := _start(job))
                if stopping:
                    _kill(process)
                placed = job.replace(flags=job.flags | {"device": device})
                cause = _follow(process, placed, on_progress)
            finally:
                free.put(device)
            return Failure(cause, job.folder / LOG_FILE) if cause else None

        pool = ThreadPoolExecutor(len(self.slots))
        try:
            futures = {pool.submit(run, job): job for job in jobs}
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            stopping = True
            pool.shutdown(wait=False, cancel_futures=True)
            for process in running:
                _kill(process)
            pool.shutdown()


def _start(job: Job) -> subprocess.Popen[str]:
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / LOG_FILE).open("a") as log:
        return subprocess.Popen(
            # -P keeps the working directory's modules from shadowing real ones.
            [sys.executable, "-P", "-m", "offbench.benchmark.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | _ONE_THREAD,
            start_new_session=True,  # Ctrl-C is for this process, which stops the rest
        )


def _kill(process: subprocess.Popen[str]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _follow(process: subprocess.Popen[str], job: Job, on_progress: JobProgress) -> str | None:
    assert process.stdin and process.stdout
    error = None
    with suppress(BrokenPipeError), process:
        print(job.model_dump_json(), file=process.stdin, flush=True)
        for line in process.stdout:
            report = json.loads(line)
            if "error" in report:
                error = report["error"]
            else:
                on_progress(job, report["step"], report["steps"])
        process.wait()  # before its input closes, which it would take for our death
    status = process.wait()
    if status == 0:
        return None
    return error or (f"killed by signal {-status}" if status < 0 else f"exit status {status}")
