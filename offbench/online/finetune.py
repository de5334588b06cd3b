"""Planning a run that continues a trained policy online, through the same loop and file."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from offbench.catalog.load import load_dataset
from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings
from offbench.data.dataset import Dataset
from offbench.data.flattening import lined_up
from offbench.data.joining import join
from offbench.data.statistics import why_unscored
from offbench.evaluation.policy import POLICY_FILE, Policy, load_policy
from offbench.logs.options import READ_KEYWORDS
from offbench.online.episodes import go_online
from offbench.protocol.record import RESULT_FILE, DataTools, Online, Record, read_record
from offbench.run.options import Options
from offbench.run.resolving import make_spec
from offbench.run.spec import Spec
from offbench.run.task import stamp_of
from offbench.support.errors import OffbenchError, unknown
from offbench.support.files import sha256

MODES: dict[str, dict[str, Any]] = {
    "mixed": {"offline_share": 0.5, "warmup_steps": 0},
    "warm-start": {"offline_share": 0.0, "warmup_steps": 5000},
    "guided": {"offline_share": 0.0, "warmup_steps": 0},
    # A mode that has new weights by default is also the name of its learner's file.
    "rlpd": {"offline_share": 0.5, "warmup_steps": 5000, "fresh": True, "updates_per_step": 20},
}
CLEARLY = 0.2  # of the spread between the log's worst return and its best
_FIXED = (
    "steps",
    "preset",
    "holdout",
    "episode_weights",
    "demonstrations",
    "infer_actions",
    "preferences",
    "episode_labels",
    "reuse",
)
_UNITS = ("standardize_observations", "reward_normalization", "reward_scale", "reward_shift")

log = logging.getLogger(__name__)


def finetuning_spec(run: Path, keywords: dict[str, Any]) -> Spec:
    """Keywords are the flags of `offbench finetune`, and settings that change for this phase."""
    keywords = dict(keywords)
    if not (run / RESULT_FILE).is_file():
        raise OffbenchError(f"{run} is not the folder of a run that has ended.")
    record = read_record(run / RESULT_FILE)
    parent = load_policy(run, algorithm=keywords.pop("algorithm", None))
    if record.base:
        raise OffbenchError(f"{record.entry} refines {record.base.entry}. Fine-tune that instead.")
    mode_is_open, given = "mode" not in keywords, keywords.pop("pool", [])
    pool = list(map(load_dataset, given if isinstance(given, list | tuple) else [given]))
    online = _online(keywords, sha256(run / POLICY_FILE), pool)
    if fixed := [name for name in _FIXED + _UNITS * (not online.fresh) if name in keywords]:
        raise OffbenchError(f"{settings.flag(fixed[0])} cannot change when a run is fine-tuned.")
    if "out" not in keywords or Path(str(keywords["out"])).resolve() == run.resolve():
        raise OffbenchError("Give --out DIR, a new folder: the offline run is left as it is.")
    tools = (record.data_tools or DataTools()).replace(parent_hash=None)
    if tools.made_rewards:
        raise OffbenchError("This run learned from rewards that its environment does not give.")
    has_learner = MODES[online.mode].get("fresh")
    learner = find_algorithm(online.mode) if has_learner else parent.algorithm
    parent.rehearse(np.zeros((1, parent.agent.info.observation_size), np.float32))
    if parent.remembers and not has_learner:
        raise OffbenchError(
            f"{record.entry} has a memory, and only reactive policies are fine-tuned."
        )

    own = settings.setting_names(learner.agent_class)
    reading = {name: keywords.pop(name) for name in READ_KEYWORDS if name in keywords.keys() - own}
    dataset = _data_of(record, keywords.pop("dataset", None), reading)
    if mode_is_open:
        _suggest_mode(record, dataset)
    preset = settings.find_preset(learner.agent_class, record.preset)
    changes = {**preset.for_mode(online.mode), **Options.split(keywords, own)[1]}
    # Such a learner's actor moves once for each step in the environment.
    config = {"actor_period": online.updates_per_step} if has_learner else record.config
    settings.require_known(record.entry, config, own)
    inherited = {"seed": record.seed, "preset": record.preset, "progress_checks": 9, **config}
    steps = {"steps": (online.steps - online.warmup_steps) * online.updates_per_step}
    pool = [lined_up(each, parent.agent.info.observation_space) for each in pool]
    data = join([dataset, *pool]).with_origin(id=dataset.origin.id) if pool else dataset
    spec = make_spec(learner, data, inherited | tools.flags() | changes | keywords | steps)
    if spec.task.environment is None:
        raise OffbenchError("Fine-tuning needs an environment. Name one with --env.")
    if not online.fresh:
        _require_fit(spec, parent)
    changed = {name: value for name, value in spec.settings.items() if name in changes}
    return replace(
        spec,
        entry=learner.name if has_learner else record.entry,
        settings=changed if has_learner else record.settings | changed,
        reading=reading,
        online=online,
        parent=parent,
        go_online=go_online,
    )


def _data_of(record: Record, source: Any, reading: dict[str, Any]) -> Dataset:
    """With the run's environment as its own, so that flags change it as they do in `train`."""
    cure = "Name the run's data with --dataset, and give the flags that it was read with."
    try:
        dataset = load_dataset(record.dataset.id if source is None else source, **reading)
    except OffbenchError as error:
        raise OffbenchError(f"{error} {cure}") from error
    if dataset.content_hash != record.dataset.hash:
        raise OffbenchError(f"{dataset.origin.id} is not this run's data. {cure}")
    return dataset.with_origin(environment=record.environment or dataset.origin.environment)


def _online(keywords: dict[str, Any], parent_hash: str, pool: list[Dataset]) -> Online:
    mode = str(keywords.pop("mode", "mixed"))
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    if isinstance(keywords.get("online_steps", True), bool):
        raise OffbenchError("Give --online-steps N, the steps to take in the environment.")
    flags = "offline_share", "warmup_steps", "updates_per_step", "fresh"
    fields = MODES[mode] | {name: keywords.pop(name) for name in flags if name in keywords}
    fields |= {"mode": mode, "steps": keywords.pop("online_steps"), "parent_hash": parent_hash}
    fields["pool"] = list(map(stamp_of, pool))
    online = Online.parse(fields, "A flag of the online phase")
    if not 0 <= online.offline_share < 1:
        raise OffbenchError("--offline-share must be at least 0, and below 1.")
    if MODES[mode].get("fresh") and not online.fresh:
        raise OffbenchError(f"--mode {mode} has networks of its own, so its weights are new.")
    if pool and not (online.fresh and online.offline_share):
        raise OffbenchError(
            "--pool needs new weights, and a share of logged data: try --mode rlpd."
        )
    if online.warmup_steps >= online.steps:
        raise OffbenchError(
            f"The {online.warmup_steps:,} steps of warm-up leave none to learn in. Raise "
            "--online-steps, or lower --warmup-steps."
        )
    return online


def _suggest_mode(record: Record, dataset: Dataset) -> None:
    """Keep whichever is clearly the better, the policy or the log (arXiv 2510.01460)."""
    if not record.evaluation or why_unscored(dataset):
        return
    own, logged = record.evaluation.mean_return, float(dataset.returns.mean())
    margin = CLEARLY * max(float(np.ptp(dataset.returns)), abs(logged) / 2)
    advice = "Neither is clearly better, so the default, --mode mixed, suits."
    if abs(own - logged) > margin:
        advice = f"So --mode {'warm-start' if own > logged else 'rlpd'} may do better than mixed."
    log.info("The policy returns %.4g, and the log %.4g. %s", own, logged, advice)


def _require_fit(spec: Spec, parent: Policy) -> None:
    ours, theirs = spec.task.info.action_space, parent.agent.info.action_space
    if ours.values != theirs.values:
        raise OffbenchError(f"The environment's actions are {ours}, and the policy's are {theirs}.")
    shapes = {name: value.shape for name, value in spec.build(1).weights().items()}
    if shapes != {name: value.shape for name, value in parent.weights().items()}:
        raise OffbenchError("Those settings change the networks, so the run's weights do not fit.")
