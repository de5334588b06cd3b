"""`offbench plot`."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from offbench.cli import parsing
from offbench.cli.leaderboard import add_selection, selected_boards
from offbench.cli.output import printable
from offbench.support.errors import OffbenchError, reading, unknown

if TYPE_CHECKING:
    from offbench.protocol.record import Record
    from offbench.reporting.board import Board, Row

KINDS = ["curves", "intervals", "profiles", "improvement", "budget"]
WIDTHS = {"column": 3.25, "page": 6.75}  # inches, in a two-column paper
MOST_LINES = 5


def add_commands(commands: parsing.Commands) -> None:
    parser = commands.add("plot", "Draw learning curves and aggregates, for a paper.", plot)
    add_selection(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help=".pdf, .svg or .png")
    add("--kind", choices=KINDS, default=KINDS[0], help="default: curves")
    add("--datasets", nargs="+", default=[], metavar="NAME", help="or parts of names; default: all")
    add("--width", type=_inches, default="column", help="column (the default), page, or inches")
    add(
        "--band",
        choices=["interval", "error", "range"],
        default="interval",
        help="of a curve: the 95%% interval (the default), one standard error, or all the seeds",
    )
    add("--against", metavar="ENTRY", help="for improvement: each row's chance of beating this")
    add(
        "--form",
        choices=["bandit", "eop"],
        help="for budget: by episodes (bandit, the default), or expected online performance (eop)",
    )
    add(
        "--estimates",
        nargs="+",
        default=[],
        type=Path,
        metavar="FILE",
        help="for eop: also deploy in the order of `offbench estimate --json`",
    )


def plot(arguments: argparse.Namespace) -> None:
    if arguments.out.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise OffbenchError(f"--out must end in .pdf, .svg or .png; it is {arguments.out}.")
    if arguments.against and arguments.kind != "improvement":
        raise OffbenchError("--against needs --kind improvement.")
    if (arguments.form or arguments.estimates) and arguments.kind != "budget":
        raise OffbenchError("--form and --estimates need --kind budget.")
    if arguments.estimates and arguments.form == "bandit":
        raise OffbenchError("--estimates needs --form eop.")
    boards = selected_boards(arguments)
    if len({(board.name, board.rung) for board in boards}) == 1:  # one suite's domains
        named = (
            c for b in boards for c in b.columns if any(n in c.dataset for n in arguments.datasets)
        )
        first = next(named, None)
        boards = [board for board in boards if first is None or first in board.columns][:1]
    board, *others = boards
    if others:
        titles = ", ".join(each.title for each in (board, *others))
        raise OffbenchError(
            f"A figure shows one board, and here are: {titles}. Give --suite or PATH."
        )
    if not board.rows:
        raise OffbenchError(f"{board.title} has no runs to draw yet.")
    board = _with_datasets(board, arguments.datasets)
    kind = arguments.kind
    if kind == "budget":
        kind = arguments.form or ("eop" if arguments.estimates else "bandit")
        board = _by_method(board)
    rows = board.rows if arguments.entries or kind != arguments.kind else _default_rows(board, kind)
    against = _named(board, arguments.against) if arguments.against else None
    rows = [*rows, against] if against and against not in rows else rows

    from offbench.reporting.figures import Drawing

    order = [run for path in arguments.estimates for run in _as_estimated(path, board)]
    drawing = Drawing(board, rows, arguments.width, arguments.band, against, order)
    caption = drawing.save(kind, arguments.out)
    print(f"Wrote {arguments.out}. {caption}")


def _by_method(board: Board) -> Board:
    """A row for each algorithm, with all the runs of the user's that tried a setting of it."""
    from offbench.reporting.board import Cell, Row

    own = [row for row in board.rows if not board.is_baseline(row)] or board.rows
    begun = [i for i in range(len(board.columns)) if any(row.cells[i].runs for row in own)]
    rows = []
    for name in sorted({row.runs[0].algorithm.name for row in own}):
        trials = [row for row in own if row.runs[0].algorithm.name == name]
        cells = [Cell([run for row in trials for run in row.cells[i].runs]) for i in begun]
        rows.append(Row(name, cells, None, None))
    if all(len(cell.results) < 2 for row in rows for cell in row.cells):
        raise OffbenchError("There is no choice to make: give the folder of `offbench tune`.")
    return replace(board, columns=[board.columns[i] for i in begun], rows=rows)


def _as_estimated(path: Path, board: Board) -> list[Record]:
    from offbench.deploy.estimate.compare import Comparison
    from offbench.protocol.record import RESULT_FILE, read_record

    with reading(path):
        policies = Comparison.parse(path.read_bytes(), path).policies
    runs = [read_record(Path(policy.run) / RESULT_FILE) for policy in policies]
    for policy, run in zip(policies, runs, strict=True):
        if not any(run in row.runs for row in board.rows):
            raise OffbenchError(f"{path} ranks {policy.run}, which is not among the runs drawn.")
    return runs


def _inches(text: str) -> float:
    if text in WIDTHS:
        return WIDTHS[text]
    if not (text.replace(".", "", 1).isdecimal() and 2 <= float(text) <= 20):
        raise argparse.ArgumentTypeError(f"{text!r} is not column, page, or 2 to 20 inches")
    return float(text)


def _with_datasets(board: Board, names: list[str]) -> Board:
    for name in names:
        if not any(name in column.dataset for column in board.columns):
            raise unknown("dataset", name, [column.dataset for column in board.columns])
    chosen = [column for column in board.columns if any(name in column.dataset for name in names)]
    return board.only(chosen) if names else board


def _named(board: Board, name: str) -> Row:
    found = [row for row in board.rows if name in row.names]
    if not found:
        raise unknown("entry", name, [row.name for row in board.rows])
    return min(found, key=lambda row: row.name != name)


def _default_rows(board: Board, kind: str) -> list[Row]:
    """The user's own rows, and then the best baselines, for as long as the lines stay legible."""
    usable = [row for row in board.rows if kind == "curves" or row.aggregates] or board.rows
    own = [row for row in usable if not board.is_baseline(row)]
    room = MOST_LINES - len(own) if kind in ("curves", "profiles") else len(usable)
    rows = own + [row for row in usable if row not in own][: max(room, 0)]
    if len(rows) < len(board.rows):
        left_out = ", ".join(row.name for row in board.rows if row not in rows)
        print(f"note: not drawn: {printable(left_out)}. Choose with --entries.", file=sys.stderr)
    return rows
