"""Progress with the time left: a bar on a terminal, an occasional line in a log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich import progress
from rich.console import Console

LINE_SECONDS = 30


@contextmanager
def progress_bars(console: Console) -> Iterator[progress.Progress]:
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=3600,  # a sweep's runs end minutes apart
    )
    with bars if console.is_terminal else nullcontext():
        yield bars


@contextmanager
def show_progress(label: str, unit: str = "updates") -> Iterator[Callable[[int, int], None]]:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    printed = time.monotonic() - LINE_SECONDS + 5
    with progress_bars(console) as bars:
        task = bars.add_task(label, total=None)

        def show(step: int, steps: int) -> None:
            nonlocal printed
            if bars.tasks[0].total is None:  # so that resumed updates do not count as speed
                bars.reset(task, total=steps, completed=step)
            bars.update(task, completed=step)
            left = bars.tasks[0].time_remaining
            if not console.is_terminal and left and time.monotonic() - printed >= LINE_SECONDS:
                console.print(f"{label}: {step:,}/{steps:,} {unit}, {timedelta(seconds=left)} left")
                printed = time.monotonic()

        yield show
