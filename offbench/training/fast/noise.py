"""Moving a graph's random draws out of it.

They become inputs, filled before each update by the same operators in the same order as in an
eager update. So a compiled run sees exactly the eager run's random numbers, whatever the compiler
reorders or drops.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, fx

from offbench.training.eager import NoFastPath

aten = torch.ops.aten

Draw = Callable[[], Tensor]

# These take only the shape of their first argument.
_FILLERS = {aten.randn_like, aten.rand_like, aten.randint_like}
_FILLERS_IN_PLACE = {aten.bernoulli_, aten.normal_, aten.uniform_, aten.exponential_, aten.random_}


def hoist_noise(module: fx.GraphModule) -> list[Draw]:
    """Append one input to the graph for each draw, and return the functions that make them."""
    graph = module.graph
    draws: list[Draw] = []
    last_input = graph.find_nodes(op="placeholder")[-1]
    for node in list(graph.nodes):
        if not _is_random(node):
            continue
        operator, arguments = node.target, node.args
        packet, like = operator.overloadpacket, node.meta["val"]
        takes_shape = packet in _FILLERS | _FILLERS_IN_PLACE
        if node.all_input_nodes != list(arguments[:takes_shape]):
            raise NoFastPath(f"the random numbers of {operator} depend on a tensor")
        if takes_shape:
            # Dropout's masks take the same numbers from the stream at a quarter of the size.
            dtype = torch.uint8 if packet is aten.bernoulli_ else like.dtype
            buffer = torch.empty_strided(like.shape, like.stride(), dtype=dtype)
            arguments = (buffer, *arguments[1:])
        draws.append(partial(operator, *arguments, **node.kwargs))

        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"noise_{len(draws)}")
        with graph.inserting_before(node):
            if packet in _FILLERS_IN_PLACE:
                filled = graph.call_function(aten.copy_.default, (node.args[0], last_input))
            else:
                filled = graph.call_function(aten.clone.default, (last_input,))
        node.replace_all_uses_with(filled)
        graph.erase_node(node)
    graph.set_codegen(fx.graph.CodeGen())
    module.recompile()
    return draws


def _is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Fused attention is tagged for its dropout, which its CPU kernel does not have.
    return "attention" not in str(node.target)
