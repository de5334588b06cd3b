"""The diagnostic tasks: their rules, and a logged dataset for each. An action is one number."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from offbench.catalog.load import load_dataset
from offbench.contract.spaces import ActionSpace
from offbench.data.dataset import Dataset

LEVELS = np.array([-0.75, -0.25, 0.25, 0.75])  # what the discrete actions stand for
EPISODES = 1000

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]  # next observations, rewards, terminated
# For a batch of episodes: (observations, actions) -> their outcome
Rules = Callable[[np.ndarray, np.ndarray], Outcome]
# (observations, the rewards just earned) -> actions
Player = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Diagnostic:
    name: str
    rules: Rules
    time_limit: int
    logger: Callable[[np.random.Generator], tuple[np.ndarray, Player]]  # its starts and its policy

    def play(self, observations: np.ndarray, player: Player) -> dict[str, np.ndarray]:
        """Arrays of shape (episode, time, ...). `real` is false once an episode has ended."""
        real, rewards, steps = np.ones(len(observations), bool), np.zeros(len(observations)), []
        for time in range(self.time_limit):
            actions = player(observations, rewards)
            following, rewards, terminals = self.rules(observations, actions)
            steps.append(
                {
                    "observations": observations,
                    "actions": actions,
                    "rewards": rewards * real,
                    "next_observations": following,
                    "terminals": terminals,
                    "timeouts": ~terminals & (time == self.time_limit - 1),
                    "real": real,
                }
            )
            observations, real = following, real & ~terminals
        return {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}

    def dataset(self, discrete: bool) -> Dataset:
        starts, logger = self.logger(np.random.default_rng(0))

        def player(observations: np.ndarray, rewards: np.ndarray) -> np.ndarray:
            actions = logger(observations, rewards).clip(-1, 1)
            return LEVELS[nearest_level(actions)] if discrete else actions

        played = self.play(starts, player)
        real = played.pop("real")
        rows = {name: values[real] for name, values in played.items()}
        actions = rows["actions"]
        rows["actions"] = nearest_level(actions) if discrete else actions[:, None]
        free = {"cost": np.zeros(len(actions), np.float32)}  # for methods that keep to a budget
        dataset = replace(load_dataset(rows).with_origin(id=self.name, notes=()), extras=free)
        return dataset if discrete else replace(dataset, action_space=ActionSpace.box((1,), -1, 1))


def nearest_level(actions: np.ndarray) -> np.ndarray:
    return abs(actions[:, None] - LEVELS).argmin(1)


def at(places: np.ndarray | list[int]) -> np.ndarray:
    """The observations of numbered places."""
    return np.eye(5, dtype=np.float32)[places]


# values: each place is a stretch of steps, which pay the same whatever the action. An episode is
# one stretch, cut off by the time limit unless it terminates. So only a backup through the cut
# finds the later rewards.
STRETCH_REWARD = 10.0
_NEXT, _TERMINATES = np.array([1, 2, 0, 0, 2]), np.array([False, False, True, True, False])


def true_values(discount: float, length: int) -> np.ndarray:
    """At the start of each place."""
    earned = STRETCH_REWARD * np.mean(discount ** np.arange(length))
    two = 1 + discount**length
    return earned * np.array([1 + discount**length * two, two, 1, 1, two])


def chain(length: int) -> Diagnostic:
    """The `values` task, with stretches of `length` steps."""

    def rules(observations: np.ndarray, actions: np.ndarray) -> Outcome:
        # The place's entry rises from 1 towards 2 along its stretch.
        places, taken = observations.argmax(1), np.rint((observations.max(1) - 1) * length) + 1
        through = taken == length
        following = np.where(
            through[:, None], at(_NEXT[places]), observations + at(places) / length
        )
        rewards = np.full(len(places), STRETCH_REWARD / length)
        return following, rewards, through & _TERMINATES[places]

    return Diagnostic("values", rules, length, _log_chain)


def _log_chain(rng: np.random.Generator) -> tuple[np.ndarray, Player]:
    starts = at(rng.integers(len(_NEXT), size=2 * EPISODES))
    return starts, lambda observations, _: rng.uniform(-1, 1, len(observations))


# stitching: from HOME, left ends with 4 and right leads to the FORK. There, left ends with 0 and
# right with 10. Logged episodes from HOME never go right at the fork; some from AWAY do.
HOME, AWAY, FORK, END = range(4)
BEST_ROUTE_RETURN = 10.0


def _routes(observations: np.ndarray, actions: np.ndarray) -> Outcome:
    places, right = observations.argmax(1), actions > 0
    onward = (places == AWAY) | ((places == HOME) & right)
    rewards = 4.0 * ((places == HOME) & ~right) + BEST_ROUTE_RETURN * ((places == FORK) & right)
    return at(np.where(onward, FORK, END)), rewards, ~onward


def _log_routes(rng: np.random.Generator) -> tuple[np.ndarray, Player]:
    from_away = rng.random(EPISODES) < 0.25

    def player(observations: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        at_fork = observations[:, FORK] == 1
        right = np.where(at_fork, from_away, rng.random(EPISODES) < 0.4)
        return np.where(right, 1, -1) * rng.uniform(0.05, 1, EPISODES)

    return at(np.where(from_away, AWAY, HOME)), player


# The last two tasks show the time and the previous action, so a plan of observations can act.
def _timeline(length: int, reward: Callable[[np.ndarray], np.ndarray]) -> Rules:
    def rules(observations: np.ndarray, actions: np.ndarray) -> Outcome:
        following = np.stack([observations[:, 0] + 1 / length, actions], axis=1)
        return following.astype(np.float32), reward(actions), np.zeros(len(actions), bool)

    return rules


def timeline_starts(count: int) -> np.ndarray:
    return np.zeros((count, 2), np.float32)


# conditioning: the reward is the action, and each logged episode keeps near a level of its own.
def _log_levels(rng: np.random.Generator) -> tuple[np.ndarray, Player]:
    levels = rng.uniform(-0.8, 0.8, EPISODES)
    return timeline_starts(EPISODES), lambda *_: rng.normal(levels, 0.15)


# two_modes: the log goes left or right at random. Either pays, and the middle does not.
MIDDLE = 0.4


def _log_sides(rng: np.random.Generator) -> tuple[np.ndarray, Player]:
    return timeline_starts(EPISODES), lambda *_: rng.normal(
        rng.choice([-0.75, 0.75], EPISODES), 0.05
    )


# goals: from the START, each side is one step away. Every logged episode looks in at one side, goes
# round the BACK and settles at the other. So most that come to a side set off away from it.
START, LEFT, RIGHT, BACK = range(4)


def _sides(observations: np.ndarray, actions: np.ndarray) -> Outcome:
    places, right = observations.argmax(1), actions > 0
    from_side = np.where(right, BACK, places)
    following = np.where(np.isin(places, [LEFT, RIGHT]), from_side, np.where(right, RIGHT, LEFT))
    return at(following), np.zeros(len(places)), np.zeros(len(places), bool)


def _log_rounds(rng: np.random.Generator) -> tuple[np.ndarray, Player]:
    first = rng.choice([-1, 1], EPISODES)
    left = -np.ones(EPISODES)
    signs = iter([first, -left, -first, left, left, left])
    return at([START] * EPISODES), lambda *_: next(signs) * rng.uniform(0.05, 1, EPISODES)


GOALS = Diagnostic("goals", _sides, 6, _log_rounds)
STITCHING = Diagnostic("stitching", _routes, 2, _log_routes)
CONDITIONING = Diagnostic("conditioning", _timeline(8, lambda actions: actions), 8, _log_levels)
TWO_MODES = Diagnostic(
    "two_modes", _timeline(4, lambda a: 2.0 * (abs(a) > MIDDLE) - 1), 4, _log_sides
)
