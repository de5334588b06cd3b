"""Suites: the datasets, seeds, budget and evaluation that make results comparable."""

from __future__ import annotations

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from offbench import resources
from offbench.errors import reading, unknown
from offbench.model import Model
from offbench.protocol.record import SuiteStamp

SUITES = Path(__file__).parent / "suites"


class Budget(Model):
    """Training ends at whichever limit comes first."""

    updates: PositiveInt
    flops: PositiveFloat
    flops_per_action: PositiveFloat | None = None


class SuiteDataset(Model):
    id: str
    hash: str | None = None  # of the contents; a run refuses any other
    env: str | None = None  # the dataset's own by default
    episodes: PositiveInt = 10


class Suite(Model):
    format_version: int = 1
    name: str = Field(pattern=r"^\w[\w.-]*$")
    version: PositiveInt = 1
    description: str = ""
    preset: str = "small"
    budget: Budget | None = None  # without one, the preset's own length
    seeds: tuple[NonNegativeInt, ...] = Field(min_length=1)
    progress_checks: NonNegativeInt = 4
    algorithms: tuple[str, ...] = Field(min_length=1)  # those run when none is named
    datasets: tuple[SuiteDataset, ...] = Field(min_length=1)

    @property
    def stamp(self) -> SuiteStamp:
        """The hash covers the protocol alone, so rewording it or adding a row changes nothing."""
        protocol = self.model_dump(exclude={"description", "algorithms"}, exclude_defaults=True)
        digest = hashlib.sha256(json.dumps(protocol, sort_keys=True).encode())
        return SuiteStamp(name=self.name, hash=digest.hexdigest())


class Entry(Model):
    """A row of the board: a name, an algorithm file and its settings."""

    name: str
    algorithm: str
    settings: dict[str, Any] = {}


def suite_names() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.toml"))


def load_suite(name: str) -> Suite:
    path = SUITES / f"{name}.toml" if name in suite_names() else Path(name)
    if not path.is_file():
        raise unknown("suite", name, suite_names())
    with reading(path, ValueError):
        return Suite.parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)


def named_entries() -> dict[str, Entry]:
    table = tomllib.loads((resources.ALGORITHMS / "entries.toml").read_text(encoding="utf-8"))
    plain = {name: Entry(name=name, algorithm=name) for name in resources.algorithm_names()}
    return plain | {name: Entry(name=name, **fields) for name, fields in table.items()}


def find_entry(name: str) -> Entry:
    if name.endswith(".py"):
        return Entry(name=Path(name).stem, algorithm=name)
    entries = named_entries()
    if name not in entries:
        hint = f"Choose from {', '.join(sorted(entries))}, or give a .py file."
        raise unknown("algorithm", name, entries, hint)
    return entries[name]
