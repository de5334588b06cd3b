"""What a run is. A spec is made once, by `resolving`, and passed down."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import torch

from offbench.agent import Agent, BaseConfig
from offbench.code.algorithm_files import Algorithm
from offbench.contract import settings
from offbench.data.sampler import Sampler
from offbench.evaluation.known_code import stamp_of
from offbench.evaluation.policy import Header, Policy, load_policy, make_agent
from offbench.protocol.identity import Identity
from offbench.protocol.record import OnlineOutcome
from offbench.protocol.stamps import DatasetStamp, Online, Precision, Tuning
from offbench.protocol.suite import Suite
from offbench.run import folder
from offbench.run.base import takes_updates
from offbench.run.checkpoint import History
from offbench.run.graph.arithmetic import usable_precision
from offbench.run.options import Options
from offbench.run.prepared import Preparer
from offbench.run.reuse import Reuse
from offbench.run.task import Task
from offbench.support.devices import find_device, threads
from offbench.support.errors import OffbenchError

if TYPE_CHECKING:
    from offbench.run.cost import Cost


class GrowingData(Protocol):
    """`Data` that gains episodes while the run goes on."""

    def keep_up(self, history: History) -> None: ...

    def keep_episodes(self, folder: Path) -> None: ...

    def outcome(self, history: History) -> OnlineOutcome: ...


@dataclass(frozen=True, eq=False)
class Spec:
    """What needs an agent or a device is worked out when it is first asked for."""

    entry: str
    algorithm: Algorithm
    config: BaseConfig
    task: Task
    dataset: DatasetStamp
    options: Options
    home: Path  # its folder, unless another run is there
    named: bool  # whether the user chose that, so that no folder beside it will do
    episodes: int
    length: int | None  # None where a budget sets it
    suite: Suite | None = None
    tuning: Tuning | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # what was changed from the preset
    data_settings: dict[str, Any] = field(default_factory=dict)  # what the preset changed itself
    reading: dict[str, Any] = field(default_factory=dict)  # what the user said of the data's file
    reuse: Reuse | None = None
    base: Spec | None = None  # of the run that a refiner starts from
    trained_base: Path | None = None  # its policy. Until then an untrained one counts the FLOPs
    online: Online | None = None
    parent: Policy | None = None  # the policy that an online run begins from
    # Gives the new policy its parent's weights, and wraps the logged data.
    go_online: Callable[[Spec, Policy], GrowingData] | None = None
    in_cohort: bool = False

    @property
    def seed(self) -> int:
        return self.options.seed

    @property
    def takes_updates(self) -> bool:
        return takes_updates(self.algorithm.agent_class)

    @cached_property
    def device(self) -> torch.device:
        return find_device(self.options.device)

    @cached_property
    def precision(self) -> Precision:
        return usable_precision(self.options.precision, self.device)

    @cached_property
    def cost(self) -> Cost:
        from offbench.run.cost import cost_of

        with threads(self.options.threads):
            return cost_of(self)

    @property
    def steps(self) -> int:
        return self.length or self.cost.steps

    @property
    def last_step(self) -> int:
        stop = self.options.stop_at or self.steps
        if stop > self.steps and not self.suite:  # a suite's methods differ in length
            raise OffbenchError(
                f"--stop-at is beyond the run's {self.steps:,} updates. Raise --steps."
            )
        return min(stop, self.steps)

    @cached_property
    def preparer(self) -> Preparer:
        if self.base and not self.trained_base:
            return Preparer()
        task, values = self.task, settings.as_dict(self.config)
        data = task.content_hash, task.dataset.extras_hash, task.tools, task.info
        key = repr((self.algorithm.code, values, data, self.seed))
        return Preparer(key, [] if self.base else folder.beside(self.home))

    def identity(self, like: Identity | None = None) -> Identity:
        """A stored run that it may be `like` spares counting a suite's budget, or finding a GPU."""
        options, budgeted = self.options, self.suite and self.length is None
        precise = like and options.precision in ("fastest", like.precision)
        return Identity(
            algorithm=stamp_of(self.algorithm),
            config=settings.as_dict(self.config),
            chosen=tuple(self.settings),
            dataset_hash=self.dataset.hash,
            extras_hash=self.task.dataset.extras_hash,
            recipe=self.dataset.recipe,
            environment=self.task.environment,
            suite=self.suite.stamp if self.suite else None,
            seed=self.seed,
            steps=like.steps if like and budgeted else self.steps,
            episodes=self.episodes,
            progress=(options.progress_checks, options.progress_episodes),
            device=options.device.partition(":")[0],
            precision=like.precision if like and precise else self.precision,
            compile=options.compile,
            threads=options.threads,
            data_tools=self.task.tools,
            adaptations=self.task.adaptations,
            online=self.online,
            base=self.base.identity(like and like.base) if self.base else None,
        )

    def build(self, steps: int | None = None) -> Policy:
        """An untrained policy, for a run of this length or of any other."""
        base = self._base_policy()
        header = Header(
            algorithm=stamp_of(self.algorithm),
            config=settings.as_dict(self.config),
            info=self.task.info.replace(steps=steps or self.steps),
            environment=self.task.environment,
            seed=self.seed,
            episodes=self.episodes,
            base=base.header if base else None,
        )
        agent_class = self.algorithm.agent_class
        policy = Policy(
            make_agent(agent_class, self.config, header.info), header, self.algorithm, base
        )
        if agent_class.prepare is not Agent.prepare:
            self.preparer.apply(policy.agent, self.sampler(policy))
        if self.reuse:
            self.reuse.apply(policy)
        return policy

    def sampler(self, policy: Policy) -> Sampler:
        return Sampler(self.task.dataset, policy.units)

    def but(self, **changes: Any) -> Spec:
        """For changes that leave its cost as it is, which `replace` would count anew."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _base_policy(self) -> Policy | None:
        if self.base and self.trained_base:
            return load_policy(self.trained_base, algorithm=self.base.algorithm)
        return self.base.build() if self.base else None
