"""Decision Diffuser: imagine the observations of a good future, then work out how to get there.

A diffusion model of observations alone is guided towards a high return without a classifier. An
inverse-dynamics model turns the plan's first step into an action, and it plans again every step.

Ajay, Du, Gupta, Tenenbaum, Jaakkola and Agrawal 2022, "Is Conditional Generative Modeling all you
need for Decision-Making?", arXiv 2211.15657.

Deviations:
- The authors' settings are for hopper-medium-expert alone. Returns are standardised, not divided
  by 400, and elsewhere the target is a high quantile of the data's.
- The U-Net is Diffusion Policy's, whose condition scales channels as well as shifting them.
- On data of an unknown domain, observations are scaled more by their range than by their ranks.
  Where a log spends most of its time in one place, ranks squeeze the way there into almost nothing.
- The inverse model learns from transitions of its own. Weights are averaged at every update.
- `small` uses an MLP and plans each step's change: within its budget, the error of a planned
  observation is larger than one step's movement. It also tells the model the time: where rewards
  are costs, a high return would otherwise only say that the episode is about to end.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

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
    Windows,
)
from offbench.nn import (
    Adam,
    NoiseSchedule,
    Quantiles,
    ResidualMLP,
    TemporalUNet,
    cosine_betas,
    cosine_decay,
    frozen_copy,
    mlp,
    polyak_update,
    sinusoidal_embedding,
)

ROWS_TO_FIT = 100_000
QUANTILES = 100
TARGET_QUANTILE = 0.95


@dataclass(frozen=True)
class Config(BaseConfig):
    target_return: float | None = None  # discounted; none takes a high quantile of the data's
    guidance: NonNegativeFloat = 1.2  # ω: 0 ignores the return, and above 1 exaggerates it
    condition_dropout: Fraction = 0.25  # p, how often training withholds the return
    temperature: NonNegativeFloat = 0.5  # scales the noise when sampling
    horizon: Annotated[int, Field(ge=2)] = 100  # H, observations in a plan
    plan_changes: bool = False  # after the first observation, model each step's difference
    tell_time: bool = False  # the return's code also reads how much of the episode has passed
    evenness: Fraction = 0.0  # 0 scales observations by their ranks, and 1 by their range
    diffusion_steps: PositiveInt = 200  # K, the levels of noise
    discount: Fraction = 0.99  # γ
    termination_reward: float = -100.0  # added when an episode terminates
    network: Literal["unet", "mlp"] = "unet"  # the denoiser
    width: PositiveInt = 128  # of the MLP, or of the U-Net's first level; then 4, 8, ... times it
    depth: PositiveInt = 3  # the U-Net's levels, or the MLP's residual blocks
    embedding: PositiveInt = 128  # size of the codes of the noise level and the return
    inverse_width: PositiveInt = 256  # units in each of the inverse model's two hidden layers
    average_rate: Fraction = 0.0005  # Polyak rate of the averaged model
    learning_rate: PositiveFloat = 2e-4  # Adam's step size
    decay_learning_rate: bool = False  # along a cosine to zero; the paper keeps it constant


class Model(nn.Module):
    """ε(xᵏ, y, k) for a plan x and a return y; and the inverse model f(s, s′)."""

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        size, observation_size = config.embedding, info.observation_size
        self.embedding = size
        self.embed_level = mlp(size, size, 4 * size, 1, nn.Mish)
        self.embed_return = mlp(2, size, size, 2, nn.Mish)
        widths = [config.width * (2 ** (n + 1) if n else 1) for n in range(config.depth)]
        self.network = (
            TemporalUNet(observation_size, 2 * size, widths)
            if config.network == "unet"
            else ResidualMLP(
                config.horizon * observation_size, 2 * size, config.width, config.depth
            )
        )
        self.inverse = mlp(2 * observation_size, info.action_size, config.inverse_width, 2)

    def forward(
        self, present: Tensor, noisy: Tensor, levels: Tensor, wishes: Tensor, told: Tensor
    ) -> Tensor:
        """The noise in the future part. The present is known, so it is never made noisy."""
        level = self.embed_level(sinusoidal_embedding(levels, self.embedding))
        # The code is zeroed, not the return: a return of zero would be a condition too.
        wish = self.embed_return(wishes) * told.unsqueeze(-1)
        condition = torch.cat([level.expand(len(noisy), -1), wish], dim=-1)
        return self.network(torch.cat([present, noisy], dim=1), condition)[:, 1:]


class DecisionDiffuser(offbench.Agent):
    config: Config
    return_mean: Tensor
    return_std: Tensor
    return_high: Tensor
    time_scale: Tensor
    claims = {"conditioning": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.schedule = NoiseSchedule(cosine_betas(config.diffusion_steps))
        self.present, self.future = (Quantiles(info.observation_size, QUANTILES) for _ in range(2))
        for name in ("return_mean", "return_std", "return_high"):
            self.register_buffer(name, torch.ones(()))
        self.register_buffer("time_scale", torch.tensor(config.tell_time / info.longest_episode))
        self.model = Model(config, info)
        self.averaged_model = frozen_copy(self.model)
        self.optimizer = Adam(
            self.model.parameters(),
            config.learning_rate,
            schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
        )

    def draw(self, data: Data, count: int, length: int) -> tuple[Windows, Transitions]:
        windows = data.windows(
            count,
            length,
            repeat_edges=True,
            discount=self.config.discount,
            termination_reward=self.config.termination_reward,
        )
        return windows, data.transitions(count)

    def prepare(self, data: Data) -> None:
        windows, moves = self.draw(data, ROWS_TO_FIT, 1)
        before, after = moves.observations, moves.next_observations
        self.present.fit(before, self.config.evenness)
        self.future.fit(
            after - before if self.config.plan_changes else before, self.config.evenness
        )
        returns = windows.returns_to_go
        self.return_mean.copy_(returns.mean())
        self.return_std.copy_(torch.where(returns.std() > 1e-6, returns.std(), 1.0))
        self.return_high.copy_(returns.quantile(TARGET_QUANTILE))

    def sample(self, data: Data) -> tuple[Windows, Transitions]:
        return self.draw(data, self.config.batch_size, self.config.horizon)

    def encode(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The first of a sequence and the rest, each spread evenly over [-1, 1]."""
        future = observations.diff(dim=1) if self.config.plan_changes else observations[:, 1:]
        return self.present.uniform(observations[:, :1]), self.future.uniform(future)

    def wishes(self, returns: Tensor, timesteps: Tensor) -> Tensor:
        """y, the condition"""
        elapsed = (timesteps * self.time_scale).clamp(max=1)
        return torch.stack([(returns - self.return_mean) / self.return_std, elapsed], dim=-1)

    def diffusion_loss(self, batch: Windows) -> Tensor:
        """(ε − ε(xᵏ, y or ∅, k))²"""
        present, future = self.encode(batch.observations)
        noisy, levels, noise = self.schedule.corrupt(future)
        wishes = self.wishes(batch.returns_to_go[:, 0], batch.timesteps[:, 0])
        told = torch.rand(len(noise), device=noise.device) >= self.config.condition_dropout
        return F.mse_loss(self.model(present, noisy, levels, wishes, told), noise)

    def inverse_loss(self, batch: Transitions) -> Tensor:
        """(f(s, s′) − a)²"""
        pair = self.encode(torch.stack([batch.observations, batch.next_observations], dim=1))
        return F.mse_loss(self.model.inverse(torch.cat(pair, dim=1).flatten(1)), batch.actions)

    def update(self, batch: tuple[Windows, Transitions], phase: None) -> Metrics:
        diffusion_loss, inverse_loss = self.diffusion_loss(batch[0]), self.inverse_loss(batch[1])
        self.optimizer.minimize((diffusion_loss + inverse_loss) / 2)
        polyak_update(self.averaged_model, self.model, self.config.average_rate)
        return {"diffusion_loss": diffusion_loss, "inverse_loss": inverse_loss}

    def guided_noise(
        self, present: Tensor, noisy: Tensor, levels: Tensor, wishes: Tensor
    ) -> Tensor:
        """ε(∅) + ω·(ε(y) − ε(∅)), from one pass over a doubled batch"""
        told = torch.arange(2 * len(noisy), device=noisy.device) < len(noisy)
        both = present.repeat(2, 1, 1), noisy.repeat(2, 1, 1), levels, wishes.repeat(2, 1), told
        conditional, free = self.averaged_model(*both).chunk(2)
        return free + self.config.guidance * (conditional - free)

    def act(self, step: Step, memory: Memory) -> Tensor:
        present = self.present.uniform(step.observations).unsqueeze(1)
        target = self.config.target_return
        returns = torch.zeros_like(step.rewards) + (self.return_high if target is None else target)
        wishes = self.wishes(returns, step.timesteps)
        future = self.schedule.sample(
            lambda noisy, levels: self.guided_noise(present, noisy, levels, wishes),
            (len(present), self.config.horizon - 1, self.info.observation_size),
            self.config.temperature,
        )
        first_move = torch.cat([present[:, 0], future[:, 0]], dim=-1)
        return self.averaged_model.inverse(first_move).clamp(-1, 1)

    search_space = {"guidance": (1.2, 3.0), "horizon": (2, 4)}
    presets = {
        "paper": Preset(
            Config(batch_size=64),
            steps=1_000_000,
            domains={"unknown": {"evenness": 0.7}},
            datasets={"hopper-medium-expert-v2": {"target_return": 360.0}},
        ),
        "small": Preset(
            Config(
                batch_size=128,
                horizon=4,
                plan_changes=True,
                tell_time=True,
                diffusion_steps=10,
                network="mlp",
                width=96,
                depth=2,
                embedding=16,
                inverse_width=128,
                average_rate=0.01,
                learning_rate=2e-3,
                decay_learning_rate=True,
            ),
            domains={"unknown": {"evenness": 0.7}},
        ),
    }


if __name__ == "__main__":
    offbench.main(DecisionDiffuser)
