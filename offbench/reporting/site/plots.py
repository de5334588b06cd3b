"""The geometry of the site's line and scatter plots. A template turns it into SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from offbench.protocol.record import Record
from offbench.reporting import statistics
from offbench.reporting.board import RANKED_BY, Board, Cell, Column, Row
from offbench.reporting.charts import round_ticks

PROFILED_ROWS, LABELLED_ROWS = 6, 24
LETTER_WIDTH, LINE_HEIGHT = 6.4, 12


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    start: float  # where `low` and `high` are drawn
    end: float
    log: bool = False

    def __call__(self, value: float) -> float:
        scale = math.log10 if self.log else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = round_ticks(self.low, self.high, most=6)
        if self.log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            factors = (1, 2, 5) if len(powers) <= 3 else (1,)
            values = [factor * 10.0**power for power in powers for factor in factors]
        shown = [value for value in values if self.low <= value <= self.high]
        return [(self(v), f"{v / 1000:g}k" if 1000 <= abs(v) < 1e7 else f"{v:g}") for v in shown]


@dataclass(frozen=True)
class Line:
    label: str
    points: str
    band: str = ""


@dataclass(frozen=True)
class Dot:
    title: str
    x: float
    y: float
    ends: tuple[float, float]
    label: tuple[str, float, float] | None


@dataclass(frozen=True)
class Plot:
    title: str
    width: int
    height: int
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    data_level: float | None = None  # the data's own score, as a height

    def path(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))


def score_range(values: Iterable[float]) -> tuple[float, float]:
    """At least from random to expert, so that a small difference looks small."""
    every = [0.0, 100.0, *values]
    return min(every), max(every)


def profiles(board: Board) -> Plot:
    rows = [(r.name, r.scores) for r in board.ranked[:PROFILED_ROWS] if r.scores is not None]
    low, high = score_range(score for _, scores in rows for score in scores.flat)
    x, y = Axis("score", low, high, 44, 388), Axis("share of runs above it", 0, 1, 238, 12)
    plot, thresholds = Plot("Performance profiles", 400, 280, x, y), np.linspace(low, high, 101)
    for name, scores in rows:
        lower, upper = statistics.band(lambda s: statistics.profile(s, thresholds), scores)
        band = plot.path([*thresholds, *thresholds[::-1]], [*lower, *upper[::-1]])
        plot.lines.append(
            Line(name, plot.path(thresholds, statistics.profile(scores, thresholds)), band)
        )
    return plot


def training_teraflops(row: Row) -> float:
    return fmean(run.flops for run in row.runs) / 1e12


def action_milliseconds(row: Row) -> float | None:
    times = [run.seconds_per_action for run in row.runs if run.seconds_per_action]
    return 1000 * fmean(times) if times else None


def against_cost(board: Board, title: str, unit: str, cost: Callable[[Row], float | None]) -> Plot:
    rows = [(row, value) for row in board.ranked if (value := cost(row))]
    found = [row.aggregates[RANKED_BY] for row, _ in rows]
    costs = [value for _, value in rows] or [1.0]
    x = Axis(unit, min(costs) / 1.6, max(costs) * 1.6, 44, 388, log=True)
    y = Axis(RANKED_BY, *score_range(v for e in found for v in e.interval or [e.value]), 238, 12)
    plot = Plot(title, 400, 280, x, y, data_level=y(float(statistics.iqm(board.data_scores))))
    taken = [(x(value) - 4, y(e.value) + 4, 8.0) for (_, value), e in zip(rows, found, strict=True)]
    for index, ((row, value), score) in enumerate(zip(rows, found, strict=True)):
        low, high = score.interval or (score.value, score.value)
        at = x(value), y(score.value)
        label = _place(row.name[:18], *at, taken) if index < LABELLED_ROWS else None
        title = f"{row.name}: {score.value:z.1f} for {value:.3g} {unit}"
        plot.dots.append(Dot(title, *at, (y(low), y(high)), label))
    return plot


def _place(
    text: str, x: float, y: float, taken: list[tuple[float, float, float]]
) -> tuple[str, float, float] | None:
    """A free spot beside a dot. `taken` holds what is drawn: (left, baseline, width)."""
    width = LETTER_WIDTH * len(text)
    for baseline in (y + 4, y - 5, y + 13):
        for left in (x + 7, x - 7 - width):
            clear = all(
                abs(baseline - other) >= LINE_HEIGHT or left > start + size or start > left + width
                for start, other, size in taken
            )
            if clear and 46 <= left <= 400 - width:
                taken.append((left, baseline, width))
                return text, round(left, 1), round(baseline, 1)
    return None


def learning_curves(column: Column, cell: Cell) -> Plot:
    curves = [(run.seed, points) for run in cell.runs if (points := _curve(run))]
    values = [column.data_result, *(value for _, points in curves for _, value in points)]
    low, high = score_range(values) if column.scored else (min(values) - 1, max(values) + 1)
    x = Axis("updates", 0, max(run.planned_updates for run in cell.runs), 44, 246)
    y = Axis("score" if column.scored else "return", low, high, 138, 10)
    plot = Plot(column.name, 260, 180, x, y, data_level=y(column.data_result))
    plot.lines.extend(Line(f"seed {seed}", plot.path(*zip(*p, strict=True))) for seed, p in curves)
    return plot


def _curve(run: Record) -> Sequence[tuple[float, float]]:
    points = [(p.step, p.mean_return if p.score is None else p.score) for p in run.curve]
    return points + (
        [(run.updates, run.result)] if run.evaluation and run.result is not None else []
    )
