"""The result record: `result.json` in a run folder, and one line of a leaderboard file."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from offbench.data.origin import Environment
from offbench.errors import OffbenchError, reading
from offbench.model import Model

RESULT_FILE = "result.json"

Mode = Literal["eager", "compiled", "cuda-graph"]


class SuiteStamp(Model):
    name: str
    hash: str


class AlgorithmStamp(Model):
    name: str
    source_hash: str
    built_in: bool


class DatasetStamp(Model):
    id: str
    hash: str
    mean_return: float


class Evaluation(Model):
    returns: tuple[float, ...]  # raw, one for each episode
    lengths: tuple[int, ...]
    mean_return: float
    score: float | None  # 0 is random and 100 is expert; null without reference returns

    @classmethod
    def of(
        cls, returns: Sequence[float], lengths: Sequence[int], environment: Environment
    ) -> Evaluation:
        mean, references = statistics.fmean(returns), environment.references
        return cls(
            returns=tuple(returns),
            lengths=tuple(lengths),
            mean_return=mean,
            score=references.score(mean) if references else None,
        )


class CurvePoint(Model):
    """A progress check. It is never reported as a result."""

    step: int
    mean_return: float
    score: float | None


class RewardRecipe(Model):
    """Training saw `scale * reward + shift`."""

    scale: float
    shift: float


class Record(Model):
    format_version: int = 1
    status: Literal["finished", "diverged"]
    entry: str
    seed: int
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
    planned_updates: int
    updates: int
    flops: int
    flops_per_action: int
    tuning: dict[str, Any] | None = None  # what a search of settings spent; null if none is stated
    mode: Mode
    evaluation: Evaluation | None  # of the final weights; null with no environment, or diverged
    curve: tuple[CurvePoint, ...]
    divergence: str | None = None
    seconds: float
    device: str
    threads: int
    versions: dict[str, str]
    command: str

    def to_json(self, indent: int | None = None) -> str:
        text = json.dumps(self.model_dump(mode="json"), indent=indent, allow_nan=False)
        # A setting or an environment's argument may be a path.
        return text.replace(json.dumps(f"{Path.home()}/")[1:-1], "~/")


def read_record(path: Path) -> Record:
    with reading(path):
        return Record.parse(path.read_bytes(), path)


def find_records(path: Path) -> list[Record]:
    """Those of a result file, of a file with one on each line, or of every run under a folder."""
    if not path.exists():
        raise OffbenchError(f"There is no file or folder {path}. `make benchmark` makes results.")
    if path.is_dir():
        return [read_record(found) for found in sorted(path.rglob(RESULT_FILE))]
    if path.suffix != ".jsonl":
        return [read_record(path)]
    with reading(path):
        lines = enumerate(path.read_bytes().splitlines(), start=1)
    return [Record.parse(line, f"{path}, line {n}") for n, line in lines if line.strip()]
