"""Operators rewritten as arithmetic that the compiler can fuse with their neighbours."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_CDF_SERIES = 1.0, 0.049867347, 0.0211410061, 0.0032776263, 0.0000380036, 0.0000488906, 0.000005383


def _adamw(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    _maxima: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    **scaling: Any,
) -> Any:
    if amsgrad or maximize or any(scaling.values()) or len(set(map(id, steps))) > 1:
        return NotImplemented
    # Stacked so that they are worked out once: the compiler would inline them into every loop.
    step = steps[0].double()
    scalars = [lr / (1 - beta1**step), (1 - beta2**step).rsqrt(), 1 - lr.double() * weight_decay]
    step_size, correction, kept = torch.stack(scalars).float()
    for parameter, gradient, mean, square in zip(
        parameters, gradients, means, squares, strict=True
    ):
        new_mean = mean + (gradient - mean) * (1 - beta1)
        new_square = square * beta2 + gradient * gradient * (1 - beta2)
        change = step_size * new_mean / (new_square.sqrt() * correction + eps)
        parameter.copy_((parameter * kept if weight_decay else parameter) - change)
        mean.copy_(new_mean)
        square.copy_(new_square)
    return None


def _foreach_lerp(targets: list[Tensor], sources: list[Tensor], rate: float) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source if rate == 1 else target + (source - target) * rate)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """BLAS is slow on the single column of a value head, and its gradients."""
    if left.shape[-1] == 1:
        return left * right
    if right.shape[-1] == 1:
        return (left * right.mT).sum(-1, keepdim=True)
    return NotImplemented


def _product_with_bias(bias: Tensor, left: Tensor, right: Tensor, **scaling: Any) -> Tensor:
    """Apart, the bias fuses with the activation; together, it is first copied to every row."""
    if scaling:
        return NotImplemented
    product = _product(left, right)
    if product is NotImplemented:
        product = torch.mm(left, right) if left.ndim == 2 else torch.bmm(left, right)
    return product + bias


def _mish_parts(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(softplus(x)) and sigmoid(x) from one exponential, in place of four transcendentals."""
    grown = inputs.clamp(max=20).exp()
    product = grown * (grown + 2)
    return product / (product + 2), grown / (grown + 1)


def _mish_backward(gradient: Tensor, inputs: Tensor) -> Tensor:
    gate, sigmoid = _mish_parts(inputs)
    return gradient * (gate + inputs * sigmoid * (1 - gate * gate))


def _normal_cdf(inputs: Tensor) -> Tensor:
    """By Abramowitz and Stegun's 26.2.19, which is within 1.5e-7 and needs no exponential."""
    size = inputs.abs()
    series = size * _CDF_SERIES[-1] + _CDF_SERIES[-2]
    for coefficient in _CDF_SERIES[-3::-1]:
        series = series * size + coefficient
    # `series` is used once: the compiler takes minutes over a long expression that is repeated.
    return 0.5 + (0.5 - 0.5 * series**-16) * inputs.sign()


def _gelu(inputs: Tensor, approximate: str = "none") -> Tensor:
    return inputs * _normal_cdf(inputs) if approximate == "none" else NotImplemented


def _gelu_backward(gradient: Tensor, inputs: Tensor, approximate: str = "none") -> Tensor:
    if approximate != "none":
        return NotImplemented
    density = (inputs * inputs * -0.5).exp() * (2 * math.pi) ** -0.5
    return gradient * (_normal_cdf(inputs) + inputs * density)


def _layer_norm(
    inputs: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Two passes over a row cost less than the compiler's one, which is Welford's."""
    axes = list(range(-len(shape), 0))
    mean = inputs.mean(axes, keepdim=True)
    centred = inputs - mean
    scale = ((centred * centred).mean(axes, keepdim=True) + eps).rsqrt()
    outputs = centred * scale if weight is None else centred * scale * weight
    return outputs if bias is None else outputs + bias, mean, scale


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._fused_adamw_.tensor_lr: _adamw,
    aten._foreach_lerp_.Scalar: _foreach_lerp,
    aten._foreach_norm.Scalar: lambda tensors, ord=2, dtype=None: [t.norm(ord) for t in tensors],
    aten._foreach_mul.Tensor: lambda tensors, factor: [tensor * factor for tensor in tensors],
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _product_with_bias,
    aten.baddbmm.default: _product_with_bias,
    aten.gelu.default: _gelu,
    aten.gelu_backward.default: _gelu_backward,
    aten.native_layer_norm.default: _layer_norm,
    aten.mish.default: lambda inputs: inputs * _mish_parts(inputs)[0],
    aten.mish_backward.default: _mish_backward,
}
