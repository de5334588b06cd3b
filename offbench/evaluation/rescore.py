"""Scoring a finished run again, on its own environment or another."""

from __future__ import annotations

import logging
from collections.abc import Callable

from offbench.envs.choice import Choice
from offbench.envs.description import Environment
from offbench.envs.matching import choose_environment, fitted_actions
from offbench.envs.trying import play_at_random
from offbench.evaluation.policy import NO_REWARD, Policy
from offbench.evaluation.rollout import Stream, episode_seeds, evaluate, evaluate_on
from offbench.protocol.scores import Evaluation
from offbench.support import devices
from offbench.support.errors import OffbenchError

log = logging.getLogger(__name__)


def environment_for(
    policy: Policy, env: Choice | str | None, allow_entry_points: bool
) -> Environment:
    environment = choose_environment(policy.header.environment, env)
    if environment is None:
        raise OffbenchError("This policy was trained without an environment. Name one with --env.")
    if own := policy.header.environment:
        environment = environment.replace(lifetime=own.lifetime, task_ids=own.task_ids)
    return fitted_to(policy, environment, allow_entry_points)


def fitted_to(policy: Policy, environment: Environment, allow_entry_points: bool) -> Environment:
    from offbench.envs.build import make_env

    info = policy.agent.info
    # Only what the policy can do must fit: its bounds may have been read off the data.
    actions = info.action_space.replace(declared=not info.discrete and info.action_space.declared)
    with make_env(environment, allow_entry_points) as env:
        fitted_actions(env, environment.id, info.observation_space, actions)
        play_at_random(env, environment.id, 1)
        limit = env.spec.max_episode_steps if env.spec else None
    if limit is None:
        log.warning("%s has no time limit; episodes stop at %d.", environment.id, info.horizon)
    return environment.replace(max_episode_steps=limit or info.horizon)


def final_seeds(
    policy: Policy, environment: Environment, seed: int | None, count: int
) -> list[int]:
    """Those of the run's record, unless another `seed` asks for other episodes."""
    if seed is None or seed == policy.header.seed:
        return episode_seeds(policy.header.seed, Stream.FINAL, count, environment)
    return episode_seeds(seed, Stream.FINAL, count)


def rescore(
    policy: Policy,
    env: Choice | str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    allow_entry_points: bool = False,
    reward: Callable | None = None,
) -> Evaluation:
    """With the defaults, these are the episodes of the run's own record."""
    header = policy.header
    environment = environment_for(policy, env, allow_entry_points)
    seeds = final_seeds(policy, environment, seed, episodes or header.episodes)
    with devices.threads(1):
        if reward:
            references = env.references if isinstance(env, Choice) else None
            plain = environment.replace(scored_by_success=False, references=references)
            return evaluate_on(reward, policy, plain, seeds, allow_entry_points)
        if policy.lacks_reward:
            raise OffbenchError(NO_REWARD)
        return evaluate(policy, environment, seeds, allow_entry_points)
