"""Contrastive RL: tell the future of a step from the futures of the others in its batch.

The classifier's logit f(s, a, g) tends to log [p(g|s, a) / p(g)] plus a constant, which is the log
of the logged policy's Q. The policy improves on that once, so it does not join episodes together.

Eysenbach et al. 2022, "Contrastive Learning as Goal-Conditioned Reinforcement Learning", arXiv
2206.07568, in the form of Park et al. 2024, "OGBench", arXiv 2410.20092.

Deviations from OGBench:
- The actor draws a batch of its own, where the authors relabel the critics'.
- Observations are standardised, except in OGBench's mazes, and by `paper` on all of its data.
- GELU is exact.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import (
    OGBENCH_PIXELS,
    Changes,
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    PixelConfig,
    Preset,
    Step,
    WithGoals,
)
from offbench.nn import Adam, Inputs
from offbench.nn.goals import SMALL_ON_OGBENCH, Extraction, GoalActor, Heads, awr_loss, ddpg_bc_loss
from offbench.nn.networks import one_hot


@dataclass(frozen=True)
class Config(PixelConfig):
    extraction: Extraction = "ddpg_bc"  # the actor's loss; discrete actions always get awr
    alpha: NonNegativeFloat = 0.1  # α, the weight of cloning in ddpg_bc
    awr_beta: NonNegativeFloat = 3.0  # β, the inverse temperature of awr
    discount: Fraction = 0.99  # γ: a future k steps on has the chance (1 − γ)·γ^(k − 1)
    actor_anywhere: Fraction = 0.0  # the share of the actor's goals that come from the whole log
    latent_size: PositiveInt = 512  # of φ and ψ
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # for the critics and the actor


class Bilinear(nn.Module):
    """f(x, g) = φ(x)·ψ(g) / √latent_size, for each member."""

    def __init__(self, members: int, inputs: Inputs, goal: Inputs, config: Config) -> None:
        super().__init__()
        sizes = config.latent_size, config.width, config.depth
        self.phi, self.psi = Heads(members, inputs, *sizes), Heads(members, goal, *sizes)
        self.scale = config.latent_size**-0.5

    def forward(self, inputs: Tensor, goals: Tensor) -> Tensor:
        return (self.phi(inputs) * self.psi(goals)).sum(-1) * self.scale

    def loss(self, inputs: Tensor, goals: Tensor) -> Tensor:
        """The binary cross-entropy of f(xᵢ, gⱼ) against 1[i = j], over every pair"""
        phi, psi = self.phi(inputs) * self.scale, self.psi(goals)
        return F.softplus(phi @ psi.mT).mean() - (phi * psi).sum(-1).mean() / len(goals)


class CRL(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_goals = takes_images = imitates = True  # it uses no rewards at all
    claims = {"goals": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation, goal = Inputs.observation(config, info), Inputs.goal(config, info)
        action = info.action_size
        weighted = info.discrete or config.extraction == "awr"
        self.actor = GoalActor(
            observation + goal, action, config.width, config.depth, info.discrete
        )
        self.critics = Bilinear(2, observation + action, goal, config)
        self.value = Bilinear(1, observation, goal, config) if weighted else None
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *(self.value.parameters() if self.value else ())],
            config.learning_rate,
        )

    def sample(self, data: Data) -> tuple[WithGoals, WithGoals]:
        config = self.config
        for_critics = data.with_goals(config.batch_size, discount=config.discount)
        return for_critics, data.with_goals(config.batch_size, anywhere=config.actor_anywhere)

    def join(self, observations: Tensor, actions: Tensor) -> Tensor:
        actions = one_hot(actions, self.info.action_size) if self.info.discrete else actions
        return torch.cat([observations, actions], -1)

    def actor_loss(self, batch: WithGoals) -> Tensor:
        """−min f(s, μ, g) / mean |f| − α·log π(a|s, g), or AWR on min f(s, a, g) − f(s, g)"""
        outputs = self.actor(batch.observations, batch.goals)
        log_prob = self.actor.log_prob(outputs, batch.actions)
        actions = batch.actions if self.value else outputs.clamp(-1, 1)
        q = self.critics(self.join(batch.observations, actions), batch.goals).amin(0)
        if self.value:
            advantage = q - self.value(batch.observations, batch.goals)[0]
            return awr_loss(advantage, log_prob, self.config.awr_beta)
        return ddpg_bc_loss(q, log_prob, self.config.alpha)

    def critic_loss(self, batch: WithGoals) -> Tensor:
        """The contrastive loss of f(s, a, g), and for AWR that of f(s, g) too"""
        loss = self.critics.loss(self.join(batch.observations, batch.actions), batch.goals)
        return loss + self.value.loss(batch.observations, batch.goals) if self.value else loss

    def update(self, batch: tuple[WithGoals, WithGoals], phase: None) -> Metrics:
        for_critics, for_actor = batch
        actor_loss = self.actor_loss(for_actor)
        self.actor_optimizer.minimize(actor_loss)

        critic_loss = self.critic_loss(for_critics)
        self.critic_optimizer.minimize(critic_loss)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.act(step.observations, step.goals, self.info.masked)

    search_space = {"alpha": (0.03, 0.1, 0.3, 3.0)}
    OGBENCH: Changes = {  # the authors' settings; a later match wins
        "ogbench/pointmaze-*": {"alpha": 0.03},
        "ogbench/*antmaze-*": {"alpha": 0.1},
        "ogbench/*humanoidmaze-*": {"alpha": 0.1, "discount": 0.995},
        "ogbench/antsoccer-*": {"alpha": 0.3},
        "ogbench/*-play-*": {"alpha": 3.0},
        "ogbench/*-noisy-*": {"alpha": 0.1},
        "ogbench/*-stitch-*": {"actor_anywhere": 0.5},
        "ogbench/*-explore-*": {"actor_anywhere": 1.0, "alpha": 0.003},
        "ogbench/*-giant-*": {"discount": 0.995},
    }
    presets = {
        "paper": Preset(
            Config(batch_size=1024),
            steps=1_000_000,
            domains={"ogbench": {"standardize_observations": False}},
            datasets=OGBENCH,
            images=OGBENCH_PIXELS,
        ),
        "small": Preset(
            Config(width=64, latent_size=32, learning_rate=1e-3, alpha=0.03),
            datasets={**OGBENCH, **SMALL_ON_OGBENCH},
        ),
    }


if __name__ == "__main__":
    offbench.main(CRL)
