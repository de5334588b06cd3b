"""CSV and its kin, as people really save them. Every cell stays text."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from offbench.data.limits import require_memory
from offbench.logs.containers.table import Sheet
from offbench.logs.containers.text import read_text
from offbench.logs.fields import fold
from offbench.support.errors import OffbenchError, reading
from offbench.support.words import count_of

_DELIMITERS = (",", ";", "\t", "|", " ")
_HEADER_WITHIN = 100
_SPACES = " \t\xa0\x1a"
_TOTAL = (
    r"(?i)(.*\s)?(totals?|totaa?le?|subtotal|sum|summe|gesamt|average|mean|итого|合计|合計)\s*:?"
)


def read_delimited(path: Path, encoding: str | None, is_name: Callable[[str], bool]) -> Sheet:
    """`is_name` knows the columns' usual names, which tell the header from a title above it."""
    require_memory(path.name, 4 * path.stat().st_size)
    text, notes = read_text(path, encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    opening = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    with reading(path, pa.ArrowException, csv.Error):
        delimiter, above, header = _find_header(path.name, opening, is_name)
        body = text[sum(len(line) + 1 for line in opening[: above + 1]) :].encode()
        del text
        cells, odd = _parse(body, delimiter, len(header))
        lines = above + 2 + np.arange(len(cells))
        if b'"' in body:
            lines += _lines_inside_quotes(path.name, cells, odd, delimiter, lines)
        comment = _fill_in(path.name, cells, odd, delimiter, lines)
    skipped = Counter({"header": 1, "above the header": above})
    kept = np.ones(len(cells), bool)
    for kind, rows in {"comment": comment, **_without_data(cells, header)}.items():
        skipped[kind], kept = int((rows & kept).sum()), kept & ~rows
    if len(totals := _totals(cells[kept])):
        skipped["of totals, left out"], kept[totals] = len(totals), False
        notes.append(f"Line {lines[totals[0]]} holds totals, not a step, and was left out.")
    cells = cells[kept].reset_index(drop=True).set_axis(header, axis=1)
    return Sheet(path.name, cells, lines[kept], delimiter, skipped, notes)


def _parse(body: bytes, delimiter: str, width: int) -> tuple[pd.DataFrame, dict[int, str]]:
    """The cells; and the text of each row of another width, whose cells are left empty."""
    odd: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    names = [str(column) for column in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body or b"\n"),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=min(len(body) + 2, 1 << 30), column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    cells, count = table.to_pandas(), len(table) + len(odd)
    cells.index = np.delete(np.arange(count), list(odd))
    return cells.reindex(range(count), fill_value="") if odd else cells, odd


def _lines_inside_quotes(
    name: str, cells: pd.DataFrame, odd: dict[int, str], delimiter: str, lines: np.ndarray
) -> np.ndarray:
    """How many line breaks the cells above each row hold. A cell that holds rows is refused."""
    broken = np.any([cells[column].str.contains("\n", regex=False) for column in cells], axis=0)
    rows = cells[broken].itertuples(name=None)
    texts = {row[0]: delimiter.join(row[1:]) for row in rows} | odd
    breaks, width = np.zeros(len(cells), int), len(cells.columns)
    for row, text in sorted(texts.items()):
        first, *rest = text.split("\n")
        in_a_list = first.count("[") > first.count("]")
        like_rows = [line for line in rest if line.count(delimiter) >= max(1, width - 2)]
        has_numbers = any(character.isdigit() for line in like_rows for character in line)
        if has_numbers and first.count(delimiter) >= width - 1 and not in_a_list:
            raise OffbenchError(
                f'{name}, line {lines[row] + breaks.sum()} opens a quote (") that it does not '
                f"close, which would swallow the next {count_of(len(rest), 'line')}. Remove it, "
                "or close it."
            )
        breaks[row] = len(rest)
    return np.cumsum(breaks) - breaks


def _fill_in(
    name: str, cells: pd.DataFrame, odd: dict[int, str], delimiter: str, lines: np.ndarray
) -> np.ndarray:
    """Puts short rows, and those with empty cells to spare, in `cells`. Returns the comments."""
    width, comment, filled = len(cells.columns), np.zeros(len(cells), bool), []
    for row, text in odd.items():
        values = next(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), [])
        comment[row] = text.startswith("#")
        if "".join(values[width:]).strip(_SPACES) and not comment[row]:
            raise OffbenchError(
                f"{name}, line {lines[row]} has {len(values)} cells, and the header has {width}. "
                f"A cell that holds {delimiter!r} must be in quotes."
            )
        filled.append((values + [""] * width)[:width])
    for column, texts in zip(cells.columns, zip(*filled, strict=True), strict=False):
        cells.loc[list(odd), column] = list(texts)
    return comment


def _without_data(cells: pd.DataFrame, header: list[str]) -> dict[str, np.ndarray]:
    blank = cells
    for column in cells:
        blank = blank[blank[column].str.strip(_SPACES) == ""]
    last = max(index for index, name in enumerate(header) if name)
    again = cells[cells.iloc[:, last].str.strip(' "') == header[last]]
    repeated = [row[0] for row in again.itertuples() if _folded(row[1:]) == _folded(header)]
    return {"blank": cells.index.isin(blank.index), "repeated header": cells.index.isin(repeated)}


def _folded(names: Any) -> list[str]:
    return [fold(name) for name in names]


def _totals(cells: pd.DataFrame) -> np.ndarray:
    """Rows whose first cell with anything in it says Total, or the like.

    Among numbers or dates the word can mean nothing else. Among names it counts only at the foot.
    """
    found, rest = [], cells
    for column in cells:
        text = rest[column].str.strip(_SPACES)
        words = text[~text.str.endswith(tuple("0123456789"))]
        labelled = words[
            words.isin([word for word in words.unique() if re.fullmatch(_TOTAL, word)])
        ]
        if len(labelled):
            others = cells[column].drop(labelled.index)
            at_foot = labelled.is_unique and labelled.index[0] == cells.index[-len(labelled)]
            if len(others) and (at_foot or others.str.match(r"\s*[-+.]?\d").all()):
                found += list(labelled.index)
        rest = rest[text == ""]
    return np.array(sorted(found), int)


def _find_header(
    name: str, opening: list[str], is_name: Callable[[str], bool]
) -> tuple[str, int, list[str]]:
    """The line and delimiter that give the most known column names; failing that, most words."""
    best, best_rank = None, (0, 0)
    for delimiter, (above, line) in itertools.product(_DELIMITERS, enumerate(opening)):
        text = line.removeprefix("# ")
        row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        cells = [cell.strip() for cell in row]
        words = sum(cell[:1].isalpha() for cell in cells)
        known = sum(map(is_name, cells))
        # A title has spaces too, so they count only between names that are nearly all known.
        if delimiter == " " and known < 0.75 * len(cells):
            continue
        rank = (known if known >= 2 else 0, words)
        if sum(map(bool, cells)) >= 2 and rank > best_rank:
            best, best_rank = (delimiter, above, cells), rank
    if best is None:
        raise OffbenchError(
            f"{name} has no header in its first {_HEADER_WITHIN} lines. Put the columns' names "
            "above the data, separated by commas, semicolons or tabs."
        )
    return best
