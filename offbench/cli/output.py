"""Printing tables. Cells are plain text, whatever a record or a file name holds."""

from __future__ import annotations

import math
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from offbench.reporting.table import Table

GAP = "  "


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are aligned left. Nothing is cut short to fit a terminal."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for index, block in enumerate(_blocks(widths, left)):
        print(end="\n" * bool(index))
        for line in lines:
            cells = (
                line[i].ljust(widths[i]) if i < left else line[i].rjust(widths[i]) for i in block
            )
            print(GAP.join(cells).rstrip())


def _blocks(widths: list[int], left: int) -> list[list[int]]:
    """Columns that pass a terminal's edge go on below, beside the first `left` again."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    names = [*range(len(widths))][:left]
    blocks = [[*names]]
    for column in range(left, len(widths)):
        needed = sum(widths[i] + len(GAP) for i in blocks[-1]) + widths[column]
        if needed > room and blocks[-1] != names:
            blocks.append([*names])
        blocks[-1].append(column)
    return blocks


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def print_tables(tables: Iterable[Table]) -> None:
    for table in tables:
        print(f"\n{printable(table.title)}\n")
        print_table(table.header, table.rows, table.keys)
        print("", *map(printable, table.notes), sep="\n")
