"""RL with Prior Data: soft actor-critic from fresh weights, on half logged rows and half its own.

It has no offline phase and no cloning term. LayerNorm keeps a large ensemble of critics from
running away, so each step in the environment can be followed by many updates. It is the learner of
`offbench finetune --mode rlpd`; trained offline, it is plain SAC and nothing holds it to the log.

Ball, Smith, Kostrikov and Levine 2023, "Efficient Online Reinforcement Learning with Offline
Data", arXiv 2302.02948.

Deviations:
- An episode is played whole, and then its updates are taken.
- The first steps are the untrained policy's, and not uniform.
"""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import (
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Preset,
    Step,
    TDConfig,
    Transitions,
)
from offbench.nn import Adam, Critics, SoftActor, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    actor_period: PositiveInt = 20  # G, the critics' updates for each of the actor's
    critics: PositiveInt = 10  # E, the size of the ensemble
    subset: PositiveInt = 2  # Z, the target critics whose minimum is taken
    entropy_in_target: bool = True  # off where rewards are sparse, since it would drown them
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 2  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # Adam's step size

    def __post_init__(self) -> None:
        if self.subset > self.critics:
            raise ValueError("the subset cannot be larger than the ensemble")


class RLPD(SoftActor, offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        seen, sizes = info.observation_size, (config.width, config.depth)
        self.actor = mlp(seen, 2 * info.action_size, *sizes)
        self.critics = Critics(seen, info.action_size, *sizes, config.critics, norm="before")
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)
        self.add_entropy_weight(config.learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def phase(self, step: int) -> bool:
        """Whether the actor moves in this update."""
        return (step + 1) % self.config.actor_period == 0

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·[min over Z of Q̄ᵢ(s′, a′) − α·log π(a′|s′)]"""
        next_actions, log_prob = self.policy(batch.next_observations).sample()
        every = self.target_critics(batch.next_observations, next_actions)
        chosen = torch.rand(len(every), device=every.device).topk(self.config.subset).indices
        later = every.index_select(0, chosen).amin(0)
        later = later - self.config.entropy_in_target * self.entropy_weight() * log_prob
        return batch.rewards + self.config.discount * (1 - batch.terminals) * later

    def update(self, batch: Transitions, phase: bool) -> Metrics:
        q = self.critics(batch.observations, batch.actions)
        self.critic_optimizer.minimize(critic_loss := (q - self.target(batch)).square().mean())
        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        if not phase:
            return {"critic_loss": critic_loss}

        actions, log_prob = self.policy(batch.observations).sample()
        q = self.q_value(batch.observations, actions)
        self.actor_optimizer.minimize(actor_loss := (self.entropy_weight() * log_prob - q).mean())
        # The shared loss aims at an entropy of −dim(A), and this at half that.
        self.entropy_optimizer.minimize(self.entropy_loss(log_prob + self.info.action_size / 2))
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": -log_prob.mean()}

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.policy(step.observations).sample()[0]

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).mean(0)

    search_space = {"subset": (1, 2), "entropy_in_target": (True, False)}
    presets = {
        "paper": Preset(
            Config(standardize_observations=False),
            steps=1_000_000,
            domains={
                "antmaze": {"depth": 3, "entropy_in_target": False, "subset": 1},
                "adroit": {"depth": 3, "entropy_in_target": False},
            },
        ),
        "small": Preset(
            Config(
                batch_size=128,
                actor_period=2,
                critics=3,
                entropy_in_target=False,
                target_rate=0.02,
                width=64,
                learning_rate=2e-3,
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(RLPD)
