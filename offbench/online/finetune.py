"""Planning a run that continues a trained policy online, through the same loop and file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from offbench.catalog.load import load_dataset
from offbench.contract import settings
from offbench.data.dataset import Dataset
from offbench.evaluation.policy import POLICY_FILE, Policy, load_policy
from offbench.logs.options import READ_KEYWORDS
from offbench.online.episodes import go_online
from offbench.protocol.record import RESULT_FILE, DataTools, Online, Record, read_record
from offbench.run.options import Options
from offbench.run.resolving import make_spec
from offbench.run.spec import Spec
from offbench.support.errors import OffbenchError, unknown
from offbench.support.files import sha256

# mode -> (the logged data's share of a batch, the steps before the first update)
MODES = {"mixed": (0.5, 0), "warm-start": (0.0, 5000), "guided": (0.0, 0)}
_FIXED = (
    "steps",
    "preset",
    "holdout",
    "episode_weights",
    "demonstrations",
    "infer_actions",
    "preferences",
    "reuse",
)
_UNITS = ("standardize_observations", "reward_normalization", "reward_scale", "reward_shift")


def finetuning_spec(run: Path, keywords: dict[str, Any]) -> Spec:
    """Keywords are the flags of `offbench finetune`, and settings that change for this phase."""
    keywords = dict(keywords)
    if not (run / RESULT_FILE).is_file():
        raise OffbenchError(f"{run} is not the folder of a run that has ended.")
    record = read_record(run / RESULT_FILE)
    parent = load_policy(run, algorithm=keywords.pop("algorithm", None))
    if record.base:
        raise OffbenchError(f"{record.entry} refines {record.base.entry}. Fine-tune that instead.")
    online = _online(keywords, sha256(run / POLICY_FILE))
    if fixed := [name for name in (*_FIXED, *_UNITS) if name in keywords]:
        raise OffbenchError(f"{settings.flag(fixed[0])} cannot change when a run is fine-tuned.")
    if "out" not in keywords or Path(str(keywords["out"])).resolve() == run.resolve():
        raise OffbenchError("Give --out DIR, a new folder: the offline run is left as it is.")
    tools = (record.data_tools or DataTools()).replace(parent_hash=None)
    if tools.demonstrations or tools.preferences:
        raise OffbenchError("This run learned from rewards that its environment does not give.")
    parent.rehearse(np.zeros((1, parent.agent.info.observation_size), np.float32))
    if parent.remembers:
        raise OffbenchError(
            f"{record.entry} has a memory, and only reactive policies are fine-tuned."
        )

    own = settings.setting_names(type(parent.agent))
    reading = {name: keywords.pop(name) for name in READ_KEYWORDS if name in keywords.keys() - own}
    dataset = _data_of(record, keywords.pop("dataset", None), reading)
    preset = settings.find_preset(type(parent.agent), record.preset)
    changes = {**preset.for_mode(online.mode), **Options.split(keywords, own)[1]}
    inherited = {
        "seed": record.seed,
        "preset": record.preset,
        "progress_checks": 9,
        **record.config,
    }
    settings.require_known(record.entry, record.config, own)
    steps = {"steps": online.steps - online.warmup_steps}
    spec = make_spec(
        parent.algorithm, dataset, inherited | tools.flags() | changes | keywords | steps
    )
    _require_fit(spec, parent)
    changed = {name: value for name, value in spec.settings.items() if name in changes}
    return replace(
        spec,
        entry=record.entry,
        settings=record.settings | changed,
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


def _online(keywords: dict[str, Any], parent_hash: str) -> Online:
    mode = str(keywords.pop("mode", "mixed"))
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    if isinstance(keywords.get("online_steps", True), bool):
        raise OffbenchError("Give --online-steps N, the steps to take in the environment.")
    fields = {
        "mode": mode,
        "steps": keywords.pop("online_steps"),
        "offline_share": keywords.pop("offline_share", MODES[mode][0]),
        "warmup_steps": keywords.pop("warmup_steps", MODES[mode][1]),
        "parent_hash": parent_hash,
    }
    online = Online.parse(fields, "A flag of the online phase")
    if not 0 <= online.offline_share < 1:
        raise OffbenchError("--offline-share must be at least 0, and below 1.")
    if online.warmup_steps >= online.steps:
        raise OffbenchError(
            f"The {online.warmup_steps:,} steps of warm-up leave none to learn in. Raise "
            "--online-steps, or lower --warmup-steps."
        )
    return online


def _require_fit(spec: Spec, parent: Policy) -> None:
    if spec.task.environment is None:
        raise OffbenchError("Fine-tuning needs an environment. Name one with --env.")
    ours, theirs = spec.task.info.action_space, parent.agent.info.action_space
    if ours.values != theirs.values:
        raise OffbenchError(f"The environment's actions are {ours}, and the policy's are {theirs}.")
    shapes = {name: value.shape for name, value in spec.build(1).weights().items()}
    if shapes != {name: value.shape for name, value in parent.weights().items()}:
        raise OffbenchError("Those settings change the networks, so the run's weights do not fit.")
