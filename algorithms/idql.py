"""Implicit Diffusion Q-Learning: sample what the data would do, and let IQL's critics choose.

The diffusion model only clones, and the critics never see its samples in training. They meet when
acting, so the number of candidates can change without training again.

Hansen-Estruch, Kostrikov, Janner, Kuba and Levine 2023, "IDQL: Implicit Q-Learning as an
Actor-Critic Method with Diffusion Policies", arXiv 2304.10573.

Deviations:
- One number of candidates is scored; the authors try three. No data is held out.
- As in iql.py: both losses use V from before this update, and observations are standardised.
- The authors give no settings for maze2d or adroit, which get locomotion's with raw rewards.
"""

import math
from dataclasses import dataclass

import torch
from einops import rearrange, repeat
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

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
from offbench.nn import (
    Adam,
    Critics,
    NoiseSchedule,
    ResidualMLP,
    cosine_decay,
    frozen_copy,
    mlp,
    polyak_update,
    vp_betas,
)


@dataclass(frozen=True)
class Config(TDConfig):
    expectile: Fraction = 0.7  # τ: 0.5 values the logged policy, near 1 its best actions
    candidates: PositiveInt = 64  # N, actions drawn when acting
    greedy: bool = True  # play the best candidate; else draw one from IQL's implicit policy
    diffusion_steps: PositiveInt = 5  # T, the levels of noise
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    average_rate: Fraction = 0.001  # Polyak rate of the averaged actor
    width: PositiveInt = 256  # units in a hidden layer of Q and V
    depth: PositiveInt = 2  # their hidden layers
    actor_width: PositiveInt = 256  # of the denoiser's residual stream
    actor_depth: PositiveInt = 3  # its residual blocks
    actor_dropout: Fraction = 0.1  # at the start of each block
    embedding: PositiveInt = 64  # learned frequencies that encode the noise level
    actor_learning_rate: PositiveFloat = 3e-4  # follows a cosine to zero
    critic_learning_rate: PositiveFloat = 3e-4  # for Q and V


class Actor(nn.Module):
    """ε(aᵗ, s, t), and the actions that it denoises its way to."""

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        self.action_size, size = info.action_size, 4 * config.embedding
        self.schedule = NoiseSchedule(vp_betas(config.diffusion_steps))
        self.frequencies = nn.Parameter(0.2 * torch.randn(config.embedding))
        self.embed_level = mlp(2 * config.embedding, size, size, 1, nn.SiLU)
        sizes = config.actor_width, config.actor_depth, config.actor_dropout
        self.network = ResidualMLP(info.action_size, size + info.observation_size, *sizes)

    def forward(self, noisy: Tensor, levels: Tensor, observations: Tensor) -> Tensor:
        angles = 2 * math.pi * levels.unsqueeze(-1) * self.frequencies
        level = self.embed_level(torch.cat([angles.cos(), angles.sin()], dim=-1))
        return self.network(noisy, torch.cat([level.expand(len(noisy), -1), observations], dim=-1))

    def sample(self, observations: Tensor, count: int) -> Tensor:
        """Actions of shape (count, batch, action)."""
        repeated = repeat(observations, "b d -> (n b) d", n=count)
        actions = self.schedule.sample(
            lambda noisy, levels: self(noisy, levels, repeated), (len(repeated), self.action_size)
        )
        return rearrange(actions, "(n b) d -> n b d", n=count)


class IDQL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.actor = Actor(config, info)
        self.averaged_actor = frozen_copy(self.actor)
        self.critics = Critics(info.observation_size, info.action_size, config.width, config.depth)
        self.target_critics = frozen_copy(self.critics)
        self.value = mlp(info.observation_size, 1, config.width, config.depth, norm="before")
        self.actor_optimizer = Adam(
            self.actor.parameters(), config.actor_learning_rate, schedule=cosine_decay(info.steps)
        )
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)
        self.value_optimizer = Adam(self.value.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def advantage(self, observations: Tensor, actions: Tensor) -> Tensor:
        """u = min Q̄(s, a) − V(s)"""
        q = self.target_critics(observations, actions).amin(0)
        return q - self.value(observations).squeeze(-1)

    def expectile_weight(self, advantage: Tensor) -> Tensor:
        """|τ − 1[u < 0]|"""
        return (self.config.expectile - (advantage < 0).float()).abs()

    def value_loss(self, batch: Transitions) -> Tensor:
        """|τ − 1[u < 0]|·u²"""
        advantage = self.advantage(batch.observations, batch.actions)
        return (self.expectile_weight(advantage) * advantage.square()).mean()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·V(s′)"""
        next_value = self.value(batch.next_observations).squeeze(-1)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def diffusion_loss(self, batch: Transitions) -> Tensor:
        """‖ε − ε(√ᾱₜ·a + √(1 − ᾱₜ)·ε, s, t)‖²"""
        noisy, levels, noise = self.actor.schedule.corrupt(batch.actions)
        return (self.actor(noisy, levels, batch.observations) - noise).square().sum(-1).mean()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)

        value_loss = self.value_loss(batch)
        self.value_optimizer.minimize(value_loss)

        diffusion_loss = self.diffusion_loss(batch)
        self.actor_optimizer.minimize(diffusion_loss)

        polyak_update(self.averaged_actor, self.actor, self.config.average_rate)
        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {
            "value_loss": value_loss,
            "critic_loss": critic_loss,
            "diffusion_loss": diffusion_loss,
        }

    def act(self, step: Step, memory: Memory) -> Tensor:
        candidates = self.averaged_actor.sample(step.observations, self.config.candidates)
        merit = self.advantage(step.observations, candidates)
        if not self.config.greedy:
            # The largest of w / Exp(1) is a draw in proportion to w.
            merit = self.expectile_weight(merit) / torch.empty_like(merit).exponential_()
        return candidates[merit.argmax(0), torch.arange(merit.shape[1], device=merit.device)]

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"expectile": (0.7, 0.9), "candidates": (8, 32)}
    presets = {
        "paper": Preset(
            Config(batch_size=512),
            steps=3_000_000,
            domains={
                "locomotion": {"reward_normalization": "range"},
                "antmaze": {"expectile": 0.9, "reward_shift": -1.0},
            },
        ),
        "small": Preset(
            Config(
                candidates=32,
                target_rate=0.01,
                average_rate=0.01,
                width=128,
                actor_width=64,
                actor_depth=2,
                actor_dropout=0.0,
                embedding=4,
                actor_learning_rate=3e-3,
                critic_learning_rate=1e-3,
            ),
            domains={
                "locomotion": {"reward_normalization": "range"},
                "maze": {"expectile": 0.8},
            },
            # Between two equally good modes, the best candidate is always from the same one.
            checks={"two_modes": {"greedy": False}},
        ),
    }


if __name__ == "__main__":
    offbench.main(IDQL)
