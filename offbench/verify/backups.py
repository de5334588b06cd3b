"""How many steps an algorithm's backups span, found by watching what it draws."""

from __future__ import annotations

import torch
from torch import Tensor

from offbench.contract.batches import Rows
from offbench.data.dataset import Dataset
from offbench.data.sampler import Sampler
from offbench.data.units import Units
from offbench.run.graph.eager import draw_batch
from offbench.verify import tasks
from offbench.verify.subject import Subject
from offbench.verify.tour import Tour

LONGEST_BACKUP = 64


class _Watched(Sampler):
    """Always draws the log's first row, and notes whose rewards are read."""

    def __init__(self, dataset: Dataset, units: Units) -> None:
        super().__init__(dataset, units)
        self.rewarded: set[int] = set()

    def _draw(self, count: int, transitions: bool, top_fraction: float) -> tuple[Tensor, Tensor]:
        first = torch.zeros(count, dtype=torch.int64)
        return first, first

    def gather(self, field: str, rows: Rows) -> Tensor:
        if field == "rewards":
            self.rewarded.update(rows.index.unique().tolist())
        return super().gather(field, rows)


def backup_length(subject: Subject) -> int:
    """The consecutive rewards in one row of a batch: 1, or the length of a chunk."""
    tour = Tour.of(subject, tasks.chain(LONGEST_BACKUP))
    policy = tour.spec.build()
    data = _Watched(tour.spec.task.dataset, policy.units)
    for phase in tour.visits:
        draw_batch(policy.agent, data, phase)
    return next(step for step in range(1, LONGEST_BACKUP + 1) if step not in data.rewarded)
