"""Extreme Q-Learning: IQL, with V fitted to a soft maximum of Q over the logged actions.

Gumbel regression has log E[exp(Q / T)]·T as its optimum, so it needs no sampled actions. f-DVL
replaces its exponential with a milder function; `value_loss` chooses among the three.

Garg, Hejna, Geist and Ermon 2023, "Extreme Q-Learning: MaxEnt RL without Entropy",
arXiv 2301.02328. Sikchi, Zheng, Zhang and Niekum 2023, "Dual RL: Unification and New Methods for
Reinforcement and Imitation Learning", arXiv 2302.08560.

Deviations:
- `paper` has the authors' one temperature for each domain, not those tuned for each dataset.
  Mazes, which they lack, get locomotion's.
- As in iql.py: all losses use V from before this update, and observations are standardised.
- The actor's learning rate decays on antmaze too.
"""

from dataclasses import dataclass
from typing import Literal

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
    Preset,
    Step,
    TDConfig,
    Transitions,
)
from offbench.nn import Adam, Critics, GaussianActor, cosine_decay, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    value_loss: Literal["gumbel", "chi_square", "total_variation"] = "gumbel"  # XQL's, or f-DVL's
    temperature: PositiveFloat = 2.0  # T, for gumbel: lower is nearer the maximum
    max_exponent: PositiveFloat = 7.0  # for gumbel: rows with u / T above this give no gradient
    optimism: Fraction = 0.8  # λ, for f-DVL's losses: higher is nearer the maximum
    beta: NonNegativeFloat = 3.0  # β, the actor's inverse temperature: 0 is plain cloning
    max_weight: PositiveFloat = 100.0  # cap on exp(β·advantage)
    huber_threshold: PositiveFloat = 20.0  # the critics' errors count linearly beyond this
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    actor_learning_rate: PositiveFloat = 3e-4  # follows a cosine to zero
    critic_learning_rate: PositiveFloat = 3e-4  # for Q and V


class XQL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.actor = GaussianActor(*sizes)
        self.critics = Critics(*sizes)
        self.target_critics = frozen_copy(self.critics)
        self.value = mlp(info.observation_size, 1, config.width, config.depth, norm="before")
        self.actor_optimizer = Adam(
            self.actor.parameters(), config.actor_learning_rate, schedule=cosine_decay(info.steps)
        )
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)
        self.value_optimizer = Adam(self.value.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def advantage(self, batch: Transitions) -> Tensor:
        """u = min Q̄(s, a) − V(s)"""
        q = self.target_critics(batch.observations, batch.actions).amin(0)
        return q - self.value(batch.observations).squeeze(-1)

    def gumbel_loss(self, advantage: Tensor) -> Tensor:
        """exp(z) − z − 1 with z = u / T, all divided by the batch's largest exp(z)"""
        z = (advantage / self.config.temperature).clamp(max=self.config.max_exponent)
        largest = z.max().clamp(min=-1).detach()
        return (torch.exp(z - largest) - (z + 1) * torch.exp(-largest)).mean()

    def dual_loss(self, advantage: Tensor) -> Tensor:
        """λ·max(f(u), 0) − (1 − λ)·u, where f(u) is u + u²/4 for χ² and u for total variation"""
        conjugate = advantage
        if self.config.value_loss == "chi_square":
            conjugate = advantage + advantage.square() / 4
        optimism = self.config.optimism
        return (optimism * conjugate.relu() - (1 - optimism) * advantage).mean()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·V(s′)"""
        next_value = self.value(batch.next_observations).squeeze(-1)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ Huber(Qᵢ(s, a) − y)"""
        q = self.critics(batch.observations, batch.actions)
        target = self.target(batch).expand_as(q)
        return len(q) * F.huber_loss(q, target, delta=self.config.huber_threshold)

    def actor_loss(self, batch: Transitions, advantage: Tensor) -> Tensor:
        """−min(exp(β·u), cap)·log π(a|s)"""
        weight = torch.exp(self.config.beta * advantage.detach()).clamp(max=self.config.max_weight)
        return -(weight * self.actor.log_prob(batch.observations, batch.actions)).mean()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)

        advantage = self.advantage(batch)
        gumbel = self.config.value_loss == "gumbel"
        value_loss = self.gumbel_loss(advantage) if gumbel else self.dual_loss(advantage)
        self.value_optimizer.minimize(value_loss)

        actor_loss = self.actor_loss(batch, advantage)
        self.actor_optimizer.minimize(actor_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.mode(step.observations)

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.sample(step.observations)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"temperature": (0.5, 2.0), "beta": (3.0, 10.0)}
    presets = {
        "paper": Preset(
            Config(),
            steps=1_000_000,
            domains={
                "locomotion": {"reward_normalization": "range"},
                "antmaze": {"temperature": 0.6, "beta": 10.0, "reward_shift": -1.0},
                "adroit": {"temperature": 5.0},
                "kitchen": {"temperature": 5.0},
            },
        ),
        "small": Preset(
            Config(
                width=128, actor_learning_rate=1e-3, critic_learning_rate=1e-3, target_rate=0.01
            ),
            domains={
                "locomotion": {"reward_normalization": "range"},
                "maze": {"beta": 10.0},
            },
        ),
    }


if __name__ == "__main__":
    offbench.main(XQL)
