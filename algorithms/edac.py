"""EDAC: soft actor-critic that trusts only the lowest of many critics, and keeps them diverse.

Critics disagree about unlogged actions, so their minimum is pessimistic just there. A penalty on
the likeness of their action gradients gets that disagreement from fewer critics. With `eta` at 0
this is SAC-N, which needs more of them.

An, Moon, Kim and Song 2021, "Uncertainty-Based Offline Reinforcement Learning with Diversified
Q-Ensemble", arXiv 2110.01548.

`paper` follows CORL, which leaves out the authors' changes for pen.

Deviations:
- The entropy weight steps after the actor, not before it.
- The tanh's correction to log π is exact, where CORL adds 1e-6 inside the logarithm.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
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
    SoftActor,
    frozen_copy,
    mlp,
    polyak_update,
    start_near_zero,
)


@dataclass(frozen=True)
class Config(TDConfig):
    critics: Annotated[int, Field(ge=2)] = 10  # N, the size of the ensemble
    eta: NonNegativeFloat = 1.0  # η, the weight of the diversity loss; 0 is SAC-N
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    first_bound: PositiveFloat | None = None  # the critics' first weights start within ± this
    actor_learning_rate: PositiveFloat = 3e-4  # for the entropy weight too
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size


class EDAC(SoftActor, offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation_size, action_size = info.observation_size, info.action_size
        sizes = config.width, config.depth
        self.actor = start_near_zero(mlp(observation_size, 2 * action_size, *sizes), 1e-3)
        critics = Critics(observation_size, action_size, *sizes, members=config.critics)
        if config.first_bound:
            nn.init.uniform_(next(critics.parameters()), -config.first_bound, config.first_bound)
        self.critics = start_near_zero(critics, 3e-3)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), config.actor_learning_rate)
        self.add_entropy_weight(config.actor_learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def actor_loss(self, batch: Transitions, actions: Tensor, log_prob: Tensor) -> Tensor:
        """α·log π(ã|s) − minᵢ Qᵢ(s, ã)"""
        q = self.q_value(batch.observations, actions)
        return (self.entropy_weight() * log_prob - q).mean()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·[minᵢ Q̄ᵢ(s′, a′) − α·log π(a′|s′)]"""
        next_actions, log_prob = self.policy(batch.next_observations).sample()
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0)
        next_value = next_q - self.entropy_weight() * log_prob
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def diversity_loss(self, q: Tensor, actions: Tensor) -> Tensor:
        """Σ over i ≠ j of ⟨gᵢ, gⱼ⟩ / (N − 1), where gᵢ is ∇ₐQᵢ(s, a) at unit length"""
        (slopes,) = torch.autograd.grad(q.sum(), actions, create_graph=True)
        units = slopes / (slopes.norm(dim=-1, keepdim=True) + 1e-10)
        pairs = units.sum(0).square() - units.square().sum(0)
        return pairs.sum(-1).mean() / (self.config.critics - 1)

    def update(self, batch: Transitions, phase: None) -> Metrics:
        actions, log_prob = self.policy(batch.observations).sample()
        actor_loss = self.actor_loss(batch, actions, log_prob)
        self.actor_optimizer.minimize(actor_loss)
        self.entropy_optimizer.minimize(self.entropy_loss(log_prob))

        # Each critic gets its own copy of the action, so that each has its own gradient.
        copies = batch.actions.repeat(self.config.critics, 1, 1).requires_grad_()
        q = self.critics.each(batch.observations, copies)
        critic_loss = (q - self.target(batch)).square().sum(0).mean()
        diversity_loss = self.diversity_loss(q, copies) if self.config.eta else q.new_zeros(())
        self.critic_optimizer.minimize(critic_loss + self.config.eta * diversity_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {
            "critic_loss": critic_loss,
            "diversity_loss": diversity_loss,
            "actor_loss": actor_loss,
            "q": q.mean(),
            "entropy": -log_prob.mean(),
        }

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.policy(step.observations).sample()[0]

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"critics": (10, 30), "eta": (1.0, 100.0)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False, first_bound=1 / 16),
            steps=3_000_000,
            domains={
                "maze": {"eta": 0.1},
                "adroit": {"critics": 50, "eta": 200.0},
            },
            tasks={"hopper": {"critics": 50}, "pen": {"critics": 20, "eta": 10.0}},
            datasets={
                "halfcheetah-medium-expert-v2": {"eta": 5.0},
                "walker2d-medium-expert-v2": {"eta": 5.0},
                "pen-human-v1": {"eta": 1000.0},
            },
        ),
        "small": Preset(
            Config(
                batch_size=128,
                eta=100.0,  # in a short run the TD errors stay large, and would drown η = 1
                target_rate=0.01,
                width=64,
                depth=2,
                actor_learning_rate=1e-3,
                critic_learning_rate=2e-3,
            ),
        ),
    }


if __name__ == "__main__":
    offbench.main(EDAC)
