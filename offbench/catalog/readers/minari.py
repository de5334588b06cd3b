"""Minari datasets in any storage format.

Metadata is read as plain JSON first, because Minari itself builds whatever environment a dataset
names when a space is missing from it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from minari import supported_dataset_versions
from minari.dataset._storages import get_minari_storage
from minari.serialization import deserialize_space

from offbench.catalog.minari import hdf5 as minari_hdf5
from offbench.catalog.minari.additions import METADATA_KEY, PROBABILITY_KEY, Additions, action_codes
from offbench.catalog.readers.minari_official import corrected
from offbench.contract.spaces import ActionSpace, ObservationSpace, is_image, leaves
from offbench.data.dataset import Dataset
from offbench.data.episodes import Episode, from_episodes
from offbench.data.origin import Origin
from offbench.envs.description import Comparability, Environment, References, Wrapper, domain_of
from offbench.support.errors import OffbenchError, reading

# These only watch, so leaving them out changes no observation and no reward.
_PASSIVE_WRAPPERS = {
    "RecordEpisodeStatistics",
    "RecordVideo",
    "PassiveEnvChecker",
    "OrderEnforcing",
}
_NOT_D4RL = Comparability(
    level="none", reason="Minari's datasets and environments are not those of the D4RL papers."
)


def read_minari(folder: Path, name: str | None = None) -> Dataset:
    """`folder` is the dataset's `data` folder."""
    path = folder / "metadata.json"
    with reading(path, ValueError, KeyError, TypeError, AttributeError, AssertionError):
        metadata = json.loads(path.read_text(encoding="utf-8"))
        origin = _origin(metadata, name or metadata.get("dataset_id") or folder.parent.name)
        count, steps = int(metadata["total_episodes"]), int(metadata["total_steps"])
        gym_spaces = _spaces(metadata, origin)
        storage = get_minari_storage(metadata.get("data_format", "hdf5"))
    ours = Additions.parse(metadata[METADATA_KEY], path) if METADATA_KEY in metadata else None
    observations, actions = _as_stored(ours) if ours else _of_gym(*gym_spaces)

    with reading(folder, ValueError, KeyError, AssertionError):
        stored: Iterable[dict[str, Any]]
        if storage.FORMAT == "hdf5" and not observations.images:
            stored = minari_hdf5.read_episodes(folder / minari_hdf5.FILE_NAME, count)
        else:
            jpeg = bool(metadata.get("jpeg_encoding", True))
            stored = storage(folder, *gym_spaces, jpeg).get_episodes(range(count))
        episodes = map(_episode, minari_hdf5.counted(stored, count, "reading"))
        dataset = from_episodes(episodes, steps, observations, actions, origin)
        return _with_additions(dataset, ours) if ours else dataset


def read_origin(folder: Path, name: str) -> Origin:
    path = folder / "metadata.json"
    with reading(path, ValueError, KeyError, TypeError, AttributeError):
        return _origin(json.loads(path.read_text(encoding="utf-8")), name)


def _of_gym(observations: gym.Space, actions: gym.Space) -> tuple[ObservationSpace, ActionSpace]:
    return ObservationSpace.of_gym(observations, images=True), ActionSpace.of_gym(actions)


def _as_stored(ours: Additions) -> tuple[ObservationSpace, ActionSpace]:
    actions = ours.action_space
    if actions.discrete:
        codes = action_codes(actions).reshape(actions.size, -1).tolist()
        values = tuple(tuple(code) if actions.multi_discrete else code[0] for code in codes)
        actions = actions.replace(values=values)
    return ours.observation_space.replace(columns=None), actions


def _episode(stored: dict[str, Any]) -> Episode:
    return Episode(
        stored["observations"],
        stored["actions"],
        stored["rewards"],
        stored["terminations"],
        truncated=bool(len(stored["truncations"]) and stored["truncations"][-1]),
        extras=dict(_extras(stored.get("infos") or {}, len(stored["rewards"]))),
    )


def _extras(infos: dict[str, Any], steps: int) -> Iterator[tuple[str, np.ndarray]]:
    """The numbers logged at each step. Where there is a row more, the first is the reset's."""
    for key, values in leaves(infos):
        numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
        per_step = numbers and values.shape[:1] in ((steps,), (steps + 1,))
        if per_step and not is_image(values.shape[1:], values.dtype):
            yield ".".join(key), values[len(values) - steps :]


def _spaces(metadata: dict[str, Any], origin: Origin) -> tuple[gym.Space, gym.Space]:
    if "observation_space" in metadata and "action_space" in metadata:
        return (
            deserialize_space(metadata["observation_space"]),
            deserialize_space(metadata["action_space"]),
        )
    environment = origin.environment
    spec = gym.registry.get(environment.id) if environment else None
    if (
        environment
        and spec
        and spec.entry_point == environment.entry_point
        and not environment.wrappers
    ):
        with gym.make(spec, **environment.kwargs) as env:
            return env.observation_space, env.action_space
    raise OffbenchError(
        f"{origin.id}: metadata.json declares no observation_space or action_space, and names no "
        "registered environment to take them from. Add both to that file."
    )


def _origin(metadata: dict[str, Any], name: str) -> Origin:
    notes = []
    if (version := metadata.get("minari_version")) not in supported_dataset_versions:
        notes.append(f"It was written by Minari {version}, which the installed one does not list.")
    serialised = metadata.get("eval_env_spec") or metadata.get("env_spec")
    if not serialised:
        return Origin(id=name, notes=tuple(notes))
    spec = json.loads(serialised)
    low, high = np.array([metadata.get(f"ref_{end}_score") for end in ("min", "max")], float)
    scored = np.isfinite([low, high]).all() and low < high
    environment = Environment(
        id=spec["id"],
        kwargs={k: v for k, v in (spec.get("kwargs") or {}).items() if k != "render_mode"},
        max_episode_steps=spec.get("max_episode_steps"),
        entry_point=spec.get("entry_point"),
        wrappers=tuple(
            Wrapper(entry_point=wrapper["entry_point"], kwargs=wrapper.get("kwargs") or {})
            for wrapper in spec.get("additional_wrappers") or ()
            if wrapper["entry_point"].rpartition(":")[2] not in _PASSIVE_WRAPPERS
        ),
        references=References(random=low, expert=high) if scored else None,
        comparability=_NOT_D4RL,
    )
    collected_with = json.loads(metadata.get("env_spec") or "{}").get("kwargs") or {}
    environment, changes = corrected(name, environment, collected_with)
    notes += changes
    if environment.references is None:
        notes.append("It has no reference returns, so results are raw returns with no score.")
    return Origin(
        id=name, environment=environment, domain=domain_of(environment.id), notes=tuple(notes)
    )


def _with_additions(dataset: Dataset, ours: Additions) -> Dataset:
    lacking = np.isin(np.arange(dataset.episodes), ours.without_actions)
    padded = np.isin(np.arange(dataset.episodes), ours.without_final_observation)
    infos = dict(dataset.extras)
    chances = infos.pop(PROBABILITY_KEY) if ours.has_probabilities else None
    notes = (f"When it was imported: {note}" for note in ours.notes)
    origin = dataset.origin.replace(
        notes=(*dataset.origin.notes, *notes),
        episode_names=ours.episode_names,
        first_lines=ours.first_lines,
    )
    return replace(
        dataset,
        origin=origin,
        has_final=dataset.has_final & ~padded,
        observation_space=ours.observation_space,
        action_space=ours.action_space,
        ambiguous_ends=ours.ambiguous_ends,
        has_rewards=ours.has_rewards,
        without_actions=lacking if lacking.any() else None,
        action_probabilities=chances,
        extras={ours.extras.get(key, key): values for key, values in infos.items()},
    ).checked()
