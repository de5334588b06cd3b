"""What became of each row and each key of a source."""

from __future__ import annotations

import re

import numpy as np

from offbench.logs.fields import END_FLAGS, LENGTHS, MASK_LIKE, field_of, fold, is_binary, listed
from offbench.logs.layouts.buffers import FILLS, POSITIONS
from offbench.logs.log import UNUSED, Log

_MEANINGS = {
    "rewards": "reward",
    "probabilities": "probability",
    "env": "environment",
    "steps": "valid",
}
_FLAG_LIKE = (
    r"done|termina|trunc|time_?out|time_?limit|finish|reset"
    r"|(^|_)(end|ended|last|first|start|over|dead|d)($|_)"
)
_COUNTS = (*POSITIONS, *FILLS, "count", "n_filled", "mem_cntr", "num_steps", "n")
_NUMBER = r"(_?(id|ids|idx|index|num|number|no))?"
_ID_LIKE = rf"(.*_)?(episode|ep|traj|trajectory|rollout|trial|run|session|demo){_NUMBER}"
_ENV_LIKE = rf"(env|environment|worker|actor|agent){_NUMBER}"


def account(log: Log) -> tuple[str, ...]:
    kinds = {"steps": len(log), **log.left_out, **log.skipped}
    parts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    meanings = {
        _MEANINGS.get(name, name.replace("_", " ")): keys for name, keys in log.keys.items()
    }
    unused = meanings.pop(UNUSED, [])
    meanings |= {"kept as extras": list(log.extras), UNUSED: unused}
    return (
        f"{log.name} has {sum(kinds.values()):,} rows: {parts}.",
        *(f"  {meaning}: {listed(keys)}" for meaning, keys in meanings.items() if keys),
    )


def overlooked(log: Log) -> list[str]:
    """A warning for each key without a meaning that looks like a flag, a mask or a position."""
    found = [_of_extra(log, key, values.ravel()) for key, values in log.extras.items()]
    found += [_of_unused(log, key) for key in log.keys.get(UNUSED, ())]
    return [warning for warning in found if warning]


def _of_extra(log: Log, key: str, column: np.ndarray) -> str | None:
    name = fold(key)
    if len(column) != len(log) or column.min() == column.max():
        return None
    if re.fullmatch(_ENV_LIKE, name) and "env" not in {*log.keys, *log.given}:
        return (
            f"{key} was not used. If it tells parallel environments apart, give --env-index {key}."
        )
    if re.fullmatch(_ID_LIKE, name):
        return _of_unused(log, key)
    if not is_binary(column) or (log.layout == "torchrl" and field_of(key)):
        return None
    mask, known = column == 1, (log.last(), log.flag("terminated", "terminals"))
    if any((flag == own)[:-1].all() for flag in (mask, ~mask, np.roll(mask, -1)) for own in known):
        return None  # it repeats what is known
    if re.search(rf"{MASK_LIKE}|not_|alive|continu", name):
        if log.given & {"valid", "not_done"}:
            return None
        return (
            f"{key} looks like a mask, and was not used. If it is 0 at a termination, give "
            f"--not-done {key}; if on padding, --valid {key}."
        )
    if re.search(_FLAG_LIKE, name) and not log.given & {*END_FLAGS}:
        return (
            f"{key} looks like a flag, and was not used. If it marks ends, give --terminated "
            f"{key}, --truncated {key} or --done {key}."
        )
    return None


def _of_unused(log: Log, key: str) -> str | None:
    name, value = fold(key), log.facts.get(fold(key), np.zeros(0))
    if value.dtype.kind in "iu" and value.size == 1:
        if name not in _COUNTS or not 0 < value.item() < len(log) or log.shape != "flat":
            return None
        return (
            f"{key} ({value.item():,}) looks like a position, and was not used. If only that many "
            f"rows are filled, give --valid {key}."
        )
    if log.explicit or "episode" in log.given:
        return None
    if re.fullmatch(_ID_LIKE, name) and not value.size:
        return f"{key} was not used. If it names the episodes, give --episode {key}."
    if re.search(f"^({LENGTHS})$|(ends|starts|indices)$", name):
        return (
            f"{key} looks like the episodes' ends or lengths, but does not fit the {len(log):,} "
            "steps, and was not used."
        )
    return None
