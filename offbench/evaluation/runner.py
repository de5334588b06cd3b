"""The one loop that plays episodes: for scoring, collecting, fine-tuning and filming."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from offbench.contract.spaces import DESIRED_GOAL
from offbench.envs.description import Environment
from offbench.envs.trying import action_mask, as_number

if TYPE_CHECKING:  # collecting with a behaviour policy needs no torch
    from offbench.evaluation.policy import Policy

SUCCESS_KEYS = ("success", "is_success")


class LiveEpisode:
    """One episode, as far as it has come. Making it resets the environment."""

    def __init__(self, env: Any, seed: int | None, task: int | None = None) -> None:
        self.env, self.task = env, task
        options = {} if task is None else {"options": {"task_id": task}}
        self.observation, self.info = env.reset(seed=seed, **options)
        self._first_goal = copy.deepcopy(self.info.get("goal"))
        space = env.action_space
        self._whole_amounts = hasattr(space, "low") and space.dtype.kind in "iu"
        self.action: Any = None  # the one that led here
        self.reward = self.total = 0.0
        self.cost: float | None = None  # the sum of `info["cost"]`, once a step has given one
        self.steps = 0
        self.terminated = self.truncated = False

    def following(self) -> LiveEpisode:
        """Another episode at the same task. Its `reward` starts as this one's last."""
        episode = LiveEpisode(self.env, None, self.task)
        episode.reward = self.reward
        return episode

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def goal(self) -> Any:
        """Gymnasium's `desired_goal`, else the reset's `info["goal"]`, else None."""
        if isinstance(self.observation, Mapping) and DESIRED_GOAL in self.observation:
            return self.observation[DESIRED_GOAL]
        return self._first_goal

    @property
    def action_mask(self) -> Any:
        return action_mask(self.env, self.info)

    @property
    def success(self) -> bool | None:
        """What the latest step said, if the environment says."""
        return next((bool(self.info[key]) for key in SUCCESS_KEYS if key in self.info), None)

    def step(self, action: Any) -> None:
        if self._whole_amounts:
            action = np.rint(action).astype(self.env.action_space.dtype)
        self.action = action
        outcome = self.env.step(copy.copy(action))  # some change it in place
        self.observation, reward, terminated, truncated, self.info = outcome
        self.terminated, self.truncated = bool(terminated), bool(truncated)
        self.reward = as_number(reward)
        self.total += self.reward
        if isinstance(cost := self.info.get("cost"), Real | np.bool_):
            self.cost = (self.cost or 0.0) + float(cost)
        self.steps += 1


class Player(Protocol):
    def reset(self) -> None: ...

    def choose(self, episodes: Sequence[LiveEpisode]) -> Sequence[Any]:
        """An action for each episode. Those for episodes that have ended are not used."""


Moves = Sequence[tuple[LiveEpisode, Any]]  # each with the action that it is to take


def in_turn(moves: Moves) -> None:
    for episode, action in moves:
        episode.step(action)


def play(
    player: Player,
    episodes: Sequence[LiveEpisode],
    watch: Callable[[LiveEpisode], None] = lambda episode: None,
    most_steps: int | None = None,
    on_step: Callable[[], None] = lambda: None,
    advance: Callable[[Moves], None] = in_turn,
    follows_on: bool = False,
) -> None:
    """Play new episodes side by side. `watch` sees each at its start, and after every step."""
    getattr(player, "next_episode", player.reset)() if follows_on else player.reset()
    for episode in episodes:
        watch(episode)
    taken = 0
    while taken != most_steps and not all(episode.ended for episode in episodes):
        chosen = zip(episodes, player.choose(episodes), strict=True)
        moves = [(episode, action) for episode, action in chosen if not episode.ended]
        advance(moves)
        for episode, _ in moves:
            watch(episode)
        taken += 1
        on_step()


def task_of(environment: Environment, episode: int) -> int | None:
    """Episodes, counted from 0, take turns at the environment's tasks."""
    if ids := environment.task_ids:
        return ids[episode % len(ids)]
    return episode % environment.tasks + 1 if environment.tasks else None


class PolicyPlayer:
    def __init__(self, policy: Policy, explore: bool = False) -> None:
        self.policy, self.explore = policy, explore

    def reset(self) -> None:
        self.policy.reset()
        self._observations: dict[int, np.ndarray] = {}
        self._goals: dict[int, np.ndarray] = {}

    def next_episode(self) -> None:
        self.policy.next_episode()

    def choose(self, episodes: Sequence[LiveEpisode]) -> Sequence[Any]:
        appended = self.policy.agent.info.observation_space.appended_mask
        # Episodes that have ended keep their rows, so that the agent's memory stays aligned.
        for row, episode in enumerate(episodes):
            if not episode.ended:
                mask = episode.action_mask if appended else None
                self._observations[row] = self.policy.flatten(episode.observation, mask).copy()
                if self.policy.agent.takes_goals:
                    self._goals[row] = self.policy.flatten_goal(episode.goal).copy()
        return self.policy.act_flat(
            np.concatenate([*self._observations.values()]),
            [0.0 if episode.ended else episode.reward for episode in episodes],
            self.explore,
            np.concatenate([*self._goals.values()]) if self._goals else None,
            [episode.ended for episode in episodes],
        )
