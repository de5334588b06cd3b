"""Recording a whole update (losses, gradients, optimiser, targets) as one graph of operators.

A graph replays what it saw once. So whatever could make a later update differ from that one, other
than the tensors, is looked for here and refused.
"""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from offbench.agent import Agent, Data
from offbench.protocol.stamps import Precision
from offbench.run import state
from offbench.run.graph.arithmetic import products_in
from offbench.run.graph.eager import NoFastPath, draw_batch, stack_metrics
from offbench.run.graph.lowering import DECOMPOSITIONS
from offbench.support import randomness
from offbench.support.devices import CPU

aten = torch.ops.aten
_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)
_VALUE_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@dataclass(frozen=True)
class Trace:
    graph: fx.GraphModule  # (*state tensors, *batch tensors) -> (the metrics, stacked,)
    inputs: list[Tensor]
    metric_names: tuple[str, ...]
    batch_layout: list[tuple]


def state_tensors(agent: nn.Module) -> list[Tensor]:
    return [*agent.parameters(), *agent.buffers()]


def batch_tensors(batch: Any) -> list[Any]:
    """The leaves of nested dataclasses, dicts, lists and tuples."""
    if dataclasses.is_dataclass(batch):
        batch = vars(batch)
    if isinstance(batch, dict):
        batch = list(batch.values())
    if isinstance(batch, list | tuple):
        return [
            leaf
            for part in batch
            for leaf in ([part] if type(part) is Tensor else batch_tensors(part))
        ]
    return [batch]


def layout(tensors: Iterable[Tensor]) -> list[tuple]:
    return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]


def trace_update(agent: Agent, data: Data, phase: Hashable, precision: Precision = "fp32") -> Trace:
    """Takes a real update, so give it an agent that will be thrown away."""
    before, batch = _python_state(agent), draw_batch(agent, data, phase)
    leaves = batch_tensors(batch)
    if not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise NoFastPath("its batch holds something other than tensors")
    if len(set(map(id, leaves))) < len(leaves):
        raise NoFastPath("its batch holds one tensor twice")
    trace = _trace(agent, lambda: batch, leaves, phase, precision, before)
    _require_steady_shapes(agent, data, phase)
    for node in trace.graph.graph.find_nodes(op="get_attr"):
        if any(user.target != aten.lift_fresh_copy.default for user in node.users):
            raise NoFastPath("it uses a tensor or generator that is neither parameter nor buffer")
    return trace


def trace_with_sampling(
    agent: Agent, data: Data, phase: Hashable, precision: Precision = "fp32"
) -> Trace:
    """As a CUDA graph holds it. The dataset's tensors are its last inputs, in place of a batch."""
    before = _python_state(agent)
    _require_steady_shapes(agent, data, phase)  # first, so that the sampler has set itself up
    trace = _trace(agent, lambda: draw_batch(agent, data, phase), [], phase, precision, before)
    graph, inputs = trace.graph.graph, list(trace.inputs)
    if graph.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
        raise NoFastPath("each update makes a tensor from Python numbers; use a buffer")
    last_input, lifted = graph.find_nodes(op="placeholder")[-1], dict[int, fx.Node]()
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(trace.graph, node.target)
        if not isinstance(tensor, Tensor):
            raise NoFastPath("it draws from a generator of its own")
        if id(tensor) not in lifted:
            inputs.append(tensor)
            with graph.inserting_after(last_input):
                last_input = lifted[id(tensor)] = graph.placeholder(f"data_{len(lifted)}")
        node.replace_all_uses_with(lifted[id(tensor)])
        graph.erase_node(node)
    graph.set_codegen(fx.graph.CodeGen())
    return dataclasses.replace(trace, graph=fx.GraphModule({}, graph), inputs=inputs)


def _trace(
    agent: Agent,
    draw: Callable[[], Any],
    leaves: list[Tensor],
    phase: Hashable,
    precision: Precision,
    before: dict[str, str],
) -> Trace:
    tensors = state_tensors(agent)
    inputs = [*tensors, *leaves]
    names: list[str] = []

    def update(*_inputs: Tensor) -> tuple[Tensor]:  # the tracer knows them by identity
        batch = draw()
        with products_in(precision):
            metrics = agent.update(batch, phase)
        if not all(isinstance(value, Tensor) for value in metrics.values()):
            raise NoFastPath("update() returns a metric that is not a tensor")
        names.extend(metrics)
        return (stack_metrics(metrics, inputs[0].device),)

    try:
        with _NoHostReads(), _without_cudnn():
            graph = make_fx(update, DECOMPOSITIONS)(*inputs)
    except NoFastPath:
        raise
    except Exception as error:  # it has run eagerly before, so the fault is tracing's
        raise NoFastPath(f"tracing failed{_where(error)}: {first_line(error)}") from error

    if any(parameter.grad is not None for parameter in agent.parameters()):
        raise NoFastPath("it keeps gradients in .grad; offbench.nn.Adam does not")
    if list(map(id, state_tensors(agent))) != list(map(id, tensors)):
        raise NoFastPath("it replaces a buffer or a parameter instead of changing it in place")
    after = _python_state(agent)
    if changed := [name for name in before | after if before.get(name) != after.get(name)]:
        raise NoFastPath(f"each update changes {changed[0]}, which a graph cannot; use a buffer")
    _check_shapes(graph)
    return Trace(graph, inputs, tuple(names), layout(leaves))


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Its recurrent layers work on raw storage, which the tracer cannot follow."""
    # `cudnn.flags` would also reset the switches that a run has chosen.
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def _require_steady_shapes(agent: Agent, data: Data, phase: Hashable) -> None:
    batches = (batch_tensors(draw_batch(agent, data, phase)) for _ in range(8))
    first, *rest = (layout(t for t in batch if isinstance(t, Tensor)) for batch in batches)
    if any(other != first for other in rest):
        raise NoFastPath("the shapes of its batches change")


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160]}"


class _NoHostReads(torch.overrides.TorchFunctionMode):
    """These bypass the tracer, which would take the value that they read for a constant."""

    READS = frozenset(
        "item tolist numpy __array__ __bool__ __float__ __int__ __index__ cpu".split()  # noqa: SIM905
    )

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in self.READS:
            raise NoFastPath(f"it reads a tensor's value in Python ({name}{_where()})")
        if name == "__set__":
            raise NoFastPath(f"it assigns to a tensor's .data or .grad{_where()}")
        return func(*args, **(kwargs or {}))


def _where(error: BaseException | None = None) -> str:
    """The innermost line of the algorithm's own."""
    frames = traceback.extract_tb(error.__traceback__) if error else traceback.extract_stack()
    foreign = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
    own = [frame for frame in frames if not frame.filename.startswith(foreign)]
    return f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""


def _python_state(agent: Agent) -> dict[str, str]:
    streams = randomness.get_state(CPU)
    found = {"Python's random state": streams["python"], "NumPy's random state": streams["numpy"]}
    for path, attributes in state.capture_attributes(agent).items():
        found |= {".".join(filter(None, ["self", path, n])): v for n, v in attributes.items()}
    exact = pytree.tree_map_only(Tensor, lambda tensor: tensor.tolist(), found)
    return {name: repr(value) for name, value in exact.items()}


def _check_shapes(graph: fx.GraphModule) -> None:
    for node in graph.graph.nodes:
        if node.target in _INDEXING:
            indices = [index.meta["val"] for index in node.args[1] if index is not None]
            if any(index.dtype == torch.bool for index in indices):
                raise NoFastPath("it indexes by a mask, so shapes depend on values")
        elif _VALUE_DEPENDENT & set(getattr(node.target, "tags", ())):
            raise NoFastPath(f"the result of {node.target} has a shape set by values")
