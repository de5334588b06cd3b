"""What a policy would do at the sampled observations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offbench.contract.spaces import DESIRED_GOAL
from offbench.data.dataset import Dataset, chunks
from offbench.data.flattening import in_other_columns, lined_up
from offbench.data.in_environment import with_actions_like
from offbench.data.masks import with_action_mask
from offbench.data.observations import with_categories_of, without_categories
from offbench.deploy.estimate.sample import Sample
from offbench.evaluation.policy import Policy
from offbench.support.errors import OffbenchError

DRAWS = 4  # of a stochastic policy, at each observation
REPLAYED_EPISODES = 50
WIDTH_OF_ACTING = 2048  # values for each row, as a policy may weigh many candidates

Choices = Callable[[np.ndarray], Tensor]  # from places to scaled actions, (draws, places, ...)


def logged_choices(sample: Sample) -> Choices:
    """No action was logged after an episode's last step, so that step's own stands in for it."""
    dataset = sample.dataset

    def at(places: np.ndarray) -> Tensor:
        rows, final = places.copy(), places >= dataset.steps
        rows[final] = dataset.ends[places[final] - dataset.steps] - 1
        return sample.scaled(dataset.actions[rows])[None]

    return at


def policy_choices(policy: Policy, name: str, sample: Sample) -> Choices:
    """Each policy applies its own normaliser to the raw observations."""
    places, probe = sample.places, sample.observations(sample.rows[:64])
    draws = 1 if np.array_equal(_act(policy, probe), _act(policy, probe)) else DRAWS
    (one,) = logged_choices(sample)(places[:1])[0]
    table = one.new_empty(draws, len(places), *one.shape)
    for draw in table:
        for part in chunks(len(places), WIDTH_OF_ACTING):
            actions = _act(policy, sample.observations(places[part]))
            draw[part] = sample.scaled(as_logged(actions, name, sample.dataset))
    return lambda wanted: table[:, np.searchsorted(places, wanted)]


def replayed_choices(policy: Policy, name: str, sample: Sample) -> tuple[np.ndarray, Choices]:
    """For a policy with a memory: some rows, and what it would do there, shown the log so far."""
    dataset, episodes = sample.dataset, sample.episodes[:REPLAYED_EPISODES]
    starts, lengths = dataset.starts[episodes], np.minimum(dataset.lengths[episodes], sample.reach)
    rows, actions = [], []
    policy.reset()
    for time in range(lengths.max()):
        now = starts + np.minimum(time, lengths - 1)
        chosen = go_on(policy, dataset.observations[now], dataset.rewards[np.maximum(now - 1, 0)])
        rows.append(now[time < lengths])
        actions.append(as_logged(chosen, name, dataset)[time < lengths])
    places = np.concatenate(rows)
    table = sample.scaled(np.concatenate(actions))[None, places.argsort()]
    places.sort()
    return places, lambda wanted: table[:, np.searchsorted(places, wanted)]


def as_read_by(policy: Policy, dataset: Dataset) -> Dataset:
    """Its environment may have said that whole numbers are categories, or amounts."""
    info, space = policy.agent.info, dataset.observation_space
    wanted = info.observation_space.replace(masked=False, appended_mask=0)
    plain = without_categories(wanted)
    if len(space.parts) == 1 and space.size == plain.size != wanted.size:
        columns = space.columns if len(plain.parts) == 1 else None
        dataset = replace(dataset, observation_space=plain.replace(columns=columns))
    dataset = with_categories_of(lined_up(dataset, plain), wanted)
    if policy.header.environment:
        dataset = with_actions_like(dataset, info.action_space)
    return with_action_mask(dataset) if info.observation_space.masked else dataset


def require_valuable(policy: Policy, name: str, dataset: Dataset) -> None:
    info, space = policy.agent.info, dataset.observation_space
    ours, theirs = info.observation_space, info.action_space
    if info.observation_size != space.size or in_other_columns(ours, space):
        reads = str(ours) if ours.images else ", ".join(ours.names)
        raise OffbenchError(
            f"{name} reads {reads[:200]}, and {dataset.origin.id} logs "
            f"{', '.join(space.names)[:200]}."
        )
    logged = dataset.action_space
    if theirs.type != logged.type or (not logged.discrete and theirs.size != logged.size):
        raise OffbenchError(f"The actions of {name} are {theirs}, and the log's are {logged}.")
    if policy.agent.takes_goals and not ours.span_of(DESIRED_GOAL):
        raise OffbenchError(
            f"{name} needs a goal, and its observations have no `{DESIRED_GOAL}` to say which one "
            "the log's rewards were paid for. Leave it out."
        )


def _act(policy: Policy, observations: np.ndarray) -> np.ndarray:
    policy.reset()
    return go_on(policy, observations, 0.0)


def go_on(policy: Policy, observations: np.ndarray, rewards: Any) -> np.ndarray:
    span = policy.agent.info.observation_space.span_of(DESIRED_GOAL)
    goals = observations[:, span] if span else None
    return np.array(
        policy.act_flat(observations, np.resize(rewards, len(observations)).tolist(), goals=goals)
    )


def depends_on_history(policy: Policy, probe: np.ndarray) -> bool:
    """On a memory; or on the time or the last reward, which it can read without one."""
    policy.reset()
    played = []
    for step in range(8):
        torch.manual_seed(0)
        played.append(go_on(policy, probe, float(step)))
        if policy.remembers or not np.array_equal(played[0], played[-1]):
            return True
    return False


def as_logged(actions: np.ndarray, name: str, dataset: Dataset) -> np.ndarray:
    """In the form of `dataset.actions`."""
    actions, values = actions.reshape(len(actions), -1), dataset.action_space.values
    if values is None:
        return actions
    known = np.reshape(values, (len(values), -1)).tolist()
    positions = {tuple(value): position for position, value in enumerate(known)}
    try:
        return np.array([positions[tuple(action)] for action in actions.tolist()])
    except KeyError as error:
        stranger = ", ".join(map(repr, error.args[0]))
        raise OffbenchError(
            f"{name} plays the action {stranger}, which the log never has."
        ) from None
