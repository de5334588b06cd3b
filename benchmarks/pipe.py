"""Calling an object in another Python, one JSON line each way. Each call is timed over there."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PEER_PYTHON = HERE.parent / ".venv-peer/bin/python"


def serve(target: object) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        method, arguments = json.loads(line)
        start = time.perf_counter()
        result = getattr(target, method)(*arguments)
        print(json.dumps([result, time.perf_counter() - start]), file=replies)


class Remote:
    def __init__(self, python: str | Path, script: str) -> None:
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, HERE / script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
        )

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self.log.close()

    def call(self, method: str, *arguments: Any) -> tuple[Any, float]:
        """The result, and the seconds that it took."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps([method, arguments]), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            self.log.seek(0)
            sys.exit(f"{method} failed:\n{self.log.read()}")
        result, seconds = json.loads(reply)
        return result, seconds

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024
