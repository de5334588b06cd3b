"""The run that a refiner starts from: another entry's, on the same dataset and seed."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from offbench.agent import Agent, RefinerConfig
from offbench.code.algorithm_files import Algorithm, find_algorithm
from offbench.contract import settings
from offbench.evaluation.policy import POLICY_FILE
from offbench.protocol.record import RESULT_FILE, Record, read_record, rung_file
from offbench.protocol.stamps import BaseRun
from offbench.protocol.suite import Entry, Suite, find_entry, find_suite_entry
from offbench.run.options import Options
from offbench.support.errors import OffbenchError
from offbench.support.files import sha256


def takes_updates(agent_class: type[Agent]) -> bool:
    return agent_class.update is not Agent.update


def is_refiner(agent_class: type[Agent]) -> bool:
    return issubclass(settings.config_class(agent_class), RefinerConfig)


def base_entry(name: str, refiner: Algorithm, suite: Suite | None) -> Entry:
    if not name:
        raise OffbenchError(f"Name the base of {refiner.name}: in its config, or with --base.")
    beside = refiner.path.parent if refiner.path else Path()
    entry = find_suite_entry(name, suite, beside) if suite else find_entry(name, beside)
    base = find_algorithm(entry.algorithm).agent_class
    if is_refiner(base):
        raise OffbenchError(f"{entry.name} has a base itself, so it cannot be one.")
    if base.takes_goals != refiner.agent_class.takes_goals:
        raise OffbenchError(f"Of {refiner.name} and its base {entry.name}, only one takes goals.")
    return entry


def options_for_base(options: Options, refiner: Algorithm) -> Options:
    """A refiner that takes no updates has the length of its base, so it passes that on."""
    if takes_updates(refiner.agent_class):
        options = options.replace(steps=None, stop_at=None, extend=False)
    return options.replace(reuse=None, overwrite=options.overwrite and options.out is not None)


class Trained(NamedTuple):
    record: Record
    policy: Path

    def stamp(self) -> BaseRun:
        names = BaseRun.model_fields.keys() - {"policy_hash"}
        facts = {name: getattr(self.record, name) for name in names}
        return BaseRun(**facts, policy_hash=sha256(self.policy))


def trained(folder: Path, step: int) -> Trained:
    """The run as it was at that step, though it may have gone on since."""
    latest = read_record(path) if (path := folder / RESULT_FILE).exists() else None
    if latest and latest.updates == step and latest.status != "diverged":
        return Trained(latest, folder / POLICY_FILE)
    for name in (rung_file(step), f"result-{step}.json"):
        if (folder / name).exists():
            policy = (folder / POLICY_FILE).with_stem(f"policy-{step}")
            return Trained(read_record(folder / name), policy)
    diverged = latest and latest.status == "diverged"
    what = "diverged" if diverged else f"kept no policy of update {step:,}"
    raise OffbenchError(f"{folder} {what}.")
