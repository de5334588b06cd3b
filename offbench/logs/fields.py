"""The usual spellings of each field, and checks on their values, for every reader."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from offbench.support.errors import OffbenchError

COUNTERS = ("step", "timestep", "time_step", "frame_index", "transition_number", "t")
# Within a field, earlier spellings win.
SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state", "obs_buf"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
        *("obs_next", "new_obs", "obs2", "obs2_buf", "next_obs_buf"),
    ),
    "actions": ("actions", "action", "acts", "act", "act_buf"),
    "rewards": ("rewards", "reward", "rews", "rew", "next_reward", "rew_buf"),
    "probabilities": (
        *("action_probabilities", "action_probability", "action_prob", "action_probs"),
        *("all_action_probabilities", "propensity", "propensities", "pscore"),
    ),
    "terminated": (
        *("terminated", "terminations", "termination", "terminateds", "is_terminal"),
        "next_terminated",
    ),
    # D4RL means termination by this; many other tools mean any end.
    "terminals": ("terminals", "terminal"),
    "truncated": (
        *("truncated", "truncations", "truncation", "truncateds", "timeouts", "timeout"),
        *("timelimit_truncated", "info_timelimit_truncated", "infos_timelimit_truncated"),
        "next_truncated",
    ),
    "done": ("done", "dones", "is_done", "dones_float", "next_done", "done_buf"),
    "not_done": (
        *("not_done", "not_dones", "notdone", "notdones", "not_terminal", "not_terminals"),
        *("nonterminal", "nonterminals", "non_terminal", "not_terminated"),
    ),
    "ends": ("episode_terminals", "episode_ends", "episode_end", "is_last"),
    "starts": ("episode_starts", "episode_start", "starts", "is_first"),
    "episode": (
        *("episode", "episode_id", "episode_ids", "episode_index", "episodes", "eps_id"),
        *("trajectory", "trajectory_id", "traj_id", "traj_ids", "episode_idx"),
    ),
    "env": ("env_id", "env_ids", "env_index", "env_idx", "env_num", "worker_id"),
    "time": (*COUNTERS, "timestamp", "time", "datetime", "date"),
}
END_FLAGS = ("terminated", "terminals", "truncated", "done", "ends")
FLAGS = (*END_FLAGS, "starts", "not_done", "valid")
# Patterns for folded keys that get a meaning only if their values fit it.
LENGTHS = r"((ep|episodes?|traj|trajectory|path|demo|seq|sequence)_)?(lengths?|lens?)"
MASK_LIKE = r"^(?!.*(act|legal|avail)).*(mask|valid|(^|_)pad|filled)"
_FIELDS = {spelling: field for field, spellings in SPELLINGS.items() for spelling in spellings}


@lru_cache(4096)
def fold(name: object) -> str:
    """A name without the differences that mean nothing: case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def field_of(key: object) -> str | None:
    """The field that a name usually stands for."""
    return _FIELDS.get(fold(key))


def natural(name: str) -> list[Any]:
    """A sorting key under which demo_2 comes before demo_10."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]


def listed(names: Iterable[object], most: int = 40) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def as_column(label: str, array: Any) -> np.ndarray:
    """(N,) from (N,) or (N, 1)."""
    values = np.asarray(array)
    if values.ndim == 0 or values.size != len(values):
        raise OffbenchError(f"{label} has shape {values.shape}; expected one value for each step.")
    return values.reshape(-1)


def as_flags(label: str, array: Any) -> np.ndarray:
    values = as_column(label, array)
    flags = values == 1
    wrong = np.flatnonzero(~flags & (values != 0))
    if len(wrong):
        raise OffbenchError(f"{label} is {values[wrong[0]]} at row {wrong[0]}; expected 0 or 1.")
    return flags


def is_binary(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())
