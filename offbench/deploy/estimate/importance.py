"""Estimates that reweigh the logged episodes by π(a|s) / the logger's own probability.

Both are the per-decision, self-normalised forms (Thomas and Brunskill 2016, arXiv 1604.00923).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from offbench.data.dataset import Dataset
from offbench.deploy.estimate.fitted_q import Values


@dataclass(frozen=True)
class Reweighted:
    """Tables of shape (episodes, time). An episode that has ended keeps its weight, and earns 0."""

    weights: np.ndarray  # products of the ratios so far, each column scaled alike
    rewards: np.ndarray  # discounted; a cut-off episode's last one includes the value after it
    surprises: np.ndarray  # discounted r + γ·V(s′) − Q(s, a)
    first_values: np.ndarray  # (episodes,)
    influence: np.ndarray  # (time,): each step's share of the discounted sum

    def importance_sampling(self, counts: np.ndarray) -> float | None:
        """None if at some step no episode has followed the policy. `counts` resamples them."""
        totals = counts @ self.weights
        if (totals[self.influence > 0] == 0).any():
            return None
        return self._weighted(self.rewards, counts)

    def doubly_robust(self, counts: np.ndarray) -> float:
        """Where no episode has followed the policy, the fitted values go uncorrected."""
        return float(counts @ self.first_values / counts.sum()) + self._weighted(
            self.surprises, counts
        )

    def effective_episodes(self) -> float:
        """Kish's sample size, averaged over the steps by how much each counts."""
        squares = np.square(self.weights).sum(0)
        return float(
            self.influence @ (self.weights.sum(0) ** 2 / np.where(squares > 0, squares, 1))
        )

    def _weighted(self, table: np.ndarray, counts: np.ndarray) -> float:
        totals = counts @ self.weights
        return float((counts @ (self.weights * table) / np.where(totals > 0, totals, 1)).sum())


def reweigh(dataset: Dataset, chances: np.ndarray, values: Values, discount: float) -> Reweighted:
    """`chances` are the policy's, of each logged action."""
    assert dataset.action_probabilities is not None
    # Later steps weigh under a thousandth of the first, and would only cost memory.
    reach = int(np.log(1e-3) / np.log(discount)) + 1 if discount else 1
    times = np.arange(min(int(dataset.lengths.max()), reach))
    real = times < dataset.lengths[:, None]
    rows = np.minimum(dataset.starts[:, None] + times, dataset.ends[:, None] - 1)
    with np.errstate(divide="ignore"):
        logs = np.cumsum(np.where(real, np.log(chances / dataset.action_probabilities)[rows], 0), 1)
    largest = logs.max(0)
    weights = np.exp(logs - np.where(np.isfinite(largest), largest, 0))

    backed_up = dataset.rewards + discount * values.following.mean(0)
    last = np.zeros(dataset.steps, bool)
    last[dataset.ends - 1] = True
    decay = discount**times * real
    return Reweighted(
        weights=weights,
        rewards=decay * np.where(last, backed_up, dataset.rewards)[rows],
        surprises=decay * (backed_up - values.logged.mean(0))[rows],
        first_values=values.own.mean(0)[dataset.starts],
        influence=decay.sum(0) / decay.sum(),
    )
