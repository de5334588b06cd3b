"""Scores that others have published. They never meet a measured score."""

from __future__ import annotations

import csv
from dataclasses import dataclass

from offbench import resources

PUBLISHED_FILE = resources.LEADERBOARD / "published_scores.csv"
_GROUPS = {
    "Locomotion": ("halfcheetah", "hopper", "walker2d", "ant"),
    "Maze2D": ("maze2d",),
    "AntMaze": ("antmaze",),
    "Adroit": ("pen", "door", "hammer", "relocate"),
}


@dataclass(frozen=True)
class Published:
    title: str
    datasets: list[str]
    rows: dict[tuple[str, int], dict[str, dict[str, str]]]  # by algorithm and its source's number


def published_tables() -> tuple[list[Published], list[str]]:
    """The tables, and the sources that their rows refer to, counting from 1."""
    with PUBLISHED_FILE.open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file))
    sources = list(dict.fromkeys(map(_source, lines)))
    tables = []
    for title, tasks in _GROUPS.items():
        own = [line for line in lines if line["dataset"].split("-")[0] in tasks]
        table = Published(title, list(dict.fromkeys(line["dataset"] for line in own)), {})
        for line in sorted(own, key=lambda line: line["algorithm"].casefold()):
            row = table.rows.setdefault((line["algorithm"], sources.index(_source(line)) + 1), {})
            row[line["dataset"]] = line
        tables.append(table)
    return tables, sources


def _source(line: dict[str, str]) -> str:
    """Without the notes that differ from score to score."""
    notes = [
        note for note in line["source"].split("; ") if not note.startswith(("error", "standard"))
    ]
    seeds = f"{line['seeds']} seeds" if line["seeds"] else "seeds not stated"
    weights = "final weights" if line["selection"] == "final" else "checkpoint not stated"
    return "; ".join([*notes, seeds, weights])
