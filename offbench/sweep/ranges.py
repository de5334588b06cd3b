"""Settings drawn at random: from a list, from `LOW..HIGH`, or from `log:LOW..HIGH`."""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from offbench.support.errors import OffbenchError

DIGITS = 3  # of a drawn number, which goes into a folder's name


def is_range(values: Sequence[Any]) -> bool:
    return len(values) == 1 and ".." in str(values[0]) and "/" not in str(values[0])


def draw(search: Mapping[str, Sequence[Any]], whole: Collection[str], index: int) -> dict[str, Any]:
    """It depends on `index` alone, so that a longer search begins with the shorter one."""
    return {
        name: _within(name, values[0], name in whole, rng)
        if is_range(values)
        else rng.choice(values)
        for name, values in search.items()
        for rng in [random.Random(f"{name} {index}")]
    }


def _within(name: str, text: str, whole: bool, rng: random.Random) -> float:
    logarithmic = text.startswith("log:")
    try:
        low, high = map(float, text.removeprefix("log:").split(".."))
    except ValueError:
        low = high = math.nan
    if not (0 if logarithmic else -math.inf) < low < high < math.inf:
        raise OffbenchError(
            f"{name}={text} is no range. Write LOW..HIGH, or log:LOW..HIGH with LOW above 0."
        )
    if logarithmic:
        value = math.exp(rng.uniform(math.log(low), math.log(high)))
    else:
        value = rng.uniform(low - whole / 2, high + whole / 2)
    return min(max(round(value) if whole else float(f"{value:.{DIGITS}g}"), low), high)
