"""The datasets known by name: built in, published and remade. This imports nothing heavy."""

from __future__ import annotations

import hashlib
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from offbench.envs.description import Environment
from offbench.support.resources import DATASETS
from offbench.support.schema import Model

REMADE_PREFIX, OGBENCH_PREFIX = "remade/", "ogbench/"
PUSHT = "pusht/human-v0"
POLICY_HOST = "https://raw.githubusercontent.com"


class Behaviour(Model):
    """Who acted: PPO checkpoints in turn, or a maze driver on short trips."""

    policies: str | None = None  # a file of checkpoints
    checkpoints: tuple[int, ...] = ()  # by the environment steps that they were trained for
    expert: int | None = None  # the checkpoint that set the expert's reference return
    trip_cells: int | None = None
    trip_steps: int | None = None
    noise: float = 0.0


class BuiltIn(Model):
    file: str
    hash: str
    episodes: int
    steps: int
    mean_return: float
    made: str
    behaviour: Behaviour
    environment: Environment


class D4rlFile(Model):
    path: str  # under the download address; the cache keeps its last part
    random: float
    expert: float
    bytes: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class OGBenchId:
    """What one of OGBench's ids stands for. Its single tasks share a file with its goals."""

    file: str  # "cube-single-play-v0"
    task: str  # "cube-single"
    environment: str  # its package's id: "cube-single-singletask-task2-v0"
    limit: int
    images: bool
    single_task: bool = False
    sparse: bool = False  # any reward but 0 becomes -1


class PublishedPolicy(Model):
    name: str
    repository: str
    url: str
    licence: str
    sha256: str


class Moments(Model):
    """Of each number in the observations of one of D4RL's own files."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


Player = Literal["waypoints", "uniform", "clone", "replay", "walker", "dapg", "joined"]
Oracle = Literal["navigate", "stitch", "play", "paint"]


class Recipe(Model):
    """All that decides a remade dataset, but for the simulator's arithmetic."""

    version: int  # raised when the code that makes it changes its result
    behaviour: Player | Oracle
    rows: int = 0  # its size is given by one of these two
    episodes: int = 0
    length: int = 0  # rows in each episode, where the recipe sets that
    shards: int = 0
    seed: int = 0
    weights: str | None = None  # a published policy's name, or a file under datasets/
    weights_hash: str | None = None  # of a file under datasets/
    noise: float = 0.0  # the spread of what is added to a clone's or the walker's actions
    parts: tuple[str, ...] = ()  # the sets that are joined, in order
    # In antmaze: the place that pays, and how far along x the ant's own destinations are moved.
    goal: tuple[float, float] | None = None
    shift: float = 0.0
    starts_anywhere: bool = False
    pays_once: bool = False  # for each arrival, and not on every step that is spent there

    @property
    def hash(self) -> str:
        described = self.model_dump_json(exclude={"weights"}, exclude_defaults=True)
        described += policies()[self.weights].sha256 if self.weights in policies() else ""
        described += "".join(remade()[REMADE_PREFIX + part].recipe.hash for part in self.parts)
        return hashlib.sha256(described.encode()).hexdigest()[:16]


class Statistics(Model):
    """None where a figure is not known."""

    rows: int | None = None
    episodes: int | None = None
    mean_return: float | None = None
    spread: float | None = None  # the standard deviation of the episodes' returns
    arrivals: float | None = None  # the targets that an oracle reaches in an episode, on average
    gap: float | None = None  # from the original's mean observation, in its standard deviations


class Remade(Model):
    recipe: Recipe
    expected: Statistics  # of a faithful draw
    tolerance: Statistics
    original: Statistics

    def faults(self, **found: float | None) -> list[str]:
        """Each of the given statistics that a faithful draw could not have, in words."""
        expected, tolerance = self.expected.model_dump(), self.tolerance.model_dump()
        return [
            f"{name.replace('_', ' ')} {round(value, 2):,}, where {expected[name]:,} ± "
            f"{tolerance[name]:,} is expected"
            for name, value in found.items()
            if value is not None and expected[name] is not None
            if not abs(value - expected[name]) <= tolerance[name]
        ]


@cache
def built_in() -> dict[str, BuiltIn]:
    return {name: BuiltIn(**entry) for name, entry in _read("catalog.toml").items()}


@cache
def d4rl() -> dict[str, D4rlFile]:
    return {name: D4rlFile(**entry) for name, entry in _read("d4rl.toml").items()}


@cache
def observations() -> dict[str, Moments]:
    return {name: Moments(**entry) for name, entry in _read("observations.toml").items()}


@cache
def policies() -> dict[str | None, PublishedPolicy]:
    return {
        name: PublishedPolicy(
            name=name,
            repository=repository,
            url=f"{POLICY_HOST}/{repository}/{source['commit']}/{source['folder']}/{name}",
            licence=source["licence"],
            sha256=checksum,
        )
        for repository, source in _read("policies.toml").items()
        for name, checksum in source["sha256"].items()
    }


@cache
def ogbench() -> dict[str, OGBenchId]:
    return {
        OGBENCH_PREFIX + name: found
        for task, entry in _read("ogbench.toml").items()
        for name, found in _ogbench_ids(task, **entry)
    }


@cache
def remade() -> dict[str, Remade]:
    recipes = {name: Remade(**entry) for name, entry in _read("remade.toml").items()}
    for name, entry in ogbench().items():
        if entry.file in recipes:
            recipes[name.removeprefix(OGBENCH_PREFIX)] = recipes[entry.file]
    return {REMADE_PREFIX + name: entry for name, entry in recipes.items()}


def original_id(name: str) -> str:
    """The published dataset that a remade one stands for. Any other id is its own."""
    bare = name.removeprefix(REMADE_PREFIX)
    return OGBENCH_PREFIX + bare if bare != name and OGBENCH_PREFIX + bare in ogbench() else bare


def _ogbench_ids(
    task: str, limit: int, kinds: list[str], visual: bool = False
) -> Iterator[tuple[str, OGBenchId]]:
    powder = task.startswith("powderworld")  # which is always images, and has no single tasks
    choices = ["singletask", *(f"singletask-task{number}" for number in range(1, 6))]
    for world in [task, *[f"visual-{task}"] * visual]:
        for data in (f"{world}-{kind}" for kind in kinds):
            goals = OGBenchId(f"{data}-v0", task, f"{world}-v0", limit, powder or world != task)
            yield goals.file, goals
            for choice in () if powder else choices:
                single = replace(goals, environment=f"{world}-{choice}-v0", single_task=True)
                yield f"{data}-{choice}-v0", single
                if "play" in kinds:  # a maze's rewards are sparse as they are
                    yield f"{data}-sparse-{choice}-v0", replace(single, sparse=True)


def _read(name: str) -> dict[str, dict]:
    return tomllib.loads((DATASETS / name).read_text(encoding="utf-8"))
