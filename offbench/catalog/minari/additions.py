"""What offbench adds to a Minari dataset that it writes, so that it reads back the same."""

from __future__ import annotations

import numpy as np

from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.support.schema import Model, only_additions

METADATA_KEY, PROBABILITY_KEY = "offbench", "action_probability"


class Additions(Model):
    """What Minari has no place for. It sits in metadata.json under `METADATA_KEY`."""

    # Version 2 has extras, images and MultiDiscrete actions; 3 has the last three fields.
    migrations = (only_additions, only_additions)

    format_version: int = 3
    observation_space: ObservationSpace
    action_space: ActionSpace  # the file holds its `action_codes`
    without_final_observation: tuple[int, ...] = ()  # episodes whose last observation is padding
    ambiguous_ends: bool = False
    has_rewards: bool = True
    without_actions: tuple[int, ...] = ()  # episodes whose actions are padding
    has_probabilities: bool = False  # in each episode's `infos`, under PROBABILITY_KEY
    extras: dict[str, str] = {}  # for each key of `infos`, the extra that it holds
    notes: tuple[str, ...] = ()  # what was doubted or assumed when the source was read
    episode_names: tuple[str, ...] = ()
    first_lines: tuple[int, ...] = ()


def action_codes(space: ActionSpace) -> np.ndarray:
    """The integers that stand for each discrete action: its own where Gymnasium allows them."""
    if not space.multi_discrete:
        return np.arange(space.size) + _first_code(list(space.values or ()))
    codes = space.factor_positions + [_first_code(factor) for factor in space.factors]
    return codes.reshape(space.size, *space.shape)


def _first_code(values: list) -> int:
    first = values[0]
    in_a_row = isinstance(first, int) and values == list(range(first, first + len(values)))
    return first if in_a_row else 0
