"""DDPM's forward and reverse processes (Ho et al. 2020, arXiv 2006.11239). Levels count from 0."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

Denoiser = Callable[[Tensor, Tensor], Tensor]  # (noisy values, levels) -> predicted noise


def vp_betas(levels: int) -> Tensor:
    """The variance-preserving schedule, which reaches pure noise in as few as five steps."""
    k = torch.arange(1, levels + 1, dtype=torch.float64)
    return 1 - torch.exp(-0.1 / levels - 4.95 * (2 * k - 1) / levels**2)


def cosine_betas(levels: int) -> Tensor:
    """Nichol and Dhariwal's schedule (2021, arXiv 2102.09672)."""
    progress = torch.arange(levels + 1, dtype=torch.float64) / levels
    alpha_bar = torch.cos(math.pi / 2 * (progress + 0.008) / 1.008).square()
    return (1 - alpha_bar[1:] / alpha_bar[:-1]).clamp(max=0.999)


def sinusoidal_embedding(positions: Tensor, size: int) -> Tensor:
    half = size // 2
    rates = torch.exp(torch.arange(half, device=positions.device) * -math.log(1e4) / (half - 1))
    angles = positions.unsqueeze(-1) * rates
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class NoiseSchedule(nn.Module):
    """Training and sampling read the same tables, so they cannot disagree."""

    signal: Tensor  # √ᾱ
    noise: Tensor  # √(1 − ᾱ)
    clean_weight: Tensor  # the posterior mean is clean_weight·x̂ + noisy_weight·x
    noisy_weight: Tensor
    posterior_std: Tensor

    def __init__(self, betas: Tensor) -> None:
        super().__init__()
        self.levels = len(betas)
        betas = betas.double()
        alpha_bar = torch.cumprod(1 - betas, dim=0)
        previous = torch.cat([alpha_bar.new_ones(1), alpha_bar[:-1]])
        tables = {
            "signal": alpha_bar.sqrt(),
            "noise": (1 - alpha_bar).sqrt(),
            "clean_weight": betas * previous.sqrt() / (1 - alpha_bar),
            "noisy_weight": (1 - previous) * (1 - betas).sqrt() / (1 - alpha_bar),
            "posterior_std": (betas * (1 - previous) / (1 - alpha_bar)).sqrt(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table.float())

    def add_noise(self, clean: Tensor, levels: Tensor, noise: Tensor) -> Tensor:
        return _at(self.signal, levels, clean) * clean + _at(self.noise, levels, clean) * noise

    def corrupt(self, clean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A training example at a random level: the noisy values, the levels and the noise."""
        noise = torch.randn_like(clean)
        levels = torch.randint(self.levels, (len(clean),), device=clean.device)
        return self.add_noise(clean, levels, noise), levels, noise

    def remove_noise(self, noisy: Tensor, levels: Tensor, noise: Tensor) -> Tensor:
        return (noisy - _at(self.noise, levels, noisy) * noise) / _at(self.signal, levels, noisy)

    def sample(
        self, denoiser: Denoiser, shape: tuple[int, ...], temperature: float = 1.0
    ) -> Tensor:
        """Values in [-1, 1], from pure noise. Gradients flow back through every step."""
        noisy = temperature * torch.randn(shape, device=self.signal.device)
        for level in reversed(range(self.levels)):
            levels = torch.full((1,), level, device=noisy.device)
            clean = self.remove_noise(noisy, levels, denoiser(noisy, levels)).clamp(-1, 1)
            noisy = self.clean_weight[level] * clean + self.noisy_weight[level] * noisy
            if level > 0:
                std = temperature * self.posterior_std[level]
                noisy = noisy + std * torch.randn(shape, device=noisy.device)
        return noisy


def _at(table: Tensor, levels: Tensor, like: Tensor) -> Tensor:
    return table[levels].reshape(-1, *[1] * (like.ndim - 1))
