"""What an entry's page says of its algorithm. Source files are parsed, and never run."""

from __future__ import annotations

import ast
import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from offbench import resources
from offbench.files import source_hash
from offbench.protocol.record import SOURCE_COPY, Record
from offbench.protocol.results import Place, baselines
from offbench.protocol.suite import named_entries
from offbench.reporting.board import Board, Row

NOTES_FILE = resources.LEADERBOARD / "notes.toml"


@dataclass
class EntryPage:
    name: str
    source: bytes  # empty if it was not submitted
    built_in: bool
    settings: dict[str, Any]
    rows: list[tuple[Board, Row]] = field(default_factory=list)

    @property
    def paragraphs(self) -> list[tuple[str, list[str]]]:
        """The docstring's, each with the items of its list."""
        blocks = (re.split(r"\n- ", block) for block in _docstring(self.source).split("\n\n"))
        return [(text, items) for text, *items in blocks if text]

    @property
    def summary(self) -> str:
        return self.paragraphs[0][0] if self.paragraphs else ""

    @property
    def listing(self) -> Markup:
        return _highlighted(self.source)

    def note(self, board: Board, row: Row) -> str:
        """What was learned of a shipped row. Other runs of the same entry do not get it."""
        found = _notes().get(str(board.name), {}).get(self.name)
        return found if found and row.runs[0] in _shipped_runs() else ""

    def ran_this_source(self, row: Row) -> bool:
        return row.runs[0].algorithm.source_hash == source_hash(self.source)


def entry_pages(
    located: Sequence[tuple[Place, Record]], boards: Sequence[Board]
) -> list[EntryPage]:
    pages = {
        name: EntryPage(name, _shipped(entry.algorithm), True, entry.settings)
        for name, entry in named_entries().items()
    }
    for place, record in located:
        if record.entry not in pages:
            built_in = record.algorithm.built_in
            source = _shipped(record.algorithm.name) if built_in else _submitted(place, record)
            pages[record.entry] = EntryPage(record.entry, source, False, record.settings)
    for board in boards:
        for row in board.rows:
            pages[row.runs[0].entry].rows.append((board, row))
    return sorted(pages.values(), key=lambda page: page.name)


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
def _notes() -> dict[str, dict[str, str]]:
    return tomllib.loads(NOTES_FILE.read_text(encoding="utf-8"))


@cache
def _shipped_runs() -> list[Record]:
    return baselines()


@cache
def _docstring(source: bytes) -> str:
    try:
        return ast.get_docstring(ast.parse(source)) or ""
    except (SyntaxError, ValueError):
        return ""


@cache
def _highlighted(source: bytes) -> Markup:
    text = source.decode(errors="replace")
    return Markup(highlight(text, PythonLexer(), HtmlFormatter(nowrap=True)))
