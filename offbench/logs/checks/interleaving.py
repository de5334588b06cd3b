"""Parallel environments whose rows take turns, with no column to say so."""

from __future__ import annotations

from functools import partial

import numpy as np

from offbench.logs.checks import Finding, Findings
from offbench.logs.checks.motion import MOST_PAIRS, Motion, pairs_at
from offbench.logs.log import VECTOR, Log, same_rows
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError

_USUAL_COUNTS = (*range(2, 33), 40, 48, 50, 64, 100, 128, 256)


def environments_in_turn(log: Log, options: ReadOptions) -> Findings:
    """Next observations settle it. The likeness of every nth row only raises the question."""
    count = options.parallel_envs
    if count is None and not _is_told_apart(log):
        if log.next_seen:
            count = _by_next_observations(log)
        else:
            _refuse_if_likely(log)
    if count and count > 1:
        yield Finding(remedy=partial(Log.set, env=np.arange(len(log)) % count))


def _is_told_apart(log: Log) -> bool:
    if "env" in log.fields and log.fields["env"].any():
        return True
    ids = log.fields.get("episode")
    return bool(log.flag("cut", "break")[:-1].any()) or bool(
        ids is not None and np.count_nonzero(np.diff(ids)) > 0.75 * len(ids)
    )


def _by_next_observations(log: Log) -> int | None:
    count = min(len(log), MOST_PAIRS)
    seen, stored = log.observations[:count], log.next_seen[VECTOR][slice(0, count)]
    going_on = ~log.flagged_ends()[:count]

    def share(stride: int) -> float:
        same = same_rows(stored[:-stride], seen[stride:])[going_on[:-stride]]
        return float(same.mean()) if len(same) >= 4 else 0.0

    if share(1) > 0.5:
        return None
    strides = np.flatnonzero(same_rows(np.broadcast_to(stored[0], seen.shape), seen))[:16]
    return next((int(s) for s in strides if s > 1 and share(s) > 0.8), None)


def _refuse_if_likely(log: Log) -> None:
    count = min(len(log), MOST_PAIRS)
    ids = log.fields.get("episode", np.zeros(count))[:count]
    ends = np.flatnonzero(log.last()[: count - 1])
    if "time" in log.fields and (np.diff(log.fields["time"][:count, 0]) != 0).all():
        return

    def motion(stride: int) -> Motion:
        rows = np.setdiff1d(np.flatnonzero(ids[:-stride] == ids[stride:]), ends)
        return Motion(log.observations, pairs_at(rows, stride))

    if stride := _by_time_limits(log):
        raise _taking_turns(log, stride, f"its time limits come {stride} rows at a time")
    if count < 32 or motion(1).smooth:
        return
    for stride in (s for s in _USUAL_COUNTS if 10 * s <= count):
        # Short episodes of one length also make every nth row alike.
        lengths = np.unique(np.diff(ends))
        fixed_length = len(lengths) == 1 and stride % lengths[0] == 0
        fixed_length |= len(ends) > 1 and len(np.unique(ends % stride)) == 1
        if not fixed_length and 0 < motion(stride).roughness < 0.3:
            sign = f"each observation is far from the next, and close to the one {stride} rows on"
            raise _taking_turns(log, stride, sign)


def _by_time_limits(log: Log) -> int | None:
    """Environments that began together reach their time limits together."""
    edges = np.flatnonzero(np.diff(log.flag("truncated"), prepend=False, append=False))
    starts, sizes = edges[::2], np.diff(edges)[::2]
    if len(sizes) < 2 or not 1 < sizes.min() == sizes.max() or (starts % sizes).any():
        return None
    return int(sizes[0])


def _taking_turns(log: Log, count: int, sign: str) -> OffbenchError:
    return OffbenchError(
        f"{log.name}: {sign}. If {count} environments took turns, give --parallel-envs {count}, or "
        "name their column with --env-index. If not, give --parallel-envs 1."
    )
