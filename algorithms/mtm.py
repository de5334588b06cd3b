"""Masked Trajectory Model: learn to fill any gap in a short stretch of an episode.

A bidirectional transformer sees a random part of the (observation, return, action) tokens and
rebuilds them all. To act, show it the past and a high return, and read the hidden action.

Wu et al. 2023, "Masked Trajectory Models for Prediction, Representation, and Control",
arXiv 2305.02968.

Deviations:
- Each window gets a mask of its own, and each token is kept by a coin of the drawn share. The
  authors use one mask for a batch. Hidden tokens are barred from attention, not removed.
- One target is scored, taken from the data's best episodes. The paper sweeps a share of the range.
- On data of an unknown domain, that target is raised to what the model expects from the present
  state. Near a goal, a whole episode's rate is a poor one, and asking for it would lead away.
- Actions stay in [-1, 1] and are not standardised. No data is held out.
- Windows may overrun an episode; the padding is hidden and not scored.
"""

from dataclasses import dataclass

import torch
from einops import rearrange
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step, Windows
from offbench.nn import Adam, Transformer, cosine_decay, mlp, sinusoidal_embedding

KINDS = ("observation", "return", "action")  # the order of a step's tokens
VISIBLE_SHARES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1.0)
CUT_THRESHOLDS = (0.2, 0.3)  # the cut is at an observation 20%, a return 10%, an action 70%
ROWS_TO_FIT = 100_000


@dataclass(frozen=True)
class Config(BaseConfig):
    target_return: float | None = None  # none takes it from the data's best episodes
    raise_target: bool = False  # never ask for less than the model expects from here
    context: PositiveInt = 4  # steps in a sequence
    width: PositiveInt = 512  # size of a token
    encoder_depth: PositiveInt = 2  # blocks that see the visible tokens alone
    decoder_depth: PositiveInt = 1  # blocks that see the gaps too
    heads: PositiveInt = 4  # attention heads
    dropout: Fraction = 0.1  # on tokens, attention weights and residual branches
    learning_rate: PositiveFloat = 1e-4  # follows a cosine to zero
    warmup_steps: NonNegativeInt = 40_000  # the rate rises linearly over these
    weight_decay: NonNegativeFloat = 0.005  # AdamW's

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")


class Model(nn.Module):
    times: Tensor

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        width, sizes = config.width, (info.observation_size, 1, info.action_size)
        times = sinusoidal_embedding(torch.arange(config.context), width)
        self.register_buffer("times", rearrange(times, "t d -> t 1 d") / 2)
        self.embed = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.encoder_kinds, self.decoder_kinds, self.gaps = (
            nn.Parameter(0.2 * torch.randn(len(KINDS), width)) for _ in range(3)
        )
        self.encoder, self.decoder = (
            Transformer(width, depth, config.heads, config.dropout, nn.GELU, causal=False)
            for depth in (config.encoder_depth, config.decoder_depth)
        )
        self.heads = nn.ModuleList(mlp(width, size, width, 1, nn.GELU) for size in sizes)

    def forward(self, values: list[Tensor], visible: Tensor) -> list[Tensor]:
        """Rebuilds each kind's values (batch, time, size), given a mask (batch, time, kind)."""
        tokens = torch.stack([embed(v) for embed, v in zip(self.embed, values, strict=True)], 2)
        tokens = tokens + self.times + self.encoder_kinds
        encoded = self.encoder(tokens.flatten(1, 2), visible=visible.flatten(1)).view_as(tokens)
        filled = torch.where(visible.unsqueeze(-1), encoded, self.gaps)
        decoded = self.decoder((filled + self.times + self.decoder_kinds).flatten(1, 2))
        by_kind = rearrange(decoded, "b (t kind) d -> kind b t d", kind=len(KINDS))
        return [head(outputs) for head, outputs in zip(self.heads, by_kind, strict=True)]


class MTM(offbench.Agent):
    config: Config
    longest_episode: Tensor
    shares: Tensor
    rate_mean: Tensor
    rate_std: Tensor
    claims = {"conditioning": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.model = Model(config, info)
        self.register_buffer("longest_episode", torch.tensor(info.longest_episode))
        self.register_buffer("shares", torch.tensor(VISIBLE_SHARES))
        self.register_buffer("rate_mean", torch.zeros(()))
        self.register_buffer("rate_std", torch.ones(()))
        self.optimizer = Adam(
            self.model.parameters(),
            config.learning_rate,
            weight_decay=config.weight_decay,
            schedule=cosine_decay(info.steps, config.warmup_steps),
        )

    def prepare(self, data: Data) -> None:
        rates = self.reward_rates(data.windows(ROWS_TO_FIT, 1))
        self.rate_mean.copy_(rates.mean())
        self.rate_std.copy_(torch.where(rates.std() > 1e-6, rates.std(), 1.0))

    def sample(self, data: Data) -> Windows:
        return data.windows(self.config.batch_size, self.config.context)

    def reward_rates(self, batch: Windows) -> Tensor:
        """The return token: the sum of later rewards / (H − t)"""
        return (batch.returns_to_go - batch.rewards) / (self.longest_episode - batch.timesteps)

    def rebuild(
        self, observations: Tensor, rates: Tensor, actions: Tensor, visible: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each kind's values as the model sees them, and as it rebuilds them."""
        values = [observations, ((rates - self.rate_mean) / self.rate_std).unsqueeze(-1), actions]
        return values, self.model(values, visible)

    def draw_mask(self, count: int) -> Tensor:
        """Keep a random share of each kind; then hide one token and all that come after it."""
        context, kinds, device = self.config.context, len(KINDS), self.shares.device
        shares = self.shares[torch.randint(len(self.shares), (count, 1, kinds), device=device)]
        kept = torch.rand(count, context, kinds, device=device) < shares
        coin = torch.rand(count, 1, 1, device=device)
        cut = kinds * torch.randint(context, (count, 1, 1), device=device)
        for threshold in CUT_THRESHOLDS:
            cut = cut + (coin > threshold)
        return kept & (torch.arange(context * kinds, device=device).view(context, kinds) < cut)

    def reconstruction_losses(self, batch: Windows) -> Metrics:
        """(x̂ − x)² for each kind, over visible and hidden tokens alike"""
        visible = self.draw_mask(len(batch.mask)) & batch.mask.bool().unsqueeze(-1)
        rates = self.reward_rates(batch)
        values, rebuilt = self.rebuild(batch.observations, rates, batch.actions, visible)
        return {
            f"{kind}_loss": ((guess - value).square().mean(-1) * batch.mask).sum()
            / batch.mask.sum()
            for kind, value, guess in zip(KINDS, values, rebuilt, strict=True)
        }

    def update(self, batch: Windows, phase: None) -> Metrics:
        losses = self.reconstruction_losses(batch)
        self.optimizer.minimize(torch.stack(list(losses.values())).sum())
        return losses

    def act(self, step: Step, memory: Memory) -> Tensor:
        context, count = self.config.context, len(step.observations)
        undecided = step.observations.new_zeros(count, self.info.action_size)
        for name, value in {"observations": step.observations, "actions": undecided}.items():
            earlier = [memory[name]] if name in memory else []
            memory[name] = torch.cat([*earlier, value.unsqueeze(1)], dim=1)[:, -context:]
        now = memory["actions"].shape[1] - 1
        observations, actions = (
            F.pad(memory[name], (0, 0, 0, context - 1 - now))
            for name in ("observations", "actions")
        )
        target = self.config.target_return
        rate = (self.info.return_top if target is None else target) / self.longest_episode
        # As in training: all up to the present action is shown, and nothing from it on.
        order = torch.arange(context * len(KINDS), device=actions.device).view(context, -1)
        visible = (order < order[now, -1]).expand(count, -1, -1)

        rates = rate.expand(count, context)
        if target is None and self.config.raise_target:
            unasked = visible & (order % len(KINDS) != KINDS.index("return"))
            expected = self.rebuild(observations, rates, actions, unasked)[1][1][:, now]
            rates = torch.maximum(rates, self.rate_mean + self.rate_std * expected)
        _, rebuilt = self.rebuild(observations, rates, actions, visible)
        memory["actions"][:, now] = rebuilt[-1][:, now].clamp(-1, 1)
        return memory["actions"][:, now].clone()

    search_space = {"context": (2, 4), "learning_rate": (1e-3, 3e-3)}
    presets = {
        "paper": Preset(
            Config(batch_size=2048), steps=140_000, domains={"unknown": {"raise_target": True}}
        ),
        "small": Preset(
            Config(
                batch_size=64,
                context=2,
                width=64,
                encoder_depth=1,
                heads=2,
                dropout=0.0,
                learning_rate=3e-3,
                warmup_steps=200,
            ),
            domains={"unknown": {"raise_target": True}},
        ),
    }


if __name__ == "__main__":
    offbench.main(MTM)
