"""Offline and sequence-model reinforcement learning: one loader, one harness, one-file methods."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offbench.agent import Agent
    from offbench.catalog.load import load_dataset
    from offbench.catalog.origins import make_env
    from offbench.cli import main
    from offbench.data.dataset import Dataset
    from offbench.evaluation.policy import load_policy
    from offbench.reporting.frames import load_results
    from offbench.run.execute import train
    from offbench.support.errors import OffbenchError
    from offbench.sweep.elsewhere import evaluate

__all__ = [
    "Agent",
    "Dataset",
    "OffbenchError",
    "evaluate",
    "load_dataset",
    "load_policy",
    "load_results",
    "main",
    "make_env",
    "train",
]

# Imported on first use, so that commands which need no torch start at once.
_HOMES = {
    "Agent": "offbench.agent",
    "OffbenchError": "offbench.support.errors",
    "Dataset": "offbench.data.dataset",
    "evaluate": "offbench.sweep.elsewhere",
    "make_env": "offbench.catalog.origins",
    "load_dataset": "offbench.catalog.load",
    "load_policy": "offbench.evaluation.policy",
    "load_results": "offbench.reporting.frames",
    "main": "offbench.cli",
    "train": "offbench.run.execute",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offbench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
