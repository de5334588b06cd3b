"""Updating an agent by simply calling it. Every faster way is tested against this one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from offbench.agent import Agent, Data, PixelConfig
from offbench.data.crops import Cropped
from offbench.protocol.stamps import Precision
from offbench.run.graph.arithmetic import products_in


class NoFastPath(Exception):
    """The message completes "Training eagerly, because ..."."""


class EagerUpdater:
    def __init__(
        self, agent: Agent, data: Data, device: torch.device, precision: Precision = "fp32"
    ) -> None:
        self.agent, self.data, self.device, self.precision = agent, data, device, precision

    def __call__(self, phase: Hashable) -> tuple[tuple[str, ...], Tensor]:
        batch = draw_batch(self.agent, self.data, phase)
        with products_in(self.precision):
            metrics = self.agent.update(batch, phase)
        return tuple(metrics), stack_metrics(metrics, self.device)


def draw_batch(agent: Agent, data: Data, phase: Hashable) -> Any:
    config, info = agent.config, agent.info
    if isinstance(config, PixelConfig) and config.crop and info.observation_space.images:
        data = Cropped(data, info, config.crop)
    sample: Callable[..., Any] = agent.sample
    return sample(data, phase=phase) if _takes_phase(type(agent).sample) else sample(data)


@cache
def _takes_phase(sample: Callable[..., Any]) -> bool:
    return "phase" in inspect.signature(sample).parameters


def stack_metrics(metrics: Mapping[str, Any], device: torch.device) -> Tensor:
    with torch.no_grad():
        values = [torch.as_tensor(v, dtype=torch.float32, device=device) for v in metrics.values()]
        scalars = [value.mean() if value.ndim else value for value in values]
        return torch.stack(scalars) if scalars else torch.zeros(0, device=device)


def tensors_among(metrics: Mapping[str, Any]) -> dict[str, Tensor]:
    return {k: v for k, v in metrics.items() if isinstance(v, Tensor) and v.numel() > 1}
