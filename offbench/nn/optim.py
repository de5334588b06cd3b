"""Optimisation whose whole state is tensors, so that it can be saved, compiled and replayed."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Schedule = Callable[[Tensor], Tensor]  # updates taken so far -> multiplier of the learning rate
Network = TypeVar("Network", bound=nn.Module)


class Adam(nn.Module):
    """Adam, or AdamW with `weight_decay`, with clipping and a schedule built in."""

    steps: Tensor

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        decayed: Iterable[Tensor] | None = None,  # all the parameters, unless some are named
        max_grad_norm: float | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__()
        self.trained = list(parameters)
        self.learning_rate, self.betas, self.weight_decay = learning_rate, betas, weight_decay
        self.max_grad_norm, self.schedule = max_grad_norm, schedule
        self.decayed = None if decayed is None else list(decayed)
        self.register_buffer("steps", torch.zeros(()))
        for index, parameter in enumerate(self.trained):
            self.register_buffer(f"mean_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{index}", torch.zeros_like(parameter))

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. Gradients are computed for this optimiser's parameters alone."""
        gradients = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        with torch.no_grad():
            # The fused kernel walks memory in order, so a transposed gradient would be misread.
            self._step([gradient.contiguous() for gradient in gradients])

    def _step(self, gradients: list[Tensor]) -> None:
        if self.max_grad_norm is not None:
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            shrink = (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
            gradients = list(torch._foreach_mul(gradients, shrink))
        factor = self.schedule(self.steps) if self.schedule else torch.ones_like(self.steps)
        rate = self.learning_rate * factor
        self.steps.add_(1)
        for parameter in self.decayed or ():
            parameter.mul_(1 - rate * self.weight_decay)
        moments: list[Any] = list(self._buffers.values())[1:]
        torch._fused_adamw_(
            self.trained,
            gradients,
            moments[0::2],
            moments[1::2],
            [],
            [self.steps] * len(gradients),
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=self.weight_decay if self.decayed is None else 0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


def cosine_decay(steps: int, warmup: int = 0, floor: float = 0.0) -> Schedule:
    """From 1 to `floor` over `steps`, times a linear rise over the first `warmup` updates."""
    return Cosine(steps, warmup, floor)


class Cosine(nn.Module):
    length: Tensor

    def __init__(self, length: int, warmup: int, floor: float) -> None:
        super().__init__()
        # A buffer, so that runs of every length share one compiled graph.
        self.register_buffer("length", torch.tensor(float(length)))
        self.warmup, self.floor = warmup, floor

    def forward(self, step: Tensor) -> Tensor:
        factor = 0.5 + 0.5 * torch.cos(math.pi * (step / self.length).clamp(max=1.0))
        if self.floor:
            factor = factor.clamp(min=self.floor)
        return factor * linear_warmup(self.warmup)(step) if self.warmup else factor


def linear_warmup(steps: int) -> Schedule:
    """Up to 1 over the first `steps` updates, then constant."""
    return lambda step: ((step + 1) / max(steps, 1)).clamp(max=1.0)


def frozen_copy(network: Network) -> Network:
    """A target network: the same weights, taking no gradients."""
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, rate: float | Tensor) -> None:
    """target <- (1 - rate) * target + rate * online."""
    targets: list[Tensor] = list(target.parameters())
    sources: list[Tensor] = list(online.parameters())
    if isinstance(rate, Tensor):
        for kept, source in zip(targets, sources, strict=True):
            kept.lerp_(source, rate)
    else:
        torch._foreach_lerp_(targets, sources, rate)
