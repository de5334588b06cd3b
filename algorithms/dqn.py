"""Deep Q-Network: Q-learning on the log, with nothing to keep it to the logged actions.

This is the baseline that offline methods for discrete actions are measured against. It works where
the log has tried every action. `double` makes it Double DQN. If the log has a `duration` for each
decision, the future is discounted by that much time, which gives SDQN and SDDQN. The logged reward
is then all that the decision earned, discounted to its start.

Mnih et al. 2015, "Human-level control through deep reinforcement learning". van Hasselt, Guez and
Silver 2016, arXiv 1509.06461. Fatemi et al. 2022, "Semi-Markov Offline Reinforcement Learning for
Healthcare", arXiv 2203.09365.

Deviations:
- An MLP, with the settings that discrete BCQ's code has for vectors: Adam, and a Polyak target.
  The semi-Markov forms have the same, not those of their authors' gridworld.
"""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

import offbench
from offbench.agent import Data, Decisions, Fraction, Info, Memory, Metrics, Preset, Step, TDConfig
from offbench.nn import Adam, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    double: bool = False  # the online network picks the next action, and the target values it
    semi_markov: bool = True  # discount by the log's `duration`, if it has one
    discount: Fraction = 0.99  # γ, of one step, or of a duration of 1
    target_rate: Fraction = 0.005  # Polyak rate of the target network
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # Adam's step size


class DQN(offbench.Agent):
    config: Config
    action_types = ("discrete",)
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.critic = mlp(info.observation_size, info.action_size, config.width, config.depth)
        self.target_critic = frozen_copy(self.critic)
        self.optimizer = Adam(self.critic.parameters(), config.learning_rate)

    def sample(self, data: Data) -> Decisions:
        config = self.config
        timed = config.semi_markov and "duration" in self.info.extras
        return data.decisions(config.batch_size, config.n_steps, config.discount, timed)

    @torch.no_grad()
    def target(self, batch: Decisions) -> Tensor:
        """y = ρ + γᵏ(1 − d)·Q̄(s′, b), with b = argmax Q̄(s′, ·), or for Double, argmax Q(s′, ·)"""
        values = self.target_critic(batch.next_observations)
        judged = self.critic(batch.next_observations) if self.config.double else values
        best = self.info.masked(judged, batch.next_observations).argmax(-1, keepdim=True)
        next_q = values.gather(-1, best).squeeze(-1)
        discounts = self.config.discount**batch.durations
        return batch.rewards + discounts * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Decisions) -> Tensor:
        """Huber(Q(s, a) − y)"""
        return F.huber_loss(self.q_value(batch.observations, batch.actions), self.target(batch))

    def update(self, batch: Decisions, phase: None) -> Metrics:
        critic_loss = self.critic_loss(batch)
        self.optimizer.minimize(critic_loss)
        polyak_update(self.target_critic, self.critic, self.config.target_rate)
        return {"critic_loss": critic_loss, "duration": batch.durations.mean()}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.info.masked(self.critic(step.observations), step.observations).argmax(-1)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critic(observations).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    search_space = {"double": (False, True), "n_steps": (1, 3)}
    presets = {
        "paper": Preset(
            Config(batch_size=64),
            steps=1_000_000,
        ),
        "small": Preset(
            Config(target_rate=0.02, width=128, learning_rate=1e-3),
        ),
    }


if __name__ == "__main__":
    offbench.main(DQN)
