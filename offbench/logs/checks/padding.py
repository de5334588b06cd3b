"""Rows that only fill an array, with no mask to say so."""

from __future__ import annotations

from functools import partial

import numpy as np

from offbench.data.dataset import chunks
from offbench.data.statistics import has_fractions
from offbench.logs.checks import Finding, Findings
from offbench.logs.log import Log, from_the_start, numbered, to_the_end
from offbench.logs.options import ReadOptions
from offbench.support.words import count_of

_FEWEST_REPEATS = 3


def blank_rows(log: Log) -> np.ndarray:
    """Observation, action and reward are all zero or NaN; or, in a stack, all one number."""
    width = log.observations.shape[1]
    blank = ~log.flag("absent") & (width > 0)
    arrays = [log.fields.get("rewards"), log.fields["actions"], log.observations]
    for values in (a for a in arrays if a is not None and a.dtype.kind in "biuf"):
        for rows in chunks(len(log), width):
            if blank[rows].any():
                table = values[rows].reshape(rows.stop - rows.start, -1)
                filler = log.observations[rows, :1] if log.padded and width > 1 else 0
                spare = (table == filler) | (table != table)
                blank[rows] &= (spare if values is log.observations else spare | (table == 0)).all(
                    1
                )
    return blank


def filler_rows(log: Log, options: ReadOptions) -> Findings:
    blank = blank_rows(log)
    if blank.any() and not blank.all():
        certain, doubtful = _blank_padding(log, blank)
        if doubtful.sum() > 1:
            yield Finding(
                f"{doubtful.sum():,} rows at the ends of episodes hold only zeros, and were read "
                "as steps. If they are padding, add a mask and name it with --valid."
            )
        yield from _padding(certain, "holding only a filler, such as 0 or NaN")


def _blank_padding(log: Log, blank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A zero may be a real state, so it counts only where an episode cannot have one."""
    pieces, ended = log.flag("cut", "break"), log.flagged_ends()
    runs = numbered(np.append(blank[1:] != blank[:-1], True) | pieces)
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    sizes = np.diff(firsts, append=len(log))
    size = np.repeat(sizes, sizes)
    after_an_end = np.repeat(np.roll(ended & ~blank, 1)[firsts] & (firsts > 0), sizes)
    after_an_end &= np.repeat(~np.roll(pieces, 1)[firsts], sizes)
    trailing = to_the_end(blank, pieces)
    measured = has_fractions(log.observations[~blank][:4096])
    lengths = np.bincount(numbered(pieces))
    one_length = log.padded or (lengths.min() == lengths.max() and log.observations.shape[1] > 1)
    unfilled = trailing & (size >= (2 if measured else 10)) & ~pieces[:-1].any()
    certain = trailing & np.isnan(log.observations).all(axis=1) & ((size > 1) | log.padded)
    certain |= trailing & after_an_end & (measured | log.padded | (size >= 10))
    if measured:
        certain |= unfilled & (log.observations.shape[1] > 1) | trailing & one_length
        certain |= blank & after_an_end & (size > 1) & (log.observations.shape[1] > 1)
        if log.padded:  # on the left, which leaves the longest episode with none
            leading = from_the_start(blank, pieces)
            if not leading[np.roll(pieces, 1)].all():
                certain |= leading
    return certain, ~certain & (unfilled | measured & to_the_end(blank, log.last()) & (size > 1))


def rows_after_the_end(log: Log, options: ReadOptions) -> Findings:
    """In a stack, an end flag that stays set shows that the episode was over."""
    ended, pieces = log.flagged_ends(), log.flag("cut", "break")
    if log.padded and (to_the_end(ended, pieces) == ended).all():
        yield from _padding(ended & np.roll(ended & ~pieces, 1), "follow an episode's end")


def repeated_last_rows(log: Log, options: ReadOptions) -> Findings:
    """An episode's last row, repeated to the end of its piece."""
    if not (log.padded or log.explicit):
        return
    pieces, repeats = log.flag("cut", "break"), np.zeros(len(log), bool)
    actions = log.fields["actions"].reshape(len(log), -1)
    for rows in chunks(len(log) - 1, log.space.size):
        later = slice(rows.start + 1, rows.stop + 1)
        same = (log.observations[later] == log.observations[rows]).all(axis=1)
        repeats[later] = same & (actions[later] == actions[rows]).all(axis=1) & ~pieces[rows]
    if not repeats.any() or not has_fractions(log.observations):
        return
    only_at_ends = (to_the_end(repeats, pieces) == repeats).all() and not repeats[pieces].all()
    repeats = to_the_end(repeats, pieces)
    ended = np.cumsum(log.flagged_ends()) - log.flagged_ends()
    firsts = np.flatnonzero(np.append(True, pieces[:-1]))
    after_an_end = ended > np.repeat(ended[firsts], np.diff(firsts, append=len(log)))
    # Else the robot may just be at rest.
    after_an_end |= log.padded and only_at_ends and repeats[pieces].sum() >= _FEWEST_REPEATS
    doubtful = repeats & ~after_an_end
    if log.padded and doubtful.sum() >= _FEWEST_REPEATS:
        yield Finding(
            f"{doubtful.sum():,} rows at the ends of episodes repeat the row above, and were read "
            "as steps. If they are padding, add a mask and name it with --valid."
        )
    yield from _padding(repeats & after_an_end, "repeating an episode's last step")


def _padding(rows: np.ndarray, reason: str) -> Findings:
    if rows.any():
        yield Finding(
            f"Left out as padding: {count_of(int(rows.sum()), 'row')} {reason}. "
            "--valid none keeps such rows.",
            partial(Log.drop, rows=rows, kind="of padding"),
        )
