"""A GPT-2 style causal transformer."""

from __future__ import annotations

import torch
from einops import rearrange
from torch import Tensor, nn

from offbench.nn.networks import Activation

_EVERY_TOKEN = slice(None)


class CausalTransformer(nn.Module):
    """Each token attends to itself and earlier ones, so padding on the right needs no mask."""

    def __init__(
        self, width: int, depth: int, heads: int, dropout: float, activation: Activation = nn.ReLU
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(_Block(width, heads, dropout, activation) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def forward(self, tokens: Tensor, read: slice = _EVERY_TOKEN) -> Tensor:
        """Outputs at the positions `read`. The last block computes no others."""
        tokens = self.dropout(tokens)
        for block in self.blocks:
            tokens = block(tokens, read if block is self.blocks[-1] else _EVERY_TOKEN)
        return self.norm(tokens)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, activation: Activation) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            activation(),
            nn.Linear(4 * width, width),
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, read: slice) -> Tensor:
        tokens = tokens[:, read] + self.dropout(self.attend(self.attention_norm(tokens), read))
        return tokens + self.dropout(self.feed_forward(tokens))

    def attend(self, tokens: Tensor, read: slice) -> Tensor:
        query = rearrange(self.query(tokens[:, read]), "b t (h d) -> b h t d", h=self.heads)
        key, value = rearrange(
            self.key_value(tokens), "b t (two h d) -> two b h t d", two=2, h=self.heads
        )
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        future = positions > positions[read].unsqueeze(-1)
        scores = query @ key.mT * query.shape[-1] ** -0.5
        weights = self.dropout(scores.masked_fill(future, -torch.inf).softmax(-1))
        return self.projection(rearrange(weights @ value, "b h t d -> b t (h d)"))
