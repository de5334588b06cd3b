"""Notes on the shipped results. Other runs of the same entry do not get them."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from functools import cache

from offbench.protocol.record import Record
from offbench.protocol.results import is_shipped
from offbench.support import resources

NOTES_FILE = resources.LEADERBOARD / "notes.toml"
WHOLE_ENTRY = "all"


def on_entry(runs: Sequence[Record]) -> str:
    return _notes_on(runs).get(WHOLE_ENTRY, "")


def on_cell(runs: Sequence[Record]) -> str:
    return _notes_on(runs).get(runs[0].dataset.id, "") if runs else ""


@cache
def all_notes() -> dict[tuple[str, str], dict[str, str]]:
    """By suite and entry, and then by dataset."""
    suites = tomllib.loads(NOTES_FILE.read_text(encoding="utf-8"))
    return {
        (suite, entry): {WHOLE_ENTRY: notes} if isinstance(notes, str) else notes
        for suite, entries in suites.items()
        for entry, notes in entries.items()
    }


def _notes_on(runs: Sequence[Record]) -> dict[str, str]:
    if not (runs and runs[0].suite and is_shipped(runs[0])):
        return {}
    return all_notes().get((runs[0].suite.name, runs[0].entry), {})
