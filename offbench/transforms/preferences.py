"""Rewards from preferences between segments, by a Bradley-Terry ensemble (arXiv 2412.09104).

Deviation: the networks are smaller than the authors' three layers of 256, and take a fixed number
of updates, so that fitting them takes seconds.
"""

from __future__ import annotations

import logging

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.data.dataset import Dataset, chunks
from offbench.logs.comparisons import Comparisons
from offbench.nn import Adam, Ensemble, cosine_decay
from offbench.support.errors import OffbenchError
from offbench.support.flops import FlopCounter

MEMBERS, WIDTH, UPDATES, BATCH = 3, 64, 500, 32
LONGEST_SCRIPTED = 200

log = logging.getLogger(__name__)


def scripted_comparisons(dataset: Dataset, pairs: int, seed: int) -> Comparisons:
    """Random segments of half a median episode, judged by the log's own rewards."""
    if not dataset.has_rewards:
        raise OffbenchError(f"{dataset.origin.id} has no rewards to script preferences from.")
    length = int(np.clip(np.median(dataset.lengths) // 2, 1, LONGEST_SCRIPTED))
    room = np.repeat(dataset.ends, dataset.lengths) - np.arange(dataset.steps)
    rng = np.random.default_rng([seed, *b"preferences"])
    first_rows = rng.choice(np.flatnonzero(room >= length), (pairs, 2))
    sums = dataset.rewards[first_rows[..., None] + np.arange(length)].sum(-1, dtype=np.float64)
    return Comparisons(first_rows, np.full(pairs, length), (1 + np.sign(sums @ [1, -1])) / 2)


def preference_rewards(dataset: Dataset, comparisons: Comparisons) -> tuple[np.ndarray, int]:
    """A reward for each step, and the FLOPs of fitting."""
    if (comparisons.preferences == 0.5).all():
        raise OffbenchError("Every pair of segments is a tie, so no reward can be learned.")
    inputs = standard_inputs(dataset)
    model = Ensemble(MEMBERS, inputs.shape[1], 1, WIDTH, 2, nn.LeakyReLU)
    first_rows, lengths, labels = map(torch.tensor, vars(comparisons).values())
    optimizer, agreement = Adam(model.parameters(), 3e-3, schedule=cosine_decay(UPDATES)), []
    for _ in range(UPDATES):
        picks = torch.randint(len(labels), (BATCH,))
        logits = margins(model, inputs, first_rows[picks], lengths[picks])
        targets = labels[picks].float().expand_as(logits)
        optimizer.minimize(F.binary_cross_entropy_with_logits(logits, targets))
        agreement.append(((logits > 0) == targets)[targets != 0.5])
    share = torch.cat(agreement[-UPDATES // 10 :]).float().mean().item()
    log.info(
        "The reward model agrees with %.0f%% of the preferences it was fitted to.", 100 * share
    )
    with torch.no_grad(), FlopCounter() as forward:
        outputs = torch.cat([_rewards(model, inputs[rows]) for rows in chunks(len(inputs))], 1)
    rows_fitted = UPDATES * BATCH * 2 * int(lengths.max())
    return combined(outputs).numpy(), forward.total // len(inputs) * 3 * rows_fitted


def margins(model: Ensemble, inputs: Tensor, first_rows: Tensor, lengths: Tensor) -> Tensor:
    """Σ r̂ over the first segment less Σ r̂ over the second, of shape (members, pairs)."""
    offsets = torch.arange(int(lengths.max()))
    inside = offsets < lengths[:, None, None]
    sums = (_rewards(model, inputs[first_rows[..., None] + offsets * inside]) * inside).sum(-1)
    return sums[..., 0] - sums[..., 1]


def combined(outputs: Tensor) -> Tensor:
    """Preferences fix no member's offset, so each is standardised before they are averaged."""
    spread = outputs.std(1, correction=0, keepdim=True).clamp(min=1e-12)
    return ((outputs - outputs.mean(1, keepdim=True)) / spread).mean(0)


def _rewards(model: Ensemble, inputs: Tensor) -> Tensor:
    return torch.tanh(model(inputs)).squeeze(-1)


def standard_inputs(dataset: Dataset) -> Tensor:
    space = dataset.action_space
    actions = np.eye(space.size, dtype=np.float32)[dataset.actions] if space.discrete else None
    columns = [dataset.observations, dataset.actions if actions is None else actions]
    table = torch.from_numpy(np.hstack(columns))
    spread = table.std(0, correction=0)
    return ((table - table.mean(0)) / torch.where(spread > 0, spread, 1)).float()
