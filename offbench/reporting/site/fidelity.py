"""What the site shows of a suite whose cells stand beside published scores."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from offbench.catalog import listing
from offbench.protocol.record import Record
from offbench.protocol.suite import Suite, load_suite, suite_names
from offbench.reporting import fidelity_plot, published
from offbench.reporting.charts import Chart
from offbench.reporting.fidelity import Outcome, Report, compare_with_papers
from offbench.reporting.rungs import domain_of
from offbench.reporting.site import commands, names, notes, plots


@dataclass(frozen=True)
class Cell:
    board: str
    suite: Suite
    outcome: Outcome
    method: str  # whose page shows it: `iql`, for a longer run that has a name of its own

    @property
    def anchor(self) -> str:
        board, found = self.board, self.outcome
        if found.on_a_rung:  # its runs are shown with that board's row
            board = names.board_key(str(self.suite.judges), domain_of(found.dataset), found.updates)
        return names.cell_anchor(board, found.entry, found.dataset)

    @property
    def link(self) -> str:
        return f"{names.file_name('algorithm', self.method)}#{self.anchor}"

    @property
    def records_file(self) -> str:
        return names.records_file(self.board, self.outcome.entry)

    @property
    def missed(self) -> bool:
        return self.outcome.verdict in ("above", "below")

    @property
    def judged(self) -> bool:
        return self.missed or self.outcome.verdict == "matches"

    @property
    def source(self) -> published.Source:
        return published.cited(self.outcome.source)

    @property
    def note(self) -> str:
        return notes.on_cell(self.outcome.runs)

    @property
    def command(self) -> str:
        """Not `reproduce`, which needs a record, and remade data differs between processors."""
        if not is_shipped(self.suite):
            return commands.reproduce(self.outcome.runs, self.records_file)
        words = ["offbench", "benchmark", self.suite.name, "--algorithms", self.outcome.entry]
        return shlex.join([*words, "--datasets", self.outcome.dataset])

    @property
    def needs(self) -> str:
        """What must be set up before the command can run."""
        return "gym-pusht" if self.outcome.dataset == listing.PUSHT else ""

    @property
    def sparkline(self) -> Chart | None:
        curve = tuple(self.outcome.curve)
        return plots.sparkline(curve, self.outcome.published) if curve else None


@dataclass(frozen=True)
class FidelityPage:
    name: str
    report: Report
    cells: list[Cell]

    def file(self, kind: str = "suite", suffix: str = "html") -> str:
        return names.file_name(kind, self.name, suffix)

    @property
    def by_method(self) -> dict[str, list[Cell]]:
        found = defaultdict(list)
        for cell in self.cells:
            found[cell.method].append(cell)
        return dict(found)

    @property
    def reruns(self) -> Counter[str]:
        """How many of the scores that ours were judged by are others' reruns, by source."""
        sources = (cell.source for cell in self.cells if cell.judged)
        return Counter(source.label for source in sources if source.kind == "rerun")

    def caveats_of(self, method: str) -> list[str]:
        outcomes = [cell.outcome for cell in self.by_method[method]]
        return Report(self.report.suite, outcomes).caveats

    @property
    def records(self) -> dict[str, list[Record]]:
        """By the file that holds them."""
        found: dict[str, list[Record]] = defaultdict(list)
        for cell in (
            cell for cell in self.cells if cell.outcome.runs and not cell.outcome.on_a_rung
        ):
            found[cell.records_file] += cell.outcome.runs
        return dict(found)

    @cached_property
    def scatter(self) -> Chart:
        links = {id(cell.outcome): cell.link for cell in self.cells}
        return fidelity_plot.scatter(self.report, lambda outcome: links[id(outcome)])


def fidelity_page(name: str, suite: Suite, records: Iterable[Record]) -> FidelityPage:
    report = compare_with_papers(records, suite)
    methods = {cell.entry: cell.algorithm for cell in suite.cells if cell.algorithm}
    cells = [
        Cell(name, suite, each, methods.get(each.entry, each.entry)) for each in report.outcomes
    ]
    return FidelityPage(name, report, cells)


def is_shipped(suite: Suite) -> bool:
    return suite.name in suite_names() and load_suite(suite.name) == suite
