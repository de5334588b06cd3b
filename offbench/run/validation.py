"""An algorithm's own losses on held-out episodes. Each update that measures them is undone."""

from __future__ import annotations

import math

import torch

from offbench.data.sampler import Sampler
from offbench.evaluation.policy import Policy
from offbench.run import state
from offbench.run.graph.eager import EagerUpdater
from offbench.run.health import mean_q
from offbench.run.spec import Spec
from offbench.support import randomness

BATCHES = 8


def validate(spec: Spec, policy: Policy, step: int) -> tuple[dict[str, float], list[str]]:
    """Figures for the log, and warnings about the present weights."""
    task = spec.task
    assert task.held_out
    seen, unseen = (Sampler(dataset, policy.units) for dataset in (task.dataset, task.held_out))
    with randomness.seeded(spec.seed, spec.device):
        phases = dict.fromkeys(policy.agent.phase(s) for s in range(max(0, step - 9), step + 1))
        ours, theirs = (_losses(policy, data, list(phases)) for data in (seen, unseen))
        q = mean_q(policy, task.held_out)
    figures = {f"validation_{name}": values.mean().item() for name, values in theirs.items()}
    warnings = []
    for name, values in theirs.items():
        trained, held = ours[name].mean().item(), values.mean().item()
        noise = math.sqrt((values.var() + ours[name].var()).item() / len(values))
        if held - trained > max(abs(trained), 3 * noise):
            warnings.append(
                f"{name} is {held:.3g} on held-out episodes and {trained:.3g} on those trained on: "
                "it is over-fitting. Train for fewer steps, or on more data."
            )
    return figures | ({} if q is None else {"validation_mean_q": q}), warnings


def _losses(policy: Policy, data: Sampler, phases: list) -> dict[str, torch.Tensor]:
    saved, update = state.capture(policy.agent), EagerUpdater(policy.agent, data, policy.device)
    found: dict[str, list[float]] = {}
    for phase in phases * BATCHES:
        names, values = update(phase)
        state.restore(policy.agent, saved)
        for name, value in zip(names, values.tolist(), strict=True):
            if name.endswith("loss"):
                found.setdefault(name, []).append(value)
    return {name: torch.tensor(values) for name, values in found.items()}
