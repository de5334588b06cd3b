"""Pack a run of train_sac.py into the few small snapshots that replay its history.

    python datasets/pack_sac.py sac/hopper-0 datasets/policies/hopper-replay.safetensors

The epochs are parted into spans, which are shorter at the start, where the actor changes most. A
span is played by the actor of its most typical epoch, in episodes and reward. Each row of a matrix
is stored as bytes and one scale. The checksum that is printed goes into datasets/remade.toml.

A run that learned faster than D4RL's has too few short episodes. With `--pace P`, the share t of
the replay is played by the actor from the share t^P of the run, so P > 1 lingers at the start.
"""

from __future__ import annotations

import argparse
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from offbench.support.files import sha256

SNAPSHOTS, GROWTH = 32, 1.5


def typical_epochs(log: list[dict], firsts: list[int]) -> list[int]:
    figures = np.array([[line["episodes"], line["reward"]] for line in log])
    epochs = []
    for first, stop in pairwise([*firsts, len(log)]):
        span = figures[first:stop]
        distances = np.square((span - span.mean(0)) / (span.std(0) + 1e-9)).sum(1)
        epochs.append(first + int(distances.argmin()))
    return epochs


def in_bytes(actor: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    packed = {}
    for name, values in actor.items():
        if values.ndim == 1:
            packed[name] = values.astype(np.float16)
        else:
            scale = (np.abs(values).max(1, keepdims=True) / 127).astype(np.float32)
            packed |= {name: np.round(values / scale).astype(np.int8), f"{name}_scale": scale}
    return packed


def pack(run: Path, out: Path, epochs: int | None, pace: float) -> None:
    history = [json.loads(line) for line in (run / "epochs.jsonl").read_text().splitlines()]
    players = np.rint((len(history) - 1) * np.linspace(0, 1, epochs or len(history)) ** pace)
    log = [history[int(player)] for player in players]
    firsts = np.unique(np.ceil(len(log) * (np.arange(SNAPSHOTS) / SNAPSHOTS) ** GROWTH)).astype(int)
    kept = players[typical_epochs(log, firsts.tolist())]
    actors = [in_bytes(load_file(run / f"{epoch:04.0f}.safetensors")) for epoch in kept]
    stacked = {name: np.stack([actor[name] for actor in actors]) for name in actors[0]}
    save_file(stacked | {"first_epochs": firsts}, out)
    print(sha256(out))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, help="of the replay, if not the run's")
    parser.add_argument("--pace", type=float, default=1.0)
    pack(**vars(parser.parse_args()))
