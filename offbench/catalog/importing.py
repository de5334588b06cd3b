"""`offbench data import`: any source, saved as a Minari dataset."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offbench.catalog.load import load_dataset
from offbench.catalog.minari.writer import choose_id, destination, write_minari
from offbench.data.dataset import Dataset
from offbench.support.words import count_of


@dataclass(frozen=True)
class Imported:
    dataset: Dataset
    folder: Path
    account: list[str]


def import_source(
    source: str, reading: dict[str, Any], name: str | None, out: Path | None
) -> Imported:
    name = name or choose_id("logs", source)
    destination(name, out)
    dataset = load_dataset(source, **reading)
    kept = f"{dataset.origin.id} has {dataset.steps:,} steps, and all were kept."
    account = list(dataset.origin.account or [kept])
    if padded := int((~dataset.has_final).sum()):
        account.append(
            f"The final observation is missing in {count_of(padded, 'episode')}. Minari needs one, "
            "so the last was repeated; offbench knows not to learn from it."
        )
    folder = write_minari(dataset, name, out, f"Imported by offbench from {dataset.origin.id}.")
    return Imported(dataset.with_origin(id=name), folder, account)
