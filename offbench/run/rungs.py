"""A run that is scored on its way: it stops at each of its suite's rungs, and then goes on."""

from __future__ import annotations

from pathlib import Path

from offbench.protocol.record import RUNG_FILES, Record, read_record
from offbench.protocol.scores import CurvePoint
from offbench.run.spec import Spec


def stops(spec: Spec) -> list[int | None]:
    """The rungs before the one that was asked for, and then None."""
    rungs, asked = spec.suite.rungs if spec.suite else (), spec.options.stop_at
    return [*(rung for rung in rungs if not asked or rung < asked), None]


def stopped_at(spec: Spec, rung: int | None) -> Spec:
    """A refiner that takes no updates stands on its base at the same rung."""
    if rung is None:
        return spec
    base = stopped_at(spec.base, rung) if spec.base and not spec.takes_updates else spec.base
    return spec.but(options=spec.options.replace(stop_at=rung), base=base)


def passed(folder: Path, stop: int | None) -> Record | None:
    """The first rung at or after `stop`. Between two rungs, a run has no other record."""
    records = map(read_record, folder.glob(RUNG_FILES))
    far_enough = [record for record in records if stop and record.updates >= stop]
    return min(far_enough, key=lambda record: record.updates, default=None)


def curve_so_far(folder: Path, step: int) -> list[CurvePoint]:
    """The scores at the rungs before this step."""
    return [
        CurvePoint(step=record.updates, mean_return=found.mean_return, score=found.score)
        for record in map(read_record, folder.glob(RUNG_FILES))
        if record.updates < step and (found := record.evaluation)
    ]
