"""Playing a policy that is only a function, from whichever framework."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from offbench.evaluation.policy import NonFiniteAction
from offbench.evaluation.runner import LiveEpisode
from offbench.support.errors import OffbenchError

HINTS = ("reward", "goal", "action_mask")  # given to a function with a parameter of that name


class FunctionPlayer:
    """Unless it is `batched`, it must be given one episode at a time, as it may have a memory."""

    def __init__(self, function: Callable[..., Any], batched: bool = False) -> None:
        self.function, self.batched, self.hints = function, batched, []
        with suppress(ValueError):  # a compiled function may have no signature
            parameters = inspect.signature(getattr(function, "forward", function)).parameters
            self.hints = [name for name in HINTS if name in parameters]

    def reset(self) -> None:
        owner = getattr(self.function, "__self__", self.function)
        if hasattr(owner, "reset"):
            owner.reset()

    def next_episode(self) -> None:
        getattr(getattr(self.function, "__self__", self.function), "next_episode", self.reset)()

    def choose(self, episodes: Sequence[LiveEpisode]) -> Sequence[Any]:
        def given(name: str) -> Any:
            values = [getattr(episode, name) for episode in episodes]
            return _stacked(values) if self.batched else copy.deepcopy(values[0])

        chosen = self.function(given("observation"), **{name: given(name) for name in self.hints})
        return _checked(chosen, episodes[0].env.action_space, len(episodes))


def _stacked(values: Sequence[Any]) -> Any:
    if isinstance(values[0], Mapping):
        return {key: _stacked([value[key] for value in values]) for key in values[0]}
    return np.stack(values)


def _checked(chosen: Any, space: Any, count: int) -> list[Any]:
    """A simulator would broadcast a lone number or round a fraction, and still give a score."""
    shape = (count, *space.shape)
    try:
        actions = np.array(chosen.numpy(force=True) if torch.is_tensor(chosen) else chosen, float)
    except (TypeError, ValueError):
        raise OffbenchError(f"The policy must return an action, and gave {chosen!r}.") from None
    if actions.squeeze().shape != tuple(size for size in shape if size != 1):
        wanted = shape if count > 1 else space.shape
        raise OffbenchError(f"The policy must return the shape {wanted}, and gave {actions.shape}.")
    if not np.isfinite(actions).all():
        raise NonFiniteAction("The policy chose an action that is not finite.")
    typed = actions.reshape(shape).astype(space.dtype)
    whole = np.array_equal(typed, actions.reshape(shape))
    if space.dtype.kind != "f" and not (whole and all(map(space.contains, typed))):
        raise OffbenchError(f"The policy chose {actions.tolist()}, which is not in {space}.")
    return list(typed)
