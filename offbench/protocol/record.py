"""The result record: `result.json` in a run folder, and one line of a leaderboard file."""

from __future__ import annotations

import json
import statistics
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from offbench.code.versions import short_hash
from offbench.envs.description import Environment
from offbench.protocol import key, migrations
from offbench.protocol.key import Key
from offbench.protocol.scores import CurvePoint, Evaluation
from offbench.protocol.stamps import (
    AlgorithmStamp,
    BaseRun,
    DatasetStamp,
    DataTools,
    Mode,
    Online,
    Precision,
    SuiteStamp,
    Tuning,
)
from offbench.support.errors import reading
from offbench.support.schema import Model

RESULT_FILE = "result.json"
RUNG_FILES = "rung-*.json"  # the results at the rungs that a run has gone on from
SOURCE_COPY = "algorithm.py"  # beside it, for a user's own algorithm


class RewardRecipe(Model):
    """Training saw `scale * reward + shift`."""

    scale: float
    shift: float


class OnlineOutcome(Model):
    """The episodes that were played while learning, with exploration and any guide's help."""

    returns: tuple[float, ...]
    lengths: tuple[PositiveInt, ...]
    regret: float | None  # their mean shortfall from a score of 100; null without references


class Record(Model):
    """One run of one algorithm on one dataset with one seed."""

    migrations = migrations.RECORD

    format_version: int = 4
    status: Literal["finished", "diverged", "stopped"]  # stopped by --stop-at, and scored there
    # If so, offbench only scored it: `updates` is its author's word, and no compute was counted.
    trained_elsewhere: bool = False
    entry: str
    seed: NonNegativeInt
    suite: SuiteStamp | None
    algorithm: AlgorithmStamp
    earlier_source_hashes: tuple[str, ...] = ()  # if it was resumed under other code
    commit: str | None  # offbench's; ends in "-dirty" with uncommitted changes
    preset: str
    settings: dict[str, Any]  # what was changed from the preset
    config: dict[str, Any]
    reward_recipe: RewardRecipe
    dataset: DatasetStamp
    environment: Environment | None
    planned_updates: PositiveInt
    extended_from: tuple[PositiveInt, ...] = ()  # the lengths at which it had ended before
    updates: NonNegativeInt
    flops: NonNegativeInt
    flops_per_action: NonNegativeInt
    tuning: Tuning | None = None  # null if none is stated
    base: BaseRun | None = None
    data_tools: DataTools | None = None
    online: Online | None = None  # if set, the curve's steps are the environment's
    online_outcome: OnlineOutcome | None = None
    mode: Mode
    cohort: PositiveInt | None = None  # the runs that it was last updated with, itself included
    precision: Precision = "fp32"
    deterministic: bool = True  # false if it used a GPU operator whose result may vary
    evaluation: Evaluation | None  # of the final weights; null with no environment, or diverged
    # In its place, where the environment has `rewards`: one for each, by name.
    by_reward: dict[str, Evaluation] = Field(default={}, exclude_if=lambda each: not each)
    curve: tuple[CurvePoint, ...]
    divergence: str | None = None
    warnings: tuple[str, ...] = ()  # runaway values, a constant policy, or over-fitting
    seconds: NonNegativeFloat
    seconds_per_action: NonNegativeFloat | None = None  # for one episode alone; null if diverged
    device: str
    earlier_devices: tuple[str, ...] = ()  # if it was resumed on another kind
    threads: PositiveInt
    versions: dict[str, str]
    command: str

    @property
    def method(self) -> Key:
        """Alike for the runs that may share a row."""
        # A suite sets the length for each dataset.
        whole = self.suite and self.status != "stopped"
        return {
            **_method(self),
            "the preset": self.preset,
            "precision": self.precision,
            "steps": None if whole else self.planned_updates,
            "the length before --extend": self.extended_from or None,
            "the stop": self.updates if self.status == "stopped" else None,
            **key.of_tools(self.data_tools, self.online, parents=False),
            **(key.in_base(_method(self.base)) if self.base else {}),
        }

    @property
    def benchmark(self) -> Key:
        """Alike for the runs that may share a column. Draws of one recipe count as one dataset."""
        return key.of_benchmark(self.dataset.recipe or self.dataset.hash, self.environment)

    @property
    def scored(self) -> bool:
        """Whether `result` is a score, normalised or of successes, and not a raw return."""
        environment = self.environment
        return bool(environment and (environment.references or environment.scored_by_success))

    @property
    def result(self) -> float | None:
        """The final score, recomputed from the returns; or the raw return if nothing can score it.

        A diverged run scores 0, as a random policy does.
        """
        references = self.environment and self.environment.references
        if self.evaluation is None:
            return 0.0 if self.status == "diverged" and self.scored else None
        if self.environment and self.environment.scored_by_success:
            return 100 * statistics.fmean(self.evaluation.successes or [False])
        mean = statistics.fmean(self.evaluation.returns)
        return references.score(mean) if references else mean

    def apart(self) -> list[Record]:
        """Itself; or if it was scored on several rewards, as it stands on each."""
        if not (self.environment and self.environment.rewards):
            return [self]
        return [
            self.replace(
                environment=self.environment.paying(reward),
                evaluation=self.by_reward.get(reward.name),
            )
            for reward in self.environment.rewards
        ]

    @property
    def reward_name(self) -> str | None:
        rewards = self.environment.rewards if self.environment else ()
        return rewards[0].name if len(rewards) == 1 else None

    def to_json(self, indent: int | None = None) -> str:
        text = json.dumps(self.model_dump(mode="json"), indent=indent, allow_nan=False)
        # A setting or an environment's argument may be a path.
        return text.replace(json.dumps(f"{Path.home()}/")[1:-1], "~/")


def _method(run: Record | BaseRun) -> Key:
    """A tuned setting may differ between domains."""
    searched = run.tuning.searched if run.tuning else {}
    fixed = {name: value for name, value in run.settings.items() if name not in searched}
    tuning = run.tuning and f"search {short_hash(run.tuning.model_dump())[:6]}"
    return key.of_code(run.algorithm) | key.of_settings(fixed) | {"the tuning": tuning}


def rung_file(updates: int) -> str:
    return RUNG_FILES.replace("*", str(updates))


def read_record(path: Path) -> Record:
    with reading(path):
        return Record.parse(path.read_bytes(), path)
