"""Charts for web pages: matplotlib's SVG, in the page's own colours and font."""

from __future__ import annotations

import io
import math
import re
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BINS, MOST_LABELS, TRACE_POINTS = 30, 8, 150
SERIES = ["#0072b2", "#c24e00", "#00845f", "#a8508a", "#9a7400", "#3b8fc2"]
SOFT, LINE = "#5a6475", "#d9dee7"
# Each colour is written as one of the page's CSS variables, so a chart follows a dark theme.
_VARIABLES = {SOFT: "soft", LINE: "line", **{colour: f"s{n}" for n, colour in enumerate(SERIES)}}
_STYLE: Any = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], SOFT),
    **dict.fromkeys(["axes.edgecolor", "grid.color"], LINE),
    **dict.fromkeys([f"axes.spines.{side}" for side in ("top", "right", "left")], False),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 0),  # marks would need ids
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "font.size": 11,
    "svg.fonttype": "none",
    "svg.hashsalt": "offbench",
    "text.parse_math": False,  # a $ in a name is a $
}


@dataclass
class Chart:
    title: str
    caption: str = ""
    legend: list[str] = field(default_factory=list)  # in the order of SERIES
    has_level: bool = False  # a dashed line, to compare with
    tips: list[str] = field(default_factory=list)
    svg: Markup = field(default_factory=Markup)

    def tip(self, text: str) -> dict[str, Any]:
        """For an artist, which then shows this under the pointer."""
        self.tips.append(text)
        return {"gid": f"tip{len(self.tips) - 1}"}

    @contextmanager
    def drawing(
        self, width: int, height: int, margins: tuple[int, int, int, int] = (46, 22, 14, 8)
    ) -> Iterator[Axes]:
        """Margins are left, bottom, right and top. Fixed ones take a third of the time."""
        left, bottom, right, top = np.divide(margins, (width, height) * 2)
        with mpl.rc_context(_STYLE):
            figure = Figure(figsize=(width / 72, height / 72), frameon=False)
            axes = figure.add_axes((left, bottom, 1 - left - right, 1 - bottom - top), frame_on=0)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            yield axes
            figure.savefig(text := io.StringIO(), format="svg")
        self.svg = self._for_a_page(ET.fromstring(text.getvalue()))

    def _for_a_page(self, root: ET.Element) -> Markup:
        """Several share a page, so none may keep a style sheet or an id of its own."""
        for node in root.iter():
            node.tag = node.tag.rpartition("}")[2]
            node[:] = [each for each in node if not each.tag.endswith(("}metadata", "}defs"))]
            node.attrib = {key.rpartition("}")[2]: value for key, value in node.items()}
            for unwanted in ("target", "clip-path"):
                node.attrib.pop(unwanted, None)
            if (name := node.attrib.pop("id", "")).startswith("tip"):
                node.insert(0, title := ET.Element("title"))
                title.text = self.tips[int(name[3:])]
            if style := node.get("style"):
                style = re.sub(r"font: (\S+px)[^;]*|font-family:[^;]*;?", _size_alone, style)
                node.set("style", re.sub(r"#\w{6}", _themed, style))
            if node.tag == "path":
                node.set("d", re.sub(r"(\.\d)\d+|\s+(?=[A-Za-z])", r"\1", node.get("d", "")))
            if node.tag == "a":
                node.set("tabindex", "-1")
            node.tail, node.text = None, node.text if node.tag in ("text", "title") else None
        label = f"{self.title}: {self.caption}" if self.caption else self.title
        root.attrib = {"class": "plot", "viewBox": root.attrib["viewBox"], "role": "img"}
        root.set("aria-label", label)
        return Markup(ET.tostring(root, encoding="unicode", short_empty_elements=True))


def _size_alone(font: re.Match) -> str:
    return f"font-size: {font[1]}" if font[1] else ""


def _themed(colour: re.Match) -> str:
    name = _VARIABLES.get(colour[0])
    return f"var(--{name}, {colour[0]})" if name else colour[0]


def histogram(title: str, values: np.ndarray, unit: str, width: int = 320) -> Chart:
    least, most, mean = float(values.min()), float(values.max()), values.mean(dtype=np.float64)
    counts, edges = np.histogram(values.astype(np.float64), BINS + (least == most))
    shown = [number(value, most - least) for value in (float(mean), least, most)]
    chart = Chart(title, "{} by value; mean {}, from {} to {}".format(unit, *shown))
    with chart.drawing(width, 150) as axes:
        # A lone value in a bin is often the one that matters, so it is never too low to see.
        heights = np.where(counts, np.maximum(counts, counts.max() / 80), 0)
        axes.stairs(heights, edges, fill=True, color=SERIES[0])
        axes.xaxis.set_major_formatter(lambda value, _: number(value, most - least))
        _count_upwards(axes)
    return chart


def categories(title: str, names: Sequence[str], counts: np.ndarray) -> Chart:
    chart = Chart(title, f"{len(names)} actions; the commonest is {names[int(counts.argmax())]}")
    with chart.drawing(320, 150) as axes:
        axes.stairs(counts, np.arange(len(names) + 1) - 0.5, fill=True, color=SERIES[0])
        labelled = range(0, len(names), math.ceil(len(names) / MOST_LABELS))
        axes.set_xticks(labelled, [names[index][:10] for index in labelled])
        _count_upwards(axes)
    return chart


def trace(title: str, values: np.ndarray) -> Chart:
    """A sensor that sticks or drifts shows here, and in no histogram."""
    starts = np.unique(np.linspace(0, len(values) - 1, TRACE_POINTS).astype(int))
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    chart = Chart(title, "its range, through the log's steps")
    with chart.drawing(320, 150) as axes:
        axes.fill([*starts, *starts[::-1]], [*low, *high[::-1]], color=SERIES[0], alpha=0.8)
        axes.xaxis.set_major_formatter(brief)
        axes.yaxis.set_major_formatter(lambda value, _: number(value, float(np.ptp(values))))
    return chart


def _count_upwards(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.yaxis.set_major_formatter(brief)


def brief(value: float, _place: float = 0) -> str:
    if 1e6 <= abs(value) < 1e9:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if 1e3 <= abs(value) < 1e6 else f"{value:g}"


def number(value: float, within: float = 0) -> str:
    """Four digits, or as many more as tell apart values in a range that is `within` wide."""
    if 0 < 20 * within < abs(value) < 1e9 and abs(value) >= 1e-3:
        decimals = max(0, 1 - math.floor(math.log10(within)))
        return f"{value:,.{decimals}f}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
