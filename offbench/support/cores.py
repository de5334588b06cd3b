"""This machine's cores: how many, what they can do, and how to keep a process to one."""

import os
from functools import cache
from pathlib import Path

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def processor_features() -> str:
    """Linux's line of instruction sets. Empty on other systems."""
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")
