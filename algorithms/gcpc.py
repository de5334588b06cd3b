"""Goal-Conditioned Predictive Coding: sum up the past and the hoped-for future, then act on that.

A bidirectional transformer squeezes recent observations and a goal into a few slots, from which a
decoder must rebuild the past and predict the future. It is then frozen, and an MLP clones actions
from the observation, the goal and the slots. Without the slots, that MLP is RvS.

Zeng, Zhang, Wang and Sun 2023, "Goal-Conditioned Predictive Coding for Offline Reinforcement
Learning", arXiv 2307.03406.

Deviations:
- The goal is always the reward per step still to come, as on the paper's locomotion tasks. Its
  goals of states, for antmaze and kitchen, are left out.
- One target is scored, taken from the data's best episodes, and the final weights are scored. The
  paper takes the best of its last five checkpoints.
- Hidden observations are barred from attention, not removed. The lengths of the stages are ours.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step, Windows
from offbench.nn import Adam, Transformer, cosine_decay, mlp

HIDDEN_RATES = 5  # the past is hidden at a rate of 0, 0.2, ... or 0.8


@dataclass(frozen=True)
class Config(BaseConfig):
    target_return: float | None = None  # none takes it from the data's best episodes
    past: PositiveInt = 5  # observations that are read, the present one included
    future: PositiveInt = 20  # observations that are predicted
    slots: PositiveInt = 4  # tokens in the bottleneck
    coding_share: Annotated[float, Field(gt=0, lt=1)] = 0.2  # of the updates: they fit the slots
    width: PositiveInt = 256  # size of a token
    depth: PositiveInt = 2  # the encoder's blocks; the decoder has one
    heads: PositiveInt = 4  # attention heads
    dropout: Fraction = 0.1  # on tokens, attention weights and residual branches
    actor_width: PositiveInt = 1024  # units in a hidden layer of the policy
    coding_learning_rate: PositiveFloat = 1e-4  # for the encoder and the decoder
    actor_learning_rate: PositiveFloat = 1e-3  # for the policy
    decay_learning_rate: bool = False  # along a cosine in each stage; the paper keeps it constant

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")


class TrajNet(nn.Module):
    def __init__(self, config: Config, observation_size: int) -> None:
        super().__init__()
        width = config.width
        self.embed_observation = nn.Linear(observation_size, width)
        self.embed_goal = nn.Linear(1, width)
        self.slots, self.positions, self.masks = (
            nn.Parameter(0.2 * torch.randn(count, width))
            for count in (config.slots, config.past, config.past + config.future)
        )
        self.encoder, self.decoder = (
            Transformer(width, depth, config.heads, config.dropout, nn.GELU, causal=False)
            for depth in (config.depth, 1)
        )
        self.head = nn.Linear(width, observation_size)

    def encode(self, past: Tensor, visible: Tensor, goals: Tensor) -> Tensor:
        """The slots (batch, slot, width), from the visible part of the past."""
        count, observed = len(self.slots), self.embed_observation(past) + self.positions
        tokens = [self.slots.expand(len(past), -1, -1), self.embed_goal(goals)[:, None], observed]
        shown = torch.cat([visible.new_ones(len(past), count + 1), visible], 1)
        return self.encoder(torch.cat(tokens, 1), slice(count), shown)

    def decode(self, slots: Tensor) -> Tensor:
        """The past and the future, from the slots alone."""
        tokens = torch.cat([slots, self.masks.expand(len(slots), -1, -1)], 1)
        return self.head(self.decoder(tokens, slice(len(self.slots), None)))


class GCPC(offbench.Agent):
    config: Config
    goal_scale: Tensor
    longest_episode: Tensor
    claims = {"conditioning": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        width = config.actor_width
        self.trajnet = TrajNet(config, info.observation_size)
        self.project_present = nn.Linear(info.observation_size + 1, width)
        self.project_slots = nn.Linear(config.slots * config.width, width)
        self.actor = mlp(2 * width, info.action_size, width, 1)
        largest = max(abs(info.return_min), abs(info.return_max)) or 1.0
        self.register_buffer("goal_scale", torch.tensor(largest / info.longest_episode))
        self.register_buffer("longest_episode", torch.tensor(info.longest_episode))
        self.coding_updates = round(config.coding_share * info.steps)
        first, second = (
            cosine_decay(max(length, 1)) if config.decay_learning_rate else None
            for length in (self.coding_updates, info.steps - self.coding_updates)
        )
        acting = nn.ModuleList([self.project_present, self.project_slots, self.actor])
        self.coding_optimizer = Adam(
            self.trajnet.parameters(), config.coding_learning_rate, schedule=first
        )
        self.actor_optimizer = Adam(
            acting.parameters(), config.actor_learning_rate, schedule=second
        )

    def sample(self, data: Data) -> Windows:
        config = self.config
        return data.windows(config.batch_size, config.past + config.future, history=config.past - 1)

    def phase(self, step: int) -> str:
        return "coding" if step < self.coding_updates else "policy"

    def goals(self, batch: Windows) -> Tensor:
        """g = return-to-go / (H − t), at the present step"""
        now = slice(self.config.past - 1, self.config.past)
        rates = batch.returns_to_go[:, now] / (self.longest_episode - batch.timesteps[:, now])
        return rates / self.goal_scale

    def coding_loss(self, batch: Windows) -> Tensor:
        """(ŝ − s)², over the past and the future"""
        past, real = batch.observations[:, : self.config.past], batch.mask[:, : self.config.past]
        rates = (torch.rand_like(real[:, :1]) * HIDDEN_RATES).floor() / HIDDEN_RATES
        visible = (torch.rand_like(real) >= rates) & (real > 0)
        rebuilt = self.trajnet.decode(self.trajnet.encode(past, visible, self.goals(batch)))
        errors = (rebuilt - batch.observations).square().mean(-1)
        return (errors * batch.mask).sum() / batch.mask.sum()

    def policy(self, past: Tensor, real: Tensor, goals: Tensor) -> Tensor:
        with torch.no_grad():
            slots = self.trajnet.encode(past, real, goals).flatten(1)
        present = self.project_present(torch.cat([past[:, -1], goals], -1))
        return torch.tanh(self.actor(F.relu(torch.cat([present, self.project_slots(slots)], -1))))

    def actor_loss(self, batch: Windows) -> Tensor:
        """(π(s, g, slots) − a)²"""
        past = self.config.past
        guesses = self.policy(
            batch.observations[:, :past], batch.mask[:, :past] > 0, self.goals(batch)
        )
        return F.mse_loss(guesses, batch.actions[:, past - 1])

    def update(self, batch: Windows, phase: str) -> Metrics:
        if phase == "coding":
            self.coding_optimizer.minimize(coding_loss := self.coding_loss(batch))
            return {"coding_loss": coding_loss}
        self.actor_optimizer.minimize(actor_loss := self.actor_loss(batch))
        return {"actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        present, target = step.observations.unsqueeze(1), self.config.target_return
        earlier = memory.get("past", torch.zeros_like(present).repeat(1, self.config.past, 1))
        memory["past"] = torch.cat([earlier[:, 1:], present], 1)
        ages = torch.arange(self.config.past - 1, -1, -1, device=present.device)
        rate = (self.info.return_top if target is None else target) / self.longest_episode
        goals = (rate / self.goal_scale).expand(len(present), 1)
        return self.policy(memory["past"], ages <= step.timesteps.unsqueeze(-1), goals)

    search_space = {"past": (2, 5), "future": (4, 12)}
    presets = {
        "paper": Preset(Config(batch_size=1024), steps=100_000),
        "small": Preset(
            Config(
                batch_size=128,
                past=2,
                future=4,
                slots=2,
                width=32,
                depth=1,
                heads=2,
                dropout=0.0,
                actor_width=192,
                coding_learning_rate=3e-3,
                decay_learning_rate=True,
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(GCPC)
