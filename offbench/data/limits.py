"""Refusing data that cannot fit in memory, from its declared size alone."""

from __future__ import annotations

import os
from pathlib import Path

from offbench.support.errors import OffbenchError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in map(Path, _CONTAINER_LIMITS):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def require_memory(name: str, needed: int) -> None:
    available = memory_bytes()
    if needed > available:
        raise OffbenchError(
            f"{name} declares {needed / 2**30:,.1f} GiB of arrays, and this machine has "
            f"{available / 2**30:,.1f} GiB of memory. Use a part of the data, or a larger machine."
        )


def require_memory_for_steps(name: str, steps: int, values_per_step: int) -> None:
    require_memory(name, steps * 4 * (values_per_step + 2))
