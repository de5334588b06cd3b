"""Suites: the datasets, seeds, budget and evaluation that make results comparable."""

from __future__ import annotations

import hashlib
import json
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from offbench.envs.choice import Choice
from offbench.protocol import migrations
from offbench.protocol.key import Key
from offbench.protocol.record import Record, SuiteStamp, Tuning
from offbench.protocol.stamps import WantedPrecision
from offbench.support import resources
from offbench.support.errors import OffbenchError, reading, unknown
from offbench.support.schema import Model

SUITES = Path(__file__).parent / "suites"
TUNED = resources.LEADERBOARD / "tuned"  # <suite>/<entry>.toml, as `offbench tune` wrote them


class Budget(Model):
    """Training ends at whichever limit comes first."""

    updates: PositiveInt
    flops: PositiveFloat | None = None
    flops_per_action: PositiveFloat | None = None


class SuiteDataset(Model):
    id: str
    hash: str | None = None  # of the contents; a run refuses any other
    recipe: str | None = None  # pins a remade dataset, whose contents differ between processors
    env: str | None = None  # the dataset's own by default
    env_kwargs: dict[str, Any] = {}
    reference_returns: tuple[float, float] | None = None  # those that score 0 and 100
    episodes: PositiveInt = 10
    reading: dict[str, Any] = {}  # for a file: keywords of `load_dataset`, such as layout
    lifetime: PositiveInt | None = None  # these three are as the flags of `offbench train`
    held_out_tasks: tuple[int, ...] = ()
    rewards: dict[str, Any] = {}  # each is a column of the table

    @model_validator(mode="after")
    def _check_environment(self) -> SuiteDataset:
        Choice.of(self.env, self.env_kwargs, self.reference_returns)
        return self

    def is_called(self, recorded: str) -> bool:
        """A record holds a file's bare name."""
        return recorded in (self.id, Path(self.id).name)


class Published(Model):
    mean: float
    std: float | None = None  # across seeds
    source: str
    updates: PositiveInt | None = None  # if this is not the cell's length, it is not judged


class SuiteCell(Model):
    """One entry on one dataset, to be set beside a published score."""

    entry: str
    algorithm: str | None = None  # the built-in entry that it runs, if it has a name of its own
    dataset: str
    updates: PositiveInt | None = None  # without it, the preset's own length
    seeds: tuple[NonNegativeInt, ...] | None = None  # without them, the suite's
    settings: dict[str, Any] = {}
    published: Published | None = None


class Suite(Model):
    migrations = migrations.SUITE

    format_version: int = 4
    name: str = Field(pattern=r"^\w[\w.-]*$")
    version: PositiveInt = 1
    description: str = ""
    preset: str = "small"
    budget: Budget | None = None  # without one, the preset's own length
    rungs: tuple[PositiveInt, ...] = ()  # the updates at which a run is scored on its way
    precision: WantedPrecision | None = None  # with "fastest", a row's runs may differ in it
    seeds: tuple[NonNegativeInt, ...] = Field(min_length=1)
    progress_checks: NonNegativeInt = 4
    progress_episodes: PositiveInt = 3
    algorithms: tuple[str, ...] = Field(min_length=1)  # those run when none is named
    datasets: tuple[SuiteDataset, ...] = Field(min_length=1)
    tuning_datasets: tuple[str, ...] = ()  # where `offbench tune` searches; the first by default
    cells: tuple[SuiteCell, ...] = ()  # if any, these are run, not every entry on every dataset
    judges: str | None = None  # a suite with rungs, whose runs are judged beside the cells

    @model_validator(mode="after")
    def _check_lists(self) -> Suite:
        ids = [dataset.id for dataset in self.datasets]
        if len(set(ids)) < len(ids) or len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a dataset or a seed is listed twice")
        if strays := set(self.tuning_datasets) - set(ids):
            raise ValueError(f"the tuning dataset {min(strays)} is not among the datasets")
        if strays := {cell.dataset for cell in self.cells} - set(ids):
            raise ValueError(f"the dataset {min(strays)} of a cell is not among the datasets")
        if len({(cell.entry, cell.dataset) for cell in self.cells}) < len(self.cells):
            raise ValueError("a cell is listed twice")
        if seeds := {seed for cell in self.cells for seed in cell.seeds or ()} - set(self.seeds):
            raise ValueError(f"the seed {min(seeds)} of a cell is not among the seeds")
        if self.budget and any(cell.updates for cell in self.cells):
            raise ValueError("give either a budget or each cell's updates")
        if self.rungs and (self.budget or self.cells):
            raise ValueError("a suite with rungs has neither a budget nor cells")
        if list(self.rungs) != sorted(set(self.rungs)):
            raise ValueError("the rungs must rise")
        return self

    def dataset(self, recorded: str) -> SuiteDataset | None:
        return next((dataset for dataset in self.datasets if dataset.is_called(recorded)), None)

    def dataset_ids(self, names: Sequence[str]) -> list[str]:
        """An id may be given without its first part, as "hopper-medium-v2" for a remade one."""
        short = {dataset.id.partition("/")[2]: dataset.id for dataset in self.datasets}
        known = short | {dataset.id: dataset.id for dataset in self.datasets}
        for name in set(names) - (known.keys() - {""}):
            raise unknown(f"dataset of {self.name}", name, [each.id for each in self.datasets])
        return [known[name] for name in names]

    def cell(self, entry: str, dataset: str) -> SuiteCell | None:
        """A suite that lists no cells has one for any entry on each of its datasets."""
        if not self.cells:
            return SuiteCell(entry=entry, dataset=dataset)
        return next((c for c in self.cells if (c.entry, c.dataset) == (entry, dataset)), None)

    def method_of(self, record: Record) -> Key:
        """Alike for the runs that may share one of this suite's rows."""
        if self.precision == "fastest":
            record = record.replace(precision="fp32")
        return (record.replace(status="finished") if self.rungs else record).method

    @property
    def stamp(self) -> SuiteStamp:
        """The hash covers the protocol alone, so rewording it or adding a row changes nothing."""
        advice = {"description", "algorithms", "tuning_datasets", "judges"}
        if self.cells:  # a record answers to its own cell, so that the table can grow
            advice |= {"cells", "datasets", "seeds"}
        if self.rungs:  # likewise, to its own dataset
            advice |= {"datasets"}
        protocol = self.model_dump(exclude=advice, exclude_defaults=True)
        digest = hashlib.sha256(json.dumps(protocol, sort_keys=True).encode())
        return SuiteStamp(name=self.name, hash=digest.hexdigest())


class Entry(Model):
    """A row of the board: a name, an algorithm file and its settings."""

    migrations = migrations.ENTRY

    format_version: int = 2
    name: str = Field(min_length=1)
    algorithm: str
    settings: dict[str, Any] = {}
    tuning: Tuning | None = None  # its chosen settings apply, each in its own domain


def suite_names() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.toml"))


def load_suite(name: str) -> Suite:
    if name in suite_names():
        return _shipped(SUITES / f"{name}.toml")
    if not Path(name).is_file():
        raise unknown("suite", name, suite_names())
    return Suite.parse(_read_toml(Path(name)), name)


@cache
def _shipped(path: Path) -> Suite:
    return Suite.parse(_read_toml(path), path)


def _read_toml(path: Path) -> dict[str, Any]:
    with reading(path):
        contents = path.read_bytes()
    try:
        return tomllib.loads(contents.decode("utf-8-sig"))
    except ValueError as error:
        raise OffbenchError(f"{path} is not valid TOML: {error}.") from None


def named_entries() -> dict[str, Entry]:
    table = tomllib.loads((resources.ALGORITHMS / "entries.toml").read_text(encoding="utf-8"))
    plain = {name: Entry(name=name, algorithm=name) for name in resources.algorithm_names()}
    return plain | {name: Entry(name=name, **fields) for name, fields in table.items()}


def find_suite_entry(name: str, suite: Suite, folder: Path = Path()) -> Entry:
    """On a shipped suite, a built-in name means the entry as it was tuned for that board."""
    runs_as = next((cell.algorithm for cell in suite.cells if cell.entry == name), None)
    if runs_as:
        return find_entry(runs_as, folder).replace(name=name)
    entry = find_entry(name, folder)
    shipped = suite.name in suite_names() and load_suite(suite.name).stamp == suite.stamp
    tuned = TUNED / suite.name / f"{entry.name}.toml"
    return find_entry(str(tuned)) if shipped and name == entry.name and tuned.is_file() else entry


def find_entry(name: str, folder: Path = Path()) -> Entry:
    """A built-in name, or a .py or .toml file, which is looked for in `folder` first."""
    if name.endswith((".py", ".toml")) and (folder / name).is_file():
        name = str(folder / name)
    if name.endswith(".py"):
        return Entry(name=Path(name).stem, algorithm=name)
    if name.endswith(".toml"):
        path = Path(name).expanduser()
        if not path.is_file():
            raise OffbenchError(f"There is no entry file {path}. `offbench tune` writes one.")
        entry = Entry.parse(_read_toml(path), path)
        own = entry.algorithm.endswith(".py")
        return entry.replace(algorithm=str(path.parent / entry.algorithm)) if own else entry
    entries = named_entries()
    if name not in entries:
        hint = f"Choose from {', '.join(sorted(entries))}, or give a .py or .toml file."
        raise unknown("algorithm", name, entries, hint)
    return entries[name]
