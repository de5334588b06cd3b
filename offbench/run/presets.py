"""Which of a preset's changes apply to a dataset. A key that can never apply is refused."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, get_args

from offbench.agent import Preset
from offbench.catalog import listing
from offbench.protocol.stamps import Online
from offbench.run.task import Task
from offbench.support.errors import unknown

DOMAINS = ("locomotion", "maze", "antmaze", "adroit", "kitchen", "ogbench", "unknown")
MODES = get_args(Online.model_fields["mode"].annotation)
CHECKS = ("values", "stitching", "conditioning", "two_modes", "goals")
_REWARD_FLAGS = {"reward_scale", "reward_shift"}


def changes_for(preset: Preset, task: Task, given: Iterable[str]) -> dict[str, Any]:
    """`given` names the settings that the user chose."""
    origin, domain = task.dataset.origin, task.info.domain
    _require_known_keys(preset, origin.id)
    ids, images = (listing.original_id(origin.id), origin.id), bool(task.dataset.images)
    changes = preset.for_data(domain, origin.task, *ids, images=images)
    if changes.get("reward_normalization") == "rms" and _REWARD_FLAGS & set(given):
        changes["reward_normalization"] = "none"  # a scale or a shift is meant for raw rewards
    return changes


def _require_known_keys(preset: Preset, dataset: str) -> None:
    tasks = sorted({"pusht", *(name.partition("-")[0] for name in listing.d4rl())})
    ids = [dataset, "arrays", "episodes", *listing.built_in(), *listing.d4rl(), *listing.remade()]
    tables = {
        "domain": (preset.domains, DOMAINS),
        "task": (preset.tasks, tasks),
        "dataset": (preset.datasets, ids),
        "mode": (preset.modes, MODES),
        "check": (preset.checks, CHECKS),
    }
    for kind, (table, known) in tables.items():
        for key in table.keys() - set(known):
            if kind != "dataset" or not _may_be_a_users(key, tasks):
                homes = [other for other, (_, theirs) in tables.items() if key in theirs]
                hint = f"As a key of the preset's `{kind}s`, it would never apply."
                raise unknown(kind, key, known, f"Move it to `{homes[0]}s`." if homes else hint)


def _may_be_a_users(key: str, tasks: list[str]) -> bool:
    """A file's name or a Minari id, neither of which any list holds."""
    if "." in key or "/" in key:
        return not key.startswith(("offbench/", listing.REMADE_PREFIX))
    return bool(re.search(r"-v\d+$", key)) and key.partition("-")[0] not in tasks
