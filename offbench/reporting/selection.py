"""Which boards a command is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from offbench.protocol.record import Record
from offbench.protocol.results import baselines, find_records, find_suites
from offbench.protocol.suite import SuiteCell, load_suite, suite_names
from offbench.reporting.board import Board
from offbench.reporting.grouping import make_boards, of_suite
from offbench.reporting.rungs import rungs_reached
from offbench.reporting.statistics import Method
from offbench.support.errors import OffbenchError, unknown


def find_boards(
    paths: Sequence[Path],
    default: Path,
    suite: str | None = None,
    entries: Sequence[str] = (),
    with_baselines: bool = True,
    intervals: Method = "t",
    at: int | None = None,
) -> list[Board]:
    """In place of a path there may be a suite's name or file, whose runs are under `default`."""
    if len(paths) == 1 and suite is None and (suite := _suite_meant(paths[0], default)):
        paths = []
    paths = paths or [default] * default.exists()
    own = [record for path in paths for record in find_records(path)]
    if not own and paths and paths != [default] and not suite:
        raise OffbenchError(f"No run under {paths[0]} has ended. Try `make benchmark`.")
    shipped = baselines() if with_baselines else []
    if suite:
        own, shipped = _narrowed(suite, own, shipped)
    suites = find_suites(*paths)
    # The bootstrap is slow, so it waits until the rows have been chosen.
    first = "t" if entries else intervals
    boards = make_boards(own, suites, shipped, first, at) if own or shipped else []
    if suite:
        boards = [board for board in boards if str(board.name).partition(" #")[0] == suite]
    if suite and not boards and suite in suite_names() and (known := load_suite(suite)).cells:
        judged = tuple(of_suite([*shipped, *own], known.judges))
        boards = [Board(suite, known, [], [], judged=judged)]  # whose cells are all still to run
    if at and not any(board.rung for board in boards):
        laddered = [r for r in own + shipped if r.suite in suites and suites[r.suite].rungs]
        held = ", ".join(map(str, rungs_reached(laddered)))
        there = f"There are runs at {held}." if held else "--at is for a suite with rungs."
        raise OffbenchError(f"No run here was scored at {at} updates. {there}")
    if not boards:
        raise OffbenchError(f"No run under {default} has ended. Try `make benchmark`.")
    boards = [replace(board, intervals=intervals) for board in boards]
    return _with_entries(boards, entries) if entries else boards


def _narrowed(
    suite: str, own: list[Record], shipped: list[Record]
) -> tuple[list[Record], list[Record]]:
    """A suite of the user's own may borrow baselines from any other."""
    known = load_suite(suite) if suite in suite_names() else None
    names = sorted({record.suite.name for record in own + shipped if record.suite})
    if suite not in names and not (known and known.cells):
        raise unknown("suite with results", suite, names)
    wanted = suite, known.judges if known else None
    if not of_suite(own, suite):
        shipped = of_suite(shipped, *wanted)
        return (of_suite(own, *wanted) + shipped if of_suite(own, *wanted) else []), shipped
    return of_suite(own, *wanted), shipped


def _suite_meant(path: Path, default: Path) -> str | None:
    if path.suffix == ".toml" and path.is_file():
        return load_suite(str(path)).name
    known = {*suite_names(), *(stamp.name for stamp in find_suites(default))}
    return str(path) if str(path) in known and not path.exists() else None


def _with_entries(boards: list[Board], entries: Sequence[str]) -> list[Board]:
    names = {name for board in boards for row in board.rows for name in row.names}
    names |= {cell.entry for board in boards for cell in _cells(board)}
    names |= {run.entry for board in boards for run in board.judged}
    for name in set(entries) - names:
        raise unknown("entry", name, sorted(names))
    kept = (board.with_rows([r for r in board.rows if r.names & {*entries}]) for board in boards)
    narrowed = (_with_cells(board, entries) for board in kept)
    return [board for board in narrowed if board.rows or _cells(board) or board.judged]


def _cells(board: Board) -> tuple[SuiteCell, ...]:
    return board.suite.cells if board.suite else ()


def _with_cells(board: Board, entries: Sequence[str]) -> Board:
    if not (board.suite and board.suite.cells):
        return board
    wanted = {*entries, *(row.runs[0].entry for row in board.rows)}
    cells = tuple(cell for cell in board.suite.cells if cell.entry in wanted)
    judged = tuple(run for run in board.judged if run.entry in wanted)
    return replace(board, suite=board.suite.replace(cells=cells), judged=judged)
