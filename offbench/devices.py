"""Choosing where tensors live, and how many threads work on them."""

from __future__ import annotations

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from offbench.errors import OffbenchError

CPU = torch.device("cpu")


def find_device(name: str) -> torch.device:
    kind, colon, index = name.partition(":")
    if name == "cpu":
        return CPU
    if kind != "cuda" or (colon and not index.isdigit()):
        raise OffbenchError(f"Unknown device {name!r}. Choose cpu, cuda or cuda:N.")
    count = torch.cuda.device_count()
    if int(index or 0) >= count:
        raise OffbenchError(
            f"Cannot use {name}: PyTorch {torch.__version__} finds {count} CUDA devices. "
            "Use --device cpu."
        )
    return torch.device("cuda", int(index or 0))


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
