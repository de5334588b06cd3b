"""The one in-memory form of a dataset."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from offbench.contract.precision import narrowed
from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.origin import Origin
from offbench.support.errors import OffbenchError

STEP_ARRAYS = ("observations", "actions", "rewards", "terminals")
EPISODE_ARRAYS = ("ends", "truncated", "final_observations", "has_final")
ARRAYS = STEP_ARRAYS + EPISODE_ARRAYS
OPTIONAL_ARRAYS = ("action_probabilities", "without_actions")
DURATION = "duration"  # the extra that says how long each step took
VALUES_AT_ONCE = 1 << 20
NAMED_ARRAYS = ("extras", "images", "final_images")  # each is a mapping of them


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Episodes laid end to end, in the source's own units. Each observation is stored once.

    Three things that formats tend to blur are kept apart: where an episode ends (`ends`), where
    the future is worth nothing (`terminals`), and where the log was merely cut (`truncated`).
    """

    # These three are float64 where float32 would erase a column's changes.
    observations: np.ndarray  # (steps, size) float32
    actions: np.ndarray  # (steps, size) float32, or (steps,) int64 into `action_space.values`
    rewards: np.ndarray  # (steps,) float32
    terminals: np.ndarray  # (steps,) bool. Antmaze sets them inside episodes too
    ends: np.ndarray  # (episodes,) int64, one past each episode's last row
    truncated: np.ndarray  # (episodes,) bool
    final_observations: np.ndarray  # (episodes, size); repeats the last one where unknown
    has_final: np.ndarray  # (episodes,) bool
    observation_space: ObservationSpace
    action_space: ActionSpace
    origin: Origin
    ambiguous_ends: bool = False  # the source has one flag for terminations and time limits
    has_rewards: bool = True  # or else `rewards` is all zero
    without_actions: np.ndarray | None = None  # (episodes,) bool; their `actions` mean nothing
    action_probabilities: np.ndarray | None = None  # (steps,): the logger's, of its own action
    episode_weights: np.ndarray | None = None  # (episodes,): how often each of its steps is drawn
    demonstrations: int = 0  # how many of the last episodes were added as examples to follow
    # Any other numbers that were logged at each step, such as a cost: (steps, ...) float32
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    # The image parts of the observations, by name: (steps, *shape) and (episodes, *shape) uint8
    images: Mapping[str, np.ndarray] = field(default_factory=dict)
    final_images: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def episodes(self) -> int:
        return len(self.ends)

    def __len__(self) -> int:
        return self.steps

    def transitions(self) -> dict[str, np.ndarray]:
        """What D4RL's `qlearning_dataset` gives: each step with the observation of the next row.

        So the very last step is left out, as is each that a time limit or the log cut off. After a
        step that ends its episode in a termination, the next row is another episode's.
        """
        kept = np.ones(self.steps, bool)
        kept[self.ends[self.truncated | ~self.terminated] - 1] = False
        rows = np.flatnonzero(kept[:-1])
        return self._steps(rows) | {f"next_{k}": v for k, v in self._observed(rows + 1).items()}

    def iterate_episodes(self) -> Iterator[dict[str, np.ndarray]]:
        for start, end, cut in zip(self.starts, self.ends, self.truncated, strict=True):
            rows = np.arange(start, end)
            yield self._steps(rows) | {"timeouts": (rows == end - 1) & cut}

    def logged_actions(self, rows: slice | np.ndarray = np.s_[:]) -> np.ndarray:
        """The actions as the source had them, where discrete ones are stored as positions."""
        space = self.action_space
        if space.values is None:
            return self.actions[rows]
        values = np.array(space.values)
        values = values.reshape(-1, *space.shape) if space.multi_discrete else values
        return values[self.actions[rows]]

    def _steps(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        outcomes = {"rewards": self.rewards[rows], "terminals": self.terminals[rows]}
        return self._observed(rows) | {"actions": self.logged_actions(rows)} | outcomes

    def _observed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        images = {f"observations/{name}": pixels[rows] for name, pixels in self.images.items()}
        return {"observations": self.observations[rows]} | images

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.ends - self.lengths

    @cached_property
    def terminated(self) -> np.ndarray:
        return self.terminals[self.ends - 1]

    @cached_property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards, self.starts, dtype=np.float64)

    @cached_property
    def ranked_returns(self) -> np.ndarray:
        """To rank by. Where rewards are costs, an episode that was cut off would look the best.

        So in a user's log it is charged the usual reward for the steps that it lacks.
        """
        longest = self.lengths.max()
        cut_off = ~self.terminated & (self.lengths < 0.9 * longest)
        # A constant reward says nothing but an episode's length, which is then what counts.
        unmarked = not self.terminals.any() and not np.ptp(self.rewards)
        if self.origin.domain != "unknown" or unmarked:
            return self.returns
        usual = min(self.returns.sum() / self.steps, 0)
        return self.returns + cut_off * (longest - self.lengths) * usual

    @cached_property
    def transition_counts(self) -> np.ndarray:
        """Steps of each episode that TD learning can use: the last needs a successor or an end."""
        return self.lengths - ~(self.has_final | self.terminated)

    @cached_property
    def content_hash(self) -> str:
        """SHA-256 of the values alone: the same episodes hash alike in every file format."""
        arrays = [getattr(self, name) for name in ARRAYS]
        for part in self.observation_space.images:
            arrays += [self.images[part.name], self.final_images[part.name]]
        header: list[object] = [[array.shape for array in arrays], self.action_space.values]
        if not self.has_rewards or self.without_actions is not None:
            lacking = [] if self.without_actions is None else self.without_actions.tolist()
            header += [self.has_rewards, lacking]
        return _hash(header, arrays)

    @cached_property
    def extras_hash(self) -> str | None:
        """Apart from `content_hash`, which a column that nobody trains on must not change."""
        named = sorted(self.extras.items())
        header: list[object] = [[name, values.shape] for name, values in named]
        return _hash(header, [values for _, values in named]) if named else None

    def policy_inputs(self, rows: slice | np.ndarray) -> np.ndarray:
        """Those steps' observations, pixels included, as `Policy.act_flat` takes them."""
        images = {name: values[rows] for name, values in self.images.items()}
        return self.observation_space.join(self.observations[rows], images)

    def rows_of(self, episodes: np.ndarray) -> np.ndarray:
        """A mask of steps, from a mask of episodes."""
        return np.repeat(episodes, self.lengths)

    def select(self, episodes: np.ndarray) -> Dataset:
        """The episodes that are true in a mask, or those of some indices, in that order."""
        lengths, probabilities = self.lengths[episodes], self.action_probabilities
        moves = self.ends[episodes] - np.cumsum(lengths)
        rows = np.arange(lengths.sum()) + np.repeat(moves, lengths)
        kept: dict[str, Any] = {name: getattr(self, name)[rows] for name in STEP_ARRAYS}
        kept |= {name: getattr(self, name)[episodes] for name in EPISODE_ARRAYS}
        kept["ends"] = np.cumsum(lengths)
        lacking = None if self.without_actions is None else self.without_actions[episodes]
        return replace(
            self,
            **kept,
            origin=self.origin.replace(episode_names=(), first_lines=()),
            without_actions=lacking if lacking is not None and lacking.any() else None,
            action_probabilities=None if probabilities is None else probabilities[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
            images={name: values[rows] for name, values in self.images.items()},
            final_images={name: values[episodes] for name, values in self.final_images.items()},
        )

    def episode_name(self, index: int) -> str:
        names = self.origin.episode_names
        return names[index] if len(names) == self.episodes else f"{index} (from 0)"

    def place_of(self, row: int) -> str:
        """In the file's own terms, as far as they are known."""
        index = int(np.searchsorted(self.ends, row, side="right"))
        step, lines = row - int(self.starts[index]), self.origin.first_lines
        line = f", line {lines[index] + step}" if len(lines) == self.episodes else ""
        return f"step {step} of episode {self.episode_name(index)}{line}"

    def in_least_precision(self) -> Dataset:
        """A benchmark's data is always float32, as its papers read it."""

        def least(table: np.ndarray) -> np.ndarray:
            if table.dtype != np.float64:
                return table
            return narrowed(table) if self.origin.domain == "unknown" else table.astype(np.float32)

        observations = least(self.observations)
        return replace(
            self,
            observations=observations,
            final_observations=self.final_observations.astype(observations.dtype, copy=False),
            actions=least(self.actions),
            rewards=least(self.rewards),
        )

    def with_origin(self, **changes: object) -> Dataset:
        return replace(self, origin=self.origin.replace(**changes))

    def with_time_limit(self, limit: int) -> Dataset:
        """Read a lone end flag on step `limit` as a truncation, if a transition is then left."""
        timed_out = self.terminated & (self.lengths == limit) & ((limit > 1) | self.has_final)
        if not (self.ambiguous_ends and timed_out.any()):
            return self
        terminals = self.terminals.copy()
        terminals[self.ends[timed_out] - 1] = False
        return replace(
            self, terminals=terminals, truncated=self.truncated | timed_out, ambiguous_ends=False
        )

    def checked(self) -> Dataset:
        """Refuse now what would otherwise turn up later as a NaN loss."""
        name = self.origin.id
        _require_finite(name, self.observations, self.observation_space.names, "row")
        _require_finite(name, self.actions, self.action_space.names, "row")
        _require_finite(name, self.rewards, ["reward"], "row")
        _require_finite(
            name, self.final_observations, self.observation_space.names, "the end of episode"
        )
        chances = self.action_probabilities
        if chances is not None and len(bad := np.flatnonzero(~((chances > 0) & (chances <= 1)))):
            raise OffbenchError(
                f"{name}: the logged action's probability is {chances[bad[0]]} at row {bad[0]} "
                "(counting from 0). It must be above 0, and at most 1."
            )
        # An extra may have gaps: they are refused only when an algorithm reads it.
        for extra, values in self.extras.items():
            if values.dtype != np.float32 or values.shape[:1] != (self.steps,):
                raise OffbenchError(
                    f"{name}: {extra} is {values.dtype} of shape {values.shape}. An extra is "
                    f"float32, with a row for each of the {self.steps:,} steps."
                )
        for part in self.observation_space.images:
            part.pixels(self.images.get(part.name), self.steps)
            part.pixels(self.final_images.get(part.name), self.episodes)
        return self

    def extra(self, name: str, gaps: bool = False) -> np.ndarray:
        """One of `extras`, fit to train on."""
        if name not in self.extras:
            raise OffbenchError(
                f"{self.origin.id} has no {name!r} at each step. Beside observations, actions and "
                f"rewards, it has: {', '.join(self.extras) or 'nothing'}."
            )
        values = self.extras[name]
        if not gaps:
            _require_finite(self.origin.id, values, [name] * math.prod(values.shape[1:]), "row")
        if name == DURATION and (values.size != self.steps or values.min() < 0):
            raise OffbenchError(
                f"The {name} of {self.origin.id} must be one number at each step, and not negative."
            )
        return values

    def __repr__(self) -> str:
        return f"<Dataset {self.origin.id}: {self.episodes:,} episodes, {self.steps:,} steps>"


def chunks(rows: int, width: int = 1) -> Iterator[slice]:
    """Slices that cover `rows`, for passes that must not hold a second copy of the data."""
    size = int(np.clip(VALUES_AT_ONCE // max(width, 1), 1, 1 << 15))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def _hash(header: list[object], arrays: Sequence[np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _require_finite(name: str, array: np.ndarray, columns: Sequence[str], place: str) -> None:
    table = array.reshape(len(array), math.prod(array.shape[1:]))
    for rows in chunks(*table.shape):
        finite = np.isfinite(table[rows])
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            raise OffbenchError(
                f"{name}: {columns[column]} is {table[rows][row, column]} at {place} "
                f"{rows.start + row} (counting from 0). Fill it in, or remove that episode."
            )
