"""Records sorted into boards: one for each suite, and its rows and columns.

Only runs of the same code and settings, on the same data and environment, are ever averaged.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from offbench.catalog import listing
from offbench.protocol import key
from offbench.protocol.key import ANY, Key
from offbench.protocol.record import Record, SuiteStamp
from offbench.protocol.suite import Suite
from offbench.reporting import rungs
from offbench.reporting.board import (
    ELSEWHERE,
    ONLINE,
    YOURS,
    Board,
    Cell,
    Column,
    seeds_due,
    with_ranks,
)
from offbench.reporting.borrowing import borrow
from offbench.reporting.statistics import Method


def make_boards(
    records: Iterable[Record],
    suites: Mapping[SuiteStamp, Suite] | None = None,
    baselines: Sequence[Record] = (),
    intervals: Method = "t",
    at: int | None = None,
) -> list[Board]:
    """Each board gains the `baselines` that fit it, and its own rows are then marked as such.

    A suite with rungs is shown at the one that is asked for, or else at a sensible one.
    """
    records = [each for record in records for each in record.apart()]
    shipped, boards = {_fingerprint(record) for record in baselines}, []
    for name, members in _group(records or baselines, _board_name, _suite_key)[0].items():
        stamp = None if members[0].online else members[0].suite
        suite = (suites or {}).get(stamp) if stamp else None
        beside = [record for record in baselines if stamp and record.suite == stamp]
        notes: list[str] = []
        if suite and not beside:
            beside, notes = borrow(suite, members, baselines, suites or {})
        own = [record for record in members if _fingerprint(record) not in shipped]
        board = Board(name or None, suite, [], [], intervals, tuple(notes), bool(beside))
        if suite and suite.judges:
            board = replace(board, judged=tuple(of_suite([*baselines, *records], suite.judges)))
        runs, yours = [*beside, *own], set(map(id, own)) if beside else set()
        if not (suite and suite.rungs):
            boards.append(_filled(board, runs, yours))
            continue
        rung = at or rungs.usual_rung(own if beside else [], runs)
        for domain, datasets in rungs.domains(suite).items():
            there = [run for run in runs if suite.dataset(run.dataset.id) in datasets]
            if there := rungs.at_rung(there, rung):
                boards.append(_filled(replace(board, rung=rung, domain=domain), there, yours))
    return boards


def pointing_to(board: Board, latest: Iterable[Record]) -> Board:
    """Where an entry has several rows, says which holds the runs that were just asked for."""
    asked = set(map(_fingerprint, latest))
    split = [row for row in board.rows if "#" in row.name.removeprefix(row.runs[0].entry)]
    names = [row.name for row in split if asked.intersection(map(_fingerprint, row.runs))]
    return replace(board, notes=(*board.notes, *(f"This sweep's row is {n}." for n in names)))


def of_suite(records: Iterable[Record], *names: str | None) -> list[Record]:
    return [record for record in records if record.suite and record.suite.name in names]


def _filled(board: Board, records: list[Record], own: set[int]) -> Board:
    suite = board.suite
    method_of = suite.method_of if suite else lambda record: record.method

    def position(members: list[Record]) -> int:
        listed = suite.datasets if suite else ()
        return next((i for i, d in enumerate(listed) if d.is_called(members[0].dataset.id)), 0)

    def row_name(record: Record) -> str:
        other_seeds = record.seed not in (seeds_due(suite, record) or [record.seed])
        whose = ELSEWHERE if record.trained_elsewhere else YOURS * (id(record) in own)
        return record.entry + whose + " (other seeds)" * other_seeds

    def method(record: Record) -> Key:
        """Each cell of a table has its own settings."""
        if suite and suite.cells and record.status != "stopped":
            return key.of_code(record.algorithm)
        # A preset may have changed between two runs. Its settings depend on the dataset.
        own = {(column_of[id(record)], name): v for name, v in record.config.items()}
        by_preset = {
            f"on {columns[column].name}, {name}": own.get((column, name), ANY)
            for column, name in disputed[record.entry]
        }
        return method_of(record) | by_preset

    groups, column_notes = _group(records, _column_name, lambda record: record.benchmark)
    ordered = sorted(groups.items(), key=lambda item: position(item[1]))
    columns = [_column(label, members[0]) for label, members in ordered]
    column_of = {id(r): index for index, (_, members) in enumerate(ordered) for r in members}

    disputed = _disputed_settings(records, column_of)
    rows, (by_name, row_notes) = [], _group(records, row_name, method)
    for label, members in by_name.items():
        by_seed: list[dict[int, Record]] = [{} for _ in columns]
        for record in members:
            by_seed[column_of[id(record)]][record.seed] = record  # a copy is not a new seed
        rows.append((label, [Cell([runs[seed] for seed in sorted(runs)]) for runs in by_seed]))
    board = replace(board, columns=columns, notes=(*board.notes, *column_notes, *row_notes))
    return with_ranks(board, rows, board.datasets_due)


def _disputed_settings(
    records: Iterable[Record], column_of: Mapping[int, int]
) -> dict[str, list[tuple[int, str]]]:
    """For each entry, those in which its runs in one column differ, though nobody gave them."""
    values = defaultdict(set)
    for record in records:
        for name in sorted(record.config.keys() - record.settings.keys()):
            values[record.entry, column_of[id(record)], name].add(repr(record.config[name]))
    found: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for (entry, column, name), seen in values.items():
        found[entry] += [(column, name)] * (len(seen) > 1)
    return found


def _group(
    records: Iterable[Record], name_of: Callable[[Record], str], key_of: Callable[[Record], Key]
) -> tuple[dict[str, list[Record]], list[str]]:
    """Groups by name and key. Names that several keys share are numbered, and a note says why."""
    by_name = defaultdict(list)
    for record in records:
        by_name[name_of(record)].append(record)
    labelled, notes = {}, []
    for name in sorted(by_name):
        groups = key.grouped(by_name[name], key_of)
        for number, (own, members) in enumerate(groups, start=1):
            labelled[f"{name} #{number}" if len(groups) > 1 else name] = members
            if number > 1:
                why = key.in_words(key.differences(groups[0][0], own))
                notes.append(f"{name} #{number} is apart from #1: {why}.")
    return labelled, notes


def _board_name(record: Record) -> str:
    return ONLINE if record.online else record.suite.name if record.suite else ""


def _suite_key(record: Record) -> Key:
    return {"the suite": record.suite}


def _fingerprint(record: Record) -> Hashable:
    return (
        record.suite,
        record.entry,
        record.dataset,
        record.seed,
        record.evaluation,
        record.seconds,
    )


def _column_name(record: Record) -> str:
    name = ": ".join(
        filter(None, [record.dataset.id.removeprefix("offbench/"), record.reward_name])
    )
    return name if record.scored else f"{name} (raw return)"


def _column(name: str, record: Record) -> Column:
    data, environment = record.dataset, record.environment
    if record.reward_name:
        return Column(name, data.id, record.scored, None, record.reward_name)
    if environment and environment.scored_by_success:
        return Column(name, data.id, True, None)
    if not (environment and environment.references):
        return Column(name, data.id, False, data.mean_return)
    level = environment.references.score(data.mean_return) if _returns_compare(data.id) else None
    return Column(name, data.id, True, level)


def _returns_compare(dataset: str) -> bool:
    """A maze's logged trips are shorter than an evaluation, and Push-T's data has no rewards.

    Antmaze's and the kitchen's files pay on every step for what an evaluation pays once.
    """
    built_in = listing.built_in().get(dataset)
    trips = built_in.behaviour.trip_steps if built_in else None
    other_scale = listing.original_id(dataset).startswith(("maze2d-", "antmaze-", "kitchen-"))
    return not (trips or other_scale or dataset == listing.PUSHT)
