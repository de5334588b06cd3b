"""Several runs in one process, each as if it were alone.

A small update fills little of a GPU, and processes can only take the card in turn. So each run gets
a thread and a CUDA stream. One thread runs Python at a time, with its own random streams in place,
and gives way while the card works through what it has queued.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

import torch

from offbench.run.graph.arithmetic import Switches
from offbench.support import randomness
from offbench.support.devices import CPU

MOST_TOGETHER = 32  # PyTorch has no more streams to give out
LONG_TURN_SECONDS = 0.02  # about what the others have queued

Result = TypeVar("Result")
_thread = threading.local()


def together(runs: Sequence[Callable[[], Result]], device: torch.device) -> list[Result]:
    if len(runs) == 1:
        return [runs[0]()]
    queue = _Queue()
    turns = [_Turn(queue, device) for _ in runs]
    with ThreadPoolExecutor(len(runs)) as pool:
        return list(pool.map(_Turn.take_all, turns, runs))


def give_way() -> None:
    """Let the other runs go on. What was queued since the last call keeps the card busy."""
    if turn := getattr(_thread, "turn", None):
        turn.give_way(drain=False)


def give_way_if_long() -> None:
    """Between small pieces of work, each of which would otherwise wait for a round of updates."""
    turn = getattr(_thread, "turn", None)
    if turn and time.monotonic() - turn.began >= LONG_TURN_SECONDS:
        turn.give_way(drain=False)


def wait_for_device() -> None:
    """Before reading a tensor, which would otherwise hold up every other run."""
    if turn := getattr(_thread, "turn", None):
        turn.give_way(drain=True)


def own_stream() -> torch.cuda.Stream:
    """To capture on. cuBLAS keeps scratch memory for each stream, which two runs must not share."""
    turn = getattr(_thread, "turn", None)
    return turn.stream if turn else torch.cuda.Stream()


class _Queue:
    """A lock that is handed on in order. A plain one would go back to whoever just left it."""

    def __init__(self) -> None:
        self._guard, self._tickets = threading.Lock(), deque[threading.Event]()

    def enter(self) -> None:
        ticket = threading.Event()
        with self._guard:
            self._tickets.append(ticket)
            self._tickets[0].set()
        ticket.wait()

    def leave(self) -> None:
        with self._guard:
            self._tickets.popleft()
            if self._tickets:
                self._tickets[0].set()


class _Turn:
    def __init__(self, queue: _Queue, device: torch.device) -> None:
        self.queue, self.on_gpu = queue, device.type == "cuda"
        self.random = randomness.get_state(CPU)
        self.queued: torch.cuda.Event | None = None
        if self.on_gpu:
            self.stream, self.switches = torch.cuda.Stream(device), Switches.now()
            # A graph draws from the generator's state as of its capture, so each run has its own.
            self.generator = torch.cuda.default_generators[device.index]
            self.generator_state = self.generator.clone_state()

    def take_all(self, run: Callable[[], Result]) -> Result:
        _thread.turn = self
        self._begin()
        try:
            with torch.cuda.stream(self.stream) if self.on_gpu else nullcontext():
                return run()
        finally:
            _thread.turn = None
            self.queue.leave()

    def give_way(self, drain: bool) -> None:
        self.random, awaited = randomness.get_state(CPU), self.queued
        if self.on_gpu:
            self.switches = Switches.now()
            self.queued = self.stream.record_event(torch.cuda.Event(blocking=True))
            awaited = self.queued if drain else awaited
        self.queue.leave()
        try:
            if awaited:
                awaited.synchronize()
        finally:
            self._begin()

    def _begin(self) -> None:
        self.queue.enter()
        self.began = time.monotonic()
        randomness.set_state(self.random, CPU)
        if self.on_gpu:
            self.generator.graphsafe_set_state(self.generator_state)
            self.switches.set()
