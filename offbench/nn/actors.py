"""Policies that are fitted by likelihood."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.nn.distributions import gaussian_log_prob
from offbench.nn.networks import Activation, mlp
from offbench.nn.pixels import Inputs

Masked = Callable[[Tensor, Tensor], Tensor]  # `Info.masked`


class GaussianActor(nn.Module):
    """A Gaussian with one learned spread for all observations. `squash` is a tanh on its mean."""

    def __init__(
        self,
        inputs: Inputs | int,
        actions: int,
        width: int,
        depth: int,
        dropout: float = 0.0,
        activation: Activation = nn.ReLU,
        squash: bool = True,
        min_log_std: float = -5.0,
    ) -> None:
        super().__init__()
        self.squash, self.min_log_std = squash, min_log_std
        self.network = mlp(inputs, actions, width, depth, activation, dropout)
        self.log_std = nn.Parameter(torch.zeros(actions))

    def mode(self, observations: Tensor) -> Tensor:
        mean = self._mean(observations)
        return mean if self.squash else mean.clamp(-1, 1)

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        return gaussian_log_prob(actions, self._mean(observations), self._log_std())

    def sample(self, observations: Tensor) -> Tensor:
        """Clipped to the bounds."""
        mean = self._mean(observations)
        return (mean + self._log_std().exp() * torch.randn_like(mean)).clamp(-1, 1)

    def _mean(self, observations: Tensor) -> Tensor:
        raw = self.network(observations)
        return torch.tanh(raw) if self.squash else raw

    def _log_std(self) -> Tensor:
        return self.log_std.clamp(self.min_log_std, 2)


class CategoricalActor(nn.Module):
    def __init__(
        self,
        inputs: Inputs | int,
        actions: int,
        width: int,
        depth: int,
        dropout: float = 0.0,
        activation: Activation = nn.ReLU,
        masked: Masked | None = None,
    ) -> None:
        super().__init__()
        self.masked = masked
        self.network = mlp(inputs, actions, width, depth, activation, dropout)

    def logits(self, observations: Tensor) -> Tensor:
        logits = self.network(observations)
        return self.masked(logits, observations) if self.masked else logits

    def mode(self, observations: Tensor) -> Tensor:
        return self.logits(observations).argmax(-1)

    def sample(self, observations: Tensor) -> Tensor:
        return self.logits(observations).softmax(-1).multinomial(1).squeeze(-1)

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        return -F.cross_entropy(self.network(observations), actions, reduction="none")
