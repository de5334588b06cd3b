"""Which records stand at a rung, and in which domain, for suites that score a run on its way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from offbench.catalog.origins import known_origin
from offbench.protocol.record import Record
from offbench.protocol.suite import Suite, SuiteDataset

OTHER_DATA = "other data"


def at_rung(records: Iterable[Record], rung: int) -> list[Record]:
    """A run that ended or diverged earlier stands as it ended."""
    return [r for r in records if r.updates == rung or (r.updates < rung and r.status != "stopped")]


def rungs_reached(records: Iterable[Record]) -> list[int]:
    """Any length at which a run was scored, such as its end, counts as one."""
    return sorted({record.updates for record in records if record.status != "diverged"})


def usual_rung(own: Sequence[Record], shipped: Sequence[Record]) -> int:
    """The furthest that the user's runs have come; or else, the furthest with the most cells."""
    if own:
        return max(rungs_reached(own) or [record.updates for record in own])
    cells = {(record.updates, record.entry, record.dataset.id) for record in shipped}
    counts = Counter(updates for updates, _, _ in cells)
    return max(counts, key=lambda rung: (counts[rung], rung))


def domain_of(dataset: str) -> str:
    origin = known_origin(dataset)
    return origin.domain if origin and origin.domain != "unknown" else OTHER_DATA


def domains(suite: Suite) -> dict[str, list[SuiteDataset]]:
    found: dict[str, list[SuiteDataset]] = {}
    for dataset in suite.datasets:
        found.setdefault(domain_of(dataset.id), []).append(dataset)
    return found
