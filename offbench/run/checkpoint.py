"""The checkpoint: everything that the next update depends on, in a file that holds no code."""

from __future__ import annotations

import io
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from offbench.evaluation.policy import Policy
from offbench.protocol import migrations
from offbench.run import state
from offbench.support import randomness
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic
from offbench.support.schema import migrate

CHECKPOINT_FILE = "checkpoint.pt"
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, pickle.PickleError)


@dataclass
class History:
    """How far a run has come."""

    step: int = 0
    flops: int = 0
    seconds: float = 0.0
    rows: list[dict[str, float]] = field(default_factory=list)  # of metrics.csv
    curve: list[dict[str, Any]] = field(default_factory=list)
    # Since the last row: metric names -> (their sums, the number of updates).
    sums: dict[tuple[str, ...], tuple[torch.Tensor, int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    episodes: list[dict[str, Any]] = field(default_factory=list)  # those played online


def save(path: Path, policy: Policy, history: History) -> None:
    contents = {
        "format_version": len(migrations.CHECKPOINT) + 1,
        "agent": state.capture(policy.agent),
        "random": randomness.get_state(policy.device),
        "history": vars(history),
    }
    write_tensors(path, contents)


def load(path: Path, policy: Policy) -> History:
    """Onto the policy's device, whichever device wrote it."""
    contents = read(path)
    try:
        state.restore(policy.agent, contents["agent"])
        history = History(**contents["history"])
        randomness.set_state(contents["random"], policy.device)
    except (RuntimeError, ValueError, LookupError) as error:
        raise _cannot_resume(path, "it does not fit the agent", error) from error
    history.sums = {k: (sums.to(policy.device), n) for k, (sums, n) in history.sums.items()}
    return history


def read(path: Path) -> dict[str, Any]:
    return migrate(read_tensors(path), migrations.CHECKPOINT, path)


def write_tensors(path: Path, contents: dict[str, Any]) -> None:
    saved = io.BytesIO()  # torch would report a full disk as a failed assertion
    torch.save(contents, saved)
    with atomic(path) as scratch:
        scratch.write_bytes(saved.getbuffer())


def read_tensors(path: Path) -> dict[str, Any]:
    try:
        # The file is a zip archive. torch writes its checksums, and never looks at them.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"{member} fails its checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise OffbenchError(f"Cannot read {path}: permission denied.") from error
    except _DAMAGE as error:
        raise _cannot_resume(path, "it is damaged", error) from error


def _cannot_resume(path: Path, why: str, error: Exception) -> OffbenchError:
    cause = str(error).partition("\n")[0][:300].rstrip(".")
    return OffbenchError(
        f"Cannot resume from {path}: {why} ({cause}). Remove that file to train from the start."
    )
