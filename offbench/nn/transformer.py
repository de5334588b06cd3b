"""A GPT-2 style transformer."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.nn.networks import Activation

# Each block's keys and values so far, by the block's index. The first axis is the batch.
Cache = dict[int, Tensor]

_EVERY_TOKEN = slice(None)


class Transformer(nn.Module):
    """If causal, a token attends to itself and earlier ones, so padding on the right is unseen."""

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        dropout: float,
        activation: Activation = nn.ReLU,
        causal: bool = True,
    ) -> None:
        super().__init__()
        self.causal = causal
        self.dropout = _Dropout(dropout)
        self.blocks = nn.ModuleList(
            _Block(index, width, heads, dropout, activation) for index in range(depth)
        )
        self.norm = nn.LayerNorm(width)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def forward(
        self,
        tokens: Tensor,
        read: slice = _EVERY_TOKEN,
        visible: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """Outputs at the positions `read`. The last block computes no others.

        No other token attends to one that is false in `visible`, of shape (batch, tokens).
        With a `cache`, these tokens continue those that are in it, and are added to it.
        """
        earlier = cache[0].shape[1] if cache else 0
        keys = torch.arange(earlier + tokens.shape[1], device=tokens.device)
        queries = keys[earlier:].unsqueeze(-1)
        blocked = keys > queries if self.causal else torch.zeros_like(keys > queries)
        if visible is not None:
            blocked = blocked | (rearrange(~visible, "b key -> b 1 1 key") & (keys != queries))
        tokens = self.dropout(tokens)
        for block in self.blocks:
            tokens = block(
                tokens, read if block is self.blocks[-1] else _EVERY_TOKEN, blocked, cache
            )
        return self.norm(tokens)


class StepTransformer(nn.Module):
    """A causal policy. A step has a token for each of its inputs, and then one for its action."""

    def __init__(
        self,
        sizes: Sequence[int],
        action_size: int,
        timed_steps: int,
        width: int,
        depth: int,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.longest = timed_steps
        self.embed = nn.ModuleList(nn.Linear(size, width) for size in (*sizes, action_size))
        # The extra row stays zero, and stands for every later step.
        self.embed_time = nn.Embedding(self.longest + 1, width, padding_idx=self.longest)
        nn.init.zeros_(self.embed_time.weight)
        self.norm = nn.LayerNorm(width)
        self.transformer = Transformer(width, depth, heads, dropout)
        self.head = nn.Linear(width, action_size)

    def forward(self, inputs: Sequence[Tensor], actions: Tensor, timesteps: Tensor) -> Tensor:
        """Each step's action in [-1, 1], from all before it. Axes are (batch, time, ·)."""
        kinds = [embed(x) for embed, x in zip(self.embed, (*inputs, actions), strict=True)]
        time = self.embed_time(timesteps.clamp(max=self.longest))
        tokens = rearrange(torch.stack(kinds) + time, "kind b t d -> b (t kind) d")
        read = slice(len(inputs) - 1, None, len(kinds))
        return torch.tanh(self.head(self.transformer(self.norm(tokens[:, :-1]), read)))


class _Dropout(nn.Dropout):
    """On a CPU one random number decides four units, since drawing is a quarter of the work."""

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.device.type != "cpu" or not self.training or not 0 < self.p < 1:
            return super().forward(inputs)
        draws = torch.randint(-(2**63), 2**63 - 1, (-(-inputs.numel() // 4),))
        quarters = draws.view(torch.int16)[: inputs.numel()].view(inputs.shape)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        return inputs * (quarters >= dropped - 2**15) * (2**16 / (2**16 - dropped))


class _Block(nn.Module):
    def __init__(
        self, index: int, width: int, heads: int, dropout: float, activation: Activation
    ) -> None:
        super().__init__()
        self.index, self.heads = index, heads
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
        self.dropout = _Dropout(dropout)

    def forward(self, tokens: Tensor, read: slice, blocked: Tensor, cache: Cache | None) -> Tensor:
        normed = self.attention_norm(tokens)
        key_value = self.key_value(normed)
        if cache is not None:
            if self.index in cache:
                key_value = torch.cat([cache[self.index], key_value], dim=1)
            cache[self.index] = key_value
        attended = self.attend(self.query(normed[:, read]), key_value, blocked[..., read, :])
        tokens = tokens[:, read] + self.dropout(attended)
        return tokens + self.dropout(self.feed_forward(tokens))

    def attend(self, query: Tensor, key_value: Tensor, blocked: Tensor) -> Tensor:
        query = rearrange(query, "b t (h d) -> b h t d", h=self.heads)
        key, value = rearrange(key_value, "b t (two h d) -> two b h t d", two=2, h=self.heads)
        # One kernel, which never holds the scores of every pair of tokens. It would draw its own
        # dropout, which a fused update could not take in an eager one's order.
        if query.is_cuda and not (self.training and self.dropout.p):
            attended = F.scaled_dot_product_attention(query, key, value, ~blocked)
        else:
            scores = query @ key.mT * query.shape[-1] ** -0.5
            attended = self.dropout(scores.masked_fill(blocked, -torch.inf).softmax(-1)) @ value
        return self.projection(rearrange(attended, "b h t d -> b t (h d)"))
