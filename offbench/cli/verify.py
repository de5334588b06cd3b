"""`offbench verify`."""

from __future__ import annotations

import argparse

from offbench.cli import parsing
from offbench.cli.output import printable

BROKEN = 1
_CHECKS = """Its own settings are flags too. The checks of the contract are seeding, resume, reload,
compiling and bounds; and of its abilities, values, stitching, conditioning, two_modes and goals.
The status is 1 if it breaks the contract, or differs from its `claims`."""


def add_commands(commands: parsing.Commands) -> None:
    summary = "Try an algorithm on tiny tasks with known answers."
    parser = commands.add("verify", summary, verify, epilog=_CHECKS)
    parser.add_argument("algorithm", metavar="ALGORITHM", help="a name or a .py file")
    parser.add_argument("--only", nargs="+", default=[], metavar="CHECK")
    parser.add_argument("--discrete", action="store_true", help="with discrete actions")
    parser.usage = (
        "offbench verify ALGORITHM [--only CHECK ...] [--discrete] [--steps N] [--seed N]"
    )
    parser.takes_settings = True


def verify(arguments: argparse.Namespace) -> int:
    from offbench.verify.run import verify

    broken = []
    for verdict in verify(
        arguments.algorithm, arguments.only, arguments.discrete, **arguments.settings
    ):
        answer = {True: "yes", False: "no", None: "n/a"}[verdict.finding.passed]
        line = f"{verdict.check:<14}{answer:<5}{printable(verdict.finding.evidence)}"
        if verdict.broken:
            broken.append(verdict.check)
            line += f"  <- should be {'yes' if verdict.claimed else 'no'}"
        print(line, flush=True)
    if broken:
        print(f"\nNot as it should be: {', '.join(broken)}.")
        return BROKEN
    print("\nNothing here breaks the contract or the algorithm's claims.")
    return 0
