"""What records must share with each other, and what they cannot share unless one is a copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from offbench.protocol.key import differences, of_code
from offbench.protocol.record import Record
from offbench.protocol.results import Place
from offbench.protocol.suite import Suite
from offbench.reporting.rules.protocol import SLACK

# Two seeds may well have the same returns where there are only a few to be had, as in a maze.
TELLING_RETURNS = 4

Located = tuple[Place, Record]


@dataclass(frozen=True)
class Fault:
    place: Place
    field: str
    problem: str

    def __str__(self) -> str:
        return f"{self.place}: {self.field}: {self.problem}"


def slot(record: Record, suite: Suite | None) -> tuple[str, int, int]:
    """A row holds one record in each."""
    return record.dataset.id, record.seed, record.updates if suite and suite.rungs else 0


def one_method(row: Sequence[Located], suite: Suite | None) -> Iterator[Fault]:
    """In a table of cells, each has its own settings, and may be run at its own precision."""
    by_cell, method = suite and suite.cells, suite.method_of if suite else lambda run: run.method
    mixed = by_cell or (suite and suite.precision == "fastest")
    for (place, record), (there, first) in _with_firsts(row, lambda record: None):
        shared = {
            "entry": record.entry == first.entry,
            "suite": record.suite == first.suite,
            "algorithm": not differences(of_code(record.algorithm), of_code(first.algorithm)),
            "tuning": record.tuning == first.tuning,
            "precision": mixed or record.precision == first.precision,
            "settings": by_cell or not differences(method(record), method(first)),
        }
        if field := next((field for field, same in shared.items() if not same), None):
            yield Fault(place, field, f"differs from that in {there}, in the same row")


def alike_seeds(row: Sequence[Located], suite: Suite | None) -> Iterator[Fault]:
    for (place, record), (there, _) in _with_firsts(row, lambda record: slot(record, suite)):
        yield Fault(place, "seed", f"{record.seed} is repeated; it is also in {there}")
    for (place, record), (there, first) in _with_firsts(row, lambda record: record.dataset.id):
        # A version of a built-in file may have a setting that an equivalent one lacks.
        ours, theirs = record.config, first.config
        names = ours.keys() & theirs.keys() if record.algorithm.built_in else ours | theirs
        fields = [f"config.{name}" for name in sorted(names) if ours.get(name) != theirs.get(name)]
        if suite and suite.budget and record.status == first.status == "finished":
            costs = ["planned_updates", "flops", "flops_per_action"]
            fields += [name for name in costs if not _near(record, first, name)]
        elif not (suite and suite.budget) and record.planned_updates != first.planned_updates:
            fields.append("planned_updates")
        for field in fields:
            yield Fault(place, field, f"differs from that in {there}, for the same dataset")


def every_rung(row: Sequence[Located], suite: Suite) -> Iterator[Fault]:
    """So that nobody shows only the rungs at which a run happened to do well."""
    held = {slot(record, suite) for _, record in row}
    for place, record in row:
        for rung in suite.rungs:
            if rung < record.updates and (record.dataset.id, record.seed, rung) not in held:
                yield Fault(place, "updates", f"the run's record at rung {rung:,} is missing")


def one_benchmark(located: Sequence[Located]) -> Iterator[Fault]:
    """Where a suite pins no hash or environment, its records must at least agree."""
    for (place, record), (there, first) in _with_firsts(located, lambda r: (r.suite, r.dataset.id)):
        problem = f"differs from that in {there}, for the same dataset"
        if differences(record.benchmark, first.benchmark):
            moved = record.environment != first.environment
            yield Fault(place, "environment" if moved else "dataset.hash", problem)
        elif len({run.environment and run.environment.entry_point for run in (record, first)}) > 1:
            yield Fault(place, "environment.entry_point", problem)


def no_copies(located: Sequence[Located]) -> Iterator[Fault]:
    """Two entries that are one method give one result on a seed, though not in the same time."""

    def returns(record: Record) -> Hashable:
        return record.suite, record.dataset.id, record.evaluation and record.evaluation.returns

    earlier: dict[Hashable, list[Located]] = {}
    for place, record in (pair for pair in located if pair[1].evaluation):
        assert record.evaluation
        telling = len(set(record.evaluation.returns)) >= TELLING_RETURNS
        for there, other in earlier.setdefault(returns(record), []):
            timed_alike = _times(record) == _times(other)
            if record.seed != other.seed and (telling or timed_alike):
                yield Fault(place, "evaluation", f"is a copy of another seed's, in {there}")
                break
            if record.entry != other.entry and timed_alike:
                yield Fault(place, "evaluation", f"is a copy of another entry's, in {there}")
                break
        earlier[returns(record)].append((place, record))


def _times(record: Record) -> tuple:
    # Runs of a moment could take the same time by chance.
    return (record.seconds, record.seconds_per_action) if record.seconds > 5 else (id(record),)


def _near(record: Record, other: Record, field: str) -> bool:
    return math.isclose(getattr(record, field), getattr(other, field), rel_tol=SLACK)


def _with_firsts(
    located: Sequence[Located], key_of: Callable[[Record], Hashable]
) -> Iterator[tuple[Located, Located]]:
    """Each record that is not the first with its key, and that first one."""
    firsts: dict[Hashable, Located] = {}
    for pair in located:
        if (first := firsts.setdefault(key_of(pair[1]), pair)) is not pair:
            yield pair, first
