"""MoBRAC: ReBRAC on batches that are mostly a learned model's rollouts.

The rollouts and their penalty are MOPO's. On an imagined row, both cloning terms are towards the
policy that imagined it, so they hold the policy near its recent self.

Jackson, Berdica, Liesen, Whiteson and Foerster 2025, "A Clean Slate for Offline Reinforcement
Learning", arXiv 2504.11453.

Deviations:
- The paper gives ranges, and no one setting. `paper` takes the middle of each.
- Each update has a new batch, and the actor moves on every second.
- Rollouts have the target's noise on their actions, so that the critics see more than one.
- offbench/nn/dynamics.py lists those of the model. Its updates and the rollouts count as updates.
"""

from dataclasses import dataclass, replace
from typing import Any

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
    RolloutConfig,
    Sarsa,
    Step,
)
from offbench.nn import (
    Adam,
    Critics,
    Dynamics,
    ReplayBuffer,
    frozen_copy,
    mlp,
    polyak_update,
    start_near_zero,
)


@dataclass(frozen=True)
class Config(RolloutConfig):
    penalty: NonNegativeFloat = 0.5  # λ, on the model's predicted noise
    actor_beta: NonNegativeFloat = 0.02  # β₁, the weight of cloning in the actor's loss
    critic_beta: NonNegativeFloat = 0.01  # β₂, the weight of cloning in the target
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target networks
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 1e-3  # of the actor and the critics


class MoBRAC(offbench.Agent):
    config: Config
    reusable = {"dynamics": {"model_share": 0.0}}
    claims = {"values": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.dynamics = Dynamics(config, info)
        capacity = config.rounds_kept * config.rollouts * config.rollout_length
        # A row's `actions` are its own and the next, side by side.
        self.imagined = ReplayBuffer(capacity, info.observation_size, 2 * info.action_size)
        self.real_rows = max(round(config.real_share * config.batch_size), 1)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.actor = start_near_zero(mlp(*sizes, norm="after"), 1e-3).append(nn.Tanh())
        self.critics = start_near_zero(Critics(*sizes, norm="after"), 3e-3)
        self.target_actor, self.target_critics = frozen_copy(self.actor), frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.learning_rate)

    def prepare(self, data: Data) -> None:
        self.dynamics.prepare(data)

    def sample(self, data: Data, phase: str) -> Any:  # type: ignore[override]
        if phase == "rollout":
            return data.gather("observations", data.rows(self.config.rollouts))
        return self.dynamics.draw(data) if phase == "model" else data.sarsa(self.real_rows)

    def phase(self, step: int) -> str:
        if (since := step - self.dynamics.updates) < 0:
            return "model"
        return ("critics", "actor")[since % 2] if since % self.config.rollout_period else "rollout"

    @torch.no_grad()
    def roll_out(self, starts: Tensor) -> Metrics:
        """Stores r̂ − λ·maxᵢ ‖σᵢ(s, a)‖ as the reward."""
        noises, length = [], self.config.rollout_length
        rollouts = self.dynamics.rollouts(starts, lambda s: smoothed(self.actor(s)), length)
        for step, spreads, valid in rollouts:
            noises.append(spreads.norm(dim=-1).amax(0) * valid)
            both = torch.cat([step.actions, self.actor(step.next_observations)], -1)
            rewards = step.rewards - self.config.penalty * noises[-1]
            self.imagined.add(replace(step, actions=both, rewards=rewards), valid)
        return {"noise": torch.stack(noises).mean()}

    def with_imagined(self, logged: Sarsa) -> Sarsa:
        rows = self.imagined.sample(max(self.config.batch_size - self.real_rows, 1))
        actions, next_actions = rows.actions.chunk(2, -1)
        imagined = vars(rows) | {"actions": actions, "next_actions": next_actions}
        imagined["continues"] = 1 - rows.terminals
        return Sarsa(**{k: torch.cat([getattr(logged, k), v]) for k, v in imagined.items()})

    def critic_loss(self, batch: Sarsa) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − r − γ(1 − d)·[min Q̄(s′, ã′) − β₂·‖ã′ − a′‖²])²"""
        with torch.no_grad():
            tried = smoothed(self.target_actor(batch.next_observations))
            straying = batch.continues * (tried - batch.next_actions).square().sum(-1)
            later = self.target_critics(batch.next_observations, tried).amin(0)
            later = (later - self.config.critic_beta * straying) * (1 - batch.terminals)
        q = self.critics(batch.observations, batch.actions)
        return (q - batch.rewards - self.config.discount * later).square().sum(0).mean()

    def actor_loss(self, batch: Sarsa) -> Tensor:
        """β₁·‖π(s) − a‖² − min Q(s, π(s)) / mean |min Q|"""
        q = self.q_value(batch.observations, actions := self.actor(batch.observations))
        cloning = self.config.actor_beta * (actions - batch.actions).square().sum(-1)
        return cloning.mean() - q.mean() / q.abs().mean().detach()

    def update(self, batch: Any, phase: str) -> Metrics:
        if phase in ("model", "rollout"):
            return self.dynamics.fit(batch) if phase == "model" else self.roll_out(batch)
        batch = self.with_imagined(batch)
        losses = {"critic_loss": self.critic_loss(batch)}
        self.critic_optimizer.minimize(losses["critic_loss"])
        if phase == "actor":
            losses["actor_loss"] = self.actor_loss(batch)
            self.actor_optimizer.minimize(losses["actor_loss"])
            polyak_update(self.target_critics, self.critics, self.config.target_rate)
            polyak_update(self.target_actor, self.actor, self.config.target_rate)
        return losses

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor(step.observations)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"rollout_length": (1, 5), "penalty": (0.5, 5.0)}
    presets = {
        "paper": Preset(Config(batch_size=1024, standardize_observations=False), steps=2_200_000),
        "small": Preset(
            Config(
                model_share=0.2,
                members=4,
                elites=3,
                model_width=96,
                model_depth=3,
                model_learning_rate=5e-3,
                rollouts=1000,
                rollout_length=1,
                rollout_period=100,
                rounds_kept=10,
                real_share=0.5,
                actor_beta=0.05,
                target_rate=0.02,
                width=128,
                depth=2,
            ),
        ),
    }


def smoothed(actions: Tensor) -> Tensor:
    """With TD3's clipped noise."""
    return (actions + (0.2 * torch.randn_like(actions)).clamp(-0.5, 0.5)).clamp(-1, 1)


if __name__ == "__main__":
    offbench.main(MoBRAC)
