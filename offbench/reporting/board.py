"""Records as boards: one for each suite, entries by datasets, with the complete rows ranked.

Only runs of the same code and settings, on the same data and environment, are ever averaged.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import numpy as np

from offbench.protocol.record import Record, SuiteStamp
from offbench.protocol.suite import Suite
from offbench.reporting.statistics import AGGREGATES, Estimate, estimate, improvement

RANKED_BY = "IQM"
ONLINE = "Fine-tuned online"  # a board of its own, and no suite can have this name


@dataclass(frozen=True)
class Column:
    name: str
    dataset: str
    scored: bool  # or else its results are raw returns, and no aggregate includes it
    data_result: float


@dataclass(frozen=True)
class Cell:
    runs: list[Record]  # one for each seed, in order

    @cached_property
    def results(self) -> list[float]:
        return [result for run in self.runs if (result := run.result) is not None]

    @property
    def mean(self) -> float | None:
        return fmean(self.results) if self.results else None

    @property
    def std(self) -> float | None:
        return float(np.std(self.results, ddof=1)) if len(self.results) > 1 else None

    @property
    def diverged(self) -> int:
        return sum(run.status == "diverged" for run in self.runs)


@dataclass
class Row:
    name: str
    cells: list[Cell]
    scores: np.ndarray | None  # (seeds, scored datasets), if every dataset has the same seeds
    unranked: str | None  # why
    rank: int | None = None
    overlaps: list[int] = field(default_factory=list)  # the ranks whose intervals meet its own

    @property
    def runs(self) -> list[Record]:
        return [run for cell in self.cells for run in cell.runs]

    @cached_property
    def aggregates(self) -> dict[str, Estimate]:
        if self.scores is None:
            return {}
        return {name: estimate(statistic, self.scores) for name, statistic in AGGREGATES.items()}


@dataclass(frozen=True)
class Board:
    name: str | None  # None for runs outside any suite
    suite: Suite | None  # None where it is not known
    columns: list[Column]
    rows: list[Row]

    @property
    def title(self) -> str:
        if self.name and self.name.startswith(ONLINE):
            return self.name
        return f"Suite {self.name}" if self.name else "Single runs"

    @property
    def ranked(self) -> list[Row]:
        return [row for row in self.rows if row.rank]

    @property
    def data_scores(self) -> np.ndarray:
        return np.array([[column.data_result for column in self.columns if column.scored]])

    def chances(self, row: Row, against: str | None) -> dict[str, Estimate]:
        """The probability that `row` improves on the row named `against`, if both are complete."""
        rival = next((other.scores for other in self.rows if other.name == against), None)
        if rival is None or row.scores is None or row.name == against:
            return {}
        return {f"P(beats {against})": estimate(improvement, row.scores, rival)}


def make_boards(
    records: Iterable[Record],
    suites: Mapping[SuiteStamp, Suite] | None = None,
    baselines: Sequence[Record] = (),
) -> list[Board]:
    """Beside `baselines`, the rows of `records` are marked as the reader's own."""
    shipped = {_fingerprint(record) for record in baselines}
    own = [record for record in records if _fingerprint(record) not in shipped]
    marked = {id(record) for record in own} if baselines else set()
    by_suite = _group([*baselines, *own], _board_name, _suite_hash)
    return [
        _board(name or None, (suites or {}).get(stamp) if stamp else None, members, marked)
        for name, members in by_suite.items()
        for stamp in [members[0].suite]
    ]


def _board(name: str | None, suite: Suite | None, records: list[Record], own: set[int]) -> Board:
    def position(members: list[Record]) -> int:
        listed = suite.datasets if suite else ()
        return next((i for i, d in enumerate(listed) if d.is_called(members[0].dataset.id)), 0)

    def row_name(record: Record) -> str:
        other_seeds = suite is not None and record.seed not in suite.seeds
        return record.entry + " (yours)" * (id(record) in own) + " (other seeds)" * other_seeds

    groups = _group(records, _column_name, lambda record: record.benchmark)
    ordered = sorted(groups.items(), key=lambda item: position(item[1]))
    columns = [_column(label, members[0]) for label, members in ordered]
    column_of = {id(r): index for index, (_, members) in enumerate(ordered) for r in members}

    rows = []
    for label, members in _group(records, row_name, lambda record: record.method).items():
        by_seed: list[dict[int, Record]] = [{} for _ in columns]
        for record in members:
            by_seed[column_of[id(record)]][record.seed] = record  # a copy is not a new seed
        cells = [Cell([runs[seed] for seed in sorted(runs)]) for runs in by_seed]
        rows.append(_row(label, cells, columns, suite))
    return Board(name, suite, columns, _ranked(rows))


def _row(name: str, cells: list[Cell], columns: list[Column], suite: Suite | None) -> Row:
    seeds = {tuple(run.seed for run in cell.runs) for cell in cells}
    datasets = len(suite.datasets) if suite else len({column.dataset for column in columns})
    scored = [cell for cell, column in zip(cells, columns, strict=True) if column.scored]
    if len({column.dataset for column in columns}) < len(columns):
        return Row(name, cells, None, "one dataset's name stands for two benchmarks")
    if len(seeds) > 1 or len(columns) != datasets:
        return Row(name, cells, None, "runs are missing")
    if not scored or any(len(cell.results) < len(cell.runs) for cell in scored):
        return Row(name, cells, None, "it has no scores")
    scores = np.array([cell.results for cell in scored]).T
    if suite and seeds != {tuple(sorted(suite.seeds))}:
        return Row(name, cells, scores, "its seeds are not the suite's")
    return Row(name, cells, scores, None)


def _ranked(rows: list[Row]) -> list[Row]:
    ranked = [row for row in rows if not row.unranked]
    ranked.sort(key=lambda row: -row.aggregates[RANKED_BY].value)
    values = [row.aggregates[RANKED_BY].value for row in ranked]
    ranks = [values.index(value) + 1 for value in values]  # equal rows share one
    intervals = [row.aggregates[RANKED_BY].interval for row in ranked]
    for row, rank, ours in zip(ranked, ranks, intervals, strict=True):
        row.rank = rank
        row.overlaps = [
            other_rank
            for other, other_rank, theirs in zip(ranked, ranks, intervals, strict=True)
            if other is not row and ours and theirs
            if ours[0] <= theirs[1] and theirs[0] <= ours[1]
        ]
    return ranked + [row for row in rows if row.unranked]


def _group(
    records: Iterable[Record], name_of: Callable[[Record], str], key_of: Callable[[Record], str]
) -> dict[str, list[Record]]:
    """Groups by name and key. Names that several keys share are numbered."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        groups.setdefault((name_of(record), key_of(record)), []).append(record)
    shared, seen = Counter(name for name, _ in groups), Counter[str]()
    labelled = {}
    for (name, _), members in sorted(groups.items(), key=lambda item: item[0][0]):
        seen[name] += 1
        labelled[f"{name} #{seen[name]}" if shared[name] > 1 else name] = members
    return labelled


def _board_name(record: Record) -> str:
    return ONLINE if record.online else record.suite.name if record.suite else ""


def _suite_hash(record: Record) -> str:
    return record.suite.hash if record.suite else ""


def _fingerprint(record: Record) -> Hashable:
    return (
        record.suite,
        record.entry,
        record.dataset,
        record.seed,
        record.evaluation,
        record.seconds,
    )


def _column_name(record: Record) -> str:
    name = record.dataset.id.removeprefix("offbench/")
    return name if record.environment and record.environment.references else f"{name} (raw return)"


def _column(name: str, record: Record) -> Column:
    references = record.environment and record.environment.references
    mean = record.dataset.mean_return
    return Column(
        name, record.dataset.id, bool(references), references.score(mean) if references else mean
    )
