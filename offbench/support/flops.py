"""Counting the FLOPs of matrix products, so that a budget is the same on every machine."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


def _product(position: int) -> Callable[..., int]:
    """For an operator whose two factors are its arguments `position` and `position + 1`."""

    def count(*arguments: Any, **_: Any) -> int:
        left, right = arguments[position : position + 2]
        return 2 * left.numel() * (right.shape[-1] if right.ndim > 1 else 1)

    return count


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])


def _attention_backward(
    _gradient: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any
) -> int:
    """Two products for each forward one, and the scores computed again."""
    return 2 * _attention(query, key, value) + 2 * query.numel() * key.shape[-2]


def _recurrent(inputs: Any, input_weight: Any, hidden_weight: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(inputs.shape[:-1]) * (input_weight.numel() + hidden_weight.numel())


# PyTorch's own table leaves these out, and would count them as free.
_FORMULAS: dict[Any, Callable[..., int]] = {
    **flop_registry,
    **dict.fromkeys([aten.mv, aten.dot, aten.vdot], _product(0)),
    **dict.fromkeys(
        [aten.addmv, aten.addmv_, aten.addmm_, aten.baddbmm_, aten.addbmm, aten._addmm_activation],
        _product(1),
    ),
    aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward,
    aten.mkldnn_rnn_layer: _recurrent,
    aten.mkldnn_rnn_layer_backward: lambda *arguments, **_: 2 * _recurrent(*arguments),
}


class TooManyFlops(Exception):
    pass


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing here is compiled by Dynamo, and importing it takes over a second


class FlopCounter(DispatchMode):
    """`FlopCounterMode`'s formulas without its module hooks, which `autograd.grad` rejects."""

    def __init__(self, limit: float = math.inf) -> None:
        super().__init__()
        self.total, self.limit = 0, limit

    def __enter__(self) -> FlopCounter:
        # The fast path of `nn.Transformer` hides all its products in one operator.
        self._fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        torch.backends.mha.set_fastpath_enabled(self._fast_path)
        super().__exit__(*exception)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := _FORMULAS.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
            if self.total > self.limit:
                raise TooManyFlops
        return result
