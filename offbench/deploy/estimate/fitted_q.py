"""Fitted Q evaluation (Le, Voloshin and Yue 2019, arXiv 1903.08738).

Q(s, a) is fitted to r + γ(1 − d)·Q̄(s′, π(s′)). Each member of an ensemble sees its own reweighting
of the episodes, so that their spread is a bootstrap's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from offbench.data.dataset import chunks
from offbench.deploy.estimate.choices import Choices, logged_choices
from offbench.deploy.estimate.sample import Sample
from offbench.nn import Adam, Critics, cosine_decay, frozen_copy, polyak_update
from offbench.support.errors import OffbenchError

MEMBERS, WIDTH, BATCH = 4, 64, 256
LEARNING_RATE = 3e-3
BACKUPS_PER_HORIZON = 6  # one backup reaches one step further, and the horizon is 1 / (1 − γ)


@dataclass(frozen=True)
class Values:
    """From rows of the sample to (members, rows), in the log's own rewards."""

    logged: Callable[[np.ndarray], np.ndarray]  # Q(s, a)
    own: Callable[[np.ndarray], np.ndarray]  # Q(s, π(s))
    following: Callable[[np.ndarray], np.ndarray]  # Q(s′, π(s′)), and 0 after a termination


def fit_values(sample: Sample, choices: Choices, updates: int) -> Values:
    dataset, logged = sample.dataset, logged_choices(sample)
    episodes, after = sample.episode_of(sample.rows), sample.after(sample.rows)
    usable = (after < dataset.steps) | (dataset.has_final | dataset.terminated)[episodes]
    rows, after = sample.rows[usable], after[usable]
    if len(rows) < 2:
        raise OffbenchError(f"{dataset.origin.id} has too few transitions to learn values from.")
    rewards = torch.from_numpy(dataset.rewards[rows])
    going_on = sample.discount * torch.from_numpy(~dataset.terminals[rows]).float()
    distinct, episodes = np.unique(episodes, return_inverse=True)
    weights = torch.empty(MEMBERS, len(distinct)).exponential_()[:, episodes[usable]]

    # No value can lie beyond these, and the network's outputs are about the size of 1.
    horizon = 1 / (1 - sample.discount)
    low, high = (horizon * float(end(dataset.rewards, initial=0)) for end in (np.min, np.max))
    typical = torch.from_numpy(dataset.rewards[sample.rows]).square().mean().sqrt().item()
    unit = typical * min(horizon, dataset.steps / dataset.episodes) / 4 or 1.0
    sizes = dataset.observation_space.size, dataset.action_space.size
    critics = Critics(*sizes, WIDTH, 2, MEMBERS, norm="before")
    targets = frozen_copy(critics)
    optimizer = Adam(
        critics.parameters(), LEARNING_RATE, schedule=cosine_decay(updates, floor=0.02)
    )
    rate = min(1.0, max(0.02, BACKUPS_PER_HORIZON * horizon / updates))
    for update in range(updates):
        drawn = torch.randint(len(rows), (BATCH,)).numpy()
        here, there = rows[drawn], after[drawn]
        draws = choices(there)
        later = (unit * targets(sample.states(there), draws[update % len(draws)])).clamp(low, high)
        target = (rewards[drawn] + going_on[drawn] * later) / unit
        error = critics(sample.states(here), logged(here)[0]) - target
        optimizer.minimize((weights[:, drawn] * error.square()).mean())
        polyak_update(targets, critics, rate)

    @torch.no_grad()
    def value(places: np.ndarray, chosen: Choices) -> np.ndarray:
        found = torch.empty(MEMBERS, len(places))
        for part in chunks(len(places), 1024):
            found[:, part] = targets(sample.states(places[part]), chosen(places[part])).mean(1)
        return (unit * found).clamp(low, high).double().numpy()

    return Values(
        logged=lambda rows: value(rows, logged),
        own=lambda rows: value(rows, choices),
        following=lambda rows: value(sample.after(rows), choices) * ~dataset.terminals[rows],
    )
