"""A suite's runs: list them, skip those that have ended, run the rest, write the table."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from offbench import resources
from offbench.benchmark.local import LOG_FILE, run_jobs
from offbench.benchmark.worker import Job
from offbench.devices import find_device
from offbench.errors import OffbenchError
from offbench.files import write_text
from offbench.loader import find_algorithm, source_hash
from offbench.protocol.record import RESULT_FILE, Record, find_records, read_record
from offbench.protocol.suite import Suite, find_entry
from offbench.reporting.table import Table, make_tables, result_of, to_markdown
from offbench.settings import find_preset
from offbench.training import folder
from offbench.training.display import progress_bars
from offbench.training.options import Options

TABLE_FILE = "leaderboard.md"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    tables: list[Table]
    failures: list[tuple[Job, str]]


def list_jobs(
    suite: Suite, algorithms: Sequence[str], seeds: Sequence[int], out: Path, flags: dict[str, Any]
) -> list[Job]:
    entries = {name: find_entry(name) for name in algorithms}
    for name, count in Counter(entry.name for entry in entries.values()).items():
        if count > 1:
            raise OffbenchError(f"Two of the algorithms are called {name}. Rename one file.")
    for entry in entries.values():
        find_preset(find_algorithm(entry.algorithm).agent_class, suite.preset)
    for seed in seeds:
        find_device(Options.split({**flags, "seed": seed})[0].device)
    return [
        Job(
            suite=suite,
            algorithm=name,
            entry=entry.name,
            dataset=dataset,
            seed=seed,
            folder=folder.default_folder(out, entry.name, dataset.id, seed),
            flags=flags,
        )
        for seed in dict.fromkeys(seeds)
        for dataset in suite.datasets
        for name, entry in entries.items()
    ]


def run_sweep(jobs: Sequence[Job], out: Path, workers: int) -> Outcome:
    with folder.locked(out, "benchmark"):
        pending = [job for job in jobs if not _has_ended(job)]
        log.info(
            "%d runs: %d have already ended, %d to run on %d workers.",
            len(jobs),
            len(jobs) - len(pending),
            len(pending),
            workers,
        )
        failures = _run_with_progress(pending, workers)
        records = [record for record in find_records(out) if record.suite == jobs[0].suite.stamp]
        tables = make_tables(records)
        if tables:
            write_text(out / TABLE_FILE, "\n".join(map(to_markdown, tables)))
    return Outcome(tables, failures)


def _has_ended(job: Job) -> bool:
    """Where code or suite have changed, the run itself decides, and says why."""
    try:
        record = read_record(job.folder / RESULT_FILE)
    except OffbenchError:
        return False
    if record.suite != job.suite.stamp or record.seed != job.seed:
        return False
    path = Path(job.algorithm).expanduser()
    if path.suffix == ".py":
        beside = path.with_name(f"{record.algorithm.name}.py")
        return beside.is_file() and source_hash(beside.read_bytes()) == record.algorithm.source_hash
    if not record.algorithm.built_in or record.algorithm.name not in resources.algorithm_names():
        return False
    if find_algorithm(record.algorithm.name).source_hash != record.algorithm.source_hash:
        log.warning(
            "%s was trained by another version of %s.py. Remove it to train again.",
            job.folder,
            record.algorithm.name,
        )
    return True


def _run_with_progress(jobs: Sequence[Job], workers: int) -> list[tuple[Job, str]]:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    failures = []
    with progress_bars(console) as bars:
        overall = bars.add_task("runs", total=len(jobs))
        tasks: dict[Path, Any] = {}

        def on_progress(job: Job, step: int, steps: int) -> None:
            if job.folder not in tasks:
                tasks[job.folder] = bars.add_task(job.label, total=steps, completed=step)
            bars.update(tasks[job.folder], completed=step)

        with closing(run_jobs(jobs, workers, on_progress)) as ended:
            for count, (job, error) in enumerate(ended, start=1):
                if job.folder in tasks:
                    bars.remove_task(tasks[job.folder])
                bars.advance(overall)
                if error:
                    failures.append((job, f"{error} (log: {job.folder / LOG_FILE})"))
                outcome = "failed" if error else _describe(read_record(job.folder / RESULT_FILE))
                console.print(f"[{count}/{len(jobs)}] {job.label}: {outcome}")
    return failures


def _describe(record: Record) -> str:
    if record.evaluation is None:
        return record.status
    kind = "return" if record.evaluation.score is None else "score"
    return f"{kind} {result_of(record):.1f} in {record.seconds:.0f} s"
