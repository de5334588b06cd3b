"""What a user can say about a file: the keywords of `load_dataset`, and the flags of that name."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import PositiveInt

from offbench.support.errors import OffbenchError, unknown
from offbench.support.schema import Model

NO_KEY = "none"
_LISTS = (
    "observations",
    "next_observations",
    "actions",
    "action_low",
    "action_high",
    "categories",
    "cameras",
)


class ReadOptions(Model):
    """`offbench data import --help` says what each means."""

    layout: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None

    observations: tuple[str, ...] | None = None
    next_observations: tuple[str, ...] | None = None
    actions: tuple[str, ...] | None = None
    reward: str | None = None
    probability: str | None = None
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    done: str | None = None
    not_done: str | None = None
    valid: str | None = None
    env_index: str | None = None
    cameras: tuple[str, ...] | None = None
    camera_size: tuple[PositiveInt, PositiveInt] | None = None

    action_type: Literal["continuous", "discrete"] | None = None
    action_low: tuple[float, ...] | None = None
    action_high: tuple[float, ...] | None = None
    categories: tuple[int | str, ...] | None = None

    time_limit: PositiveInt | None = None
    unflagged_ends: Literal["truncated", "terminated"] | None = None
    parallel_envs: PositiveInt | None = None
    autoreset: Literal["none", "next-step", "same-step"] | None = None
    repeated_ids: Literal["join", "split"] | None = None
    keep_outliers: bool = False

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> ReadOptions:
        for name in keywords.keys() - cls.model_fields.keys():
            raise unknown("keyword", name, cls.model_fields)
        listed = {
            name: [value] if name in _LISTS and isinstance(value, str | int | float) else value
            for name, value in keywords.items()
        }
        options = cls.parse(listed, "A column flag")
        if (options.action_low is None) != (options.action_high is None):
            raise OffbenchError("Give both --action-low and --action-high, or neither.")
        if options.discrete and options.continuous:
            raise OffbenchError("Actions have either bounds (continuous) or categories (discrete).")
        return options

    @property
    def discrete(self) -> bool:
        return self.action_type == "discrete" or self.categories is not None

    @property
    def continuous(self) -> bool:
        return self.action_type == "continuous" or self.action_low is not None


READ_KEYWORDS = tuple(ReadOptions.model_fields)


def flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"
