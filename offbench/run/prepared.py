"""Calling an agent's `prepare` once, however often the agent is built, and across resumes."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from offbench.agent import Agent, Data
from offbench.code.in_memory import names_in
from offbench.code.versions import short_hash
from offbench.run import checkpoint, state
from offbench.support import randomness
from offbench.support.devices import CPU
from offbench.support.errors import OffbenchError
from offbench.support.flops import FlopCounter

PREPARED_FILE = "prepared.pt"


class Preparer:
    """Keeps what `prepare` changed, and makes the same changes to the next agent."""

    def __init__(self, key: str = "", folders: Iterable[Path] = ()) -> None:
        """`key` stands for all that `prepare` depends on; one of `folders` may hold its outcome."""
        self.key, self.flops = short_hash(key), 0
        self.outcome: dict[str, Any] | None = None
        for path in filter(Path.is_file, (folder / PREPARED_FILE for folder in folders)):
            with suppress(OffbenchError):  # it can always be made again
                if (stored := checkpoint.read_tensors(path)).get("key") == self.key:
                    self.outcome = stored

    def apply(self, agent: Agent, data: Data) -> None:
        outcome, stream = self.outcome, torch.get_rng_state()
        before = state.capture(agent)
        # The length of the run is not in the key, and reaches `prepare` in these two ways.
        inputs = [stream, before["attributes"], _mentions_steps(agent) and agent.info.steps]
        if outcome and state.same(outcome.get("inputs"), inputs):
            self.flops = outcome["flops"]
            state.restore(agent, _merged(before, outcome["changes"]))
            _set_switches(agent, outcome["switches"])
            randomness.set_state(outcome["streams after"], CPU)
            return
        with FlopCounter() as counter:
            agent.prepare(data)
        self.flops, after = counter.total, state.capture(agent)
        if _shapes(before) == _shapes(after) and not _holds_unknown_objects(agent, after):
            self.outcome = {
                "key": self.key,
                "flops": self.flops,
                "changes": _changes(before, after),
                "switches": _switches(agent),
                "inputs": inputs,
                "streams after": randomness.get_state(CPU),
            }

    def save(self, folder: Path) -> None:
        if self.outcome:
            checkpoint.write_tensors(folder / PREPARED_FILE, self.outcome)


def _mentions_steps(agent: Agent) -> bool:
    """Whether `prepare` uses that name, or a method that it calls does."""
    seen, waiting = set(), ["prepare"]
    while waiting:
        seen.add(name := waiting.pop())
        for base in type(agent).__mro__:
            if inspect.isfunction(method := vars(base).get(name)):
                waiting += set(names_in(inspect.unwrap(method).__code__)) - seen
    return "steps" in seen


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Only these, since the rest may depend on the length of the run."""

    def changed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in new.items() if k not in old or not state.same(old[k], v)}

    return {
        "tensors": changed(before["tensors"], after["tensors"]),
        "attributes": {
            path: changed(before["attributes"].get(path, {}), held)
            for path, held in after["attributes"].items()
        },
    }


def _merged(whole: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {"tensors": whole["tensors"] | changes["tensors"], "attributes": changes["attributes"]}


def _shapes(captured: dict[str, Any]) -> dict[str, Any]:
    tensors: dict[str, Tensor] = captured["tensors"]
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


def _holds_unknown_objects(agent: Agent, captured: dict[str, Any]) -> bool:
    """Such as a fitted scikit-learn model, or a closure: only `prepare` can make those again."""
    return any(
        not state.is_whole(packed)
        for path, held in captured["attributes"].items()
        for name, packed in held.items()
        for value in [vars(agent.get_submodule(path))[name]]
        if value is not agent.config and value is not agent.info
        if not (isinstance(value, slice) or inspect.isbuiltin(value))
    )


def _switches(agent: Agent) -> tuple[list[bool], list[bool]]:
    return [m.training for m in agent.modules()], [p.requires_grad for p in agent.parameters()]


def _set_switches(agent: Agent, switches: tuple[list[bool], list[bool]]) -> None:
    for module, training in zip(agent.modules(), switches[0], strict=True):
        module.training = training
    for parameter, trained in zip(agent.parameters(), switches[1], strict=True):
        parameter.requires_grad_(trained)
