"""A board as the site shows it: whole, and within each domain and each family of methods."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from statistics import median
from typing import Any

from offbench.reporting import published
from offbench.reporting.board import Board, Column, Row
from offbench.reporting.guests import Guest, published_rows
from offbench.reporting.site.datasets import task_of
from offbench.reporting.site.methods import families_in_order
from offbench.reporting.site.names import board_key, file_name, slug
from offbench.reporting.statistics import Comparison

MOST_COLUMNS = 12  # that a table can hold on a laptop's screen
MOST_PAIRED_ROWS = 48


@dataclass(frozen=True)
class View:
    board: Board
    domain: str | None = None  # None for the whole board
    family: str | None = None

    @property
    def title(self) -> str:
        family = self.family and f"{self.family.lower()} methods"
        return ", ".join(filter(None, [self.board.label, self.domain, family]))

    def file(self, kind: str, suffix: str = "html") -> str:
        parts = [
            slug(part.lower().replace(" ", "-")) for part in (self.domain, self.family) if part
        ]
        return file_name(kind, key_of(self.board), ".".join([*parts, suffix]))

    def by_family(self, family_of: Callable[[Row], str]) -> list[View]:
        """Each is ranked again, so that its ranks, ties and charts are of its own rows."""
        board, families = self.board, families_in_order(set(map(family_of, self.board.rows)))
        return [
            View(board.with_rows([r for r in board.rows if family_of(r) == f]), self.domain, f)
            for f in families * (len(families) > 1)
        ]


def key_of(board: Board) -> str:
    return board_key(str(board.name), board.domain, board.rung)


def choices(view: View, siblings: list[View]) -> dict[str, dict[str, View]]:
    """For each way in which its siblings differ, where each choice leads from this view."""

    def place(other: View) -> tuple[str | None, int | None]:
        return other.domain or other.board.domain, other.board.rung

    def led_to(name: Callable[[View], str], among: Iterable[View]) -> dict[str, View]:
        """Of the views that have a name, the one that is most like this."""
        among = list(among)
        alike = sorted(among, key=lambda o: (o.board.rung == rung, o.family == view.family))
        return {name(other): other for other in [*among, *alike]}

    domain, rung = place(view)
    kept = [other for other in siblings if other.family in (None, view.family)]
    return {
        "Domain": led_to(lambda other: place(other)[0] or "all", kept),
        "Updates": led_to(
            lambda other: f"{other.board.rung:,}",
            (o for o in kept if rung and place(o)[0] == domain),
        ),
        "Family": {o.family or "all": o for o in siblings if place(o) == (domain, rung)},
    }


def beside_published(board: Board) -> list[Row | Guest]:
    """Each row, and under it what was published of its method."""
    found: list[Row | Guest] = []
    for row in board.rows:
        plain = board.rung and row.name in published.entries()
        found += [row, *(published_rows(board, [row.name]) if plain else [])]
    return found


def views_of(board: Board) -> list[View]:
    """The whole board first."""
    domains = _by_domain(board, board.counted) if board.ranked and not board.rung else {}
    parts = [View(board.only(columns), domain) for domain, columns in domains.items()]
    return [View(board), *(parts if len(parts) > 1 else [])]


def column_groups(board: Board) -> list[list[int]]:
    """The positions of the columns in each of as many tables as it takes to fit them."""
    few = len(board.columns) <= MOST_COLUMNS
    groups = [board.columns] if few else _by_domain(board, board.columns).values()
    return [
        [board.columns.index(column) for column in columns[start : start + MOST_COLUMNS]]
        for columns in groups
        for start in range(0, len(columns), MOST_COLUMNS)
    ]


def best_first(board: Board, column: int) -> list[Row]:
    """The rows that have runs in a column, by their result there."""
    means = [(row, row.cells[column].mean) for row in board.rows if row.cells[column].runs]
    return [row for row, _ in sorted(means, key=lambda pair: (pair[1] is None, -(pair[1] or 0)))]


def scale(board: Board) -> str:
    seconds = [run.seconds for row in board.rows for run in row.runs]
    return board.scale + (f" A typical run takes {duration(median(seconds))}." if seconds else "")


def tuned_on(board: Board) -> list[str]:
    tunings = [tuning for row in board.rows if (tuning := row.runs[0].tuning)]
    return [c.name for c in board.columns if any(c.dataset in each.datasets for each in tunings)]


def tied_pairs(board: Board) -> tuple[int, int]:
    """And the number of all pairs."""
    return sum(len(row.ties) for row in board.ranked) // 2, math.comb(len(board.ranked), 2)


def duration(seconds: float) -> str:
    if seconds < 200:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def comparisons(view: View, labels: list[str]) -> dict[str, Any]:
    """For the Compare page's script, which tests nothing itself."""
    rows = view.board.ranked
    return {
        "datasets": [column.name for column in view.board.counted],
        "rows": [
            {"name": row.name, "label": label, "scores": row.scores.T.tolist()}
            for row, label in zip(rows, labels, strict=True)
            if row.scores is not None
        ],
        "pairs": {
            f"{i},{j}": _verdict_and_figures(view.board.compare(higher, lower))
            for (i, higher), (j, lower) in combinations(enumerate(rows), 2)
        },
    }


def _verdict_and_figures(found: Comparison) -> list[str | float]:
    figures = (found.difference.value, *(found.difference.interval or ()))
    return [found.verdict, *(round(figure, 3) for figure in figures)]


def _by_domain(board: Board, columns: list[Column]) -> dict[str, list[Column]]:
    found = defaultdict(list)
    for column in columns:
        index = board.columns.index(column)
        run = next(run for row in board.rows for run in row.cells[index].runs)
        found[task_of(run.environment).domain].append(column)
    return found
