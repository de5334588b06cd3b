"""`offbench algorithms`."""

from __future__ import annotations

import argparse

from offbench.cli import parsing
from offbench.cli.output import print_table


def add_commands(commands: parsing.Commands) -> None:
    commands.add("algorithms", "List the methods, with their needs and their evidence.", algorithms)


def algorithms(arguments: argparse.Namespace) -> None:
    from offbench.reporting.roster import roster

    rows = []
    for family, members in roster().items():
        rows.append([family, *[""] * 4])
        for each in members:
            lists = (", ".join(words) or "-" for words in (each.needs, each.accepts))
            rows.append([f"  {each.name}", each.title, *lists, each.evidence])
    print_table(["name", "method", "needs", "accepts", "evidence"], rows, left=5)
    print("\n`offbench train NAME --help` lists a method's settings.")
