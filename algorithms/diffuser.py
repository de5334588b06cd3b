"""Diffuser: plan by denoising a whole window of states and actions, guided towards a high return.

The diffusion model never sees a reward. A second network learns the return of a noisy window, and
its gradient nudges each step of sampling. It plays the best plan's first action, and plans again.

Janner, Du, Tenenbaum and Levine 2022, "Planning with Diffusion for Flexible Behavior Synthesis",
arXiv 2205.09991.

`paper` has the authors' settings for locomotion, on all data.

Deviations:
- The U-Net is Diffusion Policy's, and J is one too, averaged over time. J trains for the whole run.
- J's returns are standardised, so `guidance` is in their standard deviations. The authors' 0.1 in
  raw returns is about 10 of these.
- Actions are scaled by their bounds. Weights are averaged at every update.
- The maze planner is left out: it needs a goal state and a controller that knows the task.
- `small` uses MLPs, and plans each step's change.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step, Windows
from offbench.nn import (
    Adam,
    NoiseSchedule,
    ResidualMLP,
    TemporalUNet,
    best_of,
    cosine_betas,
    cosine_decay,
    frozen_copy,
    polyak_update,
    sinusoidal_embedding,
)

ROWS_TO_FIT, FIRST_ACTION_WEIGHT, EMBEDDING = 50_000, 10.0, 32
PLANS_AT_ONCE = 2048  # bounds the memory of J's gradient


@dataclass(frozen=True)
class Config(BaseConfig):
    guidance: NonNegativeFloat = 10.0  # α, on ∇J; with 0 and one plan, this is cloning
    guide_steps: NonNegativeInt = 2  # nudges before each step of denoising
    unguided: NonNegativeInt = 2  # the last steps of denoising, which get none
    plans: PositiveInt = 64  # drawn at each step; the best by J is played
    horizon: Annotated[int, Field(ge=2)] = 32  # H, steps in a plan
    plan_changes: bool = False  # after the first state, model each step's difference
    diffusion_steps: PositiveInt = 20  # K, the levels of noise
    discount: Fraction = 0.99  # γ, of J's returns
    termination_reward: float = -100.0  # added when an episode terminates
    network: Literal["unet", "mlp"] = "unet"  # of the denoiser and of J
    width: PositiveInt = 32  # of the MLP, or of the U-Net's first level; each level doubles it
    depth: PositiveInt = 4  # the U-Net's levels, or the MLP's residual blocks
    average_rate: Fraction = 0.0005  # Polyak rate of the averaged networks
    learning_rate: PositiveFloat = 2e-4  # Adam's step size
    decay_learning_rate: bool = False  # along a cosine to zero; the paper keeps it constant


class OverPlans(nn.Module):
    """A network from a noisy plan and its level of noise to the plan's shape."""

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__()
        widths = [config.width * 2**level for level in range(config.depth)]
        self.network = (
            TemporalUNet(channels, EMBEDDING, widths)
            if config.network == "unet"
            else ResidualMLP(config.horizon * channels, EMBEDDING, config.width, config.depth)
        )

    def forward(self, plans: Tensor, levels: Tensor) -> Tensor:
        return self.network(plans, sinusoidal_embedding(levels, EMBEDDING).expand(len(plans), -1))


class Diffuser(offbench.Agent):
    config: Config
    first_state: Tensor  # 1.0 at the numbers of a plan that are the present state
    weights: Tensor
    change_scale: Tensor
    return_mean: Tensor
    return_std: Tensor
    claims = {"two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        shape = config.horizon, info.action_size + info.observation_size
        self.schedule = NoiseSchedule(cosine_betas(config.diffusion_steps))
        self.denoiser, self.guide = OverPlans(config, shape[1]), OverPlans(config, shape[1])
        self.averaged_denoiser = frozen_copy(self.denoiser)
        self.averaged_guide = frozen_copy(self.guide)
        first_state, weights = torch.zeros(shape), torch.ones(shape)
        first_state[0, info.action_size :], weights[0, : info.action_size] = 1, FIRST_ACTION_WEIGHT
        self.register_buffer("first_state", first_state)
        self.register_buffer("weights", weights)
        self.register_buffer("change_scale", torch.ones(info.observation_size))
        self.register_buffer("return_mean", torch.zeros(()))
        self.register_buffer("return_std", torch.ones(()))
        self.optimizer = Adam(
            [*self.denoiser.parameters(), *self.guide.parameters()],
            config.learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )

    def draw(self, data: Data, count: int, length: int) -> Windows:
        return data.windows(
            count,
            length,
            repeat_edges=True,
            discount=self.config.discount,
            termination_reward=self.config.termination_reward,
        )

    def prepare(self, data: Data) -> None:
        windows = self.draw(data, ROWS_TO_FIT, 2)
        returns = windows.returns_to_go[:, 0]
        self.change_scale.copy_(windows.observations.diff(dim=1)[:, 0].std(0) + 1e-6)
        self.return_mean.copy_(returns.mean())
        self.return_std.copy_(torch.where(returns.std() > 1e-6, returns.std(), 1.0))

    def sample(self, data: Data) -> Windows:
        return self.draw(data, self.config.batch_size, self.config.horizon)

    def plans_of(self, batch: Windows) -> Tensor:
        """τ, with each step's action and state side by side"""
        states = batch.observations
        if self.config.plan_changes:
            states = torch.cat([states[:, :1], states.diff(dim=1) / self.change_scale], 1)
        return torch.cat([batch.actions, states], -1)

    def from_here(self, plans: Tensor, known: Tensor) -> Tensor:
        """With the first state set to the true one."""
        return plans + self.first_state * (known - plans)

    def update(self, batch: Windows, phase: None) -> Metrics:
        """w·(τ̂(τᵏ, k) − τ)², and (J(τᵏ, k) − R)²"""
        plans = self.plans_of(batch)
        noisy, levels, _ = self.schedule.corrupt(plans)
        noisy = self.from_here(noisy, plans)
        errors = self.from_here(self.denoiser(noisy, levels), plans) - plans
        diffusion_loss = (self.weights * errors.square()).mean()
        returns = (batch.returns_to_go[:, 0] - self.return_mean) / self.return_std
        guide_loss = F.mse_loss(self.guide(noisy, levels).mean((1, 2)), returns)
        self.optimizer.minimize(diffusion_loss + guide_loss)
        polyak_update(self.averaged_denoiser, self.denoiser, self.config.average_rate)
        polyak_update(self.averaged_guide, self.guide, self.config.average_rate)
        return {"diffusion_loss": diffusion_loss, "guide_loss": guide_loss}

    def merit(self, plans: Tensor, levels: Tensor) -> Tensor:
        """J"""
        return self.averaged_guide(plans, levels).mean((1, 2))

    def denoise(self, plans: Tensor, level: int, known: Tensor) -> Tensor:
        """τ ← τ + α·σₖ²·∇J, and then one step of DDPM"""
        config, schedule = self.config, self.schedule
        levels, std = torch.full((1,), level, device=plans.device), schedule.posterior_std[level]
        gradient = torch.func.grad(lambda x: self.merit(x, levels).sum())
        for _ in range(config.guide_steps if config.guidance and level >= config.unguided else 0):
            slope = torch.cat([gradient(part) for part in plans.split(PLANS_AT_ONCE)])
            plans = self.from_here(plans + config.guidance * std**2 * slope, known)
        clean = self.averaged_denoiser(plans, levels)
        mean = schedule.clean_weight[level] * clean + schedule.noisy_weight[level] * plans
        return self.from_here(mean + std * torch.randn_like(plans), known)

    def act(self, step: Step, memory: Memory) -> Tensor:
        config, size = self.config, self.info.action_size
        known = F.pad(step.observations, (size, 0)).repeat(config.plans, 1).unsqueeze(1)
        noise = torch.randn(len(known), *self.weights.shape, device=known.device)
        plans = self.from_here(noise, known)
        for level in reversed(range(config.diffusion_steps)):
            plans = self.denoise(plans, level, known)
        merits = self.merit(plans, torch.zeros(1, device=plans.device)).view(config.plans, -1)
        return best_of(plans[:, 0, :size].unflatten(0, merits.shape), merits).clamp(-1, 1)

    search_space = {"guidance": (3.0, 10.0), "horizon": (2, 4)}
    presets = {
        "paper": Preset(
            Config(batch_size=64),
            steps=1_000_000,
            domains={"unknown": {"termination_reward": 0.0}},
            tasks={"halfcheetah": {"horizon": 4, "depth": 3, "guidance": 0.1, "unguided": 4}},
            datasets={"hopper-medium-expert-v2": {"guidance": 0.01, "unguided": 4}},
        ),
        "small": Preset(
            Config(
                batch_size=128,
                guide_steps=1,
                unguided=1,
                plans=8,
                horizon=4,
                plan_changes=True,
                diffusion_steps=8,
                network="mlp",
                width=64,
                depth=2,
                average_rate=0.01,
                learning_rate=2e-3,
                decay_learning_rate=True,
            ),
            domains={"unknown": {"termination_reward": 0.0}},
            checks={"two_modes": {"guidance": 0.0, "plans": 1}},
        ),
    }


if __name__ == "__main__":
    offbench.main(Diffuser)
