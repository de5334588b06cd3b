"""Scoring a policy that was trained anywhere, and keeping the result as a record."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from offbench.catalog.load import load_dataset
from offbench.catalog.origins import known_origin
from offbench.contract.spaces import ObservationSpace
from offbench.deploy.onnx_policy import OnnxPolicy
from offbench.envs.build import make_env
from offbench.envs.choice import Choice
from offbench.envs.description import Environment, domain_of
from offbench.envs.matching import choose_environment
from offbench.evaluation import rollout
from offbench.evaluation.function_player import FunctionPlayer
from offbench.evaluation.policy import Policy, load_policy
from offbench.evaluation.rescore import fitted_to
from offbench.protocol.record import RESULT_FILE, Record, RewardRecipe, rung_file
from offbench.protocol.results import keep_suite
from offbench.protocol.scores import Evaluation
from offbench.protocol.stamps import AlgorithmStamp, DatasetStamp
from offbench.protocol.suite import Suite, SuiteDataset, load_suite
from offbench.run import folder, provenance
from offbench.run.options import Options
from offbench.run.task import default_episodes, load_task
from offbench.support import devices, randomness
from offbench.support.errors import OffbenchError
from offbench.support.files import write_text
from offbench.support.schema import Model


class Claim(Model):
    """What its author says of a policy. Nothing here can be checked."""

    name: str
    updates: int


def evaluate(
    policy: Any,
    dataset: Any = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    batched: bool = False,
    suite: str | None = None,
    save_as: str | None = None,
    updates: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    env: Any = None,
    env_kwargs: Any = None,
    reference_returns: Any = None,
    allow_entry_points: bool = False,
) -> Evaluation:
    """Score a function, an ONNX file or a run, on the episodes that `offbench.train` would play.

    A function takes a raw observation, or a batch of them if it is `batched`, and returns an action
    in the environment's units. Its `reset()`, if it has one, is called before an episode.
    `save_as` names a record of the result, which tables show as trained elsewhere.
    """
    options = Options.split({"episodes": episodes, "seed": seed})[0]
    choice, episodes = Choice.of(env, env_kwargs, reference_returns), options.episodes
    protocol = load_suite(suite) if suite else None
    if suite and protocol:
        listed = _in_suite(protocol, dataset, episodes, choice)
        beside = Path(suite).parent / listed.id
        dataset, episodes = beside if beside.exists() else listed.id, listed.episodes
        dataset = load_dataset(dataset, **listed.reading) if listed.reading else dataset
        choice = Choice.of(listed.env, listed.env_kwargs, listed.reference_returns)
    policy = _loaded(policy)
    if save_as is not None:
        if dataset is None or type(updates) is not int or updates < 1 or not save_as:
            raise OffbenchError(
                "A record needs a name, a dataset, and the updates that were taken."
            )
        task = load_task(dataset, {}, choice, allow_entry_points)
        data, own = task.stamp, task.environment
        root = Path(out or Path("runs", protocol.name if protocol else "")).expanduser()
        path = _place(root, Claim(name=save_as, updates=updates), data, seed, protocol, overwrite)
    else:
        own = choose_environment(_environment_of(dataset, policy), choice)
    if own is None:
        raise OffbenchError("There is no environment to score in. Name a dataset, or give --env.")
    origin = known_origin(dataset) if isinstance(dataset, str) else None
    count = episodes or default_episodes(origin.domain if origin else domain_of(own.id))
    seeds, began = rollout.episode_seeds(seed, rollout.Stream.FINAL, count, own), time.monotonic()
    evaluation = _play(policy, own, seeds, batched, allow_entry_points)
    if save_as and updates:
        claim, seconds = Claim(name=save_as, updates=updates), time.monotonic() - began
        record = _record(claim, data, own, seed, protocol, evaluation, seconds)
        if protocol:
            keep_suite(protocol, root)
        write_text(path, record.to_json(indent=2) + "\n")
    return evaluation


def _in_suite(suite: Suite, dataset: Any, episodes: int | None, choice: Choice) -> SuiteDataset:
    if suite.cells:
        raise OffbenchError(f"The cells of {suite.name} are for its own entries.")
    (listed,) = (each for each in suite.datasets if [each.id] == suite.dataset_ids([str(dataset)]))
    if episodes not in (None, listed.episodes) or choice != Choice():
        raise OffbenchError(f"{suite.name} fixes the environment, and {listed.episodes} episodes.")
    return listed


def _loaded(policy: Any) -> Any:
    if isinstance(policy, str | os.PathLike):
        path = Path(policy).expanduser()
        return OnnxPolicy(path) if path.suffix.lower() == ".onnx" else load_policy(path)
    if not callable(policy):
        raise OffbenchError(f"A policy is a function, a run or an ONNX file, and not {policy!r}.")
    return policy


def _environment_of(dataset: Any, policy: Any) -> Environment | None:
    """The data of a listed dataset is not needed."""
    if dataset is None:
        holder = policy.header if isinstance(policy, Policy) else policy
        return holder.environment if isinstance(policy, Policy | OnnxPolicy) else None
    origin = known_origin(dataset) if isinstance(dataset, str) else None
    return (origin or load_dataset(dataset).origin).environment


def _play(
    policy: Any, environment: Environment, seeds: list[int], batched: bool, entry_points: bool
) -> Evaluation:
    if isinstance(policy, Policy):
        with devices.threads(1):
            environment = fitted_to(policy, environment, entry_points)
            return rollout.evaluate(policy, environment, seeds, entry_points)
    with make_env(environment, entry_points) as env:
        if not (env.spec and env.spec.max_episode_steps):
            raise OffbenchError(
                f"{environment.id} has no time limit. Give --env-kwargs max_episode_steps=N."
            )
        if isinstance(policy, OnnxPolicy):
            policy.observe(ObservationSpace.of_gym(env.observation_space, images=True))
            batched = False
    player, at_once = FunctionPlayer(policy, batched), rollout.LARGEST_BATCH if batched else 1
    with randomness.seeded(seeds[0], devices.CPU):
        return rollout.score(player, environment, seeds, entry_points, at_once)


def _place(
    root: Path, claim: Claim, data: DatasetStamp, seed: int, suite: Suite | None, overwrite: bool
) -> Path:
    home = folder.default_folder(root, claim.name, data.id, seed)
    if (home / folder.IDENTITY_FILE).exists():
        raise OffbenchError(f"{home} holds a run of offbench. Save this under another name.")
    one_result = suite and not suite.rungs
    path = home / (RESULT_FILE if one_result else rung_file(claim.updates))
    if path.exists() and not overwrite:
        raise OffbenchError(f"{path} exists. Save under another name, or with --overwrite.")
    return path


def _record(
    claim: Claim,
    data: DatasetStamp,
    environment: Environment,
    seed: int,
    suite: Suite | None,
    evaluation: Evaluation,
    seconds: float,
) -> Record:
    return Record(
        status="stopped" if suite and suite.rungs else "finished",  # so that it stands at one rung
        trained_elsewhere=True,
        entry=claim.name,
        seed=seed,
        suite=suite.stamp if suite else None,
        algorithm=AlgorithmStamp(name=claim.name, source_hash="", built_in=False, helpers={}),
        commit=provenance.commit(),
        preset="",
        settings={},
        config={},
        reward_recipe=RewardRecipe(scale=1, shift=0),
        dataset=data,
        environment=environment,
        planned_updates=claim.updates,
        updates=claim.updates,
        flops=0,
        flops_per_action=0,
        mode="eager",
        evaluation=evaluation,
        curve=(),
        seconds=round(seconds, 2),
        device=provenance.device_name(devices.CPU),
        threads=1,
        versions=provenance.versions(),
        command="",
    )
