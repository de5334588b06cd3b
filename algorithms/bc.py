"""Behaviour cloning: regress the logged action on the observation, and ignore the rewards.

With `top_fraction` below 1 it clones only the episodes with the highest returns: the "percentile
BC" baseline of Chen et al. 2021, "Decision Transformer", arXiv 2106.01345.

Deviations:
- The fraction counts episodes; the Decision Transformer code counts steps. CORL counts episodes
  too, but ignores timeouts and cuts at 1,000 rows: on mazes and Adroit, that is another method.
- Observations are standardised by the whole dataset, not by the episodes kept.
- Discrete actions are learned by cross-entropy, and the likeliest is played.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

import offbench
from offbench.agent import (
    OGBENCH_PIXELS,
    Data,
    Info,
    Memory,
    Metrics,
    Pairs,
    PixelConfig,
    Preset,
    Step,
)
from offbench.nn import Adam, Inputs, mlp


@dataclass(frozen=True)
class Config(PixelConfig):
    top_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0  # share of episodes kept, best first
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # Adam's step size


class BC(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_images = imitates = True
    claims = {"stitching": False, "two_modes": False}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation = Inputs.observation(config, info)
        self.actor = mlp(observation, info.action_size, config.width, config.depth)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)

    def sample(self, data: Data) -> Pairs:
        return data.pairs(self.config.batch_size, self.config.top_fraction)

    def actor_loss(self, batch: Pairs) -> Tensor:
        """(π(s) − a)²"""
        output = self.actor(batch.observations)
        if self.info.discrete:
            return F.cross_entropy(output, batch.actions)
        return F.mse_loss(torch.tanh(output), batch.actions)

    def update(self, batch: Pairs, phase: None) -> Metrics:
        actor_loss = self.actor_loss(batch)
        self.actor_optimizer.minimize(actor_loss)
        return {"actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        output = self.actor(step.observations)
        if self.info.discrete:
            return self.info.masked(output, step.observations).argmax(-1)
        return torch.tanh(output)

    search_space = {"learning_rate": (3e-4, 1e-3, 3e-3, 1e-2)}
    presets = {
        "paper": Preset(Config(), steps=1_000_000, images=OGBENCH_PIXELS),
        "small": Preset(Config(width=128, learning_rate=1e-3)),
    }


if __name__ == "__main__":
    offbench.main(BC)
