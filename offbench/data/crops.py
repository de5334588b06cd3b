"""Random crops: the images of a batch, each moved by a few pixels."""

from __future__ import annotations

import torch
from torch import Tensor

from offbench.contract.batches import Data, Pairs, Rows
from offbench.contract.info import Info
from offbench.data.recipes import Recipes

PADDING = 3  # pixels, which repeat the edge


class Cropped(Recipes):
    """The data for one update. A row's frames, next observation and goals all move alike."""

    def __init__(self, data: Data, info: Info, chance: float) -> None:
        self._data, self._info, self._chance = data, info, chance
        self._shifts: dict[int, Tensor] = {}

    def rows(self, count: int, *, transitions: bool = False, top_fraction: float = 1.0) -> Rows:
        return self._data.rows(count, transitions=transitions, top_fraction=top_fraction)

    def returns_to_go(self, rows: Rows, discount: float = 1.0) -> Tensor:
        return self._data.returns_to_go(rows, discount)

    def across_episodes(self, rows: Rows, length: int) -> tuple[Rows, Tensor]:
        return self._data.across_episodes(rows, length)

    def earlier_episodes(self, rows: Rows, count: int) -> tuple[Rows, Tensor]:
        return self._data.earlier_episodes(rows, count)

    def demonstrations(self, batch_size: int) -> Pairs:
        batch = self._data.demonstrations(batch_size)
        return Pairs(observations=self._crop(batch.observations), actions=batch.actions)

    def gather(self, field: str, rows: Rows) -> Tensor:
        values, info = self._data.gather(field, rows), self._info
        whole_goals = field == "goals" and info.goal_size == info.observation_size
        seen = whole_goals or field in ("observations", "next_observations")
        return self._crop(values) if seen else values

    def _crop(self, observations: Tensor) -> Tensor:
        count, device = len(observations), observations.device
        if count not in self._shifts:
            shifts = torch.randint(-PADDING, PADDING + 1, (2, count, 1), device=device)
            self._shifts[count] = shifts * (torch.rand((), device=device) < self._chance)
        space = self._info.observation_space
        frames = observations.reshape(count, -1, self._info.observation_size)
        pieces = [frames[..., : space.size]]
        for image in space.images:
            pixels = frames[..., space.spans[image.name]].unflatten(-1, image.grid)
            pieces.append(shifted(pixels, *self._shifts[count]).flatten(2))
        return torch.cat(pieces, -1).view_as(observations)


def shifted(pixels: Tensor, down: Tensor, right: Tensor) -> Tensor:
    """Pixels of (batch, frames, *grid), through a window that each row moves by its own shift."""
    for axis, shift in ((3, down), (4, right)):
        length = pixels.shape[axis]
        places = (torch.arange(length, device=pixels.device) + shift).clamp(0, length - 1)
        shape = [len(pixels), *(length if each == axis else 1 for each in range(1, 6))]
        pixels = pixels.gather(axis, places.reshape(shape).expand_as(pixels))
    return pixels
