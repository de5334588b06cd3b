"""Fitted Q evaluation (Le, Voloshin and Yue 2019, arXiv 1903.08738).

Q(s, a) is fitted to r + γ(1 − d)·Q̄(s′, π(s′)). Each member of an ensemble sees its own reweighting
of the episodes, so that their spread is a bootstrap's. With a horizon, Q is told the time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from offbench.data.dataset import chunks
from offbench.deploy.estimate.choices import Choices, logged_choices
from offbench.deploy.estimate.sample import Sample
from offbench.nn import Adam, Critics, cosine_decay, frozen_copy, polyak_update
from offbench.support.errors import OffbenchError

MEMBERS, WIDTH, BATCH = 4, 64, 256
LEARNING_RATE = 3e-3
BACKUPS_PER_HORIZON = 6  # one backup reaches one step further


@dataclass(frozen=True)
class Values:
    """From rows of the sample to (members, rows), in the log's own rewards."""

    logged: Callable[[np.ndarray], np.ndarray]  # Q(s, a)
    own: Callable[[np.ndarray], np.ndarray]  # Q(s, π(s))
    following: Callable[[np.ndarray], np.ndarray]  # Q(s′, π(s′)), and 0 after a termination


def fit_values(sample: Sample, choices: Choices, updates: int) -> Values:
    dataset, logged = sample.dataset, logged_choices(sample)
    episodes, after = sample.episode_of(sample.rows), sample.after(sample.rows)
    goes_on = sample.goes_on(sample.rows)
    usable = (after < dataset.steps) | dataset.has_final[episodes] | ~goes_on
    rows, after, goes_on = sample.rows[usable], after[usable], goes_on[usable]
    if len(rows) < 2:
        raise OffbenchError(f"{dataset.origin.id} has too few transitions to learn values from.")
    weights = sample.bootstrap_weights(MEMBERS)[:, usable]

    def inputs(places: np.ndarray) -> Tensor:
        return sample.with_clock(sample.states(places), sample.times_at(places))

    def steps_left(places: np.ndarray) -> Tensor:
        left = horizon - sample.times_at(places) * bool(sample.horizon)
        return torch.from_numpy(left.astype(np.float64))

    # Where nothing terminates, the usual reward is earned at every step, and need not be learned.
    horizon = sample.horizon or 1 / (1 - sample.discount)
    usual = 0.0 if dataset.terminals.any() else float(dataset.rewards[rows].mean(dtype=np.float64))
    rewards = torch.from_numpy(dataset.rewards[rows] - np.float64(usual)).float()
    going_on = sample.discount * torch.from_numpy(goes_on).float()
    # No value can lie beyond these, and the network's outputs are about the size of 1.
    low, high = (
        horizon * float(end(dataset.rewards - usual, initial=0)) for end in (np.min, np.max)
    )
    unit = rewards.square().mean().sqrt().item() * min(horizon, dataset.lengths.mean()) / 4 or 1.0
    states, following, taken, draws = inputs(rows), inputs(after), logged(rows)[0], choices(after)
    sizes = states.shape[1], dataset.action_space.size
    critics = Critics(*sizes, WIDTH, 2, MEMBERS, norm="before")
    targets = frozen_copy(critics)
    optimizer = Adam(
        critics.parameters(), LEARNING_RATE, schedule=cosine_decay(updates, floor=0.02)
    )
    rate = min(1.0, max(0.02, BACKUPS_PER_HORIZON * horizon / updates))
    for update in range(updates):
        drawn = torch.randint(len(rows), (BATCH,))
        later = unit * targets(following[drawn], draws[update % len(draws), drawn])
        target = (rewards[drawn] + going_on[drawn] * later.clamp(low, high)) / unit
        error = critics(states[drawn], taken[drawn]) - target
        optimizer.minimize((weights[:, drawn] * error.square()).mean())
        polyak_update(targets, critics, rate)

    @torch.no_grad()
    def value(places: np.ndarray, chosen: Choices) -> np.ndarray:
        found = torch.empty(MEMBERS, len(places))
        for part in chunks(len(places), MEMBERS * WIDTH * len(draws)):
            found[:, part] = targets(inputs(places[part]), chosen(places[part])).mean(1)
        return ((unit * found).clamp(low, high) + usual * steps_left(places)).numpy()

    return Values(
        logged=lambda rows: value(rows, logged),
        own=lambda rows: value(rows, choices),
        following=lambda rows: value(sample.after(rows), choices) * sample.goes_on(rows),
    )
