"""How far a policy's actions are from those that were logged."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from offbench.data.dataset import chunks
from offbench.deploy.estimate.choices import Choices, logged_choices
from offbench.deploy.estimate.sample import SAMPLED_STEPS, Sample

PROBED_STEPS, NEIGHBOURS = 2000, 20
USUAL_SHARE = 0.95


class Support:
    """For some of the sample's steps, the actions logged in like states of other episodes."""

    def __init__(self, sample: Sample, rows: np.ndarray) -> None:
        self._rows, self._logged = rows, logged_choices(sample)
        order = torch.randperm(len(sample.rows), generator=torch.Generator().manual_seed(0))
        searched = sample.rows[order[:SAMPLED_STEPS].numpy()]
        states, episodes = sample.states(searched), torch.from_numpy(sample.episode_of(searched))
        self._probes = np.random.default_rng(0).permutation(rows)[:PROBED_STEPS]
        probed, sizes = sample.states(self._probes), states.norm(dim=1).square()
        own = torch.from_numpy(sample.episode_of(self._probes))

        def nearest(part: slice) -> Tensor:
            # Squared distances, less a constant of each row.
            distances = torch.addmm(sizes, probed[part], states.T, alpha=-2)
            distances.masked_fill_(own[part, None] == episodes, torch.inf)
            return distances.topk(found.shape[1], largest=False).indices

        found = torch.empty(len(self._probes), min(NEIGHBOURS, len(searched)), dtype=torch.long)
        for part in chunks(len(self._probes), len(searched)):
            found[part] = nearest(part)
        self._nearby = self._logged(searched[found.numpy()])[0]

    def unsupported_share(self, choices: Choices) -> float:
        """How often the action is farther from all of those than logged actions usually are.

        The log itself scores 5% at most.
        """
        ours, usual = (
            _differences(each(self._probes)[0, :, None], self._nearby).norm(dim=-1).amin(1)
            for each in (choices, self._logged)
        )
        return (ours > usual.quantile(USUAL_SHARE) + 1e-6).float().mean().item()

    def action_distance(self, choices: Choices) -> float:
        """The share of discrete actions that differ, or the RMS difference over the range."""
        parts = [self._rows[part] for part in chunks(len(self._rows))]
        squares = [_differences(choices(p), self._logged(p)).square().mean().item() for p in parts]
        mean = float(np.average(squares, weights=[len(part) for part in parts]))
        return mean**0.5 / 2 if self._nearby.is_floating_point() else mean


def _differences(first: Tensor, second: Tensor) -> Tensor:
    return first - second if first.is_floating_point() else (first != second).float()[..., None]
