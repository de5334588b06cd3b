"""Searching a few settings on seeds that the board never uses, and stating what that spent."""

from __future__ import annotations

import itertools
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings
from offbench.protocol.record import Record, Tuning
from offbench.protocol.results import locate_records
from offbench.protocol.suite import Entry, Suite
from offbench.run.options import Options
from offbench.support.errors import OffbenchError
from offbench.support.files import write_text
from offbench.sweep import ranges
from offbench.sweep.job import Job, spec_of
from offbench.sweep.jobs import list_jobs
from offbench.sweep.variations import combinations

FIRST_SEED = 100


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    jobs: list[Job]


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    results: dict[
        str, list[float | None]
    ]  # for each domain, each trial's mean; None if it diverged


def free_seed(suite: Suite) -> int:
    return next(seed for seed in itertools.count(FIRST_SEED) if seed not in suite.seeds)


def list_trials(
    entry: Entry,
    suite: Suite,
    search: Mapping[str, Sequence[Any]],
    datasets: Sequence[str],
    seeds: Sequence[int],
    out: Path,
    options: Options,
    data_folder: Path = Path(),
    draws: int | None = None,
) -> list[Trial]:
    """One for each combination in `search`, or for each draw. It defaults to the algorithm's."""
    if taken := sorted(set(seeds) & set(suite.seeds)):
        raise OffbenchError(
            f"Seed {taken[0]} is one that {suite.name} is scored on, and tuning on it flatters "
            f"the result. Use seeds from {free_seed(suite)} up."
        )
    if entry.tuning:
        raise OffbenchError(f"{entry.name} is already tuned. Tune {entry.algorithm} itself.")
    if suite.cells:
        raise OffbenchError(f"Each cell of {suite.name} fixes its settings, so nothing is tuned.")
    wanted = datasets or suite.tuning_datasets or [suite.datasets[0].id]

    options = options.replace(progress_checks=0)  # so that every episode played is counted
    trials = []
    for chosen in _combinations(entry, suite, search, draws):
        name = "-".join(f"{key}-{value}" for key, value in chosen.items())
        trial = entry.replace(name=name, settings=entry.settings | chosen)
        jobs = list_jobs(suite, [trial], seeds, out, options, data_folder, wanted)
        trials.append(Trial(chosen, jobs))
    return trials


def _combinations(
    entry: Entry, suite: Suite, search: Mapping[str, Sequence[Any]], draws: int | None
) -> list[dict[str, Any]]:
    agent_class = find_algorithm(entry.algorithm).agent_class
    search = search or agent_class.search_space
    if not search:
        raise OffbenchError(
            f"Say what to search, as in --try learning-rate=1e-3,3e-4, or give "
            f"{agent_class.__name__} a `search_space`."
        )
    settings.require_known(entry.name, search, settings.setting_names(agent_class))
    if draws is None:
        for name in ranges_in(search):
            raise OffbenchError(f"{name} has a range. Say how many settings to draw, with --draws.")
        return combinations(entry, suite, search)
    whole = {name for name in search if settings.is_whole(agent_class, name)}
    drawn = (ranges.draw(search, whole, index) for index in range(draws))
    return _distinct([combinations(entry, suite, {k: [v] for k, v in d.items()})[0] for d in drawn])


def ranges_in(search: Mapping[str, Sequence[Any]]) -> dict[str, str]:
    return {name: values[0] for name, values in search.items() if ranges.is_range(values)}


def choose(
    entry: Entry,
    name: str,
    trials: Sequence[Trial],
    records: Mapping[Path, Record],
    out: Path,
    drawn_from: dict[str, str],
) -> Outcome:
    """The best trial in each domain. Every run under `out` is counted, an earlier search's too."""
    domains = {job.source: job for job in trials[0].jobs}
    domain_of = {source: spec_of(job).task.info.domain for source, job in domains.items()}
    results: dict[str, list[float | None]] = {}
    chosen = {}
    for domain in dict.fromkeys(domain_of.values()):
        means = results[domain] = [
            _mean([records[job.folder] for job in t.jobs if domain_of[job.source] == domain])
            for t in trials
        ]
        scored = {index: mean for index, mean in enumerate(means) if mean is not None}
        if not scored:
            raise OffbenchError(
                f"No trial has a result in {domain}: no environment, or all diverged."
            )
        chosen[domain] = trials[max(scored, key=scored.__getitem__)].settings

    located = sorted(locate_records(out), key=lambda pair: pair[1].updates)  # one for each rung
    scorings = [record for _, record in located]
    spent = {place.path.parent: record for place, record in located}.values()
    lengths = [length for r in scorings if r.evaluation for length in r.evaluation.lengths]
    tuning = Tuning(
        searched={
            key: tuple(_distinct([trial.settings[key] for trial in trials]))
            for key in trials[0].settings
        },
        datasets=tuple(sorted({record.dataset.id for record in spent})),
        seeds=tuple(sorted({record.seed for record in spent})),
        runs=len(spent),
        flops=sum(record.flops - (record.base.flops if record.base else 0) for record in spent),
        ranges=drawn_from,
        episodes=len(lengths),
        environment_steps=sum(lengths),
        chosen=chosen,
    )
    return Outcome(entry.replace(name=name, tuning=tuning), results)


def write_entry(entry: Entry, path: Path) -> None:
    if entry.algorithm.endswith(".py"):
        source = Path(entry.algorithm).expanduser().resolve()
        entry = entry.replace(algorithm=os.path.relpath(source, path.parent.resolve()))
    write_text(path, tomli_w.dumps(_without_nulls(entry.model_dump(mode="json"))))


def _mean(records: list[Record]) -> float | None:
    results = [result for record in records if (result := record.result) is not None]
    finished = any(record.status != "diverged" for record in records)
    return statistics.fmean(results) if finished and len(results) == len(records) else None


def _distinct(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _without_nulls(value: Any) -> Any:
    """TOML has none, and a setting reads "none" as one."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    return "none" if value is None else value
