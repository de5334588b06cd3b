"""Implicit Flow Q-Learning: a flow clones the data, and IQL's critics pick among its actions.

This is IDQL with a flow in place of diffusion. The flow never sees a reward, and the critics never
see its samples in training, so with one candidate it is plain cloning.

A baseline of Park, Li and Levine 2025, "Flow Q-Learning", arXiv 2502.02538.

Deviations:
- Weights have PyTorch's default initialisation.
- `paper` has the authors' settings for OGBench's cube, scene and puzzle tasks, and uses them on all
  other data too, with fql.py's rewards.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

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
    single_tasks,
)
from offbench.nn import (
    ACTIVATIONS,
    Adam,
    Critics,
    Flow,
    best_of,
    cosine_decay,
    frozen_copy,
    mlp,
    polyak_update,
)


@dataclass(frozen=True)
class Config(TDConfig):
    expectile: Fraction = 0.9  # τ: 0.5 values the logged policy, near 1 its best actions
    candidates: PositiveInt = 32  # N, actions drawn when acting
    flow_steps: PositiveInt = 10  # Euler steps from noise to an action
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    actor_learning_rate: PositiveFloat = 3e-4  # for the flow
    decay_learning_rate: bool = False  # the flow's, along a cosine; the paper keeps it constant
    critic_learning_rate: PositiveFloat = 3e-4  # for Q and V


class IFQL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        activation = ACTIVATIONS[config.activation]
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.flow = Flow(*sizes, activation)
        self.critics = Critics(*sizes, activation=activation, norm="after")
        self.target_critics = frozen_copy(self.critics)
        self.value = mlp(info.observation_size, 1, *sizes[2:], activation, norm="after")
        self.flow_optimizer = Adam(
            self.flow.parameters(),
            config.actor_learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *self.value.parameters()], config.critic_learning_rate
        )

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def value_loss(self, batch: Transitions) -> Tensor:
        """|τ − 1[u < 0]|·u², with u = min Q̄(s, a) − V(s)"""
        q = self.target_critics(batch.observations, batch.actions).amin(0)
        advantage = q - self.value(batch.observations).squeeze(-1)
        return ((self.config.expectile - (advantage < 0).float()).abs() * advantage.square()).mean()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·V(s′)"""
        next_value = self.value(batch.next_observations).squeeze(-1)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def flow_loss(self, batch: Transitions) -> Tensor:
        """(v(s, (1 − t)·z + t·a, t) − (a − z))²"""
        return self.flow.errors(batch.observations, batch.actions).mean()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        value_loss, critic_loss = self.value_loss(batch), self.critic_loss(batch)
        self.critic_optimizer.minimize(value_loss + critic_loss)

        flow_loss = self.flow_loss(batch)
        self.flow_optimizer.minimize(flow_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"value_loss": value_loss, "critic_loss": critic_loss, "flow_loss": flow_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        config = self.config
        candidates = self.flow.sample(step.observations, config.flow_steps, config.candidates)
        return best_of(candidates, self.q_value(step.observations, candidates))

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"expectile": (0.7, 0.9), "candidates": (8, 32)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=1_000_000,
            domains={
                "antmaze": {"reward_shift": -1.0},
            },
            datasets=single_tasks({}),
        ),
        "small": Preset(
            Config(
                expectile=0.7,
                target_rate=0.01,
                width=128,
                depth=2,
                activation="relu",
                actor_learning_rate=2e-3,
                decay_learning_rate=True,
                critic_learning_rate=1e-3,
            ),
            domains={"maze": {"expectile": 0.8}},
            # Between two equally good modes, the best candidate is always from the same one.
            checks={"two_modes": {"candidates": 1}},
        ),
    }


if __name__ == "__main__":
    offbench.main(IFQL)
