"""Holding a fast path to an eager update before it is used.

The fast paths rest on private parts of PyTorch, which any release may change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping

import torch
from torch import Tensor

from offbench.run import state
from offbench.run.graph.eager import EagerUpdater, NoFastPath
from offbench.support import randomness

# These catch a lost or a wrong term. Rounding alone moves much: Adam's first step is a sign.
METRIC_TOLERANCE, MOVEMENT_TOLERANCE, ROUNDING = 0.02, 0.5, 1e-6


def require_agreement(
    fast: Callable[[Hashable], tuple[tuple[str, ...], Tensor]],
    eager: EagerUpdater,
    phases: Iterable[Hashable],
) -> None:
    """One update of each phase, taken both ways. The agent is left as it was."""
    agent, device = eager.agent, eager.device
    first = state.capture(agent)
    try:
        for phase in phases:
            before, streams = state.capture(agent), randomness.get_state(device)
            names, metrics = fast(phase)
            metrics, ours = metrics.clone(), state.capture(agent)["tensors"]
            state.restore(agent, before)
            randomness.set_state(streams, device)
            expected, theirs = eager(phase)[1], state.capture(agent)["tensors"]
            near = torch.isclose(metrics, expected, METRIC_TOLERANCE, METRIC_TOLERANCE, True)
            wrong = [name for name, agrees in zip(names, near, strict=True) if not agrees]
            if wrong := wrong + _moved_otherwise(before["tensors"], ours, theirs):
                raise NoFastPath(
                    f"with PyTorch {torch.__version__} its {wrong[0]} is not an eager update's"
                )
    finally:
        state.restore(agent, first)


def _moved_otherwise(
    start: Mapping[str, Tensor], ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]
) -> list[str]:
    """Network by network, so that a large one cannot hide a small one."""
    sizes: dict[str, Tensor] = defaultdict(lambda: torch.zeros(3))
    for name in start:
        was, fast, eager = (each[name].float().nan_to_num() for each in (start, ours, theirs))
        norms = [part.norm() for part in (fast - eager, eager - was, was)]
        sizes[name.partition(".")[0]] += torch.stack(norms).cpu()
    return [
        name
        for name, (apart, moved, size) in sizes.items()
        if apart > MOVEMENT_TOLERANCE * moved + ROUNDING * size
    ]
