"""Networks for diffusion models: (noisy values, a condition vector) gives the values' shape."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

GROUPS = 8


class ResidualMLP(nn.Module):
    """For values of any fixed shape, which it reads as one vector of `size` numbers."""

    def __init__(self, size: int, condition: int, width: int, depth: int, dropout: float = 0.0):
        super().__init__()
        self.embed = nn.Linear(size + condition, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Dropout(dropout),
                nn.LayerNorm(width),
                nn.Linear(width, 4 * width),
                nn.SiLU(),
                nn.Linear(4 * width, width),
            )
            for _ in range(depth)
        )
        self.head = nn.Linear(width, size)

    def forward(self, noisy: Tensor, condition: Tensor) -> Tensor:
        hidden = self.embed(torch.cat([noisy.flatten(1), condition], dim=-1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(F.silu(hidden)).reshape(noisy.shape)


class TemporalUNet(nn.Module):
    """For sequences (batch, time, channels). Each level after the first halves the time axis."""

    def __init__(self, channels: int, condition: int, widths: Sequence[int], kernel: int = 5):
        super().__init__()

        def pair(inputs: int, outputs: int) -> _Pair:
            return _Pair(inputs, outputs, condition, kernel)

        self.down = nn.ModuleList(pair(*sizes) for sizes in pairwise([channels, *widths]))
        self.halve = nn.ModuleList(nn.Conv1d(w, w, 3, stride=2, padding=1) for w in widths[:-1])
        self.middle = pair(widths[-1], widths[-1])
        rising = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(pair(2 * wide, narrow) for wide, narrow in rising)
        self.double_length = nn.ModuleList(
            nn.ConvTranspose1d(narrow, narrow, 4, stride=2, padding=1) for _, narrow in rising
        )
        self.head = nn.Sequential(
            _convolution(widths[0], widths[0], kernel), nn.Conv1d(widths[0], channels, 1)
        )

    def forward(self, noisy: Tensor, condition: Tensor) -> Tensor:
        hidden, skips = rearrange(noisy, "b t c -> b c t"), []
        for level, block in enumerate(self.down):
            hidden = block(self.halve[level - 1](hidden) if level else hidden, condition)
            skips.append(hidden)
        hidden = self.middle(hidden, condition)
        for block, double in zip(self.up, self.double_length, strict=True):
            hidden = double(block(torch.cat([hidden, skips.pop()], dim=1), condition))
            hidden = hidden[..., : skips[-1].shape[-1]]  # an odd length was rounded up
        return rearrange(self.head(hidden), "b c t -> b t c")


class _Pair(nn.Module):
    def __init__(self, inputs: int, outputs: int, condition: int, kernel: int) -> None:
        super().__init__()
        self.first = _Residual(inputs, outputs, condition, kernel)
        self.second = _Residual(outputs, outputs, condition, kernel)

    def forward(self, hidden: Tensor, condition: Tensor) -> Tensor:
        return self.second(self.first(hidden, condition), condition)


class _Residual(nn.Module):
    """Two convolutions. Between them, the condition scales and shifts each channel (FiLM)."""

    def __init__(self, inputs: int, outputs: int, condition: int, kernel: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs, kernel)
        self.modulate = nn.Sequential(nn.Mish(), nn.Linear(condition, 2 * outputs))
        self.second = _convolution(outputs, outputs, kernel)
        self.skip = nn.Conv1d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, hidden: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulate(condition).unsqueeze(-1).chunk(2, dim=1)
        return self.second(self.first(hidden) * scale + shift) + self.skip(hidden)


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    groups = GROUPS if outputs % GROUPS == 0 and outputs > GROUPS else 1
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, kernel, padding="same"), nn.GroupNorm(groups, outputs), nn.Mish()
    )
