"""Doubts about a dataset's episodes, which only the user can settle."""

from __future__ import annotations

import numpy as np

from offbench.data.dataset import Dataset
from offbench.data.diagnostics import describe_resets, suspected_resets
from offbench.data.faults import duplicates
from offbench.logs.builder import can_be_cut, is_unmarked, says_what_terminated
from offbench.logs.log import Log
from offbench.logs.options import ReadOptions
from offbench.support.words import count_of

FEWEST_STEPS = 100


def doubts(dataset: Dataset, log: Log, options: ReadOptions) -> list[str]:
    found = [_ends(dataset, log, options), _jumps(dataset, log, options), duplicates(dataset)]
    if options.time_limit and (longer := int((dataset.lengths > options.time_limit).sum())):
        found.append(f"Kept {count_of(longer, 'episode')} longer than --time-limit, as marked.")
    space = dataset.observation_space
    if space.images and space.parts and not (options.observations or options.cameras):
        images = {part.name for part in space.images}
        vectors = [
            key
            for key in log.keys["observations"]
            if not key.replace("/", ".").endswith(tuple(images))
        ]
        remedy = f" To leave them out, give --observations {' '.join(vectors)}."
        found.append(
            f"It has images ({', '.join(sorted(images))}), which only some methods take.{remedy}"
        )
    if dataset.steps < FEWEST_STEPS:
        found.append(f"It has only {dataset.steps} steps, which is too few to learn much from.")
    return [note for note in found if note]


def _ends(dataset: Dataset, log: Log, options: ReadOptions) -> str | None:
    if dataset.episodes == 1 and is_unmarked(log) and not options.time_limit:
        return (
            "Nothing marks the ends of episodes, so all rows were read as one episode. Name a mark "
            "with --episode or --done, or cut them with --time-limit N."
        )
    if says_what_terminated(log) or options.unflagged_ends or not dataset.has_rewards:
        return None
    if "truncated" in log.fields and log.flag("truncated")[dataset.ends[:-1] - 1].all():
        return None
    note = "Nothing says which episodes terminated, so all were read as cut short."
    longest = int(dataset.lengths.max())
    limit = f" --time-limit {longest}" * bool((dataset.lengths == longest).sum() > 1)
    if dataset.lengths.min() == longest:
        return f"{note} If they ended by themselves, give --unflagged-ends terminated."
    which = "the shorter ones" if limit else "they"
    return f"{note} If {which} ended by themselves, give --unflagged-ends terminated{limit}."


def _jumps(dataset: Dataset, log: Log, options: ReadOptions) -> str | None:
    """Stored next observations show every reset, so with them a jump is the task's own."""
    if log.next_seen or not len(jumps := suspected_resets(dataset)):
        return None
    starts = dataset.starts[np.searchsorted(dataset.ends, jumps, side="right")]
    after = jumps + 1 - starts
    limit = int(after.min())
    regular = limit > 1 and (after % limit == 0).mean() > 0.8 and not options.time_limit
    remedy = f" If {limit:,} steps is a time limit, give --time-limit {limit}."
    return describe_resets(dataset, jumps) + remedy * bool(regular and can_be_cut(log))
