"""What a record and a run folder note of the code, data and protocol behind a run."""

from __future__ import annotations

import hashlib
import json
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from offbench.code.versions import Code
from offbench.support.schema import Model

Mode = Literal["eager", "compiled", "cuda-graph", "cuda-fused", "cohort"]
Precision = Literal["fp32", "tf32", "bf16"]  # of large matrix products; all else is fp32
WantedPrecision = Precision | Literal["fastest"]  # which is the best that the device has


class SuiteStamp(Model):
    name: str
    hash: str


class AlgorithmStamp(Model):
    name: str
    source_hash: str
    built_in: bool
    # The hash of each of the user's modules that it imports; null in files that did not note them.
    helpers: dict[str, str] | None = None
    # What tells its versions apart. The hashes above are of the text, and vouch for a copy.
    code: Code | None = Field(default=None, exclude_if=lambda code: code is None)

    @property
    def code_hash(self) -> str:
        """Of the file and its helpers together."""
        if not self.helpers:
            return self.source_hash
        whole = json.dumps([self.source_hash, self.helpers], sort_keys=True)
        return hashlib.sha256(whole.encode()).hexdigest()


class DatasetStamp(Model):
    id: str
    hash: str
    mean_return: float
    recipe: str | None = None  # the hash of a remade dataset's recipe


class Tuning(Model):
    """What a search of settings spent, and what it chose."""

    searched: dict[str, tuple[Any, ...]]  # the values of each setting
    datasets: tuple[str, ...]
    seeds: tuple[NonNegativeInt, ...]
    runs: PositiveInt
    flops: NonNegativeInt
    chosen: dict[str, dict[str, Any]]  # the best settings, for each domain that was tuned
    # As they were typed, for the settings whose values were drawn at random.
    ranges: dict[str, str] = Field(default={}, exclude_if=lambda ranges: not ranges)
    # Played online, to score the trials. Null in files that did not count them.
    episodes: NonNegativeInt | None = Field(default=None, exclude_if=lambda n: n is None)
    environment_steps: NonNegativeInt | None = Field(default=None, exclude_if=lambda n: n is None)


class BaseRun(Model):
    """The run that a refiner started from. Its FLOPs and seconds are in the refiner's too."""

    entry: str
    algorithm: AlgorithmStamp
    settings: dict[str, Any]
    tuning: Tuning | None
    updates: PositiveInt
    flops: NonNegativeInt
    policy_hash: str


class Preferences(Model):
    """The comparisons that a run's rewards were learned from."""

    source: str  # a file's name, or "scripted:N" where the log's own rewards judged N pairs
    hash: str | None = None  # of the file


class DataTools(Model):
    """What was done to the data before the algorithm saw it."""

    holdout: float = 0.0  # the share of episodes kept back for validation
    episode_weights: Literal["return", "advantage"] | None = None
    weight_temperature: float | None = None
    demonstrations: DatasetStamp | None = None  # imitated, or the source of the rewards
    infer_actions: bool = False
    preferences: Preferences | None = Field(default=None, exclude_if=lambda p: p is None)
    episode_labels: str | None = Field(default=None, exclude_if=lambda name: name is None)
    # Of the policy file whose fitted model was reused.
    parent_hash: str | None = Field(default=None, exclude_if=lambda h: h is None)

    @property
    def made_rewards(self) -> bool:
        return bool(self.demonstrations or self.preferences or self.episode_labels)

    @property
    def outside_input(self) -> str | None:
        """The field that names something beyond the dataset, if any does."""
        from_file = self.preferences and self.preferences.hash
        given = {"demonstrations": self.demonstrations, "preferences": from_file}
        return next((k for k, v in (given | {"parent_hash": self.parent_hash}).items() if v), None)

    def flags(self) -> dict[str, Any]:
        """The options of `offbench train` that do the same."""
        flags = self.model_dump(exclude_defaults=True, exclude={"parent_hash"})
        flags |= {"demonstrations": self.demonstrations.id} if self.demonstrations else {}
        flags |= {"preferences": self.preferences.source} if self.preferences else {}
        return flags | ({"reuse": "RUN"} if self.parent_hash else {})


class Online(Model):
    """How a policy was fine-tuned. Such a run is never ranked with offline ones."""

    mode: Literal["mixed", "warm-start", "guided", "rlpd"]
    steps: PositiveInt  # in the environment
    warmup_steps: NonNegativeInt  # of those, taken before the first update
    offline_share: float  # of each batch
    parent_hash: str  # of the policy file that it began from
    updates_per_step: PositiveInt = 1
    fresh: bool = False  # whether it began from new weights, and not from that policy's
    pool: tuple[DatasetStamp, ...] = ()  # the episodes of earlier runs, which joined the log

    def steps_by(self, updates: int) -> int:
        """Those in the environment that so many updates answer to."""
        return self.warmup_steps + updates // self.updates_per_step
