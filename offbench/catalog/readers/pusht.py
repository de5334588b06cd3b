"""The human Push-T demonstrations of Chi et al. 2023 (arXiv 2303.04137), as they train on them."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from offbench.catalog.download import RemoteFile, fetch_once
from offbench.catalog.listing import PUSHT
from offbench.contract.spaces import ActionSpace
from offbench.data.dataset import Dataset
from offbench.data.origin import Origin
from offbench.envs.description import Comparability, Environment, References
from offbench.logs.containers.contents import load
from offbench.logs.containers.npz import read_npz
from offbench.logs.containers.zarr_store import read_zarr
from offbench.logs.flat import Hints, from_flat
from offbench.support.errors import OffbenchError
from offbench.support.files import cache_folder

ADDRESS = "https://diffusion-policy.cs.columbia.edu/data/training/pusht.zip"
VARIABLE = "OFFBENCH_PUSHT"  # a local copy, or another address
CONTENT_HASH = "8ba28ff2b4d7e8ec589c057835c068302b38370a63811c0be1817511055b66b5"

EPISODES, HELD_OUT, TRAINED_ON, SPLIT_SEED = 206, 4, 90, 42
_ROW_SHAPES = {"keypoint": (9, 2), "state": (5,), "action": (2,), "episode_ends": ()}

ENVIRONMENT = Environment(
    id="offbench/PushT-v0",
    max_episode_steps=300,
    references=References(random=0, expert=1),
    comparability=Comparability(
        level="approximate",
        reason="The paper used pymunk 6.2.1; this is gym-pusht with its keypoints and starts.",
    ),
    test_seeds=tuple(range(100_000, 100_050)),
)


def local_path() -> Path:
    return cache_folder("downloads") / "pusht.zip"


def download(force: bool = False) -> Path:
    source = os.environ.get(VARIABLE) or ADDRESS
    if "://" not in source:
        return _local_copy(Path(source).expanduser())
    mend = f"Set {VARIABLE} to a local copy or to another address."
    return fetch_once(RemoteFile(source), local_path(), mend, force)


def read_pusht(path: Path) -> Dataset:
    try:
        arrays = _read_arrays(path)
    except OffbenchError as error:
        if path.is_relative_to(cache_folder("downloads")):
            hint = f"`offbench data download {PUSHT} --force` fetches it again."
            raise OffbenchError(f"{error} {hint}") from error
        raise
    keypoints = arrays["keypoint"].reshape(len(arrays["keypoint"]), -1)
    flat = {
        "observations": np.hstack([keypoints, arrays["state"][:, :2]]),
        "actions": arrays["action"],
        "timeouts": np.isin(np.arange(len(keypoints)), arrays["episode_ends"] - 1),
    }
    note = f"These are the {TRAINED_ON} of the {EPISODES} demonstrations that the paper trains on."
    origin = Origin(id=PUSHT, environment=ENVIRONMENT, task="pusht", notes=(note,))
    hints = Hints(action_space=ActionSpace.box((2,), 0, 512))
    dataset = from_flat(flat, origin, hints).select(training_episodes())
    if dataset.content_hash == CONTENT_HASH:
        return dataset
    differs = f"{path.name} holds other values than the copy that offbench's results used."
    environment = ENVIRONMENT.replace(comparability=Comparability(level="none", reason=differs))
    return dataset.with_origin(environment=environment, notes=(note, differs))


def training_episodes() -> np.ndarray:
    """A mask: the paper holds a few out, and then draws from the rest with the same seed."""
    held_out = np.random.default_rng(SPLIT_SEED).choice(EPISODES, HELD_OUT, replace=False)
    rest = np.delete(np.arange(EPISODES), held_out)
    chosen = np.random.default_rng(SPLIT_SEED).choice(rest, TRAINED_ON, replace=False)
    return np.isin(np.arange(EPISODES), chosen)


def _local_copy(path: Path) -> Path:
    """The archive, its unpacked .zarr folder or an .npz; or a folder that holds one of these."""
    if not path.exists():
        raise OffbenchError(f"{VARIABLE} names {path}, and there is no such file or folder.")
    inside = (found for kind in ("zarr", "zip", "npz") for found in path.glob(f"pusht*.{kind}"))
    return min(inside, default=path)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with (read_npz if path.suffix == ".npz" else read_zarr)(path) as contents:
        stored = {key.rpartition("/")[2]: array for key, array in contents.arrays.items()}
        if missing := [name for name in _ROW_SHAPES if name not in stored]:
            raise OffbenchError(f"{path} is not the Push-T data: it lacks {', '.join(missing)}.")
        arrays = {name: load(f"{path}: {name}", stored[name]) for name in _ROW_SHAPES}
    ends = arrays["episode_ends"]
    if ends.shape != (EPISODES,) or (np.diff(ends, prepend=0) <= 0).any():
        raise OffbenchError(f"{path}: episode_ends must be {EPISODES} rising numbers.")
    for name, row in _ROW_SHAPES.items():
        if row and arrays[name].shape != (expected := (ends[-1].item(), *row)):
            raise OffbenchError(f"{path}: {name} has shape {arrays[name].shape}, not {expected}.")
    return arrays
