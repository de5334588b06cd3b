"""Running jobs on this machine's cores: one process and one thread each."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

from offbench.benchmark.worker import Job

LOG_FILE = "log.txt"
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")

JobProgress = Callable[[Job, int, int], None]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(
    jobs: Sequence[Job], workers: int, on_progress: JobProgress
) -> Generator[tuple[Job, str | None], None, None]:
    """Yields each job as it ends, with the cause if it failed. Closing it stops every worker."""
    running: list[subprocess.Popen[str]] = []
    stopping = False

    def run(job: Job) -> str | None:
        job.folder.mkdir(parents=True, exist_ok=True)
        with (job.folder / LOG_FILE).open("a") as log:
            process = subprocess.Popen(
                # -P keeps the working directory's modules from shadowing real ones.
                [sys.executable, "-P", "-m", "offbench.benchmark.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | _ONE_THREAD,
                start_new_session=True,  # Ctrl-C is for this process, which stops the rest
            )
        running.append(process)
        if stopping:
            process.kill()
        return _follow(process, job, on_progress)

    pool = ThreadPoolExecutor(workers)
    try:
        futures = {pool.submit(run, job): job for job in jobs}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        stopping = True
        pool.shutdown(wait=False, cancel_futures=True)
        for process in running:
            process.kill()
        pool.shutdown()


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
