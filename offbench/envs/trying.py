"""Finding out what an environment really does, by playing it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from offbench.contract.spaces import ACTION_MASK, ObservationSpace
from offbench.support.errors import OffbenchError

EPISODES, COMPARED_STEPS = 3, 20
_OLD_GYM = "It may be written for the old Gym: see Gymnasium's migration guide."


class Played(NamedTuple):
    observations: np.ndarray  # flat, from the reset's on
    rewards: list[float]
    terminated: bool
    truncated: bool


def play_at_random(
    env: Any,
    name: str,
    most_steps: int,
    seed: int = 0,
    luck: int = 0,
    after_reset: Callable[[], None] = lambda: None,
) -> Played:
    """`luck` seeds the actions. Anything but Gymnasium's interface is an error."""
    space, actions = ObservationSpace.of_gym(env.observation_space, images=True), env.action_space
    actions = copy.deepcopy(actions)
    actions.seed(luck)

    def seen(observation: Any) -> np.ndarray:
        try:
            space.pick_images(observation)
            return space.flatten(observation)[0].copy()
        except OffbenchError as error:
            raise OffbenchError(f"{name} does not keep to its observation space: {error}") from None

    start = _called(name, "reset(seed=0)", lambda: env.reset(seed=seed))
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], Mapping)):
        raise OffbenchError(f"The reset of {name} must return (observation, info). {_OLD_GYM}")
    after_reset()
    observations, rewards, terminated, truncated = [seen(start[0])], list[float](), False, False
    latest = list(start)
    while len(rewards) < most_steps and not (terminated or truncated):
        outcome = _called(name, "step", lambda: env.step(_allowed_action(env, actions, *latest)))
        if not (isinstance(outcome, tuple) and len(outcome) == 5):
            raise OffbenchError(
                f"A step of {name} must return (observation, reward, terminated, truncated, info). "
                f"{_OLD_GYM}"
            )
        observation, reward, terminated, truncated, info = outcome
        latest[:] = observation, info
        if np.size(reward) != 1:
            raise OffbenchError(f"A reward of {name} must be one number, and is {reward!r}.")
        observations.append(seen(observation))
        rewards.append(as_number(reward))
    return Played(np.stack(observations), rewards, bool(terminated), bool(truncated))


def action_mask(env: Any, info: Mapping) -> Any:
    """Gymnasium's `info["action_mask"]`, else Stable-Baselines3's `action_masks()`, else None."""
    if ACTION_MASK in info or not env.has_wrapper_attr("action_masks"):
        return info.get(ACTION_MASK)
    return env.get_wrapper_attr("action_masks")()


def _allowed_action(env: Any, actions: Any, observation: Any, info: Mapping) -> Any:
    inside = isinstance(observation, Mapping) and ACTION_MASK in observation
    mask = action_mask(env, observation if inside else info)
    fits = mask is not None and not actions.shape and np.size(mask) == actions.n
    return actions.sample(np.ravel(mask).astype(bool).astype(np.int8)) if fits else actions.sample()


def as_number(reward: Any) -> float:
    return float(np.asarray(reward).item())


def a_few_episodes(env: Any, name: str, most_steps: int) -> list[Played]:
    return [play_at_random(env, name, most_steps, seed, seed) for seed in range(EPISODES)]


def copies_are_unsound(
    first: Any, second: Any, name: str, aside: Callable[[], AbstractContextManager]
) -> bool:
    """Whether new copies, side by side, would not play the episodes that one would in turn.

    They may repeat one episode, as with a generator of their own that has a fixed seed. Or they
    may share a simulator or a buffer. Sharing the global random streams does no harm, and `aside`
    keeps those out of it.
    """

    def episode(env: Any, seed: int, **hooks: Any) -> tuple[bytes, list[float]]:
        played = play_at_random(env, name, COMPARED_STEPS, seed, **hooks)
        return played.observations.tobytes(), played.rewards

    def interrupt() -> None:
        with aside():
            play_at_random(second, name, 1, seed=2, luck=1)

    opening = episode(first, 1)
    if opening == episode(second, 2) and any(episode(first, 1) != opening for _ in range(9)):
        return True
    return episode(first, 1, after_reset=interrupt) != opening and episode(first, 1) == opening


def _called(name: str, what: str, call: Any) -> Any:
    try:
        return call()
    except OffbenchError:
        raise
    except Exception as error:  # environments raise whatever they like
        old = f" {_OLD_GYM}" * ("'seed'" in str(error) or "to unpack" in str(error))
        raise OffbenchError(
            f"{name} fails in {what}: {type(error).__name__}: {error}.{old}"
        ) from error
