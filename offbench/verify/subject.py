"""The algorithm under test, and what a check says of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbench.agent import Preset
from offbench.code.algorithm_files import Algorithm
from offbench.contract.settings import find_preset, setting_names
from offbench.evaluation.policy import Policy
from offbench.run.graph.eager import draw_batch
from offbench.run.resolving import make_spec
from offbench.run.spec import Spec
from offbench.support import randomness
from offbench.support.devices import CPU
from offbench.support.errors import OffbenchError
from offbench.verify.tasks import LEVELS, Diagnostic, Player

# The tasks' answers are in their own rewards.
_RAW_REWARDS = {"reward_normalization": "none", "reward_scale": 1.0, "reward_shift": 0.0}


@dataclass(frozen=True)
class Finding:
    passed: bool | None  # None where the check does not apply
    evidence: str


@dataclass(frozen=True)
class Subject:
    algorithm: Algorithm
    settings: dict[str, Any]
    discrete: bool
    steps: int
    seed: int

    @property
    def preset(self) -> Preset:
        return find_preset(self.algorithm.agent_class, self.settings.get("preset", "small"))

    def has_setting(self, name: str) -> bool:
        return name in setting_names(self.algorithm.agent_class)

    def spec(self, task: Diagnostic, **changes: Any) -> Spec:
        raw = _RAW_REWARDS if self.has_setting("reward_normalization") else {}
        keywords = {
            **self.preset.for_check(task.name),
            **self.settings,
            **raw,
            "steps": self.steps,
            "seed": self.seed,
            **changes,
        }
        spec = make_spec(self.algorithm, task.dataset(self.discrete), keywords)
        if spec.base:
            raise OffbenchError(f"The checks train no base. Verify {spec.base.entry} by itself.")
        return spec

    def train(self, task: Diagnostic, **changes: Any) -> Policy:
        spec = self.spec(task, **changes)
        with randomness.seeded(self.seed, CPU):
            policy = spec.build(self.steps)
            take_updates(spec, policy, range(self.steps))
        return policy.eval()

    def player(self, policy: Policy, wanted: np.ndarray | None = None) -> Player:
        """Where no goals are `wanted`, an agent that takes them gets arbitrary ones."""
        policy.reset()

        def play(observations: np.ndarray, rewards: np.ndarray) -> np.ndarray:
            goals = observations[::-1].copy() if wanted is None else wanted
            actions = np.ravel(policy.act_flat(observations, rewards.tolist(), goals=goals))
            return LEVELS[actions] if self.discrete else actions

        return play


def take_updates(spec: Spec, policy: Policy, steps: Iterable[int]) -> None:
    agent, data = policy.agent, spec.sampler(policy)
    for step in steps:
        phase = agent.phase(step)
        agent.update(draw_batch(agent, data, phase), phase)
