"""A table's rows with no action: final observations, and episodes that have no actions at all."""

from __future__ import annotations

import numpy as np

from offbench.logs.fields import FLAGS
from offbench.logs.log import Log, numbered


def settle_empty_cells(log: Log) -> None:
    absent = log.fields.pop("absent")
    rewards = log.fields.get("rewards", np.full(len(log), np.nan, np.float32))
    last = log.flag("cut", "break")
    last[-1] = True
    if absent.any() and not absent.all():
        if "episode" in log.keys:
            episodes = numbered(last)
            lacking = (np.bincount(episodes, ~absent) == 0) & (np.bincount(episodes) > 1)
            unlabelled = lacking[episodes] & ~(last & np.isnan(rewards))
            log.fields["actions"][unlabelled] = log.fields["actions"][np.argmin(absent)]
            log.fields["unlabelled"], absent = unlabelled, absent & ~unlabelled
        _check_final_rows(log, absent, rewards, last)
    if "rewards" in log.fields:
        log.refuse(np.isnan(rewards) & ~absent, "rewards", "is not a number")
    if "probabilities" in log.fields and log.action_space and log.action_space.discrete:
        if log.flag("unlabelled").any():
            del log.fields["probabilities"]
        else:
            gaps = np.isnan(log.fields["probabilities"]).any(axis=1)
            log.refuse(gaps & ~absent, "probabilities", "is not a number")
    if absent.any():
        log.drop_finals(absent)


def _check_final_rows(log: Log, absent: np.ndarray, rewards: np.ndarray, last: np.ndarray) -> None:
    """Only an episode's last row may lack an action, and no reward may be lost with it."""
    ended = log.flagged_ends()
    allowed = log.last() | np.roll(ended & ~last, 1)
    if "episode" not in log.keys and not log.fields.keys() & {*FLAGS}:
        allowed |= np.isnan(rewards)  # then such rows are the only boundaries
    log.refuse(absent & ~allowed, "actions", "is no action, and the episode goes on")
    problem = (
        "is a reward on a row with no action. Put each reward beside the action that earned it, or "
        "give --layout dreamer-v3 if each is that of the row above"
    )
    log.refuse(absent & (np.nan_to_num(rewards) != 0), "rewards", problem)
