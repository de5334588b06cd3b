"""Writing an episode down as it is played."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from offbench.contract.spaces import ObservationSpace
from offbench.data.episodes import Episode
from offbench.evaluation.runner import LiveEpisode


class Recorder:
    """Give it to `play` as `watch`. It copies, since environments may reuse their arrays."""

    def __init__(
        self, space: ObservationSpace, extras: Iterable[str] = (), dtype: Any = np.float32
    ) -> None:
        """`extras` are read from each step's `info`, and kept if every step has them."""
        self.space, self.dtype = space, dtype
        self.observations: list[np.ndarray] = []
        self.images: dict[str, list[np.ndarray]] = {image.name: [] for image in space.images}
        self.extras: dict[str, list[np.ndarray]] = {name: [] for name in extras}
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.terminals: list[bool] = []
        self.truncated = False

    def __call__(self, live: LiveEpisode) -> None:
        mask = live.action_mask if self.space.appended_mask else None
        self.observations.append(self.space.flatten(live.observation, 1, self.dtype, mask).copy())
        for name, image in self.space.pick_images(live.observation).items():
            self.images[name].append(image.copy())
        if live.steps:
            self.actions.append(live.action)
            self.rewards.append(live.reward)
            self.terminals.append(live.terminated)
            self.truncated = live.truncated
            for name in self.extras.keys() & live.info.keys():
                self.extras[name].append(np.array(live.info[name], np.float32))

    def episode(self) -> Episode:
        """With its observations flattened."""
        return Episode(
            np.concatenate(self.observations),
            np.array(self.actions),
            np.array(self.rewards),
            np.array(self.terminals),
            self.truncated,
            {name: np.stack(v) for name, v in self.extras.items() if len(v) == len(self.rewards)},
            {name: np.concatenate(frames) for name, frames in self.images.items()},
        )
