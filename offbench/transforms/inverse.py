"""Actions for episodes that have none, by inverse dynamics (Zheng et al. 2022, arXiv 2210.06518).

Deviations: the model is a small MLP fitted by squared error or cross-entropy. It reads the present
observation and the changes before and after it, each standardised. The weights that did best on
held-out steps do the labelling. A last step whose outcome was not logged repeats the last action.
"""

from __future__ import annotations

import copy
import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.data.dataset import Dataset, chunks
from offbench.nn import Adam, cosine_decay, mlp
from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

UPDATES, CHECK_PERIOD, BATCH, WIDTH = 3000, 100, 256, 128
FEWEST_STEPS = 10

log = logging.getLogger(__name__)


def infer_actions(dataset: Dataset) -> tuple[Dataset, int]:
    """The dataset with real actions kept and the rest filled in, and the FLOPs of fitting."""
    assert dataset.without_actions is not None
    features, has_outcome = _features(dataset)
    lacking, discrete = dataset.rows_of(dataset.without_actions), dataset.action_space.discrete
    known = np.flatnonzero(~lacking & has_outcome)
    if len(known) < FEWEST_STEPS:
        steps = count_of(len(known), "step")
        raise OffbenchError(f"Both the action and its outcome are known for only {steps}.")
    real = torch.from_numpy(dataset.actions[known])
    centre, spread = (0, 1) if discrete else (real.mean(0), real.std(0).clamp(min=1e-12))
    model = mlp(features.shape[1], dataset.action_space.size, WIDTH, 2)
    error = _fit(model, features[known], real if discrete else (real - centre) / spread)
    kind = "cross-entropy" if discrete else "squared error, as a share of the actions' variance,"
    log.info("The inverse model's %s is %.3f on held-out steps.", kind, error)

    actions, rows = dataset.actions.copy(), np.flatnonzero(lacking)
    for part in chunks(len(rows)):
        with torch.no_grad():
            output = model(features[rows[part]])
        guess = (
            output.argmax(-1)
            if discrete
            else (output * spread + centre).clamp(*real.aminmax(dim=0))
        )
        actions[rows[part]] = guess.numpy()
    blind = np.flatnonzero(lacking & ~has_outcome & dataset.rows_of(dataset.lengths > 1))
    actions[blind] = actions[blind - 1]
    weights = sum(parameter.numel() for parameter in model.parameters() if parameter.ndim > 1)
    return replace(dataset, actions=actions, without_actions=None), 6 * weights * BATCH * UPDATES


def _features(dataset: Dataset) -> tuple[Tensor, np.ndarray]:
    observations, has_outcome = dataset.observations, np.ones(dataset.steps, bool)
    has_outcome[dataset.ends - 1] = dataset.has_final
    after = np.roll(observations, -1, axis=0)
    after[dataset.ends - 1] = dataset.final_observations
    before = np.roll(observations, 1, axis=0)
    before[dataset.starts] = observations[dataset.starts]
    table = torch.from_numpy(np.hstack([observations, observations - before, after - observations]))
    return (table - table.mean(0)) / (table.std(0) + 1e-8), has_outcome


def _fit(model: nn.Module, inputs: Tensor, targets: Tensor) -> float:
    """Leaves the best weights in `model`. The last tenth of the steps is held out."""
    loss = F.mse_loss if targets.is_floating_point() else F.cross_entropy
    cut = len(inputs) - max(1, len(inputs) // 10)
    optimizer = Adam(model.parameters(), 2e-3, schedule=cosine_decay(UPDATES))
    lowest, best = float("inf"), model.state_dict()
    for update in range(1, UPDATES + 1):
        rows = torch.randint(cut, (BATCH,))
        optimizer.minimize(loss(model(inputs[rows]), targets[rows]))
        if update % CHECK_PERIOD == 0:
            with torch.no_grad():
                error = loss(model(inputs[cut:]), targets[cut:]).item()
            if error < lowest:
                lowest, best = error, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    return lowest
