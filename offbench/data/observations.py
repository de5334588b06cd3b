"""Discrete observations: from a logged whole number to the one-hot vector that agents see."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from offbench.contract.spaces import Key, ObservationSpace, Part
from offbench.data.dataset import Dataset
from offbench.data.limits import require_memory_for_steps
from offbench.support.errors import OffbenchError


def whole_number_parts(dataset: Dataset) -> list[Key]:
    """The keys of the parts that could be Discrete: one column, with no fraction in it."""
    space = dataset.observation_space
    single = [part for part in space.parts if part.size == 1 and not part.categories]
    return [p.key for p in single if not (dataset.observations[:, space.spans[p.name]] % 1).any()]


def without_categories(space: ObservationSpace) -> ObservationSpace:
    """As it is logged: each discrete part is one column."""
    return space.replace(parts=tuple(part.replace(categories=None) for part in space.parts))


def with_categories_of(dataset: Dataset, space: ObservationSpace) -> Dataset:
    for part in space.parts:
        if part.categories and part.key in whole_number_parts(dataset):
            dataset = as_categories(dataset, part.key, *part.categories)
    return dataset


def as_categories(dataset: Dataset, key: Key, first: int, count: int) -> Dataset:
    """The dataset with that one-column part read as one of `count` values, from `first` on."""
    space, name = dataset.observation_space, dataset.origin.id
    discrete = Part(key=key, categories=(first, count))
    span = space.spans[discrete.name]
    require_memory_for_steps(name, dataset.steps, space.size + count)

    def spread(table: np.ndarray) -> np.ndarray:
        try:
            one_hot = discrete.flatten(table[:, span], len(table))
        except OffbenchError as error:
            raise OffbenchError(f"{name}: {error}") from None
        return np.hstack([table[:, : span.start], one_hot, table[:, span.stop :]])

    parts = tuple(discrete if part.key == key else part for part in space.parts)
    return replace(
        dataset,
        observations=spread(dataset.observations),
        final_observations=spread(dataset.final_observations),
        observation_space=space.replace(parts=parts),
    )
