"""A table's cells, with the place that each row came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from offbench.data.limits import require_memory
from offbench.support.errors import OffbenchError, reading


@dataclass(frozen=True)
class Sheet:
    name: str
    cells: pd.DataFrame
    labels: np.ndarray  # what the user calls each row: its line in a file, or its index label
    delimiter: str | None = None  # None unless it is text
    skipped: Counter[str] = field(default_factory=Counter)  # rows that hold no data, by kind
    notes: Sequence[str] = ()
    files: dict[int, str] = field(default_factory=dict)  # of a folder: by their first row

    def fault(self, row: int, column: str, problem: str) -> OffbenchError:
        first = max((start for start in self.files if start <= row), default=0)
        place = f"row {self.labels[row]}"
        if self.delimiter:
            place = f"row {row - first + 1} (line {self.labels[row]})"
        name = self.files.get(first, self.name)
        return OffbenchError(f"{name}, {place}, column {column!r}: {problem}")


def is_columnar(path: Path) -> bool:
    return _start(path) == b"PAR1" or path.suffix.lower() in (
        ".parquet",
        ".pq",
        ".arrow",
        ".feather",
    )


def read_columnar(path: Path) -> Sheet:
    """Parquet or Arrow. A struct's fields become columns, and encoded pictures are left out."""
    with reading(path, pa.ArrowException):
        if _start(path) == b"ARRO":
            table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        elif path.suffix.lower() == ".arrow":
            table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
        else:
            file = pq.ParquetFile(path)
            require_memory(path.name, 8 * file.metadata.num_rows * file.metadata.num_columns)
            wanted = [c.name for c in file.schema_arrow if "bytes: binary" not in str(c.type)]
            table = file.read(wanted, use_pandas_metadata=True)
        while any(pa.types.is_struct(column.type) for column in table.schema):
            table = table.flatten()
        return sheet_of_frame(path.name, table.to_pandas())


def sheet_of_frame(name: str, frame: pd.DataFrame) -> Sheet:
    labels = frame.index.to_numpy()
    named_levels = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(named_levels) if named_levels else frame
    frame = frame.reset_index(drop=True).rename(columns=lambda column: str(column).strip())
    blank = frame.isna().all(axis=1).to_numpy()
    skipped = Counter({"blank": int(blank.sum())})
    return Sheet(name, frame[~blank].reset_index(drop=True), labels[~blank], skipped=skipped)


def join_sheets(name: str, sheets: Sequence[Sheet]) -> Sheet:
    first = sheets[0]
    if len(sheets) == 1:
        return first
    for sheet in sheets:
        if odd := set(sheet.cells.columns) ^ set(first.cells.columns):
            raise OffbenchError(
                f"Of {first.name} and {sheet.name}, only one has the column {min(odd)!r}."
            )
    frames = [sheet.cells.loc[:, sheet.cells.columns != ""] for sheet in sheets]
    with reading(name, ValueError, pd.errors.InvalidIndexError):
        cells = pd.concat(frames, ignore_index=True)
    starts = np.cumsum([0, *map(len, frames)]).tolist()
    return Sheet(
        name,
        cells,
        np.concatenate([sheet.labels for sheet in sheets]),
        first.delimiter,
        sum((sheet.skipped for sheet in sheets), Counter()),
        list(dict.fromkeys(note for sheet in sheets for note in sheet.notes)),
        {start: sheet.name for start, sheet in zip(starts, sheets, strict=False)},
    )


def _start(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(4)
