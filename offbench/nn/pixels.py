"""Networks on images. Given `Inputs` for a size, a block encodes the pixels before its layers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from offbench.contract.config import PixelConfig
    from offbench.contract.info import Info

CHANNELS = 16, 32, 32
LARGEST_MAP = 4  # the strided encoder halves an image until its shorter side is at most this


@dataclass(frozen=True)
class Inputs:
    """A network's input: whole observations side by side, and then other numbers.

    Add them up in the order of their tensors: `Inputs.observation(config, info) + action_size`.
    """

    config: PixelConfig
    info: Info
    observations: int = 0
    others: int = 0

    @classmethod
    def observation(cls, config: PixelConfig, info: Info) -> Inputs:
        return cls(config, info, observations=config.frames)

    @classmethod
    def goal(cls, config: PixelConfig, info: Info) -> Inputs:
        whole = info.goal_size == info.observation_size
        return cls(config, info, observations=int(whole), others=0 if whole else info.goal_size)

    def __add__(self, more: Inputs | int) -> Inputs:
        if isinstance(more, int):
            return replace(self, others=self.others + more)
        if self.others and more.observations:
            raise ValueError(
                "observations and whole goals must come before a network's other inputs"
            )
        observations, others = self.observations + more.observations, self.others + more.others
        return replace(self, observations=observations, others=others)


class Encoder(nn.Module):
    """Puts `size` features in the place of its inputs. Numbers that are no pixels pass through.

    Each image has a tower of its own, which sees all its frames, and a goal's, as channels.
    """

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        config, self.space = inputs.config, inputs.info.observation_space
        self.layout = inputs.observations, inputs.info.observation_size
        tower = _impala if config.encoder == "impala" else _strided
        grids = [image.grid for image in self.space.images]
        self.towers = nn.ModuleList(
            tower(inputs.observations * before * after, height, width, config.encoder_size)
            for before, height, width, after in grids
        )
        states = inputs.observations * self.space.size
        self.size = states + len(grids) * config.encoder_size + inputs.others

    def forward(self, inputs: Tensor) -> Tensor:
        rows, cut = inputs.reshape(-1, inputs.shape[-1]), self.layout[0] * self.layout[1]
        frames = rows[:, :cut].unflatten(1, self.layout)
        features = [frames[..., : self.space.size].flatten(1)]
        for image, tower in zip(self.space.images, self.towers, strict=True):
            pixels = frames[..., self.space.spans[image.name]].unflatten(-1, image.grid)
            # Channels stay last in memory, where convolutions are quickest.
            joined = pixels.permute(0, 3, 4, 1, 2, 5).flatten(3).contiguous()
            features.append(tower(joined.permute(0, 3, 1, 2)))
        return torch.cat([*features, rows[:, cut:]], -1).reshape(*inputs.shape[:-1], self.size)


def encoder_for(inputs: Inputs | int) -> tuple[Encoder | None, int]:
    """A new encoder if there are pixels, and the size of what the next layer reads."""
    if isinstance(inputs, int):
        return None, inputs
    if not (inputs.observations and inputs.info.observation_space.images):
        return None, inputs.observations * inputs.info.observation_size + inputs.others
    encoder = Encoder(inputs)
    return encoder, encoder.size


def _impala(channels: int, height: int, width: int, size: int) -> nn.Sequential:
    """OGBench's small form of the network of Espeholt et al. 2018, arXiv 1802.01561."""
    layers: list[nn.Module] = []
    for before, after in pairwise([channels, *CHANNELS]):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(3, 2, 1), _Residual(after)]
        height, width = _halved(height), _halved(width)
    last = nn.Linear(CHANNELS[-1] * height * width, size)
    for module in (network := nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), last)).modules():
        if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
            nn.init.xavier_uniform_(module.weight)
            nn.init.zeros_(module.bias)
    return network.append(nn.GELU())


def _strided(channels: int, height: int, width: int, size: int) -> nn.Sequential:
    """Cheap enough for a CPU. As in DrQ, its features are bounded, which steadies TD learning."""
    layers: list[nn.Module] = []
    while min(height, width) > LARGEST_MAP:
        after = CHANNELS[-1 if layers else 0]
        layers += [nn.Conv2d(channels, after, 3, stride=2, padding=1), nn.ReLU()]
        channels, height, width = after, _halved(height), _halved(width)
    last = nn.Linear(channels * height * width, size)
    return nn.Sequential(*layers, nn.Flatten(), last, nn.LayerNorm(size), nn.Tanh())


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.second(self.first(maps.relu()).relu())


def _halved(length: int) -> int:
    return (length + 1) // 2
