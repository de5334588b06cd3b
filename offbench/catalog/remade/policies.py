"""The behaviour policies of the remade sets, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

Weights = Mapping[str, np.ndarray]
Policy = Callable[[np.ndarray], np.ndarray]


def uniform(actions: int, rng: np.random.Generator) -> Policy:
    return lambda observation: rng.uniform(-1, 1, actions)


def sac(weights: Weights, rng: np.random.Generator) -> Policy:
    """Two ReLU layers and a tanh-Gaussian, under rlkit's names."""
    hidden = _layers(weights, ["fc0", "fc1"], _relu)
    mean, log_std = (_layers(weights, [name]) for name in ("last_fc", "last_fc_log_std"))

    def act(observation: np.ndarray) -> np.ndarray:
        features = hidden(observation.astype(np.float32))
        spread = np.exp(log_std(features).clip(-20, 2))
        return np.tanh(mean(features) + spread * rng.standard_normal(len(spread)))

    return act


def clone(
    weights: Weights, mean: np.ndarray, std: np.ndarray, noise: float, rng: np.random.Generator
) -> Policy:
    """tanh(z·√(1 + πσ²/2) + σε), whose mean is about tanh(z), the action that the clone learned.

    `mean` and `std` are of the observations that it learned from.
    """
    hidden, last = _layers(weights, ["l1", "l2"], _relu), _layers(weights, ["l3"])
    stretch, scale = math.sqrt(1 + math.pi * noise**2 / 2), std + 1e-3

    def act(observation: np.ndarray) -> np.ndarray:
        raw = last(hidden(((observation - mean) / scale).astype(np.float32)))
        return np.tanh(stretch * raw + noise * rng.standard_normal(len(raw)))

    return act


def dapg(weights: Weights, rng: np.random.Generator) -> Policy:
    """Two tanh layers and a clipped Gaussian (Rajeswaran et al. 2018, arXiv 1709.10087)."""
    *first, final = (f"model.fc_layers.{layer}" for layer in range(3))
    hidden, last = _layers(weights, first, np.tanh), _layers(weights, [final])
    scale, spread = weights["model.in_scale"] + 1e-8, np.exp(weights["log_std"])

    def act(observation: np.ndarray) -> np.ndarray:
        output = last(hidden((observation.astype(np.float32) - weights["model.in_shift"]) / scale))
        mean = weights["model.out_shift"] + weights["model.out_scale"] * output
        return (mean + spread * rng.standard_normal(len(mean))).clip(-1, 1)

    return act


def snapshot(history: Weights, epoch: int) -> Weights:
    """The actor that plays an epoch of a SAC run. Each row of a matrix is bytes times a scale."""
    index = np.searchsorted(history["first_epochs"], epoch, "right") - 1
    actor = {name: history[name][index].astype(np.float32) for name in history}
    scaled = [name for name in actor if name.endswith(".weight")]
    return actor | {name: actor[name] * actor[f"{name}_scale"] for name in scaled}


def _layers(weights: Weights, names: list[str], activation: Policy = lambda sums: sums) -> Policy:
    layers = [(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in names]

    def forward(inputs: np.ndarray) -> np.ndarray:
        for weight, bias in layers:
            inputs = activation(weight @ inputs + bias)
        return inputs

    return forward


def _relu(sums: np.ndarray) -> np.ndarray:
    return np.maximum(sums, 0)
