"""Replay buffers: rings that may be part filled, or have wrapped round."""

from __future__ import annotations

import numpy as np

from offbench.contract.spaces import ActionSpace
from offbench.logs.action_types import box
from offbench.logs.layouts.rows import Rows, marking_ends
from offbench.logs.layouts.stacks import is_stack, unstack
from offbench.logs.log import Log
from offbench.logs.naming import Roles
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError

POSITIONS = ("pos", "ptr", "index", "insertion_idx", "idx", "top", "position", "insert_index")
FILLS = ("size", "full")


def unwind(rows: Rows, roles: Roles) -> None:
    """One ring. A second axis is of parallel environments."""
    _unwind(rows, roles, first_is_lost=False)
    if is_stack(rows, roles, in_an_episode=True):
        unstack(rows, roles, time_axis=0)


def unwind_stable_baselines(rows: Rows, roles: Roles) -> None:
    # With optimize_memory_usage, the newest next observation overwrites the oldest observation.
    _unwind(rows, roles, first_is_lost=not roles.next_observations and "done" in roles.single)
    if len(rows.arrays[roles.single.get("rewards", roles.actions[0])].shape) > 1:
        unstack(rows, roles, time_axis=0)
        rows.marks["break"], rows.shape = rows.marks.pop("cut"), "flat"


def unwind_tianshou(rows: Rows, roles: Roles) -> None:
    """A VectorReplayBuffer lays a ring for each environment end to end."""
    keys = [rows.find(name) for name in ("offset", "lengths", "last_index")]
    offsets, lengths, newest = map(rows.integers, keys)
    if offsets is None or lengths is None or newest is None:
        unwind(rows, roles)
        return
    for key in filter(None, [*keys, rows.find("extend_offset"), rows.find("size")]):
        rows.use(key, "ring")
    rings = [
        offset + np.roll(np.arange(length), offset - last - 1)
        for offset, length, last in zip(offsets, lengths, newest, strict=False)
    ]
    _keep(rows, roles, np.concatenate(rings))
    rows.marks["break"] = marking_ends(lengths)


def rescale_actions(log: Log, options: ReadOptions) -> None:
    """Stable-Baselines3's off-policy algorithms store continuous actions scaled to [-1, 1]."""
    actions = log.fields["actions"]
    low = options.action_low or log.facts.get("action_space_low")
    high = options.action_high or log.facts.get("action_space_high")
    if "action_space_n" in log.facts:
        log.action_space = ActionSpace(values=())
    if actions.dtype.kind != "f" or options.discrete or log.action_space or abs(actions).max() > 1:
        return
    if low is None or high is None or not np.isfinite([*np.ravel(low), *np.ravel(high)]).all():
        log.notes.append(
            "Stable-Baselines3 stores actions scaled to [-1, 1]. If the environment has other "
            "bounds, give --action-low and --action-high to scale them back."
        )
        return
    bounds = {"action_low": np.ravel(low).tolist(), "action_high": np.ravel(high).tolist()}
    log.action_space = box(actions.shape[1:] or (1,), options.replace(**bounds))
    low, high = (bound.reshape(actions.shape[1:]) for bound in log.action_space.bounds())
    if (low != -1).any() or (high != 1).any():
        log.fields["actions"] = low + (actions + 1) / 2 * (high - low)
        log.notes.append(
            "Stable-Baselines3 stores actions scaled to [-1, 1], so they were scaled back to their "
            "bounds. --layout ring-buffer keeps them as they are."
        )


def _unwind(rows: Rows, roles: Roles, first_is_lost: bool) -> None:
    capacity = rows.length(roles.actions[0])
    told: dict[str, int] = {}
    for meaning, names in {"position": POSITIONS, "size": ("size",), "full": ("full",)}.items():
        for key in filter(None, map(rows.find, names)):
            if (value := rows.integers(key)) is not None and value.size == 1:
                told.setdefault(meaning, int(value[0]))
                rows.use(key, "ring")
    position = told.get("position", 0)
    size = told.get("size", capacity if told.get("full") or not told else position)
    if not (0 <= size <= capacity and position >= 0):
        raise OffbenchError(
            f"{rows.name} says that {size:,} rows are filled, and has {capacity:,}. If it is no "
            "replay buffer, give --layout flat."
        )
    order = np.arange(size)
    if size == capacity:
        order = np.roll(order, -position)[int(first_is_lost) :]
        if position % capacity:
            rows.notes.append(
                f"The buffer had wrapped round, so it was read from row {position:,}."
            )
    _keep(rows, roles, order, "unfilled" if size < capacity else "overwritten")


def _keep(rows: Rows, roles: Roles, order: np.ndarray, others: str = "unfilled") -> None:
    capacity = rows.length(roles.actions[0])
    if not len(order) or order.max() >= capacity:
        raise OffbenchError(f"{rows.name} holds no steps, or fewer than it says.")
    environments = (
        np.prod(rows.arrays[roles.single["rewards"]].shape[1:2]) if "rewards" in roles.single else 1
    )
    rows.left_out[others] += (capacity - len(order)) * int(environments)
    for key in rows.starting_with((capacity,)):
        rows.arrays[key] = np.asarray(rows.arrays[key][: order.max() + 1])[order]
