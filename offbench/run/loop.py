"""The one training loop, for a run alone or for a cohort."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from offbench.run.graph import turns
from offbench.run.graph.modes import Updater
from offbench.run.training import Pause, Training

VALIDATIONS = 10
UPDATES_PER_TURN = 100
PROGRESS_SECONDS = 0.25


def run_loop(runs: Sequence[Training], update: Updater) -> None:
    """To their last step. One that diverges or fails drops out, and the others go on."""
    try:
        if runs[0].spec.takes_updates:
            _take_updates(runs, update)
        else:  # its updates are its base's
            runs[0].history.step = runs[0].spec.last_step
            _each(runs, Training.save)
    finally:
        for run in runs:
            run.write_metrics()


def _take_updates(runs: Sequence[Training], update: Updater) -> None:
    """The runs share their steps and phases, so the first one's stand for all."""
    first, spec = runs[0], runs[0].spec
    step, last_step, parts = first.history.step, spec.last_step, spec.options.progress_checks + 1
    row_period = min(max(spec.steps // 100, 1), 1000)
    checks = {spec.steps * part // parts for part in range(1, parts)}
    validations = {spec.steps * part // VALIDATIONS for part in range(1, VALIDATIONS + 1)}
    validations = validations if spec.task.held_out else set()
    tally, flops = _Tally(runs), spec.cost.update_flops
    saved = shown = time.monotonic()
    _report(runs, step)

    while step < last_step and any(run.going for run in runs):
        if first.online:
            first.history.step = step
            first.online.keep_up(first.history)
        phase = first.policy.agent.phase(step)
        tally.add(*update(phase), flops[phase])
        step += 1
        if step % UPDATES_PER_TURN == 0:
            turns.give_way()

        last, check, validating = step == last_step, step in checks, step in validations
        if last or check or validating or step % row_period == 0:
            tally.hand_out(step)
            _each(runs, partial(Training.add_row, check=check, validating=validating))
            tally.sums.clear()
        now = time.monotonic()
        if last or now - saved >= spec.options.checkpoint_seconds:
            tally.hand_out(step)
            _each(runs, Training.save)
            saved = now
        if last or now - shown >= PROGRESS_SECONDS:
            _report(runs, step, tally)
            shown = now


class _Tally:
    """Metrics are summed on the device, a row for each run. Nothing is read until a row is due."""

    def __init__(self, runs: Sequence[Training]) -> None:
        self.runs, self.flops = runs, 0
        self.sums: dict[tuple[str, ...], tuple[Tensor | float, int]] = {
            names: (torch.stack([run.history.sums[names][0] for run in runs]), count)
            for names, (_, count) in runs[0].history.sums.items()
        }

    def add(self, names: tuple[str, ...], values: Tensor, flops: int) -> None:
        total, count = self.sums.get(names, (0.0, 0))
        self.sums[names] = total + values, count + 1
        self.flops += flops

    def hand_out(self, step: int) -> None:
        for index, run in enumerate(self.runs):
            if run.going:
                run.history.step = step
                run.history.flops += self.flops
                run.history.sums = {
                    names: (torch.atleast_2d(total)[index].clone(), count)
                    for names, (total, count) in self.sums.items()
                }
        self.flops = 0


def _report(runs: Sequence[Training], step: int, tally: _Tally | None = None) -> None:
    """A cohort pauses as one, so that it can resume as one."""
    try:
        for run in filter(lambda run: run.going, runs):
            run.on_progress(step, run.spec.last_step)
    except Pause as pause:
        if tally:
            tally.hand_out(step)
        _each(runs, Training.save)
        for run in filter(lambda run: run.going, runs):
            run.failure = pause


def _each(runs: Sequence[Training], action: Callable[[Training], None]) -> None:
    for run in runs:
        if run.going:
            run.attempt(action)
