"""Taking a fitted model from another run, so that it need not be fitted again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from offbench.code.algorithm_files import Algorithm
from offbench.evaluation.policy import POLICY_FILE, Policy, load_policy
from offbench.protocol.record import RESULT_FILE, read_record
from offbench.support.errors import OffbenchError
from offbench.support.files import sha256


@dataclass(frozen=True)
class Reuse:
    run: Path
    parent: Policy
    parent_hash: str

    @classmethod
    def of(cls, run: Path, algorithm: Algorithm, dataset_hash: str) -> Reuse:
        if not algorithm.agent_class.reusable:
            raise OffbenchError(f"{algorithm.name} fits no model that --reuse could take.")
        if not (run / RESULT_FILE).is_file():
            raise OffbenchError(f"{run} is not the folder of a run that has ended.")
        record = read_record(run / RESULT_FILE)
        if record.status != "finished":
            raise OffbenchError(f"{run} did not reach its end, so its model may not be fitted.")
        if record.dataset.hash != dataset_hash:
            raise OffbenchError(f"{run} was trained on other data: {record.dataset.id}.")
        return cls(run, load_policy(run), sha256(run / POLICY_FILE))

    def apply(self, policy: Policy) -> None:
        names = policy.agent.reusable
        ours, theirs = (_under(each.weights(), names) for each in (policy, self.parent))
        if not theirs:
            raise OffbenchError(f"{self.run} has no {' or '.join(names)} to reuse.")
        if _shapes(ours) != _shapes(theirs):
            raise OffbenchError(f"The model of {self.run} has other sizes. Give its settings too.")
        units = zip(policy.units.buffers(), self.parent.units.buffers(), strict=False)
        if not all(torch.equal(*pair) for pair in units):
            raise OffbenchError(f"{self.run} scaled its observations or rewards differently.")
        policy.load_state_dict(theirs, strict=False)


def settings_when_reusing(algorithm: Algorithm) -> dict[str, Any]:
    return {k: v for changes in algorithm.agent_class.reusable.values() for k, v in changes.items()}


def _under(weights: dict[str, Tensor], modules: Mapping[str, Any]) -> dict[str, Tensor]:
    prefixes = tuple(f"agent.{name}." for name in modules)
    return {name: value for name, value in weights.items() if name.startswith(prefixes)}


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}
