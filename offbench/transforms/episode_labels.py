"""Rewards from one label for each episode: a model whose steps add up to the label.

A long episode's sum is estimated from some of its steps, as in randomised return decomposition
(Ren et al. 2022, arXiv 2111.13485). That also evens the rewards out, where the labels are few.
"""

from __future__ import annotations

import logging

import numpy as np
import torch
from torch import nn

from offbench.data.dataset import Dataset, chunks
from offbench.nn import Adam, Ensemble, cosine_decay
from offbench.support.errors import OffbenchError
from offbench.support.flops import FlopCounter
from offbench.transforms.preferences import standard_inputs

MEMBERS, WIDTH, UPDATES, BATCH, MOST_STEPS = 3, 64, 1000, 32, 32
OWN_RETURNS = "returns"

log = logging.getLogger(__name__)


def labels_of(dataset: Dataset, column: str) -> np.ndarray:
    """A column has the label on each of an episode's rows, or on one and nothing on the rest."""
    if column == OWN_RETURNS and column not in dataset.extras:
        if not dataset.has_rewards:
            raise OffbenchError(f"{dataset.origin.id} has no rewards. Name the labels' column.")
        return dataset.returns
    values = dataset.extra(column, gaps=True).astype(np.float64).reshape(dataset.steps, -1)
    given = np.where(values == 0, np.nan, values)
    low, high = (each.reduceat(given, dataset.starts) for each in (np.fmin, np.fmax))
    absent = np.logical_and.reduceat(np.isnan(values), dataset.starts)
    if values.shape[1] > 1 or (wrong := (high > low) | absent).any():
        index = 0 if values.shape[1] > 1 else int(wrong.argmax())
        raise OffbenchError(
            f"{dataset.origin.id}: {column} must hold one label for each episode, and does not "
            f"for episode {dataset.episode_name(index)}."
        )
    return np.nan_to_num(high[:, 0])


def label_rewards(dataset: Dataset, labels: np.ndarray) -> tuple[np.ndarray, int]:
    """A reward for each step, in the labels' units, and the FLOPs of fitting."""
    if not np.ptp(labels):
        raise OffbenchError("Every episode has the same label, so no reward can be learned.")
    inputs, usual = standard_inputs(dataset), labels.sum() / dataset.steps
    rates = labels / dataset.lengths - usual
    scale = float(np.sqrt(np.mean(rates**2))) or 1.0
    targets = torch.from_numpy(rates / scale).float()
    starts, lengths = torch.from_numpy(dataset.starts), torch.from_numpy(dataset.lengths)
    slots = torch.arange(min(MOST_STEPS, int(lengths.max())))
    model = Ensemble(MEMBERS, inputs.shape[1], 1, WIDTH, 2, nn.SiLU)
    optimizer = Adam(model.parameters(), 5e-3, schedule=cosine_decay(UPDATES))
    for _ in range(UPDATES):
        picks = torch.multinomial(lengths.float(), BATCH, replacement=True)
        length = lengths[picks, None]
        counted = length.clamp(max=len(slots))  # one step from each of so many stretches
        offsets = ((slots + torch.rand(BATCH, len(slots))) * length / counted).long()
        rewards = model(inputs[starts[picks, None] + offsets.minimum(length - 1)])[..., 0]
        means = (rewards * (slots < counted) / counted).sum(-1)
        optimizer.minimize((means - targets[picks]).square().mean())
    with torch.no_grad(), FlopCounter() as forward:
        outputs = torch.cat([model(inputs[rows]).mean(0)[:, 0] for rows in chunks(len(inputs))])
    fitted = usual + scale * outputs.double().numpy()
    error = np.abs(np.add.reduceat(fitted, dataset.starts) - labels).mean()
    log.info("The learned rewards add up to within %.3g of a label, on average.", error)
    return fitted, forward.total // len(inputs) * 3 * UPDATES * BATCH * len(slots)
