"""Reading cells as numbers, flags and times. A bad one is named by its row and column."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from offbench.contract.precision import narrowed
from offbench.logs.containers.table import Sheet
from offbench.logs.tables.clock import NO_TIME, Clock, parse_times
from offbench.support.errors import OffbenchError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso"), 0.0),
}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 and 1.234
# What Python prints for a list, a tuple, an array or a tensor; and all in it that is no number.
_LIST = r"^\s*(\[|\(.*,|(np\.\w+|array|tensor)\()"
_PUNCTUATION = r"dtype=[\w.]+|device='[\w:]+'|np\.[a-z]\w*|array|tensor|\{\}|[\[\](),;]"
_GLANCE = 2000  # rows that show what a column is like


@cache
def _number_pattern(decimal: str) -> str:
    point, group = (r"\.", "[, ']") if decimal == "." else (",", r"[. ']")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:{point}\d*)?|{point}\d+){_EXPONENT}"


def _are_bare_lists(text: pa.Array) -> bool:
    """Numbers with one kind of mark between them, which cannot be read as a single number."""
    cells = [cell.strip() for cell in text[:50].to_pylist() if cell and cell.strip()]
    number = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"

    def all_match(pattern: str) -> bool:
        return all(re.fullmatch(pattern, cell) for cell in cells)

    listed = any(all_match(rf"{number}(?:{mark}{number})+") for mark in (", *", "; *", " +"))
    return listed and not any(all_match(_number_pattern(decimal)) for decimal in ".,")


@dataclass(frozen=True)
class Block:
    """Columns side by side. A column of lists gives several values, each with its own name."""

    values: np.ndarray  # (rows, size), NaN where a cell is empty
    names: list[str]
    columns: list[str]  # the one that each value came from


class Cells:
    def __init__(self, sheet: Sheet, numeric_columns: Sequence[str], decimal: str | None) -> None:
        self.sheet = sheet
        self._plain: dict[str, np.ndarray | None] = {}
        self.decimal = decimal or self._find_decimal(numeric_columns)

    def is_text(self, column: str) -> bool:
        values = self.sheet.cells[column]
        return not (types.is_numeric_dtype(values) or self._holds_arrays(column))

    def text(self, column: str) -> pd.Series:
        return _trimmed(self.sheet.cells[column])

    def is_plain(self, column: str) -> bool:
        """Whether each cell is empty or a number with nothing around it, as most files' are."""
        if column not in self._plain:
            self._plain[column] = self._cast(column)
        return self._plain[column] is not None

    def is_empty(self, column: str) -> np.ndarray:
        if self.is_plain(column):
            return np.isnan(self.try_numbers(column)[0])
        return (self.text(column) == "").to_numpy(bool)

    def try_numbers(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The values, NaN where there is none; and which cells are not empty but unreadable."""
        if self.is_plain(column) and (plain := self._plain.pop(column)) is not None:
            return plain, np.zeros(len(plain), bool)
        codes, distinct = pd.factorize(
            self.sheet.cells[column].astype("str"), use_na_sentinel=False
        )
        values, unreadable = self._parse(pd.Series(distinct))
        return values[codes], unreadable[codes]

    def _cast(self, column: str) -> np.ndarray | None:
        cells = self.sheet.cells[column]
        if types.is_numeric_dtype(cells):
            return cells.to_numpy(np.float64, na_value=np.nan)
        if not isinstance(cells.dtype, pd.StringDtype):
            return None
        text = pa.array(cells)
        if self.decimal == ",":
            if pc.any(pc.match_substring(text, ".")).as_py():
                return None
            text = pc.replace_substring(text, ",", ".")
        try:
            numbers = pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.float64())
        except pa.ArrowInvalid:
            return None
        return numbers.to_numpy(zero_copy_only=False)

    def _parse(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        text = _trimmed(cells).str.replace("−", "-")
        if not "".join(text).isascii():  # the digits of any script, such as full-width ones
            text = text.str.replace(r"\d", lambda digit: str(int(digit[0])), regex=True)
        readable = text.str.fullmatch(_number_pattern(self.decimal)).to_numpy(bool)
        digits = text[readable].str.replace(rf"[^\deE+\-{self.decimal}]", "", regex=True)
        values = np.full(len(text), np.nan)
        values[readable] = digits.str.replace(",", ".").astype("float64[pyarrow]").to_numpy()
        words = text[~readable].str.lower()
        values[~readable] = words.map(_TRUTH).to_numpy(np.float64, na_value=np.nan)
        unreadable = np.isnan(values)
        unreadable[~readable] &= ~words.isin(("", "none")).to_numpy(bool)
        return values, unreadable

    def numbers_if_any(self, column: str) -> np.ndarray | None:
        """As float32; None if the column holds anything else, or nothing."""
        listed = self._holds_arrays(column) or self.holds_lists(column)
        if not listed and self._parse(self.sheet.cells[column][:_GLANCE])[1].any():
            return None
        try:
            with np.errstate(over="ignore"):
                values = self.numbers(column).astype(np.float32)
        except OffbenchError:
            return None
        return None if np.isnan(values).all() else values

    def numbers(self, column: str) -> np.ndarray:
        """Of shape (rows, 1), or wider where each cell is a list. NaN where a cell is empty."""
        if self._holds_arrays(column) or self.holds_lists(column):
            return self._vectors(column)
        values, unreadable = self.try_numbers(column)
        self.refuse(unreadable, column, "is not a number")
        return values[:, None]

    def block(self, columns: Sequence[str]) -> Block:
        pieces, names, sources = [], [], []
        for column in columns:
            pieces.append(narrowed(self.numbers(column)))
            self.refuse(np.isinf(pieces[-1]).sum(axis=1) > 0, column, "is not a finite float32")
            width = pieces[-1].shape[1]
            names += [column] if width == 1 else [f"{column}[{index}]" for index in range(width)]
            sources += [column] * width
        return Block(np.concatenate(pieces, axis=1), names, sources)

    def require(self, block: Block, rows: np.ndarray) -> None:
        """Refuse an empty cell in any of the rows marked."""
        for values, column in zip(block.values.T, block.columns, strict=True):
            self.refuse(np.isnan(values) & rows, column, "is not a number")

    def flags(self, column: str) -> np.ndarray:
        """An empty cell is false: people often mark only the rows where something happened."""
        if self._holds_arrays(column) or self.holds_lists(column):
            table = self._vectors(column)
            values, unreadable = table[:, 0], np.full(len(table), table.shape[1] > 1)
        else:
            values, unreadable = self.try_numbers(column)
        wrong = unreadable | ~(np.isin(values, (0, 1)) | np.isnan(values))
        self.refuse(wrong, column, "is neither true nor false")
        return values == 1

    def keys(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """For a column of ids: each cell's rank among its values, and those values."""
        cells = self.sheet.cells[column]
        codes, distinct = pd.factorize(
            cells.astype("str") if cells.dtype == object else cells, use_na_sentinel=False
        )
        text = _trimmed(pd.Series(distinct))
        self.refuse((text == "").to_numpy(bool)[codes], column, "")
        # Not through floats, which would merge long ids.
        if text.str.fullmatch(r"[+-]?\d{1,18}(\.0+)?").all():
            text = text.str.replace(r"^\+|\.0+$", "", regex=True).astype("int64")
        ranks, ids = pd.factorize(text, sort=True)
        return ranks[codes], ids.to_numpy()

    def times(self, column: str) -> Clock:
        """An empty cell takes the time of the row above."""
        cells = self.sheet.cells[column]
        if cells.dtype.kind in "mM":
            times = pd.Index(cells.ffill().bfill()).as_unit("ns").asi8
            return Clock([times], "dates" if cells.dtype.kind == "M" else "numbers")
        if cells.dtype.kind in "iu":
            return Clock([cells.ffill().bfill().astype("int64").to_numpy()])
        if self.is_plain(column) or not self._parse(cells[:_GLANCE])[1].any():
            numbers, unreadable = self.try_numbers(column)
            self.refuse(unreadable, column, NO_TIME)
            text = self.text(column) if (np.abs(numbers) > 2**53).any() else None
            if text is not None and text.str.fullmatch(r"(-?\d{1,19})?").all():
                exact = text.mask(text == "").ffill().bfill()  # nanosecond clocks outgrow floats
                return Clock([exact.astype("int64").to_numpy()])
            return Clock([pd.Series(numbers).ffill().bfill().to_numpy()])
        text = self.text(column)
        clock = parse_times(text.mask(text == "").ffill().bfill())
        if not clock.readings:
            self.refuse(min(self.try_numbers(column)[1], clock.failed, key=np.sum), column, NO_TIME)
        return clock

    def blame(self, rows: np.ndarray, name: str, problem: str) -> None:
        """For rows by their number, and a name that may be of one value in a column of lists."""
        column = name if name in self.sheet.cells else re.sub(r"\[\d+\]$", "", name)
        self.refuse(np.isin(np.arange(len(self.sheet.cells)), rows), column, problem)

    def refuse(self, rows: np.ndarray, column: str, problem: str) -> None:
        """Raise for the first of the rows marked, if any is."""
        if not rows.any():
            return
        row, others = int(np.argmax(rows)), int(rows.sum()) - 1
        value = str(self.sheet.cells[column].iloc[row]).strip()
        said = f"{value[:60]!r} {problem or 'is not a value'}" if value else "the cell is empty"
        more = f" {others:,} more cells in the column are at fault." if others else ""
        raise self.sheet.fault(row, column, f"{said}.{more}")

    def _holds_arrays(self, column: str) -> bool:
        cells = self.sheet.cells[column]
        if cells.dtype != object and not isinstance(cells.dtype, pd.ArrowDtype):
            return False
        first = cells.first_valid_index()
        return first is not None and types.is_list_like(cells[first])

    def holds_lists(self, column: str) -> bool:
        if not self.is_text(column) or self.is_plain(column):
            return False
        text = pa.array(self.sheet.cells[column].astype("str"), pa.large_string())
        return bool(pc.any(pc.match_substring_regex(text, _LIST)).as_py()) or _are_bare_lists(text)

    def _vectors(self, column: str) -> np.ndarray:
        if self._holds_arrays(column):
            vectors = [
                self._numbers_of(row, column, cell)
                for row, cell in enumerate(self.sheet.cells[column])
            ]
            sizes, values = np.array(list(map(len, vectors))), np.concatenate(vectors)
        else:
            text = self.text(column).str.replace(r"(np\.)?True_?", "1", regex=True)
            text = text.str.replace(r"(np\.)?False_?", "0", regex=True)
            text = text.str.replace(_PUNCTUATION, " ", regex=True).str.strip()
            words = pc.utf8_split_whitespace(pa.array(text.mask(text == ""), pa.large_string()))
            sizes = pc.list_value_length(words).fill_null(0).to_numpy()
            try:
                values = pc.cast(pc.list_flatten(words), pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                cells = enumerate(words.to_pylist())
                values = np.concatenate([self._numbers_of(row, column, c) for row, c in cells])
        width = sizes[np.argmax(sizes > 0)] or 1
        if len(odd := np.flatnonzero((sizes > 0) & (sizes != width))):
            problem = f"it holds {sizes[odd[0]]} numbers, and the first holds {width}."
            raise self.sheet.fault(odd[0], column, problem)
        table = np.full((len(sizes), width), np.nan)
        table[sizes > 0] = values.reshape(-1, width)
        return table

    def _numbers_of(self, row: int, column: str, cell: Any) -> np.ndarray:
        if not types.is_list_like(cell):
            return np.zeros(0)
        try:
            is_plain = isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf"
            return cell.ravel() if is_plain else np.array(list(cell), np.float64).ravel()
        except (TypeError, ValueError):
            raise self.sheet.fault(row, column, "it is not a list of numbers.") from None

    def _find_decimal(self, columns: Sequence[str]) -> str:
        """One mark for the whole file, from the cells that can be read only one way."""
        unclear = None
        for rows in (_GLANCE, None):
            votes = {".": 0, ",": 0}
            for column in filter(self.is_text, columns):
                cells = self.sheet.cells[column][:rows].astype("str")
                text = _trimmed(cells[cells.str.contains("[.,]", na=False)])
                fits = {mark: text.str.fullmatch(_number_pattern(mark)) for mark in votes}
                votes["."] += int((fits["."] & ~fits[","]).sum())
                votes[","] += int((fits[","] & ~fits["."]).sum())
                either = text.str.fullmatch(_EITHER_WAY)
                if self.sheet.delimiter != ";":  # elsewhere a point is no thousands mark
                    either &= text.str.contains(",")
                if either.any():
                    unclear = unclear or (int(either.idxmax()), column)
            if any(votes.values()):
                return max(votes, key=votes.__getitem__)  # cells with the other mark are refused
        if unclear:
            row, column = unclear
            raise self.sheet.fault(
                row,
                column,
                f"{self.text(column)[row]!r} could be about one or about a thousand. Say which "
                "mark begins the decimals: --decimal , (or --decimal .)",
            )
        return "."


def _trimmed(cells: pd.Series) -> pd.Series:
    """Empty where the value is missing."""
    text = cells.astype("str").fillna("")
    text = text.str.replace("[\xa0\u202f]", " ", regex=True).str.strip()
    return text.mask(text.str.lower().isin(_MISSING), "")
