"""Planning with a Latent Dynamics Model: learn what actions do, and plan a way to any goal.

An encoder and a recurrent predictor are fitted together, with no rewards, decoder or policy. Terms
on the codes' variance, and an inverse model, keep the codes from collapsing. To act, MPPI searches
for the actions whose predicted codes come nearest to the goal's.

Sobal, Zhang, Cho, Balestriero, Rudner and LeCun 2025, "Learning from Reward-Free Offline Data: A
Case for Planning with Latent Dynamics Models", arXiv 2502.14819. This is PLDM.

Deviations:
- The encoder is an MLP on states, where the authors' is convolutional on pixels.
- There is one predictor, and so no cost on disagreement, as in their released code.
- Where a goal is only a part of an observation, another MLP learns to give its code.
- `paper` has their weights for the two-room task, which they tune for each dataset, and a length
  that is ours.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import BaseConfig, Data, Info, Memory, Metrics, Preset, Step
from offbench.nn import Adam, cosine_decay, mlp


@dataclass(frozen=True)
class Config(BaseConfig):
    window: PositiveInt = 15  # actions that are predicted through in training
    variance_weight: NonNegativeFloat = 3.98  # keeps each feature spread across the batch
    covariance_weight: NonNegativeFloat = 6.92  # keeps the features uncorrelated
    time_variance_weight: NonNegativeFloat = 0.245  # keeps each feature spread along a window
    smoothness_weight: NonNegativeFloat = 0.742  # keeps consecutive codes near each other
    inverse_weight: NonNegativeFloat = 1.07  # makes two codes tell the action between them
    horizon: PositiveInt = 96  # actions in a plan
    plans: PositiveInt = 2000  # tried at each step
    plan_noise: PositiveFloat = 1.4  # their spread about the last step's plan
    temperature: PositiveFloat = 0.005  # λ of MPPI: lower follows the best plan alone
    code_size: Annotated[int, Field(ge=2)] = 512  # of z
    width: PositiveInt = 512  # units in each of an MLP's two hidden layers
    learning_rate: PositiveFloat = 1.75e-4  # falls along a cosine


@dataclass(frozen=True)
class Paths:
    observations: Tensor  # (time + 1, batch, observation)
    actions: Tensor  # (time, batch, action)
    mask: Tensor  # (time, batch), 1.0 where the action and its outcome were logged


def too_narrow(codes: Tensor) -> Tensor:
    """mean max(0, 1 − √(variance + 1e-4)), with the variance along the first axis"""
    return F.relu(1 - (codes.var(0) + 1e-4).sqrt()).mean()


class PLDM(offbench.Agent):
    config: Config
    takes_goals = imitates = True  # it needs no rewards
    claims = {"goals": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        if config.batch_size < 2:
            raise offbench.OffbenchError("A variance needs a --batch-size of 2 or more.")
        code, width = config.code_size, config.width
        self.encoder = mlp(info.observation_size, code, width, 2).append(nn.LayerNorm(code))
        self.predictor, self.norm = nn.GRUCell(info.action_size, code), nn.LayerNorm(code)
        self.inverse = mlp(2 * code, info.action_size, width, 2)
        partial_goals = info.goal_size < info.observation_size
        self.goal_encoder = mlp(info.goal_size, code, width, 2) if partial_goals else None
        schedule = cosine_decay(info.steps)
        self.optimizer = Adam(self.parameters(), config.learning_rate, schedule=schedule)

    def sample(self, data: Data) -> Paths:
        first = data.rows(self.config.batch_size, transitions=True)
        rows, real = first.window(self.config.window)
        seen = [data.gather("observations", first)[:, None], data.gather("next_observations", rows)]
        return Paths(
            observations=torch.cat(seen, 1).transpose(0, 1),
            actions=data.gather("actions", rows).transpose(0, 1),
            mask=(real & (rows.transitions_left >= 0)).float().T,
        )

    def predict(self, codes: Tensor, actions: Tensor) -> Tensor:
        """ẑ after one action."""
        return self.norm(self.predictor(actions, codes))

    def losses(self, batch: Paths) -> Metrics:
        codes, shares = self.encoder(batch.observations), batch.mask / batch.mask.sum()

        def mean_square(errors: Tensor) -> Tensor:
            return (errors.square().mean(-1) * shares).sum()

        predicted = [codes[0]]
        for actions in batch.actions:
            predicted.append(self.predict(predicted[-1], actions))
        centred, size = codes[0] - codes[0].mean(0), self.config.code_size
        covariance = centred.T @ centred / (len(centred) - 1)
        off_diagonal = covariance * (1 - torch.eye(size, device=codes.device))
        guesses = self.inverse(torch.cat([codes[:-1], codes[1:]], -1))
        losses = {
            "prediction_loss": mean_square(torch.stack(predicted[1:]) - codes[1:]),
            "variance_loss": too_narrow(codes[0]),
            "covariance_loss": off_diagonal.square().sum() / (size * (size - 1)),
            "time_variance_loss": too_narrow(codes),
            "smoothness_loss": mean_square(codes[1:] - codes[:-1]),
            "inverse_loss": mean_square(guesses - batch.actions),
        }
        if self.goal_encoder is not None:
            goals = self.goal_encoder(self.info.goal_of(batch.observations[0]))
            losses["goal_loss"] = F.mse_loss(goals, codes[0].detach())
        return losses

    def update(self, batch: Paths, phase: None) -> Metrics:
        losses = self.losses(batch)
        weighted = (
            getattr(self.config, name.replace("_loss", "_weight"), 1.0) * loss
            for name, loss in losses.items()
        )
        self.optimizer.minimize(torch.stack(list(weighted)).sum())
        return losses

    def costs(self, observations: Tensor, goals: Tensor, plans: Tensor) -> Tensor:
        """C = Σₜ mean (ẑₜ − z_goal)², for plans of shape (plan, episode, time, action)"""
        wanted = (self.goal_encoder or self.encoder)(goals).repeat(len(plans), 1)
        codes, total = self.encoder(observations).repeat(len(plans), 1), plans.new_zeros(())
        for actions in plans.flatten(0, 1).unbind(1):
            codes = self.predict(codes, actions)
            total = total + (codes - wanted).square().mean(-1)
        return total.unflatten(0, plans.shape[:2])

    def act(self, step: Step, memory: Memory) -> Tensor:
        """The plan becomes the mean of noisy copies of it, weighted by exp(−C / λ)."""
        assert step.goals is not None
        config = self.config
        shape = len(step.goals), config.horizon, self.info.action_size
        noise = config.plan_noise * torch.randn(config.plans, *shape, device=step.goals.device)
        plans = (memory.get("plan", step.goals.new_zeros(shape)) + noise).clamp(-1, 1)
        costs = self.costs(step.observations, step.goals, plans)
        weights = (-costs / config.temperature).softmax(0)
        plan = (weights[..., None, None] * plans).sum(0)
        memory["plan"] = torch.cat([plan[:, 1:], plan[:, -1:]], 1)
        return plan[:, 0].clamp(-1, 1)

    search_space = {"horizon": (8, 16), "smoothness_weight": (0.7, 5.0)}
    presets = {
        "paper": Preset(Config(batch_size=64), steps=100_000),
        "small": Preset(
            Config(
                batch_size=64,
                window=5,
                horizon=12,
                plans=100,
                plan_noise=0.7,
                temperature=0.05,
                code_size=16,
                width=64,
                learning_rate=3e-3,
            ),
            checks={"goals": {"horizon": 2}},  # a long plan outlasts this task's episodes
        ),
    }


if __name__ == "__main__":
    offbench.main(PLDM)
