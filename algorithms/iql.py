"""Implicit Q-Learning: value the best logged actions without ever querying an unlogged one.

V regresses on an upper expectile of Q over the data's actions, and Q backs up from V. The policy
is cloned from the data, with each action weighted by its exponentiated advantage.

Kostrikov, Nair and Levine 2021, "Offline Reinforcement Learning with Implicit Q-Learning",
arXiv 2110.06169.

`paper` has the authors' hyperparameters. CORL's differ on locomotion: it leaves most rewards
unscaled, and tunes Hopper's actor, target rate, β and τ.

Deviations, the first three as in CORL:
- All three losses use V from before this update; the authors step V first.
- Observations are standardised, and weights have PyTorch's default initialisation.
- The maze and adroit settings are CORL's.
- Discrete actions get a categorical policy, and are one-hot for the critics.
- On OGBench's single tasks, `paper` is FQL's baseline (arXiv 2502.02538), with its β for cube,
  scene and puzzle-3x3; the others get 10. That baseline's policy has no tanh and a spread of 1, its
  learning rate is constant, and its advantages come from the online critics.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import (
    OGBENCH_PIXELS,
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    PixelConfig,
    Preset,
    Step,
    TDConfig,
    Transitions,
    single_tasks,
)
from offbench.nn import (
    ACTIVATIONS,
    Adam,
    CategoricalActor,
    Critics,
    GaussianActor,
    Inputs,
    cosine_decay,
    frozen_copy,
    mlp,
    polyak_update,
)


@dataclass(frozen=True)
class Config(TDConfig, PixelConfig):
    expectile: Fraction = 0.7  # τ: 0.5 values the logged policy, near 1 its best actions
    beta: NonNegativeFloat = 3.0  # β, the inverse temperature: 0 is plain cloning
    max_weight: PositiveFloat = 100.0  # cap on exp(β·advantage)
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    actor_dropout: Fraction = 0.0  # helps on the small human datasets
    actor_learning_rate: PositiveFloat = 3e-4  # follows a cosine to zero
    critic_learning_rate: PositiveFloat = 3e-4  # for Q and V
    activation: Literal["relu", "gelu"] = "relu"  # of every network
    layer_norm: bool = False  # in Q and V, after each activation


class IQL(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_images = True
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation = Inputs.observation(config, info)
        sizes = observation, info.action_size, config.width, config.depth
        actor_class = (
            partial(CategoricalActor, masked=info.masked) if info.discrete else GaussianActor
        )
        activation = ACTIVATIONS[config.activation]
        norm: Literal["after"] | None = "after" if config.layer_norm else None
        self.actor = actor_class(*sizes, dropout=config.actor_dropout, activation=activation)
        self.critics = Critics(*sizes, activation=activation, norm=norm)
        self.target_critics = frozen_copy(self.critics)
        self.value = mlp(observation, 1, *sizes[2:], activation, norm=norm)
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

    def value_loss(self, advantage: Tensor) -> Tensor:
        """|τ − 1[u < 0]|·u²"""
        weight = (self.config.expectile - (advantage < 0).float()).abs()
        return (weight * advantage.square()).mean()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·V(s′)"""
        next_value = self.value(batch.next_observations).squeeze(-1)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def actor_loss(self, batch: Transitions, advantage: Tensor) -> Tensor:
        """−min(exp(β·u), cap)·log π(a|s)"""
        weight = torch.exp(self.config.beta * advantage.detach()).clamp(max=self.config.max_weight)
        return -(weight * self.actor.log_prob(batch.observations, batch.actions)).mean()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)

        advantage = self.advantage(batch)
        value_loss = self.value_loss(advantage)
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

    search_space = {"expectile": (0.7, 0.9), "beta": (3.0, 10.0)}
    presets = {
        "paper": Preset(
            Config(),
            steps=1_000_000,
            domains={
                "locomotion": {"reward_normalization": "range"},
                "antmaze": {"expectile": 0.9, "beta": 10.0, "reward_shift": -1.0},
                "adroit": {"expectile": 0.8, "actor_dropout": 0.1},
                "kitchen": {"beta": 0.5, "actor_dropout": 0.1},
            },
            datasets=single_tasks(
                {
                    "expectile": 0.9,
                    "beta": 10.0,
                    "depth": 4,
                    "activation": "gelu",
                    "layer_norm": True,
                },
                {"cube-single-*": {"beta": 1.0}, "cube-double-*": {"beta": 0.3}},
            ),
            images=OGBENCH_PIXELS,
        ),
        "small": Preset(
            Config(
                width=128, actor_learning_rate=1e-3, critic_learning_rate=1e-3, target_rate=0.01
            ),
            domains={
                "locomotion": {"reward_normalization": "range"},
                "maze": {"expectile": 0.8, "beta": 10.0},
            },
        ),
    }


if __name__ == "__main__":
    offbench.main(IQL)
