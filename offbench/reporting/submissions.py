"""Turning finished runs into a board's files: <suite>/<entry>.jsonl, and the source beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from offbench.errors import OffbenchError, unknown
from offbench.files import atomic, source_hash, write_text
from offbench.protocol.record import SOURCE_COPY
from offbench.protocol.results import SUITE_FILE, find_suites, locate_records
from offbench.protocol.suite import Suite, named_entries
from offbench.reporting.checks import Located, check_columns, check_row, group_rows


@dataclass(frozen=True)
class Submission:
    row: str
    path: Path | None  # None if it was refused
    faults: list[str]


def add(
    paths: Sequence[Path], results: Path, entries: Sequence[str], replace: bool
) -> Iterator[Submission]:
    """Runs outside a suite, and those on other seeds than its own, are passed over."""
    suites = find_suites(*paths)
    located = {place.path.resolve(): (place, r) for p in paths for place, r in _runs_under(p)}
    eligible = [
        (place, record)
        for place, record in located.values()
        if record.suite
        and (record.suite not in suites or record.seed in suites[record.suite].seeds)
    ]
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
        if faults := [str(fault) for fault in check_row(row, suites)]:
            yield Submission(label, None, faults)
            continue
        try:
            yield Submission(label, _write(row, suites[record.suite], results, replace), [])
        except OffbenchError as error:
            yield Submission(label, None, [str(error)])


def _runs_under(path: Path) -> list[Located]:
    return [(place, record) for place, record in locate_records(path) if place.line is None]


def _write(row: list[Located], suite: Suite, results: Path, replace: bool) -> Path:
    place, first = row[0]
    if not re.fullmatch(r"\w[\w.+-]{0,79}", first.entry, re.ASCII):
        raise OffbenchError("An entry's name may hold only letters, digits and _ . + -")
    if first.entry in named_entries() and not first.algorithm.built_in:
        raise OffbenchError(f"{first.entry} is a built-in entry's name. Rename your file.")
    folder = results / suite.name
    path = folder / f"{first.entry}.jsonl"
    records = sorted((record for _, record in row), key=lambda r: (r.dataset.id, r.seed))
    text = "".join(record.to_json() + "\n" for record in records)
    if path.exists() and path.read_text(encoding="utf-8") != text and not replace:
        raise OffbenchError(f"{path} holds other runs. Add --replace to put these in their place.")
    _require_like_benchmark(row, suite, folder, path)

    if not first.algorithm.built_in:
        copy = place.path.with_name(SOURCE_COPY)
        source = copy.read_bytes() if copy.is_file() else b""
        if source_hash(source) != first.algorithm.source_hash:
            raise OffbenchError(f"{copy} is missing, or is not the source that was run.")
        with atomic(path.with_suffix(".py")) as scratch:
            scratch.write_bytes(source)
    if suite.stamp not in find_suites():
        write_text(folder / SUITE_FILE, suite.model_dump_json(indent=2) + "\n")
    write_text(path, text)
    return path


def _require_like_benchmark(row: list[Located], suite: Suite, folder: Path, path: Path) -> None:
    others = (
        [pair for pair in locate_records(folder) if pair[0].path != path] if folder.is_dir() else []
    )
    for place, record in others:
        if record.suite != suite.stamp:
            raise OffbenchError(f"{place} is from another version of {suite.name}.")
    for fault in check_columns([*others, *row]):
        raise OffbenchError(str(fault))
