"""Model-based Offline Policy Optimization: soft actor-critic on short rollouts of a learned model.

An ensemble is fitted to the log, and the policy then learns mostly from steps that it imagines from
logged states. Each imagined reward is lowered by how noisy the ensemble expects that step to be.

Yu et al. 2020, "MOPO: Model-based Offline Policy Optimization", arXiv 2005.13239.

`paper` follows OfflineRL-Kit, since the authors' settings are for an older version of the data.

Deviations:
- offbench/nn/dynamics.py lists those of the model. Its updates and the rollouts count as updates.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import (
    Data,
    Fraction,
    Info,
    Metrics,
    Preset,
    RolloutConfig,
    Transitions,
)
from offbench.nn import (
    Adam,
    Critics,
    Dynamics,
    Imagination,
    SoftActor,
    cosine_decay,
    frozen_copy,
    mlp,
    polyak_update,
)


@dataclass(frozen=True)
class Config(RolloutConfig):
    penalty: NonNegativeFloat = 0.5  # λ, on the model's predicted noise
    max_entropy_weight: PositiveFloat | None = None  # cap on α; `paper` has 1
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    actor_learning_rate: PositiveFloat = 1e-4  # along a cosine; constant for the entropy weight
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size


class MOPO(SoftActor, offbench.Agent):
    config: Config
    reusable = {"dynamics": {"model_share": 0.0}}
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.dynamics, self.imagined = Dynamics(config, info), Imagination(config, info)
        sizes = config.width, config.depth
        self.actor = mlp(info.observation_size, 2 * info.action_size, *sizes)
        self.critics = Critics(info.observation_size, info.action_size, *sizes)
        self.target_critics = frozen_copy(self.critics)
        schedule = cosine_decay(info.steps - self.dynamics.updates)
        rate = config.actor_learning_rate
        self.actor_optimizer = Adam(self.actor.parameters(), rate, schedule=schedule)
        self.add_entropy_weight(rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def prepare(self, data: Data) -> None:
        self.dynamics.prepare(data)

    def sample(self, data: Data, phase: str) -> Any:  # type: ignore[override]
        return self.dynamics.draw(data) if phase == "model" else self.imagined.draw(data, phase)

    def phase(self, step: int) -> str:
        if (since := step - self.dynamics.updates) < 0:
            return "model"
        return "policy" if since % self.config.rollout_period else "rollout"

    @torch.no_grad()
    def roll_out(self, starts: Tensor) -> Metrics:
        """Stores r̂ − λ·maxᵢ ‖σᵢ(s, a)‖ as the reward."""
        config, noises = self.config, []
        rollouts = self.dynamics.rollouts(
            starts,
            lambda observations: self.policy(observations).sample()[0],
            config.rollout_length,
        )
        for step, spreads, valid in rollouts:
            noise = spreads.norm(dim=-1).amax(0)
            self.imagined.add(replace(step, rewards=step.rewards - config.penalty * noise), valid)
            noises.append(noise * valid)
        return {"noise": torch.stack(noises).mean()}

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·[min Q̄(s′, a′) − α·log π(a′|s′)]"""
        next_actions, log_prob = self.policy(batch.next_observations).sample()
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0)
        next_value = next_q - self.entropy_weight(self.config.max_entropy_weight) * log_prob
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def actor_loss(self, observations: Tensor, actions: Tensor, log_prob: Tensor) -> Tensor:
        """α·log π(ã|s) − min Q(s, ã)"""
        q = self.q_value(observations, actions)
        return (self.entropy_weight(self.config.max_entropy_weight) * log_prob - q).mean()

    def improve(self, logged: Transitions) -> Metrics:
        batch = self.imagined.after(logged)
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)

        actions, log_prob = self.policy(batch.observations).sample()
        actor_loss = self.actor_loss(batch.observations, actions, log_prob)
        self.actor_optimizer.minimize(actor_loss)
        self.entropy_optimizer.minimize(self.entropy_loss(log_prob))

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": -log_prob.mean()}

    def update(self, batch: Any, phase: str) -> Metrics:
        if phase == "model":
            return self.dynamics.fit(batch)
        return self.roll_out(batch) if phase == "rollout" else self.improve(batch)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"rollout_length": (1, 5), "penalty": (0.5, 2.5)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False, max_entropy_weight=1.0),
            steps=3_330_000,
            tasks={"hopper": {"penalty": 5.0}, "walker2d": {"rollout_length": 1, "penalty": 2.5}},
            datasets={
                "halfcheetah-medium-expert-v2": {"penalty": 2.5},
                "hopper-medium-replay-v2": {"penalty": 2.5},
                "walker2d-medium-v2": {"rollout_length": 5, "penalty": 0.5},
            },
        ),
        "small": Preset(
            Config(
                model_share=0.2,
                members=4,
                elites=3,
                model_width=96,
                model_depth=3,
                model_learning_rate=5e-3,
                rollouts=1000,
                rollout_period=100,
                rounds_kept=10,
                target_rate=0.02,
                width=128,
                actor_learning_rate=2e-3,
                critic_learning_rate=2e-3,
            ),
        ),
    }


if __name__ == "__main__":
    offbench.main(MOPO)
