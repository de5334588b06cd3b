"""How far observations usually move in a step, which tells a step from a reset."""

from __future__ import annotations

import numpy as np

MOST_PAIRS = 4096
FEWEST_STEPS = 8


class Motion:
    """`steps` is of shape (2, n): rows, and the rows that are taken to follow them."""

    def __init__(self, observations: np.ndarray, steps: np.ndarray) -> None:
        self.observations, self.scale = observations, np.ones(observations.shape[1])
        self.roughness = 1.0  # a step's usual length, against the distance between any two rows
        if steps.shape[1] < FEWEST_STEPS or not observations.shape[1]:
            return
        rng = np.random.default_rng(0)
        steps = steps[:, rng.permutation(steps.shape[1])[:MOST_PAIRS]]
        moves, apart = self._moves(steps), self._moves(rng.permuted(steps, axis=1))
        self.scale = np.maximum(np.quantile(moves, 0.9, axis=0), 0.01 * apart.mean(axis=0))
        self.scale[self.scale == 0] = np.inf
        self.usual, self.far = np.quantile(self._lengths(moves), [0.5, 0.95])
        if (between := np.median(self._lengths(apart))) > 0:
            self.roughness = float(self.usual / between)

    @property
    def smooth(self) -> bool:
        return self.roughness < 0.6

    def lengths(self, pairs: np.ndarray) -> np.ndarray:
        return self._lengths(self._moves(pairs[:, :MOST_PAIRS]))

    def jumps(self, pairs: np.ndarray) -> bool | None:
        """Whether most of these pairs are further apart than steps are; None if it cannot tell."""
        if not self.smooth:
            return None
        lengths = self.lengths(pairs)
        share = (lengths > self.far * (1 if len(lengths) > 2 else 1.5)).mean()
        return True if share >= 0.6 else False if share <= 0.25 else None

    def _moves(self, pairs: np.ndarray) -> np.ndarray:
        before, after = np.nan_to_num(self.observations[pairs]).astype(np.float64)
        return np.abs(after - before)

    def _lengths(self, moves: np.ndarray) -> np.ndarray:
        return np.linalg.norm(moves / self.scale, axis=1)


def pairs_at(rows: np.ndarray, stride: int = 1) -> np.ndarray:
    return np.stack([rows, rows + stride])


def steps_among(marked: np.ndarray) -> np.ndarray:
    """Pairs from the rows marked to their next; of a large log, only a sample."""
    if len(marked) <= 8 * MOST_PAIRS:
        return pairs_at(np.flatnonzero(marked))
    rows = np.random.default_rng(0).integers(len(marked), size=8 * MOST_PAIRS)
    return pairs_at(rows[marked[rows]])
