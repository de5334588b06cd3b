"""Trying a throwaway agent before a run, so that its faults show now and not hours in."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

from offbench.evaluation.policy import Policy
from offbench.evaluation.runner import LiveEpisode, task_of
from offbench.run.graph import arithmetic
from offbench.run.spec import Spec
from offbench.support import randomness
from offbench.support.devices import CPU

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    deterministic: bool
    cpu_twin: Policy | None  # takes a GPU run's weights to play its episodes, if that is quicker


def try_out(spec: Spec) -> Trial:
    assert spec.last_step
    _require_goal(spec)
    try:
        return _try_out(spec, deterministic=True)
    except RuntimeError as error:
        operator, lacking, _ = str(error).partition(" does not have a deterministic")
        if not lacking:
            raise
    log.warning("%s does not repeat exactly on a GPU, so neither will this run.", operator)
    return _try_out(spec, deterministic=False)


def _require_goal(spec: Spec) -> None:
    """Raises what scoring would, if the environment sets no goal that the agent can take."""
    environment = spec.task.environment
    if not (environment and spec.algorithm.agent_class.takes_goals):
        return
    from offbench.envs.build import make_env

    with randomness.seeded(0, CPU), make_env(environment, spec.options.allow_entry_points) as env:
        episode = LiveEpisode(env, 0, task_of(environment, 0))
        spec.build().flatten_goal(episode.goal)


def _try_out(spec: Spec, deterministic: bool) -> Trial:
    cost = spec.cost
    if cost.device != spec.device:  # a budget is counted on the CPU
        cost = replace(cost, device=spec.device)
    with arithmetic.chosen(spec.device, spec.precision, deterministic):
        assert cost.update_flops
        light = cost.acts_lightly()
    if spec.device == CPU or not light:
        return Trial(deterministic, None)
    with randomness.seeded(spec.seed, CPU):
        return Trial(deterministic, spec.build(cost.steps))
