"""An agent's whole state as plain data, wherever the agent keeps it.

`state_dict` has the parameters and buffers. A user's agent may also hold a `torch.optim`
optimiser, a scheduler, a loose tensor or a counter; without those a resume would quietly differ.
"""

from __future__ import annotations

import copy
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from offbench.nn.optim import Cosine
from offbench.support.devices import CPU

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_PLAIN = (bool, int, float, str, type(None))
_OPAQUE = ("opaque", None)


def capture(agent: nn.Module) -> dict[str, Any]:
    """A copy that shares nothing with the agent, and that `torch.load` reads without code."""
    tensors = {**dict(agent.named_parameters()), **dict(agent.named_buffers())}
    return {
        "tensors": {name: tensor.detach().clone() for name, tensor in tensors.items()},
        "attributes": capture_attributes(agent),
    }


def capture_attributes(agent: nn.Module) -> dict[str, dict[str, Any]]:
    return {
        path: {
            name: _pack(value)
            for name, value in vars(module).items()
            if name not in _MODULE_INTERNALS
        }
        for path, module in agent.named_modules()
        # Layers from torch and offbench keep nothing but their sizes in attributes.
        if not type(module).__module__.startswith(("torch.", "offbench.nn."))
    }


@torch.no_grad()
def restore(agent: nn.Module, state: dict[str, Any]) -> None:
    """In place, so that optimisers and compiled graphs keep pointing at the same tensors."""
    tensors = {**dict(agent.named_parameters()), **dict(agent.named_buffers())}
    if tensors.keys() != state["tensors"].keys():
        raise ValueError(f"they disagree about {min(tensors.keys() ^ state['tensors'].keys())}")
    # A schedule keeps the length that it was built with, which differs once a run is extended.
    lengths = {id(module.length) for module in agent.modules() if isinstance(module, Cosine)}
    for name, tensor in tensors.items():
        if id(tensor) not in lengths:
            tensor.copy_(state["tensors"][name])
    device = next((tensor.device for tensor in tensors.values()), CPU)
    for path, attributes in state["attributes"].items():
        held = vars(agent.get_submodule(path))
        for name, packed in attributes.items():
            if packed[0] != "opaque":
                held[name] = _unpack(packed, held.get(name), device)


def same(first: Any, second: Any) -> bool:
    """Of two parts of what `capture` gave."""
    (ours, our_shape), (theirs, their_shape) = map(pytree.tree_flatten, (first, second))
    return our_shape == their_shape and all(
        type(a) is type(b) and (torch.equal(a, b) if isinstance(a, Tensor) else a == b)
        for a, b in zip(ours, theirs, strict=True)
    )


def is_whole(packed: tuple[str, Any]) -> bool:
    """Whether a captured attribute holds nothing that had to be left out."""
    kind, saved = packed
    members = saved.values() if kind == "mapping" else saved if kind == "sequence" else ()
    return kind != "opaque" and all(map(is_whole, members))


def _pack(value: Any) -> tuple[str, Any]:
    if type(value) in _PLAIN:
        return "plain", value
    if isinstance(value, Tensor):
        return "tensor", value.detach().clone()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "numpy", torch.from_numpy(np.array(value))
    if isinstance(value, torch.Generator):
        return "generator", value.get_state()
    if isinstance(value, np.random.Generator):
        return "numpy generator", value.bit_generator.state
    if hasattr(value, "load_state_dict") and not isinstance(value, type):
        return "stateful", copy.deepcopy(value.state_dict())
    if type(value) in (list, tuple, deque):
        return "sequence", [_pack(item) for item in value]
    if type(value) is dict and all(type(key) in _PLAIN for key in value):
        return "mapping", {key: _pack(item) for key, item in value.items()}
    return _OPAQUE


def _unpack(packed: tuple[str, Any], current: Any, device: torch.device) -> Any:
    kind, saved = packed
    match kind:
        case "plain":
            return saved
        case "tensor":
            alike = isinstance(current, Tensor) and current.shape == saved.shape
            if alike and current.dtype == saved.dtype:
                return current.copy_(saved)
            return saved.to(device, copy=True)
        case "numpy":
            return saved.cpu().numpy().copy()[()]
        case "generator":
            current.set_state(saved.cpu())
        case "numpy generator":
            current.bit_generator.state = saved
        case "stateful":
            current.load_state_dict(copy.deepcopy(saved))
        case "sequence":
            held = [*(current or ()), *[None] * len(saved)]
            items = [_unpack(item, old, device) for item, old in zip(saved, held, strict=False)]
            if isinstance(current, deque):
                return deque(items, current.maxlen)
            return tuple(items) if isinstance(current, tuple) else items
        case "mapping":
            return {
                key: _unpack(item, (current or {}).get(key), device) for key, item in saved.items()
            }
    return current
