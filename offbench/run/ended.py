"""Looking after the files of a run that has ended."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from offbench.evaluation.policy import POLICY_FILE
from offbench.protocol.record import RESULT_FILE, Record, rung_file
from offbench.run import checkpoint
from offbench.run.checkpoint import CHECKPOINT_FILE
from offbench.run.spec import Spec
from offbench.support import randomness
from offbench.support.devices import CPU
from offbench.support.errors import OffbenchError

log = logging.getLogger(__name__)


def set_aside(spec: Spec, folder: Path, earlier: Record) -> None:
    """A run that goes on keeps its earlier policy and record, named by their updates."""
    for path in (folder / POLICY_FILE, folder / RESULT_FILE):
        name = path.with_stem(f"{path.stem}-{earlier.updates}").name
        if path.name == RESULT_FILE and spec.suite and earlier.updates in spec.suite.rungs:
            name = rung_file(earlier.updates)  # which tables still read
        if path.exists():
            path.replace(path.with_name(name))


def mend_policy(spec: Spec, folder: Path, record: Record) -> None:
    """The final checkpoint holds the same weights, and has checksums, which a policy file lacks."""
    if record.status == "diverged" or not (folder / RESULT_FILE).exists():  # or it has gone on
        return
    path, final = folder / POLICY_FILE, _final_weights(folder, record)
    with suppress(OSError, SafetensorError):
        saved = load_file(path)
        if all(_alike(saved[name], final[name]) for name in saved.keys() & final.keys()):
            return
    if not final:
        raise OffbenchError(
            f"{path} is missing or damaged, and there is no whole final checkpoint to make it "
            "from. Remove the folder to train again."
        )
    with randomness.seeded(spec.seed, CPU):
        policy = spec.build()
        if spec.parent:
            policy.units.load_state_dict(spec.parent.units.state_dict())
        checkpoint.load(folder / CHECKPOINT_FILE, policy)
    policy.save(path)
    log.warning("%s was missing or damaged, and has been made again from the checkpoint.", path)


def _final_weights(run: Path, record: Record) -> dict[str, torch.Tensor]:
    with suppress(OffbenchError):
        contents = checkpoint.read(run / CHECKPOINT_FILE)
        if contents["history"]["step"] == record.updates:
            return {f"agent.{name}": value for name, value in contents["agent"]["tensors"].items()}
    return {}


def _alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """A buffer may hold NaN for a value that is not set."""
    return first.shape == second.shape and torch.equal(first.nan_to_num(), second.nan_to_num())
