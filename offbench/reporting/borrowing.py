"""The shipped baselines that may stand beside a user's own suite."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from offbench.protocol.key import differences
from offbench.protocol.record import Record, SuiteStamp
from offbench.protocol.suite import Suite, load_suite, suite_names


def borrow(
    suite: Suite,
    own: Sequence[Record],
    baselines: Sequence[Record],
    suites: Mapping[SuiteStamp, Suite],
) -> tuple[list[Record], list[str]]:
    """Those that this suite would have run in the same way, and notes on them and on the rest."""
    if suite.name in suite_names() or suite.cells or suite.rungs:
        return [], []
    scored = {run.dataset.id: run for run in own if run.evaluation}
    borrowed, notes = [], set()
    for record in baselines:
        theirs = suites.get(record.suite) if record.suite else None
        ours = scored.get(record.dataset.id)
        if theirs is None or theirs.cells or theirs.rungs or not (ours and ours.evaluation):
            continue
        if differences(ours.benchmark, record.benchmark):
            continue
        if difference := _difference(suite, len(ours.evaluation.returns), theirs, record):
            notes.add(f"{theirs.name} has baselines on the same data, but with {difference}.")
        else:
            borrowed.append(record)
            notes.add(f"Rows that are not yours are from {theirs.name}, with its seeds and tuning.")
    return borrowed, sorted(notes)


def _difference(suite: Suite, episodes: int, theirs: Suite, record: Record) -> str | None:
    if suite.preset != theirs.preset:
        return f"the {theirs.preset} preset"
    if (length := _length(theirs)) != _length(suite):
        flops = f" and {length[1]:g} FLOPs" if length and length[1] else ""
        return f"a budget of {length[0]:,} updates{flops}" if length else "no budget"
    if suite.budget and record.flops_per_action > (suite.budget.flops_per_action or float("inf")):
        return "costlier actions"
    played = next(each.episodes for each in theirs.datasets if each.is_called(record.dataset.id))
    return None if played == episodes else f"{played} episodes"


def _length(suite: Suite) -> tuple[int, float | None] | None:
    """A `small` preset has no length of its own, and takes the `core` budget."""
    budget = suite.budget or (load_suite("core").budget if suite.preset == "small" else None)
    return (budget.updates, budget.flops) if budget else None
