"""The GPU fast path: sampling and the update, captured once and replayed as one CUDA graph."""

from __future__ import annotations

import gc
import logging
import os
import warnings
from collections.abc import Callable, Hashable, Mapping

import torch
from torch import Tensor

from offbench.agent import Agent
from offbench.run import state
from offbench.run.graph import turns
from offbench.run.graph.arithmetic import Switches
from offbench.run.graph.eager import NoFastPath
from offbench.run.graph.noise import hoist_noise
from offbench.run.graph.trace import Trace, first_line, layout, state_tensors
from offbench.support import randomness

Update = Callable[[], tuple[tuple[str, ...], Tensor]]

WARM_UP_UPDATES = 2
FUSING_OPTIONS = {
    "deterministic": True,  # no kernel is chosen by timing it, if that could change a sum
    "pattern_matcher": False,
    "triton.autotune_pointwise": False,
    "compile_threads": 1,  # a sweep has a process on each core already
}

log = logging.getLogger(__name__)
_compiled: dict[str, Callable] = {}  # runs that differ only in their seeds share one


class CudaGraphUpdater:
    """A replay advances the device's random stream, so each one draws a fresh batch and noise."""

    def __init__(
        self, agent: torch.nn.Module, updates: Mapping[Hashable, Update], device: torch.device
    ) -> None:
        self.updates = updates  # a graph does not keep alive the tensors that it reads
        agent_state, random_state = state.capture(agent), randomness.get_state(device)
        try:
            with torch.cuda.device(device):
                self.graphs = {phase: _capture(update) for phase, update in updates.items()}
        except RuntimeError as error:
            raise NoFastPath(f"capturing failed ({first_line(error)})") from error
        finally:  # warming up took real updates
            state.restore(agent, agent_state)
            randomness.set_state(random_state, device)

    def __call__(self, phase: Hashable) -> tuple[tuple[str, ...], Tensor]:
        """The values are overwritten by the next replay."""
        graph, names, values = self.graphs[phase]
        graph.replay()
        return names, values


def fused(agent: Agent, trace: Trace) -> Update:
    """The traced update on `agent`, with the arithmetic between its products in few kernels."""
    examples, own = [tensor.detach() for tensor in trace.inputs], state_tensors(agent)
    inputs = [tensor.detach() for tensor in own] + examples[len(own) :]
    draws = hoist_noise(trace.graph)
    examples += [draw() for draw in draws]
    key = repr((trace.graph.code, layout(examples), Switches.now()))
    if key not in _compiled:
        _compiled[key] = compile_graph(trace, examples)
    compiled = _compiled[key]

    @torch.no_grad()
    def update() -> tuple[tuple[str, ...], Tensor]:
        return trace.metric_names, compiled(*inputs, *(draw() for draw in draws))[0]

    return update


def compile_graph(trace: Trace, examples: list[Tensor]) -> Callable:
    from torch import _guards, _inductor, _subclasses
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    log.info("Compiling the update. It takes up to a minute, once.")
    for node in trace.graph.graph.nodes:
        node.meta.clear()  # the compiler would mistake the tracer's examples for its own
    # The compiler's pass that turns scalars into tensors fails on one that comes from a symbolic
    # size, as in the gradient of `F.mse_loss`.
    os.environ.setdefault("TENSORIFY_PYTHON_SCALARS", "0")
    # Without a shape environment, the compiler would not use its cache on disk.
    fake = _subclasses.FakeTensorMode(
        allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True
    )
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            with _guards.tracing(_guards.TracingContext(fake)):
                compiled: Callable = _inductor.compile(trace.graph, [*examples], FUSING_OPTIONS)
            compiled(*examples)  # on the throwaway agent, so that a fault is found now
    except Exception as error:  # from Triton, its C compiler or the cache's disk
        raise NoFastPath(f"compiling failed ({first_line(error)})") from error
    return compiled


def _capture(update: Update) -> tuple[torch.cuda.CUDAGraph, tuple[str, ...], Tensor]:
    # Libraries and the sampler set themselves up on first use, which a capture may not see.
    stream = turns.own_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_UPDATES):
            update()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    collecting = gc.isenabled()
    gc.disable()  # freeing an earlier run's graph would spoil this capture
    try:
        # Other runs in this process may be waiting on their own streams meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            names, values = update()
    finally:
        if collecting:
            gc.enable()
    return graph, names, values
