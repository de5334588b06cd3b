"""Putting a log's rows in order: episode by episode, and by time within each."""

from __future__ import annotations

import numpy as np

from offbench.logs.checks.motion import Motion
from offbench.logs.fields import COUNTERS, fold
from offbench.logs.log import Log, numbered
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

HOUR = 3600 * 10**9  # dates and times are in nanoseconds
_KEEP = "To keep the file's order, give --time none"


def put_in_order(log: Log, options: ReadOptions) -> None:
    """Ids, environments and times become the order of the rows, and the marks `cut` and `break`."""
    if not log.fields.keys() & {"episode", "env", "time"}:
        return
    nothing = np.zeros(len(log), np.int64)
    env, ids = log.fields.get("env", nothing), log.fields.get("episode", nothing)
    pieces = numbered(log.flag("cut", "break"))
    streams = _ranks(numbered(log.flag("break")), env)
    episodes = _ranks(pieces, ids, env)
    if "episode" in log.fields:
        log.explicit |= bool(ids.any())
        episodes = _with_recurring_ids(log, episodes, _ranks(pieces, env), options)
    rows = np.argsort(episodes, kind="stable")
    if "time" in log.fields:
        episodes = _with_restarts(log, episodes, rows, options)
        rows = _by_time(log, episodes)
    if env.any() and "episode" not in log.fields:
        log.notes.append(f"The rows of {env.max() + 1} environments were put apart.")
    for name in ("episode", "env", "time", "untimed", "year_first"):
        log.fields.pop(name, None)
    if (np.diff(rows) < 0).any():
        log.take(rows)
    log.fields["cut"] = np.append(np.diff(episodes[rows]) != 0, False)
    log.fields["break"] = np.append(np.diff(streams[rows]) != 0, False)


def _ranks(*columns: np.ndarray) -> np.ndarray:
    """Of the rows, sorted by the first column, then the second."""
    ranks = columns[0]
    for column in filter(np.any, columns[1:]):
        ranks = np.unique(ranks * (column.max() + 1) + column, return_inverse=True)[1]
    return ranks


def _with_recurring_ids(
    log: Log, episodes: np.ndarray, streams: np.ndarray, options: ReadOptions
) -> np.ndarray:
    """An id that comes back is of interleaved episodes, or of logs that each counted from 0."""
    runs, along = np.empty_like(episodes), np.argsort(streams, kind="stable")
    runs[along] = np.cumsum(np.diff(episodes[along], prepend=-1) != 0)
    rows = np.argsort(episodes, kind="stable")
    same_id, same_run = np.diff(episodes[rows]) == 0, np.diff(runs[rows]) == 0
    seams = same_id & ~same_run
    if not seams.any():
        return episodes
    pairs = np.stack([rows[:-1], rows[1:]])
    sizes = np.bincount(runs)[1:]
    in_blocks = np.median(sizes) >= (2 if len(sizes) <= 3 * (episodes.max() + 1) else 3)
    choice: str | None = options.repeated_ids or (None if in_blocks else "join")
    choice = choice or _join_or_split(log, pairs[:, seams], pairs[:, same_run])
    key = log.keys["episode"][0]
    if choice is None and log.blame:
        raise OffbenchError(
            f"{log.name}: {seams.sum():,} ids in {key} come back after others. If logs were joined "
            "that each count from the start, give --repeated-ids split. If an id is always the "
            "same episode, give --repeated-ids join."
        )
    if choice == "join":
        if "time" not in log.fields:
            log.notes.append(
                "Episodes are interleaved and no column gives the time, so each kept the file's "
                "order."
            )
        return episodes
    log.notes.append(
        f"{seams.sum():,} ids in {key} come back after others, and each time start a new episode. "
        "--repeated-ids join makes one episode of each id."
    )
    return _ranks(episodes, runs) if log.blame else runs


def _join_or_split(log: Log, seams: np.ndarray, steps: np.ndarray) -> str | None:
    """Both are pairs of rows: on either side of a gap in an id's rows, and next to each other."""
    if log.flagged_ends()[seams[0]].mean() > 0.9 and "time" not in log.fields:
        return "split"
    if "time" in log.fields:
        time = log.fields["time"][:, 0]
        across, usual = time[seams[1]] - time[seams[0]], np.diff(time[steps], axis=0)
        if (across == np.median(usual)).all():
            return "join"
        if (time[seams[1]] == time.min()).all() and (across < 0).all() and (usual > 0).all():
            has_start = np.isin(
                log.fields["episode"][seams[1]], _first_ids(log, time == time.min())
            )
            if has_start.all():
                return "split"
    jumps = Motion(log.observations, steps).jumps(seams)
    if jumps is not None and not (jumps and "time" in log.fields and (across < 0).any()):
        return "split" if jumps else "join"
    return "join" if "time" in log.fields else None


def _first_ids(log: Log, starts: np.ndarray) -> np.ndarray:
    """The ids whose clock starts more than once."""
    return np.flatnonzero(np.bincount(log.fields["episode"][starts]) > 1)


def _with_restarts(
    log: Log, episodes: np.ndarray, rows: np.ndarray, options: ReadOptions
) -> np.ndarray:
    """A clock that starts again, and so repeats itself, may start an episode."""
    time, timed = log.fields["time"][rows, 0], ~log.flag("untimed")[rows]
    inside = np.diff(episodes[rows], prepend=-1) == 0
    back = np.insert(np.diff(time) < 0, 0, False) & inside & timed
    restarts = (time == time[0]) & timed
    if not back.any():
        return episodes
    stamps = _ranks(episodes[rows], np.unique(time, return_inverse=True)[1])[timed]
    if len(np.unique(stamps)) == len(stamps):
        return episodes
    if "episode" not in log.fields and not (back & ~restarts).any():
        begins = restarts
    elif options.repeated_ids == "split" or np.roll(log.flagged_ends()[rows], 1)[back].all():
        begins = back
    else:
        if "episode" not in log.fields and restarts.sum() > 1 and log.clock != "times of day":
            problem = f"goes back in time. Name the ids with --episode. {_KEEP}"
            log.refuse(_marking(rows[back & ~restarts], log), "time", problem)
        return episodes
    split = np.empty_like(episodes)
    split[rows] = np.cumsum(begins | ~inside)
    return split


def _by_time(log: Log, episodes: np.ndarray) -> np.ndarray:
    key, untimed = log.keys["time"][0], log.flag("untimed")
    as_filed, (time, *alternatives) = np.argsort(episodes, kind="stable"), log.fields["time"].T
    inside = np.diff(episodes[as_filed]) == 0
    goes_last = untimed & ("episode" in log.fields)

    def sort(reading: np.ndarray) -> np.ndarray:
        in_order = not ((np.diff(reading[as_filed]) < 0) & inside).any() and not goes_last.any()
        return as_filed if in_order else np.lexsort((reading, goes_last, episodes))

    rows = sort(time)
    if (rows != as_filed).any() and (reason := _reason_to_stay(log, as_filed, inside)):
        log.notes.append(f"{key} {reason}, so the rows kept the file's order.")
        return as_filed
    for other in alternatives:
        problem = f"could be day/month or month/day. Write it as 2024-12-31. {_KEEP}"
        log.refuse(_marking(rows[rows != sort(other)], log), "time", problem)

    same_episode, steps = inside & ~untimed[rows[1:]], np.diff(time[rows])
    tied = _marking(rows[1:][same_episode & (steps == 0)], log)
    if moved := int((rows != as_filed).sum()):  # then the file's order cannot break a tie
        problem = (
            "occurs twice in its episode, so the order is unclear. If the id is used again, give "
            f"--repeated-ids split. {_KEEP}"
        )
        log.refuse(tied, "time", problem)
        problem = f"goes back, perhaps because the clock wraps round. {_KEEP}, or else sort it"
        log.refuse(_marking(_doubtful_returns(log, as_filed, episodes), log), "time", problem)
        log.notes.append(f"{moved:,} rows were moved to sort them by {key}.")
    if tied.any():
        log.notes.append(f"{key} repeats at {count_of(tied.sum(), 'row')}; file order was kept.")
    gaps = int((same_episode & (steps > 1)).sum())
    if gaps and fold(key) in COUNTERS and np.median(steps[same_episode]) == 1:
        where = count_of(gaps, "row")
        log.notes.append(f"{key} skips ahead at {where}: steps may be missing there.")
    return rows


def _reason_to_stay(log: Log, rows: np.ndarray, inside: np.ndarray) -> str | None:
    """Why the file is in order although its clock goes back."""
    time = log.fields["time"][rows, 0]
    steps = np.diff(time)
    back = inside & (steps < 0)
    if not back.any():
        return None
    if log.clock == "times of day" and (steps[back] < -12 * HOUR).all():
        return "passes midnight"
    if "year_first" in log.fields and (np.diff(log.fields["year_first"][rows])[inside] >= 0).all():
        return "may have the year first"
    if log.clock == "dates" and (steps[back] >= -HOUR).all() and back.sum() < inside.sum() / 2:
        days, hours = np.divmod(time[1:][back] // HOUR, 24)
        if ((days % 7 == 3) & (hours >= 1) & (hours <= 3)).all():  # 1970 began on a Thursday
            return "goes back on a Sunday night, as when summer time ends"
    return None


def _doubtful_returns(log: Log, rows: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """The rows at which a clock with no date may have wrapped round."""
    time, episodes = log.fields["time"][rows, 0], episodes[rows]
    firsts = np.flatnonzero(np.diff(episodes, prepend=-1))
    steps, sizes = np.diff(time, prepend=time[0]), np.diff(firsts, append=len(rows))
    steps[firsts] = 0
    back = steps < 0
    if log.clock == "dates":
        return rows[:0]
    if log.clock == "times of day":
        spans = np.maximum.reduceat(time, firsts) - np.minimum.reduceat(time, firsts)
        newest_first = np.logical_and.reduceat((steps <= 0) & (steps > -6 * HOUR), firsts)
        doubtful = (spans >= 6 * HOUR) & ~newest_first
    else:  # such as the hours 22, 23, 0, 1: sorting would leave one wide gap
        gaps = time[firsts] - time[firsts + sizes - 1]
        once = (np.add.reduceat(back, firsts, dtype=int) == 1) & (sizes >= 4)
        doubtful = once & (gaps > 3 * np.maximum.reduceat(steps, firsts))
    return rows[back & np.repeat(doubtful, sizes)]


def _marking(rows: np.ndarray, log: Log) -> np.ndarray:
    marked = np.zeros(len(log), bool)
    marked[rows] = True
    return marked
