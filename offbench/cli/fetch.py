"""`offbench data list` and `offbench data download`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from offbench.cli import parsing
from offbench.cli.output import print_table, printable
from offbench.support.errors import OffbenchError


def add_commands(data: parsing.Commands) -> None:
    data.add("list", "List the datasets known by id.", list_datasets)

    parser = data.add("download", "Fetch or make datasets now.", download)
    parser.add_argument("ids", metavar="ID", nargs="*")
    parser.add_argument("--suite", help="all of a suite's, for nodes with no network")
    parser.add_argument("--force", action="store_true", help="replace the local copy")


def list_datasets(arguments: argparse.Namespace) -> None:
    from offbench.catalog import listing
    from offbench.catalog.minari import store as minari_store

    rows = []
    for name, entry in listing.built_in().items():
        references = entry.environment.references
        figures = entry.episodes, entry.steps, entry.mean_return, references and references.expert
        rows.append([name, entry.environment.id, *(f"{figure:,.0f}" for figure in figures)])
    print_table(["built in", "environment", "episodes", "steps", "return", "expert"], rows, left=2)
    print(f"\nMinari, in {minari_store.root()} (other ids are downloaded on first use):")
    print(*(f"  {printable(name)}" for name in minari_store.local_ids() or ["none"]), sep="\n")
    for title, ids in [
        ("D4RL and Push-T, downloaded on first use", [*listing.d4rl(), listing.PUSHT]),
        ("OGBench, downloaded on first use", list(listing.ogbench())),
        ("Remade by D4RL's and OGBench's recipes, on first use", list(listing.remade())),
    ]:
        ids = [name for name in ids if "-singletask-" not in name]
        print(f"\n{title}:")
        for family in dict.fromkeys(name.partition("-")[0] for name in ids):
            print(" ", *(name for name in ids if name.partition("-")[0] == family))
    print("\nOGBench's single tasks have ids like ogbench/scene-play-singletask-task2-v0.")


def download(arguments: argparse.Namespace) -> None:
    """One dataset that fails does not keep the others from being fetched."""
    from offbench.catalog import listing, named

    if not (arguments.ids or arguments.suite):
        raise OffbenchError("Name a dataset, or give --suite. `offbench data list` shows the ids.")
    in_suite = _ids_in_suite(arguments.suite) if arguments.suite else []
    names, failed = dict.fromkeys([*arguments.ids, *in_suite]), []
    for name in names:
        try:
            built_in = name in listing.built_in()
            print(f"{name}: {'built in' if built_in else named.download(name, arguments.force)}")
        except OffbenchError as error:
            if len(names) == 1:
                raise
            print(f"error: {name}: {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        raise OffbenchError(
            f"{len(failed)} of {len(names)} datasets are missing: {', '.join(failed)}. "
            "The same command carries on."
        )


def _ids_in_suite(name: str) -> list[str]:
    """Less its own files, which are looked for where a sweep looks."""
    from offbench.catalog.named import is_listed
    from offbench.protocol.suite import load_suite

    return [
        dataset.id
        for dataset in load_suite(name).datasets
        for path in [Path(dataset.id).expanduser()]
        if is_listed(dataset.id) or not (path.exists() or (Path(name).parent / path).exists())
    ]
