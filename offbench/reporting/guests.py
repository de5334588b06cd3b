"""Rows that join a table for comparison, and are never ranked: they were measured another way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from offbench.catalog import listing
from offbench.protocol.record import Record
from offbench.protocol.results import find_suites
from offbench.reporting import published
from offbench.reporting.board import Board
from offbench.reporting.grouping import make_boards
from offbench.reporting.published import Score, Source
from offbench.support.errors import unknown

REMADE_SUITE = "d4rl-remade"
_REMADE = Source(f"offbench's {REMADE_SUITE} board, whose data is remade")


@dataclass(frozen=True)
class Guest:
    entry: str
    mark: str  # how it differs from a row of the board
    scores: list[Score | None]  # one for each column

    @property
    def name(self) -> str:
        return f"{self.entry} ({self.mark})"

    @property
    def mean(self) -> float | None:
        means = [score.mean for score in self.scores if score]
        return sum(means) / len(means) if len(means) == len(self.scores) else None

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(score.source.text for score in self.scores if score))


def chosen(
    baselines: Sequence[Record], names: Sequence[str] | None
) -> Callable[[Board], list[Guest]]:
    """`names` are the methods whose published scores are wanted: all, if it is empty."""
    for name in set(names or ()) - set(published.entries()):
        raise unknown("method with published scores", name, published.entries())
    return lambda board: [
        *remade_rows(board, baselines),
        *([] if names is None else published_rows(board, names)),
    ]


def published_rows(board: Board, entries: Sequence[str] = ()) -> list[Guest]:
    """At the board's rung where a method has a curve, and otherwise at the end of its run."""
    guests = []
    for entry in entries or published.entries():
        for updates in [board.rung, None] if board.rung else [None]:
            scores = [published.score(entry, column.dataset, updates) for column in board.columns]
            if any(scores):
                length = f"at {updates:,}" if updates else "at full length"
                guests.append(Guest(entry, f"published, {length}", scores))
                break
    return guests


def remade_rows(board: Board, baselines: Sequence[Record]) -> list[Guest]:
    """Our baselines, for a board on D4RL's own files."""
    wanted = [listing.REMADE_PREFIX + column.dataset for column in board.columns]
    runs = [run for run in baselines if run.suite and run.suite.name == REMADE_SUITE]
    if not (runs := [run for run in runs if run.dataset.id in wanted]):
        return []
    guests: dict[str, Guest] = {}
    for theirs in make_boards(runs, find_suites(), at=board.rung):
        for row in theirs.rows:
            scores: list[Score | None] = [None] * len(wanted)
            mark = f"remade data, at {theirs.rung:,}"
            guest = guests.setdefault(row.name, Guest(row.name, mark, scores))
            for column, cell in zip(theirs.columns, row.cells, strict=True):
                if cell.mean is not None:
                    guest.scores[wanted.index(column.dataset)] = Score(cell.mean, cell.std, _REMADE)
    return list(guests.values())
