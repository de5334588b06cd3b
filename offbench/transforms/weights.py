"""Drawing better episodes more often (Hong et al. 2023, arXiv 2306.13085)."""

from __future__ import annotations

import numpy as np

from offbench.data.dataset import Dataset


def episode_weights(dataset: Dataset, kind: str, temperature: float) -> np.ndarray:
    """exp(x / T), with x each episode's return or advantage, scaled to [0, 1]."""
    merit = dataset.ranked_returns
    if kind == "advantage":  # over a linear guess from the first observation
        firsts = dataset.observations[dataset.starts].astype(np.float64)
        features = np.column_stack([firsts - firsts.mean(0), np.ones(dataset.episodes)])
        merit = merit - features @ np.linalg.lstsq(features, merit)[0]
    if np.ptp(merit) <= 1e-9 * np.abs(dataset.ranked_returns).max():  # rounding is all that is left
        return np.ones(dataset.episodes)
    # The floor keeps every episode possible, should the best have no step that can be drawn.
    return np.exp((merit - merit.max()) / np.ptp(merit) / temperature).clip(min=1e-300)
