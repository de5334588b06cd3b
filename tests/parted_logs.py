"""Logs whose observations have named parts."""

import numpy as np

from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.episodes import Episode, from_episodes
from offbench.data.origin import Origin

ORIGIN = Origin(id="made")


def filmed(shades, cost=0.0):
    """Every pixel of a frame is its shade, and so are the state and the action."""
    shades = np.array(shades)
    frames = np.broadcast_to(shades[:, None, None, None], (len(shades), 16, 16, 3))
    observations = {"camera": frames.astype(np.uint8), "state": shades[:, None] * 1.0}
    steps = shades[:-1] * 1.0
    return Episode(observations, steps[:, None], steps, 0 * steps, True, {"cost": steps + cost})


def dataset_of(*episodes):
    space = ObservationSpace.of_arrays(episodes[0].observations, images=True)
    steps = sum(len(episode.rewards) for episode in episodes)
    return from_episodes(episodes, steps, space, ActionSpace.box((1,)), ORIGIN)
