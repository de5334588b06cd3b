"""The tensors that an update returns, whole. The loop itself keeps only their means."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from offbench.evaluation.policy import Policy
from offbench.run import state
from offbench.run.graph.eager import draw_batch, tensors_among
from offbench.run.spec import Spec
from offbench.support import randomness


def histograms(spec: Spec, policy: Policy, phases: Iterable[Hashable]) -> dict[str, np.ndarray]:
    """From one more update of each phase, which is undone."""
    agent, data = policy.agent, spec.sampler(policy)
    saved, found = state.capture(agent), {}
    with randomness.seeded(spec.seed, spec.device):
        for phase in phases:
            metrics = agent.update(draw_batch(agent, data, phase), phase)
            for name, tensor in tensors_among(metrics).items():
                found[name] = tensor.detach()[tensor.isfinite()].float().cpu().numpy()
            state.restore(agent, saved)
    return {name: values for name, values in found.items() if values.size}
