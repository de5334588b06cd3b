"""Advantage-Weighted Actor-Critic: clone the logged actions that beat the policy's own.

The critics value the current policy. The actor is fitted to the data by likelihood, with each
action weighted by its exponentiated advantage, so it never leaves the data's support.

Nair, Gupta, Dalal and Levine 2020, "Accelerating Online Reinforcement Learning with Offline
Datasets", arXiv 2006.09359.

`paper` follows CORL.

Deviations:
- The cap on the weights is CORL's; the paper has none.
- The mean is clipped to the bounds before it is played.
"""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import (
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Preset,
    Step,
    TDConfig,
    Transitions,
)
from offbench.nn import Adam, Critics, GaussianActor, cosine_decay, frozen_copy, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    temperature: PositiveFloat = 0.3333  # λ, which divides the advantage: large is plain cloning
    max_weight: PositiveFloat = 100.0  # cap on exp(advantage / λ)
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    squash: bool = True  # a tanh on the Gaussian's mean; `paper` has none
    min_log_std: float = -5.0  # floor on the Gaussian's spread; `paper` has -20
    actor_learning_rate: PositiveFloat = 3e-4  # Adam's step size
    decay_learning_rate: bool = False  # the actor's, along a cosine; the paper keeps it constant
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size


class AWAC(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.actor = GaussianActor(*sizes, squash=config.squash, min_log_std=config.min_log_std)
        self.critics = Critics(*sizes)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(
            self.actor.parameters(),
            config.actor_learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·min Q̄(s′, a′), with a′ ~ π(·|s′)"""
        next_actions = self.actor.sample(batch.next_observations)
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    @torch.no_grad()
    def advantage(self, batch: Transitions) -> Tensor:
        """A = min Q(s, a) − min Q(s, ã), with ã ~ π(·|s)"""
        actions = torch.stack([batch.actions, self.actor.sample(batch.observations)])
        logged, own = self.q_value(batch.observations, actions)
        return logged - own

    def actor_loss(self, batch: Transitions) -> Tensor:
        """−min(exp(A / λ), cap)·log π(a|s)"""
        weight = torch.exp(self.advantage(batch) / self.config.temperature)
        log_prob = self.actor.log_prob(batch.observations, batch.actions)
        return -(weight.clamp(max=self.config.max_weight) * log_prob).mean()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)

        actor_loss = self.actor_loss(batch)
        self.actor_optimizer.minimize(actor_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.mode(step.observations)

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.sample(step.observations)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"temperature": (0.03, 0.1, 0.3333, 1.0)}
    presets = {
        "paper": Preset(
            Config(squash=False, min_log_std=-20.0),
            steps=1_000_000,
            domains={
                "maze": {"temperature": 0.1},
                "adroit": {"temperature": 0.1},
                "antmaze": {"temperature": 0.1, "reward_shift": -1.0},
            },
        ),
        "small": Preset(
            Config(
                target_rate=0.01,
                width=128,
                depth=2,
                actor_learning_rate=1e-3,
                decay_learning_rate=True,
                critic_learning_rate=1e-3,
            ),
            domains={"maze": {"temperature": 0.1}},
        ),
    }


if __name__ == "__main__":
    offbench.main(AWAC)
