"""Quasimetric RL: push all states apart, while each logged step stays at most 1 long.

The distance obeys the triangle inequality by construction, so the most that it can grow to is the
length of the shortest logged route. The policy steers a latent model towards the goal. Random
transitions are treated as if they could be chosen.

Wang et al. 2023, "Optimal Goal-Reaching Reinforcement Learning via Quasimetric Learning", arXiv
2304.01203, in the form of Park et al. 2024, "OGBench", arXiv 2410.20092.

Deviations from OGBench:
- A goal that is only part of an observation, or of a stack of frames, gets an encoder of its own,
  and the constraint also holds each state at distance 0 from the goal that it has reached.
- The actor draws a batch of its own, where the authors relabel the distance's.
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

GROUP_SIZE = 8


@dataclass(frozen=True)
class Config(PixelConfig):
    tolerance: PositiveFloat = 0.05  # ε: the mean square by which steps may exceed a length of 1
    extraction: Extraction = "ddpg_bc"  # the actor's loss; discrete actions always get awr
    alpha: NonNegativeFloat = 0.003  # α, the weight of cloning in ddpg_bc
    awr_beta: NonNegativeFloat = 3.0  # β, the inverse temperature of awr
    actor_anywhere: Fraction = 0.0  # the share of the actor's goals that come from the whole log
    groups: PositiveInt = 64  # of 8 numbers each, in the latent
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # for every network, and for log λ


class IntervalQuasimetric(nn.Module):
    """Each group's length is that of ∪ⱼ [xⱼ, max(xⱼ, yⱼ)]; d mixes their mean and their maximum."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = x.unflatten(-1, (-1, GROUP_SIZE)), y.unflatten(-1, (-1, GROUP_SIZE))
        # Interval j adds what lies beyond every interval i that starts before it. Unlike a sort,
        # this compiles.
        order, x_i, x_j = torch.arange(GROUP_SIZE, device=x.device), x[..., None], x[..., None, :]
        before = (x_i < x_j) | ((x_i == x_j) & (order[:, None] < order))
        lengths = (y - torch.where(before, y[..., None], x_j).amax(-2)).relu().sum(-1)
        return torch.lerp(lengths.amax(-1), lengths.mean(-1), self.mix.sigmoid())


class QRL(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_goals = takes_images = imitates = True  # it uses no rewards at all
    claims = {"goals": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation, goal = Inputs.observation(config, info), Inputs.goal(config, info)
        action = info.action_size
        latent, sizes = config.groups * GROUP_SIZE, (config.width, config.depth)
        weighted = info.discrete or config.extraction == "awr"
        self.encoder = Heads(1, observation, latent, *sizes)
        self.goal_encoder = Heads(1, goal, latent, *sizes) if goal != observation else None
        self.distance = IntervalQuasimetric()
        self.dynamics = None if weighted else Heads(1, latent + action, latent, *sizes)
        self.log_multiplier = nn.Parameter(torch.zeros(()))
        self.critic_optimizer = Adam(self.parameters(), config.learning_rate)  # all so far
        self.actor = GoalActor(observation + goal, action, *sizes, info.discrete)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)

    def sample(self, data: Data) -> tuple[WithGoals, WithGoals]:
        config = self.config
        for_distance = data.with_goals(config.batch_size, anywhere=1.0)
        return for_distance, data.with_goals(config.batch_size, anywhere=config.actor_anywhere)

    def encode_goals(self, goals: Tensor) -> Tensor:
        return (self.goal_encoder or self.encoder)(goals)[0]

    def actor_loss(self, batch: WithGoals) -> Tensor:
        """d(ẑ(s, μ), g) / mean d − α·log π(a|s, g), or AWR on d(s, g) − d(s′, g)"""
        outputs = self.actor(batch.observations, batch.goals)
        log_prob = self.actor.log_prob(outputs, batch.actions)
        here, goals = self.encoder(batch.observations)[0], self.encode_goals(batch.goals)
        if self.dynamics:
            predicted = here + self.dynamics(here, outputs.clamp(-1, 1))[0]
            return ddpg_bc_loss(-self.distance(predicted, goals), log_prob, self.config.alpha)
        after = self.encoder(batch.next_observations)[0]
        advantage = self.distance(here, goals) - self.distance(after, goals)
        return awr_loss(advantage, log_prob, self.config.awr_beta)

    def spread_loss(self, batch: WithGoals, here: Tensor) -> Tensor:
        """100·softplus(5 − d(s, g) / 100), which stops pushing at about 500 steps"""
        far = self.distance(here, self.encode_goals(batch.goals))
        return 100 * F.softplus(5 - far / 100).mean()

    def violation(self, batch: WithGoals, here: Tensor, after: Tensor) -> Tensor:
        """c = max(d(s, s′) − 1, 0)², and with partial goals also d(s, the goal reached in s)²"""
        excess = (self.distance(here, after) - 1).relu().square()
        if self.goal_encoder:
            reached = self.encode_goals(self.info.goal_of(batch.observations))
            excess = excess + self.distance(here, reached).square()
        return excess.mean()

    def constraint_loss(self, violation: Tensor) -> Tensor:
        """sg(λ)·c + λ·(ε − sg(c)): the distance lowers c, and λ grows while c exceeds ε"""
        multiplier, slack = self.log_multiplier.exp(), self.config.tolerance - violation.detach()
        return multiplier.detach() * violation + multiplier * slack

    def dynamics_loss(self, batch: WithGoals, here: Tensor, after: Tensor) -> Tensor:
        """½[d(s′, ẑ) + d(ẑ, s′)], where ẑ = φ(s) + MLP(φ(s), a)"""
        assert self.dynamics
        predicted = here + self.dynamics(here, batch.actions)[0]
        return (self.distance(after, predicted) + self.distance(predicted, after)).mean() / 2

    def update(self, batch: tuple[WithGoals, WithGoals], phase: None) -> Metrics:
        steps, for_actor = batch
        actor_loss = self.actor_loss(for_actor)
        self.actor_optimizer.minimize(actor_loss)

        here, after = self.encoder(steps.observations)[0], self.encoder(steps.next_observations)[0]
        losses = {"spread_loss": self.spread_loss(steps, here)}
        if self.dynamics:
            losses["dynamics_loss"] = self.dynamics_loss(steps, here, after)
        violation = self.violation(steps, here, after)
        self.critic_optimizer.minimize(sum(losses.values(), self.constraint_loss(violation)))
        return losses | {"violation": violation, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.act(step.observations, step.goals, self.info.masked)

    search_space = {"alpha": (0.0003, 0.003, 0.03, 0.3)}
    OGBENCH: Changes = {  # the authors' settings; a later match wins
        "ogbench/pointmaze-*": {"alpha": 0.0003},
        "ogbench/*antmaze-*": {"alpha": 0.003},
        "ogbench/*humanoidmaze-*": {"alpha": 0.001},
        "ogbench/antsoccer-*": {"alpha": 0.003},
        "ogbench/*-play-*": {"alpha": 0.3},
        "ogbench/*-noisy-*": {"alpha": 0.03},
        "ogbench/*-stitch-*": {"actor_anywhere": 0.5},
        "ogbench/*-explore-*": {"actor_anywhere": 1.0, "alpha": 0.001},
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
            Config(width=64, groups=4, learning_rate=1e-3), datasets={**OGBENCH, **SMALL_ON_OGBENCH}
        ),
    }


if __name__ == "__main__":
    offbench.main(QRL)
