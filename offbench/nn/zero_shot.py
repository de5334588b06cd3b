"""What methods share that learn a policy for every task z, and are told the reward afterwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.nn.networks import Ensemble, mlp

if TYPE_CHECKING:
    from offbench.agent import Data, Info, Memory, Step


class Labelled(nn.Module):
    """Logged states, and the reward for arriving at each. The harness may replace the rewards."""

    observations: Tensor
    rewards: Tensor

    def __init__(self, info: Info, count: int) -> None:
        super().__init__()
        self.register_buffer("observations", torch.zeros(count, info.observation_size))
        self.register_buffer("rewards", torch.zeros(count))

    def prepare(self, data: Data) -> None:
        batch = data.transitions(len(self.rewards))
        self.observations.copy_(batch.next_observations)
        self.rewards.copy_(batch.rewards)

    def task(self, infer: Callable[[Tensor, Tensor], Tensor], step: Step, memory: Memory) -> Tensor:
        """`infer(observations, rewards)`, found once for an episode, with a row for each."""
        if step.exporting or "task" not in memory:
            found = infer(self.observations, self.rewards)
            memory["task"] = found.expand(len(step.observations), -1).clone()
        return memory["task"]


def on_sphere(vectors: Tensor) -> Tensor:
    """√d·x/‖x‖"""
    return vectors.shape[-1] ** 0.5 * F.normalize(vectors, dim=-1)


def mixed_tasks(features: Tensor) -> Tensor:
    """Half uniform on the sphere, and half the direction of another row's features."""
    from_data = torch.rand(len(features), 1, device=features.device) < 0.5
    return on_sphere(torch.where(from_data, features.roll(1, 0), torch.randn_like(features)))


class _Towers(nn.Module):
    def __init__(self, first: int, second: int, width: int, depth: int) -> None:
        super().__init__()
        self.first, self.second = (mlp(size, width // 2, width, depth) for size in (first, second))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        both = torch.broadcast_tensors(self.first(first), self.second(second))
        return torch.cat(both, -1).relu()


class Successors(nn.Module):
    """Twin F(s, a, z), of shape (2, ..., d). Actions may have leading axes of their own."""

    def __init__(self, info: Info, size: int, width: int, depth: int) -> None:
        super().__init__()
        seen = info.observation_size
        self.towers = _Towers(seen + info.action_size, seen + size, width, depth)
        self.heads = Ensemble(2, width // 2 * 2, size, width, depth)

    def forward(self, observations: Tensor, actions: Tensor, tasks: Tensor) -> Tensor:
        acted = torch.cat([observations.expand(*actions.shape[:-1], -1), actions], -1)
        return self.heads(self.towers(acted, torch.cat([observations, tasks], -1)))


class TaskActor(nn.Module):
    """π(s, z)"""

    def __init__(self, info: Info, size: int, width: int, depth: int) -> None:
        super().__init__()
        self.towers = _Towers(info.observation_size, info.observation_size + size, width, depth)
        self.head = mlp(width // 2 * 2, info.action_size, width, depth)

    def forward(self, observations: Tensor, tasks: Tensor) -> Tensor:
        return self.head(self.towers(observations, torch.cat([observations, tasks], -1))).tanh()

    def noisy(self, observations: Tensor, tasks: Tensor, *count: int) -> Tensor:
        """With noise of 0.2, clipped at 0.3. The gradient passes through the action's own clip."""
        mean = self(observations, tasks)
        noise = 0.2 * torch.randn(*count, *mean.shape, device=mean.device)
        actions = mean + noise.clamp(-0.3, 0.3)
        return actions + (actions.clamp(-1, 1) - actions).detach()
