"""Figures for a paper, drawn at the size at which they will be printed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from offbench.protocol.record import Record
from offbench.reporting import budget, statistics
from offbench.reporting.board import YOURS, Board, Row
from offbench.reporting.curves import across_seeds
from offbench.reporting.statistics import Estimate
from offbench.reporting.table import one_line
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic
from offbench.support.words import count_of

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers survive grey print.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
MARKERS = "os^vDPX<>"
PANEL_INCHES, LINE_INCHES, LETTER_INCHES = 1.6, 0.16, 0.058
BANDS = {"interval": "95% intervals", "error": "one standard error", "range": "the range"}
STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 2.8,
    "figure.labelsize": 7,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # many venues refuse Type 3 fonts
    "svg.hashsalt": "offbench",
    "text.parse_math": False,  # a $ in a name is a $
}


@dataclass(frozen=True)
class Drawing:
    board: Board
    rows: Sequence[Row]
    inches: float  # wide
    band: str = "interval"
    against: Row | None = None
    offline_order: Sequence[Record] = ()  # runs, as `offbench estimate` ranked them

    def save(self, kind: str, path: Path) -> str:
        """Gives a caption."""
        with mpl.rc_context(STYLE), atomic(path) as scratch:
            figure = Figure(layout="constrained")
            caption = getattr(self, kind)(figure)
            form = path.suffix[1:].lower()
            undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(form)
            figure.savefig(scratch, format=form, dpi=300, metadata=undated)
        return caption

    def curves(self, figure: Figure) -> str:
        columns = self.board.columns
        panels = self._panels(figure, len(columns), 0.85 * PANEL_INCHES, self._legend(figure))
        for index, (axes, column) in enumerate(zip(panels, columns, strict=True)):
            level = column.data_result
            seen = [] if level is None else [level]
            for row, style in self._styled():
                steps, results = across_seeds(row.cells[index].runs)
                if not steps:
                    continue
                axes.plot(steps, results.mean(0), **style)
                seen.extend(results.flat)
                if len(results) > 1:
                    _shade(axes, steps, self._band(results), style)
            if level is not None:
                axes.axhline(level, color="#777777", linewidth=0.7, linestyle=":")
            seen = seen or [0]
            # With few seeds a band is far wider than the runs, and would flatten the curves.
            margin = (max(seen) - min(seen)) / 8 or 1
            axes.set(title=one_line(column.name), xlim=(0, None))
            axes.set_ylim(min(seen) - margin, max(seen) + margin)
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        online = self.rows[0].runs[0].online
        self._label(figure, panels, "environment steps" if online else "updates", self._unit)
        bands = f", with bands of {BANDS[self.band]}" * (self._seeds != "1 seed")
        dotted = any(column.data_result is not None for column in columns)
        return (
            f"Learning curves: the mean over {self._seeds}{bands}."
            + " The dotted line is the behaviour policy's level." * dotted
            + " Only the last point is a full evaluation."
        )

    def intervals(self, figure: Figure) -> str:
        self._require_complete()
        measures = list(self.rows[0].aggregates)
        height = LINE_INCHES * len(self.rows) + 0.45
        panels = self._panels(figure, len(measures), height, 0, self._name_inches, sharey=True)
        for axes, measure in zip(panels, measures, strict=True):
            self._bars(axes, [row.aggregates[measure] for row in self.rows])
            axes.set(title=measure)
        self._label(figure, panels, self._unit, "")
        return f"Aggregates with 95% intervals, over {self._seeds}."

    def profiles(self, figure: Figure) -> str:
        scores = self._require_complete()
        (axes,) = self._panels(figure, 1, 1.9, self._legend(figure))
        low, high = min(map(np.min, scores)), max(map(np.max, scores))
        margin = (high - low) / 50 or 1
        thresholds = np.linspace(low - margin, high + margin, 301)
        for (_, style), own in zip(self._styled(), scores, strict=True):
            axes.plot(thresholds, statistics.profile(own, thresholds), markevery=0.15, **style)
            if len(own) > 1:
                ends = statistics.profile_band(own, thresholds, self.board.intervals)
                _shade(axes, thresholds, ends, style)
        axes.set(xlabel=self._unit, ylabel="share of runs above it", ylim=(-0.02, 1.02))
        return f"Performance profiles with pointwise 95% bands, over {self._seeds}."

    def improvement(self, figure: Figure) -> str:
        self._require_complete()
        subject = self.against or self.rows[0]
        others = [row for row in self.rows if row is not subject]
        if not others:
            raise OffbenchError("The probability of improvement needs two rows.")
        (axes,) = self._panels(figure, 1, LINE_INCHES * len(others) + 0.5, 0)
        if self.against:
            self._bars(axes, [self.board.chance(row, subject) for row in others], others)
            label = f"P(X beats {self._name(subject)})"
        else:
            self._bars(axes, [self.board.chance(subject, row) for row in others], others)
            label = f"P({self._name(subject)} beats X)"
        axes.axvline(0.5, color="#777777", linewidth=0.7)
        axes.set(xlabel=label, ylabel="X", xlim=(-0.02, 1.02))
        return f"Probability of improvement with 95% intervals, over {self._seeds}."

    def bandit(self, figure: Figure) -> str:
        quick = partial(budget.bandit_curve, trials=budget.RESAMPLED_TRIALS)
        for axes in self._tuning_panels(
            figure, budget.bandit_curve, quick, "episodes spent choosing"
        ):
            axes.set(xscale="log")
            axes.xaxis.set_major_formatter("{x:g}")
        return (
            f"The expected {self._unit} of the policy that UCB chooses among up to {budget.ARMS}. "
            f"{self._resampled}"
        )

    def eop(self, figure: Figure) -> str:
        best = budget.expected_best
        for index, axes in enumerate(self._tuning_panels(figure, best, best, "policies deployed")):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            for row, style in self._styled():
                if runs := [run for run in self.offline_order if run in row.cells[index].runs]:
                    curve = budget.best_so_far(list(map(budget.episode_scores, runs)))
                    axes.plot(range(1, len(curve) + 1), curve, linestyle="--", **style)
        dashed = " Dashed lines deploy them in the order of their offline estimates."
        return (
            "Expected online performance: the best of so many policies, drawn with replacement."
            f"{dashed * bool(self.offline_order)} {self._resampled}"
        )

    def _tuning_panels(self, figure: Figure, curve: Any, resampled: Any, spent: str) -> list[Axes]:
        columns = self.board.columns
        panels = self._panels(figure, len(columns), 0.85 * PANEL_INCHES, self._legend(figure))
        for index, (axes, column) in enumerate(zip(panels, columns, strict=True)):
            axes.set(title=one_line(column.name))
            for row, style in self._styled():
                runs = [run for run in row.cells[index].runs if run.result is not None]
                if policies := list(map(budget.episode_scores, runs)):
                    expected = curve(policies)
                    places = range(1, len(expected) + 1)
                    axes.plot(places, expected, markevery=0.15, **style)
                    _shade(axes, places, budget.band(resampled, policies), style)
        self._label(figure, panels, spent, self._unit)
        return panels

    @property
    def _resampled(self) -> str:
        count = self._seeds.partition(" seed")[0]
        return f"Bands hold 95%, by resampling each method's {count} trained policies."

    @property
    def _unit(self) -> str:
        return "return" if self.board.by_return else "normalised score"

    @property
    def _seeds(self) -> str:
        counts = [len(cell.runs) for row in self.rows for cell in row.cells if cell.runs]
        least, most = min(counts), max(counts)
        return f"{least} to " * (least < most) + count_of(most, "seed")

    @property
    def _name_inches(self) -> float:
        return LETTER_INCHES * max(len(self._name(row)) for row in self.rows)

    def _name(self, row: Row) -> str:
        """A paper's reader has no use for "yours", unless it tells two rows apart."""
        plain = row.name.replace(YOURS, "")
        return one_line(row.name if any(r.name == plain for r in self.rows) else plain)

    def _styled(self) -> Iterator[tuple[Row, dict[str, Any]]]:
        for row, colour, marker in zip(self.rows, cycle(COLOURS), cycle(MARKERS)):
            yield row, {"color": colour, "marker": marker}

    def _require_complete(self) -> list[np.ndarray]:
        for row in self.rows:
            if row.scores is None:
                raise OffbenchError(
                    f"{row.name} has no aggregate: {row.unranked}. Choose with --entries or "
                    "--datasets."
                )
        return [row.scores for row in self.rows if row.scores is not None]

    def _band(self, results: np.ndarray) -> Any:
        if self.band == "range":
            return results.min(0), results.max(0)
        if self.band == "error":
            error = results.std(0, ddof=1) / math.sqrt(len(results))
            return results.mean(0) - error, results.mean(0) + error
        method = self.board.intervals
        found = (
            statistics.estimate(statistics.mean, at[:, None], method=method) for at in results.T
        )
        return np.transpose([each.interval or () for each in found])

    def _panels(
        self, figure: Figure, count: int, height: float, top: float, left: float = 0, **options: Any
    ) -> list[Axes]:
        fit = max(1, int((self.inches - left) / (1.0 if left else PANEL_INCHES - 0.1)))
        down = math.ceil(count / fit)
        across = math.ceil(count / down)
        tall = height if left or count > 1 else max(height, 1.9 * bool(top))
        figure.set_size_inches(self.inches, down * tall + top + 0.15)
        panels = list(figure.subplots(down, across, squeeze=False, **options).flat)
        for spare in panels[count:]:
            spare.remove()
        return panels[:count]

    def _label(self, figure: Figure, panels: list[Axes], x: str, y: str) -> None:
        if len(panels) == 1:
            panels[0].set(xlabel=x, ylabel=y)
        else:
            figure.supxlabel(x)
            if y:
                figure.supylabel(y)

    def _legend(self, figure: Figure) -> float:
        """Gives its height."""
        across = max(1, int(self.inches / (self._name_inches + 0.42)))
        down = math.ceil(len(self.rows) / across)
        handles = [Line2D([], [], **style) for _, style in self._styled()]
        spacing: Any = {"columnspacing": 1, "handlelength": 1.8, "handletextpad": 0.5}
        names, across = list(map(self._name, self.rows)), math.ceil(len(self.rows) / down)
        figure.legend(handles, names, loc="outside upper center", ncols=across, **spacing)
        return LINE_INCHES * down

    def _bars(self, axes: Axes, found: list[Estimate], rows: Sequence[Row] = ()) -> None:
        rows, colours = rows or self.rows, {row.name: s["color"] for row, s in self._styled()}
        axes.use_sticky_edges = False
        for place, (row, each) in enumerate(zip(rows, found, strict=True)):
            if each.interval:
                low, high = each.interval
                axes.barh(place, high - low, 0.6, low, color=colours[row.name], alpha=0.6)
            axes.plot([each.value] * 2, [place - 0.3, place + 0.3], color="black")
        axes.set_yticks(range(len(rows)), map(self._name, rows))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.grid(visible=False, axis="y")
        axes.tick_params(axis="y", length=0)


def _shade(axes: Axes, places: Any, ends: Any, style: dict[str, Any]) -> None:
    axes.fill_between(places, *ends, color=style["color"], alpha=0.13, linewidth=0)
