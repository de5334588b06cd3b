"""Goal-Conditioned Implicit Q-Learning: IQL, where every step costs 1 until the goal.

V regresses on an upper expectile of Q over the data's actions, and Q backs up from V. The policy
climbs Q while it stays near the logged action, or else clones with advantage weights.

Kostrikov, Nair and Levine 2021, arXiv 2110.06169, in the form of Park et al. 2024, "OGBench:
Benchmarking Offline Goal-Conditioned RL", arXiv 2410.20092.

Deviations from OGBench:
- The actor draws a batch of its own, where the authors relabel the critics'.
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
from offbench.nn.goals import SMALL_ON_OGBENCH, Extraction, GoalActor, Heads, awr_loss, ddpg_bc_loss
from offbench.nn.networks import one_hot


@dataclass(frozen=True)
class Config(PixelConfig):
    expectile: Fraction = 0.9  # τ: 0.5 values the logged policy, near 1 its best actions
    extraction: Extraction = "ddpg_bc"  # the actor's loss; discrete actions always get awr
    alpha: NonNegativeFloat = 0.3  # α, the weight of cloning in ddpg_bc
    awr_beta: NonNegativeFloat = 3.0  # β, the inverse temperature of awr
    discount: Fraction = 0.99  # γ, which also sets how far ahead the critics' goals lie
    value_current: Fraction = 0.2  # the share of the critics' goals that are the step itself
    value_anywhere: Fraction = 0.3  # the share from the whole log; the rest come later on
    actor_anywhere: Fraction = 0.0  # the same for the actor; 0.5 joins short episodes together
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # for Q, V and the actor


class GCIQL(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_goals = takes_images = imitates = True  # its rewards come from the goals
    claims = {"goals": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        inputs = Inputs.observation(config, info) + Inputs.goal(config, info)
        sizes = config.width, config.depth
        self.weighted = info.discrete or config.extraction == "awr"
        self.actor = GoalActor(inputs, info.action_size, *sizes, info.discrete)
        self.value = Heads(1, inputs, 1, *sizes)
        self.critics = Heads(2, inputs + info.action_size, 1, *sizes)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)
        self.critic_optimizer = Adam(
            [*self.value.parameters(), *self.critics.parameters()], config.learning_rate
        )

    def sample(self, data: Data) -> tuple[WithGoals, WithGoals]:
        config = self.config
        for_critics = data.with_goals(
            config.batch_size,
            current=config.value_current,
            anywhere=config.value_anywhere,
            discount=config.discount,
        )
        return for_critics, data.with_goals(config.batch_size, anywhere=config.actor_anywhere)

    def q(self, critics: Heads, batch: WithGoals, actions: Tensor) -> Tensor:
        actions = one_hot(actions, self.info.action_size) if self.info.discrete else actions
        return critics(batch.observations, batch.goals, actions).squeeze(-1)

    def advantage(self, critics: Heads, batch: WithGoals) -> Tensor:
        """min Q(s, a, g) − V(s, g)"""
        q = self.q(critics, batch, batch.actions).amin(0)
        return q - self.value(batch.observations, batch.goals).flatten()

    def actor_loss(self, batch: WithGoals) -> Tensor:
        """−min Q(s, μ, g) / mean |Q| − α·log π(a|s, g), or −min(exp(β·advantage), 100)·log π"""
        outputs = self.actor(batch.observations, batch.goals)
        log_prob = self.actor.log_prob(outputs, batch.actions)
        if self.weighted:
            return awr_loss(self.advantage(self.critics, batch), log_prob, self.config.awr_beta)
        q = self.q(self.critics, batch, outputs.clamp(-1, 1)).amin(0)
        return ddpg_bc_loss(q, log_prob, self.config.alpha)

    def value_loss(self, batch: WithGoals) -> Tensor:
        """|τ − 1[u < 0]|·u², where u = min Q̄(s, a, g) − V(s, g)"""
        advantage = self.advantage(self.target_critics, batch)
        weight = (self.config.expectile - (advantage < 0).float()).abs()
        return (weight * advantage.square()).mean()

    @torch.no_grad()
    def target(self, batch: WithGoals) -> Tensor:
        """y = 0 at the goal, and elsewhere −1 + γ·V(s′, g)"""
        after = self.value(batch.next_observations, batch.goals).flatten()
        return (1 - batch.reached) * (self.config.discount * after - 1)

    def critic_loss(self, batch: WithGoals) -> Tensor:
        """Σᵢ (Qᵢ(s, a, g) − y)²"""
        errors = self.q(self.critics, batch, batch.actions) - self.target(batch)
        return errors.square().sum(0).mean()

    def update(self, batch: tuple[WithGoals, WithGoals], phase: None) -> Metrics:
        for_critics, for_actor = batch
        actor_loss = self.actor_loss(for_actor)
        self.actor_optimizer.minimize(actor_loss)

        value_loss, critic_loss = self.value_loss(for_critics), self.critic_loss(for_critics)
        self.critic_optimizer.minimize(value_loss + critic_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.act(step.observations, step.goals, self.info.masked)

    search_space = {"alpha": (0.003, 0.03, 0.3, 1.0)}
    OGBENCH: Changes = {  # the authors' settings; a later match wins
        "ogbench/pointmaze-*": {"alpha": 0.003},
        "ogbench/*antmaze-*": {"alpha": 0.3},
        "ogbench/*humanoidmaze-*": {"alpha": 0.1, "discount": 0.995},
        "ogbench/antsoccer-*": {"alpha": 0.1},
        "ogbench/*-play-*": {"alpha": 1.0},
        "ogbench/*-noisy-*": {"alpha": 0.03},
        "ogbench/*-stitch-*": {"actor_anywhere": 0.5},
        "ogbench/*-explore-*": {"actor_anywhere": 1.0, "alpha": 0.01},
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
            Config(width=64, learning_rate=1e-3, target_rate=0.05, alpha=0.03),
            datasets={**OGBENCH, **SMALL_ON_OGBENCH},
        ),
    }


if __name__ == "__main__":
    offbench.main(GCIQL)
