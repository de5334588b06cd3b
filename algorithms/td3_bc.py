"""TD3+BC: an online actor-critic, plus one term that keeps the actor near the logged actions.

The Q term is divided by the size of Q, so that one weight serves rewards of any scale.

Fujimoto and Gu 2021, "A Minimalist Approach to Offline Reinforcement Learning", arXiv 2106.06860.

Deviations:
- Antmaze rewards are lowered by 1, as in CORL.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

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
from offbench.nn import Adam, Critics, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    alpha: NonNegativeFloat = 2.5  # α, the weight of the Q term against cloning
    target_noise: NonNegativeFloat = 0.2  # standard deviation of the noise on the next action
    max_target_noise: NonNegativeFloat = 0.5  # that noise is clipped to this
    actor_period: PositiveInt = 2  # critic updates for each move of the actor and the targets
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target networks
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    actor_learning_rate: PositiveFloat = 3e-4  # Adam's step size
    critic_learning_rate: PositiveFloat = 3e-4  # likewise


class TD3BC(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.actor = mlp(*sizes).append(nn.Tanh())
        self.target_actor = frozen_copy(self.actor)
        self.critics = Critics(*sizes)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), config.actor_learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def phase(self, step: int) -> bool:
        """Whether the actor and the targets move in this update."""
        return (step + 1) % self.config.actor_period == 0

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·min Q̄(s′, π̄(s′) + ε)"""
        limit = self.config.max_target_noise
        noise = (self.config.target_noise * torch.randn_like(batch.actions)).clamp(-limit, limit)
        next_actions = (self.target_actor(batch.next_observations) + noise).clamp(-1, 1)
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def actor_loss(self, batch: Transitions) -> Tensor:
        """−λ·Q₁(s, π(s)) + (π(s) − a)², with λ = α / mean |Q₁|"""
        actions = self.actor(batch.observations)
        q = self.critics.first(batch.observations, actions)
        weight = self.config.alpha / q.abs().mean().detach()
        return -weight * q.mean() + F.mse_loss(actions, batch.actions)

    def update(self, batch: Transitions, phase: bool) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)
        if not phase:
            return {"critic_loss": critic_loss}

        actor_loss = self.actor_loss(batch)
        self.actor_optimizer.minimize(actor_loss)

        polyak_update(self.target_actor, self.actor, self.config.target_rate)
        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor(step.observations)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"alpha": (1.0, 2.5, 10.0, 40.0)}
    presets = {
        "paper": Preset(
            Config(),
            steps=1_000_000,
            domains={"antmaze": {"reward_shift": -1.0}},
        ),
        "small": Preset(
            Config(
                width=128, actor_learning_rate=1e-3, critic_learning_rate=1e-3, target_rate=0.02
            ),
        ),
    }


if __name__ == "__main__":
    offbench.main(TD3BC)
