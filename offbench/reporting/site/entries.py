"""An entry's page: its method, its source and its rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from offbench.protocol.record import SOURCE_COPY, Record
from offbench.protocol.results import Place
from offbench.protocol.suite import named_entries
from offbench.reporting.board import Board, Row
from offbench.reporting.evidence import evidence_for
from offbench.reporting.site import methods
from offbench.reporting.site.fidelity import FidelityPage
from offbench.support import resources
from offbench.support.files import source_hash


@dataclass
class EntryPage:
    name: str
    algorithm: str | None  # a built-in algorithm's name
    source: bytes  # empty if it was not submitted
    settings: dict[str, Any]  # of a built-in entry
    rows: list[tuple[Board, Row]] = field(default_factory=list)

    @cached_property
    def method(self) -> methods.Method:
        return methods.describe(self.name, self.algorithm, self.source)

    @property
    def paragraphs(self) -> list[tuple[str, list[str]]]:
        return methods.paragraphs(self.source)

    @property
    def summary(self) -> str:
        """The docstring's first paragraph, less the name that it starts with."""
        text = self.paragraphs[0][0] if self.paragraphs else ""
        name, _, idea = text.partition(": ")
        return idea[0].upper() + idea[1:] if idea and len(name) <= methods.LONGEST_NAME else text

    @property
    def evidence(self) -> str | None:
        return evidence_for(self.name) if self.algorithm else None

    @property
    def listing(self) -> Markup:
        return _highlighted(self.source)

    def label(self, row: Row) -> str:
        """The method's short name, and whatever tells this row from the entry's others."""
        return self.method.short + row.name.removeprefix(self.name)

    def words(self, *others: str) -> str:
        """What a search looks in."""
        return " ".join([self.method.short, self.method.full, *others])

    @property
    def all_words(self) -> str:
        datasets = (run.dataset.id for _, row in self.rows for run in row.runs)
        return self.words(self.name, *dict.fromkeys(datasets))

    def words_of(self, row: Row) -> str:
        return self.words(row.name, *dict.fromkeys(run.dataset.id for run in row.runs))

    def ran_this_source(self, row: Row) -> bool:
        return row.runs[0].algorithm.source_hash == source_hash(self.source)


def entry_pages(
    located: Sequence[tuple[Place, Record]],
    boards: Sequence[Board],
    fidelity: Sequence[FidelityPage],
) -> dict[str, EntryPage]:
    pages = {
        name: EntryPage(name, entry.algorithm, _shipped(entry.algorithm), entry.settings)
        for name, entry in named_entries().items()
    }
    cells = [cell for page in fidelity for cell in page.cells]
    shown = {run.entry for board in boards for row in board.rows for run in row.runs}
    shown |= {cell.method for cell in cells}
    for place, record in located:
        if record.entry in shown and record.entry not in pages:
            built_in = record.algorithm.name if record.algorithm.built_in else None
            source = _shipped(built_in) if built_in else _submitted(place, record)
            pages[record.entry] = EntryPage(record.entry, built_in, source, {})
    for cell in cells:
        pages.setdefault(cell.method, EntryPage(cell.method, None, b"", {}))
    for board in boards:
        for row in board.rows:
            pages[row.runs[0].entry].rows.append((board, row))
    return dict(sorted(pages.items(), key=lambda item: item[1].method.short.casefold()))


def published_words(entries: Mapping[str, EntryPage], algorithm: str, *datasets: str) -> str:
    ours = (page.method.full for page in entries.values() if page.method.short == algorithm)
    return " ".join([algorithm, *ours, *datasets])


def config_table(board: Board, row: Row) -> list[tuple[str, list[tuple[str, str]]]]:
    """Each setting's values, and the datasets that have each where they are not all alike."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for column, cell in zip(board.columns, row.cells, strict=True):
        for name, value in cell.runs[0].config.items() if cell.runs else ():
            found[name][str(value)].append(column.name)
    return [
        (name, [(value, ", ".join(where) * (len(values) > 1)) for value, where in values.items()])
        for name, values in found.items()
    ]


def _shipped(name: str) -> bytes:
    known = name in resources.algorithm_names()
    return (resources.ALGORITHMS / f"{name}.py").read_bytes() if known else b""


def _submitted(place: Place, record: Record) -> bytes:
    path = place.path.with_suffix(".py") if place.line else place.path.with_name(SOURCE_COPY)
    source = path.read_bytes() if path.is_file() else b""
    return source if source_hash(source) == record.algorithm.source_hash else b""


@cache
def _highlighted(source: bytes) -> Markup:
    text = source.decode(errors="replace")
    return Markup(highlight(text, PythonLexer(), HtmlFormatter(nowrap=True)))
