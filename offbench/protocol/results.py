"""Finding records, and the suites that they were run under."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from offbench.protocol.record import RESULT_FILE, RUNG_FILES, Record, SuiteStamp
from offbench.protocol.suite import Suite, load_suite, suite_names
from offbench.support import resources
from offbench.support.errors import OffbenchError, reading
from offbench.support.files import write_text

SUITE_FILE = "suite.json"  # kept beside the results of a user's own suite
BASELINES = resources.LEADERBOARD / "results"
LARGEST = 1e60


@dataclass(frozen=True)
class Place:
    path: Path
    line: int | None  # None for a file that holds one record

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)


def record_texts(path: Path) -> Iterator[tuple[Place, bytes]]:
    """From a result file, a file with a record on each line, or all of those under a folder."""
    if not path.exists():
        raise OffbenchError(f"There is no file or folder {path}. `make benchmark` makes results.")
    patterns = RESULT_FILE, RUNG_FILES, "*.jsonl"
    files = (
        sorted(file for each in patterns for file in path.rglob(each)) if path.is_dir() else [path]
    )
    for file in files:
        with reading(file):
            contents = file.read_bytes()
        if file.suffix != ".jsonl":
            yield Place(file, None), contents
        # A run's folder may hold its algorithm's own logs, in lines of JSON too.
        elif file == path or not file.with_name("run.json").exists():
            lines = enumerate(contents.splitlines(), start=1)
            yield from ((Place(file, number), line) for number, line in lines if line.strip())


def locate_records(path: Path) -> list[tuple[Place, Record]]:
    located = [(place, Record.parse(text, place)) for place, text in record_texts(path)]
    for place, record in located:
        returns = record.evaluation.returns if record.evaluation else ()
        for _, problem in absurd_numbers([min(returns, default=0), max(returns, default=0)]):
            raise OffbenchError(f"{place}: evaluation.returns: one {problem}.")
    return located


def absurd_numbers(value: Any, path: tuple = ()) -> Iterator[tuple[tuple, str]]:
    """Where parsed JSON holds a number that no run gives, and whose square might overflow."""
    if isinstance(value, int | float) and not abs(value) < LARGEST:
        yield path, "is not a finite number of a possible size"
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from absurd_numbers(item, (*path, key))


def find_records(path: Path) -> list[Record]:
    return [record for _, record in locate_records(path)]


def baselines() -> list[Record]:
    return find_records(BASELINES) if BASELINES.is_dir() else []


def is_shipped(run: Record) -> bool:
    return run in _shipped_runs().get((run.entry, run.dataset.id), ())


@cache
def _shipped_runs() -> dict[tuple[str, str], list[Record]]:
    found = defaultdict(list)
    for run in baselines():
        found[run.entry, run.dataset.id].append(run)
    return found


def find_suites(*paths: Path) -> dict[SuiteStamp, Suite]:
    """The shipped suites, and any that are kept under these paths or in the folders above them."""
    suites = [load_suite(name) for name in suite_names()]
    for path in paths:
        above = [folder / SUITE_FILE for folder in list(path.resolve().parents)[:4]]
        for file in [*(path.rglob(SUITE_FILE) if path.is_dir() else ()), *above]:
            if file.is_file():
                with reading(file):
                    suites.append(Suite.parse(file.read_bytes(), file))
    return {suite.stamp: suite for suite in suites}


def keep_suite(suite: Suite, results: Path) -> None:
    """So that tables can find it, unless it is a shipped one."""
    if suite.stamp not in find_suites():
        write_text(results / SUITE_FILE, suite.model_dump_json(indent=2) + "\n")
