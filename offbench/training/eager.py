"""Updating an agent by simply calling it. Every faster way is tested against this one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor

from offbench.agent import Agent, Data


class NoFastPath(Exception):
    """The message completes "Training eagerly, because ..."."""


class EagerUpdater:
    def __init__(self, agent: Agent, data: Data, device: torch.device) -> None:
        self.agent, self.data, self.device = agent, data, device

    def __call__(self, phase: Hashable) -> tuple[tuple[str, ...], Tensor]:
        metrics = self.agent.update(self.agent.sample(self.data), phase)
        return tuple(metrics), stack_metrics(metrics, self.device)


def stack_metrics(metrics: Mapping[str, Any], device: torch.device) -> Tensor:
    with torch.no_grad():
        values = [torch.as_tensor(v, dtype=torch.float32, device=device) for v in metrics.values()]
        scalars = [value.mean() if value.ndim else value for value in values]
        return torch.stack(scalars) if scalars else torch.zeros(0, device=device)
