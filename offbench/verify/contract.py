"""What every algorithm owes the harness. These need only a few updates of each phase."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from offbench.agent import Memory, Step
from offbench.evaluation.policy import Policy, load_policy
from offbench.run import state
from offbench.run.graph.eager import NoFastPath
from offbench.support import randomness
from offbench.support.devices import CPU
from offbench.verify.subject import Finding, Subject
from offbench.verify.tour import TASK, Tour


def seeding(subject: Subject) -> Finding:
    tour = Tour.of(subject)
    first, again, other = (tour.take(seed) for seed in (0, 0, 1))
    if name := _difference(first, again):
        return Finding(False, f"two runs with one seed differ in {name}")
    if not np.array_equal(_actions(subject, first), _actions(subject, again)):
        return Finding(False, "two runs with one seed act differently")
    if not _difference(first, other):
        return Finding(False, "another seed gives the same weights")
    return Finding(True, f"one seed gives one result{tour.extent}, and another gives another")


def resume(subject: Subject) -> Finding:
    tour = Tour.of(subject)
    if name := _difference(tour.take(0), tour.take(0, interrupted=True)):
        return Finding(False, f"a resumed run differs in {name}; keep all state in buffers")
    return Finding(True, f"stopped and resumed{tour.extent}, a run ends the same, bit for bit")


def reload(subject: Subject) -> Finding:
    policy = Tour.of(subject).take(0)
    with tempfile.TemporaryDirectory() as scratch:
        policy.save(Path(scratch, "policy"))
        loaded = load_policy(Path(scratch, "policy"), algorithm=subject.algorithm)
    if not np.array_equal(_actions(subject, policy), _actions(subject, loaded)):
        return Finding(False, "the saved policy acts differently; act() needs more than buffers")
    return Finding(True, "the saved policy acts the same")


def compiling(subject: Subject) -> Finding:
    from offbench.run.graph.noise import hoist_noise
    from offbench.run.graph.trace import trace_update, trace_with_sampling

    spec = Tour.of(subject).spec
    policy = spec.build()
    data = spec.sampler(policy)
    try:
        traces = [trace_update(policy.agent, data, phase) for phase in spec.cost.update_flops]
        for phase in spec.cost.phases:
            trace_with_sampling(policy.agent, data, phase)
        for trace in traces:
            hoist_noise(trace.graph)
    except NoFastPath as reason:
        return Finding(False, str(reason))
    return Finding(True, "the update can be recorded as one graph")


def bounds(subject: Subject) -> Finding:
    policy = Tour.of(subject).take(0)
    agent, size = policy.agent, policy.units.frames * policy.agent.info.observation_size
    low, high = (0, agent.info.action_size - 1) if subject.discrete else (-1, 1)
    memory: Memory = {}
    for time, spread in enumerate([1.0, 10.0, 1000.0]):
        step = Step(
            observations=spread * torch.randn(32, size),
            rewards=torch.zeros(32),
            timesteps=torch.full((32,), time),
            goals=spread * torch.randn(32, agent.info.goal_size) if agent.takes_goals else None,
        )
        with torch.no_grad():
            actions = agent.act(step, memory).flatten()
        if len(outside := actions[~((actions >= low - 1e-6) & (actions <= high + 1e-6))]):
            return Finding(False, f"act() gave {outside[0]:g}, which is not in [{low}, {high}]")
    return Finding(True, f"actions stay in [{low}, {high}], far from the data too")


def _actions(subject: Subject, policy: Policy) -> np.ndarray:
    starts = np.random.default_rng(0).normal(size=(16, 2)).astype(np.float32)
    with randomness.seeded(0, CPU):
        return TASK.play(starts, subject.player(policy))["actions"]


def _difference(first: Policy, second: Policy) -> str | None:
    ours, theirs = (state.capture(policy.agent)["tensors"] for policy in (first, second))
    return next((name for name in ours if not torch.equal(ours[name], theirs[name])), None)


CHECKS: dict[str, Callable[[Subject], Finding]] = {
    check.__name__: check for check in (seeding, resume, reload, compiling, bounds)
}
