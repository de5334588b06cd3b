"""Drawing rows and gathering their fields. On CPU, tensors share the dataset's memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from offbench.contract.batches import Pairs, Rows
from offbench.data.dataset import Dataset
from offbench.data.histories import history_bounds
from offbench.data.recipes import Recipes
from offbench.data.statistics import best_episodes, returns_to_go
from offbench.data.units import Units
from offbench.support.errors import OffbenchError

Reader = Callable[[Dataset], np.ndarray]


@dataclass(frozen=True)
class Pool:
    """The first few rows of each episode, numbered consecutively, in O(episodes) memory."""

    size: int
    ends: Tensor
    offsets: Tensor
    mass: Tensor | None = None  # each episode's cumulative share of the draws, unless uniform

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Rows, and the episodes that they are in."""
        if self.mass is not None:
            spins = torch.rand(2, count, dtype=torch.float64, device=self.ends.device)
            episodes = torch.searchsorted(self.mass, spins[0], right=True)
            ends = self.ends.index_select(0, episodes)
            counts = ends - torch.where(episodes > 0, self.ends[episodes - 1], 0)
            return ends - 1 - (spins[1] * counts).long() + self.offsets[episodes], episodes
        picks = torch.randint(self.size, (count,), device=self.ends.device)
        episodes = torch.searchsorted(self.ends, picks, right=True)
        return picks + self.offsets.index_select(0, episodes), episodes


class Sampler(Recipes):
    """Implements `offbench.agent.Data`, drawing from torch's random stream on its device.

    A table goes to the device when it is first needed, and only batches are converted.
    """

    def __init__(self, dataset: Dataset, units: Units) -> None:
        self._dataset, self._units = dataset, units
        self._images = [image.name for image in dataset.observation_space.images]
        self._tables: dict[Hashable, Tensor] = {}
        self._pools: dict[Hashable, Pool] = {}

    def rows(self, count: int, *, transitions: bool = False, top_fraction: float = 1.0) -> Rows:
        return self._rows(*self._draw(count, transitions, top_fraction))

    def demonstrations(self, batch_size: int) -> Pairs:
        if not self._dataset.demonstrations:
            return self.pairs(batch_size, top_fraction=0.0)
        if "demonstrations" not in self._pools:
            added = np.arange(self._dataset.episodes)[-self._dataset.demonstrations :]
            self._pools["demonstrations"] = self._pool(added, transitions=False)
        rows = self._rows(*self._pools["demonstrations"].draw(batch_size))
        return Pairs(**self._fields(rows, "observations", "actions"))

    def gather(self, field: str, rows: Rows) -> Tensor:
        units = self._units
        match field:
            case "observations":
                return self._stacked(units.observations(self._observations(rows.index)), rows, 1)
            case "next_observations":
                final = self._observations(rows.episodes, "final_")
                following = self._observations(torch.minimum(rows.index + 1, rows.last))
                at_end = (rows.index == rows.last).unsqueeze(-1)
                latest = units.observations(torch.where(at_end, final, following))
                return self._stacked(latest, rows, 0)
            case "goals":
                return units.goals(self._observations(rows.index)[..., units.goal_span])
            case "actions":
                return units.actions(self._take(field, rows.index))
            case "rewards":
                return units.rewards(self._take(field, rows.index))
            case "terminals":
                return self._take(field, rows.index).float()
        return self._take(("extra", field), rows.index, lambda data: data.extra(field))

    def returns_to_go(self, rows: Rows, discount: float = 1.0) -> Tensor:
        raw = self._take(("returns", discount), rows.index, lambda d: returns_to_go(d, discount))
        count = rows.steps_left + 1
        weight = count if discount == 1 else (1 - discount**count) / (1 - discount)
        return raw * self._units.reward_scale + weight * self._units.reward_shift

    def across_episodes(self, rows: Rows, length: int) -> tuple[Rows, Tensor]:
        last = self._take("histories", rows.episodes, history_bounds)[..., 1:]
        wanted = rows.index.unsqueeze(-1) + torch.arange(length, device=last.device)
        index = torch.minimum(wanted, self._take("ends", last) - 1)
        episodes = torch.searchsorted(self._table("ends", attrgetter("ends")), index, right=True)
        return self._rows(index, episodes), index == wanted

    def earlier_episodes(self, rows: Rows, count: int) -> tuple[Rows, Tensor]:
        first = self._take("histories", rows.episodes, history_bounds)[..., :1]
        wanted = rows.episodes.unsqueeze(-1) + torch.arange(1 - count, 1, device=first.device)
        episodes = torch.maximum(wanted, first)
        return self._rows(self._take("starts", episodes), episodes), episodes == wanted

    def _stacked(self, latest: Tensor, rows: Rows, back: int) -> Tensor:
        """`latest`, and then the frames before it, which begin `back` steps before `rows`."""
        if self._units.frames == 1:
            return latest
        earlier = (rows.shift(-back - age).index for age in range(self._units.frames - 1))
        return torch.cat(
            [latest, *map(self._units.observations, map(self._observations, earlier))], -1
        )

    def _observations(self, index: Tensor, prefix: str = "") -> Tensor:
        """Raw. This is where pixels stop being uint8."""
        pieces = [self._take(f"{prefix}observations", index)]
        for name in self._images:
            images = self._take((prefix, name), index, _image_reader(f"{prefix}images", name))
            pieces.append(images.flatten(index.ndim))
        return torch.cat(pieces, dim=-1) if self._images else pieces[0]

    def _take(self, key: Hashable, index: Tensor, read: Reader | None = None) -> Tensor:
        """Rows of the dataset's array `key`, or of the one that `read` makes."""
        table = self._table(key, read or attrgetter(str(key)))
        if index.ndim == 1:
            return table.index_select(0, index)
        return table.index_select(0, index.flatten()).unflatten(0, index.shape)

    def _table(self, key: Hashable, read: Reader) -> Tensor:
        if key not in self._tables:
            self._tables[key] = self._tensor(read(self._dataset))
        return self._tables[key]

    def _rows(self, index: Tensor, episodes: Tensor) -> Rows:
        return Rows(index, episodes, *self._take("bounds", episodes, episode_bounds).unbind(-1))

    def _draw(self, count: int, transitions: bool, top_fraction: float) -> tuple[Tensor, Tensor]:
        if (key := (transitions, top_fraction)) not in self._pools:
            self._pools[key] = self._logged_pool(*key)
        return self._pools[key].draw(count)

    def _logged_pool(self, transitions: bool, top_fraction: float) -> Pool:
        dataset = self._dataset
        if top_fraction < 1 and not dataset.has_rewards:
            raise OffbenchError(f"{dataset.origin.id} has no rewards, so no episode is best.")
        return self._pool(best_episodes(dataset, top_fraction), transitions)

    def _pool(self, kept: np.ndarray, transitions: bool) -> Pool:
        dataset, counts = self._dataset, np.zeros_like(self._dataset.lengths)
        counts[kept] = (dataset.transition_counts if transitions else dataset.lengths)[kept]
        if not counts.any():
            raise OffbenchError(
                f"{dataset.origin.id} has no transitions: every episode is one step with no "
                "next observation. Mark those steps as terminated, or log what followed them."
            )
        ends, mass = np.cumsum(counts), None
        if dataset.episode_weights is not None:
            totals = np.cumsum(dataset.episode_weights * counts)
            mass = self._tensor(totals / totals[-1])
        offsets = dataset.starts - (ends - counts)
        return Pool(int(ends[-1]), self._tensor(ends), self._tensor(offsets), mass)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._units.observation_mean.device)


def episode_bounds(dataset: Dataset) -> np.ndarray:
    """For each episode: its first row, its last, and its last transition."""
    counts = np.stack([np.ones_like(dataset.lengths), dataset.lengths, dataset.transition_counts])
    return np.ascontiguousarray((dataset.starts + counts - 1).T)


def _image_reader(kind: str, name: str) -> Reader:
    return lambda dataset: getattr(dataset, kind)[name]
