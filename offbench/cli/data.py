"""`offbench data`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from offbench.cli import fetch, parsing
from offbench.cli.output import printable
from offbench.cli.reading import add_reading_flags, reading_of


def add_commands(commands: parsing.Commands) -> None:
    data = commands.add("data", "List, inspect, import, download and collect data.").add_commands()
    fetch.add_commands(data)

    parser = data.add("info", "Describe a dataset.", info)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("--json", action="store_true")
    add_reading_flags(parser)

    parser = data.add("report", "Write one HTML page of plots and warnings.", report)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("--out", type=Path, metavar="FILE.html", help="default: NAME-report.html")
    parser.add_argument("--env", metavar="GYM_ID", help="for its action bounds and time limit")
    parser.add_argument(
        "--reference", metavar="SOURCE", help="data to compare quality and coverage with"
    )
    add_reading_flags(parser)

    parser = data.add("import", "Save a log, or any other source, as a Minari dataset.", import_log)
    parser.add_argument("source", metavar="SOURCE")
    _add_destination(parser)
    add_reading_flags(parser)

    parser = data.add("join", "Save several datasets of one task as one.", join)
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    _add_destination(parser)

    parser = data.add("collect", "Log new episodes as a Minari dataset.", collect)
    parser.add_argument(
        "source", metavar="POLICY", help="a run folder, or a built-in id for its behaviour policies"
    )
    parser.add_argument("--steps", type=parsing.positive, required=True, metavar="N")
    parser.add_argument("--seed", type=parsing.seed, default=1, metavar="N", help="default: 1")
    _add_destination(parser)
    parsing.add_policy_flags(parser)


def _add_destination(parser: parsing.Parser) -> None:
    parser.add_argument("--id", help="the new Minari id, such as mine/pumps-v0")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: Minari's own folder")


def info(arguments: argparse.Namespace) -> None:
    from offbench.catalog.load import load_dataset
    from offbench.data.statistics import summary

    dataset = load_dataset(arguments.source, **reading_of(arguments))
    facts, account = summary(dataset), dataset.origin.account
    if arguments.json:
        print(json.dumps(facts | {"account": account}, indent=2))
        return
    if account:
        print(*map(printable, account), "", sep="\n")
    _print_facts(facts)


def report(arguments: argparse.Namespace) -> None:
    from offbench.catalog.load import load_dataset
    from offbench.data.diagnostics import unchecked
    from offbench.data.in_environment import in_environment
    from offbench.reporting.data_report import write_report

    dataset = load_dataset(arguments.source, **reading_of(arguments))
    if arguments.env:
        dataset = in_environment(dataset, arguments.env, to_train=False)
    reference = load_dataset(arguments.reference) if arguments.reference else None
    path, warnings = write_report(dataset, arguments.out, reference)
    for warning in warnings:
        print(f"warning: {printable(warning)}")
    for gap in unchecked(dataset):
        print(f"not checked: {gap}")
    print(f"Wrote {path}")


def import_log(arguments: argparse.Namespace) -> None:
    from offbench.catalog.importing import import_source
    from offbench.data.statistics import summary

    imported = import_source(arguments.source, reading_of(arguments), arguments.id, arguments.out)
    print(*map(printable, imported.account), "", sep="\n")
    _print_facts(summary(imported.dataset))
    _print_saved(imported.dataset.origin.id, imported.folder, arguments.out)


def join(arguments: argparse.Namespace) -> None:
    from offbench.catalog.load import load_dataset
    from offbench.catalog.minari.writer import choose_id, write_minari
    from offbench.data.statistics import summary

    name = arguments.id or choose_id("joined", arguments.out or arguments.sources[0])
    dataset = load_dataset(list(map(load_dataset, arguments.sources)))
    folder = write_minari(dataset, name, arguments.out, f"Joined: {dataset.origin.id}.")
    _print_facts(summary(dataset.with_origin(id=name)))
    _print_saved(name, folder, arguments.out)


def collect(arguments: argparse.Namespace) -> None:
    from offbench.catalog.collect import collect
    from offbench.catalog.minari.writer import choose_id, destination, write_minari
    from offbench.data.statistics import summary
    from offbench.support.progress import show_progress

    name = arguments.id or choose_id("collected", arguments.out or arguments.source)
    destination(name, arguments.out)
    with show_progress("collecting", "steps") as on_progress:
        dataset = collect(
            arguments.source,
            arguments.steps,
            arguments.seed,
            arguments.env,
            arguments.algorithm,
            arguments.allow_entry_points,
            on_progress,
        ).with_origin(id=name)
    description = f"Collected by offbench with seed {arguments.seed}."
    folder = write_minari(dataset, name, arguments.out, description)
    _print_facts(summary(dataset))
    _print_saved(name, folder, arguments.out)


def _print_facts(facts: dict[str, Any]) -> None:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {text(item)}" for name, item in value.items())
        if isinstance(value, list):
            return printable(", ".join(value)) or "none"
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, int | float):
            return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
        return "none" if value is None else printable(value)

    for name, value in facts.items():
        hidden = name in ("notes", "observation_size", "action_size", "action_type")
        if not hidden and (value or name not in ("layout", "extras")):
            print(f"{name.replace('_', ' '):<21}{text(value)}")
    for note in facts["notes"]:
        print(f"note: {printable(note)}")


def _print_saved(name: str, folder: Path, out: Path | None) -> None:
    import shlex

    print(f"\nSaved in {folder}")
    print(f"Next: offbench train ALGORITHM --dataset {shlex.quote(str(out or name))}")
