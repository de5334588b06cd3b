"""RL via Supervised Learning: clone the data, telling the policy how well each episode went on.

A plain MLP reads the observation and the reward per step that was still to come. To act well,
ask it for a high one.

Emmons, Eysenbach, Kostrikov and Levine 2021, "RvS: What is Essential for Offline RL via Supervised
Learning?", arXiv 2112.10751. This is RvS-R.

Deviations:
- One target is scored, taken from the data's best episodes. The paper sweeps shares of an expert's.
- The outcome is divided by the data's largest, and the Gaussian has a tanh on its mean.
- RvS-G, which the paper uses on antmaze and kitchen, is left out: it needs the environment's goal.
- The paper trains for 2,000 epochs. `paper` is that on a million steps, whatever the data's size.
"""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step, Windows
from offbench.nn import Adam, GaussianActor, cosine_decay


@dataclass(frozen=True)
class Config(BaseConfig):
    target_return: float | None = None  # none takes it from the data's best episodes
    width: PositiveInt = 1024  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    dropout: Fraction = 0.0  # helps on small datasets
    learning_rate: PositiveFloat = 1e-3  # Adam's step size
    decay_learning_rate: bool = False  # along a cosine to zero; the paper keeps it constant


class RvS(offbench.Agent):
    config: Config
    outcome_scale: Tensor
    longest_episode: Tensor
    claims = {"conditioning": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size + 1, info.action_size, config.width, config.depth
        self.actor = GaussianActor(*sizes, dropout=config.dropout)
        largest = max(abs(info.return_min), abs(info.return_max)) or 1.0
        self.register_buffer("outcome_scale", torch.tensor(largest / info.longest_episode))
        # A buffer, so that datasets of every length share one compiled graph.
        self.register_buffer("longest_episode", torch.tensor(info.longest_episode))
        self.actor_optimizer = Adam(
            self.actor.parameters(),
            config.learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )

    def sample(self, data: Data) -> Windows:
        return data.windows(self.config.batch_size, 1)

    def actor_loss(self, batch: Windows) -> Tensor:
        """−log π(a | s, ω), where ω = return-to-go / (H − t). Ending early lowers ω."""
        outcomes = batch.returns_to_go / (self.longest_episode - batch.timesteps)
        inputs = torch.cat([batch.observations[:, 0], outcomes / self.outcome_scale], dim=-1)
        return -self.actor.log_prob(inputs, batch.actions[:, 0]).mean()

    def update(self, batch: Windows, phase: None) -> Metrics:
        actor_loss = self.actor_loss(batch)
        self.actor_optimizer.minimize(actor_loss)
        return {"actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        target = self.config.target_return
        outcome = (self.info.return_top if target is None else target) / self.longest_episode
        outcomes = (outcome / self.outcome_scale).expand(len(step.observations), 1)
        return self.actor.mode(torch.cat([step.observations, outcomes], dim=-1))

    search_space = {"width": (128, 256), "dropout": (0.0, 0.1)}
    presets = {
        "paper": Preset(Config(batch_size=16_384), steps=122_000),
        "small": Preset(Config(width=256, decay_learning_rate=True)),
    }


if __name__ == "__main__":
    offbench.main(RvS)
