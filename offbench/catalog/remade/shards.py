"""One seeded piece of a dataset. Run as a module, this is the worker that makes them."""

from __future__ import annotations

import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from offbench.catalog.listing import Moments, Recipe
from offbench.catalog.remade import policies
from offbench.catalog.remade.weights import load_weights
from offbench.envs.description import Environment
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic
from offbench.support.schema import Model


class Job(Model):
    recipe: Recipe
    environment: Environment
    folder: Path
    moments: Moments | None = None  # of the original, which its clone was fitted to

    def shard(self, index: int) -> Path:
        return self.folder / f"{index:04d}.safetensors"

    def has_whole_shard(self, index: int) -> bool:
        with suppress(OSError, SafetensorError), safe_open(self.shard(index), "np") as file:
            return file.metadata() == _checksums(load_file(self.shard(index)))
        return False


def _checksums(arrays: dict[str, np.ndarray]) -> dict[str, str]:
    return {name: str(zlib.crc32(array.tobytes())) for name, array in arrays.items()}


def make_shard(job: Job, index: int) -> None:
    """It depends on the recipe and the index alone, so on no worker's earlier work."""
    from offbench.envs.build import make_env

    with make_env(job.environment) as env:
        arrays = _collect(job, index, env)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with atomic(job.shard(index)) as scratch:
        save_file(arrays, scratch, _checksums(arrays))


def _collect(job: Job, index: int, env: Any) -> dict[str, np.ndarray]:
    from offbench.catalog.remade.antmaze import wander
    from offbench.catalog.remade.maze import drive
    from offbench.catalog.remade.oracles import collect
    from offbench.catalog.remade.play import play, replay

    recipe, weights = job.recipe, load_weights(job.recipe)
    rng = np.random.default_rng([recipe.seed, index])
    rows, episodes = (
        total * (index + 1) // recipe.shards - total * index // recipe.shards
        for total in (recipe.rows, recipe.episodes)
    )
    match recipe.behaviour:
        case "navigate" | "stitch" | "play" | "paint":
            return collect(env.unwrapped, recipe.behaviour, rng, episodes, recipe.length)
        case "waypoints":
            carried = load_file(job.shard(index - 1))["carried"] if index else None
            return drive(env.unwrapped, rng, rows, env.spec.max_episode_steps, carried)
        case "walker":
            return wander(env.unwrapped, policies.sac(weights, rng), recipe, rng, rows)
        case "replay":
            return replay(env, weights, rng, index * rows, rows)
        case "uniform":
            policy = policies.uniform(env.action_space.shape[0], rng)
        case "clone":
            assert job.moments
            mean, std = np.array(job.moments.mean), np.array(job.moments.std)
            policy = policies.clone(weights, mean, std, recipe.noise, rng)
        case "dapg":
            policy = policies.dapg(weights, rng)
    arrays = play(env, policy, int(rng.integers(2**32)), rows=rows, episodes=episodes)
    if recipe.behaviour == "dapg":
        del arrays["next_observations"]  # D4RL's Adroit files have none
    return arrays


def serve() -> None:
    """Read a job and then indices, a line each, and answer each index when its shard is stored.

    The input ends when the parent does, however it ends, so no worker is left behind.
    """
    answers = os.dup(1)
    os.dup2(2, 1)  # whatever a simulator prints is no answer
    job = Job.model_validate_json(sys.stdin.readline())
    for line in sys.stdin:
        try:
            make_shard(job, int(line))
        except (OffbenchError, OSError) as error:
            sys.exit(str(error))
        os.write(answers, b"\n")


if __name__ == "__main__":
    serve()
