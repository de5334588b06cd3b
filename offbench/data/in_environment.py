"""A dataset as its environment sees it."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.actions import index_actions
from offbench.data.dataset import Dataset
from offbench.data.flattening import with_parts, without_parts
from offbench.data.observations import with_categories_of, without_categories
from offbench.envs.choice import Choice
from offbench.envs.description import domain_of
from offbench.envs.matching import choose_environment, fitted_actions
from offbench.envs.trying import a_few_episodes, play_at_random
from offbench.support.errors import OffbenchError

# Of the log's longest episode: how long an environment is given to end one by itself.
PATIENCE, LEAST_PATIENCE = 10, 1000
SLACK, STRAY_SHARE = 0.1, 0.01  # of the bounds' width, and of the steps, that may lie outside
CHECKED_STEPS = 100_000

log = logging.getLogger(__name__)


def in_environment(
    dataset: Dataset,
    name: Choice | str | None,
    allow_entry_points: bool = False,
    to_train: bool = True,
) -> Dataset:
    """The dataset with the chosen environment's actions, time limit and domain."""
    own = dataset.origin.environment
    environment = choose_environment(own, name)
    if environment is None:
        return dataset.with_origin(environment=None)
    from offbench.envs.build import code_of, make_env

    with make_env(environment, allow_entry_points) as env:
        environment = environment.replace(code=code_of(environment) if to_train else None)
        dataset = _with_offered_observations(dataset, env)
        dataset = with_actions_like(dataset, ActionSpace.of_gym(env.action_space))
        logged = dataset.action_space
        space = fitted_actions(env, environment.id, dataset.observation_space, logged)
        play_at_random(env, environment.id, 1)
        if to_train and not (own and own.id == environment.id):
            _require_within_bounds(dataset, env, environment.id)
            _require_actions_near(dataset, space, environment.id)
        dataset, limit = _with_time_limit(dataset, env, environment.id)
    actions = dataset.actions
    if space.values != logged.values:
        actions, _ = index_actions(dataset.origin.id, dataset.logged_actions(), space)
    elif not space.discrete and not space.declared:
        space = logged.replace(shape=space.shape)
    domain = dataset.origin.domain
    return replace(dataset, actions=actions, action_space=space).with_origin(
        environment=environment.replace(max_episode_steps=limit),
        domain=domain_of(environment.id) if domain == "unknown" else domain,
    )


def _with_offered_observations(dataset: Dataset, env: Any) -> Dataset:
    """Where the environment says so, parts lose or gain names, and whole numbers are one-hot."""
    space = dataset.observation_space
    offered = ObservationSpace.of_gym(env.observation_space, images=True)
    ours, theirs = ([part.key for part in each.parts] for each in (space, offered))
    # A flat log has a discrete part either one-hot, or as one column.
    alike = next((s for s in (offered, without_categories(offered)) if s.size == space.size), None)
    if len(ours) == 1 and theirs == [()] and not space.images:
        unnamed = space.replace(parts=(space.parts[0].replace(key=()),))
        dataset = replace(dataset, observation_space=unnamed)
    elif alike and not (space.images or offered.images) and (ours == [()]) != (theirs == [()]):
        dataset = (with_parts if ours == [()] else without_parts)(dataset, alike, env)
    return with_categories_of(dataset, offered)


def with_actions_like(dataset: Dataset, offered: ActionSpace) -> Dataset:
    """Whole numbers may be categories or amounts. They are what `offered` has."""
    space = dataset.action_space
    if space.declared or space.discrete == offered.discrete:
        return dataset
    amounts = dataset.logged_actions().reshape(dataset.steps, -1)
    if amounts.dtype.kind == "U":
        return dataset
    if not offered.discrete:
        actions, space = amounts.astype(np.float32), ActionSpace.box(amounts.shape[1:])
    elif (amounts % 1).any() or amounts.shape[1] != len(offered.factors):
        return dataset
    else:
        actions, space = index_actions(dataset.origin.id, amounts.astype(np.int64), offered)
    space = space.replace(columns=dataset.action_space.columns)
    return replace(dataset, actions=actions, action_space=space, action_probabilities=None)


def _require_actions_near(dataset: Dataset, offered: ActionSpace, name: str) -> None:
    """Noise before clipping strays a little. Actions in other units would be clipped to nothing."""
    if offered.discrete:
        return
    (low, high), values = offered.bounds(), dataset.actions[:: -(-dataset.steps // CHECKED_STEPS)]
    slack = np.where(np.isfinite(high - low), high - low, 0)
    far = ((values < low - slack) | (values > high + slack)).mean(0)
    if far.max() > 0.5:
        column = int(far.argmax())
        logged, label = values[:, column], dataset.action_space.names[column]
        raise _outside(name, label, logged, low[column], high[column], "action")


def _outside(
    name: str, label: str, logged: np.ndarray, low: float, high: float, kind: str
) -> OffbenchError:
    return OffbenchError(
        f"The environment {name} does not fit the data: {label} runs from {logged.min():.3g} to "
        f"{logged.max():.3g} in the log, outside its bounds of {low:.3g} and {high:.3g}. Give the "
        f"{kind}s in the environment's own units, or widen its {kind} space."
    )


def _require_within_bounds(dataset: Dataset, env: Any, name: str) -> None:
    """A standardised log, or one in other units, would train well and then play blind."""
    space = dataset.observation_space
    offered = ObservationSpace.of_gym(env.observation_space, images=True)
    for part in space.parts:
        box = part.pick(env.observation_space)
        if not hasattr(box, "low"):
            continue
        low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
        span, every = space.spans[part.name], -(-dataset.steps // CHECKED_STEPS)
        values = dataset.observations[::every, span]
        slack = SLACK * np.where(np.isfinite(high - low), high - low, values.std(0))
        strays = ((values < low - slack) | (values > high + slack)).mean(0)
        if strays.max() <= STRAY_SHARE:
            continue
        column, episodes = int(strays.argmax()), a_few_episodes(env, name, LEAST_PATIENCE)
        own = np.concatenate([each.observations for each in episodes])[:, offered.spans[part.name]]
        if ((low <= own) & (own <= high)).all():  # or else its bounds mean nothing
            label = space.names[span][column]
            raise _outside(name, label, values[:, column], low[column], high[column], "observation")


def _with_time_limit(dataset: Dataset, env: Any, name: str) -> tuple[Dataset, int]:
    """The log's ends as the environment means them, and how long an evaluation may last."""
    limit, longest = env.spec and env.spec.max_episode_steps, int(dataset.lengths.max())
    if limit and dataset.with_time_limit(limit) is dataset:
        return dataset, limit
    patience = max(PATIENCE * longest, LEAST_PATIENCE)
    played = a_few_episodes(env, name, limit or min(patience, CHECKED_STEPS))
    lengths = {len(each.rewards) for each in played}
    outlasts_the_log = min(lengths) > longest
    all_end = all(each.terminated or each.truncated for each in played)
    fixed = lengths.pop() if all_end and len(lengths) == 1 else None
    terminates = all(each.terminated for each in played)
    cut = dataset.with_time_limit(longest) if (dataset.lengths == longest).sum() > 1 else dataset
    # Where random play fails sooner than the log was cut, a good policy might never end.
    lacks_its_limit = terminates and cut.truncated[:-1].any() and not outlasts_the_log
    if not limit and fixed and fixed >= longest:
        limit = fixed
    elif not limit and all_end and not lacks_its_limit:
        limit = patience
    elif not limit:
        log.warning("%s has no time limit; episodes stop at %d.", name, limit := longest)
    if terminates and fixed == limit:
        return replace(dataset, ambiguous_ends=False), limit
    return dataset.with_time_limit(limit), limit
