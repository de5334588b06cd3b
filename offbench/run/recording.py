"""The record of a run that has trained and been scored."""

from __future__ import annotations

from typing import TYPE_CHECKING

from offbench.data.units import reward_recipe
from offbench.protocol.record import Record, RewardRecipe
from offbench.protocol.scores import CurvePoint, Evaluation
from offbench.run import provenance, rungs
from offbench.run.cost import action_seconds
from offbench.run.health import health_warnings

if TYPE_CHECKING:
    from offbench.run.training import Training


def record_of(run: Training, evaluation: Evaluation | None) -> Record:
    spec, identity, history = run.spec, run.identity, run.history
    assert identity.mode
    scale, shift = reward_recipe((spec.base or spec).config, spec.task.info)
    short = history.step < identity.steps
    curve = [CurvePoint(**point) for point in history.curve]
    curve += rungs.curve_so_far(run.folder, history.step)
    player = None if run.divergence else run.player()
    base = run.trained_base.stamp() if run.trained_base else None
    base_seconds = run.trained_base.record.seconds if run.trained_base else 0
    return Record(
        status="diverged" if run.divergence else "stopped" if short else "finished",
        entry=spec.entry,
        seed=identity.seed,
        suite=identity.suite,
        algorithm=identity.algorithm,
        earlier_source_hashes=identity.earlier_source_hashes,
        commit=run.commit,
        preset=spec.options.preset,
        settings=spec.settings,
        config=identity.config,
        reward_recipe=RewardRecipe(scale=scale, shift=shift - scale * spec.task.info.reward_offset),
        dataset=spec.dataset,
        environment=identity.environment,
        planned_updates=identity.steps,
        extended_from=identity.extended_from,
        updates=history.step,
        flops=spec.cost.setup_flops + history.flops + (base.flops if base else 0),
        flops_per_action=spec.cost.action_flops,
        tuning=spec.tuning,
        base=base,
        data_tools=identity.data_tools,
        online=identity.online,
        online_outcome=run.online.outcome(history) if run.online else None,
        mode=identity.mode,
        cohort=run.cohort,
        precision=identity.precision,
        deterministic=run.trial.deterministic,
        evaluation=evaluation,
        curve=tuple(sorted(curve, key=lambda point: point.step)),
        divergence=run.divergence,
        warnings=(*(health_warnings(spec, player) if player else ()), *history.warnings),
        seconds=round(history.seconds + base_seconds, 2),
        seconds_per_action=round(action_seconds(player, spec.task.dataset), 6) if player else None,
        device=provenance.device_name(spec.device),
        earlier_devices=identity.earlier_devices,
        threads=identity.threads,
        versions=provenance.versions(),
        command=provenance.command(spec, identity),
    )
