"""`offbench benchmark` and `offbench leaderboard`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from offbench.cli import parsing
from offbench.cli.output import print_table, printable
from offbench.errors import OffbenchError

if TYPE_CHECKING:
    from offbench.reporting.table import Table

RUNS = Path("runs")
SOME_FAILED = 1


def add_commands(commands: parsing.Commands) -> None:
    parser = commands.add("benchmark", "Run a suite on all cores and print its table.", benchmark)
    parser.add_argument("suite", metavar="SUITE", help="quick, core, d4rl, minari or a TOML file")
    parser.add_argument("--algorithms", nargs="+", metavar="A", help="names or .py files")
    parser.add_argument("--seeds", nargs="+", type=parsing.seed, metavar="N")
    parser.add_argument("--executor", choices=["local"], default="local")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: runs/SUITE")
    parser.add_argument("--workers", type=parsing.positive, metavar="N", help="default: all cores")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, help="as for `offbench train`"
    )
    parser.add_argument("--wandb", action="store_true", help="also log to Weights & Biases")

    leaderboard = commands.add("leaderboard", "Tables of results.").add_commands()
    parser = leaderboard.add("show", "Print the table of the runs under a folder.", show)
    parser.add_argument("path", metavar="PATH", nargs="?", type=Path, default=RUNS)


def benchmark(arguments: argparse.Namespace) -> int:
    from offbench.protocol.suite import load_suite

    suite = load_suite(arguments.suite)

    from offbench.benchmark.local import usable_cores
    from offbench.benchmark.sweep import TABLE_FILE, list_jobs, run_sweep

    out = arguments.out or RUNS / suite.name
    flags = {name: getattr(arguments, name) for name in ("device", "compile", "wandb")}
    algorithms, seeds = arguments.algorithms or suite.algorithms, arguments.seeds or suite.seeds
    jobs = list_jobs(suite, algorithms, seeds, out, flags)
    outcome = run_sweep(jobs, out, arguments.workers or usable_cores())
    if outcome.tables:
        _print_tables(outcome.tables)
        print(f"\nSaved as {out / TABLE_FILE}")
    for job, cause in outcome.failures:
        print(f"failed: {job.label}: {cause}", file=sys.stderr)
    return SOME_FAILED if outcome.failures else 0


def show(arguments: argparse.Namespace) -> None:
    from offbench.protocol.record import find_records
    from offbench.reporting.table import make_tables

    tables = make_tables(find_records(arguments.path))
    if not tables:
        raise OffbenchError(f"No run under {arguments.path} has ended. Try `make benchmark`.")
    _print_tables(tables)


def _print_tables(tables: list[Table]) -> None:
    for table in tables:
        print(f"\n{printable(table.title)}\n")
        print_table(table.header, table.rows)
        print("", *table.notes, sep="\n")
