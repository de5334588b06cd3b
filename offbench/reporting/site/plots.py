"""The site's charts, and the bars that its tables draw."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, cycle
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes

from offbench.protocol.record import Record
from offbench.reporting import statistics
from offbench.reporting.board import RANKED_BY, Board, Row
from offbench.reporting.charts import SERIES, SOFT, Chart, brief
from offbench.reporting.curves import points as curve_points
from offbench.reporting.table import number

PROFILED_ROWS = 6


@dataclass(frozen=True)
class Cost:
    row: Row
    value: float
    place: float  # along a log scale, from 0 to 100
    cheapest: bool  # of the entries that rank as high or higher


def score_range(values: Iterable[float], scored: bool = True) -> tuple[float, float]:
    """Of scores, at least from random to expert, so that a small difference looks small."""
    every = [*values, *([0.0, 100.0] if scored else [])] or [0.0]
    return (min(every), max(every)) if scored else (min(every) - 1, max(every) + 1)


def ranking_range(board: Board) -> tuple[float, float]:
    found = [row.aggregates[RANKED_BY] for row in board.ranked]
    values = [value for each in found for value in each.interval or [each.value]]
    return score_range(values, not board.by_return)


def percent(value: float, low: float, high: float) -> float:
    return round(100 * (value - low) / (high - low), 1)


def profiles(board: Board, label: Callable[[Row], str]) -> Chart:
    rows = [(label(r), r.scores) for r in board.ranked[:PROFILED_ROWS] if r.scores is not None]
    every = (score for _, scores in rows for score in scores.flat)
    thresholds = np.linspace(*score_range(every, not board.by_return), 101)
    chart = Chart("Performance profiles", "The leading entries, with 95% bands.")
    with chart.drawing(400, 280, (50, 40, 12, 12)) as axes:
        measure = "return" if board.by_return else "normalised score"
        axes.set(xlabel=measure, ylabel="share of runs above it", ylim=(0, 1))
        for colour, (name, scores) in zip(SERIES, rows, strict=False):
            lower, upper = statistics.profile_band(scores, thresholds, board.intervals)
            axes.fill([*thresholds, *thresholds[::-1]], [*lower, *upper[::-1]], colour, alpha=0.08)
            axes.plot(thresholds, statistics.profile(scores, thresholds), colour, **chart.tip(name))
            chart.legend.append(name)
    return chart


def training_teraflops(row: Row) -> float:
    return fmean(run.flops for run in row.runs) / 1e12


def action_milliseconds(row: Row) -> float | None:
    times = [run.seconds_per_action for run in row.runs if run.seconds_per_action]
    return 1000 * fmean(times) if times else None


def costs(board: Board, cost: Callable[[Row], float | None]) -> list[Cost]:
    """A line for each entry, by rank. In a scatter plot, dots of like cost cannot be labelled."""
    rows = [(row, value) for row in board.ranked if (value := cost(row))]
    values = [value for _, value in rows] or [1.0]
    ends = math.log(min(values) / 1.5), math.log(max(values))
    return [
        Cost(row, value, percent(math.log(value), *ends), value == least)
        for (row, value), least in zip(rows, accumulate(values, min), strict=False)
    ]


def learning_curves(
    title: str, runs: Sequence[Record], level: float | None, scored: bool = True
) -> Chart:
    curves = [(run, points) for run in runs if (points := _curve(run))]
    measure = "score" if scored else "return"
    chart = Chart(title, f"{measure} against updates", has_level=level is not None)
    with chart.drawing(260, 160, (48, 38, 14, 8)) as axes:
        for colour, (run, points) in zip(cycle(SERIES), curves):
            outcome = "diverged" if run.status == "diverged" else number(run.result)
            chart.legend.append(f"seed {run.seed}: {outcome}")
            axes.plot(*zip(*points, strict=True), colour, **chart.tip(chart.legend[-1]))
            x, y = points[-1]  # a dot, which is all there is of a curve of one point
            axes.plot([x, x + 1e-3], [y, y], colour, lw=5, solid_capstyle="round")
        _frame(axes, [point for _, points in curves for point in points], level, scored)
        axes.set(xlabel="updates", ylabel=measure)
        axes.xaxis.set_major_formatter(brief)
        axes.yaxis.set_major_formatter(brief)
    return chart


@cache
def sparkline(points: tuple[tuple[int, float], ...], level: float | None) -> Chart:
    chart = Chart("Learning curve", ", ".join(number(score, 0) for _, score in points))
    with chart.drawing(110, 36, (3, 3, 3, 3)) as axes:
        axes.set_axis_off()
        axes.plot(*zip(*points, strict=True), SERIES[0])
        _frame(axes, points, level, True)
    return chart


def _frame(
    axes: Axes, points: Sequence[tuple[float, float]], level: float | None, scored: bool
) -> None:
    values = [value for _, value in points] + ([] if level is None else [level])
    axes.set(xlim=(0, max([1, *(step for step, _ in points)])), ylim=score_range(values, scored))
    if level is not None:
        axes.axhline(level, color=SOFT, linestyle="--", linewidth=1)


def _curve(run: Record) -> Sequence[tuple[float, float]]:
    return [(p.step, p.mean_return if p.score is None else p.score) for p in curve_points(run)]
