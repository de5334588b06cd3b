"""Our scores beside published ones, for a suite that is a table of cells."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, variance
from typing import Any, Literal

from offbench.protocol.record import Record
from offbench.protocol.suite import Suite, SuiteCell, SuiteDataset
from offbench.reporting.curves import across_seeds
from offbench.reporting.rules import method, protocol
from offbench.sources import catalog

LEAST_TOLERANCE = 5.0

Verdict = Literal["matches", "above", "below", "not run", "no published score"]


@dataclass(frozen=True)
class Outcome:
    entry: str
    dataset: str
    updates: int | None  # None if it is the preset's own length, and nothing has been run
    seeds: tuple[int, ...]  # as planned
    runs: list[Record]  # so far
    published: float | None
    published_std: float | None
    source: str
    settings: dict[str, Any] = field(default_factory=dict)  # where the cell departs from the preset

    @property
    def mean(self) -> float | None:
        return fmean(self._results) if self.runs else None

    @property
    def error(self) -> float | None:
        """The standard error across seeds, or across a lone seed's episodes."""
        if not self.runs:
            return None
        values = self._results if len(self.runs) > 1 else _episode_scores(self.runs[0])
        return math.sqrt(variance(values) / len(values)) if len(values) > 1 else 0.0

    @property
    def tolerance(self) -> float | None:
        if self.error is None or self.published is None:
            return None
        return max(LEAST_TOLERANCE, 2 * math.hypot(self.published_std or 0, self.error))

    @property
    def verdict(self) -> Verdict:
        if self.mean is None:
            return "not run"
        if self.published is None or self.tolerance is None:
            return "no published score"
        if abs(self.mean - self.published) <= self.tolerance:
            return "matches"
        return "above" if self.mean > self.published else "below"

    @property
    def curve(self) -> list[tuple[int, float]]:
        """The mean over seeds at each progress check, and at the end."""
        steps, results = across_seeds(self.runs)
        return [(step, float(results[:, index].mean())) for index, step in enumerate(steps)]

    @property
    def _results(self) -> list[float]:
        return [run.result for run in self.runs if run.result is not None]


@dataclass(frozen=True)
class Report:
    suite: Suite
    outcomes: list[Outcome]
    left_out: int = 0  # runs that are not of their cell's seeds, length or settings

    def count(self, *verdicts: Verdict) -> int:
        return sum(outcome.verdict in verdicts for outcome in self.outcomes)

    @property
    def matched(self) -> int:
        return self.count("matches")

    @property
    def judged(self) -> int:
        return self.count("matches", "above", "below")

    @property
    def waiting(self) -> int:
        return self.count("not run")

    @property
    def headline(self) -> str:
        if not self.judged:
            return f"No cell has been set beside a published score yet; {self.waiting} are to run."
        sides = {"above": self.count("above"), "below": self.count("below")}
        misses = [f"{cells} {side} it" for side, cells in sides.items() if cells]
        text = f"{self.matched} of {self.judged} cells match the published score"
        text += f". The misses: {' and '.join(misses)}." if misses else "."
        verb = "has" if self.waiting == 1 else "have"
        return text + f" {self.waiting} more {verb} not been run." * bool(self.waiting)

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever the headline is."""
        shown = [outcome for outcome in self.outcomes if outcome.runs] or self.outcomes
        remade = [outcome.dataset.startswith(catalog.REMADE_PREFIX) for outcome in self.outcomes]
        lengths = Counter(outcome.updates for outcome in shown if outcome.updates)
        seeds = sorted({len(outcome.runs or outcome.seeds) for outcome in shown})
        notes = []
        if any(remade):
            which = "The data is" if all(remade) else "D4RL's and OGBench's data is"
            notes.append(f"{which} remade by its recipes, on a newer simulator: not the originals.")
        elif any(outcome.dataset in catalog.d4rl() for outcome in self.outcomes):
            notes.append("The data is D4RL's own, but policies are scored on a newer simulator.")
        if lengths:
            (usual, cells), least, most = lengths.most_common(1)[0], min(lengths), max(lengths)
            text = f"Runs are of {usual:,} updates"
            if least < most:
                text += f" in {cells} of {len(shown)} cells (from {least:,} to {most:,} in all)"
            text += f", with {' or '.join(map(str, seeds))} seed{'s' * (seeds != [1])}."
            notes.append(text + " Most of the papers take 1,000,000." * any(remade))
        return notes + [_departure(outcome) for outcome in shown if outcome.settings]

    @property
    def notes(self) -> list[str]:
        notes = [
            *self.caveats,
            "Ours is the mean ± e, its standard error across seeds, or across episodes where there "
            "is one seed. A published score is the mean ± s, its standard deviation.",
            f"A cell matches if the two means are within max({LEAST_TOLERANCE:g}, 2 sqrt(s² + e²)),"
            " with s = 0 where none was published.",
        ]
        if any(run.status == "diverged" for outcome in self.outcomes for run in outcome.runs):
            notes.append("A diverged run counts as 0.")
        precisions = Counter(run.precision for outcome in self.outcomes for run in outcome.runs)
        if precisions.keys() - {"fp32"}:
            counts = " and ".join(f"{runs} in {name}" for name, runs in precisions.most_common())
            notes.append(f"Runs by precision: {counts}.")
        if self.left_out:
            notes.append(f"{self.left_out} runs are left out: they are not as their cells ask.")
        return notes


def compare_with_papers(records: Iterable[Record], suite: Suite) -> Report:
    found: dict[tuple[str, str], dict[int, Record]] = {}
    left_out, stamp = 0, suite.stamp
    for record in (record for record in records if record.suite == stamp):
        dataset = suite.dataset(record.dataset.id)
        cell = dataset and suite.cell(record.entry, dataset.id)
        if dataset and cell and _fills(record, suite, cell) and _same_test(record, dataset):
            found.setdefault((cell.entry, cell.dataset), {})[record.seed] = record
        else:
            left_out += 1
    outcomes = [
        _outcome(suite, cell, found.get((cell.entry, cell.dataset), {})) for cell in suite.cells
    ]
    return Report(suite, outcomes, left_out)


def _fills(record: Record, suite: Suite, cell: SuiteCell) -> bool:
    whole = record.status != "stopped" and not record.online and record.result is not None
    rules = protocol.in_cell, method.changed_settings
    return whole and not any(any(rule(record, suite, cell)) for rule in rules)


def _same_test(record: Record, dataset: SuiteDataset) -> bool:
    """The suite's hash covers neither its datasets nor their episodes."""
    played = len(record.evaluation.returns) if record.evaluation else dataset.episodes
    return played == dataset.episodes and dataset.recipe in (None, record.dataset.recipe)


def _outcome(suite: Suite, cell: SuiteCell, by_seed: dict[int, Record]) -> Outcome:
    runs, published = [by_seed[seed] for seed in sorted(by_seed)], cell.published
    return Outcome(
        entry=cell.entry,
        dataset=cell.dataset,
        updates=runs[0].planned_updates if runs else cell.updates,
        seeds=cell.seeds or suite.seeds,
        runs=runs,
        published=published.mean if published else None,
        published_std=published.std if published else None,
        source=published.source if published else "",
        settings=cell.settings,
    )


def _departure(outcome: Outcome) -> str:
    changes = ", ".join(f"{name} = {value}" for name, value in outcome.settings.items())
    return f"The cell of {outcome.entry} on {outcome.dataset} departs from the preset: {changes}."


def _episode_scores(run: Record) -> list[float]:
    if run.evaluation is None:
        return []
    if run.evaluation.successes:
        return [100.0 * success for success in run.evaluation.successes]
    references = run.environment and run.environment.references
    return [references.score(each) if references else each for each in run.evaluation.returns]
