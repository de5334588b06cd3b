"""Flow Q-Learning: a flow clones the data, and a one-step policy follows both it and the critics.

The flow never sees a reward, so no gradient runs through its many steps. The one-step policy is
distilled from it noise for noise, which keeps its modes, and climbs Q.

Park, Li and Levine 2025, "Flow Q-Learning", arXiv 2502.02538.

`paper` follows the authors' code.

Deviations:
- Weights have PyTorch's default initialisation, and GELU is exact. Theirs are Xavier's with zero
  biases, and the tanh approximation.
- The authors give no settings for locomotion or maze2d. Those get their advice for new tasks: a
  normalised Q term, with α from the middle of the range that they suggest.
- OGBench's single tasks that the paper leaves out get the settings of a sibling, or else cube's.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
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
    single_tasks,
)
from offbench.nn import Adam, Critics, cosine_decay, frozen_copy, mlp, polyak_update

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}


@dataclass(frozen=True)
class Config(TDConfig):
    alpha: NonNegativeFloat = 1.0  # α, the weight of distillation against the Q term
    normalize_q: bool = True  # divide the Q term by mean |Q|, so that α suits any reward scale
    flow_steps: PositiveInt = 10  # Euler steps from noise to an action
    pessimistic: bool = False  # the target takes the critics' minimum, not their mean
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    actor_learning_rate: PositiveFloat = 3e-4  # for the flow and the one-step policy
    decay_learning_rate: bool = False  # theirs, along a cosine; the paper keeps it constant
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size


class FQL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        inputs = info.observation_size + info.action_size
        activation = ACTIVATIONS[config.activation]
        sizes = info.action_size, config.width, config.depth
        self.flow = mlp(inputs + 1, *sizes, activation)
        self.actor = mlp(inputs, *sizes, activation)
        self.critics = Critics(info.observation_size, *sizes, activation=activation, norm="after")
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(
            [*self.flow.parameters(), *self.actor.parameters()],
            config.actor_learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def velocity(self, observations: Tensor, points: Tensor, times: Tensor) -> Tensor:
        """v(t, s, x)"""
        return self.flow(torch.cat([observations, points, times], dim=-1))

    def one_step(self, observations: Tensor, noise: Tensor) -> Tensor:
        """μ(s, z), not yet clipped"""
        return self.actor(torch.cat([observations, noise], dim=-1))

    @torch.no_grad()
    def integrate(self, observations: Tensor, noise: Tensor) -> Tensor:
        """Where the flow takes z, by Euler's method."""
        points, steps = noise, self.config.flow_steps
        for index in range(steps):
            times = torch.full_like(noise[:, :1], index / steps)
            points = points + self.velocity(observations, points, times) / steps
        return points.clamp(-1, 1)

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·Q̄(s′, μ(s′, z))"""
        next_actions = self.one_step(batch.next_observations, torch.randn_like(batch.actions))
        next_q = self.target_critics(batch.next_observations, next_actions.clamp(-1, 1))
        next_q = next_q.amin(0) if self.config.pessimistic else next_q.mean(0)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Transitions) -> Tensor:
        """meanᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().mean()

    def flow_loss(self, batch: Transitions) -> Tensor:
        """(v(t, s, (1 − t)·z + t·a) − (a − z))²"""
        noise = torch.randn_like(batch.actions)
        times = torch.rand(len(noise), 1, device=noise.device)
        velocity = self.velocity(batch.observations, noise.lerp(batch.actions, times), times)
        return F.mse_loss(velocity, batch.actions - noise)

    def one_step_losses(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """(μ(s, z) − flow(s, z))², from the same z; and −Q(s, μ(s, z))"""
        noise = torch.randn_like(batch.actions)
        actions = self.one_step(batch.observations, noise)
        q = self.q_value(batch.observations, actions.clamp(-1, 1))
        scale = q.abs().mean().detach() if self.config.normalize_q else 1.0
        return F.mse_loss(actions, self.integrate(batch.observations, noise)), -q.mean() / scale

    def update(self, batch: Transitions, phase: None) -> Metrics:
        critic_loss, flow_loss = self.critic_loss(batch), self.flow_loss(batch)
        distill_loss, q_loss = self.one_step_losses(batch)
        self.actor_optimizer.minimize(flow_loss + self.config.alpha * distill_loss + q_loss)
        self.critic_optimizer.minimize(critic_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {
            "critic_loss": critic_loss,
            "flow_loss": flow_loss,
            "distill_loss": distill_loss,
            "q_loss": q_loss,
        }

    def act(self, step: Step, memory: Memory) -> Tensor:
        noise = torch.randn(len(step.rewards), self.info.action_size, device=step.rewards.device)
        return self.one_step(step.observations, noise).clamp(-1, 1)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).mean(0)

    search_space = {"alpha": (0.03, 0.1, 0.3, 1.0)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=500_000,
            domains={
                "antmaze": {"alpha": 10.0, "normalize_q": False, "reward_shift": -1.0},
                "adroit": {"alpha": 30_000.0, "normalize_q": False, "pessimistic": True},
            },
            tasks={"pen": {"alpha": 10_000.0}},
            datasets={
                "antmaze-large-play-v2": {"alpha": 3.0},
                "antmaze-large-diverse-v2": {"alpha": 3.0},
                "pen-expert-v1": {"alpha": 3000.0},
                "hammer-cloned-v1": {"alpha": 10_000.0},
                "relocate-human-v1": {"alpha": 10_000.0},
                **single_tasks(
                    {"alpha": 300.0, "normalize_q": False, "pessimistic": False},  # cube and scene
                    {
                        "puzzle-*": {"alpha": 1000.0},
                        "puzzle-3x3-*-sparse": {"alpha": 100.0},  # from Q-chunking's Table 4
                        "antmaze-*": {"alpha": 10.0, "pessimistic": True},
                        "antmaze-giant-*": {"discount": 0.995},
                        "humanoidmaze-*": {"alpha": 30.0, "discount": 0.995},
                        "antsoccer-*": {"alpha": 10.0, "discount": 0.995},
                    },
                ),
            },
        ),
        "small": Preset(
            Config(
                batch_size=128,
                alpha=0.3,
                pessimistic=True,
                target_rate=0.01,
                width=128,
                depth=2,
                activation="relu",
                actor_learning_rate=2e-3,
                decay_learning_rate=True,
                critic_learning_rate=1e-3,
            ),
        ),
    }


if __name__ == "__main__":
    offbench.main(FQL)
