"""A suite's runs: list them, skip those that have ended, and run the rest."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from offbench.agent import RefinerConfig
from offbench.catalog.named import is_at_hand
from offbench.code.algorithm_files import find_algorithm
from offbench.contract.settings import find_preset
from offbench.protocol.record import RESULT_FILE, Record, read_record
from offbench.protocol.results import keep_suite
from offbench.protocol.suite import Entry, Suite
from offbench.run import folder
from offbench.run.base import base_entry, options_for_base
from offbench.run.claim import find
from offbench.run.options import Options
from offbench.support.errors import OffbenchError, unknown
from offbench.support.progress import progress_bars
from offbench.support.words import count_of
from offbench.sweep.job import Job, Tasks, spec_of
from offbench.sweep.worker import OUT_OF_TIME, Executor, Failure

log = logging.getLogger(__name__)


def list_jobs(
    suite: Suite,
    entries: Sequence[Entry],
    seeds: Sequence[int],
    out: Path,
    options: Options,
    data_folder: Path = Path(),
    datasets: Sequence[str] = (),
) -> list[Job]:
    """A dataset's path is looked for in `data_folder` first, which is where the suite's file is.

    A cell that has fewer seeds than its suite runs only those, and any from outside the suite.
    """
    entries = [entry for index, entry in enumerate(entries) if entry not in entries[:index]]
    wanted = suite.dataset_ids(datasets)
    for entry in entries:
        if suite.cells and entry.name not in (listed := {cell.entry for cell in suite.cells}):
            hint = f"Run it on {suite.judges}, which takes any method." if suite.judges else ""
            raise unknown(f"entry of {suite.name}", entry.name, sorted(listed), hint)
        find_preset(find_algorithm(entry.algorithm).agent_class, suite.preset)
    jobs = [
        Job(
            suite=suite,
            entry=entry.replace(settings=entry.settings | cell.settings),
            dataset=dataset,
            source=str(beside) if beside.exists() else dataset.id,
            seed=seed,
            folder=folder.default_folder(out, entry.name, dataset.id, seed),
            options=options.replace(steps=cell.updates),
        )
        for entry in entries  # so that rows are completed one after another
        for seed in dict.fromkeys(seeds)
        for dataset in suite.datasets
        if dataset.id in wanted or not wanted
        if (cell := suite.cell(entry.name, dataset.id))
        if seed in (cell.seeds or suite.seeds) or seed not in suite.seeds
        for beside in [data_folder / dataset.id]
    ]
    if not jobs:
        raise OffbenchError(f"{suite.name} has no cell for those entries, datasets and seeds.")
    for shared, count in Counter(job.folder for job in jobs).items():
        if count > 1:
            raise OffbenchError(
                f"Two runs would share {shared}: two algorithms or datasets have the same name. "
                "Rename one file."
            )
    return jobs


@dataclass(frozen=True)
class Swept:
    records: dict[Path, Record]  # by each job's `folder`, though the run may be beside that
    failures: list[tuple[Job, Failure]]


def run_sweep(jobs: Sequence[Job], out: Path, executor: Executor) -> Swept:
    with folder.locked(out, "benchmark"):
        executor.wait_for_strays()
        keep_suite(jobs[0].suite, out)
        records, pending = sort_out(jobs := with_bases(jobs))
        runs = count_of(len(jobs), "run")
        log.info("%s: %d already ended, %d to run.", runs, len(records), len(pending))
        swept, needed = Swept(records, []), {base.folder for base in bases_of(pending)}
        if bases := [job for job in pending if job.folder in needed]:
            _run_with_progress(bases, executor, swept)
        _run_with_progress([job for job in pending if job not in bases], executor, swept)
        return swept


def sort_out(jobs: Sequence[Job], fetch: bool = True) -> tuple[dict[Path, Record], list[Job]]:
    """The records of those that have ended, and the rest. A refused one says so as it runs."""
    records, pending, tasks, said = {}, [], Tasks(), set[str]()
    for job in jobs:
        claim, begun = None, any(place.is_dir() for place in folder.beside(job.folder))
        if begun and (fetch or is_at_hand(job.source)):
            with suppress(Exception):  # the run meets it again, and logs it
                claim = find(spec_of(job, tasks))
        if claim and claim.ended and claim.earlier:
            records[job.folder] = claim.earlier
            continue
        pending.append(job.replace(log_folder=claim and claim.folder))
        if claim and claim.news and (kind := f"{job.entry.name} {job.source}") not in said:
            log.info(claim.news)
            said.add(kind)
    return records, pending


def with_bases(jobs: Sequence[Job]) -> list[Job]:
    return list({job.folder: job for job in (*jobs, *bases_of(jobs))}.values())


def bases_of(jobs: Sequence[Job]) -> list[Job]:
    """The runs that the refiners among them start from."""
    # Once for each file, since finding a user's algorithm executes it.
    names = dict.fromkeys(job.entry.algorithm for job in jobs)
    codes = {name: find_algorithm(name) for name in names}
    found = {}
    for job in jobs:
        code = codes[job.entry.algorithm]
        config = find_preset(code.agent_class, job.suite.preset).config
        if not isinstance(config, RefinerConfig):
            continue
        entry = base_entry(job.entry.settings.get("base", config.base), code, job.suite)
        home, options = folder.of_another_entry(job.folder, entry.name), job.options
        found[home] = job.replace(entry=entry, folder=home, options=options_for_base(options, code))
    return list(found.values())


def _run_with_progress(jobs: Sequence[Job], executor: Executor, swept: Swept) -> None:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with progress_bars(console) as bars:
        overall = bars.add_task("runs", total=len(jobs))
        tasks: dict[Path, Any] = {}

        def on_progress(job: Job, step: int, steps: int) -> None:
            if job.folder not in tasks:
                tasks[job.folder] = bars.add_task(job.label, total=steps, completed=step)
            bars.update(tasks[job.folder], completed=step)

        with closing(executor.run(jobs, on_progress)) as ended:
            for count, (job, outcome) in enumerate(ended, start=1):
                if job.folder in tasks:
                    bars.remove_task(tasks[job.folder])
                bars.advance(overall)
                if isinstance(outcome, Path):
                    record = swept.records[job.folder] = read_record(outcome / RESULT_FILE)
                    console.print(f"[{count}/{len(jobs)}] {job.label}: {_describe(record)}")
                    continue
                swept.failures.append((job, outcome))
                if outcome.cause != OUT_OF_TIME:
                    console.print(f"[{count}/{len(jobs)}] {job.label}: failed")


def _describe(record: Record) -> str:
    if record.by_reward:
        return ", ".join(f"{each.reward_name} {each.result:z.1f}" for each in record.apart())
    if record.evaluation is None:
        return record.status
    kind = "return" if record.evaluation.score is None else "score"
    return f"{kind} {record.result:z.1f} in {record.seconds:.0f} s"
