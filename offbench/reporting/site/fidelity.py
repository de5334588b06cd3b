"""What the site shows of a suite whose cells stand beside published scores."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from offbench.catalog import listing
from offbench.protocol.record import Record
from offbench.protocol.suite import Suite, load_suite, suite_names
from offbench.reporting import published
from offbench.reporting.fidelity import LEAST_TOLERANCE, Outcome, Report, compare_with_papers
from offbench.reporting.rungs import domain_of
from offbench.reporting.site import commands, names, notes
from offbench.reporting.site.plots import Axis, Line, Plot, score_range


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
    def sparkline(self) -> Plot | None:
        if not (curve := self.outcome.curve):
            return None
        steps, scores = zip(*curve, strict=True)
        theirs = self.outcome.published
        x = Axis("updates", 0, max(*steps, 1), 3, 107)
        y = Axis("score", *score_range([*scores, theirs or 0]), 33, 3)
        plot = Plot("Learning curve", 110, 36, x, y, level=None if theirs is None else y(theirs))
        plot.lines.append(Line("the mean over seeds", plot.path(steps, scores)))
        return plot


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

    @property
    def scatter(self) -> Plot:
        """Its one line is where ours equals theirs, in a band of the least tolerance."""
        pairs = [(cell.outcome.published, cell.outcome.mean) for cell in self.cells if cell.judged]
        low, high = score_range(score for pair in pairs for score in pair if score is not None)
        low, high, reach = low - 8, high + 8, LEAST_TOLERANCE
        x, y = Axis("published score", low, high, 44, 388), Axis("our score", low, high, 338, 10)
        plot = Plot("Ours against the published score", 400, 380, x, y)
        edges = [low, low, high - reach, high, high, low + reach]
        band = plot.path(edges, [low, low + reach, high, high, high - reach, low])
        plot.lines.append(Line("equal scores", plot.path([low, high], [low, high]), band))
        return plot


def fidelity_page(name: str, suite: Suite, records: Iterable[Record]) -> FidelityPage:
    report = compare_with_papers(records, suite)
    methods = {cell.entry: cell.algorithm for cell in suite.cells if cell.algorithm}
    cells = [
        Cell(name, suite, each, methods.get(each.entry, each.entry)) for each in report.outcomes
    ]
    return FidelityPage(name, report, cells)


def is_shipped(suite: Suite) -> bool:
    return suite.name in suite_names() and load_suite(suite.name) == suite
