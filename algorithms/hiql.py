"""Hierarchical Implicit Q-Learning: one policy picks a subgoal, and another heads for it.

Far from a goal, one step changes V by less than its noise. So the high policy is judged over k
steps, and the low one on subgoals that are near. One V, learned as in GCIVL, serves both, and its
code φ(s, g) for a goal is what passes between them.

Park et al. 2023, "HIQL: Offline Goal-Conditioned RL with Latent States as Actions", arXiv
2307.11949, in the form of Park et al. 2024, "OGBench", arXiv 2410.20092.

Deviations from OGBench:
- The policies draw a batch of their own, where the authors relabel V's.
- Observations are standardised, except in OGBench's mazes, and by `paper` on all of its data.
- GELU is exact.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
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
from offbench.nn import Adam, Inputs, frozen_copy, polyak_update
from offbench.nn.goals import SMALL_ON_OGBENCH, GoalActor, Heads, awr_loss


@dataclass(frozen=True)
class Config(PixelConfig):
    subgoal_steps: PositiveInt = 25  # k: how far ahead a subgoal lies
    code_size: PositiveInt = 10  # of φ
    expectile: Fraction = 0.7  # τ: 0.5 values the logged policy, near 1 its best transitions
    high_beta: NonNegativeFloat = 3.0  # β of the high policy (OGBench's α): 0 is plain cloning
    low_beta: NonNegativeFloat = 3.0  # β of the low policy
    discount: Fraction = 0.99  # γ, which also sets how far ahead V's goals lie
    value_current: Fraction = 0.2  # the share of V's goals that are the step itself
    value_anywhere: Fraction = 0.3  # the share from the whole log; the rest come later on
    actor_anywhere: Fraction = 0.0  # the same for the high policy; 0.5 joins short episodes
    target_rate: Fraction = 0.005  # Polyak rate of the target values
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # for every network


@dataclass(frozen=True)
class Legs:
    """The first leg of a way to each goal."""

    observations: Tensor
    actions: Tensor
    next_observations: Tensor
    low_goals: Tensor  # k steps on, or at the episode's end
    subgoals: Tensor  # the observation there, or at the goal if the episode comes to it sooner
    goals: Tensor


class HIQL(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_goals = takes_images = imitates = True  # its rewards come from the goals
    claims = {"goals": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        code, sizes = config.code_size, (config.width, config.depth)
        observation = Inputs.observation(config, info)
        with_goal, with_code = observation + Inputs.goal(config, info), observation + code
        self.high_actor = GoalActor(with_goal, code, *sizes, discrete=False)
        self.low_actor = GoalActor(with_code, info.action_size, *sizes, info.discrete)
        self.encoder = Heads(1, with_goal, code, *sizes)
        self.values = Heads(2, with_code, 1, *sizes)
        self.optimizer = Adam(self.parameters(), config.learning_rate)  # all so far
        self.target_values = frozen_copy(self.values)

    def sample(self, data: Data) -> tuple[WithGoals, Legs]:
        config, count = self.config, self.config.batch_size
        for_values = data.with_goals(
            count,
            current=config.value_current,
            anywhere=config.value_anywhere,
            discount=config.discount,
        )
        rows = data.rows(count, transitions=True)
        ahead = rows.shift(rows.transitions_left.clamp(max=config.subgoal_steps))
        later, anywhere = data.goal_rows(rows), data.rows(count, transitions=True)
        stray = torch.rand(count, device=rows.index.device) < config.actor_anywhere
        return for_values, Legs(
            observations=data.gather("observations", rows),
            actions=data.gather("actions", rows),
            next_observations=data.gather("next_observations", rows),
            low_goals=data.gather("goals", ahead),
            subgoals=data.gather(
                "observations", ahead.where(stray | (ahead.index < later.index), later)
            ),
            goals=data.gather("goals", anywhere.where(stray, later)),
        )

    def rescale(self, codes: Tensor) -> Tensor:
        return F.normalize(codes, dim=-1) * self.config.code_size**0.5

    def code(self, observations: Tensor, goals: Tensor) -> Tensor:
        """φ(s, g), of length √code_size"""
        return self.rescale(self.encoder(observations, goals)[0])

    @torch.no_grad()
    def gain(self, start: Tensor, end: Tensor, goals: Tensor) -> Tensor:
        """V(end, g) − V(start, g), where V is the heads' mean"""
        before, after = (self.values(s, self.code(s, goals)) for s in (start, end))
        return (after - before).mean(0).squeeze(-1)

    def high_loss(self, batch: Legs) -> Tensor:
        """−min(exp(β·[V(w, g) − V(s, g)]), 100)·log π_high(φ(s, w)|s, g), for the subgoal w"""
        code = self.code(batch.observations, self.info.goal_of(batch.subgoals)).detach()
        log_prob = self.high_actor.log_prob(self.high_actor(batch.observations, batch.goals), code)
        advantage = self.gain(batch.observations, batch.subgoals, batch.goals)
        return awr_loss(advantage, log_prob, self.config.high_beta)

    def low_loss(self, batch: Legs) -> Tensor:
        """−min(exp(β·[V(s′, w) − V(s, w)]), 100)·log π_low(a|s, φ(s, w))"""
        code = self.code(batch.observations, batch.low_goals)
        if not self.info.observation_space.images:  # on pixels, V alone teaches φ too little
            code = code.detach()
        log_prob = self.low_actor.log_prob(self.low_actor(batch.observations, code), batch.actions)
        advantage = self.gain(batch.observations, batch.next_observations, batch.low_goals)
        return awr_loss(advantage, log_prob, self.config.low_beta)

    @torch.no_grad()
    def target(self, batch: WithGoals) -> Tensor:
        """yᵢ = 0 at the goal, and elsewhere −1 + γ·V̄ᵢ(s′, φ(s′, g)); φ has no target copy"""
        code = self.code(batch.next_observations, batch.goals)
        after = self.target_values(batch.next_observations, code).squeeze(-1)
        return (1 - batch.reached) * (self.config.discount * after - 1)

    def value_loss(self, batch: WithGoals) -> Tensor:
        """Σᵢ |τ − 1[A < 0]|·(yᵢ − Vᵢ(s, φ(s, g)))², where A = min y − mean V̄(s, φ(s, g))"""
        targets = self.target(batch)
        inputs = batch.observations, self.code(batch.observations, batch.goals)
        advantage = targets.amin(0) - self.target_values(*inputs).squeeze(-1).mean(0)
        weight = (self.config.expectile - (advantage < 0).float()).abs()
        return (weight * (targets - self.values(*inputs).squeeze(-1)).square()).sum(0).mean()

    def update(self, batch: tuple[WithGoals, Legs], phase: None) -> Metrics:
        for_values, legs = batch
        high_loss, low_loss = self.high_loss(legs), self.low_loss(legs)
        value_loss = self.value_loss(for_values)
        self.optimizer.minimize(high_loss + low_loss + value_loss)
        polyak_update(self.target_values, self.values, self.config.target_rate)
        return {"value_loss": value_loss, "high_loss": high_loss, "low_loss": low_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        code = self.rescale(self.high_actor(step.observations, step.goals))
        return self.low_actor.act(step.observations, code, self.info.masked)

    search_space = {"subgoal_steps": (10, 25), "actor_anywhere": (0.0, 0.5)}
    OGBENCH: Changes = {  # the authors' settings; a later match wins
        "ogbench/*-play-*": {"subgoal_steps": 10},
        "ogbench/*-noisy-*": {"subgoal_steps": 10},
        "ogbench/*-stitch-*": {"actor_anywhere": 0.5},
        "ogbench/*-explore-*": {"actor_anywhere": 1.0, "high_beta": 10.0, "low_beta": 10.0},
        "ogbench/*-giant-*": {"discount": 0.995},
        "ogbench/*humanoidmaze-*": {"discount": 0.995, "subgoal_steps": 100},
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
            Config(width=64, learning_rate=1e-3, target_rate=0.05),
            datasets={**OGBENCH, **SMALL_ON_OGBENCH},
            checks={"goals": {"subgoal_steps": 1}},
        ),
    }


if __name__ == "__main__":
    offbench.main(HIQL)
