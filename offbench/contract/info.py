"""What an agent is told of its task."""

from __future__ import annotations

import math

import numpy as np
from torch import Tensor

from offbench.contract.config import BaseConfig
from offbench.contract.spaces import ACHIEVED_GOAL, ACTION_MASK, ActionSpace, ObservationSpace
from offbench.nn.bounds import OutOfBounds
from offbench.support.errors import unknown
from offbench.support.schema import Model

STD_EPSILON, SMALL_STD = 1e-3, 1e-2
RULED_OUT = -1e9  # finite, so that a softmax and its gradient stay so
BRIGHTEST = 255

Range = tuple[float | None, float | None]  # None where there is no bound


class Info(Model):
    """All that an agent knows of its task. It is saved with the policy."""

    observation_space: ObservationSpace
    action_space: ActionSpace
    domain: str  # locomotion, maze, antmaze, adroit, kitchen, ogbench or unknown
    steps: int  # updates in the whole run, for schedules
    horizon: int  # the environment's time limit, else the longest episode
    longest_episode: int
    most_timed_steps: int | None = None
    observation_mean: tuple[float, ...]  # of all but the images
    observation_std: tuple[float, ...]
    reward_mean: float
    reward_std: float
    return_mean: float
    return_min: float
    return_max: float
    return_top: float  # the mean return of the best twentieth of the episodes
    extras: dict[str, tuple[int, ...]] = {}  # what else was logged, and one step's shape of it
    # An episode goes on while each number of its raw observation is in range. None if not known.
    healthy_ranges: tuple[Range, ...] | None = None
    # For the harness, which converts units. The figures above are of rewards less the offset.
    reward_offset: float = 0.0
    reward_stand_in: float | None = None  # for the environment's, if it learned from other rewards
    exact_scales: bool = False  # whether a column of a tiny spread is scaled up to the others
    in_float64: bool = False  # whether float32 would erase the changes in some raw column

    @property
    def timed_steps(self) -> int:
        """How many of an episode's steps get an embedding of their own."""
        return min(self.longest_episode, self.most_timed_steps or self.longest_episode)

    @property
    def observation_size(self) -> int:
        """With the pixels of any images, which come last."""
        space = self.observation_space
        return space.size + sum(image.size for image in space.images)

    @property
    def action_size(self) -> int:
        return self.action_space.size

    @property
    def discrete(self) -> bool:
        return self.action_space.discrete

    @property
    def goal_size(self) -> int:
        return self.goal_span.stop - self.goal_span.start

    @property
    def goal_span(self) -> slice:
        """A goal is an observation's `achieved_goal` if it has one, or else all of it."""
        return self.observation_space.span_of(ACHIEVED_GOAL) or slice(0, self.observation_size)

    def goal_of(self, observations: Tensor) -> Tensor:
        """The goal that each observation has reached."""
        return observations[..., self.goal_span]

    def part(self, name: str, observations: Tensor) -> Tensor:
        """One named part, in its own shape. An image's pixels lie in [0, 1]."""
        space = self.observation_space
        parts = {part.name: part for part in (*space.parts, *space.images)}
        if name not in parts:
            raise unknown("part of the observation", name, parts)
        values, shape = observations[..., space.spans[name]], parts[name].shape
        return values.unflatten(-1, shape) if shape else values

    def masked(self, values: Tensor, observations: Tensor) -> Tensor:
        """Logits or Q-values, (..., actions), with those of the actions ruled out at -1e9."""
        space = self.observation_space
        if not space.masked:
            return values
        return values.masked_fill(observations[..., space.span_of(ACTION_MASK)] == 0, RULED_OUT)

    def termination_rule(self, config: BaseConfig) -> OutOfBounds | None:
        """A module that gives 1.0 for each next observation that ends the task, where known."""
        if self.healthy_ranges is None:
            return None
        low = [-math.inf if bound is None else bound for bound, _ in self.healthy_ranges]
        high = [math.inf if bound is None else bound for _, bound in self.healthy_ranges]
        mean, scale = self.standardisation(config)
        return OutOfBounds((low - mean) / scale, (high - mean) / scale)

    def standardisation(self, config: BaseConfig) -> tuple[np.ndarray, np.ndarray]:
        """What is taken from a raw observation, and what it is then divided by."""
        mean, std = np.array(self.observation_mean), np.array(self.observation_std)
        # A constant column is only centred: dividing by ε would blow up any later change in it.
        epsilon = STD_EPSILON * (np.minimum(std / SMALL_STD, 1) if self.exact_scales else 1)
        scale = np.where(std > 0, std + epsilon, 1.0)
        if self.observation_space.masked:  # it stays 0 or 1
            span = self.observation_space.span_of(ACTION_MASK)
            mean[span], scale[span] = 0, 1
        if not config.standardize_observations:
            mean, scale = np.zeros_like(mean), np.ones_like(scale)
        pixels = 0, self.observation_size - len(mean)
        return np.pad(mean, pixels), np.pad(scale, pixels, constant_values=BRIGHTEST)
