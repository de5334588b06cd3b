"""The order of an observation's values: between a Dict and its flattened form, and between logs."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from typing import Any

from offbench.contract.spaces import Key, ObservationSpace
from offbench.data.dataset import Dataset
from offbench.support.errors import OffbenchError

log = logging.getLogger(__name__)


def with_parts(dataset: Dataset, offered: ObservationSpace, env: Any) -> Dataset:
    """A flat log, in the order that its columns' names show, or else in Gymnasium's."""
    columns = dataset.observation_space.columns or ()
    hints = [_key_named_by(column, offered) for column in columns]
    if len(set(hints)) == 1:  # numbered columns say nothing
        hints = []
    declared = _declared_keys(env.observation_space)
    mentioned = sorted(declared, key=lambda key: [*hints, key[0]].index(key[0]))
    for keys in (declared, mentioned):
        space = _in_order(offered, keys)
        owners = [part.key[0] for part in space.parts for _ in range(part.size)]
        if all(hint in (None, owner) for hint, owner in zip(hints, owners, strict=False)):
            _say_order(space)
            return replace(dataset, observation_space=space)
    raise OffbenchError(
        f"The columns {', '.join(columns)} do not line up with the environment's {offered}. "
        "Name them with --observations, each part's together."
    )


def without_parts(dataset: Dataset, offered: ObservationSpace, env: Any) -> Dataset:
    """A Dict log, in the order of the Dict that a wrapper flattens, or else in its own."""
    space = dataset.observation_space
    keys = _declared_keys(env.unwrapped.observation_space)
    same_parts = set(keys) == {part.key for part in space.parts}
    ordered = _in_order(space, keys) if same_parts else space
    _say_order(ordered)
    if ordered != space:  # named, so that the log's own order is not taken for this one
        offered = offered.replace(columns=tuple(ordered.names))
    return replace(lined_up(dataset, ordered), observation_space=offered)


def lined_up(dataset: Dataset, wanted: ObservationSpace) -> Dataset:
    """With its values in the order of `wanted`, if that has the same names in another."""
    space, wanted = dataset.observation_space, wanted.replace(appended_mask=0)
    if not _is_reordered(space, wanted):
        return dataset
    places = list(map(space.names.index, wanted.names))
    return replace(
        dataset,
        observations=dataset.observations.take(places, axis=1),
        final_observations=dataset.final_observations.take(places, axis=1),
        observation_space=space.replace(parts=wanted.parts, columns=wanted.columns),
    )


def in_other_columns(first: ObservationSpace, second: ObservationSpace) -> bool:
    """Whether names show that the rows of one would be misread as the other's."""
    if first.columns and second.columns:
        return first.columns != second.columns
    return _is_reordered(first, second)


def _is_reordered(first: ObservationSpace, second: ObservationSpace) -> bool:
    return first.names != second.names and sorted(first.names) == sorted(second.names)


def _declared_keys(space: Any, key: Key = ()) -> list[Key]:
    """The order in which Gymnasium flattens a space."""
    members = getattr(space, "spaces", None)
    if members is None:
        return [key]
    named = members.items() if isinstance(members, dict) else enumerate(members)
    return [leaf for name, member in named for leaf in _declared_keys(member, (*key, str(name)))]


def _key_named_by(column: str, space: ObservationSpace) -> str | None:
    keys = [part.key[0] for part in space.parts if not part.key[0].isdigit()]
    held = [k for k in keys if re.search(rf"(?i)(?<![a-z]){re.escape(k)}(?![a-z])", column)]
    return max(held, key=len, default=None)


def _in_order(space: ObservationSpace, keys: list[Key]) -> ObservationSpace:
    return space.replace(parts=tuple(sorted(space.parts, key=lambda part: keys.index(part.key))))


def _say_order(space: ObservationSpace) -> None:
    names = ", ".join(part.name for part in space.parts)
    log.warning("The flat observation is taken to hold %s, in that order.", names)
