"""Conservative Offline Model-Based Policy Optimization: CQL's penalty, at imagined states too.

Soft actor-critic learns from the log and from short rollouts of an ensemble. No uncertainty is
estimated: the critics are pushed down wherever the policy goes, and up on the logged steps alone.

Yu, Kumar, Rafailov, Rajeswaran, Levine and Finn 2021, "COMBO: Conservative Offline Model-Based
Policy Optimization", arXiv 2102.08363.

Deviations:
- The `paper` settings are OfflineRL-Kit's. The soft maximum is over all of a state's samples, as in
  CQL; that code averages ten of three samples each.
- offbench/nn/dynamics.py lists those of the model. Its updates and the rollouts count as updates.
"""

import math
from dataclasses import dataclass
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
    beta: NonNegativeFloat = 0.5  # β, the weight of the conservative gap
    sampled_actions: PositiveInt = 10  # from each of: uniform, π(·|s) and π(·|s′)
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    actor_learning_rate: PositiveFloat = 1e-4  # along a cosine; constant for the entropy weight
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size


class COMBO(SoftActor, offbench.Agent):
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
        """Rewards are stored as the model gives them."""
        length = self.config.rollout_length
        rollouts = self.dynamics.rollouts(
            starts, lambda observations: self.policy(observations).sample()[0], length
        )
        for step, _, valid in rollouts:
            self.imagined.add(step, valid)
        return {"whole_rollouts": valid.mean()}

    @torch.no_grad()
    def proposals(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Actions (samples, batch, action) that estimate the soft maximum, and their log q."""
        both = torch.stack([batch.observations, batch.next_observations])
        likely, log_prob = (
            x.flatten(0, 1) for x in self.policy(both).sample(self.config.sampled_actions)
        )
        uniform = 2 * torch.rand_like(likely[: self.config.sampled_actions]) - 1
        flat = torch.full_like(uniform[..., 0], -self.info.action_size * math.log(2))
        return torch.cat([uniform, likely]), torch.cat([flat, log_prob])

    def gap(self, batch: Transitions, q: Tensor) -> Tensor:
        """For each critic: logsumexpⱼ [Q(s, aⱼ) − log q(aⱼ)] on all rows, less Q on logged ones"""
        actions, log_prob = self.proposals(batch)
        soft_maximum = torch.logsumexp(self.critics(batch.observations, actions) - log_prob, dim=1)
        return soft_maximum.mean(-1) - q[:, : self.imagined.real_rows].mean(-1)

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·min Q̄(s′, a′), with no entropy term"""
        next_actions, _ = self.policy(batch.next_observations).sample()
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)² + β·gapᵢ"""
        q = self.critics(batch.observations, batch.actions)
        errors = (q - self.target(batch)).square().mean(-1)
        return (errors + self.config.beta * self.gap(batch, q)).sum()

    def actor_loss(self, observations: Tensor, actions: Tensor, log_prob: Tensor) -> Tensor:
        """α·log π(ã|s) − min Q(s, ã)"""
        q = self.q_value(observations, actions)
        return (self.entropy_weight() * log_prob - q).mean()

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

    search_space = {"rollout_length": (1, 5), "beta": (0.5, 5.0)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False, model_share=0.25, real_share=0.5),
            steps=1_335_000,
            tasks={"hopper": {"beta": 5.0}, "walker2d": {"rollout_length": 1, "beta": 5.0}},
            datasets={
                "halfcheetah-medium-expert-v2": {"beta": 5.0},
                "hopper-medium-replay-v2": {"beta": 0.5},
                "walker2d-medium-replay-v2": {"beta": 0.5},
            },
        ),
        "small": Preset(
            Config(
                batch_size=128,
                model_share=0.2,
                members=4,
                elites=3,
                model_width=96,
                model_depth=3,
                model_learning_rate=5e-3,
                rollouts=1000,
                rollout_period=100,
                rounds_kept=10,
                real_share=0.5,
                sampled_actions=1,
                target_rate=0.02,
                width=128,
                depth=2,
                actor_learning_rate=2e-3,
                critic_learning_rate=2e-3,
            ),
        ),
    }


if __name__ == "__main__":
    offbench.main(COMBO)
