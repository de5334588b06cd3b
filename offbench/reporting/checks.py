"""Whether records may stand on a board. Every fault names its file, line and field."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offbench.code import local_imports
from offbench.protocol.record import AlgorithmStamp, Record, SuiteStamp
from offbench.protocol.results import absurd_numbers, find_suites, record_texts
from offbench.protocol.suite import Suite
from offbench.reporting import agreement
from offbench.reporting.agreement import Fault, Located
from offbench.reporting.rules import broken_rules
from offbench.support import resources
from offbench.support.errors import OffbenchError
from offbench.support.files import source_hash
from offbench.support.schema import migrate

SCHEMA_FILE = resources.LEADERBOARD / "record.schema.json"


def record_schema() -> dict[str, Any]:
    """What SCHEMA_FILE must hold."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Record.model_json_schema()}


def check(path: Path) -> tuple[int, list[Fault]]:
    """The number of records, and their faults."""
    count, faults, readable = 0, [], []
    for place, text in record_texts(path):
        count += 1
        record, problems = _read(text)
        faults += [Fault(place, *problem) for problem in problems]
        readable += [(place, record)] if record else []
    unreadable, suites = {fault.place.path for fault in faults}, find_suites(path)
    for row in group_rows(readable):
        whole = not any(place.path in unreadable for place, _ in row)
        faults += check_row(row, suites, whole)
        if row[0][0].line:
            faults += _check_file(row)
    faults += check_board(readable)
    return count, sorted(faults, key=lambda fault: (fault.place.path, fault.place.line or 0))


def group_rows(located: Sequence[Located]) -> list[list[Located]]:
    """A file of lines is one row. Loose runs make one for each suite and entry."""
    rows = defaultdict(list)
    for place, record in located:
        rows[place.path if place.line else (record.suite, record.entry)].append((place, record))
    return list(rows.values())


def check_row(
    row: Sequence[Located], suites: Mapping[SuiteStamp, Suite], whole: bool = True
) -> Iterator[Fault]:
    """With `whole`, a missing run is a fault too, unless the suite's rows grow as runs end."""
    for place, record in row:
        yield from (Fault(place, *problem) for problem in broken_rules(record, suites))
    stamp = row[0][1].suite
    suite = suites.get(stamp) if stamp else None
    yield from agreement.one_method(row, suite)
    yield from agreement.alike_seeds(row, suite)
    if suite and suite.rungs and whole:
        yield from agreement.every_rung(row, suite)
    for dataset in suite.datasets if suite and whole and not (suite.cells or suite.rungs) else ():
        present = {record.seed for _, record in row if dataset.is_called(record.dataset.id)}
        if missing := [str(seed) for seed in (suite.seeds if suite else ()) if seed not in present]:
            yield Fault(row[-1][0], "seed", f"{dataset.id} is missing seed {', '.join(missing)}")


def check_board(located: Sequence[Located]) -> Iterator[Fault]:
    yield from agreement.one_benchmark(located)
    yield from agreement.no_copies(located)


def code_beside(file: Path, stamp: AlgorithmStamp) -> tuple[bytes, dict[str, bytes]] | None:
    """An algorithm's file and its helpers, if they are what was run. They are read, never run."""
    if not file.is_file():
        return None
    source, helpers = file.read_bytes(), local_imports.read_copies(file)
    found = source_hash(source), local_imports.hashes(helpers)
    return (source, helpers) if found == (stamp.source_hash, stamp.helpers or {}) else None


def _check_file(row: Sequence[Located]) -> Iterator[Fault]:
    place, record = row[0]
    if place.path.stem != record.entry:
        yield Fault(place, "entry", f"is {record.entry!r}, and the file is named otherwise")
    source = place.path.with_suffix(".py")
    if not record.algorithm.built_in and not code_beside(source, record.algorithm):
        yield Fault(place, "algorithm.source_hash", f"is not that of {source} and its helpers")


def _read(text: bytes) -> tuple[Record | None, list[tuple[str, str]]]:
    try:
        contents = json.loads(text)
        problems = [(_dotted(path), problem) for path, problem in absurd_numbers(contents)]
    except (ValueError, RecursionError) as error:
        return None, [("record", f"is not JSON ({error})")]
    if isinstance(contents, dict):
        try:
            contents = migrate(contents, Record.migrations, "it")
        except OffbenchError as error:
            return None, [("format_version", str(error))]
    for misfit in _validator().iter_errors(contents):
        while misfit.context:  # the branch that is not "or null"
            misfit = misfit.context[0]
        problems.append((_dotted(misfit.absolute_path), misfit.message[:200]))
    if problems:
        return None, problems
    try:
        return Record.model_validate(contents), []
    except ValidationError as invalid:
        return None, [(_dotted(fault["loc"]), fault["msg"]) for fault in invalid.errors()]


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(json.loads(SCHEMA_FILE.read_bytes()))


def _dotted(path: Any) -> str:
    return ".".join(map(str, path)) or "record"
