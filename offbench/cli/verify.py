"""`offbench verify`."""

from __future__ import annotations

from offbench.cli import parsing
from offbench.cli.output import printable
from offbench.support.errors import OffbenchError

BROKEN = 1
SUMMARY = "Try an algorithm on tiny tasks with known answers."
_USAGE = "offbench verify ALGORITHM [--only CHECK ...] [--discrete] [--steps N] [--seed N]"
_HELP = f"""usage: {_USAGE}

{SUMMARY} Its own settings are flags too.

The contract:  seeding, resume, reload, compiling, bounds
Its abilities: values, stitching, conditioning, two_modes, goals

The status is 1 if it breaks the contract, or differs from its `claims`."""


def verify(words: list[str]) -> int:
    leading, flags = parsing.free_flags(words)
    if flags.keys() & {"help", "h"}:
        print(_HELP)
        return 0
    only, discrete = flags.pop("only", []), flags.pop("discrete", False)
    if len(leading) != 1 or isinstance(only, bool) or not isinstance(discrete, bool):
        raise OffbenchError(f"Usage: {_USAGE}")

    from offbench.verify.run import verify

    broken = []
    for verdict in verify(leading[0], [only] if isinstance(only, str) else only, discrete, **flags):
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
