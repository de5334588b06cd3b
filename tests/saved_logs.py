"""One small log, and the ways in which people save it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import save_hdf5

import offbench

LIMIT = 20
LENGTHS = (20, 12, 20, 17, 20, 9, 20, 14)
FIELDS = "obs action reward terminated truncated"
NESTING = ["h5", "npz", "pkl", "json"]
anywhere = pytest.mark.parametrize("kind", [*NESTING, "csv", "parquet"])
nested = pytest.mark.parametrize("kind", NESTING)


def episodes(lengths=LENGTHS, discrete=False, seed=0):
    """A point that drifts. An episode shorter than LIMIT terminated. `obs` has T + 1 rows."""
    rng, found = np.random.default_rng(seed), []
    for length in lengths:
        moves = rng.normal(0, 0.03, (length + 1, 3)) + rng.normal(0, 0.03, 3)
        last = np.arange(length) == length - 1
        actions = rng.integers(3, size=length) if discrete else rng.uniform(-2, 2, (length, 2))
        found.append(
            {
                "obs": (rng.uniform(-3, 3, 3) + moves.cumsum(axis=0)).astype(np.float32),
                "action": actions if discrete else actions.astype(np.float32),
                "reward": rng.uniform(0.1, 1, length).astype(np.float32),
                "terminated": last & (length < LIMIT),
                "truncated": last & (length == LIMIT),
                "cost": rng.uniform(size=length).astype(np.float32),
            }
        )
    return found


def steps_of(episode):
    both = {"obs": episode["obs"][:-1], "next_obs": episode["obs"][1:]}
    return episode | both | {"done": episode["terminated"] | episode["truncated"]}


def end_to_end(pieces):
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}


def flat(log):
    return end_to_end(
        [steps_of(e) | {"episode": np.full(len(e["reward"]), i)} for i, e in enumerate(log)]
    )


def only(arrays, keys="", **renamed):
    return {key: arrays[key] for key in keys.split()} | {k: arrays[v] for k, v in renamed.items()}


def padded(values, length, before=False, value=0):
    spare = np.full((length - len(values), *values.shape[1:]), value, values.dtype)
    return np.concatenate([spare, values] if before else [values, spare])


def frame(arrays):
    """A column for each dimension."""
    columns = {}
    for key, values in arrays.items():
        named = {f"{key}_{at}": column for at, column in enumerate(values.T)}
        columns |= named if values.ndim > 1 else {key: values}
    return pd.DataFrame(columns)


def with_paths(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from with_paths(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def save(kind, tree, name="log"):
    path = Path(f"{name}.{kind}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "h5":
        save_hdf5(path, tree)
    elif kind == "npz":
        np.savez(path, **dict(with_paths(tree)))
    elif kind == "pkl":
        path.write_bytes(pickle.dumps(tree))
    elif kind == "json":
        path.write_text(json.dumps(tree, default=lambda array: array.tolist()))
    elif kind == "csv":
        frame(tree).to_csv(path, index=False)
    else:
        pd.DataFrame({key: list(values) for key, values in with_paths(tree)}).to_parquet(path)
    return path


def require_log(source, log, layout=None, finals=True, terminals=True, **flags):
    """The source gives exactly these episodes, worked out here without the reader."""
    dataset, steps = offbench.load_dataset(source, **flags), flat(log)
    assert dataset.lengths.tolist() == [len(episode["reward"]) for episode in log]
    assert dataset.observations.tolist() == steps["obs"].tolist()
    assert dataset.actions.tolist() == steps["action"].tolist()
    assert dataset.rewards.tolist() == steps["reward"].tolist()
    if terminals:
        assert dataset.terminals.tolist() == steps["terminated"].tolist()
    assert dataset.has_final.tolist() == [finals] * len(log)
    if finals:
        assert dataset.final_observations.tolist() == [e["obs"][-1].tolist() for e in log]
    assert layout in (None, dataset.origin.layout)
    return dataset


def said(dataset):
    return " ".join(dataset.origin.notes)
