"""Action Chunking with Transformers: clone chunks of actions with a conditional VAE.

An encoder reads the logged chunk into a style z, which soaks up what the state does not explain.
The policy gives a whole chunk from the state and z, and acts with z at 0. Rewards are ignored.

Zhao, Kumar, Levine and Finn 2023, "Learning Fine-Grained Bimanual Manipulation with Low-Cost
Hardware", arXiv 2304.13705.

Deviations:
- The decoder is one block, since the authors read only their first. Its queries attend to each
  other and to the encoder's tokens in one attention, not two. Blocks are GPT-2's.
- Images get the shared encoder and make one token, where the authors have a ResNet's map.
- The policy is given z with or without images, and actions are scaled by their bounds.
- `paper` has a fixed length, and is scored at its end. The learning rate follows a cosine.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import Data, Fraction, Info, Memory, Metrics, PixelConfig, Preset, Step
from offbench.nn import Adam, Inputs, Transformer, cosine_decay, encoder_for, play_chunks


@dataclass(frozen=True)
class Config(PixelConfig):
    chunk: PositiveInt = 100  # k, actions in a plan
    played: PositiveInt = 100  # of those, played before the next plan
    ensembling: NonNegativeFloat | None = None  # m: plan at every step, and average by exp(−m·i)
    kl_weight: NonNegativeFloat = 10.0  # β
    style_size: PositiveInt = 32  # of z
    width: PositiveInt = 512  # of a token
    depth: PositiveInt = 4  # blocks in each of the two encoders
    heads: PositiveInt = 8  # of attention
    dropout: Fraction = 0.1  # on tokens, attention and residuals
    learning_rate: PositiveFloat = 1e-5  # follows a cosine to zero
    warmup_steps: NonNegativeInt = 0  # the rate rises linearly over these
    weight_decay: NonNegativeFloat = 1e-4  # AdamW's

    def __post_init__(self) -> None:
        if self.played > self.chunk:
            raise ValueError("no more actions can be played than a chunk has")


class ACT(offbench.Agent):
    config: Config
    takes_images = imitates = True
    claims = {"stitching": False}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        width = config.width

        def blocks(depth: int) -> Transformer:
            return Transformer(width, depth, config.heads, config.dropout, causal=False)

        self.encoder, features = encoder_for(Inputs.observation(config, info))
        self.embed_state = nn.Linear(features, width)
        self.embed_action = nn.Linear(info.action_size, width)
        self.embed_style = nn.Linear(config.style_size, width)
        self.places = nn.Parameter(0.1 * torch.randn(config.chunk + 2, width))
        self.queries = nn.Parameter(0.1 * torch.randn(config.chunk, width))
        self.style_encoder, self.state_encoder = blocks(config.depth), blocks(config.depth)
        self.decoder = blocks(1)
        self.style_head = nn.Linear(width, 2 * config.style_size)
        self.action_head = nn.Linear(width, info.action_size)
        self.optimizer = Adam(
            self.parameters(),
            config.learning_rate,
            weight_decay=config.weight_decay,
            schedule=cosine_decay(info.steps, config.warmup_steps),
        )

    def sample(self, data: Data) -> tuple[Tensor, Tensor, Tensor]:
        rows = data.rows(self.config.batch_size)
        steps, logged = rows.window(self.config.chunk)
        return data.gather("observations", rows), data.gather("actions", steps), logged

    def see(self, observations: Tensor) -> Tensor:
        features = self.encoder(observations) if self.encoder else observations
        return self.embed_state(features).unsqueeze(1)

    def style(self, state: Tensor, chunks: Tensor, logged: Tensor) -> tuple[Tensor, ...]:
        """The mean and the log variance of q(z | s, A), read at a summary token"""
        tokens = F.pad(torch.cat([state, self.embed_action(chunks)], 1), (0, 0, 1, 0))
        visible = F.pad(logged, (2, 0), value=True)
        summary = self.style_encoder(tokens + self.places, slice(0, 1), visible)
        return self.style_head(summary[:, 0]).chunk(2, -1)

    def decode(self, state: Tensor, styles: Tensor) -> Tensor:
        """π(s, z), of shape (batch, k, action)"""
        encoded = self.state_encoder(torch.cat([self.embed_style(styles).unsqueeze(1), state], 1))
        tokens = torch.cat([encoded, self.queries.expand(len(state), -1, -1)], 1)
        return self.action_head(self.decoder(tokens, slice(2, None)))

    def update(self, batch: tuple[Tensor, Tensor, Tensor], phase: None) -> Metrics:
        """|π(s, z) − A| + β·KL(q(z | s, A) ‖ N(0, I))"""
        observations, chunks, logged = batch
        mean, log_variance = self.style(state := self.see(observations), chunks, logged)
        styles = mean + torch.exp(log_variance / 2) * torch.randn_like(mean)
        l1_loss = (logged.unsqueeze(-1) * (self.decode(state, styles) - chunks).abs()).mean()
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum(-1).mean() / 2
        self.optimizer.minimize(l1_loss + self.config.kl_weight * kl)
        return {"l1_loss": l1_loss, "kl": kl}

    def plan(self, observations: Tensor) -> Tensor:
        styles = observations.new_zeros(len(observations), self.config.style_size)
        return self.decode(self.see(observations), styles).clamp(-1, 1)

    def act(self, step: Step, memory: Memory) -> Tensor:
        played, decay = self.config.played, self.config.ensembling
        if decay is None:
            return play_chunks(lambda s: self.plan(s)[:, :played].flatten(1), played, step, memory)
        # For each coming step: its plans' weighted sum, their weights' sum, and their count.
        plan = F.pad(self.plan(step.observations), (0, 1), value=1)
        sums = memory.get("sums", F.pad(torch.zeros_like(plan), (0, 1)))
        sums = sums + F.pad(torch.exp(-decay * sums[..., -1:]) * plan, (0, 1), value=1)
        memory["sums"] = F.pad(sums[:, 1:], (0, 0, 0, 1))
        return sums[:, 0, :-2] / sums[:, 0, -2:-1]

    search_space = {"played": (1, 4), "kl_weight": (1.0, 10.0)}
    presets = {
        "paper": Preset(Config(batch_size=8), steps=100_000, images={"*": {"encoder": "impala"}}),
        "small": Preset(
            Config(
                batch_size=64,
                chunk=4,
                played=1,
                style_size=4,
                width=48,
                depth=1,
                heads=2,
                dropout=0.0,
                learning_rate=3e-3,
                warmup_steps=100,
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(ACT)
