"""Choosing how a run takes its updates: eagerly, compiled, or as a CUDA graph."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable

from torch import Tensor

from offbench import randomness
from offbench.agent import Data
from offbench.data.sampler import Sampler
from offbench.devices import keep_freed_memory, subnormals_as_zero
from offbench.errors import OffbenchError
from offbench.evaluation.policy import Policy
from offbench.protocol.record import Mode
from offbench.training.eager import EagerUpdater, NoFastPath
from offbench.training.plan import Plan

# Takes one update of the given phase; gives the metrics' names, and their values as one tensor.
Updater = Callable[[Hashable], tuple[tuple[str, ...], Tensor]]

# Past either of these, compiling repays its minute: by sparing overhead, or memory traffic.
WORTH_COMPILING_UPDATES = 25_000
WORTH_COMPILING_FLOPS = 8e12

log = logging.getLogger(__name__)


def wanted_mode(plan: Plan) -> Mode:
    """From counted work, never from a clock or the cache: one command always gets one mode."""
    if plan.device.type == "cuda":
        return "cuda-graph" if plan.options.compile else "eager"
    if plan.options.compile is not None:
        return "compiled" if plan.options.compile else "eager"
    # A suite's seeds share one graph. A tuning run, on another seed, has its graph to itself.
    seeds = plan.suite.seeds if plan.suite else ()
    updates = plan.cost.steps * (len(seeds) if plan.options.seed in seeds else 1)
    flops = updates * max(plan.cost.update_flops.values())
    long = updates >= WORTH_COMPILING_UPDATES or flops >= WORTH_COMPILING_FLOPS
    return "compiled" if long else "eager"


def make_updater(
    plan: Plan, policy: Policy, kept: Mode | None = None, data: Data | None = None
) -> tuple[Updater, Mode]:
    """A resumed run has `kept` its mode, because another would round differently."""
    keep_freed_memory()
    updater, mode = _choose_updater(plan, policy, kept, data)
    return subnormals_as_zero()(updater), mode


def _choose_updater(
    plan: Plan, policy: Policy, kept: Mode | None, data: Data | None
) -> tuple[Updater, Mode]:
    mode = kept or wanted_mode(plan)
    data = data or Sampler(plan.recipe.task.dataset, policy.units)
    eager = EagerUpdater(policy.agent, data, plan.device)
    if mode == "eager":
        return eager, mode
    try:
        with randomness.seeded(plan.options.seed, plan.device):
            return _fast_updater(plan, eager, mode), mode
    except NoFastPath as reason:
        if kept:
            raise OffbenchError(
                f"This run began in {mode} mode and cannot resume in it, because {reason}. "
                "Mend that, or choose another --out."
            ) from reason
        log.warning("Training eagerly, because %s.", reason)
        return eager, "eager"


def _fast_updater(plan: Plan, eager: EagerUpdater, mode: Mode) -> Updater:
    from offbench.training.fast.trace import require_capturable, trace_update

    if plan.online and mode == "cuda-graph":
        raise NoFastPath("its data grows, and a CUDA graph holds the sampling too")
    # Always on the CPU: what stops a trace also stops a capture, and is easier to name here.
    probe = plan.recipe.build(plan.cost.steps)
    data = Sampler(plan.recipe.task.dataset, probe.units)
    traces = {phase: trace_update(probe.agent, data, phase) for phase in plan.cost.update_flops}
    if mode == "compiled":
        from offbench.training.fast.compiled import CompiledUpdater

        return CompiledUpdater(eager.agent, eager.data, traces)

    from offbench.training.fast.cuda_graph import CudaGraphUpdater

    require_capturable(probe.agent, data, traces.values())
    return CudaGraphUpdater(eager, traces)
