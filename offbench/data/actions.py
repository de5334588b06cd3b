"""Discrete actions: from the values that were logged to positions in a space, and back."""

from __future__ import annotations

import numpy as np

from offbench.contract.spaces import MOST_JOINT_ACTIONS, ActionSpace
from offbench.support.errors import OffbenchError

MOST_GUESSED_ACTIONS = 100


def index_actions(
    name: str, logged: np.ndarray, declared: ActionSpace | None
) -> tuple[np.ndarray, ActionSpace]:
    """Discrete actions as positions in their space. Undeclared, it holds the values logged.

    With several columns the actions are MultiDiscrete, and each distinct row is one value.
    """
    table = logged.reshape(len(logged), -1)
    if joint := table.shape[1] > 1 or (declared is not None and declared.multi_discrete):
        distinct, first_rows, positions = np.unique(table, True, True, axis=0)
        seen = list(map(tuple, distinct.tolist()))
    else:
        distinct, first_rows, positions = np.unique(table[:, 0], True, True)
        seen = distinct.tolist()
    if declared is None:
        in_a_column = max(len(np.unique(c)) for c in distinct.reshape(len(seen), -1).T)
        if in_a_column > MOST_GUESSED_ACTIONS or len(seen) > MOST_JOINT_ACTIONS:
            raise OffbenchError(
                f"{name}: the actions are whole numbers or text, with {len(seen):,} different "
                "values, so their type is unclear. Store continuous actions as floats, or give "
                "--action-type."
            )
        shape = logged.shape[1:] if joint else ()
        return positions.astype(np.int64), ActionSpace(values=tuple(seen), shape=shape)
    place = {value: index for index, value in enumerate(declared.values or ())}
    for value, row in zip(seen, first_rows, strict=True):
        if value not in place:
            raise OffbenchError(
                f"{name}: action {value!r} at row {row} is not among the declared ones: {declared}."
            )
    return np.array([place[value] for value in seen], np.int64)[positions], declared
