"""Keys whose name does not settle what they mean. Their values may."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from offbench.logs.builder import says_what_terminated
from offbench.logs.checks import Finding, Findings
from offbench.logs.checks.padding import blank_rows
from offbench.logs.fields import END_FLAGS, MASK_LIKE, fold, is_binary
from offbench.logs.log import Log, from_the_start, to_the_end
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError

_NOT_DONE = ("masks", "mask", "discount", "discounts")


def masked_rows(log: Log, options: ReadOptions) -> Findings:
    """The rows that a mask calls padding."""
    if "valid" in log.fields:
        yield Finding(remedy=_drop_masked)


def _drop_masked(log: Log) -> None:
    invalid = ~log.fields.pop("valid")
    if "final_at" in log.fields:  # T + 1 observations, so the first spare row holds the final one
        steps = np.flatnonzero(~invalid & np.append(invalid[1:], False) & ~log.flag("cut", "break"))
        log.add_finals(steps, {key: values[steps + 1] for key, values in log.seen.items()})
    log.drop(invalid, "of padding")


def padding_mask(log: Log, options: ReadOptions) -> Findings:
    if "valid" in log.fields or "valid" in log.given:
        return
    pieces = log.flag("cut", "break")
    if "episode" in log.fields:
        pieces[:-1] |= log.fields["episode"][1:] != log.fields["episode"][:-1]
    for key, mask in _binary_extras(log, MASK_LIKE):
        name = fold(key)
        if "pad" in name:  # libraries differ on which value is padding
            blank = blank_rows(log)
            mask = mask != np.median(mask[blank]) if blank.any() else mask == mask[0]
        at_edges = (to_the_end(~mask, pieces) == ~mask).all() or (
            from_the_start(~mask, pieces) == ~mask
        ).all()
        if (
            mask.all()
            or not mask.any()
            or not at_edges
            or ("not_done" in log.given and name in _NOT_DONE)
        ):
            continue
        in_runs = (~mask[1:] & ~mask[:-1] & ~pieces[:-1]).any()
        if (
            name in _NOT_DONE
            and not blank_rows(log)[~mask].any()
            and not (in_runs and (log.padded or name == "mask"))
        ):
            continue
        if name == "masks" and _zero_on_last_steps(log, mask):
            continue
        yield _means(key, "valid", mask)
        return


def _zero_on_last_steps(log: Log, mask: np.ndarray) -> bool:
    """Then the mask stops the bootstrap, and padding only follows it."""
    first_zeros = ~mask & np.roll(mask, 1)
    blank = blank_rows(log)
    return bool(blank.any() and not blank[first_zeros].any())


def start_flags(log: Log, options: ReadOptions) -> Findings:
    """Where nothing else marks episodes: `first`, or dm_env's FIRST, MID and LAST as 0, 1 and 2."""
    if log.fields.keys() & {"starts", *END_FLAGS}:
        return
    for key, mask in _binary_extras(log, "^(first|is_init|is_start)$"):
        if mask[0] and not mask.all():
            yield _means(key, "starts", mask)
            return
    kinds = log.extras.get("step_type", np.ones(1)).ravel()
    if len(kinds) == len(log) and kinds[0] == 0 and np.isin(kinds, (0, 1, 2)).all():
        yield _means("step_type", "starts", kinds == 0)


def inverted_flags(log: Log, options: ReadOptions) -> Findings:
    """`masks` and `discount` are 0 at a termination."""
    if log.given & {"not_done", "terminated"} or log.fields.keys() & {"not_done", "terminated"}:
        return
    if "truncated" in log.fields and says_what_terminated(log):
        return
    marked = bool(log.fields.keys() & END_FLAGS) or log.explicit
    for key, mask in _binary_extras(log, f"^({'|'.join(_NOT_DONE)})$"):
        if (mask.all() and fold(key) == "mask") or (
            "discount" in fold(key) and says_what_terminated(log)
        ):
            continue
        lone = mask.mean() >= 0.5 and (~mask[1:] & ~mask[:-1]).sum() <= 0.1 * (~mask).sum()
        if log.last()[~mask].all() or (lone and not log.fields.keys() & {"done", "ends"}):
            note = f"{key} was read as 0 at a termination. --not-done none ignores it."
            yield _means(key, "not_done", mask, note)
            return
        is_doubtful = fold(key) == "masks" or (fold(key) == "mask" and not marked)
        if is_doubtful and "valid" not in log.given:
            raise OffbenchError(
                f"{log.name}: {key} is 0 on {(~mask).sum():,} rows inside episodes. If it marks "
                f"terminations, give --not-done {key}; if padding, --valid {key}; if neither, "
                "--not-done none."
            )


def step_limits(log: Log, options: ReadOptions) -> Findings:
    """Beside `done`, `terminal` is a termination in some libraries and the step limit in others."""
    if not {"done", "terminals"} <= log.fields.keys() or log.fields.keys() & {
        "truncated",
        "terminated",
    }:
        return
    ends = np.flatnonzero(log.last())
    lengths, flagged = np.diff(ends, prepend=-1), log.fields["terminals"][ends]
    shorter = log.fields["done"][ends] & ~flagged
    if flagged.sum() > 2 and shorter.any() and (flagged == (lengths == lengths.max())).all():
        key = log.keys["terminals"][0]
        yield Finding(
            f"{key} is set on step {lengths.max():,} and on no other, so it was read as a time "
            f"limit. --terminated {key} overrides that.",
            _read_as_time_limit,
        )


def _read_as_time_limit(log: Log) -> None:
    log.fields["truncated"] = log.fields.pop("terminals")
    log.keys["truncated"] = log.keys.pop("terminals")


def _means(key: str, field: str, values: np.ndarray, note: str | None = None) -> Finding:
    return Finding(note, partial(Log.use_extra, key=key, name=field, values=values))


def _binary_extras(log: Log, pattern: str) -> list[tuple[str, np.ndarray]]:
    named = [(key, v.ravel()) for key, v in log.extras.items() if re.search(pattern, fold(key))]
    # A discount may be 0.99 where the episode goes on.
    named = [(k, v / v.max() if "discount" in k and v.max() > 0 else v) for k, v in named]
    return [(key, v == 1) for key, v in named if len(v) == len(log) and is_binary(v)]
