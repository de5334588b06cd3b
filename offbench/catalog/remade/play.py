"""Logging a policy's episodes, as D4RL's locomotion and Adroit files hold them."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from offbench.catalog.remade.policies import Policy, Weights, sac, snapshot

FIELDS = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
EPOCH = 1_000  # the steps that SAC plays between two rounds of updates


def play(
    env: gym.Env, policy: Policy, seed: int, *, rows: int = 0, episodes: int = 0, cut: bool = False
) -> dict[str, np.ndarray]:
    """Until there are so many rows and episodes. Unless it is `cut`, the last episode is whole."""
    log: list[tuple] = []
    played = 0
    while len(log) < rows or played < episodes:
        observation, _ = env.reset(seed=None if played else seed)
        fell = timed_out = False
        while not (fell or timed_out):
            action = policy(observation).astype(np.float32)
            following, reward, fell, timed_out, _ = env.step(action)
            timed_out = timed_out or (cut and len(log) + 1 == rows and not fell)
            log.append((observation, action, reward, following, fell and not timed_out, timed_out))
            observation = following
        played += 1
    return {
        field: np.array(column, bool if field in FIELDS[-2:] else np.float32)
        for field, column in zip(FIELDS, zip(*log, strict=True), strict=True)
    }


def play_epoch(env: gym.Env, actor: Weights, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return play(env, sac(actor, rng), int(rng.integers(2**32)), rows=EPOCH, cut=True)


def replay(
    env: gym.Env, history: Weights, rng: np.random.Generator, first_row: int, rows: int
) -> dict[str, np.ndarray]:
    """A stretch of a SAC run's buffer, played again by the snapshots of its actor."""
    epochs = range(first_row // EPOCH, (first_row + rows) // EPOCH)
    logs = [play_epoch(env, snapshot(history, epoch), rng) for epoch in epochs]
    return {field: np.concatenate([log[field] for log in logs]) for field in FIELDS}
