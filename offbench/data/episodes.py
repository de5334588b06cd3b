"""Building a dataset from whole episodes, one at a time, and taking it apart again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from offbench.contract.precision import needed_dtype
from offbench.contract.spaces import ActionSpace, ObservationSpace, Part, leaves
from offbench.data.actions import index_actions
from offbench.data.dataset import ARRAYS, Dataset
from offbench.data.limits import require_memory_for_steps
from offbench.data.origin import Origin
from offbench.support.errors import OffbenchError


@dataclass(frozen=True)
class Episode:
    observations: Any  # T rows, or T + 1 with the final one; an array or nested mappings of them
    actions: np.ndarray  # T rows, as logged
    rewards: np.ndarray
    terminals: np.ndarray
    truncated: bool
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)  # T rows each
    images: Mapping[str, np.ndarray] = field(default_factory=dict)  # beside flat observations


def from_episodes(
    episodes: Iterable[Episode],
    steps: int,
    observation_space: ObservationSpace,
    action_space: ActionSpace,
    origin: Origin,
    *,
    flattened: bool = False,
) -> Dataset:
    """`steps` is the declared total, which lets the arrays be filled in place.

    Episodes that are `flattened` hold rows as `observation_space.flatten` gives them, and `images`.
    """
    name = origin.id
    require_memory_for_steps(name, steps, observation_space.words + math.prod(action_space.shape))
    action = Part(key=("actions",), shape=action_space.shape)
    episodes = filter(lambda episode: len(episode.rewards), episodes)
    opening = list(itertools.islice(episodes, 1))
    dtype = (
        np.float64 if origin.domain == "unknown" and any(map(_is_far_off, opening)) else np.float32
    )
    observations = np.empty((steps, observation_space.size), dtype)
    actions = np.empty((steps, action.size), np.float64 if action_space.discrete else dtype)
    rewards, terminals = np.empty(steps, dtype), np.empty(steps, bool)
    ends, truncated, finals, has_final = [0], [], [], []
    images = {p.name: np.empty((steps, *p.shape), np.uint8) for p in observation_space.images}
    final_images: list[dict[str, np.ndarray]] = []
    extras: list[Mapping[str, np.ndarray]] = []

    for index, episode in enumerate(itertools.chain(opening, episodes)):
        length = len(episode.rewards)
        rows = slice(ends[-1], ends[-1] + length)
        if rows.stop > steps:
            raise OffbenchError(f"{name} holds more than the {steps:,} steps that it declares.")
        try:
            flat, frames = episode.observations, episode.images
            if not flattened:
                count = _count_observations(episode, observation_space)
                flat = observation_space.flatten(episode.observations, count, dtype)
                frames = observation_space.pick_images(episode.observations, count)
            extras.append({key: _extra(key, episode.extras[key], length) for key in episode.extras})
            actions[rows] = action.flatten(episode.actions, length, dtype)
            rewards[rows] = Part(key=("rewards",)).flatten(episode.rewards, length, dtype)[:, 0]
            terminals[rows] = Part(key=("terminations",)).flatten(episode.terminals, length)[:, 0]
        except OffbenchError as error:
            raise OffbenchError(f"{name}, episode {index}: {error}") from None
        observations[rows] = flat[:length]
        for key, values in frames.items():
            images[key][rows] = values[:length]
        final_images.append({key: values[-1:].copy() for key, values in frames.items()})
        ends.append(rows.stop)
        truncated.append(episode.truncated or not terminals[rows.stop - 1])
        finals.append(flat[-1].copy())
        has_final.append(len(flat) > length)

    if ends[-1] != steps or steps == 0:
        raise OffbenchError(f"{name} holds {ends[-1]:,} steps and declares {steps:,}.")
    if action_space.discrete:
        actions, _ = index_actions(name, actions, action_space)
    return (
        Dataset(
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
            extras=_join(extras),
            images=images,
            final_images=_join(final_images),
        )
        .in_least_precision()
        .checked()
    )


def _is_far_off(episode: Episode) -> bool:
    arrays = [episode.actions, episode.rewards, *(each for _, each in leaves(episode.observations))]
    tables = [each for each in arrays if isinstance(each, np.ndarray) and each.ndim]
    return any(needed_dtype(table, is_piece=True) is np.float64 for table in tables)


def concatenate(pieces: Sequence[Dataset], origin: Origin) -> Dataset:
    first = pieces[0]
    for piece in pieces:
        same_actions = piece.action_space.shape == first.action_space.shape
        same_actions &= piece.action_space.type == first.action_space.type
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
    actions, space = (
        np.concatenate([piece.logged_actions() for piece in pieces]),
        first.action_space,
    )
    if space.discrete:
        actions, space = index_actions(origin.id, actions, space if space.declared else None)
    return replace(
        first,
        **joined,
        actions=actions,
        action_space=space,
        extras=_join([piece.extras for piece in pieces]),
        images=_join([piece.images for piece in pieces]),
        final_images=_join([piece.final_images for piece in pieces]),
        ends=np.cumsum(np.concatenate([piece.lengths for piece in pieces])),
        origin=origin,
        action_probabilities=np.concatenate(chances) if len(chances) == len(pieces) else None,
    )


def iterate_episodes(dataset: Dataset) -> Iterator[Episode]:
    """Each episode with T + 1 flat observations and images, and its actions as they are stored."""
    for index, (start, end) in enumerate(zip(dataset.starts, dataset.ends, strict=True)):
        yield Episode(
            np.vstack([dataset.observations[start:end], dataset.final_observations[index]]),
            dataset.actions[start:end],
            dataset.rewards[start:end],
            dataset.terminals[start:end],
            bool(dataset.truncated[index]),
            {name: values[start:end] for name, values in dataset.extras.items()},
            {
                name: np.concatenate([frames[start:end], dataset.final_images[name][index, None]])
                for name, frames in dataset.images.items()
            },
        )


def _extra(name: str, values: Any, length: int) -> np.ndarray:
    shape = np.shape(values)[1:]
    return Part(key=(name,), shape=shape).flatten(values, length).reshape(length, *shape)


def _join(pieces: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The arrays that every piece has, in one shape, laid end to end."""
    return {
        name: np.concatenate([piece[name] for piece in pieces])
        for name, first in pieces[0].items()
        if all(name in piece and piece[name].shape[1:] == first.shape[1:] for piece in pieces)
    }


def _count_observations(episode: Episode, space: ObservationSpace) -> int:
    first = (*space.parts, *space.images)[0]
    count, length = len(first.pick(episode.observations)), len(episode.rewards)
    if count not in (length, length + 1):
        raise OffbenchError(f"there are {count} observations for {length} rewards.")
    return count
