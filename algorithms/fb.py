"""Forward-Backward representations: one run with no rewards, and then a policy for any reward.

F(s, a, z)·B(s′) learns how often the policy for z will visit s′. A reward becomes z = E[r·B(s′)],
and F·z is then its Q. With `conservative`, unlogged actions are pushed down as in CQL: their value
(VC-FB), or their whole measure (MC-FB).

Touati, Rapin and Ollivier 2023, "Does Zero-Shot Reinforcement Learning Exist?", arXiv 2209.14935.
Jeen, Bewley and Cullen 2024, "Zero-Shot Reinforcement Learning from Low Quality Data",
arXiv 2309.15178.

Deviations:
- `paper` has the settings for ExORL, on all data. There is no flow actor, as later work has.
- A termination ends the measure, unless `bootstrap_always`. The authors' tasks have none.
- The actions from π(s′) are valued at s, where they join the logsumexp, and not at s′.
- First layers have no LayerNorm and tanh, and the gradient is not clipped.
- `small` centres the rewards: a constant would turn z towards the data's mean feature. MC-FB's
  start from 0 instead, since a lower measure is pessimistic only where no reward is negative.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import offbench
from offbench.agent import (
    BaseConfig,
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Preset,
    Step,
    Transitions,
)
from offbench.nn import Adam, frozen_copy, mlp, polyak_update
from offbench.nn.zero_shot import Labelled, Successors, TaskActor, mixed_tasks, on_sphere


@dataclass(frozen=True)
class Config(BaseConfig):
    size: PositiveInt = 50  # d, of F, B and z
    conservative: Literal["none", "value", "measure"] = "none"  # FB, VC-FB or MC-FB
    budget: NonNegativeFloat = 50.0  # τ: the penalty's weight is tuned to hold it at this
    labels: PositiveInt = 10_000  # logged states whose rewards give z
    centre_rewards: bool = False  # take their mean away first
    bootstrap_always: bool = False  # for logs whose terminations are one task's successes
    discount: Fraction = 0.98  # γ
    target_rate: Fraction = 0.01  # Polyak rate of the target F and B
    width: PositiveInt = 1024  # units in a hidden layer of F and of the actor
    depth: PositiveInt = 2  # hidden layers in each of their towers and heads
    backward_width: PositiveInt = 256  # B has one layer more
    learning_rate: PositiveFloat = 1e-4  # Adam's step size


class FB(offbench.Agent):
    config: Config
    zero_shot = imitates = True
    claims = {"stitching": False}  # that task pays for an action, and z reads only states

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info, config.size, config.width, config.depth
        self.forwards, self.actor = Successors(*sizes), TaskActor(*sizes)
        self.backwards = mlp(
            info.observation_size, config.size, config.backward_width, config.depth + 1
        )
        self.target_forwards = frozen_copy(self.forwards)
        self.target_backwards = frozen_copy(self.backwards)
        self.log_alpha = nn.Parameter(torch.zeros(()))
        self.labelled = Labelled(info, config.labels)
        rate = config.learning_rate
        self.optimizer = Adam([*self.forwards.parameters(), *self.backwards.parameters()], rate)
        self.actor_optimizer = Adam(self.actor.parameters(), rate)
        self.alpha_optimizer = Adam([self.log_alpha], rate)

    def prepare(self, data: Data) -> None:
        self.labelled.prepare(data)

    @torch.no_grad()
    def target(self, batch: Transitions, tasks: Tensor) -> Tensor:
        """γ(1 − d)·minᵢ F̄ᵢ(s′ⱼ, a′ⱼ, zⱼ)·B̄(s′ₖ), for each pair of rows j and k"""
        following = batch.next_observations
        forwards = self.target_forwards(following, self.actor.noisy(following, tasks), tasks)
        measure = (forwards @ on_sphere(self.target_backwards(following)).T).amin(0)
        goes_on = 1 - batch.terminals * (not self.config.bootstrap_always)
        return self.config.discount * goes_on.unsqueeze(-1) * measure

    def measure_loss(self, forwards: Tensor, backwards: Tensor, target: Tensor) -> Tensor:
        """Σᵢ [½·mean over j ≠ k of (Mᵢ − γ·M̄)² − mean of Mᵢ's diagonal], with Mᵢ = Fᵢ·Bᵀ"""
        errors = (forwards @ backwards.T - target).square()
        return (apart(errors) / 2 - (forwards * backwards).sum(-1).mean(-1)).sum()

    def orthonormality_loss(self, backwards: Tensor) -> Tensor:
        """mean over j ≠ k of (Bⱼ·Bₖ)² − 2·mean ‖Bⱼ‖²"""
        return apart((backwards @ backwards.T).square()) - 2 * backwards.square().sum(-1).mean()

    def penalty(self, batch: Transitions, tasks: Tensor, logged: Tensor, b: Tensor) -> Tensor:
        """Σᵢ [logsumexp over 12 actions of Fᵢ·x − Fᵢ(s, a, z)·x], where x is z or each B(s′ₖ)"""
        with torch.no_grad():
            uniform = 2 * torch.rand(6, *batch.actions.shape, device=tasks.device) - 1
            states = batch.observations, batch.next_observations
            own = [self.actor.noisy(each, tasks, 2) for each in states]
        others = self.forwards(batch.observations, torch.cat([uniform, *own]), tasks)
        every = torch.cat([others, logged.unsqueeze(1).expand(-1, 2, -1, -1)], 1)
        values = (every * tasks).sum(-1) if self.config.conservative == "value" else every @ b.T
        return (values.logsumexp(1) - values[:, -1]).sum(0).mean()

    def actor_loss(self, observations: Tensor, tasks: Tensor) -> Tensor:
        """−minᵢ Fᵢ(s, ã, z)·z"""
        forwards = self.forwards(observations, self.actor.noisy(observations, tasks), tasks)
        return -(forwards * tasks).sum(-1).amin(0).mean()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        backwards = on_sphere(self.backwards(batch.next_observations))
        tasks = mixed_tasks(backwards.detach())
        forwards = self.forwards(batch.observations, batch.actions, tasks)
        losses = {
            "measure_loss": self.measure_loss(forwards, backwards, self.target(batch, tasks)),
            "orthonormality_loss": self.orthonormality_loss(backwards),
        }
        total = losses["measure_loss"] + losses["orthonormality_loss"]
        if self.config.conservative != "none":
            penalty = losses["penalty"] = self.penalty(batch, tasks, forwards, backwards)
            total = total + self.log_alpha.detach().exp() * penalty
            self.alpha_optimizer.minimize(self.log_alpha * (self.config.budget - penalty.detach()))
        self.optimizer.minimize(total)

        losses["actor_loss"] = self.actor_loss(batch.observations, tasks)
        self.actor_optimizer.minimize(losses["actor_loss"])

        polyak_update(self.target_forwards, self.forwards, self.config.target_rate)
        polyak_update(self.target_backwards, self.backwards, self.config.target_rate)
        return losses

    def task_of(self, observations: Tensor, rewards: Tensor) -> Tensor:
        """z = proj(E[r·B(s′)])"""
        if self.config.centre_rewards:
            by_measure = self.config.conservative == "measure"
            rewards = rewards - (rewards.amin() if by_measure else rewards.mean())
        return on_sphere(rewards @ on_sphere(self.backwards(observations)))

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor(step.observations, self.labelled.task(self.task_of, step, memory))

    search_space = {"size": (16, 50), "conservative": ("none", "value")}
    presets = {
        "paper": Preset(
            Config(batch_size=512),
            steps=1_000_000,
            datasets={"*/*-singletask-*": {"bootstrap_always": True}},
        ),
        "small": Preset(
            Config(
                batch_size=128,
                size=40,
                budget=4.3,  # an F that ignores the action pays 2·log 12, or 4.97
                labels=4000,
                centre_rewards=True,
                discount=0.95,
                target_rate=0.02,
                width=96,
                depth=1,
                backward_width=64,
                learning_rate=1e-3,
            ),
            datasets={"*/*-singletask-*": {"bootstrap_always": True}},
        ),
    }


def apart(pairs: Tensor) -> Tensor:
    """The mean of a square matrix off its diagonal."""
    count = pairs.shape[-1]
    off = 1 - torch.eye(count, device=pairs.device)
    return (pairs * off).sum((-2, -1)) / max(count * (count - 1), 1)


if __name__ == "__main__":
    offbench.main(FB)
