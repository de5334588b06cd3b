"""Classifier-Free Guidance RL: a flow clones the data, and is steered towards its better actions.

IQL's critics label each logged action as better or worse than its state's value. One flow learns
the actions with and without the label. Guidance between the two is a policy improvement, whose
strength is chosen after training: `offbench evaluate RUN --set guidance=3`.

Frans, Park, Abbeel and Levine 2025, "Diffusion Guidance Is a Controllable Policy Improvement
Operator", arXiv 2505.23458.

Deviations:
- One guidance weight is scored. The authors report the best of several.
- Weights have PyTorch's default initialisation.
- `paper` has the authors' settings for OGBench, and uses them on all other data too.
- Their goal-conditioned variant is left out.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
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
)
from offbench.nn import (
    ACTIVATIONS,
    Adam,
    Critics,
    GuidedFlow,
    cosine_decay,
    frozen_copy,
    mlp,
    polyak_update,
)


@dataclass(frozen=True)
class Config(TDConfig):
    guidance: NonNegativeFloat = 1.5  # w: 0 clones the data, 1 its better actions; more goes beyond
    label_dropout: Fraction = 0.1  # how often training withholds the label
    expectile: Fraction = 0.9  # τ: the higher, the fewer actions count as better
    flow_steps: PositiveInt = 16  # Euler steps from noise to an action
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    actor_learning_rate: PositiveFloat = 3e-4  # for the flow
    decay_learning_rate: bool = False  # the flow's, along a cosine; the paper keeps it constant
    critic_learning_rate: PositiveFloat = 3e-4  # for Q and V


class CFGRL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        activation = ACTIVATIONS[config.activation]
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.flow = GuidedFlow(*sizes, activation)
        self.critics = Critics(*sizes, activation=activation, norm="after")
        self.target_critics = frozen_copy(self.critics)
        self.value = mlp(info.observation_size, 1, *sizes[2:], activation, norm="after")
        schedule = cosine_decay(info.steps) if config.decay_learning_rate else None
        self.flow_optimizer = Adam(
            self.flow.parameters(), config.actor_learning_rate, schedule=schedule
        )
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *self.value.parameters()], config.critic_learning_rate
        )

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def value_loss(self, batch: Transitions, value: Tensor) -> Tensor:
        """|τ − 1[u < 0]|·u², with u = min Q̄(s, a) − V(s)"""
        advantage = self.target_critics(batch.observations, batch.actions).amin(0) - value
        return ((self.config.expectile - (advantage < 0).float()).abs() * advantage.square()).mean()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·V(s′)"""
        next_value = self.value(batch.next_observations).squeeze(-1)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def flow_loss(self, batch: Transitions, better: Tensor) -> Tensor:
        """(v(s, xₜ, t, o) − (a − z))², where o = 1[min Q(s, a) ≥ V(s)], or at times is withheld"""
        dropout = self.config.label_dropout
        return self.flow.errors(batch.observations, batch.actions, better, dropout).mean()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        q = self.critics(batch.observations, batch.actions)
        value = self.value(batch.observations).squeeze(-1)
        value_loss = self.value_loss(batch, value)
        critic_loss = (q - self.target(batch)).square().sum(0).mean()
        self.critic_optimizer.minimize(value_loss + critic_loss)

        better = q.amin(0) >= value
        flow_loss = self.flow_loss(batch, better)
        self.flow_optimizer.minimize(flow_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {
            "value_loss": value_loss,
            "critic_loss": critic_loss,
            "flow_loss": flow_loss,
            "better_share": better.float().mean(),
        }

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.flow.sample(step.observations, self.config.guidance, self.config.flow_steps)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"expectile": (0.7, 0.9), "guidance": (1.5, 3.0)}
    presets = {
        "paper": Preset(
            Config(batch_size=1024, standardize_observations=False),
            steps=1_000_000,
            domains={
                "antmaze": {"reward_shift": -1.0},
            },
        ),
        "small": Preset(
            Config(
                guidance=3.0,
                expectile=0.7,
                flow_steps=8,
                target_rate=0.01,
                width=128,
                depth=2,
                activation="relu",
                actor_learning_rate=2e-3,
                decay_learning_rate=True,
                critic_learning_rate=1e-3,
            ),
            # Between two equally good modes, the label goes to whichever looks a hair better.
            checks={"two_modes": {"guidance": 0.0}},
        ),
    }


if __name__ == "__main__":
    offbench.main(CFGRL)
