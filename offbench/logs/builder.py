"""The one place where a log's rows become episodes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from offbench.data.dataset import Dataset, chunks
from offbench.data.origin import Origin
from offbench.logs.action_types import settle_actions
from offbench.logs.fields import FLAGS
from offbench.logs.frames import read_rows
from offbench.logs.log import UNUSED, VECTOR, Log, same_rows, to_the_end
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

MOST_NAMED = 100_000  # episodes


def build(log: Log, origin: Origin, options: ReadOptions) -> Dataset:
    actions, action_space = settle_actions(log, options)
    rewards = log.fields.get("rewards", np.zeros(len(log), np.float32))
    terminals, ambiguous = _terminals(log)
    _keep_success_flags_inside(log, terminals, rewards)
    last = log.last()
    if options.time_limit and can_be_cut(log):
        _cut_at_time_limit(last, options.time_limit)
    finals, has_final = _finals(log, last)
    ends = np.flatnonzero(last) + 1
    if not says_what_terminated(log) and options.unflagged_ends == "terminated":
        terminals, ambiguous = last & ~log.flag("truncated"), True

    dataset = Dataset(
        observations=log.observations,
        actions=actions,
        rewards=rewards,
        terminals=terminals,
        ends=ends,
        truncated=(~terminals | log.flag("truncated"))[last],
        final_observations=finals.pop(VECTOR),
        has_final=has_final,
        observation_space=log.space,
        action_space=action_space,
        origin=origin,
        ambiguous_ends=ambiguous,
        has_rewards="rewards" in log.fields,
        extras=log.extras,
        images={key: values for key, values in log.seen.items() if key != VECTOR},
        final_images=finals,
    )
    dataset = _without_reset_finals(log, _with_probabilities(log, dataset))
    dataset = without_actions_in(dataset, _lacking_actions(log, dataset))
    dataset = dataset.with_origin(notes=(*origin.notes, *log.notes), **_names(log, dataset))
    return dataset.in_least_precision().checked()


def _names(log: Log, dataset: Dataset) -> dict[str, tuple]:
    found: dict[str, tuple] = {}
    if dataset.episodes > MOST_NAMED:
        return found
    if "named" in log.fields:
        ids = log.episode_names[log.fields["named"][dataset.starts]].tolist()
        found["episode_names"] = tuple(str(each).removesuffix(".0") for each in ids)
    if log.lines is not None:
        lines = log.lines[log.fields["row"]]
        if np.isin(np.flatnonzero(np.diff(lines) != 1) + 1, dataset.ends).all():
            found["first_lines"] = tuple(lines[dataset.starts].tolist())
    return found


def without_actions_in(dataset: Dataset, episodes: np.ndarray) -> Dataset:
    """Their rows get the first real action, which changes no bound and no category."""
    if not episodes.any():
        return dataset
    rows, actions = dataset.rows_of(episodes), dataset.actions.copy()
    real = np.argmin(rows)
    actions[rows] = np.nan_to_num(actions[real])  # so that a bad one is blamed in its own row
    return replace(dataset, actions=actions, without_actions=episodes, action_probabilities=None)


def says_what_terminated(log: Log) -> bool:
    return bool(log.fields.keys() & {"terminated", "terminals", "done", "not_done"})


def can_be_cut(log: Log) -> bool:
    """Whether the log leaves its time limits unmarked."""
    return not (log.explicit or log.flag("truncated")[:-1].any())


def is_unmarked(log: Log) -> bool:
    return not (log.fields.keys() & {*FLAGS} or "episode" in log.keys or log.explicit)


def _terminals(log: Log) -> tuple[np.ndarray, bool]:
    """True terminations, and whether time limits may be hiding among them."""
    fields = log.fields
    if "terminated" in fields:
        return fields["terminated"], False
    ambiguous = "truncated" not in fields and "ends" not in fields
    if "not_done" in fields:
        stopped = ~fields["not_done"]
        return stopped, ambiguous and bool((stopped == log.flagged_ends()).all())
    if "terminals" in fields:
        return fields["terminals"], ambiguous
    return log.flag("done") & ~log.flag("truncated"), ambiguous and "done" in fields


def _keep_success_flags_inside(log: Log, terminals: np.ndarray, rewards: np.ndarray) -> None:
    """A flag that stays set on the rows after a success marks no boundary."""
    boundaries = log.flag("cut", "break", "truncated")
    runs_on = terminals[:-1] & terminals[1:] & ~boundaries[:-1]
    if not log.terminals_end_episodes or not runs_on.any() or "not_done" in log.fields:
        return
    if "terminals" in log.fields and log.flag("truncated").any() and (rewards == terminals).all():
        log.notes.append("`terminals` flags success, as in D4RL's antmaze, so it ends no episode.")
    elif log.explicit and (to_the_end(terminals, boundaries) == terminals).all():
        log.notes.append("The end flag stays set until an episode's last row, which ends it.")
        log.fields["terminals"] = terminals
        log.fields.pop("done", None)
    else:
        return
    log.terminals_end_episodes = False


def _cut_at_time_limit(last: np.ndarray, limit: int) -> None:
    start = 0
    for end in (np.flatnonzero(last) + 1).tolist():
        last[start + limit - 1 : end : limit] = True
        start = end


def _finals(log: Log, last: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The observation after each episode's last step, and whether it is known."""
    if log.next_seen:
        finals = {VECTOR: _follow_successors(log, last)}
        images = log.next_seen.keys() - {VECTOR}
        finals |= {key: read_rows(log.next_seen[key], last) for key in images}
    else:
        finals = {key: values[last] for key, values in log.seen.items()}
    has_final = np.full(last.sum(), bool(log.next_seen))
    if "final_at" in log.fields:
        places = log.fields["final_at"][last]
        for key, values in finals.items():
            values[places >= 0] = log.finals[key][places[places >= 0]]
        has_final |= places >= 0
    return finals, has_final


def _follow_successors(log: Log, last: np.ndarray) -> np.ndarray:
    """End an episode (in `last`) wherever the chain breaks, unless ids say that it goes on.

    Elsewhere a stored next observation is the following row, so it need not be kept.
    """
    finals, inside, broken, strayed, stuck = [], int((~last).sum()), 0, 0, 0
    for rows in chunks(*log.observations.shape):
        stored = log.next_seen[VECTOR][rows]
        following = log.observations[rows.start + 1 : rows.stop + 1]
        breaks = np.flatnonzero(~same_rows(stored[: len(following)], following))
        breaks = breaks[~last[rows][breaks]]
        stuck += int((stored[breaks] == log.observations[rows][breaks]).all(axis=1).sum())
        differs = ~np.isclose(stored[breaks], following[breaks], rtol=1e-2, atol=1e-3)
        broken += len(breaks)
        strayed += int((2 * differs.sum(axis=1) > differs.shape[1]).sum())
        last[rows.start + breaks] = not log.explicit
        finals.append(stored[last[rows]])
    if broken:
        _account_for_breaks(log, inside, broken, strayed, stuck)
    return np.concatenate(finals)


def _account_for_breaks(log: Log, inside: int, broken: int, strayed: int, stuck: int) -> None:
    said = f"{count_of(broken, 'row')} had a next observation that did not follow"
    if stuck == broken > max(inside / 2, 8):
        raise OffbenchError(
            f"{log.name}: each next observation is a copy of the row's own observation. Give "
            "--next-observations none to use the following row instead."
        )
    if log.explicit and strayed > max(inside / 2, 8):
        raise OffbenchError(
            f"{log.name}: within their episodes, {said}. If rows are shuffled or missing, give "
            "--episode none to end an episode at each. If the rows are right, give "
            "--next-observations none."
        )
    if log.explicit:
        log.notes.append(
            f"{said}. No episode ends there, so the next row's observation is used; --episode none "
            "would end an episode at each."
        )
    else:
        shuffled = " So most episodes are single steps, and their returns mean little."
        log.notes.append(
            f"{said}, so an episode was ended at each.{shuffled * (broken > inside / 2 > 4)}"
        )


def _without_reset_finals(log: Log, dataset: Dataset) -> Dataset:
    """After a termination no value is backed up, so there the wrong observation does no harm."""
    longest = dataset.lengths == dataset.lengths.max()
    timed_out = ~dataset.terminated | (longest & dataset.ambiguous_ends & (longest.sum() > 1))
    lost = log.flag("reset_final")[dataset.ends - 1] & timed_out
    if not lost.any():
        return dataset
    log.notes.append(
        f"At {lost.sum():,} time limits the next observation is the next episode's first "
        "(same-step autoreset), so no value is backed up from it. --autoreset none keeps them."
    )
    finals = {VECTOR: dataset.final_observations, **dataset.final_images}
    for key, values in finals.items():
        values[lost] = log.seen[key][dataset.ends[lost] - 1]
    return replace(dataset, has_final=dataset.has_final & ~lost)


def _with_probabilities(log: Log, dataset: Dataset) -> Dataset:
    """From one for each step, or from one for each of a step's possible actions."""
    if "probabilities" not in log.fields:
        return dataset
    table, values = log.fields["probabilities"].reshape(len(log), -1), dataset.action_space.values
    if values is None:  # densities, which no estimate uses
        key = log.keys.pop("probabilities")[0]
        if table.dtype.kind in "fiu":
            log.extras[key] = log.fields["probabilities"].astype(np.float32)
        else:
            log.keys.setdefault(UNUSED, []).append(key)
        return dataset
    if table.dtype.kind not in "fiu":
        raise OffbenchError(f"{log.name}: the action probabilities are not numbers.")
    if table.shape[1] > 1 and not set(values) <= set(range(table.shape[1])):
        raise OffbenchError(
            f"{log.name} has {table.shape[1]} probabilities a step, so its actions must count from "
            f"0 to {table.shape[1] - 1}; they are {dataset.action_space}. Log the probability of "
            "the action taken instead, or give --probability none."
        )
    taken = np.array(values)[dataset.actions] if table.shape[1] > 1 else 0
    chances = table[np.arange(len(table)), taken].astype(np.float32)
    return replace(dataset, action_probabilities=chances)


def _lacking_actions(log: Log, dataset: Dataset) -> np.ndarray:
    """An episode whose every action is NaN has none. A NaN anywhere else is still an error."""
    lacking = log.flag("unlabelled")[dataset.starts]
    if not dataset.action_space.discrete and np.isnan(dataset.actions[dataset.starts]).any():
        lacking |= np.logical_and.reduceat(np.isnan(dataset.actions).all(axis=1), dataset.starts)
    return lacking & ~lacking.all()
