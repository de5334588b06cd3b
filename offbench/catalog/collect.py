"""Logging new episodes with a built-in dataset's behaviour policies, or with a trained run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from offbench.catalog import listing
from offbench.catalog.behaviour import MazeDriver, PpoActor, load_checkpoints
from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.dataset import Dataset
from offbench.data.episodes import Episode, from_episodes
from offbench.data.limits import require_memory_for_steps
from offbench.data.origin import Origin
from offbench.envs.build import make_env
from offbench.envs.description import Environment, domain_of
from offbench.evaluation.recorder import Recorder
from offbench.evaluation.runner import LiveEpisode, Player, PolicyPlayer, play, task_of
from offbench.support.errors import unknown
from offbench.support.resources import DATASETS

Progress = Callable[[int, int], None]


class Actor(Protocol):
    def reset(self) -> None: ...

    def act(self, observation: Any, reward: float = 0.0) -> Any: ...


@dataclass(frozen=True)
class _Solo:
    """An actor as the player of a single episode."""

    actor: Actor

    def reset(self) -> None:
        self.actor.reset()

    def choose(self, episodes: Sequence[LiveEpisode]) -> list[Any]:
        (episode,) = episodes
        return [self.actor.act(episode.observation, episode.reward)]


def collect(
    source: str,
    steps: int,
    seed: int,
    env: str | None = None,
    algorithm: str | None = None,
    allow_entry_points: bool = False,
    on_progress: Progress = lambda done, total: None,
) -> Dataset:
    """At least `steps` steps, in whole episodes. `source` is a built-in dataset's id or a run."""
    if source in listing.built_in():
        entry = listing.built_in()[source]
        return collect_behaviour(entry.behaviour, entry.environment, steps, seed, on_progress)
    if not Path(source).expanduser().exists():
        hint = "Give a built-in dataset's id, to use its behaviour policies, or a run folder."
        raise unknown("policy", source, listing.built_in(), hint)

    from offbench.evaluation.policy import load_policy
    from offbench.evaluation.rescore import environment_for
    from offbench.support import devices, randomness

    policy = load_policy(source, algorithm=algorithm)
    environment = environment_for(policy, env, allow_entry_points)
    with (
        closing(make_env(environment, allow_entry_points)) as world,
        randomness.seeded(seed, policy.device),
        devices.threads(1),
    ):
        player = PolicyPlayer(policy)
        return _record(world, environment, [player], steps, _generator(seed), on_progress)


def collect_behaviour(
    behaviour: listing.Behaviour,
    environment: Environment,
    steps: int,
    seed: int,
    on_progress: Progress = lambda done, total: None,
) -> Dataset:
    rng = _generator(seed)
    if behaviour.policies:
        checkpoints = load_checkpoints(DATASETS / behaviour.policies)
        with closing(make_env(environment)) as env:
            actors = [
                _Solo(PpoActor(checkpoints[c], env.action_space, rng))
                for c in behaviour.checkpoints
            ]
            return _record(env, environment, actors, steps, rng, on_progress)
    # Short trips from anywhere; evaluation starts far from the goal and runs much longer.
    anywhere = {**environment.kwargs, "start_distance": 0}
    trips = environment.replace(kwargs=anywhere, max_episode_steps=behaviour.trip_steps)
    with closing(make_env(trips)) as env:
        maze: Any = env.unwrapped
        driver = MazeDriver(maze, rng, behaviour.trip_cells, behaviour.noise)
        return _record(env, environment, [_Solo(driver)], steps, rng, on_progress)


def play_episode(env: Any, actor: Actor, seed: int) -> Episode:
    """With its observations flattened."""
    return _recorded(_Solo(actor), LiveEpisode(env, seed))


def _recorded(player: Player, episode: LiveEpisode) -> Episode:
    recorder = Recorder(ObservationSpace.of_gym(episode.env.observation_space, images=True))
    play(player, [episode], recorder)
    return recorder.episode()


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, *b"collect"])


def _record(
    env: Any,
    environment: Environment,
    players: Sequence[Player],
    steps: int,
    rng: np.random.Generator,
    on_progress: Progress,
) -> Dataset:
    """The players take turns, each for an equal share of the steps."""
    space = ObservationSpace.of_gym(env.observation_space, images=True)
    action_space = ActionSpace.of_gym(env.action_space)
    width = space.words + math.prod(action_space.shape)
    require_memory_for_steps(f"A set of {steps:,} steps", 2 * steps, width)
    episodes: list[Episode] = []
    done = 0
    while done < steps:
        live = LiveEpisode(env, int(rng.integers(2**32)), task_of(environment, len(episodes)))
        episodes.append(_recorded(players[done * len(players) // steps], live))
        done += live.steps
        on_progress(min(done, steps), steps)
    origin = Origin(id="collected", environment=environment, domain=domain_of(environment.id))
    return from_episodes(episodes, done, space, action_space, origin, flattened=True)
