"""Collect and freeze the built-in datasets, and write their catalog entries.

    python datasets/make_datasets.py hopper --checkpoints checkpoints
    python datasets/make_datasets.py pointmaze

A released dataset never changes, so an id that is already in the catalog is refused.
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from offbench.catalog import listing
from offbench.catalog.behaviour import MazeDriver, PpoActor
from offbench.catalog.collect import Actor, collect_behaviour, play_episode
from offbench.catalog.listing import Behaviour, BuiltIn
from offbench.catalog.readers.builtin import write_frozen
from offbench.envs.build import make_env, named_by_user
from offbench.envs.description import Environment, References
from offbench.support.files import write_text
from offbench.support.resources import DATASETS

REFERENCE_SEEDS = range(100)
SELECTION_SEEDS = range(1000, 1005)  # other episodes, so that choosing does not inflate the expert
SECOND_LOOK = range(2000, 2020)
SURVEYED_CHECKPOINTS = 70
MEDIUM_SCORE = 45
MIXED_CHECKPOINTS = 12
MIXED_SKEW = 2.0  # the k-th of n checkpoints aims at (k / (n - 1))² of the best one's score

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class PpoTask:
    env_id: str
    steps: int
    kinds: tuple[str, ...] = ("medium", "mixed")


@dataclass(frozen=True)
class MazeTask:
    time_limit: int
    steps: int
    trip_cells: int = 3
    trip_steps: int = 100
    start_distance: int = 6
    noise: float = 0.5


PPO_TASKS = {
    "hopper": PpoTask("Hopper-v5", 50_000),
    "halfcheetah": PpoTask("HalfCheetah-v5", 50_000),
    "walker2d": PpoTask("Walker2d-v5", 50_000),
    "pendulum": PpoTask("Pendulum-v1", 12_000, ("mixed",)),
    "cartpole": PpoTask("CartPole-v1", 12_000, ("mixed",)),
}
MAZE_TASKS = {"medium": MazeTask(600, 100_000), "large": MazeTask(800, 100_000)}


class RandomActor:
    def __init__(self, space: Any) -> None:
        self.space = space
        space.seed(0)

    def reset(self) -> None:
        pass

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        return self.space.sample()


def mean_return(env: Any, actor: Actor, seeds: range) -> float:
    return statistics.fmean(play_episode(env, actor, seed).rewards.sum() for seed in seeds)


def references(env: Any, expert: Actor) -> References:
    random = mean_return(env, RandomActor(env.action_space), REFERENCE_SEEDS)
    return References(
        random=round(random, 2), expert=round(mean_return(env, expert, REFERENCE_SEEDS), 2)
    )


def survey(folder: Path) -> dict[int, Weights]:
    """Checkpoints from all of training, densest at the start, where a policy changes fastest."""
    paths = sorted(folder.glob("*.safetensors"))
    picks = np.linspace(0, 1, SURVEYED_CHECKPOINTS) ** 2 * (len(paths) - 1)
    return {int(paths[i].stem): load_file(paths[i]) for i in np.unique(picks.round().astype(int))}


def ppo_datasets(name: str, folder: Path) -> Iterator[tuple[str, Behaviour, Environment, int, str]]:
    task, checkpoints = PPO_TASKS[name], survey(folder / name)
    environment, rng = named_by_user(task.env_id), np.random.default_rng(0)
    with make_env(environment) as env:

        def measured(
            steps: int, noise: np.random.Generator | None, seeds: range = SELECTION_SEEDS
        ) -> float:
            return mean_return(env, PpoActor(checkpoints[steps], env.action_space, noise), seeds)

        sampled = {steps: measured(steps, rng) for steps in checkpoints}
        finalists = sorted(sampled, key=sampled.__getitem__)[-8:]
        expert = max(finalists, key=lambda steps: measured(steps, None))
        scale = references(env, PpoActor(checkpoints[expert], env.action_space, None))
        # Five episodes can make an expert that fell twice look half-trained, so look again.
        halfway = sorted(sampled, key=lambda steps: abs(scale.score(sampled[steps]) - MEDIUM_SCORE))
        medium = min(
            halfway[:4],
            key=lambda steps: abs(scale.score(measured(steps, rng, SECOND_LOOK)) - MEDIUM_SCORE),
        )

    def closest(score: float, among: set[int]) -> int:
        return min(sorted(among), key=lambda steps: abs(scale.score(sampled[steps]) - score))

    best, mixed = scale.score(max(sampled.values())), set[int]()
    for share in np.linspace(0, 1, MIXED_CHECKPOINTS) ** MIXED_SKEW:
        mixed.add(closest(best * share, sampled.keys() - mixed))
    chosen = {"medium": (medium,), "mixed": tuple(sorted(mixed))}
    kept = {expert, *(steps for kind in task.kinds for steps in chosen[kind])}
    policies = f"policies/{name}.safetensors"
    (DATASETS / policies).parent.mkdir(exist_ok=True)
    arrays = {f"{steps}/{key}": a for steps in kept for key, a in checkpoints[steps].items()}
    save_file(arrays, DATASETS / policies)

    made = {
        "medium": "One half-trained PPO policy, sampling its actions.",
        "mixed": f"{MIXED_CHECKPOINTS} checkpoints of one PPO run, mostly poor, sampling their "
        "actions for an equal share of the steps each.",
    }
    for kind in task.kinds:
        behaviour = Behaviour(policies=policies, checkpoints=chosen[kind], expert=expert)
        scored = environment.replace(references=scale)
        yield f"offbench/{name}/{kind}-v0", behaviour, scored, task.steps, made[kind]


def maze_datasets() -> Iterator[tuple[str, Behaviour, Environment, int, str]]:
    for name, task in MAZE_TASKS.items():
        environment = Environment(
            id="offbench/Maze2D-v0",
            kwargs={"maze": name, "start_distance": task.start_distance},
            max_episode_steps=task.time_limit,
        )
        with make_env(environment) as env:
            maze: Any = env.unwrapped
            scale = references(env, MazeDriver(maze, np.random.default_rng(0), None, noise=0.0))
        behaviour = Behaviour(
            trip_cells=task.trip_cells, trip_steps=task.trip_steps, noise=task.noise
        )
        made = (
            f"A noisy shortest-path driver on {task.trip_steps}-step trips between random cells "
            f"at most {task.trip_cells} apart. Evaluation starts at least {task.start_distance} "
            "cells from the goal."
        )
        scored = environment.replace(references=scale)
        yield f"offbench/pointmaze/{name}-v0", behaviour, scored, task.steps, made


def freeze(
    name: str, behaviour: Behaviour, environment: Environment, steps: int, made: str
) -> None:
    dataset = collect_behaviour(behaviour, environment, steps, seed=0)
    file = f"data/{name.removeprefix('offbench/').replace('/', '-')}.h5"
    write_frozen(dataset, DATASETS / file)
    entry = BuiltIn(
        file=file,
        hash=dataset.content_hash,
        episodes=dataset.episodes,
        steps=dataset.steps,
        mean_return=round(float(dataset.returns.mean()), 2),
        made=made,
        behaviour=behaviour,
        environment=environment,
    )
    lines = [f'["{name}"]', *toml_lines(entry.model_dump(exclude_defaults=True)), ""]
    path = DATASETS / "catalog.toml"
    write_text(path, "\n".join([path.read_text(), *lines]))
    print("\n".join(lines))


def toml_lines(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from toml_lines(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(value)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=[*PPO_TASKS, "pointmaze"])
    parser.add_argument("--checkpoints", type=Path, help="the --out of train_behaviour.py")
    arguments = parser.parse_args()
    if any(name.startswith(f"offbench/{arguments.task}/") for name in listing.built_in()):
        parser.error(
            f"the {arguments.task} datasets are frozen; `offbench data collect` makes more"
        )
    maze = arguments.task == "pointmaze"
    for recipe in maze_datasets() if maze else ppo_datasets(arguments.task, arguments.checkpoints):
        freeze(*recipe)
