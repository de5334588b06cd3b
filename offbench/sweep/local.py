"""Running jobs on this machine's cores and GPUs: a thread's worth of CPU to each process."""

from __future__ import annotations

import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from queue import SimpleQueue

import torch

from offbench.run.graph.turns import MOST_TOGETHER
from offbench.support.cores import usable_cores
from offbench.support.devices import find_device
from offbench.support.errors import OffbenchError
from offbench.support.workers import WORKER_VARIABLES
from offbench.sweep.job import Job
from offbench.sweep.worker import OUT_OF_TIME, Ended, Failure, JobProgress, Report, outcome_of

LOG_FILE = "log.txt"
RUNS_PER_PROCESS_ON_A_GPU = 8  # networks this small leave most of a card idle
RUNS_PER_COHORT = 32  # at most; it is parted if the card's memory asks for that
PROCESSES_PER_GPU = 2  # one trains while the other compiles or plays episodes
# By default only eight streams run side by side. With this, a card holds fewer processes.
MANY_STREAMS = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}


def device_slots(devices: Sequence[str], workers: int | None) -> list[str]:
    """The device of each worker process, dealt out in turn. "cuda" stands for every GPU."""
    names = []
    for name in devices:
        find_device(name)
        every = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        names += every if name == "cuda" else [name]
    most = usable_cores() if "cpu" in names else min(usable_cores(), PROCESSES_PER_GPU * len(names))
    return [names[index % len(names)] for index in range(workers or most)]


@dataclass(frozen=True)
class LocalExecutor:
    slots: list[str]
    together: int | None = None  # the most runs in one process

    def wait_for_strays(self) -> None:
        """There are none: a worker dies with its sweep."""

    def run(self, jobs: Sequence[Job], on_progress: JobProgress) -> Ended:
        running: list[subprocess.Popen[str]] = []
        stopping = False
        free, ended = SimpleQueue[str](), SimpleQueue[tuple[Job, Path | Failure] | Future]()
        for device in self.slots:
            free.put(device)

        def run(group: Sequence[Job]) -> None:
            device, log = free.get(), (group[0].log_folder or group[0].folder) / LOG_FILE
            try:
                if group[0].out_of_time:
                    for job in group:
                        ended.put((job, Failure(OUT_OF_TIME, log)))
                    return
                running.append(process := _start(log, shared=len(group) > 1))
                if stopping:
                    _kill(process)
                lost = list(group)
                for job, report in _follow(process, group, device, on_progress):
                    lost.remove(job)
                    ended.put((job, outcome_of(report, log)))
            finally:
                free.put(device)
            status = process.returncode
            cause = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
            if len(group) == 1 or stopping:
                for job in lost:
                    ended.put((job, Failure(cause, log)))
            else:  # any of them may have killed the process, so halves go on apart
                for half in filter(None, (lost[::2], lost[1::2])):
                    run(half)

        pool = ThreadPoolExecutor(len(self.slots))
        try:
            groups = self._groups(jobs)
            for group in groups:
                pool.submit(run, group).add_done_callback(ended.put)
            for _ in range(len(jobs) + len(groups)):
                if isinstance(news := ended.get(), Future):
                    news.result()
                else:
                    yield news
        finally:
            stopping = True
            pool.shutdown(wait=False, cancel_futures=True)
            for process in running:
                _kill(process)
            pool.shutdown()

    def _groups(self, jobs: Sequence[Job]) -> list[Sequence[Job]]:
        """Of even size. A dataset's seeds are neighbours, since they share their compiled graph."""
        alone = "cpu" in self.slots or any(job.options.wandb for job in jobs)
        shared = (
            RUNS_PER_COHORT if any(job.in_cohort for job in jobs) else RUNS_PER_PROCESS_ON_A_GPU
        )
        most = self.together or (1 if alone else shared)
        if most > MOST_TOGETHER:
            raise OffbenchError(f"--together can be at most {MOST_TOGETHER}.")
        if most == 1:
            return [[job] for job in jobs]
        kinds = list(dict.fromkeys((job.entry.name, job.source) for job in jobs))
        ordered = sorted(jobs, key=lambda job: kinds.index((job.entry.name, job.source)))
        count = min(len(jobs), max(math.ceil(len(jobs) / most), len(set(self.slots))))
        edges = [len(jobs) * part // max(count, 1) for part in range(count + 1)]
        return [ordered[first:last] for first, last in pairwise(edges)]


def _start(log: Path, shared: bool) -> subprocess.Popen[str]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        return subprocess.Popen(
            # -P keeps the working directory's modules from shadowing real ones.
            [sys.executable, "-P", "-m", "offbench.sweep.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=file,
            encoding="utf-8",
            env=(MANY_STREAMS if shared else {}) | os.environ | WORKER_VARIABLES,
            start_new_session=True,  # Ctrl-C is for this process, which stops the rest
        )


def _kill(process: subprocess.Popen[str]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)  # with any compiler that it has started
            else:
                process.kill()


def _follow(
    process: subprocess.Popen[str], jobs: Sequence[Job], device: str, on_progress: JobProgress
) -> Iterator[tuple[Job, Report]]:
    """Each job as it ends, until the process does."""
    assert process.stdin and process.stdout
    placed = [job.with_options(device=device) for job in jobs]
    with suppress(BrokenPipeError), process:
        texts = [job.model_dump(mode="json") for job in placed]
        print(json.dumps(texts), file=process.stdin, flush=True)
        for line in process.stdout:
            report = json.loads(line)
            if "step" in report:
                on_progress(jobs[report["job"]], report["step"], report["steps"])
            else:
                yield jobs[report["job"]], report
        process.wait()  # before its input closes, which it would take for our death
    process.wait()
