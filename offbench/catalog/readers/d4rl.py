"""D4RL's files by their own ids, without the `d4rl` package: cache, download and family quirks."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from offbench.catalog import listing
from offbench.catalog.download import RemoteFile, fetch_once
from offbench.contract.spaces import ActionSpace
from offbench.data.dataset import Dataset
from offbench.data.origin import Origin
from offbench.envs.description import Comparability, Environment, References
from offbench.logs.flat import Hints, from_flat
from offbench.support.errors import OffbenchError, reading
from offbench.support.files import sha256

ADDRESS = "https://rail.eecs.berkeley.edu/datasets/offline_rl"
MIRROR = "https://huggingface.co/datasets/imone/D4RL/resolve/main"  # not D4RL's own
MIRROR_VARIABLE = "OFFBENCH_D4RL_MIRROR"

_COMPARABILITY = Comparability(
    level="approximate", reason="The simulator matches D4RL's, on MuJoCo 2.1.0, step for step."
)
_ANT_COLUMNS = 27  # the rest are contact forces, which the old engine left at zero
_ROBOTS = {"hopper": "Hopper", "halfcheetah": "HalfCheetah", "walker2d": "Walker2d", "ant": "Ant"}
_MAZE_LIMITS = {"umaze": 300, "medium": 600, "large": 800}


@dataclass(frozen=True)
class _Family:
    domain: str
    time_limit: int
    env_id: str
    kwargs: dict[str, Any] = field(default_factory=dict)


def _family(name: str) -> _Family:
    task, variant = name.split("-")[:2]
    if task in _ROBOTS:
        return _Family("locomotion", 1000, f"offbench/{_ROBOTS[task]}-v2")
    match task:
        case "maze2d":
            maze = {"maze": variant, "dense": "dense" in name}
            return _Family("maze", _MAZE_LIMITS[variant], "offbench/Maze2D-v1", maze)
        case "antmaze":
            limit = 700 if variant == "umaze" else 1000
            return _Family("antmaze", limit, "offbench/AntMaze-v2", {"maze": variant})
        case "kitchen":
            last = "bottom burner" if variant == "mixed" else "slide cabinet"
            subtasks = ["microwave", "kettle", "light switch", last]
            return _Family("kitchen", 280, "offbench/Kitchen-v0", {"subtasks": subtasks})
    return _Family("adroit", 100 if task == "pen" else 200, "offbench/Adroit-v1", {"task": task})


def folder() -> Path:
    return Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()


def local_path(name: str) -> Path:
    return folder() / Path(listing.d4rl()[name].path).name


def id_of_file(path: Path) -> str | None:
    """The id of a file that still has the name D4RL gave it."""
    return next((name for name in listing.d4rl() if local_path(name).name == path.name), None)


def download(name: str, force: bool = False) -> Path:
    entry, path = listing.d4rl()[name], local_path(name)
    url, *mirrors = addresses(name)
    untried = "" if entry.sha256 else f", such as {MIRROR}"
    mend = f"Put the file at {path}, or set {MIRROR_VARIABLE} to another address{untried}."
    return fetch_once(
        RemoteFile(url, entry.bytes, entry.sha256, mirrors=mirrors), path, mend, force
    )


def addresses(name: str) -> list[str]:
    """In the order to try them. A stranger's copy is taken only where a checksum can judge it."""
    entry, file = listing.d4rl()[name], local_path(name).name
    if chosen := os.environ.get(MIRROR_VARIABLE, "").split():
        if not all("://" in address for address in chosen):
            raise OffbenchError(
                f"{MIRROR_VARIABLE} must be an address such as https://host/folder."
            )
        return [f"{address.rstrip('/')}/{file}" for address in chosen]
    own = f"{ADDRESS}/{entry.path}"
    copies = [f"{MIRROR}/{file}"] if entry.sha256 else []
    return [own, *copies, own.replace("https://", "http://")]


def read_d4rl(name: str, path: Path, origin: Origin | None = None) -> Dataset:
    """`origin` is for a file in D4RL's layout that is not the published one."""
    from offbench.logs.containers.hdf5 import open_hdf5

    family = _family(name)
    origin = origin or _checked_origin(name, path)
    try:
        with open_hdf5(path) as file:
            hints = Hints(
                terminals_end_episodes=family.domain != "antmaze", time_limit=family.time_limit
            )
            dataset = from_flat(file, origin, hints)
    except OffbenchError as error:
        raise OffbenchError(
            f"{error} `offbench data download {origin.id} --force` fetches it again."
        ) from error
    dataset = replace(dataset, action_space=ActionSpace.box(dataset.action_space.shape, -1, 1))
    if name.startswith("ant-"):
        return _without_contact_forces(dataset)
    if family.domain == "maze":
        return _joined_at_goals(dataset)
    return dataset


def environment_of(name: str) -> Environment:
    entry, family = listing.d4rl()[name], _family(name)
    return Environment(
        id=family.env_id,
        kwargs=family.kwargs,
        max_episode_steps=family.time_limit,
        references=References(random=entry.random, expert=entry.expert),
        comparability=_COMPARABILITY,
    )


def origin_of(name: str) -> Origin:
    family, environment, notes = _family(name), environment_of(name), []
    if family.domain == "kitchen":
        notes.append("The file pays for solved subtasks on every step, so returns exceed 4.")
    task = name.split("-")[0]
    return Origin(
        id=name, environment=environment, domain=family.domain, task=task, notes=tuple(notes)
    )


def _checked_origin(name: str, path: Path) -> Origin:
    entry, origin = listing.d4rl()[name], origin_of(name)
    with reading(path):
        if not entry.sha256 or (path.stat().st_size, sha256(path)) == (entry.bytes, entry.sha256):
            return origin
    note = f"{path.name} does not have the published file's checksum."
    comparability = Comparability(level="none", reason=note)
    environment = environment_of(name).replace(comparability=comparability)
    return origin.replace(environment=environment, notes=(note, *origin.notes))


def _without_contact_forces(dataset: Dataset) -> Dataset:
    observations = np.ascontiguousarray(dataset.observations[:, :_ANT_COLUMNS])
    return replace(
        dataset,
        observations=observations,
        final_observations=np.ascontiguousarray(dataset.final_observations[:, :_ANT_COLUMNS]),
        observation_space=dataset.observation_space.of_arrays(observations),
    )


def _joined_at_goals(dataset: Dataset) -> Dataset:
    """A maze2d file is one unbroken trip, so each piece ends where the next begins."""
    final, has_final = dataset.final_observations.copy(), dataset.has_final.copy()
    final[:-1], has_final[:-1] = dataset.observations[dataset.ends[:-1]], True
    return replace(dataset, final_observations=final, has_final=has_final)
