"""Making a job's missing shards on all cores.

Workers are fresh interpreters. `multiprocessing` would import the user's script again in each,
and with it torch.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue

from offbench.catalog.remade import shards
from offbench.support.cores import usable_cores
from offbench.support.errors import OffbenchError
from offbench.support.progress import show_progress
from offbench.support.workers import WORKER_VARIABLES

Worker = Callable[[int], None]


def make_shards(job: shards.Job, label: str) -> None:
    total = job.recipe.shards
    missing = [index for index in range(total) if not job.has_whole_shard(index)]
    if not missing:
        return
    # A maze's data is one unbroken run: each shard starts where the one before it ended.
    count = 1 if job.recipe.behaviour == "waypoints" else min(usable_cores(), len(missing))
    idle: SimpleQueue[Worker] = SimpleQueue()

    def make(index: int) -> None:
        worker = idle.get()
        try:
            worker(index)
        finally:
            idle.put(worker)

    with show_progress(label, "shards") as show, ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(count))
        for _ in range(count):
            idle.put(stack.enter_context(_worker(job, label)))
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        show(total - len(missing), total)
        ended = as_completed([threads.submit(make, index) for index in missing])
        for done, future in enumerate(ended, total - len(missing) + 1):
            future.result()
            show(done, total)


@contextmanager
def _worker(job: shards.Job, label: str) -> Iterator[Worker]:
    variables = os.environ | WORKER_VARIABLES
    command, pipe = [sys.executable, "-P", "-m", shards.__name__], subprocess.PIPE
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=log, env=variables) as process,
    ):

        def send(line: object) -> None:
            assert process.stdin
            with suppress(BrokenPipeError):  # the missing answer reports it
                process.stdin.write(f"{line}\n".encode())

        def make(index: int) -> None:
            assert process.stdout
            send(index)
            if not process.stdout.readline():
                status = process.wait()
                log.seek(0)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise OffbenchError(
                    f"{label} stopped, as a worker ended with status {status}. {said}".strip()
                    + " The finished shards are kept for the next try."
                )

        send(job.model_dump_json())
        try:
            yield make
        finally:
            process.kill()
