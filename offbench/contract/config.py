"""An algorithm's hyperparameters, and its presets of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt


@dataclass(frozen=True, kw_only=True)
class BaseConfig:
    """Settings that every algorithm has. The harness applies them."""

    batch_size: PositiveInt = 256  # rows or windows in one update
    standardize_observations: bool = True  # by the dataset's mean and standard deviation


@dataclass(frozen=True, kw_only=True)
class PixelConfig(BaseConfig):
    """Adds frame stacking, random crops, and the encoder of networks on `offbench.nn.Inputs`."""

    frames: PositiveInt = 1  # the latest observations that are seen at once, which shows motion
    crop: Annotated[float, Field(ge=0, le=1)] = 0.0  # the share of batches with shifted images
    encoder: Literal["strided", "impala"] = "strided"  # for images; impala wants a GPU
    encoder_size: PositiveInt = 64  # features of one image


@dataclass(frozen=True, kw_only=True)
class RewardConfig(BaseConfig):
    """Adds a reward recipe. It changes the batches alone: scores always use raw rewards."""

    # range: × 1000 / (best - worst return); standard: mean 0, std 1; rms: root mean square 1
    reward_normalization: Literal["none", "range", "standard", "rms"] = "none"
    reward_scale: PositiveFloat = 1.0  # applied next; this or a shift turns a preset's rms off
    reward_shift: float = 0.0  # added last


@dataclass(frozen=True, kw_only=True)
class TDConfig(RewardConfig):
    """Adds the length of a backup, which `sample` passes on."""

    n_steps: PositiveInt = 1  # logged rewards that a target sums before it bootstraps


@dataclass(frozen=True, kw_only=True)
class ModelConfig(RewardConfig):
    """Adds the settings of `offbench.nn.Dynamics`."""

    model_share: Annotated[float, Field(ge=0, lt=1)] = 0.1  # of the updates: they fit the model
    members: PositiveInt = 7  # models in the ensemble
    elites: PositiveInt = 5  # of those, the best on held-out steps, which make the rollouts
    model_width: PositiveInt = 200  # units in a hidden layer of a model
    model_depth: PositiveInt = 4  # hidden layers of a model
    model_learning_rate: PositiveFloat = 1e-3  # falls along a cosine

    def __post_init__(self) -> None:
        if self.elites > self.members:
            raise ValueError("there cannot be more elites than members")


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(ModelConfig):
    """Adds the settings of `offbench.nn.Imagination`."""

    rollouts: PositiveInt = 50_000  # in one round, each from a logged observation
    rollout_length: PositiveInt = 5  # h, the most steps in one
    rollout_period: Annotated[int, Field(ge=2)] = 1000  # updates from one round to the next
    rounds_kept: PositiveInt = 5  # older rollouts are forgotten
    real_share: Annotated[float, Field(gt=0, lt=1)] = 0.05  # of a batch: the rest is imagined


@dataclass(frozen=True, kw_only=True)
class RefinerConfig(BaseConfig):
    """For a method that starts from another's policy, which it finds in `self.base`."""

    base: str = ""  # an entry: a name, or a .py or .toml file


Changes = Mapping[str, Mapping[str, Any]]  # for each key, settings to change; "steps" too


@dataclass(frozen=True)
class Preset:
    """A config, and the changes to it that apply in some situations, from general to specific."""

    config: BaseConfig
    steps: int | None = None  # None trains for as long as the `core` budget allows
    domains: Changes = field(default_factory=dict)  # "maze"; "unknown" goes on top of "locomotion"
    tasks: Changes = field(default_factory=dict)  # "hopper"
    datasets: Changes = field(default_factory=dict)  # "hopper-medium-v2", remade or not; "*/cube-*"
    modes: Changes = field(default_factory=dict)  # of fine-tuning: "warm-start"
    checks: Changes = field(default_factory=dict)  # of `offbench verify`: "two_modes"
    images: Changes = field(default_factory=dict)  # patterns of ids, for data with images: "*"

    def for_data(
        self, domain: str, task: str | None = None, *ids: str, images: bool = False
    ) -> dict[str, Any]:
        changes = _changes(self.domains, "locomotion" if domain == "unknown" else domain)
        if domain == "unknown":
            changes |= self._for_unknown_units() | _changes(self.domains, domain)
        return (
            changes
            | _changes(self.tasks, task)
            | _changes(self.datasets, *_patterns(self.datasets, ids), *ids)
            | _changes(self.images, *_patterns(self.images if images else {}, ids))
        )

    def _for_unknown_units(self) -> dict[str, Any]:
        """A paper that leaves its data raw can do so only because it knows the units."""
        config, changes = self.config, dict[str, Any]()
        if getattr(config, "reward_normalization", None) == "none":
            changes["reward_normalization"] = "rms"
        if type(config).standardize_observations and not config.standardize_observations:
            changes["standardize_observations"] = True
        return changes

    def for_mode(self, name: str) -> dict[str, Any]:
        return _changes(self.modes, name)

    def for_check(self, name: str) -> dict[str, Any]:
        return _changes(self.checks, name)


def _changes(table: Changes, *keys: str | None) -> dict[str, Any]:
    return {name: value for key in keys for name, value in table.get(key or "", {}).items()}


def _patterns(table: Changes, ids: tuple[str, ...]) -> list[str]:
    return [key for key in table if "*" in key and any(fnmatchcase(name, key) for name in ids)]


# `images` for a `paper` preset, as OGBench and FQL run on pixels.
OGBENCH_PIXELS: Changes = {
    "*": {"encoder": "impala", "encoder_size": 512, "batch_size": 256, "steps": 500_000},
    "ogbench/visual-*-play-*": {"crop": 0.5},
    "ogbench/visual-*-noisy-*": {"crop": 0.5},
    "ogbench/visual-*-singletask-*": {"frames": 3},
}


def single_tasks(everywhere: Mapping[str, Any], families: Changes | None = None) -> Changes:
    """`datasets` for OGBench's single tasks, official or remade, as FQL's paper runs them."""
    raw = {"reward_normalization": "none", "reward_scale": 1.0, "reward_shift": 0.0}
    usual = {"steps": 1_000_000, "batch_size": 256, "standardize_observations": False, **raw}
    tables = {"*": {**usual, "discount": 0.99, **everywhere}, **(families or {})}
    return {f"*/{family}-singletask-*": changes for family, changes in tables.items()}
