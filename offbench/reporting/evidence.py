"""How far each built-in method has been shown to work, from the shipped records."""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from offbench.protocol.results import baselines
from offbench.protocol.suite import load_suite
from offbench.reporting.fidelity import Outcome, compare_with_papers

DIAGNOSTICS_ONLY = "diagnostics only"
FEWEST_JUDGED, SHARE_MATCHED = 3, 0.75


def evidence_for(entry: str) -> str:
    return _from_records().get(entry, DIAGNOSTICS_ONLY)


def in_words(boards: list[str], outcomes: list[Outcome]) -> str:
    judged = [each for each in outcomes if each.verdict in ("matches", "above", "below")]
    matched = sum(each.verdict == "matches" for each in judged)
    count = f"{matched} of {len(judged)}"
    if len(judged) >= FEWEST_JUDGED and matched >= SHARE_MATCHED * len(judged):
        return f"reproduces published scores ({count})"
    return f"on a board ({', '.join(boards)})" + f"; {count} published scores match" * bool(judged)


@cache
def _from_records() -> dict[str, str]:
    boards, records = defaultdict[str, set[str]](set), baselines()
    for record in records:
        if record.suite:
            boards[record.entry].add(record.suite.name)
    outcomes = compare_with_papers(records, load_suite("fidelity")).outcomes
    return {
        entry: in_words(sorted(names), [each for each in outcomes if each.entry == entry])
        for entry, names in boards.items()
    }
