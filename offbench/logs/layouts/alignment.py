"""Logs with a row for each observation, and so one more row in an episode than it has steps.

                 a row's action   its reward           the spare row
    rlds         follows it       is that action's     the last
    dreamer      led to it        is that action's     the first
    dreamer-v3   follows it       is the row above's   the last action, the first reward

Their keys are the same. Only the zeros that fill the spare row tell them apart.
"""

from __future__ import annotations

import re

import numpy as np

from offbench.logs.fields import fold
from offbench.logs.log import Log
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError

_UNLIKELY = 1e-3
_COMES_WITH_THE_REWARD = re.compile("cost|discount|reward|success")


class _Zeros:
    """Whether a field is zero or missing on every first row, and on every last one."""

    def __init__(self, log: Log, name: str) -> None:
        values = log.fields.get(name, np.zeros(len(log))).reshape(len(log), -1)
        numeric = values.dtype.kind in "biuf"
        zero = ((values == 0) | (values != values)).all(axis=1) if numeric else log.flag()
        if name == "actions" and "absent" in log.fields and log.fields["absent"].any():
            zero = log.fields["absent"]
        firsts = log.flag("starts") if log.flag("starts").any() else log.first()
        lasts = log.flag("ends") if log.flag("ends").any() else log.last()
        self.first, self.last = bool(zero[firsts].all()), bool(zero[lasts].all())
        others = zero[~log.first() & ~log.last()]
        self.share = float(others.mean()) if len(others) >= 3 else 1.0
        self.telling = self.share ** int(firsts.sum()) < _UNLIKELY  # such zeros are no accident


def among_flagged(log: Log) -> str:
    """For a log with `is_first` and `is_last`."""
    actions, rewards = _Zeros(log, "actions"), _Zeros(log, "rewards")
    named = {fold(key) for keys in log.keys.values() for key in keys} | set(map(fold, log.extras))
    begins_idle, ends_idle = actions.first and rewards.first, actions.last and rewards.last
    telling = rewards.telling or (actions.last and actions.telling)
    paid_late = "stepid" in named or (telling and not rewards.last)
    if begins_idle and not actions.last:
        # A first action of 0 is a common habit where actions are numbered.
        measured = log.fields["actions"].dtype.kind == "f" or log.flag("absent").any()
        if (measured and actions.telling) or rewards.telling:
            return "dreamer"
    elif rewards.first and not actions.first and paid_late:
        return "dreamer-v3"
    elif rewards.last and not rewards.first and telling:
        return "rlds"
    elif rewards.last and not actions.first and (telling or "discount" in named):
        if rewards.first and rewards.share < 1:
            log.notes.append(
                "Each reward was read as that of its row's action, as in RLDS. If it is the row "
                "above's, give --layout dreamer-v3."
            )
        return "rlds"
    elif not ends_idle and not begins_idle:
        log.notes.append(
            "Each episode's first and last rows hold an action, so every row was read as a step. "
            "If the last holds only the final observation, give --layout rlds."
        )
        return "flat"
    raise OffbenchError(
        f"{log.name} has is_first and is_last, and its values do not show whose they are. Give "
        "--layout rlds if a row's action follows its observation, --layout dreamer if it led to "
        "it, or --layout flat if every row is a whole step."
    )


def among_plain(log: Log) -> str:
    """With no library's keys, both the action and the reward must be missing where none else is."""
    if log.next_seen or "final_at" in log.fields or "rewards" not in log.fields:
        return "flat"
    first, absent = log.first(), log.flag("absent")
    if (
        np.nan_to_num(log.fields["rewards"][first]).any()
        and log.fields["rewards"][log.last()].any()
    ):
        return "flat"
    if absent.any():
        return "dreamer" if (absent == first).all() and not absent[log.last()].any() else "flat"
    actions, rewards = _Zeros(log, "actions"), _Zeros(log, "rewards")
    measured = log.fields["actions"].dtype.kind == "f" and actions.share < 0.01
    has_discount = "discount" in map(fold, [*log.extras, *log.keys.get("not_done", ())])
    dense = rewards.share < 0.01 and first.sum() >= 3
    begins_idle, ends_idle = actions.first and rewards.first, actions.last and rewards.last
    if dense and rewards.first != rewards.last and not (begins_idle or ends_idle):
        row, name = ("first", "dreamer-v3") if rewards.first else ("last", "rlds")
        meaning = "rewards were logged a row late" if rewards.first else "it is only an observation"
        log.notes.append(
            f"Every episode's {row} row pays nothing, unlike its others. If {meaning}, give "
            f"--layout {name}."
        )
    if begins_idle == ends_idle or not (measured or actions.telling):
        return "flat"
    name, row = ("dreamer", "first") if begins_idle else ("rlds", "last")
    if dense or (measured and has_discount):
        return name
    if measured and first.sum() >= 3:
        log.notes.append(
            f"Every episode's {row} row has no action and no reward, and was read as a step. If "
            f"it holds only an observation, give --layout {name}."
        )
    return "flat"


def drop_last_rows(log: Log, options: ReadOptions) -> None:
    """An unfinished episode's last row is a step like any other."""
    final = log.last()
    if log.flag("ends").any():
        final &= log.flagged_ends()
    if "rewards" in log.fields and (lost := np.nan_to_num(log.fields["rewards"][final])).any():
        log.notes.append(f"{np.count_nonzero(lost):,} last rows hold a reward, which was left out.")
    _note(log, "Each episode's last row holds only its final observation")
    log.drop_finals(final)


def move_up_rewards(log: Log, options: ReadOptions) -> None:
    _note(log, "Each row holds the reward of the row above, so rewards were moved up")
    _move_up(log, "rewards")


def move_up_actions(log: Log, options: ReadOptions) -> None:
    _note(log, "Each row holds the action and reward that led to it, so they were moved up")
    _move_up(log, "rewards", "actions", "probabilities", "absent")


def _move_up(log: Log, *names: str) -> None:
    final = log.last()
    for name in log.fields.keys() & names:
        log.fields[name] = np.roll(log.fields[name], -1, axis=0)
    for name in filter(_COMES_WITH_THE_REWARD.search, list(log.extras)):
        log.extras[name] = np.roll(log.extras[name], -1, axis=0)
    log.drop_finals(final)


def _note(log: Log, text: str) -> None:
    log.notes.append(f"{text} ({log.layout}'s layout). --layout flat reads every row as it is.")
