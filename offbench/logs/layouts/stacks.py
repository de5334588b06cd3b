"""Arrays with two leading axes: the steps, and the episodes or parallel environments."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from offbench.contract.spaces import is_image
from offbench.logs.checks.motion import MOST_PAIRS, Motion, pairs_at
from offbench.logs.fields import END_FLAGS, LENGTHS, MASK_LIKE, fold, is_binary
from offbench.logs.layouts.rows import Rows, marking_ends
from offbench.logs.naming import Roles
from offbench.support.errors import OffbenchError

TIME_AXES = {"stacked": 1, "time-major": 0}


def is_stack(rows: Rows, roles: Roles, in_an_episode: bool) -> bool:
    """Or else each step holds a matrix, such as a row for each of several agents."""
    seen, actions = rows.arrays[roles.observations[0]], rows.arrays[roles.actions[0]]
    lead = actions.shape[:2]
    if len(lead) < 2 or lead[1] < 2 or _extra_row(seen.shape, lead) is None:
        return False
    signals = [roles.single[field] for field in ("rewards", *END_FLAGS) if field in roles.single]
    shapes = [rows.arrays[key].shape for key in signals]
    if any(shape[:2] == lead for shape in shapes):
        return True
    if in_an_episode or len(seen.shape) < 3:
        return False
    if is_image(seen.shape[1:], seen.dtype) and not is_image(seen.shape[2:], seen.dtype):
        return seen.dtype != np.uint8
    if "rewards" in roles.single and shapes[0][:1] == lead[:1]:
        if len(shapes) == 1 and lead[1] >= 8 and _smooth_axis(rows, roles) == 1:
            raise OffbenchError(
                f"{rows.name} has one reward for each of {lead[0]:,} rows, and the rows look like "
                "whole episodes. If they are, give --reward none. If they are steps, give "
                "--layout flat."
            )
        return False
    if not shapes and (len(actions.shape) > 2 or actions.dtype.kind != "f"):
        return True
    return _smooth_axis(rows, roles) == 1


def unstack(rows: Rows, roles: Roles, time_axis: int | None = None) -> None:
    """Lay the episodes or environments end to end."""
    lead = rows.arrays[roles.actions[0]].shape[:2]
    if len(lead) < 2:
        raise OffbenchError(f"{rows.name}: {roles.actions[0]} has one axis, and so is no stack.")
    if time_axis is None:
        time_axis = next(axis for axis in _evidence(rows, roles, lead) if axis is not None)
    count, length = lead[1 - time_axis], lead[time_axis]
    valid = _within_lengths(rows, roles, count, length)
    for key, array in list(rows.arrays.items()):
        longer = _extra_row(array.shape, lead) == (time_axis,) and key in roles.observations
        if longer or array.shape[:2] == lead:
            values = rows.get(key) if time_axis else rows.get(key).swapaxes(0, 1)
            if longer:
                rows.finals[key] = values[:, -1]
            rows.arrays[key] = values[:, :length].reshape(count * length, *values.shape[2:])
    rows.marks["cut"] = marking_ends([length] * count)
    if valid is not None:
        rows.marks["valid"] = valid
    rows.shape = "stacked" if time_axis else "time-major"


def _extra_row(shape: tuple[int, ...], lead: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axis that has one more row, if any has; None if the shape does not fit."""
    return {lead: (), (lead[0] + 1, lead[1]): (0,), (lead[0], lead[1] + 1): (1,)}.get(shape[:2])


def _lengths_keys(rows: Rows, roles: Roles) -> list[str]:
    given = [
        roles.single[name] for name in roles.given & roles.single.keys() & {"valid", "episode"}
    ]
    usual = [key for key in rows.arrays if re.fullmatch(LENGTHS, fold(key))]
    keys = given + ([] if "valid" in roles.given else usual)
    return [key for key in keys if rows.integers(key) is not None]


def _within_lengths(rows: Rows, roles: Roles, count: int, length: int) -> np.ndarray | None:
    for key in _lengths_keys(rows, roles):
        lengths = rows.get(key).ravel()
        if len(lengths) == count and lengths.min() >= 0 and 0 < lengths.max() <= length:
            rows.use(key, "lengths")
            return (np.arange(length) < lengths[:, None]).ravel()
    return None


def _evidence(rows: Rows, roles: Roles, lead: tuple[int, ...]) -> Iterator[int | None]:
    """For which axis is time, the surest first."""
    yield from _extra_row(rows.arrays[roles.observations[0]].shape, lead) or ()
    yield 1 if lead[0] == 1 else None
    if roles.next_observations:
        seen, after = rows.get(roles.observations[0]), rows.get(roles.next_observations[0])
        if seen.shape == after.shape:
            along = (after[:-1] == seen[1:]).mean(), (after[:, :-1] == seen[:, 1:]).mean()
            yield _only(along[0] > along[1] + 0.1, along[1] > along[0] + 0.1)
    for key in _lengths_keys(rows, roles):
        size = rows.get(key).size
        yield _only(size == lead[1], size == lead[0])
    yield _smooth_axis(rows, roles)
    for key in rows.starting_with(lead):
        is_end = key in (roles.single.get(field) for field in END_FLAGS)
        if np.prod(rows.arrays[key].shape[2:]) == 1 and (is_end or re.search(MASK_LIKE, fold(key))):
            values = rows.get(key).reshape(lead)
            if is_binary(values) and values.any() and not values.all():
                yield _by_ends(values == 1) if is_end else _by_mask(values == 1)
    if lead[1] < 2 * lead[0]:
        raise OffbenchError(
            f"{rows.name}: the arrays begin with the axes {lead}, and nothing shows which is time. "
            "Give --layout stacked for (episode, step), --layout time-major for (step, episode or "
            "environment), or --layout flat if each step holds a matrix."
        )
    rows.notes.append(
        f"The axes {lead} were read as (episode, step). If time comes first, give --layout "
        "time-major."
    )
    yield 1


def _only(first: bool, second: bool) -> int | None:
    return None if first == second else int(second)


def _by_ends(ended: np.ndarray) -> int | None:
    """No episode ends at once, and all end by the last step."""

    def fits(flags: np.ndarray) -> bool:
        return not np.any(flags[0]) and bool(np.all(flags[-1]) or np.all(flags.sum(axis=0) == 1))

    return _only(fits(ended), fits(ended.T))


def _by_mask(mask: np.ndarray) -> int | None:
    """Along time a mask changes once at most."""
    changes = [np.diff(m, axis=0).sum(axis=0).max() <= 1 for m in (mask, mask.T)]
    return _only(*changes)


def _smooth_axis(rows: Rows, roles: Roles) -> int | None:
    keys = [key for key in roles.observations if rows.arrays[key].dtype.kind in "biuf"]
    if not keys:
        return None
    array = rows.arrays[max(keys, key=lambda key: rows.arrays[key].dtype.kind == "f")]
    corner = np.asarray(array[:128, :128], np.float32)
    corner = np.nan_to_num(corner.reshape(*corner.shape[:2], -1)[..., :256])
    roughness = []
    for values in (corner.swapaxes(0, 1), corner):
        filled = np.asarray(values.any(axis=2))  # padding is alike along both axes
        steps = np.pad(filled[:, :-1] & filled[:, 1:], ((0, 0), (0, 1)))
        pairs = pairs_at(np.flatnonzero(steps)[: 4 * MOST_PAIRS])
        roughness.append(Motion(values.reshape(-1, values.shape[2]), pairs).roughness)
    return _only(*(own < 0.6 and own < 0.7 * other for own, other in (roughness, roughness[::-1])))
