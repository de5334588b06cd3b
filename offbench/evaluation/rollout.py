"""Playing episodes as one batch. Each environment plays exactly one, so none is favoured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from offbench.envs.description import OWN_ENVIRONMENTS, Environment
from offbench.envs.trying import copies_play_alike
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
) -> Evaluation:
    """It draws from a random stream of its own, so evaluating never changes training.

    `on_step` is called each time that the episodes under way have all taken a step.
    Simulators share the threads that torch has been given.
    """
    with randomness.seeded(seeds[0], policy.device), policy.evaluating():
        threaded = partial(stepping, policy=policy)
        player = PolicyPlayer(policy)
        return score(
            player, environment, seeds, allow_entry_points, LARGEST_BATCH, on_step, threaded
        )


def score(
    player: Player,
    environment: Environment,
    seeds: Sequence[int],
    allow_entry_points: bool,
    at_once: int,
    on_step: Callable[[], None] = lambda: None,
    stepper: Callable[[Sequence[Any]], AbstractContextManager] = lambda envs: nullcontext(in_turn),
) -> Evaluation:
    from offbench.envs.build import make_env

    if min(len(seeds), at_once) > 1 and _ignores_seeds(environment, allow_entry_points):
        at_once = 1
    played: list[LiveEpisode] = []
    with ExitStack() as stack:
        envs = [
            stack.enter_context(make_env(environment, allow_entry_points)) for _ in seeds[:at_once]
        ]
        advance = stack.enter_context(stepper(envs))
        successes = []
        while len(played) < len(seeds):
            batch = [
                LiveEpisode(env, seeds[number], task_of(environment, number))
                for env, number in zip(envs, range(len(played), len(seeds)), strict=False)
            ]
            play(player, batch, on_step=on_step, advance=advance)
            played += batch
            if environment.scored_by_success:  # now, as an environment may reuse its `info`
                successes += [_success(episode, environment) for episode in batch]
    returns, lengths = [e.total for e in played], [e.steps for e in played]
    evaluation = Evaluation.of(returns, lengths, environment, successes or None)
    costs = tuple(episode.cost or 0.0 for episode in played)
    if all(episode.cost is None for episode in played) or not np.isfinite(costs).all():
        return evaluation
    return evaluation.replace(costs=costs)


def _ignores_seeds(environment: Environment, allow_entry_points: bool) -> bool:
    from offbench.envs.build import make_env

    if environment.id in OWN_ENVIRONMENTS:
        return False
    make = partial(make_env, environment, allow_entry_points)
    with randomness.seeded(0, CPU), make() as first, make() as second:
        alike = copies_play_alike(first, second, environment.id)
    return alike


def _success(episode: LiveEpisode, environment: Environment) -> bool:
    if episode.success is None:
        raise OffbenchError(
            f"{environment.id} is scored by success, and the `info` of its last step has neither "
            f"{' nor '.join(SUCCESS_KEYS)}."
        )
    return episode.success
