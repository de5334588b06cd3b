"""Tables as Markdown, CSV and JSON. Each holds what is shown, and a record's text stays text."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from offbench.reporting.board import Board
from offbench.reporting.latex import tables_to_print, to_latex
from offbench.reporting.table import MISSING, Figures, Table, one_line


def export(tables: Sequence[Table], form: str) -> str:
    """`form` is markdown, latex, csv or json."""
    if form in ("csv", "json"):
        return to_csv(tables) if form == "csv" else to_json(tables)
    if form == "latex":
        return "\n".join(to_latex(part) for table in tables for part, _ in tables_to_print(table))
    return "\n".join(map(to_markdown, tables))


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(_markdown, cells))} |"

    rule = "|---" * table.keys + "|--:" * (len(table.header) - table.keys) + "|"
    body = [line(table.header), rule, *map(line, table.rows)]
    notes = map(_markdown, table.notes)
    return "\n".join([f"## {_markdown(table.title)}", "", *body, "", *notes, ""])


def to_json(tables: Iterable[Table]) -> str:
    described = [
        {"title": table.title, "suite": table.suite, "notes": table.notes, "rows": _fields(table)}
        for table in tables
    ]
    return json.dumps(described, indent=2) + "\n"


def to_csv(tables: Sequence[Table]) -> str:
    return "".join(line for _, line in to_csv_lines(tables))


def to_csv_lines(tables: Sequence[Table]) -> Iterator[tuple[tuple[Table, list[str]] | None, str]]:
    """Each with the row that it is of. A board's results and its ranking are side by side."""
    lines: dict[tuple, dict[str, Any]] = {}
    origins = {}
    header = dict.fromkeys(["suite"])
    for table in tables:
        for row, fields in zip(table.rows, _fields(table), strict=True):
            key = table.suite, *row[: table.keys], fields.get("updates")
            lines.setdefault(key, {"suite": table.suite}).update(fields)
            origins[key] = table, row
            header |= dict.fromkeys(fields)
    yield None, _csv([header])
    for key, line in lines.items():
        yield origins[key], _csv([map(line.get, header)])


def _fields(table: Table) -> list[dict[str, Any]]:
    """With numbers as numbers: "IQM" gains the fields "IQM low" and "IQM high"."""
    rows: list[dict[str, Any]] = [{} for _ in table.rows]
    for index, column in enumerate(table.header):
        cells = [_parts(row[index]) for row in table.rows]
        used = (part for cell in cells for part, value in cell.items() if value is not None)
        for part in dict.fromkeys(["value", *used]):
            for fields, cell in zip(rows, cells, strict=True):
                fields[column if part == "value" else f"{column} {part}"] = cell.get(part)
    return rows


def _parts(cell: str) -> dict[str, Any]:
    if isinstance(cell, Figures):
        return {part: value and round(value, 4) for part, value in cell.numbers.items()}
    return {"value": None if cell == MISSING else getattr(cell, "source", cell)}


def to_long_csv(boards: Iterable[Board], against: str | None = None) -> str:
    """One line for each cell and each aggregate, with numbers as numbers."""
    lines: list[list[Any]] = [
        ["suite", "entry", "rank", "measure", "value", "std", "low", "high", "runs", "diverged"]
    ]
    for board in boards:
        for row in board.rows:
            who, diverged = [board.label, row.name, row.rank], sum(c.diverged for c in row.cells)
            chances = {
                f"P(beats {against})": board.chance(row, rival)
                for rival in board.rows
                if rival.name == against != row.name and rival.aggregates and row.aggregates
            }
            for name, found in (row.aggregates | chances).items():
                ends = found.interval or (None, None)
                lines.append([*who, name, found.value, None, *ends, len(row.runs), diverged])
            for column, cell in zip(board.columns, row.cells, strict=True):
                if cell.runs:
                    counts = len(cell.runs), cell.diverged
                    lines.append([*who, column.name, cell.mean, cell.std, None, None, *counts])
    return _csv(lines)


def _csv(lines: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, str):
        text = " ".join(value.split())
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
    return round(value, 4) if isinstance(value, float) else value


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))", r"\\\1", one_line(text))
