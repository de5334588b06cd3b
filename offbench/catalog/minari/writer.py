"""Saving a dataset so that `minari.load_dataset` opens it, and offbench reads back the same."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import minari
import numpy as np
from filelock import FileLock
from gymnasium import Space, registry, spaces
from minari.dataset.minari_storage import MinariStorage

from offbench.catalog import listing
from offbench.catalog.minari import hdf5 as minari_hdf5
from offbench.catalog.minari import store as minari_store
from offbench.catalog.minari.additions import METADATA_KEY, PROBABILITY_KEY, Additions, action_codes
from offbench.contract.spaces import ActionSpace, ObservationSpace, Part
from offbench.data.dataset import Dataset
from offbench.data.episodes import iterate_episodes
from offbench.envs.description import OWN_ENVIRONMENTS
from offbench.support.errors import OffbenchError
from offbench.support.files import PARTIAL_SUFFIX, atomic, remove_partials


def choose_id(namespace: str, source: str | Path) -> str:
    """An id for a user who gave none, made from a file's or a folder's name."""
    stem = re.sub(r"-v\d+$", "", Path(source).stem)
    return f"{namespace}/{re.sub(r'[^A-Za-z0-9_-]+', '-', stem).strip('-') or 'data'}-v0"


def destination(name: str, out: Path | None) -> Path:
    """The folder for a new dataset, refused if writing there could lose or hide anything."""
    if not minari_store.is_id(name):
        raise OffbenchError(f"{name!r} is not a Minari id, which looks like mine/pumps-v0.")
    if name.startswith("offbench/") or name in listing.d4rl():
        raise OffbenchError(f"The id {name} is reserved. Use one such as mine/pumps-v0.")
    folder = out or minari_store.root() / name
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OffbenchError(f"{folder} already exists. Choose another id or folder, or remove it.")
    return folder


def write_minari(dataset: Dataset, name: str, out: Path | None, description: str) -> Path:
    folder, additions = destination(name, out), _additions(dataset)
    metadata = {
        "dataset_id": name,
        "minari_version": minari.__version__,
        "description": description,
        "total_episodes": dataset.episodes,
        "total_steps": dataset.steps,
        METADATA_KEY: additions.model_dump(mode="json"),
        **_environment_metadata(dataset),
    }
    gym_spaces = (
        _gym_observations(dataset.observation_space, dataset.observations.dtype),
        _gym_actions(dataset.action_space),
    )
    episodes = minari_hdf5.counted(_episodes(dataset, additions), dataset.episodes, "saving")
    try:
        target = folder.resolve()  # Minari mishandles relative paths
        _clear_abandoned(target.parent)
        with _claimed(target), atomic(target) as scratch, closing(episodes):
            scratch.mkdir()
            storage = MinariStorage.new(scratch / "data", *gym_spaces, jpeg_encoding=False)
            minari_hdf5.write_episodes(scratch / "data" / minari_hdf5.FILE_NAME, episodes)
            storage.update_metadata(metadata | {"dataset_size": storage.get_size()})
    except OSError as error:
        raise OffbenchError(
            f"Cannot write {folder}: {error.strerror or error}. Nothing was saved; "
            "--out names another place."
        ) from error
    if out is None:
        minari_store.register_namespaces(name)
    return folder


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """A writer holds this lock for as long as it lives, so whoever gets it may clear its work."""
    lock = FileLock(folder.with_name(f".{folder.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except TimeoutError:
        raise OffbenchError(f"Another command is writing {folder}.") from None
    try:
        remove_partials(folder.parent, glob.escape(folder.name))
        yield
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def _clear_abandoned(parent: Path) -> None:
    """What killed writers left here, under any name."""
    for leftover in list(parent.glob(f".*.*{PARTIAL_SUFFIX}/data/{minari_hdf5.FILE_NAME}")):
        name = leftover.parents[1].name[1:].rsplit(".", 2)[0]
        with suppress(OffbenchError, OSError), _claimed(parent / name):
            pass


def _additions(dataset: Dataset) -> Additions:
    def key_for(index: int, name: str) -> str:
        plain = re.fullmatch(r"\w[^/\0]*", name) and not name.startswith(("_", PROBABILITY_KEY))
        return name if plain else f"_{index}"

    lacking = dataset.without_actions
    return Additions(
        observation_space=dataset.observation_space,
        action_space=dataset.action_space,
        without_final_observation=tuple(np.flatnonzero(~dataset.has_final).tolist()),
        ambiguous_ends=dataset.ambiguous_ends,
        has_rewards=dataset.has_rewards,
        without_actions=() if lacking is None else tuple(np.flatnonzero(lacking).tolist()),
        has_probabilities=dataset.action_probabilities is not None,
        extras={key_for(index, name): name for index, name in enumerate(dataset.extras)},
        **dataset.origin.model_dump(include={"notes", "episode_names", "first_lines"}),
    )


def _episodes(dataset: Dataset, additions: Additions) -> Iterator[dict[str, Any]]:
    space, shape = dataset.observation_space, dataset.action_space.shape
    codes = action_codes(dataset.action_space) if dataset.action_space.discrete else None
    tree, spans = _nest(space, lambda part: part, dict), space.spans
    infos = {key: dataset.extras[name] for key, name in additions.extras.items()}
    if dataset.action_probabilities is not None:
        infos[PROBABILITY_KEY] = dataset.action_probabilities

    def observed(node: Any, flat: np.ndarray, index: int, rows: slice) -> Any:
        if isinstance(node, dict):
            return {key: observed(child, flat, index, rows) for key, child in node.items()}
        if node.name in dataset.images:
            final = dataset.final_images[node.name][index : index + 1]
            return np.concatenate([dataset.images[node.name][rows], final])
        values = flat[:, spans[node.name]]
        if node.categories:
            return values.argmax(1) + node.categories[0]
        return values.reshape(len(flat), *node.shape)

    for index, episode in enumerate(iterate_episodes(dataset)):
        rows, actions = slice(dataset.starts[index], dataset.ends[index]), episode.actions
        truncations = np.zeros(len(actions), bool)
        truncations[-1] = episode.truncated
        stored = {
            "observations": observed(tree, episode.observations, index, rows),
            "actions": actions.reshape(-1, *shape) if codes is None else codes[actions],
            "rewards": episode.rewards,
            "terminations": episode.terminals,
            "truncations": truncations,
        }
        if infos:  # Minari's first row is the reset's, which has nothing to say
            stored["infos"] = {
                key: np.concatenate([np.zeros_like(values[:1]), values[rows]])
                for key, values in infos.items()
            }
        yield stored


def _nest(
    space: ObservationSpace, leaf: Callable[[Part], Any], branch: Any, key: tuple[str, ...] = ()
) -> Any:
    below = [part for part in (*space.parts, *space.images) if part.key[: len(key)] == key]
    if below[0].key == key:
        return leaf(below[0])
    names = dict.fromkeys(part.key[len(key)] for part in below)
    return branch({name: _nest(space, leaf, branch, (*key, name)) for name in names})


def _gym_observations(space: ObservationSpace, dtype: Any) -> Space:
    def of_part(part: Part) -> Space:
        if part.categories:
            return spaces.Discrete(part.categories[1], start=part.categories[0])
        if part in space.images:
            return spaces.Box(0, 255, part.shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, part.shape, dtype)

    return _nest(space, of_part, spaces.Dict)


def _gym_actions(space: ActionSpace) -> Space:
    if not space.discrete:
        low, high = space.bounds()
        return spaces.Box(low.reshape(space.shape), high.reshape(space.shape), dtype=low.dtype)
    codes = action_codes(space)
    first, count = codes.min(0), np.ptp(codes, axis=0) + 1
    return (spaces.MultiDiscrete if space.multi_discrete else spaces.Discrete)(count, start=first)


def _environment_metadata(dataset: Dataset) -> dict[str, Any]:
    environment = dataset.origin.environment
    if environment is None:
        return {}
    wrappers = [
        {"name": wrapper.entry_point.rpartition(":")[2], **wrapper.model_dump()}
        for wrapper in environment.wrappers
    ]
    spec = environment.model_dump(include={"id", "entry_point", "kwargs", "max_episode_steps"})
    if spec["entry_point"] is None:  # Minari builds from this, not from the id
        registered = getattr(registry.get(environment.id), "entry_point", None)
        named = registered if isinstance(registered, str) else None
        spec["entry_point"] = OWN_ENVIRONMENTS.get(environment.id, named)
    metadata: dict[str, Any] = {"env_spec": json.dumps({**spec, "additional_wrappers": wrappers})}
    if environment.references:
        metadata["ref_min_score"] = environment.references.random
        metadata["ref_max_score"] = environment.references.expert
    return metadata
