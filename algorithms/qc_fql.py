"""QC-FQL: Flow Q-Learning in which an action is a whole chunk, played without looking.

As in qc.py, the critic's h-step backup is unbiased. A one-step policy, distilled from the cloning
flow while it climbs Q, replaces the costly choice among N chunks.

Li, Zhou and Levine 2025, "Reinforcement Learning with Action Chunking", arXiv 2507.07969.

Deviations:
- As in qc.py: a chunk's rewards stop at a termination, and a chunk that one cuts short still trains
  the critic. Weights have PyTorch's default initialisation. `paper` is the offline half of a run.
- α is from Table 4, which covers five of OGBench's families; the rest get its usual 300. Other data
  gets fql.py's normalised Q term and rewards.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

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
    frozen_copy,
    mlp,
    play_chunks,
    polyak_update,
)


@dataclass(frozen=True)
class Config(RewardConfig):
    chunk: PositiveInt = 5  # h, the actions that are valued together, and played without looking
    alpha: NonNegativeFloat = 1.0  # α, the weight of distillation against the Q term
    normalize_q: bool = True  # divide the Q term by mean |Q|, so that α suits any reward scale
    flow_steps: PositiveInt = 10  # Euler steps from noise to a chunk
    pessimistic: bool = False  # the target takes the critics' minimum, not their mean
    discount: Fraction = 0.99  # γ, of one step
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    actor_learning_rate: PositiveFloat = 3e-4  # for the flow and the one-step policy
    decay_learning_rate: bool = False  # theirs, along a cosine; the paper keeps it constant
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size


class QCFQL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        if config.chunk > info.longest_episode:
            raise offbench.OffbenchError(
                f"No episode holds a whole chunk: lower --chunk to {info.longest_episode} or less."
            )
        activation, chunk_size = ACTIVATIONS[config.activation], config.chunk * info.action_size
        sizes = chunk_size, config.width, config.depth
        self.flow = Flow(info.observation_size, *sizes, activation)
        self.actor = mlp(info.observation_size + chunk_size, *sizes, activation)
        self.critics = Critics(info.observation_size, *sizes, activation=activation, norm="after")
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(
            [*self.flow.parameters(), *self.actor.parameters()],
            config.actor_learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Chunks:
        return data.chunks(self.config.batch_size, self.config.chunk, self.config.discount)

    def one_step(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """μ(s, z), not yet clipped, and its z"""
        noise = torch.randn(len(observations), self.flow.size, device=observations.device)
        return self.actor(torch.cat([observations, noise], dim=-1)), noise

    def plan(self, observations: Tensor) -> Tensor:
        return self.one_step(observations)[0].clamp(-1, 1)

    @torch.no_grad()
    def target(self, batch: Chunks) -> Tensor:
        """y = Σⱼ γʲ·rⱼ + γʰ(1 − d)·Q̄(sₕ, μ(sₕ, z))"""
        next_q = self.target_critics(batch.next_observations, self.plan(batch.next_observations))
        next_q = next_q.amin(0) if self.config.pessimistic else next_q.mean(0)
        return batch.rewards + batch.discounts * next_q

    def critic_loss(self, batch: Chunks) -> Tensor:
        """meanᵢ (Qᵢ(s, A) − y)², where the log has the chunk's outcome"""
        q = self.critics(batch.observations, batch.actions.flatten(1))
        return (batch.complete * (q - self.target(batch)).square()).mean()

    def flow_loss(self, batch: Chunks) -> Tensor:
        """(v(s, (1 − t)·z + t·A, t) − (A − z))², on the actions that were logged"""
        errors = self.flow.errors(batch.observations, batch.actions.flatten(1))
        return (batch.mask.unsqueeze(-1) * errors.view_as(batch.actions)).mean()

    def one_step_losses(self, batch: Chunks) -> tuple[Tensor, Tensor]:
        """(μ(s, z) − flow(s, z))², from the same z; and −Q(s, μ(s, z))"""
        chunks, noise = self.one_step(batch.observations)
        cloned = self.flow.integrate(batch.observations, noise, self.config.flow_steps)
        q = self.critics(batch.observations, chunks.clamp(-1, 1)).mean(0)
        scale = q.abs().mean().detach() if self.config.normalize_q else 1.0
        return F.mse_loss(chunks, cloned), -q.mean() / scale

    def update(self, batch: Chunks, phase: None) -> Metrics:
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
        return play_chunks(self.plan, self.config.chunk, step, memory)

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.act(step, memory)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Of the policy's chunk, made to begin with this action."""
        rest = self.plan(observations)[:, self.info.action_size :]
        return self.critics(observations, torch.cat([actions, rest], dim=-1)).mean(0)

    search_space = {"chunk": (2, 5), "alpha": (0.3, 1.0)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=1_000_000,
            domains={
                "antmaze": {"reward_shift": -1.0},
            },
            datasets=single_tasks(
                {"alpha": 300.0, "normalize_q": False},
                {"cube-triple-*": {"alpha": 100.0}, "cube-quadruple-*": {"alpha": 100.0}},
            ),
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
            # Routes are joined only between chunks, and these tasks' episodes are short.
            checks={"stitching": {"chunk": 1}, "two_modes": {"chunk": 2}},
        ),
    }


if __name__ == "__main__":
    offbench.main(QCFQL)
