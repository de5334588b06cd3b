"""Model-Bellman Inconsistency Penalised Policy Optimization: distrust steps of uncertain value.

As in MOPO, soft actor-critic learns from short rollouts of an ensemble. The penalty is how far its
members disagree about a step's value, so noise or error that changes no value costs nothing.

Sun, Zhang, Jia, Lin, Ye and Yu 2023, "Model-Bellman Inconsistency for Model-based Offline
Reinforcement Learning", ICML 2023. This is MOBILE.

Deviations:
- `paper` has the authors' h and β for HalfCheetah and Hopper, and halfcheetah-medium's elsewhere.
  The entropy weight is always tuned; they fix it for some Hopper data.
- Their floor of 0 under the target suits positive rewards alone, so only `paper` has it, and
  only on locomotion.
- offbench/nn/dynamics.py lists those of the model. Its updates and the rollouts count as updates.
"""

from dataclasses import dataclass
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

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
    penalty: NonNegativeFloat = 0.5  # β, on the elites' disagreement about a step's value
    draws: PositiveInt = 10  # next observations from each elite, to estimate that value
    target_floor: float | None = None  # targets are raised to this
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    actor_learning_rate: PositiveFloat = 1e-4  # along a cosine; constant for the entropy weight
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elites < 2:
            raise ValueError("it takes two elites or more to disagree")


class MOBILE(SoftActor, offbench.Agent):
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
    def inconsistency(self, observations: Tensor, actions: Tensor) -> Tensor:
        """U(s, a): the standard deviation, over the elites, of E min Q̄(s″, a″)"""
        futures = self.dynamics.futures(observations, actions, self.config.draws)
        values = self.target_critics(futures, self.policy(futures).sample()[0]).amin(0)
        return values.mean(0).std(0)

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r − β·U(s, a) + γ(1 − d)·min Q̄(s′, a′), with U = 0 on logged rows"""
        config, real = self.config, self.imagined.real_rows
        doubt = self.inconsistency(batch.observations[real:], batch.actions[real:])
        rewards = batch.rewards - config.penalty * F.pad(doubt, (real, 0))
        next_actions, _ = self.policy(batch.next_observations).sample()
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0)
        target = rewards + config.discount * (1 - batch.terminals) * next_q
        return target if config.target_floor is None else target.clamp(min=config.target_floor)

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def actor_loss(self, observations: Tensor, actions: Tensor, log_prob: Tensor) -> Tensor:
        """α·log π(ã|s) − min Q(s, ã), with α at most 1"""
        q = self.q_value(observations, actions)
        return (self.entropy_weight(cap=1) * log_prob - q).mean()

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
            Config(standardize_observations=False),
            steps=3_330_000,
            domains={
                "locomotion": {"target_floor": 0.0},
                "unknown": {"target_floor": None},
            },
            tasks={"hopper": {"penalty": 1.5}},
            datasets={
                "halfcheetah-medium-replay-v2": {"penalty": 0.1},
                "halfcheetah-medium-expert-v2": {"penalty": 2.0},
                "hopper-medium-replay-v2": {"penalty": 0.1},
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
                draws=1,
                target_rate=0.02,
                width=128,
                actor_learning_rate=2e-3,
                critic_learning_rate=2e-3,
            ),
            checks={"values": {"penalty": 0.0}},  # with one draw, U holds the model's noise too
        ),
    }


if __name__ == "__main__":
    offbench.main(MOBILE)
