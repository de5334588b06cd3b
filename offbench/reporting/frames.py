"""Results as a DataFrame."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offbench.protocol.record import Record
from offbench.protocol.results import baselines, find_records
from offbench.reporting.curves import points

if TYPE_CHECKING:
    import pandas as pd

_UNKNOWN_ELSEWHERE = "preset", "flops", "flops_per_action", "seconds", "mode"


def load_results(path: str | os.PathLike[str] | None = None, curves: bool = False) -> pd.DataFrame:
    """One row for each run in a folder or a file; by default, for each shipped baseline.

    `score` is recomputed from the returns, and is 0 for a diverged run. Each field of a config is
    a column, such as `config.batch_size`. `curve` holds a (step, mean return, score) for each
    progress check and for the final evaluation. With `curves`, each of those is a row instead.
    """
    import pandas as pd

    records = baselines() if path is None else find_records(Path(path).expanduser())
    runs = [_flat(each) for record in records for each in record.apart()]
    return pd.DataFrame([point for run in runs for point in _points(run)] if curves else runs)


def _points(run: dict[str, Any]) -> Iterator[dict[str, Any]]:
    whose = {name: value for name, value in run.items() if name not in ("returns", "curve")}
    for count, (step, mean_return, score) in enumerate(run["curve"], start=1):
        final = bool(run["returns"]) and count == len(run["curve"])
        yield whose | {"step": step, "mean_return": mean_return, "score": score, "final": final}


def _flat(record: Record) -> dict[str, Any]:
    returns = record.evaluation.returns if record.evaluation else ()
    plain = "status preset updates flops flops_per_action seconds seconds_per_action mode commit"
    return {
        "suite": record.suite and record.suite.name,
        "entry": record.entry,
        "dataset": record.dataset.id,
        **({"reward": record.reward_name} if record.reward_name else {}),
        "seed": record.seed,
        "score": record.result if record.scored else None,
        "mean_return": sum(returns) / len(returns) if returns else None,
        "returns": returns,
        "curve": tuple((point.step, point.mean_return, point.score) for point in points(record)),
        **{name: getattr(record, name) for name in plain.split()},
        **dict.fromkeys(_UNKNOWN_ELSEWHERE if record.trained_elsewhere else ()),
        "trained_elsewhere": record.trained_elsewhere,
        "base": record.base and record.base.entry,
        "tuning_runs": record.tuning and record.tuning.runs,
        "tuning_episodes": record.tuning and record.tuning.episodes,
        "algorithm": record.algorithm.name,
        "source_hash": record.algorithm.source_hash,
        "dataset_hash": record.dataset.hash,
        "environment": record.environment and record.environment.id,
        **{f"config.{name}": value for name, value in record.config.items()},
    }
