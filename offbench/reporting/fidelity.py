"""Our scores beside published ones, each at its own length of training."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import correlation, fmean, variance
from typing import Any, Literal

import numpy as np

from offbench.catalog import listing
from offbench.protocol.record import Record
from offbench.protocol.suite import Suite, SuiteCell, SuiteDataset, load_suite
from offbench.reporting import published, rungs
from offbench.reporting.budget import episode_scores
from offbench.reporting.curves import across_seeds
from offbench.reporting.rules import method, protocol
from offbench.support.words import count_of

LEAST_TOLERANCE, FEWEST_RANKED = 5.0, 3

Verdict = Literal["matches", "above", "below", "not run", "no published score", "another length"]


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
    comparable: bool = True  # or else the published score is of a run of another length
    cloning: float | None = None  # the published score of plain cloning, at the same length
    on_a_rung: bool = False  # its runs are a board's, and not of a cell that the suite lists

    @property
    def mean(self) -> float | None:
        return fmean(self._results) if self.runs else None

    @property
    def error(self) -> float | None:
        """The standard error across seeds, or across a lone seed's episodes."""
        if not self.runs:
            return None
        values = self._results if len(self.runs) > 1 else episode_scores(self.runs[0]).tolist()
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
        if not self.comparable:
            return "another length"
        if abs(self.mean - self.published) <= self.tolerance:
            return "matches"
        return "above" if self.mean > self.published else "below"

    @property
    def easy(self) -> bool:
        """Whether it is a match that plain cloning would pass too."""
        if self.verdict != "matches" or self.cloning is None:
            return False
        assert self.published is not None and self.tolerance is not None
        return abs(self.cloning - self.published) <= self.tolerance

    @property
    def curve(self) -> list[tuple[int, float]]:
        """The mean over seeds at each progress check, and at the end."""
        steps, results = across_seeds(self.runs)
        return [(step, float(results[:, index].mean())) for index, step in enumerate(steps)]

    @property
    def _results(self) -> list[float]:
        return [run.result for run in self.runs if run.result is not None]


@dataclass(frozen=True)
class MethodLine:
    """A method on all of the first domain's datasets, at one rung."""

    entry: str
    updates: int
    mean: float
    published: float | None  # at the same length
    final: float | None  # published, at the end of a whole run
    at_its_end: bool
    seeds: int  # the fewest that any of its cells has


@dataclass(frozen=True)
class Report:
    suite: Suite
    outcomes: list[Outcome]
    left_out: int = 0  # runs that are not of their cell's seeds, length or settings
    lines: list[MethodLine] = field(default_factory=list)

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
        if easy := sum(outcome.easy for outcome in self.outcomes):
            text += f" BC's published score would pass {easy} of the matches too."
        verb = "has" if self.waiting == 1 else "have"
        return text + f" {self.waiting} more {verb} not been run." * bool(self.waiting)

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever the headline is."""
        shown = [outcome for outcome in self.outcomes if outcome.runs] or self.outcomes
        remade = [outcome.dataset.startswith(listing.REMADE_PREFIX) for outcome in self.outcomes]
        lengths = Counter(outcome.updates for outcome in shown if outcome.updates)
        seeds = sorted({len(outcome.runs or outcome.seeds) for outcome in shown})
        notes = []
        if any(remade):
            notes.append(
                f"{'The' if all(remade) else 'Most of the'} data is remade: not the originals."
            )
        if lengths:
            (usual, cells), least, most = lengths.most_common(1)[0], min(lengths), max(lengths)
            text = f"Runs are of {usual:,} updates"
            if least < most:
                text += f" in {cells} of {len(shown)} cells (from {least:,} to {most:,} in all)"
            text += f", with {' or '.join(map(str, seeds))} seed{'s' * (seeds != [1])}."
            notes.append(text)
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
        # A run has a record at each rung that it passes, and counts once.
        runs = {(o.entry, o.dataset, r.seed, r.precision) for o in self.outcomes for r in o.runs}
        precisions = Counter(precision for *_, precision in sorted(runs))
        if precisions.keys() - {"fp32"}:
            counts = " and ".join(f"{count} in {name}" for name, count in precisions.most_common())
            notes.append(f"Runs by precision: {counts}.")
        notes += rank_agreements(self.lines)
        if self.left_out:
            notes.append(
                f"Left out, for not being as the cells ask: {count_of(self.left_out, 'run')}."
            )
        return notes


def compare_with_papers(records: Iterable[Record], suite: Suite) -> Report:
    found: dict[tuple[str, str], dict[int, Record]] = {}
    records, left_out, stamp = list(records), 0, suite.stamp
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
    on_rungs, lines = _on_rungs(records, load_suite(suite.judges)) if suite.judges else ([], [])
    return Report(suite, [*on_rungs, *outcomes], left_out, lines)


def rank_agreements(lines: Sequence[MethodLine]) -> list[str]:
    """How well each rung orders the methods as their published final scores do."""
    notes = []
    for rung in sorted({line.updates for line in lines}):
        pairs = [(e.mean, e.final) for e in lines if e.updates == rung and e.final is not None]
        if len(pairs) >= FEWEST_RANKED:
            ours, theirs = np.argsort(np.argsort(pairs, axis=0), axis=0).T.tolist()
            notes.append(
                f"At {rung:,} updates, the order of {len(pairs)} methods has a Spearman "
                f"correlation of {correlation(ours, theirs):.2f} with their published final scores."
            )
    return notes


def _on_rungs(records: list[Record], board: Suite) -> tuple[list[Outcome], list[MethodLine]]:
    """Of the built-in entries as they are. Only a cell that has a figure at its length is kept."""
    outcomes, lines, stamp = [], [], board.stamp
    first_domain = next(iter(rungs.domains(board).values()))
    for entry in published.entries():
        own = [r for r in records if (r.suite, r.entry) == (stamp, entry) and _is_plain(r, board)]
        for rung in rungs.rungs_reached(own):
            standing = {(r.dataset.id, r.seed): r for r in rungs.at_rung(own, rung)}
            cells = {
                dataset.id: _at_rung(entry, dataset.id, rung, runs, board)
                for dataset in board.datasets
                if (runs := [standing[key] for key in sorted(standing) if key[0] == dataset.id])
                if all(run.status != "finished" or run.updates == rung for run in runs)
            }
            outcomes += [cell for cell in cells.values() if cell.published is not None]
            if all(dataset.id in cells for dataset in first_domain):
                whole = [cells[dataset.id] for dataset in first_domain]
                finals = [published.score(entry, cell.dataset) for cell in whole]
                columns = [
                    (c.mean, c.published, f and f.mean) for c, f in zip(whole, finals, strict=True)
                ]
                ours, theirs, final = map(_mean_of_all, zip(*columns, strict=True))
                at_end = all(cell.runs[0].planned_updates == rung for cell in whole)
                seeds = min(len(cell.runs) for cell in whole)
                lines.append(MethodLine(entry, rung, ours or 0.0, theirs, final, at_end, seeds))
    return outcomes, lines


def _mean_of_all(values: Sequence[Any]) -> float | None:
    return None if None in values else fmean(values)


def _is_plain(record: Record, board: Suite) -> bool:
    dataset = board.dataset(record.dataset.id)
    if not (dataset and record.algorithm.built_in) or record.tuning or record.data_tools:
        return False
    cell = SuiteCell(entry=record.entry, dataset=dataset.id)
    return _keeps_to(record, board, cell) and _same_test(record, dataset)


def _at_rung(entry: str, dataset: str, rung: int, runs: list[Record], board: Suite) -> Outcome:
    length = None if rung == runs[0].planned_updates else rung
    theirs = published.score(entry, dataset, length)
    return Outcome(
        entry=entry,
        dataset=dataset,
        updates=rung,
        seeds=board.seeds,
        runs=runs,
        published=theirs.mean if theirs else None,
        published_std=theirs.std if theirs else None,
        source=theirs.source.text if theirs else "",
        cloning=published.cloning(dataset, length),
        on_a_rung=True,
    )


def _fills(record: Record, suite: Suite, cell: SuiteCell) -> bool:
    return record.status != "stopped" and _keeps_to(record, suite, cell)


def _keeps_to(record: Record, suite: Suite, cell: SuiteCell) -> bool:
    rules = protocol.in_cell, method.changed_settings
    scored = not record.online and record.result is not None
    return scored and not any(any(rule(record, suite, cell)) for rule in rules)


def _same_test(record: Record, dataset: SuiteDataset) -> bool:
    """The suite's hash covers neither its datasets nor their episodes."""
    played = len(record.evaluation.returns) if record.evaluation else dataset.episodes
    return played == dataset.episodes and dataset.recipe in (None, record.dataset.recipe)


def _outcome(suite: Suite, cell: SuiteCell, by_seed: dict[int, Record]) -> Outcome:
    runs, theirs = [by_seed[seed] for seed in sorted(by_seed)], cell.published
    return Outcome(
        entry=cell.entry,
        dataset=cell.dataset,
        updates=runs[0].planned_updates if runs else cell.updates,
        seeds=cell.seeds or suite.seeds,
        runs=runs,
        published=theirs.mean if theirs else None,
        published_std=theirs.std if theirs else None,
        source=theirs.source if theirs else "",
        settings=cell.settings,
        comparable=not (theirs and cell.updates and theirs.updates not in (None, cell.updates)),
    )


def _departure(outcome: Outcome) -> str:
    changes = ", ".join(f"{name} = {value}" for name, value in outcome.settings.items())
    return f"The cell of {outcome.entry} on {outcome.dataset} departs from the preset: {changes}."
