"""TD3-AWR: ReBRAC whose actor clones a logged action as far as it was a good one.

The pull towards the log is weighted by the advantage, as in IQL's actor, so where the log has a
good way and a bad one the policy is not held between them. With `eta` at 0 the loss is ReBRAC's.

Jackson, Berdica, Liesen, Whiteson and Foerster 2025, "A Clean Slate for Offline Reinforcement
Learning", arXiv 2504.11453.

Deviations:
- The paper gives ranges, and no one setting. `paper` takes the middle of each.
- Each update has a new batch, and the actor moves on every second. The authors take both of the
  critics' updates on one batch.
- The last step of an episode has no next action, so its target has no penalty.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import offbench
from offbench.agent import Data, Fraction, Info, Memory, Metrics, Preset, Sarsa, Step, TDConfig
from offbench.nn import Adam, Critics, frozen_copy, mlp, polyak_update, start_near_zero

MAX_WEIGHT = 100.0


@dataclass(frozen=True)
class Config(TDConfig):
    eta: NonNegativeFloat = 3.0  # η, on the advantage
    expectile: Fraction = 0.7  # τ, of V
    actor_beta: NonNegativeFloat = 0.02  # β₁, the weight of cloning in the actor's loss
    critic_beta: NonNegativeFloat = 0.01  # β₂, the weight of cloning in the target
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target networks
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 1e-3  # Adam's step size


class TD3AWR(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.actor = start_near_zero(mlp(*sizes, norm="after"), 1e-3).append(nn.Tanh())
        self.critics = start_near_zero(Critics(*sizes, norm="after"), 3e-3)
        self.value = mlp(info.observation_size, 1, config.width, config.depth)
        self.target_actor, self.target_critics = frozen_copy(self.actor), frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)
        valuing = [*self.critics.parameters(), *self.value.parameters()]
        self.critic_optimizer = Adam(valuing, config.learning_rate)

    def sample(self, data: Data) -> Sarsa:
        return data.sarsa(self.config.batch_size, self.config.n_steps, self.config.discount)

    def phase(self, step: int) -> bool:
        """Whether the actor and the targets move in this update."""
        return step % 2 == 1

    @torch.no_grad()
    def target(self, batch: Sarsa) -> Tensor:
        """y = r + γ(1 − d)·[min Q̄(s′, ã′) − β₂·‖ã′ − a′‖²], with ã′ = π̄(s′) + ε"""
        noise = (0.2 * torch.randn_like(batch.actions)).clamp(-0.5, 0.5)
        tried = (self.target_actor(batch.next_observations) + noise).clamp(-1, 1)
        penalty = self.config.critic_beta * (tried - batch.next_actions).square().sum(-1)
        later = self.target_critics(batch.next_observations, tried).amin(0)
        later = later - batch.continues * penalty
        return batch.rewards + self.config.discount * (1 - batch.terminals) * later

    def actor_loss(self, batch: Sarsa, advantage: Tensor) -> Tensor:
        """β₁·min(exp(η·A), 100)·‖π(s) − a‖² − min Q(s, π(s)) / mean |min Q|"""
        q = self.q_value(batch.observations, actions := self.actor(batch.observations))
        weights = torch.exp(self.config.eta * advantage).clamp(max=MAX_WEIGHT)
        cloning = weights * (actions - batch.actions).square().sum(-1)
        return (self.config.actor_beta * cloning - q / q.abs().mean().detach()).mean()

    def update(self, batch: Sarsa, phase: bool) -> Metrics:
        q = self.critics(batch.observations, batch.actions)
        advantage = q.detach().amin(0) - self.value(batch.observations)[:, 0]
        lopsided = (self.config.expectile - (advantage < 0).float()).abs()
        losses = {
            "critic_loss": (q - self.target(batch)).square().sum(0).mean(),
            "value_loss": (lopsided * advantage.square()).mean(),
        }
        self.critic_optimizer.minimize(losses["critic_loss"] + losses["value_loss"])
        if phase:
            losses["actor_loss"] = self.actor_loss(batch, advantage.detach())
            self.actor_optimizer.minimize(losses["actor_loss"])
            polyak_update(self.target_actor, self.actor, self.config.target_rate)
            polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return losses

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor(step.observations)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"actor_beta": (0.005, 0.02), "eta": (0.5, 3.0)}
    presets = {
        "paper": Preset(Config(batch_size=1024, standardize_observations=False), steps=2_000_000),
        "small": Preset(Config(actor_beta=0.05, target_rate=0.02, width=128, depth=2)),
    }


if __name__ == "__main__":
    offbench.main(TD3AWR)
