"""Rewards from demonstrations, by optimal transport (OTR; Luo et al. 2023, arXiv 2303.13971).

Deviation: every step has mass 1 / its episode's length, so episodes of unequal lengths are matched
whole. The authors pad to 1,000 steps. Their cost × 1,000 is then this cost × the length.
"""

from __future__ import annotations

import numpy as np

from offbench.data.dataset import Dataset
from offbench.support.errors import OffbenchError
from offbench.transforms.demonstrations import require_same_observations

ALPHA = BETA = 5.0
EPSILON, ITERATIONS = 0.01, 100
MOST_DEMONSTRATIONS, MOST_PAIRS = 100, 10**8


def transport_rewards(dataset: Dataset, demonstrations: Dataset) -> np.ndarray:
    """α·exp(−β·cost / size), from the demonstration that gives an episode the highest total."""
    require_same_observations(dataset, demonstrations)
    size = dataset.observation_space.size
    pairs = int(dataset.lengths.max()) * int(demonstrations.lengths.max())
    if demonstrations.episodes > MOST_DEMONSTRATIONS or pairs > MOST_PAIRS:
        raise OffbenchError(
            f"Every step is compared with every demonstrated one. Give at most "
            f"{MOST_DEMONSTRATIONS} demonstrations, and cut episodes to 10,000 steps."
        )
    examples, rewards = _directions(demonstrations), []
    for episode in _directions(dataset):
        costs = [step_costs(1 - episode @ example.T) for example in examples]
        rewards.append(max((ALPHA * np.exp(-BETA * c / size) for c in costs), key=np.sum))
    return np.concatenate(rewards).astype(np.float32)


def step_costs(cost: np.ndarray) -> np.ndarray:
    """For each row, the mean cost of where Sinkhorn's plan sends it."""
    kernel = np.exp(-cost / EPSILON)  # costs are at most 2, and exp(−200) fits a float64
    rows = np.ones(len(cost))
    for _ in range(ITERATIONS):
        columns = 1 / (cost.shape[1] * (rows @ kernel))
        rows = 1 / (len(cost) * (kernel @ columns))
    return len(cost) * rows * ((kernel * cost) @ columns)


def _directions(dataset: Dataset) -> list[np.ndarray]:
    """Each episode's observations at unit length, so that a product is a cosine."""
    observations = dataset.observations.astype(np.float64)
    lengths = np.linalg.norm(observations, axis=1, keepdims=True)
    return np.split(observations / np.maximum(lengths, 1e-12), dataset.ends[:-1])
