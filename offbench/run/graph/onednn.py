"""Giving fp32 matrix products to oneDNN, on processors where it beats MKL."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from offbench.support.cores import processor_features


@contextmanager
def fastest_products() -> Iterator[None]:
    with _allowing_bf16(beats_mkl()):
        yield


@cache
def beats_mkl() -> bool:
    """MKL keeps its AVX-512 kernels for Intel's processors. Only AMD's have SSE4a."""
    features = set(processor_features().split())
    return {"sse4a", "avx512_bf16"} <= features and "amx_tile" not in features and _stays_exact()


@contextmanager
def _allowing_bf16(allowed: bool) -> Iterator[None]:
    """PyTorch hands oneDNN a plain product, in any layout, only with leave to round it to bf16.

    oneDNN uses that leave only on AMX's tiles. Without them, it multiplies in fp32.
    """
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    products.fp32_precision = "bf16" if allowed else before
    try:
        yield
    finally:
        products.fp32_precision = before


def _stays_exact() -> bool:
    """In case a later oneDNN does round: bf16 has 8 bits, and would take each of these for 1."""
    factor = torch.full((256, 256), 1 + 2**-12)
    with _allowing_bf16(True):
        return bool(((factor @ torch.eye(256)) == factor).all())
