"""From the data as it was loaded to the data that is trained on, with each step recorded."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from offbench.catalog.load import load_dataset
from offbench.code.algorithm_files import Algorithm
from offbench.data.dataset import Dataset
from offbench.data.info import describe
from offbench.logs.comparisons import Comparisons, read_comparisons
from offbench.protocol.stamps import DataTools, Preferences
from offbench.run.options import Options
from offbench.run.task import Task, stamp_of
from offbench.support import devices, randomness
from offbench.support.errors import OffbenchError
from offbench.support.files import sha256
from offbench.support.words import count_of
from offbench.transforms.demonstrations import with_demonstrations
from offbench.transforms.episode_labels import label_rewards, labels_of
from offbench.transforms.inverse import infer_actions
from offbench.transforms.preferences import preference_rewards, scripted_comparisons
from offbench.transforms.transport import transport_rewards
from offbench.transforms.weights import episode_weights

log = logging.getLogger(__name__)


def apply_data_tools(
    task: Task, options: Options, algorithm: Algorithm, encoding: str | None = None
) -> Task:
    """`encoding` is for a file of preferences."""
    dataset, held_out, good, stamp, preferences, flops = task.dataset, None, None, None, None, 0
    agent_class = algorithm.agent_class
    _require_parts(dataset, options, algorithm)
    if options.demonstrations is not None:
        good = load_dataset(options.demonstrations)
        stamp = stamp_of(good)
    if good and not agent_class.takes_demonstrations:
        dataset = replace(dataset, rewards=transport_rewards(dataset, good), has_rewards=True)
    if options.infer_actions:
        with devices.threads(1), randomness.seeded(options.seed, devices.CPU):
            dataset, flops = infer_actions(dataset)
    if options.preferences is not None:
        comparisons, preferences = _comparisons(dataset, options, encoding)
        with devices.threads(1), randomness.seeded(options.seed, devices.CPU):
            rewards, spent = preference_rewards(dataset, comparisons)
        dataset, flops = replace(dataset, rewards=rewards, has_rewards=True), flops + spent
    if options.episode_labels:
        labels = labels_of(dataset, options.episode_labels)
        with devices.threads(1), randomness.seeded(options.seed, devices.CPU):
            rewards, spent = label_rewards(dataset, labels)
        dataset, flops = replace(dataset, rewards=rewards, has_rewards=True), flops + spent
        dataset = dataset.in_least_precision()
    if dataset.without_actions is not None:
        log.warning("Only the episodes that have actions are cloned.")
        dataset = dataset.select(~dataset.without_actions)
    if options.holdout:
        dataset, held_out = _split(dataset, options.holdout, options.seed)
    if options.episode_weights:
        weights = episode_weights(dataset, options.episode_weights, options.weight_temperature)
        dataset = replace(dataset, episode_weights=weights)
    if good and agent_class.takes_demonstrations:
        dataset = with_demonstrations(dataset, good)
    if dataset is task.dataset:
        return task
    tools = DataTools(
        holdout=options.holdout,
        episode_weights=options.episode_weights,
        weight_temperature=options.weight_temperature if options.episode_weights else None,
        demonstrations=stamp,
        infer_actions=options.infer_actions,
        preferences=preferences,
        episode_labels=options.episode_labels,
    )
    used = tools if tools != DataTools() else None
    info = describe(dataset)
    return replace(
        task, dataset=dataset, info=info, held_out=held_out, tools=used, tool_flops=flops
    )


def _comparisons(
    dataset: Dataset, options: Options, encoding: str | None
) -> tuple[Comparisons, Preferences]:
    source = str(options.preferences)
    if scripted := re.fullmatch(r"scripted:([1-9]\d{0,5})", source):
        comparisons = scripted_comparisons(dataset, int(scripted[1]), options.seed)
        return comparisons, Preferences(source=source)
    path = Path(source).expanduser()
    comparisons = read_comparisons(path, dataset, encoding)
    return comparisons, Preferences(source=path.name, hash=sha256(path))


def _require_parts(dataset: Dataset, options: Options, algorithm: Algorithm) -> None:
    name, imitates = dataset.origin.id, algorithm.agent_class.imitates
    sources = options.demonstrations, options.preferences, options.episode_labels
    made = [given for given in sources if given is not None]
    if len(made) > 1:
        raise OffbenchError(
            "Give only one of --demonstrations, --preferences and --episode-labels."
        )
    for extra in algorithm.agent_class.needs_extras:
        dataset.extra(extra)
    rewarded = dataset.has_rewards or made
    if not rewarded and (options.episode_weights or not imitates):
        raise OffbenchError(
            f"{name} has no rewards, which {'--episode-weights' if imitates else algorithm.name} "
            "needs. Name their column with `offbench data import --reward`, or make some from a "
            "few good episodes with --demonstrations SOURCE, or with --preferences FILE or "
            "--episode-labels COLUMN."
        )
    if dataset.without_actions is None and options.infer_actions:
        raise OffbenchError(f"Every episode of {name} has actions, so there are none to infer.")
    if (
        dataset.without_actions is not None
        and not options.infer_actions
        and (options.preferences or options.episode_labels or not imitates)
    ):
        raise OffbenchError(
            f"{name} has {count_of(int(dataset.without_actions.sum()), 'episode')} with no "
            f"actions, which {algorithm.name} needs. Fill them in with --infer-actions."
        )


def _split(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """By whole episodes: a step's neighbours would give it away."""
    count = max(1, round(share * dataset.episodes))
    if count >= dataset.episodes:
        raise OffbenchError(
            f"--holdout {share} leaves none of {count_of(dataset.episodes, 'episode')} to train on."
        )
    held = np.random.default_rng([seed, *b"holdout"]).permutation(dataset.episodes) < count
    return dataset.select(~held), dataset.select(held)
