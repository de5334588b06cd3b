"""One run's traced update, turned into an update of many runs whose tensors are stacked."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from offbench.agent import Agent, Data
from offbench.code.versions import short_hash
from offbench.run.graph import cuda_graph
from offbench.run.graph.eager import NoFastPath, draw_batch
from offbench.run.graph.trace import Trace, batch_tensors, layout, state_tensors

aten = torch.ops.aten

# Operators whose Python numbers may differ between runs, and what takes tensors in their place.
_WITH_TENSORS: dict[Any, Any] = {
    aten.rsub: lambda tensor, number: number - tensor,
    **{
        getattr(aten, name): getattr(Tensor, name)
        for stem in ("add", "sub", "mul", "div", "clamp", "lerp", "gt", "ge", "lt", "le")
        for name in (stem, f"{stem}_")
    },
}
Place = tuple[int, int]  # a node's position in the graph, and an argument's in the node
FUSED_ON = ("cuda",)  # a CPU gains nothing from a cohort, so there it is only for tests

log = logging.getLogger(__name__)


def shape_of(trace: Trace) -> str:
    """Equal for the traces that can be stacked: all but their numbers."""
    numbers, nodes = _numbers(trace), []
    for index, node in enumerate(trace.graph.graph.nodes):
        arguments = [... if (index, i) in numbers else each for i, each in enumerate(node.args)]
        held = getattr(trace.graph, node.target).tolist() if node.op == "get_attr" else None
        nodes.append((node.target, arguments, node.kwargs, held))
    return short_hash((nodes, layout(trace.inputs), trace.metric_names))


def bytes_of(trace: Trace) -> int:
    """As if nothing were fused or freed, so at most this."""
    values = (node.meta.get("val") for node in trace.graph.graph.nodes)
    return sum(v.numel() * v.element_size() for v in values if isinstance(v, Tensor))


def stack(states: Sequence[list[Tensor]]) -> list[Tensor]:
    """Each run's tensors are left pointing at its row of the result."""
    stacked = []
    for tensors in zip(*states, strict=True):
        stacked.append(torch.stack([tensor.detach() for tensor in tensors]))
        for tensor, row in zip(tensors, stacked[-1], strict=True):
            tensor.data = row
    return stacked


def stacked_update(
    traces: Sequence[Trace], state: list[Tensor], ahead: list[Tensor], slot: Tensor
) -> cuda_graph.Update:
    """Each call takes its batches and noise from `ahead[slot]`, and moves `slot` on."""
    each, first = [_numbers(trace) for trace in traces], traces[0]
    varied = [place for place in each[0] if len({numbers[place] for numbers in each}) > 1]
    columns = [torch.tensor([own[place] for own in each], device=slot.device) for place in varied]

    def one(*tensors: Tensor) -> Tensor:
        numbers = dict(zip(varied, tensors, strict=False))
        return _WithNumbers(first.graph, numbers).run(*tensors[len(varied) :])[0]

    def all_runs(slot: Tensor, *tensors: Tensor) -> tuple[Tensor]:
        kept, drawn = tensors[: -len(ahead)], tensors[-len(ahead) :]
        metrics = torch.vmap(pure)(*kept, *(held.index_select(0, slot)[0] for held in drawn))
        slot.copy_((slot + 1) % len(ahead[0]))
        return (metrics,)

    inputs = [slot, *columns, *state, *ahead]
    examples = [tensor.clone() for tensor in inputs]  # tracing takes a real update
    alone = [t[0].clone() for t in (*columns, *state)] + [held[0, 0].clone() for held in ahead]
    with torch.no_grad(), _quietly():
        # Without changes in place, which `vmap` has few rules for.
        pure = make_fx(torch.func.functionalize(one), {aten.copy.default: _copied})(*alone)
        graph = make_fx(all_runs)(*examples)
    step: Callable = graph
    if slot.device.type in FUSED_ON:
        try:
            step = cuda_graph.compile_graph(replace(first, graph=graph), examples)
        except NoFastPath as reason:
            log.warning("Training without fused kernels, because %s.", reason)
    return torch.no_grad()(lambda: (first.metric_names, step(*inputs)[0]))


def _copied(target: Tensor, source: Tensor, *_: Any) -> Tensor:
    """`vmap` would make a functional copy run by run."""
    return source.to(target.dtype).expand_as(target).clone(memory_format=torch.contiguous_format)


def many_batches(agent: Agent, data: Data, phase: Hashable, count: int) -> list[Tensor]:
    def draw(_: Tensor) -> list[Tensor]:
        return batch_tensors(draw_batch(agent, data, phase))

    with _quietly():
        return torch.vmap(draw, randomness="different")(torch.empty(count))


def require_steady_sampling(agent: Agent, data: Data, traces: Mapping[Hashable, Trace]) -> None:
    """Batches are drawn ahead, so they must not depend on anything that an update changes."""
    tensors = state_tensors(agent)
    before = [tensor.detach().clone() for tensor in tensors]
    for phase in traces:
        agent.update(draw_batch(agent, data, phase), phase)
    for phase in traces:
        try:
            many_batches(agent, data, phase, 2)
            sampling = make_fx(lambda *_, p=phase: batch_tensors(draw_batch(agent, data, p)))
            inputs = sampling(*tensors).graph.find_nodes(op="placeholder")
        except RuntimeError as error:
            raise NoFastPath("its batches cannot be drawn several at a time") from error
        for node, now, was in zip(inputs, tensors, before, strict=True):
            if node.users and (now.requires_grad or not torch.equal(now, was)):
                raise NoFastPath("its batches depend on what it has learned")


class _WithNumbers(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, numbers: Mapping[Place, Tensor]) -> None:
        super().__init__(module)
        self.numbers = numbers
        self.positions = {node: index for index, node in enumerate(module.graph.nodes)}

    def run_node(self, node: fx.Node) -> Any:
        places = [(self.positions[node], index) for index in range(len(node.args))]
        if not any(place in self.numbers for place in places):
            return super().run_node(node)
        (tensor, *rest), _ = self.fetch_args_kwargs_from_env(node)
        for index, (place, value) in enumerate(zip(places[1:], rest, strict=True)):
            if isinstance(value, int | float):  # both bounds of a clamp must be of one kind
                rest[index] = self.numbers.get(place, tensor.new_full((), value))
        return _WITH_TENSORS[getattr(node.target, "overloadpacket", None)](tensor, *rest)


def _numbers(trace: Trace) -> dict[Place, float]:
    return {
        (position, index): value
        for position, node in enumerate(trace.graph.graph.nodes)
        if getattr(node.target, "overloadpacket", None) in _WITH_TENSORS and not node.kwargs
        for index, value in enumerate(node.args)
        if index and type(value) is float
    }


@contextmanager
def _quietly() -> Iterator[None]:
    """`vmap` warns where it has no rule for an operator, and loops over the runs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
