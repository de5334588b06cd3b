"""Batch-Constrained Q-learning for discrete actions: Double DQN among the actions the log takes.

A classifier G clones the log. Both the target and the policy consider only the actions that G finds
nearly as likely as its favourite. If the log has a `duration` for each decision, the future is
discounted by that much time, as in dqn.py, which gives SBCQ.

Fujimoto, Conti, Ghavamzadeh and Pineau 2019, "Benchmarking Batch Deep Reinforcement Learning
Algorithms", arXiv 1910.01708. Fatemi et al. 2022, "Semi-Markov Offline Reinforcement Learning for
Healthcare", arXiv 2203.09365.

Deviations:
- `paper` has the authors' settings for vectors, not Atari's. SBCQ has the same.
- An action exactly at the threshold is allowed, so 1 is cloning. The authors' would allow none.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

import offbench
from offbench.agent import Data, Decisions, Fraction, Info, Memory, Metrics, Preset, Step, TDConfig
from offbench.nn import Adam, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    threshold: Fraction = 0.3  # τ, of the likeliest action's chance: 0 is Double DQN, 1 is cloning
    logit_penalty: NonNegativeFloat = 0.01  # on the squares of G's logits
    semi_markov: bool = True  # discount by the log's `duration`, if it has one
    discount: Fraction = 0.99  # γ, of one step, or of a duration of 1
    target_rate: Fraction = 0.005  # Polyak rate of the target network
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # for Q and G


class DiscreteBCQ(offbench.Agent):
    config: Config
    action_types = ("discrete",)
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.critic, self.clone = mlp(*sizes), mlp(*sizes)
        self.target_critic = frozen_copy(self.critic)
        self.optimizer = Adam(
            [*self.critic.parameters(), *self.clone.parameters()], config.learning_rate
        )

    def sample(self, data: Data) -> Decisions:
        config = self.config
        timed = config.semi_markov and "duration" in self.info.extras
        return data.decisions(config.batch_size, config.n_steps, config.discount, timed)

    def best_allowed(self, observations: Tensor) -> Tensor:
        """argmax Q(s, b), over the b with G(b|s) / max G(·|s) ≥ τ"""
        logits = self.info.masked(self.clone(observations), observations)
        allowed = (logits - logits.amax(-1, keepdim=True)).exp() >= self.config.threshold
        return self.critic(observations).masked_fill(~allowed, -torch.inf).argmax(-1)

    @torch.no_grad()
    def target(self, batch: Decisions) -> Tensor:
        """y = ρ + γᵏ(1 − d)·Q̄(s′, b), with b the best allowed action there"""
        best = self.best_allowed(batch.next_observations).unsqueeze(-1)
        next_q = self.target_critic(batch.next_observations).gather(-1, best).squeeze(-1)
        discounts = self.config.discount**batch.durations
        return batch.rewards + discounts * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Decisions) -> Tensor:
        """Huber(Q(s, a) − y)"""
        return F.huber_loss(self.q_value(batch.observations, batch.actions), self.target(batch))

    def clone_loss(self, batch: Decisions) -> Tensor:
        """−log G(a|s) + 0.01·logits²"""
        logits = self.clone(batch.observations)
        penalty = self.config.logit_penalty * logits.square().mean()
        return F.cross_entropy(logits, batch.actions) + penalty

    def update(self, batch: Decisions, phase: None) -> Metrics:
        critic_loss, clone_loss = self.critic_loss(batch), self.clone_loss(batch)
        self.optimizer.minimize(critic_loss + clone_loss)
        polyak_update(self.target_critic, self.critic, self.config.target_rate)
        return {
            "critic_loss": critic_loss,
            "clone_loss": clone_loss,
            "duration": batch.durations.mean(),
        }

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.best_allowed(step.observations)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critic(observations).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    search_space = {"threshold": (0.03, 0.1, 0.3, 0.6)}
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
    offbench.main(DiscreteBCQ)
