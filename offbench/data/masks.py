"""Action masks. One becomes part of the observation, so it reaches every batch and step."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from offbench.contract.spaces import ACTION_MASK, ActionSpace
from offbench.data.actions import index_actions
from offbench.data.dataset import Dataset
from offbench.support.errors import OffbenchError

_NAME = r"(action_?masks?|(avail|available|legal|valid)_actions?(_mask)?)"


def with_action_mask(dataset: Dataset) -> Dataset:
    """From a part of the observation, or from an extra. A dataset that has none is unchanged."""
    space = dataset.observation_space
    if not dataset.action_space.discrete or space.masked:
        return dataset
    if span := space.span_of(ACTION_MASK):
        dataset = _with_every_action(dataset, span.stop - span.start)
        _require_allowed(dataset, dataset.observations[:, span] != 0)
        return replace(dataset, observation_space=space.replace(masked=True))
    if (mask := _logged(dataset, _NAME)) is None:
        return dataset
    dataset, last = _with_every_action(dataset, mask.shape[1]), dataset.ends - 1
    following = _logged(dataset, f"next_{_NAME}")
    if not _taken(dataset, mask).any():  # it marks the actions that are ruled out
        mask, following = ~mask, None if following is None else ~following
    earlier = np.roll(mask, 1, axis=0)
    earlier[dataset.starts] = True
    if not _taken(dataset, mask).all() and _taken(dataset, earlier).all():
        mask, following = earlier, mask  # it is from the `info` that the step gave
    _require_allowed(dataset, mask)
    final = mask[last] if following is None else following[last]
    return replace(
        dataset,
        observations=np.hstack([dataset.observations, mask]),
        final_observations=np.hstack([dataset.final_observations, final]),
        has_final=dataset.has_final & (following is not None),  # no backup from an unknown mask
        observation_space=space.replace(masked=True, appended_mask=mask.shape[1]),
    )


def _logged(dataset: Dataset, pattern: str) -> np.ndarray | None:
    """One array, or numbered columns."""
    found = [
        re.fullmatch(rf"(infos?[._])?{pattern}[._\[]?(?P<n>\d*)]?", n.lower())
        for n in dataset.extras
    ]
    numbers = {name: int(m["n"] or 0) for name, m in zip(dataset.extras, found, strict=True) if m}
    columns = [dataset.extra(name) for name in sorted(numbers, key=numbers.__getitem__)]
    table = np.column_stack(columns) if columns else None
    is_mask = table is not None and table.shape[1] > 1 and np.isin(table, (0, 1)).all()
    return table != 0 if table is not None and is_mask else None


def _with_every_action(dataset: Dataset, count: int) -> Dataset:
    """Without an environment, the mask says how many actions there are."""
    space = dataset.action_space
    if space.size == count:
        return dataset
    if space.declared or not set(space.values or ()) <= set(range(count)):
        raise OffbenchError(
            f"{dataset.origin.id}: the action mask has {count} entries, and the actions are "
            f"{space}. It needs one for each action; --categories lists them."
        )
    every = ActionSpace(values=tuple(range(count)), columns=space.columns)
    actions, _ = index_actions(dataset.origin.id, dataset.logged_actions(), every)
    return replace(dataset, actions=actions, action_space=every)


def _taken(dataset: Dataset, mask: np.ndarray) -> np.ndarray:
    """Whether it allows each logged action."""
    allowed = mask[np.arange(dataset.steps), dataset.actions]
    lacking = dataset.without_actions
    return allowed if lacking is None else allowed[~dataset.rows_of(lacking)]


def _require_allowed(dataset: Dataset, mask: np.ndarray) -> None:
    """A logger that ignores the mask now and then is common. One that mostly does is misread."""
    if (share := 1 - _taken(dataset, mask).mean()) > 1 - mask.mean() + 0.1:
        raise OffbenchError(
            f"{dataset.origin.id}: the action mask rules out {share:.0%} of the logged actions. "
            "Each row's mask must be 1 for the actions that are allowed at its observation."
        )
