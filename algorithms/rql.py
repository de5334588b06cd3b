"""Reversal Q-Learning: treat each step of a flow as an action, and value half-made chunks.

Running the flow backwards from a logged chunk shows how the policy would have come to it. Every
point on that path is taught the chunk's return, so the flow can climb V one Euler step at a time,
with no gradient through the whole integration and no policy in the target.

arXiv 2606.17551, 2026, as in its authors' code.

Deviations:
- Weights have PyTorch's default initialisation.
- A chunk's rewards stop at a termination. The authors read the mask of its last step alone.
- `paper` has the authors' settings for antmaze and four of OGBench's arms, and cube-triple's
  everywhere else.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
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
from offbench.nn import (
    ACTIVATIONS,
    Adam,
    Critics,
    Flow,
    cosine_decay,
    flow_path,
    frozen_copy,
    play_chunks,
    polyak_update,
)


@dataclass(frozen=True)
class Config(RewardConfig):
    alpha: NonNegativeFloat = 1.0  # α, the weight of the flow loss: higher stays nearer the data
    expectile: Fraction = 0.9  # τ: 0.5 values the logged chunks, near 1 the best of them
    chunk: PositiveInt = 5  # h, actions that are chosen together
    critics: Annotated[int, Field(ge=2)] = 10  # value networks
    pessimism: NonNegativeFloat = 0.5  # ρ: their standard deviations below their mean, in a target
    flow_steps: PositiveInt = 10  # Euler steps from noise to a chunk
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target values
    average_rate: Fraction = 0.001  # Polyak rate of the flow that acts
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    actor_learning_rate: PositiveFloat = 3e-4  # for the flow
    decay_learning_rate: bool = False  # the flow's, along a cosine; the paper keeps it constant
    critic_learning_rate: PositiveFloat = 3e-4  # for the values


class RQL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        if config.chunk > info.longest_episode:
            raise offbench.OffbenchError(
                f"No episode holds a whole chunk: lower --chunk to {info.longest_episode} or less."
            )
        activation, size = ACTIVATIONS[config.activation], config.chunk * info.action_size
        sizes = config.width, config.depth
        self.flow = Flow(info.observation_size, size, *sizes, activation)
        self.averaged_flow = frozen_copy(self.flow)
        self.values = Critics(
            info.observation_size, size + 1, *sizes, config.critics, activation, "after"
        )
        self.target_values = frozen_copy(self.values)
        schedule = cosine_decay(info.steps) if config.decay_learning_rate else None
        self.flow_optimizer = Adam(
            self.flow.parameters(), config.actor_learning_rate, schedule=schedule
        )
        self.value_optimizer = Adam(self.values.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Chunks:
        return data.chunks(self.config.batch_size, self.config.chunk, self.config.discount)

    def spans(self, batch: Chunks) -> Tensor:
        """δ: uniform for half of the batch, and a whole number of Euler steps for the rest"""
        steps, spans = self.config.flow_steps, torch.rand_like(batch.rewards)
        whole = (spans * (steps + 1)).floor() / steps
        even = torch.arange(len(spans), device=spans.device) % 2 == 0
        return torch.where(even, spans, whole).unsqueeze(-1)

    @torch.no_grad()
    def reverse(self, observations: Tensor, chunks: Tensor, spans: Tensor) -> tuple[Tensor, Tensor]:
        """From x = A and f = 1, back along the present flow to f = 1 − δ."""
        points, times, stride = chunks, torch.ones_like(spans), spans / self.config.flow_steps
        for _ in range(self.config.flow_steps):
            points, times = points - stride * self.flow(observations, points, times), times - stride
        return points, times

    @torch.no_grad()
    def target(self, batch: Chunks) -> Tensor:
        """y = Σⱼ γʲ·rⱼ + γʰ(1 − d)·(mean − ρ·std of V̄(sₕ, z, 0)), for fresh noise z"""
        noise = torch.randn_like(batch.actions.flatten(1))
        start = torch.cat([noise, torch.zeros_like(noise[:, :1])], -1)
        values = self.target_values(batch.next_observations, start)
        cautious = values.mean(0) - self.config.pessimism * values.std(0, correction=0)
        return batch.rewards + batch.discounts * cautious

    def value_loss(self, batch: Chunks) -> Tensor:
        """|τ − 1[u < 0]|·u², with u = y − Vᵢ(s, x, f), where the log has the chunk's outcome"""
        path = self.reverse(batch.observations, batch.actions.flatten(1), self.spans(batch))
        errors = self.target(batch) - self.values(batch.observations, torch.cat(path, -1))
        weights = (self.config.expectile - (errors < 0).float()).abs()
        return (batch.complete * weights * errors.square()).mean()

    def actor_losses(self, batch: Chunks) -> tuple[Tensor, Tensor]:
        """(v − (A − z))² at (xₜ, t); and −mean V(s, xₜ + Δ·v, t + Δ), one Euler step on"""
        points, times, straight = flow_path(batch.actions.flatten(1))
        velocities = self.flow(batch.observations, points, times)
        errors = (velocities - straight).square().view_as(batch.actions)
        stride = (1 - times).clamp(max=1 / self.config.flow_steps)
        onward = torch.cat([points + stride * velocities, times + stride], -1)
        gain = batch.complete * self.values(batch.observations, onward)
        return (batch.mask.unsqueeze(-1) * errors).mean(), -gain.mean()

    def update(self, batch: Chunks, phase: None) -> Metrics:
        flow_loss, climb_loss = self.actor_losses(batch)
        value_loss = self.value_loss(batch)
        self.flow_optimizer.minimize(self.config.alpha * flow_loss + climb_loss)
        self.value_optimizer.minimize(value_loss)

        polyak_update(self.target_values, self.values, self.config.target_rate)
        polyak_update(self.averaged_flow, self.flow, self.config.average_rate)
        return {"value_loss": value_loss, "flow_loss": flow_loss, "value": -climb_loss}

    def plan(self, observations: Tensor) -> Tensor:
        return self.averaged_flow.sample(observations, self.config.flow_steps)

    def act(self, step: Step, memory: Memory) -> Tensor:
        return play_chunks(self.plan, self.config.chunk, step, memory)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        """V at f = 1, of a chunk of its own that is made to begin with this action."""
        rest = self.plan(observations)[:, self.info.action_size :]
        whole = torch.cat([actions, rest, torch.ones_like(actions[:, :1])], -1)
        return self.values(observations, whole).mean(0)

    search_space = {"alpha": (1.0, 10.0), "chunk": (1, 3)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=1_000_000,
            domains={
                "antmaze": {"alpha": 0.1, "expectile": 0.5, "chunk": 1, "reward_shift": -1.0},
            },
            datasets=single_tasks(
                {},
                {
                    "scene-*": {"alpha": 3.0, "expectile": 0.7},
                    "puzzle-3x3-*": {"expectile": 0.7},
                    "cube-double-*": {"alpha": 10.0},
                },
            ),
        ),
        "small": Preset(
            Config(
                batch_size=128,
                expectile=0.7,
                chunk=1,
                critics=3,
                flow_steps=5,
                target_rate=0.02,
                average_rate=0.01,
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
    offbench.main(RQL)
