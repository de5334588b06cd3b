"""Moving a graph's random draws out of it.

They become inputs, filled before each update by the same operators in the same order as in an
eager update. So a compiled run sees exactly the eager run's random numbers, whatever the compiler
reorders or drops.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, fx

from offbench.run.graph.eager import NoFastPath

aten = torch.ops.aten

# These take only the shape of their first argument.
_FILLERS = {aten.randn_like, aten.rand_like, aten.randint_like}
_FILLERS_IN_PLACE = {aten.bernoulli_, aten.normal_, aten.uniform_, aten.exponential_, aten.random_}
_GPU_DROPOUT = aten.native_dropout


@dataclass(frozen=True)
class Draw:
    operator: Any
    buffer: Tensor | None  # its first argument, if it takes its shape from one
    arguments: tuple
    keywords: dict[str, Any]

    def __call__(self) -> Tensor:
        return self._into(self.buffer)

    def many(self, count: int) -> Tensor:
        """As many draws, along a new first axis."""
        if self.buffer is not None:
            return self._into(self.buffer.new_empty(count, *self.buffer.shape))
        return torch.vmap(lambda _: self(), randomness="different")(torch.empty(count))

    def _into(self, buffer: Tensor | None) -> Tensor:
        drawn = self.operator(*[buffer] * (buffer is not None), *self.arguments, **self.keywords)
        return drawn[1] if self.operator.overloadpacket is _GPU_DROPOUT else drawn


def hoist_noise(module: fx.GraphModule) -> list[Draw]:
    """Append one input to the graph for each draw, and return the functions that make them."""
    graph = module.graph
    draws: list[Draw] = []
    last_input = graph.find_nodes(op="placeholder")[-1]
    for node in filter(_is_random, list(graph.nodes)):
        draws.append(_draw_of(node))
        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"noise_{len(draws)}")
        with graph.inserting_before(node):
            _replace(node, last_input)
        graph.erase_node(node)
    graph.set_codegen(fx.graph.CodeGen())
    module.recompile()
    return draws


def _draw_of(node: fx.Node) -> Draw:
    operator: Any = node.target
    arguments: tuple = node.args
    packet = operator.overloadpacket
    takes_shape = packet in _FILLERS | _FILLERS_IN_PLACE | {_GPU_DROPOUT}
    if node.all_input_nodes != list(arguments[:takes_shape]):
        raise NoFastPath(f"the random numbers of {operator} depend on a tensor")
    buffer = None
    if takes_shape:
        like = (arguments[0] if packet is _GPU_DROPOUT else node).meta["val"]
        # Dropout's masks take the same numbers from the stream at a quarter of the size.
        dtype = torch.uint8 if packet is aten.bernoulli_ else like.dtype
        buffer = torch.empty_strided(like.shape, like.stride(), dtype=dtype, device=like.device)
    return Draw(operator, buffer, arguments[takes_shape:], dict(node.kwargs))


def _replace(node: fx.Node, noise: fx.Node) -> None:
    operator: Any = node.target
    arguments: tuple = node.args
    call = node.graph.call_function
    if operator.overloadpacket is _GPU_DROPOUT:  # it gives its output and its mask
        inputs, rate, training = arguments
        kept = call(aten.mul.Tensor, (inputs, noise))
        results = call(aten.mul.Tensor, (kept, 1 if training is False else 1 / (1 - rate))), noise
        for user in list(node.users):
            user.replace_all_uses_with(results[cast(int, user.args[1])])
            node.graph.erase_node(user)
    elif operator.overloadpacket in _FILLERS_IN_PLACE:
        node.replace_all_uses_with(call(aten.copy_.default, (arguments[0], noise)))
    else:
        node.replace_all_uses_with(call(aten.clone.default, (noise,)))


def _is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Fused attention is tagged for its dropout, which only a GPU has and which stays in the graph.
    return "attention" not in str(node.target)
