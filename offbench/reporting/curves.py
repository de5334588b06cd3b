"""Learning curves: a run's progress checks, and then its final evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from offbench.protocol.record import Record
from offbench.protocol.scores import CurvePoint


def points(run: Record) -> list[CurvePoint]:
    if run.evaluation is None:
        return list(run.curve)
    score = None if run.evaluation.score is None else run.result
    step = run.online.steps_by(run.updates) if run.online else run.updates
    last = CurvePoint(step=step, mean_return=fmean(run.evaluation.returns), score=score)
    return [*(point for point in run.curve if point.step < step), last]


def across_seeds(runs: Sequence[Record]) -> tuple[list[int], np.ndarray]:
    """The steps at which every run has a result, and those results as (runs, steps).

    As in the tables, a run scores 0 once it has diverged, and is left out if there is no score.
    """
    curves = [
        {p.step: p.mean_return if p.score is None else p.score for p in points(run)}
        for run in runs
        if run.result is not None
    ]
    steps = sorted({step for curve in curves for step in curve})
    for run, curve in zip((run for run in runs if run.result is not None), curves, strict=True):
        if run.status == "diverged":
            curve |= {step: 0.0 for step in steps if step > max(curve, default=0)}
    shared = [step for step in steps if all(step in curve for curve in curves)]
    return shared, np.array([[curve[step] for step in shared] for curve in curves])
