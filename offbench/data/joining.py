"""Several datasets of one task as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offbench.data.actions import index_actions
from offbench.data.dataset import ARRAYS, NAMED_ARRAYS, Dataset
from offbench.data.flattening import lined_up
from offbench.support.errors import OffbenchError


def join(datasets: Sequence[Dataset]) -> Dataset:
    """In their order, with the first one's environment. Only the extras that all have are kept."""
    first = datasets[0]
    datasets = [lined_up(each, first.observation_space) for each in datasets]
    for other in datasets[1:]:
        _require_alike(first, other)
    space = first.action_space
    if space.discrete and any(each.action_space.values != space.values for each in datasets):
        values = {value for each in datasets for value in each.action_space.values or ()}
        space = space.replace(values=tuple(sorted(values)))
        datasets = [
            replace(d, actions=index_actions(d.origin.id, d.logged_actions(), space)[0])
            for d in datasets
        ]

    def stacked(read: Any) -> Any:
        pieces = list(map(read, datasets))
        return None if any(piece is None for piece in pieces) else np.concatenate(pieces)

    def named(kind: str) -> dict[str, np.ndarray]:
        shapes = [{k: v.shape[1:] for k, v in getattr(d, kind).items()} for d in datasets]
        shared = [k for k, shape in shapes[0].items() if all(s.get(k) == shape for s in shapes)]
        return {k: stacked(lambda d, k=k: getattr(d, kind)[k]) for k in shared}

    arrays = {name: stacked(lambda d, name=name: getattr(d, name)) for name in ARRAYS}
    arrays["ends"] = np.cumsum(stacked(lambda d: d.lengths))
    arrays |= {kind: named(kind) for kind in NAMED_ARRAYS}
    lacking = stacked(
        lambda d: np.zeros(d.episodes, bool) if d.without_actions is None else d.without_actions
    )
    name = " + ".join(each.origin.id for each in datasets)
    notes = tuple(dict.fromkeys(note for each in datasets for note in each.origin.notes))
    return replace(
        first,
        **arrays,
        action_space=space,
        action_probabilities=stacked(lambda d: d.action_probabilities),
        without_actions=lacking if lacking.any() else None,
        ambiguous_ends=any(each.ambiguous_ends for each in datasets),
        origin=first.origin.replace(
            id=name, notes=notes, account=(), episode_names=(), first_lines=()
        ),
    )


def _require_alike(first: Dataset, other: Dataset) -> None:
    def facts(dataset: Dataset) -> dict[str, Any]:
        seen, actions = dataset.observation_space, dataset.action_space
        named = first.observation_space.columns and other.observation_space.columns
        return {
            "observations": (seen.columns if named else seen.size, *seen.images),
            "actions": (actions.type, actions.shape if actions.discrete else actions.size),
            "rewards": "logged" if dataset.has_rewards else "none",
        }

    for (what, ours), theirs in zip(facts(first).items(), facts(other).values(), strict=True):
        if ours != theirs:
            raise OffbenchError(
                f"{other.origin.id} cannot join {first.origin.id}: its {what} are {theirs}, and "
                f"not {ours}."
            )
