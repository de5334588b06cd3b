"""Fitted Q evaluation (Le, Voloshin and Yue 2019, arXiv 1903.08738).

Q(s, a) is fitted to r + γ(1 − d)·Q̄(s′, π(s′)). Each member of an ensemble sees its own reweighting
of the episodes, so that their spread is a bootstrap's.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from offbench.data.dataset import Dataset, chunks
from offbench.deploy.estimate.choices import Choices, logged_choices, next_observations
from offbench.errors import OffbenchError
from offbench.nn import Adam, Critics, cosine_decay, frozen_copy, polyak_update

MEMBERS, WIDTH, BATCH = 4, 64, 256
LEARNING_RATE = 3e-3
BACKUPS_PER_HORIZON = 6  # one backup reaches one step further, and the horizon is 1 / (1 − γ)


@dataclass(frozen=True)
class Values:
    """Of shape (members, steps), in the log's own rewards."""

    logged: np.ndarray  # Q(s, a)
    own: np.ndarray  # Q(s, π(s))
    following: np.ndarray  # Q(s′, π(s′)), and 0 after a termination


def fit_values(dataset: Dataset, choices: Choices, discount: float, updates: int) -> Values:
    tensors = (dataset.observations, next_observations(dataset), dataset.rewards, dataset.terminals)
    states, following, rewards, ended = (torch.from_numpy(np.array(t)).float() for t in tensors)
    mean, spread = states.mean(0), states.std(0) + 1e-6
    states, following = (states - mean) / spread, (following - mean) / spread
    actions, going_on = logged_choices(dataset).here[0], discount * (1 - ended)
    usable = np.ones(dataset.steps, bool)
    usable[dataset.ends - 1] = dataset.has_final | dataset.terminated
    rows = torch.from_numpy(np.flatnonzero(usable))
    if len(rows) < 2:
        raise OffbenchError(f"{dataset.origin.id} has too few transitions to learn values from.")
    episodes = torch.from_numpy(np.repeat(np.arange(dataset.episodes), dataset.lengths))
    weights = torch.empty(MEMBERS, dataset.episodes).exponential_()

    # No value can lie beyond these, and the network's outputs are about the size of 1.
    horizon = 1 / (1 - discount)
    low, high = (horizon * min(rewards.min().item(), 0), horizon * max(rewards.max().item(), 0))
    unit = rewards.square().mean().sqrt().item() * min(horizon, dataset.lengths.mean()) / 4 or 1.0
    critics = Critics(states.shape[1], actions.shape[1], WIDTH, 2, MEMBERS, norm="before")
    targets = frozen_copy(critics)
    optimizer = Adam(
        critics.parameters(), LEARNING_RATE, schedule=cosine_decay(updates, floor=0.02)
    )
    rate = min(1.0, max(0.02, BACKUPS_PER_HORIZON * horizon / updates))
    for update in range(updates):
        drawn = rows[torch.randint(len(rows), (BATCH,))]
        next_actions = choices.following[update % len(choices.following), drawn]
        later = (unit * targets(following[drawn], next_actions)).clamp(low, high)
        target = (rewards[drawn] + going_on[drawn] * later) / unit
        error = critics(states[drawn], actions[drawn]) - target
        optimizer.minimize((weights[:, episodes[drawn]] * error.square()).mean())
        polyak_update(targets, critics, rate)

    @torch.no_grad()
    def value(observations: Tensor, samples: Tensor) -> np.ndarray:
        parts = [targets(observations[r], samples[:, r]).mean(1) for r in chunks(dataset.steps)]
        return (unit * torch.cat(parts, dim=1)).clamp(low, high).double().numpy()

    return Values(
        logged=value(states, actions[None]),
        own=value(states, choices.here),
        following=value(following, choices.following) * ~dataset.terminals,
    )
