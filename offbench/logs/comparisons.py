"""A table of preferences between segments of a dataset's episodes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offbench.data.dataset import Dataset
from offbench.support.errors import OffbenchError

NUMBERS = ("episode_a", "start_a", "episode_b", "start_b", "length")
COLUMNS = (*NUMBERS, "better")
VERDICTS = {"a": 1.0, "b": 0.0, "tie": 0.5}


@dataclass(frozen=True)
class Comparisons:
    first_rows: np.ndarray  # (pairs, 2): where in the dataset each of the two segments begins
    lengths: np.ndarray  # (pairs,)
    preferences: np.ndarray  # (pairs,): 1 where the first is better, 0 the second, 0.5 neither


def read_comparisons(path: Path, dataset: Dataset, encoding: str | None = None) -> Comparisons:
    from offbench.logs.containers.delimited import read_delimited
    from offbench.logs.tables.cells import Cells

    if not path.is_file():
        raise OffbenchError(f"There is no file {path}. --preferences takes one, or scripted:N.")
    sheet = read_delimited(path, encoding, lambda name: _plain(name) in COLUMNS)
    found = [_plain(name) for name in sheet.cells.columns]
    if odd := [name for name in COLUMNS if found.count(name) != 1]:
        raise OffbenchError(f"{path.name} needs one column {odd[0]}, of {', '.join(COLUMNS)}.")
    if sheet.cells.empty:
        raise OffbenchError(f"{path.name} has no pairs of segments.")
    headers = dict(zip(found, sheet.cells.columns, strict=True))
    cells = Cells(sheet, [headers[name] for name in NUMBERS], None)

    def counts(name: str, least: int, most: np.ndarray | int, problem: str) -> np.ndarray:
        values = cells.try_numbers(headers[name])[0]
        cells.refuse(values != np.rint(values), headers[name], "is not a whole number")
        cells.refuse((values < least) | (values > most), headers[name], problem)
        return values.astype(np.int64)

    longest, last = int(dataset.lengths.max()), dataset.episodes - 1
    lengths, first_rows = counts("length", 1, longest, f"is not from 1 to {longest} steps"), []
    for side in "ab":
        episodes = counts(f"episode_{side}", 0, last, f"is not an episode from 0 to {last}")
        room = dataset.lengths[episodes] - lengths
        starts = counts(f"start_{side}", 0, room, "puts the segment outside its episode")
        first_rows.append(dataset.starts[episodes] + starts)
    verdicts = cells.text(headers["better"]).str.lower().map(VERDICTS).to_numpy(float)
    cells.refuse(np.isnan(verdicts), headers["better"], "is not a, b or tie")
    return Comparisons(np.stack(first_rows, 1), lengths, verdicts)


def _plain(name: str) -> str:
    return name.strip().lower().replace(" ", "_")
