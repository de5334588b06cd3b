"""What a policy would do at the sampled observations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from offbench.contract.spaces import DESIRED_GOAL
from offbench.data.dataset import Dataset, chunks
from offbench.deploy.estimate.sample import Sample
from offbench.evaluation.policy import Policy
from offbench.support.errors import OffbenchError

DRAWS = 4  # of a stochastic policy, at each observation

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
        for part in chunks(len(places), 512):
            actions = _act(policy, sample.observations(places[part]))
            draw[part] = sample.scaled(_as_logged(actions, name, sample.dataset))
    return lambda wanted: table[:, np.searchsorted(places, wanted)]


def require_valuable(policy: Policy, name: str, dataset: Dataset) -> None:
    info, space = policy.agent.info, dataset.observation_space
    ours, theirs = info.observation_space, info.action_space
    named = ours.columns and space.columns
    if info.observation_size != space.size or (named and ours.columns != space.columns):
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
    if _depends_on_history(policy, np.asarray(dataset.observations[:64])):
        raise OffbenchError(
            f"{name} acts on its memory of the episode, and these estimators value a policy of the "
            "present observation alone. Leave it out."
        )


def _act(policy: Policy, observations: np.ndarray) -> np.ndarray:
    policy.reset()
    return _go_on(policy, observations, 0.0)


def _go_on(policy: Policy, observations: np.ndarray, reward: float) -> np.ndarray:
    span = policy.agent.info.observation_space.span_of(DESIRED_GOAL)
    goals = observations[:, span] if span else None
    return np.array(policy.act_flat(observations, [reward] * len(observations), goals=goals))


def _depends_on_history(policy: Policy, probe: np.ndarray) -> bool:
    """On a memory; or on the time or the last reward, which it can read without one."""
    policy.reset()
    played = []
    for step in range(8):
        torch.manual_seed(0)
        played.append(_go_on(policy, probe, float(step)))
        if policy.remembers or not np.array_equal(played[0], played[-1]):
            return True
    return False


def _as_logged(actions: np.ndarray, name: str, dataset: Dataset) -> np.ndarray:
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
