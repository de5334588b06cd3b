"""Turning finished runs into a board's files: <suite>/<entry>.jsonl, and the source beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from offbench.code import local_imports
from offbench.protocol.record import SOURCE_COPY, Record, SuiteStamp
from offbench.protocol.results import SUITE_FILE, find_records, find_suites, locate_records
from offbench.protocol.suite import Suite
from offbench.reporting.agreement import Located, slot
from offbench.reporting.checks import check_board, check_row, code_beside, group_rows
from offbench.support.errors import OffbenchError, unknown
from offbench.support.files import write_text

Suites = Mapping[SuiteStamp, Suite]


@dataclass(frozen=True)
class Submission:
    row: str
    path: Path | None  # None if it was refused
    faults: list[str]


def add(
    paths: Sequence[Path], results: Path, entries: Sequence[str], replace: bool
) -> Iterator[Submission]:
    """Runs outside a suite, on other seeds, or stopped at no rung, are passed over."""
    suites = find_suites(*paths)
    located = {place.path.resolve(): (place, r) for p in paths for place, r in _runs_under(p)}
    eligible = [pair for pair in located.values() if _is_due(pair[1], suites)]
    if not eligible:
        raise OffbenchError(
            "There are no runs on a suite's own seeds here. Run `offbench benchmark`."
        )
    names = sorted({record.entry for _, record in eligible})
    for name in set(entries) - set(names):
        raise unknown("entry", name, names)
    for row in group_rows([pair for pair in eligible if not entries or pair[1].entry in entries]):
        record = row[0][1]
        assert record.suite
        label = f"{record.suite.name}/{record.entry}"
        try:
            yield Submission(label, _write(row, suites, results, replace), [])
        except Refused as refusal:
            yield Submission(label, None, list(map(str, refusal.args)))
        except OffbenchError as error:
            yield Submission(label, None, [str(error)])


class Refused(Exception):
    """Its arguments are the faults."""


def _runs_under(path: Path) -> list[Located]:
    return [(place, record) for place, record in locate_records(path) if place.line is None]


def _is_due(record: Record, suites: Suites) -> bool:
    suite = suites.get(record.suite) if record.suite else None
    if suite is None:
        return record.suite is not None
    unfinished = record.status == "stopped" and record.updates not in suite.rungs
    return record.seed in suite.seeds and not (unfinished and (suite.cells or suite.rungs))


def _write(row: list[Located], suites: Suites, results: Path, replace: bool) -> Path:
    place, first = row[0]
    if not re.fullmatch(r"\w[\w.+=,-]{0,79}", first.entry, re.ASCII):
        raise OffbenchError("An entry's name may hold only letters, digits and _ . + = , -")
    if faults := list(check_row(row, suites)):
        raise Refused(*faults)
    assert first.suite
    suite = suites[first.suite]
    folder = results / suite.name
    path = folder / f"{first.entry}.jsonl"
    there = locate_records(folder) if folder.is_dir() else []
    row = _with_earlier(row, [pair for pair in there if pair[0].path == path], suites, replace)

    others = [pair for pair in there if pair[0].path != path]
    for other, record in others:
        if record.suite != suite.stamp:
            raise OffbenchError(f"{other} is from another version of {suite.name}.")
    if faults := [*check_row(row, suites), *check_board([*others, *row])]:
        raise Refused(*faults)
    if not first.algorithm.built_in:
        copy = place.path.with_name(SOURCE_COPY)
        if not (code := code_beside(copy, first.algorithm)):
            raise OffbenchError(f"{copy} or a helper of it is missing, or is not what was run.")
        local_imports.write_copies(path.with_suffix(".py"), *code)
    if suite.stamp not in find_suites():
        write_text(folder / SUITE_FILE, suite.model_dump_json(indent=2) + "\n")
    records = sorted((record for _, record in row), key=lambda record: slot(record, suite))
    if not path.exists() or records != find_records(path):  # an older version's file may stay
        write_text(path, "".join(record.to_json() + "\n" for record in records))
    return path


def _with_earlier(
    row: list[Located], earlier: list[Located], suites: Suites, replace: bool
) -> list[Located]:
    """A row of cells or rungs is added as its runs end, so the earlier runs that stand are kept."""
    suite = suites.get(row[0][1].suite) if row[0][1].suite else None
    new, kept = {slot(record, suite): record.to_json() for _, record in row}, []
    for place, record in earlier:
        again = new.get(slot(record, suite))
        if not again and not any(check_row([row[0], (place, record)], suites, False)):
            kept.append((place, record))
        elif again != record.to_json() and not replace:
            raise OffbenchError(
                f"{place.path} holds other runs. Add --replace to put these in their place."
            )
    return [*kept, *row]
