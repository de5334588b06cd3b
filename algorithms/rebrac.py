"""ReBRAC: TD3+BC with a second cloning penalty inside the target, and normalised, deeper critics.

The actor pays for straying from the logged action, and the value of a state pays for the straying
that would follow it.

Tarasov, Kurenkov, Nikulin and Kolesnikov 2023, "Revisiting the Minimalist Approach to Offline
Reinforcement Learning", arXiv 2305.09836.

`paper` follows CORL.

Deviations:
- The actor moves on the second update of each pair, not the first, and its target does not lag.
- The last step of an episode has no next action, so its target has no penalty.
- The paper tunes both penalties for each dataset. Those that it lacks get hopper-medium's.
- On OGBench's single tasks, `paper` is FQL's baseline (arXiv 2502.02538), with its penalties for
  cube, scene and puzzle-3x3; the others get 0.01. The weights start as in ReBRAC's own code.
"""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import offbench
from offbench.agent import (
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Preset,
    Sarsa,
    Step,
    TDConfig,
    single_tasks,
)
from offbench.nn import ACTIVATIONS, Adam, Critics, frozen_copy, mlp, polyak_update, start_near_zero


@dataclass(frozen=True)
class Config(TDConfig):
    actor_beta: NonNegativeFloat = 0.01  # β₁, the weight of cloning in the actor's loss
    critic_beta: NonNegativeFloat = 0.01  # β₂, the weight of cloning in the target
    target_noise: NonNegativeFloat = 0.2  # standard deviation of the noise on the next action
    max_target_noise: NonNegativeFloat = 0.5  # that noise is clipped to this
    actor_period: PositiveInt = 2  # critic updates for each move of the actor and the targets
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target networks
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    actor_learning_rate: PositiveFloat = 3e-4  # Adam's step size
    critic_learning_rate: PositiveFloat = 3e-4  # likewise
    activation: Literal["relu", "gelu"] = "relu"  # of every network


def _betas(names: str, kinds: str, *pairs: tuple[float, float]) -> dict[str, dict[str, Any]]:
    return {
        names.format(kind): {"actor_beta": actor, "critic_beta": critic}
        for kind, (actor, critic) in zip(kinds.split(), pairs, strict=True)
    }


LOCOMOTION, ADROIT = "medium medium-replay medium-expert", "human cloned expert"


class ReBRAC(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        activation = ACTIVATIONS[config.activation]
        self.actor = start_near_zero(mlp(*sizes, activation), 1e-3).append(nn.Tanh())
        self.target_actor = frozen_copy(self.actor)
        self.critics = start_near_zero(Critics(*sizes, activation=activation, norm="after"), 3e-3)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), config.actor_learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Sarsa:
        return data.sarsa(self.config.batch_size, self.config.n_steps, self.config.discount)

    def phase(self, step: int) -> bool:
        """Whether the actor and the targets move in this update."""
        return (step + 1) % self.config.actor_period == 0

    @torch.no_grad()
    def target(self, batch: Sarsa) -> Tensor:
        """y = r + γ(1 − d)·[min Q̄(s′, ã′) − β₂·‖ã′ − a′‖²], with ã′ = π̄(s′) + ε"""
        limit = self.config.max_target_noise
        noise = (self.config.target_noise * torch.randn_like(batch.actions)).clamp(-limit, limit)
        next_actions = (self.target_actor(batch.next_observations) + noise).clamp(-1, 1)
        straying = (next_actions - batch.next_actions).square().sum(-1) * batch.continues
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0)
        next_value = next_q - self.config.critic_beta * straying
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def critic_loss(self, batch: Sarsa) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def actor_loss(self, batch: Sarsa) -> Tensor:
        """β₁·‖π(s) − a‖² − min Q(s, π(s)) / mean |min Q|"""
        actions = self.actor(batch.observations)
        q = self.critics(batch.observations, actions).amin(0)
        straying = (actions - batch.actions).square().sum(-1)
        return (self.config.actor_beta * straying - q / q.abs().mean().detach()).mean()

    def update(self, batch: Sarsa, phase: bool) -> Metrics:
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

    search_space = {"actor_beta": (0.003, 0.01, 0.05, 0.2)}
    PAPER_DOMAINS: dict[str, dict[str, Any]] = {
        "locomotion": {
            "batch_size": 1024,
            "actor_learning_rate": 1e-3,
            "critic_learning_rate": 1e-3,
        },
        "maze": {"actor_beta": 0.003, "critic_beta": 0.001},
        "antmaze": {"critic_learning_rate": 5e-5, "discount": 0.999, "reward_scale": 100.0},
    }
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=1_000_000,
            domains=PAPER_DOMAINS,
            datasets={
                **_betas(
                    "halfcheetah-{}-v2", LOCOMOTION, (0.001, 0.01), (0.01, 0.001), (0.01, 0.1)
                ),
                **_betas("hopper-{}-v2", LOCOMOTION, (0.01, 0.01), (0.05, 0.5), (0.1, 0.01)),
                **_betas("walker2d-{}-v2", LOCOMOTION, (0.05, 0.1), (0.05, 0.01), (0.01, 0.01)),
                **_betas("antmaze-{}-v2", "umaze umaze-diverse", (0.003, 0.002), (0.003, 0.001)),
                **_betas("antmaze-medium-{}-v2", "play diverse", (0.001, 0.0005), (0.001, 0)),
                **_betas("antmaze-large-{}-v2", "play diverse", (0.002, 0.001), (0.002, 0.002)),
                **_betas("pen-{}-v1", ADROIT, (0.1, 0.5), (0.05, 0.5), (0.01, 0.01)),
                **_betas("door-{}-v1", ADROIT, (0.1, 0.1), (0.01, 0.1), (0.05, 0.01)),
                **_betas("hammer-{}-v1", ADROIT, (0.01, 0.5), (0.1, 0.5), (0.01, 0.01)),
                **_betas("relocate-{}-v1", ADROIT, (0.1, 0.01), (0.1, 0.01), (0.05, 0.01)),
                **single_tasks(
                    {
                        "width": 512,
                        "depth": 4,
                        "activation": "gelu",
                        "actor_learning_rate": 3e-4,
                        "critic_learning_rate": 3e-4,
                    },
                    {
                        **_betas("cube-{}-*", "single double", (1.0, 0), (0.1, 0)),
                        **_betas("{}-*", "scene puzzle-3x3", (0.1, 0.01), (0.3, 0.01)),
                    },
                ),
            },
        ),
        "small": Preset(
            Config(
                actor_beta=0.05,
                target_rate=0.02,
                width=128,
                depth=2,
                actor_learning_rate=1e-3,
                critic_learning_rate=1e-3,
            ),
        ),
    }


if __name__ == "__main__":
    offbench.main(ReBRAC)
