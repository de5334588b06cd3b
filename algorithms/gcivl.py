"""Goal-Conditioned Implicit V-Learning: an expectile of how soon each goal can be reached.

Every step costs 1 until the goal. V leans towards the best logged transitions, and the policy
clones those that raise it. With no Q, it takes a lucky outcome for a good action, so it is
optimistic where the dynamics are random.

Park et al. 2024, "OGBench: Benchmarking Offline Goal-Conditioned RL", arXiv 2410.20092.

Deviations:
- The actor draws a batch of its own, where the authors relabel V's.
- Observations are standardised, except in OGBench's mazes, and by `paper` on all of its data.
- GELU is exact.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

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
    expectile: Fraction = 0.9  # τ: 0.5 values the logged policy, near 1 its best transitions
    beta: NonNegativeFloat = 10.0  # β, the inverse temperature (OGBench's α): 0 is plain cloning
    discount: Fraction = 0.99  # γ, which also sets how far ahead V's goals lie
    value_current: Fraction = 0.2  # the share of V's goals that are the step itself
    value_anywhere: Fraction = 0.3  # the share from the whole log; the rest come later on
    actor_anywhere: Fraction = 0.0  # the same for the actor; 0.5 joins short episodes together
    target_rate: Fraction = 0.005  # Polyak rate of the target values
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # for V and the actor


class GCIVL(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_goals = takes_images = imitates = True  # its rewards come from the goals
    claims = {"goals": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        inputs = Inputs.observation(config, info) + Inputs.goal(config, info)
        sizes = config.width, config.depth
        self.actor = GoalActor(inputs, info.action_size, *sizes, info.discrete)
        self.values = Heads(2, inputs, 1, *sizes)
        self.target_values = frozen_copy(self.values)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)
        self.value_optimizer = Adam(self.values.parameters(), config.learning_rate)

    def sample(self, data: Data) -> tuple[WithGoals, WithGoals]:
        config = self.config
        for_values = data.with_goals(
            config.batch_size,
            current=config.value_current,
            anywhere=config.value_anywhere,
            discount=config.discount,
        )
        return for_values, data.with_goals(config.batch_size, anywhere=config.actor_anywhere)

    def actor_loss(self, batch: WithGoals) -> Tensor:
        """−min(exp(β·[V(s′, g) − V(s, g)]), 100)·log π(a|s, g), where V is the heads' mean"""
        with torch.no_grad():
            after = self.values(batch.next_observations, batch.goals)
            advantage = (after - self.values(batch.observations, batch.goals)).mean(0).squeeze(-1)
        log_prob = self.actor.log_prob(self.actor(batch.observations, batch.goals), batch.actions)
        return awr_loss(advantage, log_prob, self.config.beta)

    @torch.no_grad()
    def target(self, batch: WithGoals) -> Tensor:
        """yᵢ = 0 at the goal, and elsewhere −1 + γ·V̄ᵢ(s′, g)"""
        after = self.target_values(batch.next_observations, batch.goals).squeeze(-1)
        return (1 - batch.reached) * (self.config.discount * after - 1)

    def value_loss(self, batch: WithGoals) -> Tensor:
        """Σᵢ |τ − 1[A < 0]|·(yᵢ − Vᵢ(s, g))², where A = min y − mean V̄(s, g)"""
        targets, inputs = self.target(batch), (batch.observations, batch.goals)
        advantage = targets.amin(0) - self.target_values(*inputs).squeeze(-1).mean(0)
        weight = (self.config.expectile - (advantage < 0).float()).abs()
        return (weight * (targets - self.values(*inputs).squeeze(-1)).square()).sum(0).mean()

    def update(self, batch: tuple[WithGoals, WithGoals], phase: None) -> Metrics:
        for_values, for_actor = batch
        actor_loss = self.actor_loss(for_actor)
        self.actor_optimizer.minimize(actor_loss)

        value_loss = self.value_loss(for_values)
        self.value_optimizer.minimize(value_loss)

        polyak_update(self.target_values, self.values, self.config.target_rate)
        return {"value_loss": value_loss, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.act(step.observations, step.goals, self.info.masked)

    search_space = {"beta": (3.0, 10.0), "actor_anywhere": (0.0, 0.5)}
    OGBENCH: Changes = {  # the authors' settings; a later match wins
        "ogbench/*-stitch-*": {"actor_anywhere": 0.5},
        "ogbench/*-explore-*": {"actor_anywhere": 1.0},
        "ogbench/powderworld-*": {"beta": 3.0},
        "ogbench/*-giant-*": {"discount": 0.995},
        "ogbench/*humanoidmaze-*": {"discount": 0.995},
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
        ),
    }


if __name__ == "__main__":
    offbench.main(GCIVL)
