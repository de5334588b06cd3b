"""Conservative Q-Learning for discrete actions: double DQN plus an exact conservative gap.

One network values every action, so the soft maximum needs no sampling and there is no actor.
`offbench train cql` comes here by itself when the actions are discrete.

Kumar, Zhou, Tucker and Levine 2020, "Conservative Q-Learning for Offline Reinforcement Learning",
arXiv 2006.04779.

Deviations:
- A scalar head on an MLP, with d3rlpy's defaults; the paper's Atari runs use quantile heads, and
  DQN's convolutions where this has the shared encoder.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

import offbench
from offbench.agent import (
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    PixelConfig,
    Preset,
    Step,
    TDConfig,
    Transitions,
)
from offbench.nn import Adam, Inputs, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig, PixelConfig):
    alpha: NonNegativeFloat = 1.0  # α, the weight of the conservative gap
    discount: Fraction = 0.99  # γ
    target_period: PositiveInt = 8000  # updates between copies to the target network
    width: PositiveInt = 256  # units in a hidden layer
    critic_depth: PositiveInt = 2  # hidden layers
    critic_learning_rate: PositiveFloat = 6.25e-5  # Adam's step size


class DiscreteCQL(offbench.Agent):
    config: Config
    action_types = ("discrete",)
    takes_images = True
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation = Inputs.observation(config, info)
        self.critic = mlp(observation, info.action_size, config.width, config.critic_depth)
        self.target_critic = frozen_copy(self.critic)
        self.critic_optimizer = Adam(self.critic.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def phase(self, step: int) -> bool:
        """Whether this update ends by copying the critic to its target."""
        return (step + 1) % self.config.target_period == 0

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·Q̄(s′, argmax Q(s′, ·))"""
        judged = self.critic(batch.next_observations)
        best = self.info.masked(judged, batch.next_observations).argmax(-1, keepdim=True)
        next_q = self.target_critic(batch.next_observations).gather(-1, best).squeeze(-1)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Huber(Q(s, a) − y) + α·(logsumexp Q(s, ·) − Q(s, a))"""
        values = self.critic(batch.observations)
        q = values.gather(-1, batch.actions.unsqueeze(-1)).squeeze(-1)
        gap = (values.logsumexp(-1) - q).mean()
        return F.huber_loss(q, self.target(batch)) + self.config.alpha * gap

    def update(self, batch: Transitions, phase: bool) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)
        if phase:
            polyak_update(self.target_critic, self.critic, rate=1.0)
        return {"critic_loss": critic_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.info.masked(self.critic(step.observations), step.observations).argmax(-1)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critic(observations).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    search_space = {"alpha": (0.1, 0.3, 1.0, 4.0)}
    presets = {
        "paper": Preset(
            Config(batch_size=32),
            steps=1_000_000,
        ),
        # Huber caps the TD gradient at 1, so with α = 1 the gap wins and this is nearly cloning.
        "small": Preset(
            Config(alpha=0.3, target_period=100, width=128, critic_learning_rate=1e-3),
        ),
    }


if __name__ == "__main__":
    offbench.main(DiscreteCQL)
