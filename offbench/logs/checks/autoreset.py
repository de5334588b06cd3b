"""What Gymnasium's vector environments leave in a log when they reset by themselves.

Next-step: the row after an end is no step. It holds the final observation, and pays nothing.
Same-step: an ending row's next observation is the next episode's first.
Either way the chain of observations runs on through an end, as it does where nothing was reset
(D4RL's mazes). So the place where the observations jump decides.
"""

from __future__ import annotations

import re
from collections.abc import Generator
from functools import partial

import numpy as np

from offbench.data.statistics import has_fractions
from offbench.logs.checks import Finding, Findings
from offbench.logs.checks.motion import MOST_PAIRS, Motion, pairs_at, steps_among
from offbench.logs.fields import END_FLAGS, fold
from offbench.logs.log import VECTOR, Log
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

_UNLIKELY = 1e-4
WIDEST_GRID = 1024  # values in an observation


def autoreset_rows(log: Log, options: ReadOptions) -> Findings:
    ending, breaks = log.flagged_ends(), log.flag("break")
    breaks[-1] = True
    if "final_at" in log.fields:
        breaks |= log.fields["final_at"] >= 0
    ends = np.flatnonzero(ending & ~breaks)
    if options.autoreset == "none" or not len(ends):
        return
    follows = log.follows()[ends] if log.next_seen else None
    kind = options.autoreset or (yield from _recognise(log, ends, follows, ending | breaks))
    if kind == "next-step":
        yield _dummy_rows(log, ends)
    elif kind == "same-step" and follows is not None:
        reset = np.isin(np.arange(len(log)), ends[follows])
        yield Finding(remedy=partial(Log.set, reset_final=reset))


def final_observations(log: Log, options: ReadOptions) -> Findings:
    """A same-step reset leaves the true one in its info."""
    keys = [k for k in log.extras if re.fullmatch("(final|terminal)_obs(ervations?)?", fold(k))]
    fits = keys and not log.space.images and log.extras[keys[0]].size == log.observations.size
    if fits and options.autoreset != "none":
        yield Finding(remedy=partial(_use_as_finals, key=keys[0]))


def _use_as_finals(log: Log, key: str) -> None:
    finals = log.extras.pop(key).reshape(log.observations.shape)
    known = np.isfinite(finals).all(axis=1) & finals.any(axis=1)
    steps = np.flatnonzero(log.flagged_ends() & known)
    log.add_finals(steps, {VECTOR: finals[steps]})
    log.keys["final observations"] = [key]


def late_flags(log: Log, options: ReadOptions) -> Findings:
    """A rollout buffer, such as CleanRL's, stores `done` beside the observation that follows it."""
    if options.autoreset == "none":
        return
    ends, pieces = log.flagged_ends(), log.flag("cut", "break")
    rows = np.flatnonzero(ends[1:-1] & ~pieces[:-2] & ~pieces[1:-1]) + 1
    if log.next_seen or len(rows) < 3 or log.fields.keys() & {"starts", "not_done", "final_at"}:
        return
    motion = Motion(log.observations, steps_among(~log.last() & ~np.roll(ends, -1)))
    if not motion.jumps(pairs_at(rows - 1)) or motion.jumps(pairs_at(rows)) is not False:
        return
    moved = {
        k: np.append(log.fields[k][1:], False) & ~pieces for k in log.fields.keys() & END_FLAGS
    }
    yield Finding(
        "The observations jump before each end flag, and not after it, so the flags were moved up "
        "a row. --autoreset none leaves them.",
        partial(Log.set, **moved),
    )


def _recognise(
    log: Log, ends: np.ndarray, follows: np.ndarray | None, last: np.ndarray
) -> Generator[Finding, None, str | None]:
    if follows is not None and not follows.all():
        # A logger may take the true final observation at terminations alone, or the reverse.
        cut_short = log.flag("truncated")[ends]
        if not (cut_short.any() and follows[cut_short].all()):
            return None
        ends = ends[cut_short]
    rewards = log.fields.get("rewards")
    unpaid = not last[ends + 1].all() and not log.flagged_ends()[ends + 1].any()
    unpaid = unpaid and (rewards is None or not rewards[ends + 1].any())
    if follows is None and not unpaid:
        return None
    inside = ~log.last()
    inside[ends + 1] = False
    motion = Motion(log.observations, steps_among(inside))
    if unpaid and _resets_a_row_late(log, ends[~last[ends + 1]], motion, follows is not None):
        return "next-step"
    if follows is None:
        if _unpaid_by_design(log, ends) and not motion.jumps(pairs_at(ends)):
            yield Finding(
                "The row after each end, and hardly any other, pays nothing. If it is a reset and "
                "no step, give --autoreset next-step."
            )
        return None
    # After a termination there was a reset for certain.
    if log.flag("terminated")[ends].sum() > 1 or _are_starts(log, ends + 1):
        return "same-step"
    jumps = motion.jumps(pairs_at(ends)) if has_fractions(log.observations) else None
    if jumps is None and log.flag("truncated")[ends].sum() > 1:
        yield Finding(
            "At every time limit the next observation is the next episode's first. If the "
            "environment was reset there, give --autoreset same-step."
        )
    return "same-step" if jumps else None


def _resets_a_row_late(log: Log, ends: np.ndarray, motion: Motion, chained: bool) -> bool:
    if _are_starts(log, ends + 1):
        return False
    if _are_starts(log, ends + 2) or _then_moves_as_no_step_does(log, ends):
        return True
    at_end, after = pairs_at(ends), pairs_at(ends + 1)
    first, second = (np.median(motion.lengths(pairs)) for pairs in (at_end, after))
    if _unpaid_by_design(log, ends):
        return not motion.jumps(at_end) if chained else bool(second > 1.2 * first)
    return bool(motion.jumps(after) and (chained or len(ends) > 2) and second > 2 * first)


def _then_moves_as_no_step_does(log: Log, ends: np.ndarray) -> bool:
    """In a small world every real move is seen many times, and a reset is none of them."""
    seen = log.observations[: 16 * MOST_PAIRS]
    ends = ends[ends + 3 < len(seen)]
    if len(ends) < 3 or seen.shape[1] > WIDEST_GRID or _never_repeats(seen):
        return False
    from scipy.special import bdtrc

    states = np.unique(seen, axis=0, return_inverse=True)[1]
    moves = states[:-1] * len(states) + states[1:]
    real = np.delete(moves, [*ends, *ends + 1])
    kinds, counts = np.unique(real, return_counts=True)
    usual = max((counts == 1).sum() / max(len(real), 1), 1 / len(ends))  # that a step is a new one
    new = (~np.isin(moves[ends + 1], kinds)).sum()
    # A first step is new too, where a column such as a clock marks it.
    marked = (seen[ends + 1] == seen[0]).all(0) & ((seen == seen[0]).mean(0) < 0.5)
    by_chance = bdtrc(new - 1, len(ends), usual)
    return bool(new > 0.4 * len(ends) and by_chance < _UNLIKELY and not marked.any())


def _never_repeats(seen: np.ndarray) -> bool:
    glance = seen[:MOST_PAIRS]
    return len(np.unique(glance, axis=0)) > 0.9 * len(glance)


def _are_starts(log: Log, rows: np.ndarray) -> bool:
    """Whether the task has one fixed start, and these rows hold it too often for chance."""
    sample = log.observations[:MOST_PAIRS]
    share = (sample == sample[0]).all(axis=1).mean()
    return share ** len(rows) < _UNLIKELY and bool((log.observations[rows] == sample[0]).all())


def _unpaid_by_design(log: Log, ends: np.ndarray) -> bool:
    if "rewards" not in log.fields or len(ends) < 3:
        return False
    others = np.delete(log.fields["rewards"], ends + 1)
    return bool((others == 0).mean() ** len(ends) < _UNLIKELY)


def _dummy_rows(log: Log, ends: np.ndarray) -> Finding:
    dummy = np.isin(np.arange(len(log)), ends + 1)
    if "rewards" in log.fields and log.fields["rewards"][dummy].any():
        raise OffbenchError(
            f"{log.name} does not fit --autoreset next-step: rows after an end have rewards."
        )

    def drop(log: Log) -> None:
        log.set(cut=log.flag("cut") & ~np.roll(dummy, -1))  # an id may change on either side of it
        log.drop_finals(dummy, "of autoreset")

    return Finding(
        "The row after an end is a reset, not a step (Gymnasium's next-step autoreset). "
        f"Left out: {count_of(len(ends), 'row')}. --autoreset none keeps such rows.",
        drop,
    )
