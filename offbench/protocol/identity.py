"""A run folder's `run.json`."""

from __future__ import annotations

from typing import Any

from offbench.envs.description import Environment
from offbench.protocol import key, migrations
from offbench.protocol.key import ANY, Key
from offbench.protocol.stamps import AlgorithmStamp, DataTools, Mode, Online, Precision, SuiteStamp
from offbench.support.schema import Model


class Identity(Model):
    """All that decides a run's outcome."""

    migrations = migrations.RUN

    format_version: int = 4
    algorithm: AlgorithmStamp
    config: dict[str, Any]
    chosen: tuple[str, ...]  # the settings that the user gave
    dataset_hash: str
    extras_hash: str | None = None
    recipe: str | None = None  # of a remade dataset
    environment: Environment | None
    suite: SuiteStamp | None
    seed: int
    steps: int
    episodes: int
    progress: tuple[int, int] | None = None  # checks, and episodes in each
    device: str
    precision: Precision = "fp32"
    compile: bool | None = None  # as it was asked for
    threads: int
    data_tools: DataTools | None = None
    adaptations: tuple[str, ...] = ()  # to the units of a user's log
    online: Online | None = None
    base: Identity | None = None  # of the run that it refines
    # No part of the key: a run keeps these from its start, or gathers them as it goes.
    mode: Mode | None = None  # until it has been chosen for this device
    earlier_source_hashes: tuple[str, ...] = ()
    earlier_devices: tuple[str, ...] = ()
    extended_from: tuple[int, ...] = ()

    @property
    def key(self) -> Key:
        graph = self.mode != "eager" if self.mode else ANY
        noted_extras = self.algorithm.helpers is not None
        facts = {
            **key.of_code(self.algorithm),
            **key.of_benchmark(self.dataset_hash, self.environment),
            "the hash of its extras": (self.extras_hash or "")[:12] if noted_extras else ANY,
            "the suite": self.suite and f"{self.suite.name} {self.suite.hash[:12]}",
            **{name: getattr(self, name) for name in ("seed", "steps", "episodes", "threads")},
            "progress checks and episodes": self.progress or ANY,
            "what is done about units": ", ".join(self.adaptations) or "nothing",
            "device": self.device,
            "precision": self.precision,
            "compile": graph if self.compile is None else self.compile,
            **key.of_tools(self.data_tools, self.online, parents=True),
            **key.of_settings(self.config),
        }
        base = self.base.key if self.base else {}
        return facts | key.in_base({k: v for k, v in base.items() if k not in HOW_IT_RAN})


HOW_IT_RAN = "device", "precision", "compile"
