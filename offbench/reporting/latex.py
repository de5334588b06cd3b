"""A table for a paper. It is never shrunk: one that is too wide or too long is set in parts."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from offbench.reporting.site.methods import listed_methods
from offbench.reporting.table import CURVES, Figures, Table, one_line

# At \footnotesize, on the 345 by 550 points of LaTeX's plain article, the narrowest common page.
LINE_LETTERS, PAGE_LINES = 78, 52
CAPTION_LETTERS = 55  # as tall as one row, since a caption is set at full size
GAP_LETTERS, SMALL_LETTER, HEADER_LINES = 2, 0.8, 3


def tables_to_print(table: Table) -> Iterator[tuple[Table, list[list[str]]]]:
    """With the methods' own names. Each comes with the rows of `table` that it holds."""
    for part, rows in _by_length(table) if table.keys == 2 else [(table, table.rows)]:
        named = [[_method_name(name), *rest] for name, *rest in part.rows]
        yield _with_seeds_stated_once(replace(part, rows=named)), rows


def _method_name(row: str) -> str:
    entry, space, rest = row.partition(" ")
    method = listed_methods().get(entry)
    return method.short + space + rest if method else row


def _by_length(table: Table) -> Iterator[tuple[Table, list[list[str]]]]:
    """Ours beside published scores, in as few columns as fit a page."""
    at = table.header.index
    for length in dict.fromkeys(row[at("updates")] for row in table.rows):
        rows = [row for row in table.rows if row[at("updates")] == length]
        short = [
            [
                row[0],
                re.sub(r"^remade/|-v\d$", "", row[1]).replace("medium-", "m-"),
                *(row[at(name)] for name in ("ours", "published")),
                row[at("verdict")].replace(", as BC would", "*").replace("published ", ""),
                row[at("source")].partition(" ")[0],
            ]
            for row in rows
        ]
        cited = tuple(row[-1] for row in short)
        notes = [n for n in table.notes if n.startswith(cited) or not n.startswith(("[", CURVES))]
        notes.append("m is medium, and * marks a match that BC would pass too.")
        header = ["entry", "dataset", "ours", "published", "verdict", ""]
        yield Table(f"{table.title}, {length} updates", header, short, notes, table.suite, 2), rows


def to_latex(table: Table, in_pages: bool = True) -> str:
    """Needs the booktabs package."""
    caption_lines = len(" ".join([table.title, *table.notes])) // CAPTION_LETTERS + 1
    page_lines = PAGE_LINES if in_pages else sys.maxsize
    room = max(page_lines - caption_lines - HEADER_LINES, 1)
    bounds = _even_parts(len(table.rows), math.ceil(len(table.rows) / room))
    blocks = [
        (columns, table.rows[start:end])
        for columns in _column_groups(table)
        for start, end in bounds
    ]
    pages: list[list[str]] = [[]]
    used = caption_lines
    for columns, rows in blocks:
        if (used := used + len(rows) + HEADER_LINES) > page_lines and pages[-1]:
            used = 2 + len(rows) + HEADER_LINES
            pages.append([])
        pages[-1].append(_tabular(table, columns, rows))

    label = re.sub(r"[^a-z0-9]+", "-", table.title.lower()).strip("-")
    lines = [r"% \usepackage{booktabs}"]
    for number, tabulars in enumerate(pages, start=1):
        caption = (
            [f"{table.title}.", *table.notes] if number == 1 else [f"{table.title}, continued."]
        )
        lines += [
            r"\begin{table*}[tp]",
            rf"\caption{{{escape(' '.join(caption))}}}",
            rf"\label{{tab:{label}{f'-{number}' * (number > 1)}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\smallskip",
            "\n\\par\\medskip\n".join(tabulars),
            r"\end{table*}",
        ]
    return "\n".join([*lines, ""])


def _with_seeds_stated_once(table: Table) -> Table:
    counted = [cell for row in table.rows for cell in row if isinstance(cell, Figures)]
    counts = {cell.numbers["runs"] for cell in counted if cell.numbers.get("runs")}
    if len(counts) != 1:
        return table
    seeds = counts.pop()
    rows = [
        [Figures(c.replace(f" ({seeds})", "")) if isinstance(c, Figures) else c for c in row]
        for row in table.rows
    ]
    notes = [note.replace("seeds (n)", f"seeds (n = {seeds})") for note in table.notes]
    return replace(table, rows=rows, notes=notes)


def _column_groups(table: Table) -> list[list[int]]:
    """As few groups as fit the line, of about equal size, each led by the rows' names."""
    widths = [
        GAP_LETTERS + max(*map(len, _header_lines(name)), *(_width(r[index]) for r in table.rows))
        for index, name in enumerate(table.header)
    ]
    keys, rest = list(range(table.keys)), range(table.keys, len(widths))
    for count in range(1, len(rest) + 1):
        groups = [[*keys, *rest[start:end]] for start, end in _even_parts(len(rest), count)]
        if all(sum(widths[index] for index in group) <= LINE_LETTERS for group in groups):
            break
    return groups


def _even_parts(size: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(math.ceil(size * part / max(count, 1)) for part in range(count + 1)))


def _tabular(table: Table, columns: list[int], rows: Sequence[Sequence[str]]) -> str:
    def heading(index: int) -> str:
        side, lines = "lr"[index >= table.keys], map(escape, _header_lines(table.header[index]))
        stacked = r"\\".join(lines)
        return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"

    sides = "l" * table.keys + "r" * (len(columns) - table.keys)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
            r"\toprule",
            " & ".join(map(heading, columns)) + r" \\",
            r"\midrule",
            *(" & ".join(_cell(row[index]) for index in columns) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def _header_lines(name: str) -> list[str]:
    """On two lines, broken at the slash or space that is nearest its middle."""
    breaks = [found.end() for found in re.finditer("[/ ]", name)]
    at = min(breaks, key=lambda place: abs(2 * place - len(name)), default=0)
    return [name[:at].strip(), name[at:]] if at else [name]


def _split(cell: str) -> tuple[str, str]:
    """A figure, and its spread, which is set smaller."""
    value, _, spread = cell.partition(" ")
    has_spread = isinstance(cell, Figures) and spread.startswith(("±", "["))
    return (value, spread.replace("± ", "±")) if has_spread else (cell, "")


def _width(cell: str) -> float:
    value, spread = _split(cell)
    return len(value) + SMALL_LETTER * len(spread)


def _cell(cell: str) -> str:
    value, spread = map(escape, _split(cell))
    text = rf"{value}\,{{\scriptsize {spread}}}" if spread else value
    return re.sub(r"-(?=\d)", "$-$", text) if isinstance(cell, Figures) else text


_LATEX = str.maketrans(
    {
        **{letter: f"\\{letter}" for letter in "&%$#_{}"},
        **{letter: f"{{{letter}}}" for letter in "[]*"},  # or the \\ before them would read them
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "²": "$^2$",
    }
)


def escape(text: str) -> str:
    return one_line(text).translate(_LATEX)
