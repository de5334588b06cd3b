"""The actor of soft actor-critic, and its tuned entropy weight (SAC, arXiv 1812.05905)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from offbench.nn.distributions import TanhGaussian
from offbench.nn.optim import Adam

if TYPE_CHECKING:
    from offbench.agent import Info, Memory, Step


class SoftActor:
    """Goes before `Agent` among the bases. `self.actor` gives each action's mean and log σ."""

    actor: nn.Sequential
    info: Info
    min_log_std = -5.0

    def add_entropy_weight(self, learning_rate: float) -> None:
        self.log_entropy_weight = nn.Parameter(torch.zeros(()))
        self.entropy_optimizer = Adam([self.log_entropy_weight], learning_rate)

    def policy(self, observations: Tensor) -> TanhGaussian:
        mean, log_std = self.actor(observations).chunk(2, dim=-1)
        return TanhGaussian(mean, log_std.clamp(self.min_log_std, 2))

    def entropy_weight(self, cap: float | None = None) -> Tensor:
        weight = self.log_entropy_weight.detach().exp()
        return weight.clamp(max=cap) if cap else weight

    def entropy_loss(self, log_prob: Tensor) -> Tensor:
        """Tunes the weight until the policy's entropy is −dim(A)."""
        return -self.log_entropy_weight * (log_prob.detach() - self.info.action_size).mean()

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.policy(step.observations).mode
