"""Checks look at a log, and do not touch it. They give findings, and `apply` acts on those."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from offbench.logs.log import Log
from offbench.logs.options import ReadOptions


@dataclass(frozen=True)
class Finding:
    """A check that cannot tell, where it matters, raises an error that names the flags to give."""

    note: str | None = None  # for the user
    remedy: Callable[[Log], None] | None = None  # only where it is certain


Findings = Iterator[Finding]
Check = Callable[[Log, ReadOptions], Findings]


def apply(log: Log, options: ReadOptions, *checks: Check) -> None:
    """Each check sees the log as the one before left it."""
    for check in checks:
        for finding in list(check(log, options)):
            if finding.note:
                log.notes.append(finding.note)
            if finding.remedy:
                finding.remedy(log)
