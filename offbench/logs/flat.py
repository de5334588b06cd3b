"""Flat arrays from a source whose layout is known, such as D4RL: nothing is guessed or mended."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.dataset import Dataset
from offbench.data.origin import Origin
from offbench.logs.builder import build
from offbench.logs.containers.contents import contents_of
from offbench.logs.fields import field_of
from offbench.logs.layouts.logs import log_of
from offbench.logs.layouts.rows import Rows
from offbench.logs.naming import assign_roles, require_steps
from offbench.logs.options import ReadOptions
from offbench.logs.order import put_in_order


@dataclass(frozen=True)
class Hints:
    """What a reader knows beyond the arrays."""

    observation_space: ObservationSpace | None = None
    action_space: ActionSpace | None = None
    terminals_end_episodes: bool = True  # False where they flag success, as in antmaze
    time_limit: int | None = None  # cuts episodes if there are no truncation flags


def from_flat(arrays: Mapping[str, Any], origin: Origin, hints: Hints | None = None) -> Dataset:
    """Other arrays become extras. Other groups do not: D4RL's `infos` outweigh all the rest."""
    hints, name = hints or Hints(), origin.id
    wanted = {k: v for k, v in arrays.items() if field_of(k) or not isinstance(v, Mapping)}
    found = contents_of(name, wanted).arrays
    roles = assign_roles(name, list(found), ReadOptions(), {"time": ()}, in_table=False)
    require_steps(name, roles, list(found), in_table=False)
    log = log_of(Rows(name, found), roles, hints.observation_space)
    log.action_space, log.terminals_end_episodes = hints.action_space, hints.terminals_end_episodes
    put_in_order(log, ReadOptions(repeated_ids="split"))
    limit = None if "truncated" in log.fields else hints.time_limit
    dataset = build(log, origin, ReadOptions(time_limit=limit))
    return replace(dataset, ambiguous_ends=False) if hints.time_limit else dataset
