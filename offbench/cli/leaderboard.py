"""`offbench leaderboard` and `offbench reproduce`."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from offbench.cli import parsing
from offbench.cli.benchmark import RUNS
from offbench.cli.output import print_tables, printable
from offbench.cli.reading import add_reading_flags, reading_of
from offbench.support.errors import OffbenchError
from offbench.support.words import count_of

if TYPE_CHECKING:
    from offbench.reporting.board import Board

RESULTS = Path("leaderboard/results")
FORMATS = {".csv": "csv", ".json": "json", ".tex": "latex"}
REJECTED = DIFFERENT = 1
MOST_FAULTS_SHOWN = 5


def add_commands(commands: parsing.Commands) -> None:
    board = commands.add("leaderboard", "Tables, submissions and the site.").add_commands()
    parser = board.add("show", "Print your runs beside the shipped baselines.", show)
    add_selection(parser)
    parser.add_argument(
        "--format",
        choices=["text", "markdown", "csv", "csv-long", "json", "latex"],
        default="text",
        help="default: text, or what the name of --out implies",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write it here")
    parser.add_argument("--against", metavar="ENTRY", help="test each row against this one")
    parser.add_argument(
        "--published",
        nargs="*",
        metavar="NAME",
        help="add published scores (default: all), unranked",
    )

    parser = board.add("add", "Turn each complete row of runs into a file of the board.", add)
    parser.add_argument("paths", metavar="PATH", nargs="*", type=Path, help="default: runs")
    parser.add_argument("--entries", nargs="+", default=[], metavar="NAME", help="default: all")
    parser.add_argument(
        "--out", type=Path, default=RESULTS, metavar="DIR", help=f"default: {RESULTS}"
    )
    parser.add_argument("--replace", action="store_true", help="overwrite an entry's earlier runs")

    parser = board.add("check", "Validate records against the schema and their suite.", check)
    parser.add_argument("path", metavar="PATH", nargs="?", type=Path, help=f"default: {RESULTS}")

    parser = board.add("build", "Build the static site.", build)
    parser.add_argument("path", metavar="PATH", nargs="?", type=Path, help=f"default: {RESULTS}")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--repository", metavar="URL", help="default: $OFFBENCH_REPOSITORY")

    parser = commands.add("reproduce", "Run one record again, and compare.", reproduce)
    parser.add_argument("record", metavar="RECORD", help="a run, a .jsonl file or SUITE/ENTRY")
    parser.add_argument("--dataset", metavar="ID", help="which record, among several")
    parser.add_argument("--seed", type=parsing.seed, metavar="N", help="likewise")
    parser.add_argument("--at", type=parsing.positive, metavar="N", help="likewise: the rung")
    parser.add_argument("--algorithm", metavar="FILE.py", help="the code, if it is not built in")
    parser.add_argument("--data", metavar="SOURCE", help="the dataset, if it was a file")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="keep the run, so that it can resume"
    )
    parser.add_argument("--allow-entry-points", action="store_true", help="as for `offbench train`")
    add_reading_flags(parser)


def add_selection(parser: parsing.Parser) -> None:
    """The flags of every command that shows results."""
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="*",
        type=Path,
        help="runs, or a suite's name (default: runs)",
    )
    parser.add_argument("--suite", metavar="NAME", help="this suite alone")
    parser.add_argument("--entries", nargs="+", default=[], metavar="NAME", help="default: all")
    parser.add_argument(
        "--at", type=parsing.positive, metavar="N", help="the rung, in a suite that has them"
    )
    parser.add_argument("--no-baselines", action="store_true", help="your runs alone")
    parser.add_argument(
        "--intervals", choices=["t", "bootstrap"], default="t", help="bootstrap is rliable's"
    )


def selected_boards(arguments: argparse.Namespace) -> list[Board]:
    from offbench.reporting.selection import find_boards

    which = arguments.suite, arguments.entries, not arguments.no_baselines
    return find_boards(arguments.paths, RUNS, *which, arguments.intervals, arguments.at)


def show(arguments: argparse.Namespace) -> None:
    from offbench.protocol.results import baselines
    from offbench.reporting import guests
    from offbench.reporting.export import export, to_long_csv
    from offbench.reporting.table import make_tables
    from offbench.support.files import write_text

    boards, form, out = selected_boards(arguments), arguments.format, arguments.out
    if out and form == "text":
        form = FORMATS.get(out.suffix.lower(), "markdown")
    beside = [] if arguments.no_baselines else baselines()
    tables = make_tables(boards, arguments.against, guests.chosen(beside, arguments.published))
    if form == "text":
        return print_tables(tables)
    text = to_long_csv(boards, arguments.against) if form == "csv-long" else export(tables, form)
    return write_text(out, text) if out else print(text, end="")


def add(arguments: argparse.Namespace) -> int:
    from offbench.reporting import submissions

    paths, refused = arguments.paths or [RUNS], 0
    for submission in submissions.add(paths, arguments.out, arguments.entries, arguments.replace):
        if submission.path:
            print(f"Added {submission.path}")
            continue
        refused += 1
        print(f"{printable(submission.row)} was not added:", file=sys.stderr)
        for fault in submission.faults[:MOST_FAULTS_SHOWN]:
            print(f"  {printable(fault)}", file=sys.stderr)
        if len(submission.faults) > MOST_FAULTS_SHOWN:
            print(f"  and {len(submission.faults) - MOST_FAULTS_SHOWN} more", file=sys.stderr)
    return REJECTED if refused else 0


def _results(arguments: argparse.Namespace) -> Path:
    from offbench.protocol.results import BASELINES

    return arguments.path or (RESULTS if RESULTS.is_dir() else BASELINES)


def check(arguments: argparse.Namespace) -> None:
    from offbench.reporting import checks

    path = _results(arguments)
    count, faults = checks.check(path)
    if count == 0:
        raise OffbenchError(f"There are no records in {path}.")
    for fault in faults:
        print(printable(str(fault)), file=sys.stderr)
    if faults:
        raise OffbenchError(
            f"{count_of(len(faults), 'fault')} in {count_of(count, 'record')}. "
            "Never edit one: run it again."
        )
    print(f"No faults in {count_of(count, 'record')} in {path}.")


def build(arguments: argparse.Namespace) -> None:
    from offbench.reporting.site.build import build_site

    pages = build_site(_results(arguments), arguments.out, arguments.repository)
    print(f"Built {pages} pages. Open {arguments.out / 'index.html'}")


def reproduce(arguments: argparse.Namespace) -> int:
    from offbench.reporting.table import number
    from offbench.run.execute import execute
    from offbench.support.progress import show_progress
    from offbench.sweep import reproduce as again

    old = again.pick_record(arguments.record, arguments.dataset, arguments.seed, arguments.at)
    label = printable(f"{old.entry} on {old.dataset.id}, seed {old.seed}")
    with tempfile.TemporaryDirectory() as scratch:
        out = arguments.out or Path(scratch)
        if (out / "result.json").exists():
            raise OffbenchError(f"{out} holds a run that has ended, so nothing would be run again.")
        given = arguments.algorithm, arguments.data, arguments.device, arguments.allow_entry_points
        spec = again.spec_again(old, out, *given, **reading_of(arguments))
        with show_progress(label) as on_progress:
            new = execute(spec, on_progress).record
    print(f"{label}: recorded {number(old.result, 2)}, reproduced {number(new.result, 2)}.")
    if again.same_outcome(old, new):
        print("Exact: every episode's return and length is the same.")
        return 0
    print("Not exact. Any change in rounding grows until a run is like one with another seed.")
    for reason in again.differences(old, new) or ["nothing that the records hold explains it"]:
        print(f"  {printable(reason)}")
    return DIFFERENT
