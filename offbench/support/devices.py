"""Choosing where tensors live, and how many threads work on them."""

from __future__ import annotations

import ctypes
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

CPU = torch.device("cpu")
_NO_MEMORY = re.compile(
    "can't allocate memory|not enough memory|out of memory|size.* overflow|Overflow when unpacking"
)


def find_device(name: str) -> torch.device:
    kind, colon, index = name.partition(":")
    if name == "cpu":
        return CPU
    if kind != "cuda" or (colon and not index.isdigit()):
        raise OffbenchError(f"Unknown device {name!r}. Choose cpu, cuda or cuda:N.")
    count = torch.cuda.device_count()
    if int(index or 0) >= count:
        raise OffbenchError(
            f"Cannot use {name}: PyTorch {torch.__version__} finds "
            f"{count_of(count, 'CUDA device')}. Use --device cpu."
        )
    device = torch.device("cuda", int(index or 0))
    try:  # an old driver, or a card that this build has no code for, is counted all the same
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise OffbenchError(
            f"Cannot use {name}: {cause}. Update the driver, or install a PyTorch built for this "
            f"card (this is {torch.__version__}); or use --device cpu."
        ) from error
    return device


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, TypeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        on_gpu = isinstance(error, torch.OutOfMemoryError) or "CUDA" in str(error)
        where = "GPU" if on_gpu else "machine"
        raise OffbenchError(
            f"This run needs more memory than the {where} has free. Make its batches or its "
            "networks smaller."
        ) from error


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Sums depend on how they are split among threads, so a run fixes the count."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def subnormals_as_zero() -> Iterator[None]:
    """Adam's averages for a dead unit settle below 1e-38, where Intel's arithmetic is slow."""
    already = sys.float_info.min / 2 == 0
    # The mode belongs to a thread: a pool that started under it would keep it for good.
    if already or torch.get_num_threads() > 1:
        yield
        return
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def keep_freed_memory() -> None:
    """Stop glibc handing each update's buffers back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 * 2**20)
        libc.mallopt(mmap_threshold, 32 * 2**20)
