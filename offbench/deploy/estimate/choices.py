"""What a policy would do at each logged observation, and how far that is from what was logged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from offbench.data.dataset import Dataset, chunks
from offbench.errors import OffbenchError
from offbench.evaluation.policy import Policy
from offbench.nn.networks import one_hot

SAMPLES = 4  # of a stochastic policy, at each observation
PROBED_STEPS, NEIGHBOURS, SEARCHED_STEPS = 2000, 20, 200_000
USUAL_SHARE = 0.95


@dataclass(frozen=True)
class Choices:
    """Actions as vectors: one-hot, or scaled so that the logged ones span [-1, 1]."""

    here: Tensor  # (samples, steps, size)
    following: Tensor  # likewise, at each step's next observation


def next_observations(dataset: Dataset) -> np.ndarray:
    following = np.roll(dataset.observations, -1, axis=0)
    following[dataset.ends - 1] = dataset.final_observations
    return following


def logged_choices(dataset: Dataset) -> Choices:
    """No action was logged after an episode's last step, so that step's own stands in for it."""
    here = _as_vectors(dataset, dataset.actions)
    following = here.roll(-1, dims=0)
    following[dataset.ends - 1] = here[dataset.ends - 1]
    return Choices(here[None], following[None])


def policy_choices(policy: Policy, name: str, dataset: Dataset) -> Choices:
    """Each policy applies its own normaliser to the raw observations."""
    _require_fit(policy, name, dataset)
    probe = np.asarray(dataset.observations[:64])
    first = _act(policy, probe)
    if policy.remembers or _depends_on_history(policy, probe):
        raise OffbenchError(
            f"{name} acts on its memory of the episode, and these estimators value a policy of the "
            "present observation alone. Leave it out."
        )
    count = 1 if np.array_equal(first, _act(policy, probe)) else SAMPLES
    table = np.concatenate([dataset.observations, dataset.final_observations])
    drawn = torch.stack(
        [_as_vectors(dataset, _stored(policy, name, dataset, table)) for _ in range(count)]
    )
    here = drawn[:, : dataset.steps]
    following = here.roll(-1, dims=1)
    following[:, dataset.ends - 1] = drawn[:, dataset.steps :]
    return Choices(here, following)


def unsupported_share(dataset: Dataset, choices: Choices) -> float:
    """How often the action is farther from all those logged in like states than logged ones are.

    Neighbours come from other episodes. The log itself scores 5% at most.
    """
    states = torch.from_numpy(np.array(dataset.observations))
    states = (states - states.mean(0)) / (states.std(0) + 1e-8)
    episodes = torch.from_numpy(np.repeat(np.arange(dataset.episodes), dataset.lengths))
    logged, generator = logged_choices(dataset).here[0], torch.Generator().manual_seed(0)
    order = torch.randperm(dataset.steps, generator=generator)
    probes, searched = order[:PROBED_STEPS], order[:SEARCHED_STEPS]
    found = []
    for rows in probes.split(100):
        distances = torch.cdist(states[rows], states[searched])
        distances[episodes[rows, None] == episodes[searched]] = torch.inf
        found.append(
            searched[distances.topk(min(NEIGHBOURS, len(searched)), largest=False).indices]
        )
    nearby = logged[torch.cat(found)]
    ours, usual = (
        (a[probes, None] - nearby).norm(dim=-1).amin(1) for a in (choices.here[0], logged)
    )
    return (ours > usual.quantile(USUAL_SHARE) + 1e-6).float().mean().item()


def action_distance(dataset: Dataset, choices: Choices) -> float:
    """The share of discrete actions that differ; or the RMS difference, as a share of the range."""
    difference = choices.here - logged_choices(dataset).here
    if dataset.action_space.discrete:
        return difference.abs().amax(-1).mean().item()
    return difference.square().mean().sqrt().item() / 2


def _require_fit(policy: Policy, name: str, dataset: Dataset) -> None:
    info, space = policy.agent.info, dataset.observation_space
    ours, theirs = info.observation_space, info.action_space
    named = ours.columns and space.columns
    if ours.size != space.size or (named and ours.columns != space.columns):
        raise OffbenchError(
            f"{name} reads {', '.join(ours.names)[:200]}, and {dataset.origin.id} logs "
            f"{', '.join(space.names)[:200]}."
        )
    logged = dataset.action_space
    if theirs.type != logged.type or (not logged.discrete and theirs.size != logged.size):
        raise OffbenchError(f"The actions of {name} are {theirs}, and the log's are {logged}.")


def _act(policy: Policy, observations: np.ndarray) -> np.ndarray:
    policy.reset()
    return np.array(policy.act_flat(observations, [0.0] * len(observations)))


def _depends_on_history(policy: Policy, probe: np.ndarray) -> bool:
    """On the time or on the last reward, which it can read without a memory."""
    policy.reset()
    played = []
    for step in range(8):
        torch.manual_seed(0)
        played.append(policy.act_flat(probe, [float(step)] * len(probe)))
    return any(not np.array_equal(played[0], actions) for actions in played[1:])


def _stored(policy: Policy, name: str, dataset: Dataset, observations: np.ndarray) -> np.ndarray:
    """In the form of `dataset.actions`."""
    parts = [_act(policy, observations[rows]) for rows in chunks(len(observations), 512)]
    actions, values = np.concatenate(parts), dataset.action_space.values
    if values is None:
        return actions.reshape(len(actions), -1)
    distinct, positions = np.unique(actions, return_inverse=True)
    if strangers := [action for action in distinct.tolist() if action not in values]:
        raise OffbenchError(f"{name} plays the action {strangers[0]!r}, which the log never has.")
    return np.array([values.index(action) for action in distinct.tolist()])[positions]


def _as_vectors(dataset: Dataset, actions: np.ndarray) -> Tensor:
    space = dataset.action_space
    if space.discrete:
        return one_hot(torch.from_numpy(np.array(actions)), space.size)
    logged = dataset.actions.clip(*space.bounds())
    low, high = logged.min(0), logged.max(0)
    scaled = (2 * actions.clip(*space.bounds()) - low - high) / np.where(high > low, high - low, 1)
    return torch.from_numpy(scaled.astype(np.float32))
