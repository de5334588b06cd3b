"""Choosing how a run takes its updates: eagerly, compiled, or as a CUDA graph, fused or not."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from offbench.agent import Data
from offbench.evaluation.policy import Policy
from offbench.protocol.record import Mode
from offbench.run.graph.eager import EagerUpdater, NoFastPath
from offbench.run.graph.onednn import fastest_products
from offbench.run.spec import Spec
from offbench.support import randomness
from offbench.support.devices import keep_freed_memory, subnormals_as_zero
from offbench.support.errors import OffbenchError

# Takes one update of the given phase; gives the metrics' names, and their values as one tensor.
Updater = Callable[[Hashable], tuple[tuple[str, ...], Tensor]]

# Past either of these, compiling repays its minute: by sparing overhead, or memory traffic.
WORTH_COMPILING_UPDATES = 25_000
WORTH_COMPILING_FLOPS = 8e12

log = logging.getLogger(__name__)


def wanted_mode(spec: Spec) -> Mode:
    """From counted work, never from a clock or the cache: one command always gets one mode."""
    if spec.options.compile is False or not spec.takes_updates:
        return "eager"
    if spec.device.type == "cuda":
        return "cuda-fused" if spec.steps >= WORTH_COMPILING_UPDATES else "cuda-graph"
    if spec.options.compile or spec.precision == "bf16":  # eager casts would cost what bf16 saves
        return "compiled"
    # A suite's seeds share one graph. A tuning run, on another seed, has its graph to itself.
    seeds = spec.suite.seeds if spec.suite else ()
    updates = spec.steps * (len(seeds) if spec.seed in seeds else 1)
    flops = updates * max(spec.cost.update_flops.values())
    long = updates >= WORTH_COMPILING_UPDATES or flops >= WORTH_COMPILING_FLOPS
    return "compiled" if long else "eager"


def make_updater(
    spec: Spec, policy: Policy, kept: Mode | None = None, data: Data | None = None
) -> tuple[Updater, Mode]:
    """A resumed run has `kept` its mode, because another would round differently."""
    keep_freed_memory()
    updater, mode = _choose_updater(spec, policy, kept, data)
    if mode != "eager":
        log.info("Updates run as one graph: `print` and breakpoints in them need --no-compile.")
    return subnormals_as_zero()(fastest_products()(updater)), mode


def _choose_updater(
    spec: Spec, policy: Policy, kept: Mode | None, data: Data | None
) -> tuple[Updater, Mode]:
    mode = kept or wanted_mode(spec)
    data = data or spec.sampler(policy)
    eager = EagerUpdater(policy.agent, data, spec.device, spec.precision)
    if mode == "eager":
        return eager, mode
    try:
        with randomness.seeded(spec.seed, spec.device):
            return _fast_updater(spec, eager, mode), mode
    except NoFastPath as reason:
        if kept:
            raise OffbenchError(
                f"This run began in {mode} mode and cannot resume in it, because {reason}. "
                "Mend that, or choose another --out."
            ) from reason
        if mode == "cuda-fused":  # a plain graph needs no compiler
            with suppress(NoFastPath), randomness.seeded(spec.seed, spec.device):
                updater = _fast_updater(spec, eager, "cuda-graph")
                log.warning("Training without fused kernels, because %s.", reason)
                return updater, "cuda-graph"
        log.warning("Training eagerly, because %s.", reason)
        return eager, "eager"


def _fast_updater(spec: Spec, eager: EagerUpdater, mode: Mode) -> Updater:
    if spec.online and mode != "compiled":
        raise NoFastPath("its data grows, and a CUDA graph holds the sampling too")
    try:
        return _compiled(spec, eager) if mode == "compiled" else _captured(spec, eager, mode)
    except (ImportError, AttributeError, TypeError) as error:
        raise NoFastPath(f"PyTorch {torch.__version__} has changed ({error})") from error


def _compiled(spec: Spec, eager: EagerUpdater) -> Updater:
    from offbench.run.graph import agreement, compiled, trace

    probe, phases = spec.build(), spec.cost.phases
    logged = spec.sampler(probe)  # an online run's own is still empty
    traces = {p: trace.trace_update(probe.agent, logged, p, spec.precision) for p in phases}
    programs = {phase: compiled.load(traced) for phase, traced in traces.items()}
    with fastest_products():
        agreement.require_agreement(
            compiled.CompiledUpdater(eager.agent, logged, programs),
            EagerUpdater(eager.agent, logged, spec.device, spec.precision),
            phases,
        )
    return compiled.CompiledUpdater(eager.agent, eager.data, programs)


def _captured(spec: Spec, eager: EagerUpdater, mode: Mode) -> Updater:
    from offbench.run.graph import agreement, cuda_graph, trace

    probe = spec.build().to(spec.device)
    phases, precision = spec.cost.phases, spec.precision
    # What stops a trace also stops a capture, and is easier to name here.
    traces = {p: trace.trace_with_sampling(probe.agent, eager.data, p, precision) for p in phases}
    updates = {
        phase: cuda_graph.fused(eager.agent, traced)
        if mode == "cuda-fused"
        else partial(eager, phase)
        for phase, traced in traces.items()
    }
    updater = cuda_graph.CudaGraphUpdater(eager.agent, updates, spec.device)
    agreement.require_agreement(updater, eager, phases)
    return updater
