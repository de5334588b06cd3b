"""Ours against the published score: a dot for each cell."""

from __future__ import annotations

import textwrap
from collections.abc import Callable

from matplotlib.patches import Circle

from offbench.reporting.charts import SERIES, SOFT, Chart
from offbench.reporting.fidelity import LEAST_TOLERANCE, Outcome, Report

KEY = f"Hollow dots miss. Bars are our standard error, and the band is ± {LEAST_TOLERANCE:g}."
LINE_POINTS = 15


def scatter(
    report: Report, link: Callable[[Outcome], str | None] = lambda _: None, notes: str = ""
) -> Chart:
    cells = [
        (each, each.published, each.mean)
        for each in report.outcomes
        if each.published is not None and each.mean is not None and each.comparable
    ]
    values = [0.0, 100.0, *(value for _, *pair in cells for value in pair)]
    low, high, reach = min(values) - 8, max(values) + 8, LEAST_TOLERANCE
    lines = textwrap.wrap(notes, 64)
    chart, below = Chart("Ours against the published score", report.headline), len(lines)
    margins = 50, 40 + LINE_POINTS * below, 10, 10
    with chart.drawing(400, 390 + LINE_POINTS * below, margins) as axes:
        axes.set(xlim=(low, high), ylim=(low, high), xlabel="published score", ylabel="our score")
        edges = [low, low, high - reach, high, high, low + reach]
        axes.fill(edges, [low, low + reach, high, high, high - reach, low], SERIES[0], alpha=0.12)
        axes.plot([low, high], [low, high], color=SERIES[0], linewidth=0.7)
        for each, theirs, ours in cells:
            ends = [max(ours - (each.error or 0), low), min(ours + (each.error or 0), high)]
            axes.plot([theirs] * 2, ends, color=SOFT, linewidth=0.6, zorder=1)
            tip = f"{each.entry} on {each.dataset}: ours {ours:z.1f}, published {theirs:z.1f}"
            matches = each.verdict == "matches"
            dot = Circle((theirs, ours), (high - low) / 100, **chart.tip(tip))
            dot.set(color=SERIES[not matches], fill=matches, lw=1.5, url=link(each), zorder=2)
            axes.add_artist(dot)
        axes.figure.text(0.02, 0.01, "\n".join(lines), va="bottom")
    return chart


def scatter_svg(report: Report) -> str:
    """A file of its own, which says what it shows."""
    svg = str(scatter(report, notes=" ".join([report.headline, KEY, *report.caveats])).svg)
    whole = 'xmlns="http://www.w3.org/2000/svg" width="480" font-family="sans-serif"'
    return svg.replace('class="plot"', f'{whole} style="background: white"', 1) + "\n"
