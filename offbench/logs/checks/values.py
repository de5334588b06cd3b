"""Values that stand for a missing one, or that would swamp the rest when they are scaled."""

from __future__ import annotations

import numpy as np

from offbench.logs.checks import Finding, Findings
from offbench.logs.log import Log
from offbench.logs.options import ReadOptions
from offbench.support.words import count_of

SENTINELS = (-999, -9999, -99999, -999999, -9999999, 9999, 99999, 999999, -32768, 65535, -(2**31))
_SMALLEST = 999
_FAR, _ABSURD = 1e3, 1e6  # times the largest of the other values
_KEEP = "Correct it, or give --keep-outliers if it is meant"


def strange_values(log: Log, options: ReadOptions) -> Findings:
    if options.keep_outliers:
        return
    tables = {"observations": log.observations}
    tables |= {name: log.fields[name] for name in ("actions", "rewards") if name in log.fields}
    for field, values in tables.items():
        table = values.reshape(len(log), -1)
        if table.dtype.kind != "f" or not table.size:
            continue
        names = log.space.names if field == "observations" else log.keys[field]
        if len(names) != table.shape[1]:
            names = [f"{log.keys[field][0]}[{index}]" for index in range(table.shape[1])]
        largest = np.maximum(table.max(axis=0), -table.min(axis=0))
        for index in np.flatnonzero(np.isfinite(largest) & (largest >= _SMALLEST)):
            column, name = table[:, index], names[index]
            sentinels = list(_sentinels(log, field, name, column))
            yield from sentinels or _outliers(log, field, name, column)


def _sentinels(log: Log, field: str, name: str, column: np.ndarray) -> Findings:
    found = np.isin(column, SENTINELS)
    if not found.any():
        return
    value, others = column[found][0], column[~found]
    if not len(others):
        yield Finding(f"{name} is {value:.0f} on every row, which often stands for no value.")
        return
    # Far outside the range of the others, and not merely the largest of them.
    if np.abs(others - value).min() < max(5 * np.ptp(others), 0.5 * abs(value)):
        return
    if field == "rewards" and log.last()[found].all():
        episodes = count_of(found.sum(), "episode")
        yield Finding(f"A {name} of {value:.0f} ends {episodes}. Is it meant?")
    else:
        log.refuse(found, name, f"looks like a stand-in ({value:.0f}) for a missing value. {_KEEP}")


def _outliers(log: Log, field: str, name: str, column: np.ndarray) -> Findings:
    if len(column) < (3 if field == "rewards" else 20):
        return
    sizes, most = np.abs(column).astype(np.float64), max(1, len(column) // 20)
    top = np.sort(np.partition(sizes, -most - 1)[-most - 1 :])
    # Where all else is 0, a rare large value is most likely a sparse reward.
    gaps = top[1:] / np.where(top[:-1] > 0, np.maximum(top[:-1], 1), 1e9)
    if gaps.max() < _FAR:
        return
    far, rest = sizes > top[gaps.argmax()], top[gaps.argmax()]
    value = column[far][0]
    if gaps.max() >= _ABSURD:
        log.refuse(
            far, name, f"is an outlier ({value:g}): the others are within ±{rest:g}. {_KEEP}"
        )
    else:
        yield Finding(
            f"{name} has {far.sum():,} outliers, such as {value:g}, and its other values are "
            "within "
            f"±{rest:g}. They will dominate its scale. --keep-outliers silences this."
        )
