"""Building a dataset from whole episodes, one at a time, and taking it apart again."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offbench.data.dataset import ARRAYS, Dataset
from offbench.data.fields import as_column, find_fields, index_actions, require_fields
from offbench.data.flat import Hints, as_arrays, from_flat, take_rows, without_actions_in
from offbench.data.limits import require_memory_for_steps
from offbench.data.origin import Origin
from offbench.errors import OffbenchError
from offbench.spaces import ActionSpace, ObservationSpace, Part, leaves


@dataclass(frozen=True)
class Episode:
    observations: Any  # T rows, or T + 1 with the final one; an array or nested mappings of them
    actions: np.ndarray  # T rows, as logged
    rewards: np.ndarray
    terminals: np.ndarray
    truncated: bool


def from_episodes(
    episodes: Iterable[Episode],
    steps: int,
    observation_space: ObservationSpace,
    action_space: ActionSpace,
    origin: Origin,
) -> Dataset:
    """`steps` is the declared total, which lets the arrays be filled in place."""
    name = origin.id
    require_memory_for_steps(name, steps, observation_space.size + math.prod(action_space.shape))
    action = Part(key=("actions",), shape=action_space.shape)
    observations = np.empty((steps, observation_space.size), np.float32)
    actions = np.empty((steps, action.size), np.float64 if action_space.discrete else np.float32)
    rewards, terminals = np.empty(steps, np.float32), np.empty(steps, bool)
    ends, truncated, finals, has_final = [0], [], [], []

    for index, episode in enumerate(episodes):
        length = len(episode.rewards)
        rows = slice(ends[-1], ends[-1] + length)
        if length == 0:
            continue
        if rows.stop > steps:
            raise OffbenchError(f"{name} holds more than the {steps:,} steps that it declares.")
        try:
            count = _count_observations(episode, observation_space)
            flattened = observation_space.flatten(episode.observations, count)
            actions[rows] = action.flatten(episode.actions, length)
            rewards[rows] = Part(key=("rewards",)).flatten(episode.rewards, length)[:, 0]
            terminals[rows] = Part(key=("terminations",)).flatten(episode.terminals, length)[:, 0]
        except OffbenchError as error:
            raise OffbenchError(f"{name}, episode {index}: {error}") from None
        observations[rows] = flattened[:length]
        ends.append(rows.stop)
        truncated.append(episode.truncated or not terminals[rows.stop - 1])
        finals.append(flattened[-1].copy())
        has_final.append(count > length)

    if ends[-1] != steps or steps == 0:
        raise OffbenchError(f"{name} holds {ends[-1]:,} steps and declares {steps:,}.")
    if action_space.discrete:
        actions, _ = index_actions(name, actions[:, 0], action_space)
    return Dataset(
        observations=observations,
        actions=actions,
        rewards=rewards,
        terminals=terminals,
        ends=np.array(ends[1:], np.int64),
        truncated=np.array(truncated, bool),
        final_observations=np.stack(finals),
        has_final=np.array(has_final, bool),
        observation_space=observation_space,
        action_space=action_space,
        origin=origin,
    ).checked()


def from_mappings(
    episodes: Sequence[Mapping[str, Any]], origin: Origin, hints: Hints | None = None
) -> Dataset:
    """Episodes that are each a mapping of arrays, under any of the usual key spellings."""
    if not episodes:
        raise OffbenchError(f"{origin.id} holds no episodes.")
    names = [f"{origin.id}, episode {index}" for index in range(len(episodes))]
    for name, episode in zip(names, episodes, strict=True):
        if not isinstance(episode, Mapping):
            raise OffbenchError(f"{name} is a {type(episode).__name__}, not a dict of arrays.")
    lacking = np.array(["actions" not in find_fields(episode) for episode in episodes])
    pieces = []
    for name, episode, lacks in zip(names, episodes, lacking, strict=True):
        if lacks and not lacking.all():
            episode = _with_stand_in_actions(name, episode, episodes[int(lacking.argmin())])
        pieces.append(from_flat(_with_successors(name, episode), Origin(id=name), hints))
    counts = [piece.episodes for piece in pieces]
    return without_actions_in(concatenate(pieces, origin), np.repeat(lacking, counts))


def _with_stand_in_actions(
    name: str, episode: Mapping[str, Any], example: Mapping[str, Any]
) -> Mapping[str, Any]:
    keys = find_fields(episode)
    if "rewards" not in keys:
        raise OffbenchError(f"{name} has neither actions nor rewards, so its length is unknown.")
    action = np.asarray(example[find_fields(example)["actions"]])[:1]
    return {**episode, "actions": np.repeat(action, np.size(episode[keys["rewards"]]), axis=0)}


def concatenate(pieces: Sequence[Dataset], origin: Origin) -> Dataset:
    first = pieces[0]
    for piece in pieces:
        same_actions = piece.action_space.shape == first.action_space.shape  # () if discrete
        if not same_actions or piece.observation_space != first.observation_space:
            raise OffbenchError(
                f"{piece.origin.id} has {piece.observation_space} and {piece.action_space} "
                f"actions; the first has {first.observation_space} and {first.action_space}."
            )
        if piece.has_rewards != first.has_rewards:
            raise OffbenchError(
                f"Of {first.origin.id} and {piece.origin.id}, only one has rewards."
            )
    chances = [p.action_probabilities for p in pieces if p.action_probabilities is not None]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(piece, name) for piece in pieces])
        for name in set(ARRAYS) - {"actions", "ends"}
    }
    actions, space = np.concatenate([logged_actions(piece) for piece in pieces]), first.action_space
    if space.discrete:
        actions, space = index_actions(origin.id, actions, space if space.declared else None)
    return replace(
        first,
        **joined,
        actions=actions,
        action_space=space,
        ends=np.cumsum(np.concatenate([piece.lengths for piece in pieces])),
        origin=origin,
        action_probabilities=np.concatenate(chances) if len(chances) == len(pieces) else None,
    )


def logged_actions(dataset: Dataset) -> np.ndarray:
    """The actions as the source had them, where discrete ones are stored as positions."""
    values = dataset.action_space.values
    return dataset.actions if values is None else np.array(values)[dataset.actions]


def iterate_episodes(dataset: Dataset) -> Iterator[Episode]:
    """Each episode with T + 1 flat observations, and its actions as they are stored."""
    for index, (start, end) in enumerate(zip(dataset.starts, dataset.ends, strict=True)):
        yield Episode(
            np.vstack([dataset.observations[start:end], dataset.final_observations[index]]),
            dataset.actions[start:end],
            dataset.rewards[start:end],
            dataset.terminals[start:end],
            bool(dataset.truncated[index]),
        )


def _count_observations(episode: Episode, space: ObservationSpace) -> int:
    count, length = len(space.parts[0].pick(episode.observations)), len(episode.rewards)
    if count not in (length, length + 1):
        raise OffbenchError(f"there are {count} observations for {length} rewards.")
    return count


def _with_successors(name: str, episode: Mapping[str, Any]) -> dict[str, Any]:
    """The episode as flat arrays: T + 1 observations are split, and lone flags spread out."""
    keys = require_fields(name, episode)
    keys.pop("episode", None)
    fields = {field: as_arrays(f"{name}: {key}", episode[key]) for field, key in keys.items()}
    if "rewards" in fields:
        length = len(as_column(f"{name}: rewards", fields["rewards"]))
    else:
        length = len(np.atleast_1d(fields["actions"]))
    observations = fields["observations"]
    if all(array.shape[:1] == (length + 1,) for _, array in leaves(observations)):
        fields["observations"] = take_rows(observations, slice(0, -1))
        fields["next_observations"] = take_rows(observations, slice(1, None))
    for field in ("terminated", "terminals", "truncated", "done"):
        if field in fields and fields[field].shape == ():
            fields[field] = (np.arange(length) == length - 1) & bool(fields[field][()])
    return {keys.get(field, field): value for field, value in fields.items()}
