"""What a dataset's page says of its task and its data."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from offbench.catalog import listing
from offbench.catalog.load import load_dataset
from offbench.data.dataset import Dataset
from offbench.envs.description import Environment
from offbench.protocol.record import Record
from offbench.reporting import charts
from offbench.reporting.site.animation import Animation, animations
from offbench.support import resources

TASKS_FILE = resources.LEADERBOARD / "site/tasks.toml"


@dataclass(frozen=True)
class Task:
    name: str
    words: list[str]
    domain: str
    text: str


UNKNOWN_TASK = Task("", [], "other", "")


@dataclass(frozen=True)
class DatasetPage:
    id: str
    environment: Environment | None
    mean_return: float | None  # None until it has been run on

    @property
    def task(self) -> Task:
        return task_of(self.environment) if self.environment else _task_in(self.id)

    @property
    def built_in(self) -> listing.BuiltIn | None:
        return listing.built_in().get(self.id)

    @property
    def remade(self) -> listing.Remade | None:
        return listing.remade().get(self.id)

    @property
    def recipe_by(self) -> str:
        return "OGBench" if listing.original_id(self.id) in listing.ogbench() else "D4RL"

    @property
    def policies(self) -> list[listing.PublishedPolicy]:
        """Other people's, which play it, and which making it downloads."""
        whole = self.remade.recipe if self.remade else None
        parts = (
            [listing.remade()[listing.REMADE_PREFIX + p].recipe for p in whole.parts]
            if whole
            else []
        )
        named = (recipe.weights for recipe in (whole, *parts) if recipe)
        return [listing.policies()[name] for name in named if name in listing.policies()]

    @property
    def is_pusht(self) -> bool:
        return self.id == listing.PUSHT

    @property
    def has_rewards(self) -> bool:
        goals = listing.original_id(self.id) in listing.ogbench() and "-singletask-" not in self.id
        return not (goals or self.is_pusht)

    def films(self) -> list[Animation]:
        return animations(self._data)

    def histograms(self) -> list[charts.Chart]:
        return [
            charts.histogram("Episode returns", self._data.returns, "episodes", 480),
            charts.histogram("Episode lengths", self._data.lengths, "episodes", 480),
        ]

    @cached_property
    def _data(self) -> Dataset:
        assert self.built_in, "a record's dataset could be any path or download"
        return load_dataset(self.id)


def dataset_pages(records: Iterable[Record], planned: Iterable[str]) -> list[DatasetPage]:
    pages = {
        name: DatasetPage(name, data.environment, data.mean_return)
        for name, data in listing.built_in().items()
    }
    for record in records:
        data = record.dataset
        pages.setdefault(data.id, DatasetPage(data.id, record.environment, data.mean_return))
    for name in planned:
        pages.setdefault(name, DatasetPage(name, None, None))
    return list(pages.values())


def task_of(environment: Environment | None) -> Task:
    return _task_in(f"{environment.id} {environment.kwargs}") if environment else UNKNOWN_TASK


@cache
def _task_in(text: str) -> Task:
    words = set(re.findall(r"[a-z0-9]+", text.lower()))
    table = tomllib.loads(TASKS_FILE.read_text(encoding="utf-8"))
    tasks = (Task(name, **fields) for name, fields in table.items())
    return next((task for task in tasks if words.intersection(task.words)), UNKNOWN_TASK)
