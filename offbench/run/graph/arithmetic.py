"""How a run does its sums: the precision of matrix products, and kernels that repeat exactly."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from offbench.protocol.stamps import Precision, WantedPrecision
from offbench.support.errors import OffbenchError
from offbench.support.flops import DispatchMode

aten = torch.ops.aten

# Below this in any of its three sizes, a product gains nothing. So a value head stays in fp32.
SMALLEST_BF16_SIZE = 64
_PRODUCTS = {aten.mm.default, aten.bmm.default}
_PRODUCTS_WITH_BIAS = {aten.addmm.default, aten.baddbmm.default}

log = logging.getLogger(__name__)


def usable_precision(wanted: WantedPrecision, device: torch.device) -> Precision:
    if device.type == "cuda":
        able = torch.cuda.get_device_capability(device) >= (8, 0)
    elif wanted == "tf32":
        raise OffbenchError("--precision tf32 is for a GPU. On a CPU, choose fp32 or bf16.")
    else:
        able = wanted == "fp32" or processor_has_bf16()
    if wanted == "fastest":
        return "bf16" if able else "fp32"
    if able or wanted == "fp32":
        return wanted
    log.warning("This %s has no %s instructions, so the run is in fp32.", device.type, wanted)
    return "fp32"


def processor_has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


class Switches(NamedTuple):
    """PyTorch's process-wide choices for CUDA."""

    tf32_products: bool
    tf32_convolutions: bool
    fastest_convolutions: bool  # found by timing, so not the same in every run
    deterministic: bool

    @classmethod
    def now(cls) -> Switches:
        cudnn, exact = torch.backends.cudnn, torch.are_deterministic_algorithms_enabled()
        return cls(torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark, exact)

    def set(self) -> None:
        if self == self.now():
            return
        cudnn = torch.backends.cudnn
        torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = self[:3]
        torch.use_deterministic_algorithms(self.deterministic)


@contextmanager
def chosen(device: torch.device, precision: Precision, deterministic: bool) -> Iterator[None]:
    """A CPU needs nothing here: its kernels repeat exactly, and it has no tf32."""
    if device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    before = Switches.now()
    Switches(precision == "tf32", precision != "fp32", False, deterministic).set()
    try:
        yield
    finally:
        before.set()


def products_in(precision: Precision) -> AbstractContextManager:
    """Around an update, whether it is run, traced or captured."""
    return _Bf16Products() if precision == "bf16" else nullcontext()


class _Bf16Products(DispatchMode):
    """Only the factors and the result of a large product are rounded. Its sums are in fp32."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _PRODUCTS | _PRODUCTS_WITH_BIAS and not kwargs and _is_large(*args[-2:]):
            product = bf16_product(*args[-2:])
            return product + args[0] if func in _PRODUCTS_WITH_BIAS else product
        return func(*args, **(kwargs or {}))


def bf16_product(left: Tensor, right: Tensor) -> Tensor:
    return (torch.mm if left.ndim == 2 else torch.bmm)(left.bfloat16(), right.bfloat16()).float()


def _is_large(left: Tensor, right: Tensor) -> bool:
    sizes = *left.shape[-2:], right.shape[-1]
    return left.dtype == torch.float32 and min(sizes) >= SMALLEST_BF16_SIZE
