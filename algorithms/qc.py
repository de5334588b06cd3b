"""Q-chunking: value whole chunks of actions, and play the best of those that a flow proposes.

The critic sees every action behind the rewards that it sums, so its h-step backup has none of an
n-step return's bias. The flow only clones; taking the best of N chunks bounds how far the policy
strays from it.

Li, Zhou and Levine 2025, "Reinforcement Learning with Action Chunking", arXiv 2507.07969.

Deviations:
- A chunk's rewards stop at a termination, and a chunk that a termination cuts short still trains
  the critic, with its last action repeated. The authors sum on, and drop such chunks.
- Weights have PyTorch's default initialisation.
- `paper` has the authors' settings for OGBench, and uses them on all other data too, with fql.py's
  rewards. It is the offline half of their runs.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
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
    best_of,
    cosine_decay,
    frozen_copy,
    play_chunks,
    polyak_update,
)


@dataclass(frozen=True)
class Config(RewardConfig):
    chunk: PositiveInt = 5  # h, the actions that are valued together, and played without looking
    candidates: PositiveInt = 32  # N, chunks drawn to act, and for each target
    flow_steps: PositiveInt = 10  # Euler steps from noise to a chunk
    discount: Fraction = 0.99  # γ, of one step
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    actor_learning_rate: PositiveFloat = 3e-4  # for the flow
    decay_learning_rate: bool = False  # the flow's, along a cosine; the paper keeps it constant
    critic_learning_rate: PositiveFloat = 3e-4  # Adam's step size


class QC(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        if config.chunk > info.longest_episode:
            raise offbench.OffbenchError(
                f"No episode holds a whole chunk: lower --chunk to {info.longest_episode} or less."
            )
        activation = ACTIVATIONS[config.activation]
        sizes = info.observation_size, config.chunk * info.action_size, config.width, config.depth
        self.flow = Flow(*sizes, activation)
        self.critics = Critics(*sizes, activation=activation, norm="after")
        self.target_critics = frozen_copy(self.critics)
        self.flow_optimizer = Adam(
            self.flow.parameters(),
            config.actor_learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)

    def sample(self, data: Data) -> Chunks:
        return data.chunks(self.config.batch_size, self.config.chunk, self.config.discount)

    def proposals(self, observations: Tensor) -> Tensor:
        """Of shape (N, batch, h × action)."""
        return self.flow.sample(observations, self.config.flow_steps, self.config.candidates)

    def best_chunk(self, observations: Tensor) -> Tensor:
        """argmaxⱼ mean Q(s, Aⱼ)"""
        chunks = self.proposals(observations)
        return best_of(chunks, self.critics(observations, chunks).mean(0))

    @torch.no_grad()
    def target(self, batch: Chunks) -> Tensor:
        """y = Σⱼ γʲ·rⱼ + γʰ(1 − d)·mean Q̄(sₕ, A′), with A′ the best chunk there"""
        following = batch.next_observations
        next_q = self.target_critics(following, self.best_chunk(following)).mean(0)
        return batch.rewards + batch.discounts * next_q

    def critic_loss(self, batch: Chunks) -> Tensor:
        """meanᵢ (Qᵢ(s, A) − y)², where the log has the chunk's outcome"""
        q = self.critics(batch.observations, batch.actions.flatten(1))
        return (batch.complete * (q - self.target(batch)).square()).mean()

    def flow_loss(self, batch: Chunks) -> Tensor:
        """(v(s, (1 − t)·z + t·A, t) − (A − z))², on the actions that were logged"""
        errors = self.flow.errors(batch.observations, batch.actions.flatten(1))
        return (batch.mask.unsqueeze(-1) * errors.view_as(batch.actions)).mean()

    def update(self, batch: Chunks, phase: None) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)

        flow_loss = self.flow_loss(batch)
        self.flow_optimizer.minimize(flow_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"critic_loss": critic_loss, "flow_loss": flow_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return play_chunks(self.best_chunk, self.config.chunk, step, memory)

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.act(step, memory)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Of the best proposal, once each has been made to begin with this action."""
        rest = self.proposals(observations)[..., self.info.action_size :]
        chunks = torch.cat([actions.expand(len(rest), -1, -1), rest], dim=-1)
        return self.critics(observations, chunks).mean(0).amax(0)

    search_space = {"chunk": (2, 5), "candidates": (4, 16)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=1_000_000,
            domains={
                "antmaze": {"reward_shift": -1.0},
            },
            datasets=single_tasks({}, {"puzzle-3x3-*": {"candidates": 64}}),
        ),
        "small": Preset(
            Config(
                batch_size=128,
                candidates=8,
                flow_steps=5,
                target_rate=0.01,
                width=128,
                depth=2,
                activation="relu",
                actor_learning_rate=2e-3,
                decay_learning_rate=True,
                critic_learning_rate=1e-3,
            ),
            # Routes are joined only between chunks, and these tasks' episodes are short.
            # Between two equally good modes, the best candidate is always from the same one.
            checks={"stitching": {"chunk": 1}, "two_modes": {"chunk": 2, "candidates": 1}},
        ),
    }


if __name__ == "__main__":
    offbench.main(QC)
