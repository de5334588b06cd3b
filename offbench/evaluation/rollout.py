"""Playing episodes as one batch. Each environment plays exactly one, so none is favoured."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from offbench.envs.description import OWN_ENVIRONMENTS, Environment
from offbench.envs.trying import copies_are_unsound
from offbench.evaluation.policy import Policy
from offbench.evaluation.runner import (
    SUCCESS_KEYS,
    LiveEpisode,
    Player,
    PolicyPlayer,
    in_turn,
    play,
    task_of,
)
from offbench.evaluation.stepping import stepping
from offbench.protocol.scores import Evaluation
from offbench.support import randomness
from offbench.support.devices import CPU
from offbench.support.errors import OffbenchError

LARGEST_BATCH = 100


class Stream(IntEnum):
    """What a run's seed is being used for. Each purpose gets other episodes."""

    FINAL = 0
    PROGRESS = 1
    ONLINE = 2


def episode_seeds(
    seed: int, stream: Stream, count: int, environment: Environment | None = None, step: int = 0
) -> list[int]:
    """A final evaluation begins with the environment's own test starts, if it has any.

    Each `step` of a learning curve has starts of its own.
    """
    drawn = np.random.SeedSequence([seed, int(stream), step]).generate_state(count).tolist()
    fixed = environment.test_seeds if environment and stream == Stream.FINAL else ()
    return [*fixed, *drawn][:count]


def evaluate(
    policy: Policy,
    environment: Environment,
    seeds: Sequence[int],
    allow_entry_points: bool = False,
    on_step: Callable[[], None] = lambda: None,
    wrap: Callable[[Any], Any] = lambda env: env,
) -> Evaluation:
    """It draws from a random stream of its own, so evaluating never changes training.

    `on_step` is called each time that the episodes under way have all taken a step.
    Simulators share the threads that torch has been given.
    """
    with randomness.seeded(seeds[0], policy.device), policy.evaluating():
        threaded = partial(stepping, policy=policy)
        player = PolicyPlayer(policy)
        return score(
            player, environment, seeds, allow_entry_points, LARGEST_BATCH, on_step, threaded, wrap
        )


def evaluate_on(
    reward: Callable,
    policy: Policy,
    environment: Environment,
    seeds: Sequence[int],
    allow_entry_points: bool = False,
) -> Evaluation:
    """By a function of the observation, which a zero-shot policy is told first."""
    from offbench.envs.rewards import Rewarded

    if policy.agent.zero_shot:
        policy = copy.deepcopy(policy)
        policy.set_reward(reward)
    wrap = partial(Rewarded, function=reward, flatten=policy.flatten)
    return evaluate(policy, environment, seeds, allow_entry_points, wrap=wrap)


def score(
    player: Player,
    environment: Environment,
    seeds: Sequence[int],
    allow_entry_points: bool,
    at_once: int,
    on_step: Callable[[], None] = lambda: None,
    stepper: Callable[[Sequence[Any]], AbstractContextManager] = lambda envs: nullcontext(in_turn),
    wrap: Callable[[Any], Any] = lambda env: env,
) -> Evaluation:
    from offbench.envs.build import make_env

    if min(len(seeds), at_once) > 1 and _needs_one_copy(environment, allow_entry_points):
        at_once = 1
    played: list[LiveEpisode] = []
    with ExitStack() as stack:
        envs = [
            wrap(stack.enter_context(make_env(environment, allow_entry_points)))
            for _ in seeds[:at_once]
        ]
        advance = stack.enter_context(stepper(envs))
        successes, lifetimes = [], []
        while len(played) < len(seeds):
            batch = [
                LiveEpisode(env, seeds[number], task_of(environment, number))
                for env, number in zip(envs, range(len(played), len(seeds)), strict=False)
            ]
            totals: list[list[float]] = []
            for _ in range(environment.lifetime or 1):
                batch = [episode.following() for episode in batch] if totals else batch
                play(player, batch, on_step=on_step, advance=advance, follows_on=bool(totals))
                totals.append([episode.total for episode in batch])
            lifetimes.append(totals)
            played += batch
            if environment.scored_by_success:  # now, as an environment may reuse its `info`
                successes += [_success(episode, environment) for episode in batch]
    table = np.hstack(lifetimes)  # (episodes of a lifetime, lifetimes)
    returns, lengths = table[len(table) // 2 :].mean(0).tolist(), [e.steps for e in played]
    evaluation = Evaluation.of(returns, lengths, environment, successes or None)
    if len(table) > 1:
        evaluation = evaluation.replace(by_episode=tuple(table.mean(1).tolist()))
    costs = tuple(episode.cost or 0.0 for episode in played)
    if all(episode.cost is None for episode in played) or not np.isfinite(costs).all():
        return evaluation
    return evaluation.replace(costs=costs)


def _needs_one_copy(environment: Environment, allow_entry_points: bool) -> bool:
    from offbench.envs.build import make_env

    if environment.id in OWN_ENVIRONMENTS:
        return False
    make = partial(make_env, environment, allow_entry_points)
    aside = partial(randomness.seeded, 0, CPU)
    with aside(), make() as first, make() as second:
        unsound = copies_are_unsound(first, second, environment.id, aside)
    return unsound


def _success(episode: LiveEpisode, environment: Environment) -> bool:
    if episode.success is None:
        raise OffbenchError(
            f"{environment.id} is scored by success, and the `info` of its last step has neither "
            f"{' nor '.join(SUCCESS_KEYS)}."
        )
    return episode.success
