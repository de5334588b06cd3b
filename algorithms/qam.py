"""Q-learning with Adjoint Matching: tilt a cloned flow towards high Q, with no unrolled gradient.

One flow clones the log. A second learns the policy ∝ β(a | s)·exp(τ·Q): the critics' slope at the
end of a sampled path is carried back along the first flow, and gives a target for every step.

Li and Levine 2026, "Q-learning with Adjoint Matching", arXiv 2601.14234.

`paper` has the authors' settings for OGBench's arms, and uses them on all other data too.

Deviations:
- A chunk's rewards stop at a termination, as in qc.py. Weights have PyTorch's initialisation.
- The edit policy (QAM-E) and the one-step policy (QAM-F) are left out.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import (
    Chunks,
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Preset,
    RewardConfig,
    Step,
    single_tasks,
)
from offbench.nn import ACTIVATIONS, Adam, Critics, Flow, frozen_copy, play_chunks, polyak_update


@dataclass(frozen=True)
class Config(RewardConfig):
    tau: NonNegativeFloat = 1.0  # τ, the inverse temperature, in the units of 1/Q
    chunk: PositiveInt = 5  # actions that are valued together, and played without looking
    flow_steps: PositiveInt = 10  # steps from noise to a chunk
    critics: PositiveInt = 10  # the size of the ensemble
    pessimism: NonNegativeFloat = 0.5  # ρ, standard deviations taken from the target's mean
    discount: Fraction = 0.99  # γ, of one step
    target_rate: Fraction = 0.005  # Polyak rate of the target critics and cloning flow
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    learning_rate: PositiveFloat = 3e-4  # Adam's step size


class QAM(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        activation = ACTIVATIONS[config.activation]
        sizes = info.observation_size, config.chunk * info.action_size, config.width, config.depth
        self.clone, self.actor = Flow(*sizes, activation), Flow(*sizes, activation)
        self.critics = Critics(*sizes, config.critics, activation, "after")
        self.optimizer = Adam(self.parameters(), config.learning_rate, max_grad_norm=1.0)
        self.target_clone, self.target_critics = frozen_copy(self.clone), frozen_copy(self.critics)

    def sample(self, data: Data) -> Chunks:
        return data.chunks(self.config.batch_size, self.config.chunk, self.config.discount)

    def plan(self, observations: Tensor) -> Tensor:
        return self.actor.sample(observations, self.config.flow_steps)

    def critic_loss(self, batch: Chunks) -> Tensor:
        """meanᵢ (Qᵢ(s, A) − Σⱼ γʲ·rⱼ − γʰ·[mean − ρ·std] Q̄(sₕ, A′))²"""
        with torch.no_grad():
            next_q = self.target_critics(
                batch.next_observations, self.plan(batch.next_observations)
            )
            low = next_q.mean(0) - self.config.pessimism * next_q.std(0, correction=0)
        q = self.critics(batch.observations, batch.actions.flatten(1))
        return (batch.complete * (q - batch.rewards - batch.discounts * low).square()).mean()

    def sigma(self, time: float) -> float:
        """σₜ = √(2(1 − t + h)/(t + h))"""
        h = 1 / self.config.flow_steps
        return (2 * (1 - time + h) / (time + h)) ** 0.5

    @torch.no_grad()
    def path(self, observations: Tensor) -> list[Tensor]:
        """x ← x + h·(2·v(x, t) − x/(t + h)) + √h·σₜ·ε. The last step is the clone's, noiseless."""
        steps, h = self.config.flow_steps, 1 / self.config.flow_steps
        points = [torch.randn(len(observations), self.actor.size, device=observations.device)]
        for index in range(steps):
            x, times = points[-1], torch.full_like(points[-1][:, :1], index * h)
            if index == steps - 1:
                points.append(x + h * self.target_clone(observations, x, times))
            else:
                drift = 2 * self.actor(observations, x, times) - x / (times + h)
                points.append(x + h * drift + h**0.5 * self.sigma(index * h) * torch.randn_like(x))
        return points

    def adjoints(self, observations: Tensor, points: list[Tensor]) -> Tensor:
        """g = −τ·∇ mean Q̄ at the end; then back, g ← g + h·gᵀ∇[2·v̄(x, t + h) − x/(t + h)]"""
        h, end = 1 / self.config.flow_steps, points[-1].clone().requires_grad_()
        q = self.target_critics(observations, end.clamp(-1, 1)).mean(0)
        adjoint, found = -self.config.tau * torch.autograd.grad(q.sum(), end)[0], []
        for index in reversed(range(self.config.flow_steps)):
            x = points[index].clone().requires_grad_()
            times = torch.full_like(points[index][:, :1], (index + 1) * h)
            drift = 2 * self.target_clone(observations, x, times) - x / times
            adjoint = adjoint + h * torch.autograd.grad(drift, x, adjoint)[0]
            found.append(adjoint)
        return torch.stack(found[::-1])

    def matching_loss(self, observations: Tensor) -> Tensor:
        """Σₜ ‖2·(v − v̄)(xₜ, t)/σₜ + σₜ·gₜ‖²"""
        points, steps = self.path(observations), self.config.flow_steps
        visited = torch.stack(points[:-1])
        times = torch.stack([torch.full_like(points[0][:, :1], i / steps) for i in range(steps)])
        sigmas = (2 * (1 - times + 1 / steps) / (times + 1 / steps)).sqrt()
        inputs = observations, visited, times
        tilt = self.actor(*inputs) - self.target_clone(*inputs)
        errors = 2 * tilt / sigmas + sigmas * self.adjoints(observations, points)
        return errors.square().sum((0, 2)).mean()

    def update(self, batch: Chunks, phase: None) -> Metrics:
        critic_loss = self.critic_loss(batch)
        errors = self.clone.errors(batch.observations, batch.actions.flatten(1))
        flow_loss = (batch.mask.unsqueeze(-1) * errors.view_as(batch.actions)).mean()
        matching_loss = self.matching_loss(batch.observations)
        self.optimizer.minimize(critic_loss + flow_loss + matching_loss)
        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        polyak_update(self.target_clone, self.clone, self.config.target_rate)
        return {"critic_loss": critic_loss, "flow_loss": flow_loss, "matching_loss": matching_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return play_chunks(self.plan, self.config.chunk, step, memory)

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.act(step, memory)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Of the policy's own chunk, once it has been made to begin with this action."""
        rest = self.plan(observations)[:, self.info.action_size :]
        return self.critics(observations, torch.cat([actions, rest], -1)).mean(0)

    search_space = {"tau": (1.0, 3.0, 10.0)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=1_000_000,
            domains={"antmaze": {"reward_shift": -1.0, "chunk": 1, "tau": 10.0}},
            datasets=single_tasks(
                {},
                {
                    "puzzle-3x3-*": {"tau": 3.0},
                    "cube-triple-*": {"tau": 3.0},
                    "*maze-*": {"chunk": 1, "tau": 10.0},
                },
            ),
        ),
        "small": Preset(
            Config(
                batch_size=128,
                tau=3.0,
                chunk=1,
                flow_steps=6,
                critics=2,
                pessimism=1.0,
                target_rate=0.02,
                width=96,
                depth=2,
                activation="relu",
                learning_rate=2e-3,
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(QAM)
