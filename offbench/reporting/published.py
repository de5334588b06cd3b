"""Scores that others have published, and their sources. They are never ranked with ours."""

from __future__ import annotations

import csv
import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from offbench.catalog import listing
from offbench.support import resources

PUBLISHED_FILE = resources.LEADERBOARD / "published_scores.csv"
CURVES_FILE = resources.LEADERBOARD / "published_curves.csv"
SOURCES_FILE = resources.LEADERBOARD / "sources.toml"
_GROUPS = {
    "Locomotion": ("halfcheetah", "hopper", "walker2d", "ant"),
    "Maze2D": ("maze2d",),
    "AntMaze": ("antmaze",),
    "Adroit": ("pen", "door", "hammer", "relocate"),
    "OGBench": ("pointmaze", "cube"),
}
_KINDS = {"authors": "the authors' own", "rerun": "rerun by {}", "quoted": "quoted by {}"}
_CHECKPOINTS = {
    "final": "final weights",
    "last three": "mean of the last three checkpoints",
    "by loss": "a checkpoint chosen by its cloning loss",
    "curve": "mean of the evaluations in the last fifth before the rung",
}
_FILE = re.compile(
    r"(?P<repository>[\w-]+/(?P<name>[\w.-]+))@(?P<commit>[0-9a-f]+) (?P<path>[\w./-]+)"
)
_PAPER = re.compile(r"arXiv (\d{4}\.\d{4,5})")


@dataclass(frozen=True)
class Source:
    text: str
    kind: str = ""  # one of _KINDS, if it is known

    @property
    def url(self) -> str | None:
        if file := _FILE.search(self.text):
            return "https://github.com/{repository}/blob/{commit}/{path}".format_map(
                file.groupdict()
            )
        paper = _PAPER.search(self.text)
        return f"https://arxiv.org/abs/{paper[1]}" if paper else None

    @property
    def label(self) -> str:
        file, paper = _FILE.search(self.text), _PAPER.search(self.text)
        name = file["name"] if file else paper[0] if paper else self.text
        return _KINDS.get(self.kind, "{}").format(name)

    @property
    def remarks(self) -> str:
        """What the label leaves out of a paper's citation, such as that it is second-hand."""
        paper = not _FILE.search(self.text) and _PAPER.search(self.text)
        return self.text.replace(paper[0], "").strip(" ,;") if paper else ""


@dataclass(frozen=True)
class Published:
    title: str
    datasets: list[str]
    rows: dict[tuple[str, Source], dict[str, dict[str, str]]]  # by algorithm and source


@dataclass(frozen=True)
class Score:
    mean: float
    std: float | None
    source: Source


def entries() -> list[str]:
    """The built-in entries that have published scores."""
    on_ogbench = (line["algorithm"] for line in _lines() if _is_ogbench(line["dataset"]))
    return [*_chosen(), *dict.fromkeys(map(str.casefold, on_ogbench))]


def score(entry: str, dataset: str, updates: int | None = None) -> Score | None:
    """On the dataset's original, after so many updates, or else at the end of a whole run."""
    original = listing.original_id(dataset).removeprefix(listing.OGBENCH_PREFIX)
    only_one = {"name": entry, "sources": [""] * _is_ogbench(original)}
    chosen = _chosen().get(entry, only_one)
    lines = _by_cell().get((chosen["name"].casefold(), original, updates), [])
    for line in (line for s in chosen["sources"] for line in lines if line["source"].startswith(s)):
        std = float(line["score_std"]) if line["score_std"] else None
        return Score(float(line["score_mean"]), std, source_of(line))
    return None


def cloning(dataset: str, updates: int | None) -> float | None:
    """What plain behaviour cloning scores there, as near that length as has been published."""
    entry = next(iter(_chosen()))
    found = score(entry, dataset, updates) or score(entry, dataset)
    return found.mean if found else None


def published_tables() -> list[Published]:
    tables = []
    for title, tasks in _GROUPS.items():
        own = [line for line in _lines() if line["dataset"].split("-")[0] in tasks]
        table = Published(title, list(dict.fromkeys(line["dataset"] for line in own)), {})
        for line in sorted(own, key=lambda line: line["algorithm"].casefold()):
            table.rows.setdefault((line["algorithm"], source_of(line)), {})[line["dataset"]] = line
        tables.append(table)
    return tables


def published_sources() -> dict[Source, int]:
    """With the number of scores from each."""
    return Counter(map(source_of, _lines()))


def cited(text: str) -> Source:
    """A source that a suite names. Its kind is known if our list has it, and as one kind."""
    file = _FILE.search(text)
    lines = [*_lines(), *_lines(CURVES_FILE)]
    kinds = {line["kind"] for line in lines if file and line["source"].startswith(file[0])}
    return Source(text, kinds.pop() if len(kinds) == 1 else "")


@cache
def _lines(path: Path = PUBLISHED_FILE) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [{"selection": "curve", "kind": "rerun"} | line for line in csv.DictReader(file)]


@cache
def _by_cell() -> dict[tuple[str, str, int | None], list[dict[str, str]]]:
    found: dict[tuple[str, str, int | None], list[dict[str, str]]] = {}
    for line in (*_lines(), *_lines(CURVES_FILE)):
        updates = int(line["updates"]) if "updates" in line else None
        found.setdefault((line["algorithm"].casefold(), line["dataset"], updates), []).append(line)
    return found


@cache
def _chosen() -> dict[str, dict[str, Any]]:
    return tomllib.loads(SOURCES_FILE.read_text(encoding="utf-8"))


def _is_ogbench(dataset: str) -> bool:
    return listing.OGBENCH_PREFIX + dataset in listing.ogbench()


def source_of(line: dict[str, str]) -> Source:
    """Without the notes that differ from score to score."""
    notes = [
        note for note in line["source"].split("; ") if not note.startswith(("error", "standard"))
    ]
    seeds = f"{line['seeds']} seeds" if line["seeds"] else "seeds not stated"
    weights = _CHECKPOINTS.get(line["selection"], "checkpoint not stated")
    return Source("; ".join([*notes, seeds, weights]), line["kind"])
