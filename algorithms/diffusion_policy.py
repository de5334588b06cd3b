"""Diffusion Policy: clone chunks of consecutive actions with a diffusion model.

Sampling a whole chunk commits the policy to one of the data's modes for a while. It plays the
chunk's first part without looking, and then samples again. Rewards are ignored.

Chi et al. 2023, "Diffusion Policy: Visuomotor Policy Learning via Action Diffusion",
arXiv 2303.04137.

Deviations:
- `paper` has the settings for manipulation; there are none for locomotion, mazes or adroit. Its
  length is fixed, where the authors train for 5,000 epochs.
- Observations are standardised, not scaled to their range.
- A chunk may begin at any step, so it may overhang an episode's end by more than the authors' 7.
- Images get the shared encoder and crop, where the authors have a ResNet-18 and wider crops.
- `small` replaces the U-Net with an MLP, which learns far more from the same FLOPs.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import Data, Fraction, Info, Memory, Metrics, PixelConfig, Preset, Step, Windows
from offbench.nn import (
    Adam,
    Inputs,
    NoiseSchedule,
    ResidualMLP,
    TemporalUNet,
    cosine_betas,
    cosine_decay,
    encoder_for,
    frozen_copy,
    mlp,
    polyak_update,
    sinusoidal_embedding,
)


@dataclass(frozen=True)
class Config(PixelConfig):
    chunk: PositiveInt = 16  # Tₚ, actions in a sample, from the oldest observation's step on
    played: PositiveInt = 8  # Tₐ, actions played before the next sample
    context: PositiveInt = 2  # Tₒ, observations that a sample is conditioned on
    diffusion_steps: PositiveInt = 100  # K, the levels of noise
    network: Literal["unet", "mlp"] = "unet"  # the denoiser
    width: PositiveInt = 256  # of the MLP, or of the U-Net's first level; each level doubles it
    depth: PositiveInt = 3  # the U-Net's levels, or the MLP's residual blocks
    embedding: PositiveInt = 256  # size of the noise level's code
    average_rate: Fraction = 0.0001  # the averaged actor's Polyak rate falls to this
    learning_rate: PositiveFloat = 1e-4  # follows a cosine to zero
    warmup_steps: NonNegativeInt = 500  # the rate rises linearly over these
    weight_decay: NonNegativeFloat = 1e-6  # AdamW's

    def __post_init__(self) -> None:
        if self.context - 1 + self.played > self.chunk:
            raise ValueError("chunk must be at least context - 1 + played")


class Actor(nn.Module):
    """ε(Aᵏ, O, k), for a chunk A and the latest observations O."""

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        size = self.embedding = config.embedding
        self.embed_level = mlp(size, size, 4 * size, 1, nn.Mish)
        self.encoder, features = encoder_for(Inputs.observation(config, info))
        condition = size + config.context * features
        widths = [config.width * 2**level for level in range(config.depth)]
        self.network = (
            TemporalUNet(info.action_size, condition, widths)
            if config.network == "unet"
            else ResidualMLP(config.chunk * info.action_size, condition, config.width, config.depth)
        )

    def see(self, observations: Tensor) -> Tensor:
        """O. Images are encoded once, however many levels of noise follow."""
        return self.encoder(observations) if self.encoder else observations

    def forward(self, noisy: Tensor, levels: Tensor, observations: Tensor) -> Tensor:
        level = self.embed_level(sinusoidal_embedding(levels, self.embedding))
        condition = torch.cat([level.expand(len(noisy), -1), observations.flatten(1)], dim=-1)
        return self.network(noisy, condition)


class DiffusionPolicy(offbench.Agent):
    config: Config
    takes_images = imitates = True
    claims = {"stitching": False, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.schedule = NoiseSchedule(cosine_betas(config.diffusion_steps))
        self.actor = Actor(config, info)
        self.averaged_actor = frozen_copy(self.actor)
        self.actor_optimizer = Adam(
            self.actor.parameters(),
            config.learning_rate,
            betas=(0.95, 0.999),
            weight_decay=config.weight_decay,
            schedule=cosine_decay(info.steps, config.warmup_steps),
        )

    def sample(self, data: Data) -> Windows:
        config = self.config
        return data.windows(
            config.batch_size, config.chunk, history=config.context - 1, repeat_edges=True
        )

    def diffusion_loss(self, batch: Windows) -> Tensor:
        """(ε − ε(√ᾱₖ·A + √(1 − ᾱₖ)·ε, O, k))²"""
        noisy, levels, noise = self.schedule.corrupt(batch.actions)
        observations = self.actor.see(batch.observations[:, : self.config.context])
        return F.mse_loss(self.actor(noisy, levels, observations), noise)

    def update(self, batch: Windows, phase: None) -> Metrics:
        rate = ((1 + self.actor_optimizer.steps) ** -0.75).clamp(min=self.config.average_rate)
        diffusion_loss = self.diffusion_loss(batch)
        self.actor_optimizer.minimize(diffusion_loss)
        polyak_update(self.averaged_actor, self.actor, rate)
        return {"diffusion_loss": diffusion_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        config, latest = self.config, self.averaged_actor.see(step.observations).unsqueeze(1)
        shape = len(latest), config.chunk, self.info.action_size
        times = step.timesteps.reshape(-1, 1, 1)
        repeated = latest.expand(-1, config.context, -1)
        earlier = torch.where(times == 0, repeated, memory.get("observations", repeated))
        observations = memory["observations"] = torch.cat([earlier[:, 1:], latest], dim=1)

        due, chunk = times % config.played == 0, memory.get("chunk", latest.new_zeros(shape))
        if step.exporting or due.any():
            fresh = self.schedule.sample(
                lambda noisy, levels: self.averaged_actor(noisy, levels, observations), shape
            )
            chunk = torch.where(due, fresh, chunk)
        memory["chunk"] = chunk
        position = config.context - 1 + times % config.played
        return chunk.gather(1, position.expand(-1, 1, shape[-1])).squeeze(1)

    search_space = {"played": (1, 2), "context": (1, 2)}
    presets = {
        "paper": Preset(
            Config(),
            steps=200_000,
            images={"*": {"encoder": "impala", "crop": 1.0, "batch_size": 64}},
        ),
        "small": Preset(
            Config(
                chunk=4,
                played=1,
                context=2,
                diffusion_steps=10,
                network="mlp",
                width=80,
                depth=2,
                embedding=16,
                learning_rate=2e-3,
                warmup_steps=100,
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(DiffusionPolicy)
