"""From any container's arrays to a `Log`, through the layout that they have."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from offbench.data.limits import require_memory
from offbench.logs.containers.contents import Contents, Unreadable
from offbench.logs.fields import COUNTERS, field_of, fold, is_binary
from offbench.logs.layouts.boundaries import keep_filled, read_boundaries, spread_over_episodes
from offbench.logs.layouts.libraries import Layout, recognise
from offbench.logs.layouts.logs import add_others, join_logs, log_of
from offbench.logs.layouts.pieces import Arrays, find_pieces
from offbench.logs.layouts.rows import Rows
from offbench.logs.layouts.stacks import is_stack, unstack
from offbench.logs.log import Log
from offbench.logs.naming import Names, Roles, assign_roles, is_named, require_steps
from offbench.logs.options import ReadOptions
from offbench.support.errors import OffbenchError

_NO_OBSERVATION = re.compile(
    r"(log|next|collector|info)(_.*)?|costs?|success|discount|logprob|reset|stepid|step_count|.*_(deter|stoch)"
)


def log_of_arrays(contents: Contents, options: ReadOptions) -> Log:
    pieces = find_pieces(contents.arrays, options)
    group, example = next(iter(pieces.members.items()))
    known = example | pieces.shared
    lone = [
        key
        for key, array in known.items()
        if array.shape in ((), (1,)) and not isinstance(array, Unreadable)
    ]
    layout = recognise([group, *known], lone, options)
    reader = _Reader(layout, options, pieces.are_episodes, list(pieces.members.values()))
    if not pieces.are_episodes:
        return reader.read(contents.name, example)
    arrays = (array for member in pieces.members.values() for array in member.values())
    require_memory(
        contents.name, sum(4 * int(np.prod(a.shape)) for a in arrays if a.dtype.kind == "f")
    )
    logs = [
        reader.read(f"{contents.name}, episode {index}", member)
        for index, member in enumerate(pieces.members.values())
    ]
    log = join_logs(contents.name, logs)
    add_others(log, pieces.shared)
    log.explicit, log.shape = True, "episodes" if log.shape == "flat" else log.shape
    return log


class _Reader:
    def __init__(
        self, layout: Layout, options: ReadOptions, in_episodes: bool, members: list[Arrays]
    ) -> None:
        self.layout, self.options = layout, options
        self.in_episodes, self.members = in_episodes, members
        self._roles: dict[tuple[str, ...], Roles] = {}

    def read(self, name: str, arrays: Arrays) -> Log:
        rows, roles = Rows(name, dict(arrays)), self.roles(name, arrays)
        if lacks_actions := self.in_episodes and bool(roles.observations) and not roles.actions:
            roles = self._with_stand_in_actions(rows, roles)
        require_steps(name, roles, list(arrays), in_table=False)
        for key in roles.observations + roles.actions:
            if not rows.length(key):
                raise OffbenchError(f"{name} holds no steps.")
        keep_filled(rows, roles)
        if self.layout.arrange:
            self.layout.arrange(rows, roles)
        elif self.options.layout != "flat" and is_stack(rows, roles, self.in_episodes):
            unstack(rows, roles)
        steps = rows.length(roles.actions[0])
        require_memory(name, 4 * steps)
        read_boundaries(rows, roles, steps)
        spread_over_episodes(rows, roles, steps)
        log = log_of(rows, roles, to_join=self.in_episodes)
        log.layout, log.shape, log.given = self.layout.name, rows.shape, roles.given
        log.explicit = "cut" in rows.marks
        if lacks_actions:
            log.fields["unlabelled"] = np.ones(steps, bool)
        return log

    def roles(self, name: str, arrays: Arrays) -> Roles:
        keys = tuple(arrays)
        if keys not in self._roles:
            lookalikes = self._lookalikes(arrays)
            usable = [key for key in keys if key not in lookalikes]
            names = {"time": COUNTERS, **_tuple_names(arrays), **self.layout.names}
            options = self.options
            roles = assign_roles(name, usable, options, names, in_table=False)
            if not roles.observations and self.layout.name.startswith(
                ("rlds", "dreamer", "torchrl")
            ):
                others = [k for k in keys if k not in roles.used and _may_be_observed(k, arrays[k])]
                options = options.replace(observations=tuple(sorted(others)) or None)
                roles = assign_roles(name, usable, options, names, in_table=False)
            self._roles[keys] = roles
        return self._roles[keys]

    def _lookalikes(self, arrays: Arrays) -> set[str]:
        """Keys such as action_dim, or obs_t beside obs_tp1, which are no columns of one field."""
        found = set()
        for field, start in {"observations": "obs|state", "actions": "act"}.items():
            if getattr(self.options, field):
                continue
            keys = [k for k in arrays if re.match(start, fold(k)) and not re.search("[/.]|next", k)]
            keys = [key for key in keys if not field_of(key) and not is_named(key, self.options)]
            found |= {key for key in keys if not arrays[key].shape}
            if sum(len(arrays[key].shape) > 1 for key in keys) > 1:
                found |= set(keys)
        return found

    def _with_stand_in_actions(self, rows: Rows, roles: Roles) -> Roles:
        for member in self.members:
            if keys := self.roles(rows.name, member).actions:
                if "rewards" not in roles.single:
                    raise OffbenchError(
                        f"{rows.name} has neither actions nor rewards, so its length is unknown."
                    )
                steps = rows.get(roles.single["rewards"]).size
                rows.arrays |= {
                    k: np.repeat(np.asarray(member[k])[:1], steps, axis=0) for k in keys
                }
                return replace(roles, actions=keys)
        return roles


def _may_be_observed(key: str, array: Any) -> bool:
    """Dreamer and TorchRL give an observation's parts no group of their own."""
    is_other = field_of(key) or _NO_OBSERVATION.fullmatch(fold(key))
    return bool(array.shape) and array.dtype.kind in "biuf" and not is_other


def _tuple_names(arrays: Arrays) -> Names:
    """Steps saved as (s, a, r, s', done) or (s, a, s', r, done), or with Gymnasium's two flags."""
    if list(arrays) not in ([f"item{at}" for at in range(count)] for count in (5, 6)):
        return {}
    seen, _, third, fourth, *flags = arrays.values()
    if any(isinstance(array, Unreadable) for array in arrays.values()) or not all(
        map(is_binary, flags)
    ):
        return {}
    follows = [a.shape == seen.shape and (a[:-1] == seen[1:]).mean() > 0.5 for a in (third, fourth)]
    if len(seen) < 2 or follows[0] == follows[1]:
        return {}
    middle = ["next_observations", "rewards"][:: 1 if follows[0] else -1]
    ends = ["done"] if len(flags) == 1 else ["terminated", "truncated"]
    return {
        field: (f"item{at}",)
        for at, field in enumerate(["observations", "actions", *middle, *ends])
    }
