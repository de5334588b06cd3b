"""A board: entries by datasets, with the complete rows ranked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean

import numpy as np

from offbench.protocol.record import Record
from offbench.protocol.suite import Suite
from offbench.reporting import rungs
from offbench.reporting.statistics import (
    AGGREGATES,
    Comparison,
    Estimate,
    Method,
    compare,
    estimate,
    improvement,
    optimality_gap,
)

RANKED_BY = "IQM"
_PRESETS = {"small": "Small networks", "paper": "The papers' hyperparameters"}
YOURS, ELSEWHERE = " (yours)", " (trained elsewhere)"
ONLINE = "Fine-tuned online"  # a board of its own, and no suite can have this name


@dataclass(frozen=True)
class Column:
    name: str
    dataset: str
    scored: bool  # or else its results are raw returns
    data_result: float | None  # None where the data's returns are on another scale
    reward: str | None = None  # where a dataset has a column for each of several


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
    def cost(self) -> float | None:
        """An episode's, on average, where the environment has costs."""
        costs = [fmean(e.costs) for run in self.runs if (e := run.evaluation) and e.costs]
        return fmean(costs) if costs else None

    @property
    def diverged(self) -> int:
        return sum(run.status == "diverged" for run in self.runs)

    @property
    def warned(self) -> int:
        return sum(bool(run.warnings) for run in self.runs)


@dataclass(eq=False)
class Row:
    name: str
    cells: list[Cell]
    scores: np.ndarray | None  # (seeds, counted datasets), if every dataset has the same seeds
    unranked: str | None  # why
    aggregates: dict[str, Estimate] = field(default_factory=dict)
    rank: int | None = None
    ties: list[int] = field(default_factory=list)  # the ranks that the test cannot tell from it
    # Where rows share a rank and it is tied with only some of them, their names.
    ties_by_name: dict[int, list[str]] = field(default_factory=dict)

    @property
    def runs(self) -> list[Record]:
        return [run for cell in self.cells for run in cell.runs]

    @property
    def seeds(self) -> int:
        """How many its aggregates rest on."""
        return 0 if self.scores is None else len(self.scores)

    @property
    def names(self) -> set[str]:
        """What a user may call it."""
        return {self.name, self.runs[0].entry}


@dataclass(frozen=True)
class Board:
    name: str | None  # None for runs outside any suite
    suite: Suite | None  # None where it is not known
    columns: list[Column]
    rows: list[Row]
    intervals: Method = "t"
    notes: tuple[str, ...] = ()
    has_baselines: bool = False
    # A suite with rungs has a board for each of them, in each of its domains.
    rung: int | None = None
    domain: str | None = None
    judged: tuple[Record, ...] = ()  # for a suite of cells, the runs of the suite that it judges

    @property
    def title(self) -> str:
        if self.name and self.name.startswith(ONLINE):
            return self.name
        return f"Suite {self.label}" if self.name else "Single runs"

    @property
    def label(self) -> str | None:
        return label_of(str(self.name), self.domain, self.rung) if self.name else None

    @property
    def scale(self) -> str:
        """How much training stands behind a score."""
        if not (suite := self.suite):
            return ""
        length = "their full length"
        planned = (run.planned_updates for row in self.rows for run in row.runs)
        if self.rung and self.rung < max(planned, default=0):
            length = f"the first {self.rung:,} updates of their full length"
        if budget := suite.budget:
            length = f"at most {budget.updates:,} updates"
            length += f" and {budget.flops / 1e12:g} TFLOP" if budget.flops else ""
        return f"{_PRESETS.get(suite.preset, f'The {suite.preset} preset')}, trained for {length}."

    @property
    def ranked(self) -> list[Row]:
        return [row for row in self.rows if row.rank]

    @property
    def by_return(self) -> bool:
        """With no reference returns at all, rows are ranked by their raw returns."""
        return not any(column.scored for column in self.columns)

    @property
    def success_note(self) -> str | None:
        """What a score is, where it is not a normalised return."""
        tasks = [run.environment for row in self.rows for run in row.runs]
        by_success = tasks and all(task and task.scored_by_success for task in tasks)
        return "A score is the percentage of episodes that succeed." if by_success else None

    @property
    def counted(self) -> list[Column]:
        """The columns of each row's `scores`."""
        return [column for column in self.columns if column.scored or self.by_return]

    @property
    def datasets_due(self) -> int:
        if not self.suite:
            return len(self.columns)
        listed = rungs.domains(self.suite)[self.domain] if self.domain else self.suite.datasets
        return sum(len(dataset.rewards) or 1 for dataset in listed)

    def is_baseline(self, row: Row) -> bool:
        return self.has_baselines and YOURS not in row.name and ELSEWHERE not in row.name

    def compare(self, ours: Row, theirs: Row) -> Comparison:
        """Whether one complete row is better than another. Every verdict comes from here."""
        assert ours.scores is not None and theirs.scores is not None
        return compare(ours.scores, theirs.scores, self.intervals)

    def chance(self, ours: Row, theirs: Row) -> Estimate:
        """The probability of improvement of one complete row over another."""
        assert ours.scores is not None and theirs.scores is not None
        return estimate(improvement, ours.scores, theirs.scores, method=self.intervals)

    def with_rows(self, rows: Sequence[Row]) -> Board:
        return with_ranks(self, [(row.name, row.cells) for row in rows], self.datasets_due)

    def only(self, columns: Sequence[Column]) -> Board:
        """The board on some of its datasets, such as one domain's, ranked again."""
        kept = [self.columns.index(column) for column in columns]
        rows = [(row.name, [row.cells[index] for index in kept]) for row in self.rows]
        begun = [(name, cells) for name, cells in rows if any(cell.runs for cell in cells)]
        return with_ranks(replace(self, columns=list(columns)), begun, len(kept))


def label_of(name: str, domain: str | None, rung: int | None) -> str:
    return f"{name}, {domain}, at {rung:,} updates" if rung else name


def with_ranks(board: Board, named: list[tuple[str, list[Cell]]], datasets: int) -> Board:
    rows = [_row(board, name, cells, datasets) for name, cells in named]
    ranked = [row for row in rows if not row.unranked]
    ranked.sort(key=lambda row: -row.aggregates[RANKED_BY].value)
    values = [row.aggregates[RANKED_BY].value for row in ranked]
    ranks = [values.index(value) + 1 for value in values]  # equal rows share one
    for row, rank in zip(ranked, ranks, strict=True):
        row.rank = rank
    tied: dict[Row, list[Row]] = {row: [] for row in ranked}
    for first, second in combinations(ranked, 2):
        if board.compare(first, second).verdict == "unclear":
            tied[first].append(second)
            tied[second].append(first)
    for row, others in tied.items():
        row.ties = [other.rank or 0 for other in others]
        for rank, count in Counter(row.ties).items():
            if count < ranks.count(rank) - (rank == row.rank):
                row.ties_by_name[rank] = [other.name for other in others if other.rank == rank]
    return replace(board, rows=ranked + [row for row in rows if row.unranked])


def _row(board: Board, name: str, cells: list[Cell], datasets: int) -> Row:
    whole = _with_shared_seeds(cells) if board.rung else cells
    seeds = {tuple(run.seed for run in cell.runs) for cell in whole}
    counted = [whole[board.columns.index(column)] for column in board.counted]
    if len({(column.dataset, column.reward) for column in board.columns}) < len(cells):
        return Row(name, cells, None, "one dataset's name stands for two benchmarks")
    if len(seeds) > 1 or () in seeds or len(cells) != datasets:
        return Row(name, cells, None, "runs are missing")
    if any(len(cell.results) < len(cell.runs) for cell in counted):
        return Row(name, cells, None, "a run has no return, as it diverged or had no environment")
    scores = np.array([cell.results for cell in counted]).T
    aggregates = {
        measure: estimate(statistic, scores, method=board.intervals)
        for measure, statistic in AGGREGATES.items()
        if not (board.by_return and statistic is optimality_gap)
    }
    tasks = [run.environment for cell in counted for run in cell.runs]
    if all(task and task.scored_by_success for task in tasks):
        aggregates = {measure: _as_percentage(found) for measure, found in aggregates.items()}
    due = seeds_due(board.suite, cells[0].runs[0])
    (held,) = map(set, seeds)
    its_seeds = held <= set(due) if board.rung else held == set(due)
    why = None if its_seeds or not due else "its seeds are not the suite's"
    if board.suite and board.suite.cells:
        why = "the cells of its suite differ in length"
    return Row(name, cells, scores, why, aggregates)


def _as_percentage(found: Estimate) -> Estimate:
    if found.interval is None:
        return found
    return replace(found, interval=(max(found.interval[0], 0), min(found.interval[1], 100)))


def _with_shared_seeds(cells: list[Cell]) -> list[Cell]:
    """A seed counts towards a rank once it has been run on every dataset."""
    shared = set.intersection(*({run.seed for run in cell.runs} for cell in cells))
    return [Cell([run for run in cell.runs if run.seed in shared]) for cell in cells]


def seeds_due(suite: Suite | None, record: Record) -> tuple[int, ...]:
    """A baseline that is borrowed from another suite keeps its own."""
    return suite.seeds if suite and record.suite and record.suite.name == suite.name else ()
