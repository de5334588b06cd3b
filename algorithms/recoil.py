"""Relaxed Coverage for Off-policy Imitation Learning: imitate, and learn the way back from the log.

With no rewards and no discriminator, Q is held high on the demonstrations and every other step pays
a cost. Values spread back from the demonstrations, so the policy learns from the mixed data how to
reach them, which cloning cannot. Without `--demonstrations`, it imitates the log's best episode.

Sikchi, Zheng, Zhang and Niekum 2024, "Dual RL: Unification and New Methods for Reinforcement and
Imitation Learning", arXiv 2302.08560. This is ReCOIL.

Deviations:
- The critics' loss is that of the authors' code, which is squared where the paper's is linear.
- The code's ±200 follows the discount here, as ±2 / (1 − γ).
- `paper` has one temperature. The authors raise it for a dataset until Q stops diverging.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import (
    BaseConfig,
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Pairs,
    Preset,
    Step,
    Transitions,
)
from offbench.nn import Adam, Critics, GaussianActor, cosine_decay, frozen_copy, mlp, polyak_update
from offbench.nn.goals import awr_loss

STEP_COST = 2.0
MAX_EXPONENT = 7.0


@dataclass(frozen=True)
class Config(BaseConfig):
    temperature: PositiveFloat = 5.0  # T of the soft maximum in V; raise it if Q diverges
    beta: NonNegativeFloat = 3.0  # of the advantage weights: 0 clones the whole log
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    actor_learning_rate: PositiveFloat = 3e-4  # falls along a cosine
    critic_learning_rate: PositiveFloat = 3e-4  # for Q and V


class ReCOIL(offbench.Agent):
    config: Config
    takes_demonstrations = True
    claims = {"stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.actor, self.critics = GaussianActor(*sizes), Critics(*sizes)
        self.target_critics = frozen_copy(self.critics)
        self.value = mlp(info.observation_size, 1, *sizes[2:])
        self.highest = STEP_COST / (1 - config.discount)
        self.actor_optimizer = Adam(
            self.actor.parameters(), config.actor_learning_rate, schedule=cosine_decay(info.steps)
        )
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *self.value.parameters()], config.critic_learning_rate
        )

    def sample(self, data: Data) -> tuple[Transitions, Pairs]:
        return data.transitions(self.config.batch_size), data.demonstrations(self.config.batch_size)

    def value_loss(self, advantage: Tensor) -> Tensor:
        """(eᶻ − z − 1)·e⁻ᶜ, with z = min(A / T, 7) and c the batch's largest z, or at least −1"""
        z = (advantage / self.config.temperature).clamp(max=MAX_EXPONENT)
        return ((z.exp() - z - 1) * torch.exp(-z.detach().amax().clamp(min=-1))).mean()

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = −2 + γ·V(s′), where a termination is worth −2 / (1 − γ)"""
        next_value = self.value(batch.next_observations).squeeze(-1)
        after = torch.where(batch.terminals > 0, -self.highest, next_value)
        return self.config.discount * after - STEP_COST

    def critic_loss(self, batch: Transitions, shown: Pairs) -> Tensor:
        """Σᵢ ½(Qᵢ(s_E, a_E) − 2 / (1 − γ))² + ½(Qᵢ(s, a) − y)²"""
        expert = self.critics(shown.observations, shown.actions) - self.highest
        mixed = self.critics(batch.observations, batch.actions) - self.target(batch)
        return (expert.square() + mixed.square()).sum(0).mean() / 2

    def update(self, batch: tuple[Transitions, Pairs], phase: None) -> Metrics:
        mixed, shown = batch
        q = self.target_critics(mixed.observations, mixed.actions).amin(0)
        advantage = q - self.value(mixed.observations).squeeze(-1)
        value_loss, critic_loss = self.value_loss(advantage), self.critic_loss(mixed, shown)
        self.critic_optimizer.minimize(value_loss + critic_loss)

        log_prob = self.actor.log_prob(mixed.observations, mixed.actions)
        actor_loss = awr_loss(advantage, log_prob, self.config.beta)
        self.actor_optimizer.minimize(actor_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.mode(step.observations)

    search_space = {"temperature": (5.0, 20.0), "beta": (0.3, 3.0)}
    presets = {
        "paper": Preset(Config(batch_size=1024), steps=1_000_000),
        "small": Preset(
            Config(target_rate=0.02, width=128, actor_learning_rate=1e-3, critic_learning_rate=2e-3)
        ),
    }


if __name__ == "__main__":
    offbench.main(ReCOIL)
