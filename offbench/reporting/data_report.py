"""`offbench data report`: one HTML page that loads nothing from anywhere."""

from __future__ import annotations

import re
from itertools import islice
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from offbench.data import diagnostics
from offbench.data.dataset import Dataset
from offbench.data.faults import columns_of
from offbench.data.statistics import mean_and_std, summary
from offbench.reporting import charts
from offbench.support.errors import OffbenchError
from offbench.support.files import write_text

FINE_BINS, COARSE_BINS = 100, 5
MOST_CHARTED = 32  # columns of each kind


def write_report(
    dataset: Dataset, out: Path | None, reference: Dataset | None = None
) -> tuple[Path, list[str]]:
    """Returns where the page is, and its warnings."""
    path = out or Path(re.sub(r"[^\w-]+", "-", dataset.origin.id) + "-report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise OffbenchError(f"--out must end in .html, so that no data is written over: {path}.")
    warnings = diagnostics.warnings(dataset)
    observations, names = dataset.observations, dataset.observation_space.names
    columns = zip(
        names,
        *mean_and_std(observations),
        observations.min(0),
        observations.max(0),
        strict=True,
    )
    templates = Environment(
        loader=PackageLoader("offbench.reporting"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"number": charts.number, "with_code": _with_code}
    page = templates.get_template("data_report.html").render(
        facts=summary(dataset),
        warnings=warnings,
        unchecked=diagnostics.unchecked(dataset),
        account=dataset.origin.account,
        quality=diagnostics.trajectory_quality(dataset, reference),
        coverages={
            bins: diagnostics.coverage(dataset, reference, bins)
            for bins in (FINE_BINS, COARSE_BINS)
        },
        has_reference=reference is not None,
        episode_charts=_episode_charts(dataset),
        action_charts=_action_charts(dataset),
        columns=columns,
        observation_charts=[
            chart
            for name, values in islice(columns_of(names, observations), MOST_CHARTED)
            for chart in (charts.histogram(name, values, "steps"), charts.trace(name, values))
        ],
        uncharted=max(len(names) - MOST_CHARTED, 0),
    )
    write_text(path, page)
    return path, warnings


def _with_code(text: str) -> Markup:
    """Flags, and words in backticks, as code. All else stays text."""
    pieces = re.split(r"(`[^`]+`|(?<!\S)--[a-z][a-z-]*(?: (?:\d+|none|terminated)\b)?)", text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(p.strip("`")) if at % 2 else p for at, p in enumerate(pieces))


def _episode_charts(dataset: Dataset) -> list[charts.Chart]:
    lengths = charts.histogram("Length", dataset.lengths, "episodes")
    if not dataset.has_rewards:
        return [lengths]
    returns = charts.histogram("Return", dataset.returns, "episodes")
    return [returns, lengths, charts.histogram("Reward of a step", dataset.rewards, "steps")]


def _action_charts(dataset: Dataset) -> list[charts.Chart]:
    if dataset.without_actions is not None:
        dataset = dataset.select(~dataset.without_actions)
    space = dataset.action_space
    if space.values is not None:
        counts = np.bincount(dataset.actions, minlength=space.size)
        return [charts.categories(space.names[0], list(map(str, space.values)), counts)]
    return [
        charts.histogram(name, values, "steps")
        for name, values in islice(columns_of(space.names, dataset.actions), MOST_CHARTED)
    ]
