"""Records as tables: one for each suite, entries by datasets.

Only runs of the same code and settings, on the same data and environment, are ever averaged.
"""

from __future__ import annotations

import json
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from offbench.protocol.record import Record

DATA_ROW = "(the data)"
_MISSING = "-"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def result_of(record: Record) -> float | None:
    """The final score, recomputed from the returns; or the raw return if nothing can score it."""
    references = record.environment.references if record.environment else None
    if record.evaluation is None:
        return 0.0 if record.status == "diverged" and references else None
    mean = statistics.fmean(record.evaluation.returns)
    return references.score(mean) if references else mean


def make_tables(records: Iterable[Record]) -> list[Table]:
    by_suite = _group(
        records,
        lambda record: f"Suite {record.suite.name}" if record.suite else "Single runs",
        lambda record: record.suite.hash[:8] if record.suite else "",
    )
    return [_table(title, members) for title, members in by_suite.items()]


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(_escape, cells))} |"

    rule = "|---" + "|--:" * (len(table.header) - 1) + "|"
    body = [line(table.header), rule, *map(line, table.rows)]
    return "\n".join([f"## {_escape(table.title)}", "", *body, "", *map(_escape, table.notes), ""])


def _table(title: str, records: list[Record]) -> Table:
    columns = _group(records, _column_name, _benchmark_key)
    entries = _group(records, lambda record: record.entry, _method_key)
    column_of = {id(record): name for name, members in columns.items() for record in members}
    distinct = len({record.dataset.id for record in records}) == len(columns)
    averaged = len(columns) > 1 and distinct and all(map(_scored, records))

    ranked = []
    for entry, members in entries.items():
        cells = [[r for r in members if column_of[id(r)] == column] for column in columns]
        means, texts = zip(*map(_cell, cells), strict=True)
        complete = [mean for mean in means if mean is not None]
        overall = statistics.fmean(complete) if len(complete) == len(means) else None
        row = [entry, *texts, *([_number(overall)] if averaged else [])]
        ranked.append((overall is None, -(overall or 0), row))
    data = [_data_result(members[0]) for members in columns.values()]
    data_row = [DATA_ROW, *map(_number, data + [statistics.fmean(data)] * averaged)]

    notes = ["Final weights: mean ± standard deviation over seeds (n). 0 is random, 100 is expert."]
    if any(record.status == "diverged" for record in records):
        notes.append("A diverged run counts as 0, and is left out where there is no score.")
    header = ["entry", *columns, *["mean"] * averaged]
    return Table(title, header, [*(row for *_, row in sorted(ranked)), data_row], notes)


def _cell(records: list[Record]) -> tuple[float | None, str]:
    runs = list({record.seed: record for record in records}.values())  # a copy is not a new seed
    results = [result for run in runs if (result := result_of(run)) is not None]
    mean = statistics.fmean(results) if results else None
    text = _number(mean)
    if len(results) > 1:
        text += f" ± {statistics.stdev(results):.1f} ({len(results)})"
    if diverged := sum(run.status == "diverged" for run in runs):
        text += f", {diverged} diverged"
    return mean, text


def _group(
    records: Iterable[Record], name_of: Callable[[Record], str], key_of: Callable[[Record], str]
) -> dict[str, list[Record]]:
    """Groups by name and key. Names that several keys share are numbered."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        groups.setdefault((name_of(record), key_of(record)), []).append(record)
    shared, seen = Counter(name for name, _ in groups), Counter[str]()
    labelled = {}
    for (name, _), members in sorted(groups.items(), key=lambda item: item[0]):
        seen[name] += 1
        labelled[f"{name} #{seen[name]}" if shared[name] > 1 else name] = members
    return labelled


def _column_name(record: Record) -> str:
    name = record.dataset.id.removeprefix("offbench/")
    return name if _scored(record) else f"{name} (raw return)"


def _benchmark_key(record: Record) -> str:
    environment = record.environment and record.environment.model_dump(exclude={"entry_point"})
    return json.dumps([record.dataset.hash, environment], sort_keys=True)


def _method_key(record: Record) -> str:
    length = None if record.suite else record.planned_updates  # a suite sets it for each dataset
    method = [record.algorithm.source_hash, record.preset, record.settings, length]
    return json.dumps(method, sort_keys=True)


def _scored(record: Record) -> bool:
    return record.environment is not None and record.environment.references is not None


def _data_result(record: Record) -> float:
    references = record.environment.references if record.environment else None
    mean = record.dataset.mean_return
    return references.score(mean) if references else mean


def _number(value: float | None) -> str:
    return _MISSING if value is None else f"{value:.1f}"


def _escape(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
