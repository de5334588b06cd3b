"""Action distributions. `torch.distributions` checks values on the host; these never do."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def gaussian_log_prob(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of a diagonal Gaussian, summed over the last axis."""
    standardised = (value - mean) * torch.exp(-log_std)
    return (-0.5 * standardised.square() - log_std - _HALF_LOG_2PI).sum(-1)


@dataclass(frozen=True)
class TanhGaussian:
    """tanh(x), with x from a diagonal Gaussian."""

    mean: Tensor
    log_std: Tensor

    @property
    def mode(self) -> Tensor:
        return torch.tanh(self.mean)

    def sample(self, *count: int) -> tuple[Tensor, Tensor]:
        """Reparameterised actions of shape (*count, ..., action), and their log-densities."""
        noise = torch.randn(*count, *self.mean.shape, device=self.mean.device)
        raw = self.mean + self.log_std.exp() * noise
        # From the noise itself: recovering it from `raw` loses all precision when the std is tiny.
        gaussian = (-0.5 * noise.square() - self.log_std - _HALF_LOG_2PI).sum(-1)
        return torch.tanh(raw), gaussian - _log_tanh_slope(raw)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Finite on the bounds too, where logged actions often sit."""
        raw = torch.atanh(actions.clamp(-1 + 1e-6, 1 - 1e-6))
        return gaussian_log_prob(raw, self.mean, self.log_std) - _log_tanh_slope(raw)

    def detach(self) -> TanhGaussian:
        return TanhGaussian(self.mean.detach(), self.log_std.detach())


def _log_tanh_slope(raw: Tensor) -> Tensor:
    """log(1 - tanh(x)²), in a form that does not underflow."""
    return (2 * (math.log(2) - raw - F.softplus(-2 * raw))).sum(-1)
