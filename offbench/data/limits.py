"""Refusing data that cannot fit in memory, from its declared size alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from offbench.support.errors import OffbenchError

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_bytes() -> int:
    """The least of the machine's, the process's, and its container's or job's."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        kinds = psutil.RLIMIT_AS, psutil.RLIMIT_DATA
        limits += [limit for kind in kinds if (limit := psutil.Process().rlimit(kind)[0]) > 0]
    for path in _cgroup_limits():
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def _cgroup_limits() -> Iterator[Path]:
    """Of versions 2 and 1. Slurm sets the limit on a group above the process's own."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for own in {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}:
        for group in (own, *own.parents):
            yield CGROUPS / group / "memory.max"
            yield CGROUPS / "memory" / group / "memory.limit_in_bytes"


def require_memory(name: str, needed: int) -> None:
    available = memory_bytes()
    if needed > available:
        raise OffbenchError(
            f"{name} declares {needed / 2**30:,.1f} GiB of arrays, and this process may use "
            f"{available / 2**30:,.1f} GiB of memory. Use a part of the data, or a larger machine."
        )


def require_memory_for_steps(name: str, steps: int, values_per_step: int) -> None:
    require_memory(name, steps * 4 * (values_per_step + 2))
