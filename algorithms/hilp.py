"""Hilbert representations: a map in which distance is time, and a policy for each direction in it.

φ is trained so that −‖φ(s) − φ(g)‖ is the value of heading for g. Successor features of φ then give
a policy for every reward that is linear in it, and a new reward is fitted by least squares.

Park, Kreiman and Levine 2024, "Foundation Policies with Hilbert Representations", arXiv 2402.15567.

`paper` follows the authors' zero-shot code for ExORL's quadruped, on all data.

Deviations:
- The target encoders start as copies of the online ones.
- A termination ends the successor features, unless `bootstrap_always`.
- Inverses are found by Newton's iteration with a slight ridge, which compiles and exports.
- The rewards are centred, as the features are. First layers have no LayerNorm and tanh.
- It takes rewards only. The form that takes a goal is left out.
"""

from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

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
from offbench.nn import Adam, Ensemble, frozen_copy, polyak_update
from offbench.nn.zero_shot import Labelled, Successors, TaskActor, mixed_tasks, on_sphere

MEAN_RATE, RIDGE, NEWTON_STEPS = 0.005, 1e-4, 18


@dataclass(frozen=True)
class Config(BaseConfig):
    size: PositiveInt = 50  # d, of φ, F and z
    expectile: Fraction = 0.5  # τ, of the distance's TD errors
    random_goals: Fraction = 0.375  # the rest come later in the episode
    labels: PositiveInt = 10_000  # logged states whose rewards give z
    bootstrap_always: bool = False  # for logs whose terminations are one task's successes
    discount: Fraction = 0.98  # γ, of both the distance and the successor features
    target_rate: Fraction = 0.01  # Polyak rate of the target F; the encoders' is half that
    width: PositiveInt = 1024  # units in a hidden layer of F and of the actor
    depth: PositiveInt = 2  # hidden layers in each of their towers and heads
    encoder_width: PositiveInt = 512  # of φ's two hidden layers
    learning_rate: PositiveFloat = 1e-4  # of F and the actor
    encoder_learning_rate: PositiveFloat = 5e-4  # Adam's step size


@dataclass(frozen=True, kw_only=True)
class Batch(Transitions):
    goals: Tensor  # whole observations
    reached: Tensor


class HILP(offbench.Agent):
    config: Config
    centre: Tensor
    zero_shot = imitates = True
    claims = {"stitching": False}  # that task pays for an action, and z reads only states

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = info, config.size, config.width, config.depth
        self.encoders = Ensemble(2, info.observation_size, config.size, config.encoder_width, 2)
        self.successors, self.actor = Successors(*sizes), TaskActor(*sizes)
        self.target_encoders = frozen_copy(self.encoders)
        self.target_successors = frozen_copy(self.successors)
        self.register_buffer("centre", torch.zeros(config.size))
        self.labelled = Labelled(info, config.labels)
        self.encoder_optimizer = Adam(self.encoders.parameters(), config.encoder_learning_rate)
        self.successor_optimizer = Adam(self.successors.parameters(), config.learning_rate)
        self.actor_optimizer = Adam(self.actor.parameters(), config.learning_rate)

    def prepare(self, data: Data) -> None:
        self.labelled.prepare(data)

    def sample(self, data: Data) -> Batch:
        rows = data.rows(self.config.batch_size, transitions=True)
        goals = data.goal_rows(rows, anywhere=self.config.random_goals, discount=0.99)
        return Batch(
            **vars(data.transitions_at(rows)),
            goals=data.gather("observations", goals),
            reached=(goals.index == rows.index).float(),
        )

    def distance_loss(self, batch: Batch) -> Tensor:
        """Σᵢ |τ − [A < 0]|·(−1 + γ·V̄ᵢ(s′, g) − Vᵢ(s, g))², where A is the targets' advantage"""
        going, discount = 1 - batch.reached, self.config.discount
        with torch.no_grad():
            states = torch.stack([batch.observations, batch.next_observations, batch.goals])
            here, there, goal = self.target_encoders(states).unbind(1)
            targets = going * (discount * value(there, goal) - 1)
            advantage = targets.amin(0) - value(here, goal).mean(0)
        values = value(*self.encoders(torch.stack([batch.observations, batch.goals])).unbind(1))
        weights = (self.config.expectile - (advantage < 0).float()).abs()
        return (weights * (targets - values).square()).sum(0).mean()

    @torch.no_grad()
    def features(self, observations: Tensor) -> Tensor:
        """f(s) = φ₁(s), less its running mean"""
        return self.encoders(observations, members=1)[0] - self.centre

    def q(self, successors: Successors, observations: Tensor, tasks: Tensor) -> Tensor:
        """minᵢ Fᵢ(s, ã, z)·z"""
        actions = self.actor.noisy(observations, tasks)
        return (successors(observations, actions, tasks) * tasks).sum(-1).amin(0)

    def critic_loss(self, batch: Batch, features: Tensor, tasks: Tensor) -> Tensor:
        """Σᵢ (Fᵢ(s, a, z)·z − f(s′)·z − γ(1 − d)·minⱼ F̄ⱼ(s′, a′, z)·z)²"""
        with torch.no_grad():
            goes_on = 1 - batch.terminals * (not self.config.bootstrap_always)
            later = self.q(self.target_successors, batch.next_observations, tasks)
            target = (features * tasks).sum(-1) + self.config.discount * goes_on * later
        q = (self.successors(batch.observations, batch.actions, tasks) * tasks).sum(-1)
        return (q - target).square().sum(0).mean()

    def update(self, batch: Batch, phase: None) -> Metrics:
        features = self.features(batch.next_observations)
        tasks = mixed_tasks(whitened(features))
        distance_loss = self.distance_loss(batch)
        critic_loss = self.critic_loss(batch, features, tasks)
        self.encoder_optimizer.minimize(distance_loss)
        self.successor_optimizer.minimize(critic_loss)

        actor_loss = -self.q(self.successors, batch.observations, tasks).mean()
        self.actor_optimizer.minimize(actor_loss)

        self.centre.add_(MEAN_RATE * features.mean(0))
        polyak_update(self.target_encoders, self.encoders, self.config.target_rate / 2)
        polyak_update(self.target_successors, self.successors, self.config.target_rate)
        return {
            "distance_loss": distance_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
        }

    def task_of(self, observations: Tensor, rewards: Tensor) -> Tensor:
        """z = proj(argmin Σ (r − f(s′)·z)²)"""
        return on_sphere((rewards - rewards.mean()) @ whitened(self.features(observations)))

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor(step.observations, self.labelled.task(self.task_of, step, memory))

    search_space = {"size": (16, 50), "expectile": (0.5, 0.9)}
    presets = {
        "paper": Preset(
            Config(batch_size=1024),
            steps=1_000_000,
            datasets={"*/*-singletask-*": {"bootstrap_always": True}},
        ),
        "small": Preset(
            Config(
                batch_size=128,
                size=32,
                expectile=0.9,
                labels=4000,
                discount=0.95,
                target_rate=0.02,
                width=96,
                depth=1,
                encoder_width=64,
                learning_rate=1e-3,
                encoder_learning_rate=1e-3,
            ),
            datasets={"*/*-singletask-*": {"bootstrap_always": True}},
        ),
    }


def value(states: Tensor, goals: Tensor) -> Tensor:
    """V(s, g) = −‖φ(s) − φ(g)‖"""
    return -(states - goals).square().sum(-1).clamp(min=1e-6).sqrt()


def whitened(features: Tensor) -> Tensor:
    """f·C⁻¹ up to its scale, where C = E[f·fᵀ] is inverted by X ← X·(2 − C·X)"""
    f = features.double()  # C magnifies rounding by up to 1/RIDGE, so tf32 or bf16 would diverge
    inverse = identity = torch.eye(f.shape[-1], dtype=f.dtype, device=f.device)
    moment = f.T @ f / f.square().sum().clamp(min=1e-12) + RIDGE * identity
    for _ in range(NEWTON_STEPS):
        inverse = inverse @ (2 * identity - moment @ inverse)
    return (f @ inverse).float()


if __name__ == "__main__":
    offbench.main(HILP)
