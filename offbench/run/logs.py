"""Where a run's metrics go: metrics.csv, and TensorBoard or Weights & Biases if asked."""

from __future__ import annotations

import csv
import hashlib
import importlib.util
import io
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from offbench.contract import settings
from offbench.run.folder import IDENTITY_FILE
from offbench.run.options import Options
from offbench.run.spec import Spec
from offbench.support import randomness
from offbench.support.errors import OffbenchError
from offbench.support.files import write_text

METRICS_FILE = "metrics.csv"

Row = dict[str, Any]  # numbers, "step" among them, and arrays for histograms
Logger = Callable[[Row], None]

log = logging.getLogger(__name__)


def write_metrics(folder: Path, rows: list[dict[str, float]]) -> None:
    """Written whole, so that a resumed run neither repeats a row nor lacks a late column."""
    text = io.StringIO()
    columns = dict.fromkeys(["step", *(name for row in rows for name in row)])
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(folder / METRICS_FILE, text.getvalue())


def require_packages(options: Options) -> None:
    for package in ("wandb", "tensorboard"):
        if getattr(options, package) and importlib.util.find_spec(package) is None:
            raise OffbenchError(f"--{package} needs the {package} package: pip install {package}.")


def open_loggers(spec: Spec, folder: Path, step: int, stack: ExitStack) -> list[Logger]:
    loggers = []
    with randomness.seeded(0, spec.device):  # in case they draw from a global stream
        if spec.options.wandb:
            loggers.append(stack.enter_context(wandb_run(spec, folder)))
        if spec.options.tensorboard:
            loggers.append(stack.enter_context(tensorboard_run(folder, step)))
    tensors = {name for update in spec.cost.updates.values() for name in update.tensors}
    if tensors and not loggers:
        log.info(
            "metrics.csv has only the mean of %s. --tensorboard or --wandb adds a histogram.",
            " and ".join(sorted(tensors)),
        )
    return loggers


@contextmanager
def tensorboard_run(folder: Path, step: int) -> Iterator[Logger]:
    """What an interrupted run had logged beyond `step`, where it resumes, is dropped."""
    from torch.utils.tensorboard import SummaryWriter

    def write(row: Row) -> None:
        for name, value in row.items():
            if name != "step":
                add = writer.add_histogram if np.ndim(value) else writer.add_scalar
                add(name, value, row["step"])

    with SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1, flush_secs=10) as writer:
        yield write


@contextmanager
def wandb_run(spec: Spec, folder: Path) -> Iterator[Logger]:
    import wandb

    group = f"{spec.entry} {spec.dataset.id}"
    name = f"{group} seed {spec.seed}"
    config = {"entry": spec.entry, "dataset": spec.dataset.id, "seed": spec.seed}
    config |= settings.as_dict(spec.config)
    started = (folder / IDENTITY_FILE).stat().st_mtime_ns  # tells this run from earlier ones here
    run_id = hashlib.sha256(f"{folder.resolve()} {started}".encode()).hexdigest()[:16]
    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "offbench"),
            name=name,
            group=os.environ.get("WANDB_RUN_GROUP", group),
            id=run_id,
            resume="allow",
            config=config,
            dir=os.environ.get("WANDB_DIR", folder),
        )
    except wandb.Error as error:
        raise OffbenchError(
            f"Weights & Biases did not start: {error} Run `wandb login`, or set WANDB_MODE=offline."
        ) from error
    # Our own axis, because wandb drops rows whose built-in step goes back, as after a resume.
    run.define_metric("*", step_metric="step")
    with run:
        yield lambda row: run.log(
            {k: wandb.Histogram(v) if np.ndim(v) else v for k, v in row.items()}
        )
