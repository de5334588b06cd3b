"""What every run checks of its final weights, since a broken one still gives a plausible score."""

from __future__ import annotations

import numpy as np
import torch

from offbench.agent import Agent
from offbench.data.dataset import DURATION, Dataset
from offbench.data.sampler import Sampler
from offbench.evaluation.policy import NonFiniteAction, Policy
from offbench.run.spec import Spec
from offbench.support import randomness

ROWS_FOR_Q = 2048
RUNAWAY_MARGIN = 0.25  # of the range that rewards allow; entropy bonuses and pessimism need some
FEWEST_ACTIONS, MOST_ACTIONS, ACTING_FLOPS = 8, 512, 1e9
CONSTANT_WITHIN = 1e-3  # of the range of the logged actions


def health_warnings(spec: Spec, policy: Policy) -> list[str]:
    with randomness.seeded(spec.seed, policy.device):
        found = _runaway_values(spec, policy), _constant_actions(spec, policy)
    return [warning for warning in found if warning]


def mean_q(policy: Policy, dataset: Dataset) -> float | None:
    if type(policy.agent).q_value is Agent.q_value:
        return None
    rows = ROWS_FOR_Q // 16 if dataset.images else ROWS_FOR_Q
    batch = Sampler(dataset, policy.units).pairs(rows)
    with torch.no_grad(), policy.evaluating():
        return policy.agent.q_value(batch.observations, batch.actions).mean().item()


def _runaway_values(spec: Spec, policy: Policy) -> str | None:
    task, config = spec.task, spec.config
    # Online, the rewards may exceed any that were logged.
    if spec.online or (q := mean_q(policy, task.dataset)) is None:
        return None
    discount = getattr(config, "discount", 1.0)
    if getattr(config, "semi_markov", False) and DURATION in task.dataset.extras:
        discount **= float(task.dataset.extra(DURATION).mean())
    horizon = 1 / (1 - discount) if discount < 1 else task.info.horizon
    extremes = torch.tensor([task.dataset.rewards.min(), task.dataset.rewards.max()])
    least, most = policy.units.rewards(extremes.to(policy.device)).tolist()
    low, high = min(least, 0) * horizon, max(most, 0) * horizon
    margin = RUNAWAY_MARGIN * (high - low)
    if low == high or low - margin <= q <= high + margin:
        return None
    return (
        f"The data's mean Q is {q:.4g}, and its rewards allow only {low:.4g} to {high:.4g}: the "
        "values are running away. Keep the policy nearer to the data."
    )


def _constant_actions(spec: Spec, policy: Policy) -> str | None:
    dataset = spec.task.dataset
    count = np.clip(ACTING_FLOPS // max(spec.cost.action_flops, 1), FEWEST_ACTIONS, MOST_ACTIONS)
    rows = np.random.default_rng(0).integers(dataset.steps, size=int(count))
    observations, logged = dataset.policy_inputs(rows), np.ptp(dataset.actions[rows], axis=0)
    if not (np.ptp(observations, axis=0).any() and logged.any()):
        return None
    policy.reset()
    try:
        with policy.evaluating():
            actions = np.array(policy.rehearse(observations)).reshape(len(rows), -1)
    except NonFiniteAction:
        return "The policy chooses an action that is not finite at a logged observation."
    finally:
        policy.reset()
    if dataset.action_space.discrete:
        varies = (actions != actions[0]).any()
    else:
        varies = (np.ptp(actions, axis=0) > CONSTANT_WITHIN * logged).any()
    return None if varies else f"The policy takes one action at all {len(rows)} logged steps tried."
