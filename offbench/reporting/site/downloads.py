"""A page's tables as files, and in pieces, from which its script leaves out the rows it hides."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Any

from offbench.reporting.export import export, to_csv_lines
from offbench.reporting.latex import tables_to_print, to_latex
from offbench.reporting.table import Table

Tags = dict[str, str] | None  # what the page's filters look at; None for a row that always stays
Tagger = Callable[[Table, Sequence[str]], Tags]


def files(tables: Sequence[Table], tags_of: Tagger) -> Iterator[tuple[str, str]]:
    """Each with its suffix."""
    yield "csv", export(tables, "csv")
    yield "json", (described := export(tables, "json"))
    yield "tex", export(tables, "latex")
    parts = {
        "csv": [(row and tags_of(*row), line) for row, line in to_csv_lines(tables)],
        "tex": list(_latex_lines(tables, tags_of, in_pages=True)),
        "short tex": list(_latex_lines(tables, tags_of, in_pages=False)),
        "json": [
            (each, [tags_of(table, row) for row in table.rows])
            for each, table in zip(json.loads(described), tables, strict=True)
        ],
    }
    yield "js", script(parts)


def script(parts: dict[str, Any]) -> str:
    """Not a file to fetch, which a page that is opened from a disk may not do."""
    return f"window.downloadParts = {json.dumps(parts)};\n"


def _latex_lines(
    tables: Sequence[Table], tags_of: Tagger, in_pages: bool
) -> Iterator[tuple[Tags, str]]:
    for table in tables:
        for printed, rows in tables_to_print(table):
            tags, inside = cycle(tags_of(table, row) for row in rows), False
            for line in to_latex(printed, in_pages).splitlines(keepends=True):
                inside &= not line.startswith(r"\bottomrule")
                yield next(tags) if inside else None, line
                inside |= line.startswith(r"\midrule")
