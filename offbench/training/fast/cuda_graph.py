"""The GPU fast path: sampling and the update, captured once and replayed as one CUDA graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from offbench import randomness
from offbench.training import state
from offbench.training.eager import EagerUpdater, NoFastPath
from offbench.training.fast.trace import first_line

WARM_UP_UPDATES = 3


class CudaGraphUpdater:
    """A replay advances the device's random stream, so each one draws a fresh batch and noise."""

    def __init__(self, eager: EagerUpdater, phases: Iterable[Hashable]) -> None:
        self.eager, device = eager, eager.device
        agent_state, random_state = state.capture(eager.agent), randomness.get_state(device)
        try:
            with torch.cuda.device(device):
                self.graphs = {phase: self._capture(phase) for phase in phases}
        except RuntimeError as error:
            raise NoFastPath(f"capturing failed ({first_line(error)})") from error
        finally:  # warming up took real updates
            state.restore(eager.agent, agent_state)
            randomness.set_state(random_state, device)

    def __call__(self, phase: Hashable) -> tuple[tuple[str, ...], Tensor]:
        """The values are overwritten by the next replay."""
        graph, names, values = self.graphs[phase]
        graph.replay()
        return names, values

    def _capture(self, phase: Hashable) -> tuple[torch.cuda.CUDAGraph, tuple[str, ...], Tensor]:
        # Libraries and the sampler set themselves up on first use, which a capture may not see.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_UPDATES):
                self.eager(phase)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            names, values = self.eager(phase)
        return graph, names, values
