"""Where a log's pieces meet. A file, a batch or a row of a stack need not be an episode."""

from __future__ import annotations

import numpy as np

from offbench.logs.fields import is_binary
from offbench.logs.log import UNUSED, VECTOR, Log, numbered, same_rows, to_the_end
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError


def number_rows(log: Log) -> None:
    """Bring arrays of ids and times to the form that a table's have."""
    if log.blame:
        return
    for name in log.fields.keys() & {"episode", "env"}:
        ids = log.fields[name]
        ids = ids.astype(str) if ids.dtype == object else ids
        distinct, firsts, ranks = np.unique(ids, return_index=True, return_inverse=True)
        if name == "episode":
            log.fields["named"], log.episode_names = ranks, distinct
        in_runs = np.count_nonzero(np.diff(ranks)) < len(firsts)  # which then keep their order
        log.fields[name] = np.argsort(np.argsort(firsts))[ranks] if in_runs else ranks
    if "time" not in log.fields:
        return
    time = log.fields.pop("time")
    if time.dtype.kind not in "iufMm":
        if "time" in log.given:
            from offbench.logs.tables.clock import read_clock_of_text

            read_clock_of_text(log, time)
        else:
            log.keys.setdefault(UNUSED, []).extend(log.keys.pop("time"))
        return
    time = time.astype(np.float64 if time.dtype.kind == "f" else np.int64)
    if "time" in log.given and not np.isfinite(time).all():
        raise OffbenchError(
            f"{log.name}: {log.keys['time'][0]} has gaps, and cannot give the order."
        )
    steps = np.diff(time)
    if "time" in log.given or (
        "episode" in log.fields and not is_binary(time) and np.isfinite(time).all()
    ):
        log.fields["time"] = time[:, None]
    elif (steps < 0).any() and ((steps == 1) | (time[1:] == time.min()) & (steps < 0)).all():
        log.fields["starts"] = log.flag("starts") | (time == time.min())  # a count of the steps
    else:
        log.extras[log.keys.pop("time")[0]] = time.astype(np.float32)


def join_continuing(log: Log, options: ReadOptions) -> None:
    """An episode goes on into the next piece where its id, or its next observation, says so."""
    cut = log.flag("cut")
    if log.shape not in ("files", "episodes") or not cut[:-1].any():
        return
    seams, pieces = np.flatnonzero(cut[:-1]), numbered(cut)
    ended, ids = log.flagged_ends(), log.fields.get("episode")
    if ids is not None and options.repeated_ids == "join":
        log.fields["cut"] = log.flag()
        return
    if log.shape == "episodes":
        return
    goes_on = ~ended[seams] & ~log.flag("starts")[seams + 1]
    if ids is not None:
        varies = np.isin(pieces[seams], pieces[1:][(np.diff(ids) != 0) & ~cut[:-1]])
        goes_on &= (ids[seams] == ids[seams + 1]) & varies
    elif log.next_seen and (ended & ~cut).any():
        goes_on &= same_rows(log.next_seen[VECTOR][seams], log.observations[seams + 1])
    else:
        if (ended & ~cut).any() and goes_on.any():
            log.notes.append(
                f"{goes_on.sum():,} files stop within an episode, which was cut there."
            )
        return
    cut[seams[goes_on]] = False
    log.fields["cut"] = cut
    if ids is not None and ids.any():
        pairs = np.unique(numbered(cut) * (ids.max() + 1) + ids)
        if len(pairs) > ids.max() + 1:
            log.notes.append(
                f"Ids in {log.keys['episode'][0]} recur in several files, and start a new episode "
                "in each. --repeated-ids join makes one episode of each id."
            )


def settle_pieces(log: Log, options: ReadOptions) -> None:
    """Pieces with ends inside them are streams of episodes, and say nothing of what one is."""
    if "episode" in log.given and "episode" not in log.keys and "episodes" not in log.keys:
        log.explicit = False
    if "episode" in log.keys or log.shape == "flat":
        return
    pieces, ended = log.flag("cut", "break"), log.flagged_ends()
    longest = np.bincount(numbered(pieces)).max()
    too_long = log.shape != "episodes" and longest > (options.time_limit or longest)
    if too_long or (ended & ~to_the_end(ended, pieces)).any():
        log.explicit = False
        log.fields["break"] = pieces
