"""Each policy's value beside the logged policy's, and whether the difference can be believed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from offbench.data.dataset import Dataset, chunks
from offbench.deploy.estimate.choices import (
    Choices,
    as_read_by,
    depends_on_history,
    logged_choices,
    policy_choices,
    replayed_choices,
    require_valuable,
)
from offbench.deploy.estimate.fitted_q import Values, fit_values
from offbench.deploy.estimate.importance import Reweighted
from offbench.deploy.estimate.sample import SAMPLED_STEPS, Sample
from offbench.deploy.estimate.simulated import Simulator
from offbench.deploy.estimate.support import Support
from offbench.evaluation.policy import Policy
from offbench.support import devices, randomness
from offbench.support.errors import OffbenchError
from offbench.support.schema import Model

LONGEST_HORIZON = 1000
UPDATES_PER_STEP, FEWEST_UPDATES, MOST_UPDATES = 20, 1000, 6000  # by the steps that a return spans
NORMAL_95, STUDENT_95 = 1.96, 3.18  # the second for the spread of four members
MOST_UNSUPPORTED = 0.2
FEWEST_EPISODES, FEWEST_SAMPLED_STEPS = 10, 1000
RESAMPLES = 200


class Interval(Model):
    value: float
    low: float
    high: float


class PolicyEstimate(Model):
    run: str
    value: Interval  # between the next two, and as wide as both
    fitted_q: Interval | None = None  # not for a policy that has a memory
    simulated: Interval
    importance_sampling: Interval | None = None  # these three need the logger's probabilities
    doubly_robust: Interval | None = None
    effective_episodes: float | None = None
    action_distance: float
    unsupported: float
    verdict: Literal["better", "worse", "cannot tell"] = "cannot tell"
    reason: str = ""


class Comparison(Model):
    dataset: str
    discount: float
    horizon: int | None  # null where a discount alone ends the return
    steps: int  # these two count what was read, which is a sample of a large log
    episodes: int
    logged: Interval
    model_error: float  # how far fitted Q evaluation is from the logged policy's known value
    policies: list[PolicyEstimate]  # the best first, and the unsupported last


def compare(
    policies: Mapping[str, Policy],
    dataset: Dataset,
    discount: float | None = None,
    updates: int | None = None,
    seed: int = 0,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    sampled_steps: int = SAMPLED_STEPS,
) -> Comparison:
    """Values are returns from the log's first observations, in its own rewards.

    They are of as many steps as its episodes have; or with a `discount`, without end.
    """
    _require_usable(dataset, discount or 0)
    if sampled_steps < FEWEST_SAMPLED_STEPS:
        raise OffbenchError(f"--sample must be at least {FEWEST_SAMPLED_STEPS}.")
    for policy in list(policies.values())[:1]:
        dataset = as_read_by(policy, dataset)
    horizon = None if discount is not None else min(int(dataset.lengths.max()), LONGEST_HORIZON)
    sample = Sample(dataset, 1.0 if discount is None else discount, sampled_steps, seed, horizon)
    count = updates or int(np.clip(UPDATES_PER_STEP * sample.reach, FEWEST_UPDATES, MOST_UPDATES))

    def fit(choices: Choices) -> Values:
        with randomness.seeded(seed, devices.CPU):  # so that no estimate depends on its company
            return fit_values(sample, choices, count)

    def estimate(name: str, policy: Policy) -> PolicyEstimate:
        with randomness.seeded(seed, devices.CPU):
            simulated = _of_members(simulator.returns(policy, name))
            if remembers := depends_on_history(policy, sample.observations(sample.rows[:64])):
                rows, choices = replayed_choices(policy, name, sample)
            else:
                choices = policy_choices(policy, name, sample)
        near = Support(sample, rows) if remembers else support
        found = PolicyEstimate(
            run=name,
            value=_around(simulated.value, simulated.high - simulated.value + error),
            simulated=simulated,
            action_distance=near.action_distance(choices),
            unsupported=near.unsupported_share(choices),
        )
        found = found if remembers else _with_fitted_q(found, sample, choices, fit(choices), error)
        return judge(found, logged, dataset.episodes)

    with devices.threads(1):
        for name, policy in policies.items():
            with randomness.seeded(seed, devices.CPU):
                require_valuable(policy, name, dataset)
        on_progress(0, len(policies) + 1)
        logged, error = _logged_value(sample, fit(logged_choices(sample)))
        with randomness.seeded(seed, devices.CPU):
            support, simulator, estimates = Support(sample, sample.rows), Simulator(sample), []
        for done, (name, policy) in enumerate(policies.items(), 1):
            on_progress(done, len(policies) + 1)
            estimates.append(estimate(name, policy))
    estimates.sort(key=lambda each: (each.unsupported > MOST_UNSUPPORTED, -each.value.value))
    return Comparison(
        dataset=dataset.origin.id,
        discount=sample.discount,
        horizon=horizon,
        steps=len(sample.rows),
        episodes=len(sample.episodes),
        logged=logged,
        model_error=error,
        policies=estimates,
    )


def judge(found: PolicyEstimate, logged: Interval, episodes: int) -> PolicyEstimate:
    def side(interval: Interval) -> int:
        return (interval.low > logged.high) - (interval.high < logged.low)

    ahead, second = side(found.value), found.doubly_robust
    if episodes < FEWEST_EPISODES:
        return found.replace(reason=f"the log has fewer than {FEWEST_EPISODES} episodes")
    if found.unsupported > MOST_UNSUPPORTED:
        return found.replace(reason="it often acts as the log never did")
    if not ahead:
        return found.replace(reason="its interval meets the logged policy's")
    if second and (found.effective_episodes or 0) >= FEWEST_EPISODES and side(second) == -ahead:
        return found.replace(reason="the estimators disagree")
    return found.replace(verdict="better" if ahead > 0 else "worse")


def _require_usable(dataset: Dataset, discount: float) -> None:
    name = dataset.origin.id
    if not 0 <= discount < 1:
        raise OffbenchError("--discount must be at least 0, and below 1.")
    if not dataset.has_rewards:
        raise OffbenchError(f"{name} has no rewards, so nothing can be valued on it.")
    if dataset.without_actions is not None:
        raise OffbenchError(f"Some episodes of {name} have no actions, which an estimate needs.")
    if dataset.images:
        raise OffbenchError(f"{name} has images, which these estimators cannot read.")
    if dataset.episodes < 2:
        raise OffbenchError(f"{name} is one episode, and an interval needs several.")


def _logged_value(sample: Sample, values: Values) -> tuple[Interval, float]:
    """Its episodes' own returns. Only what follows a cut-off end comes from the fitted values."""
    dataset, discount, last = sample.dataset, sample.discount, sample.last
    # Without a final observation, the last step's own value stands for it and all that follows.
    rest = np.where(
        dataset.has_final[sample.episodes] | ~sample.goes_on(last),
        discount * values.following(last).mean(0),
        values.logged(last).mean(0) - dataset.rewards[last],
    )
    returns = _discounted_returns(sample) + discount ** (last - sample.first) * rest
    logged = _around(returns.mean(), NORMAL_95 * returns.std(ddof=1) / len(returns) ** 0.5)
    return logged, abs(float(values.own(sample.first).mean()) - logged.value)


def _discounted_returns(sample: Sample) -> np.ndarray:
    dataset = sample.dataset
    returns = np.zeros(dataset.episodes)
    for part in chunks(dataset.steps):
        rows = np.arange(part.start, part.stop)
        episodes = sample.episode_of(rows)
        times = rows - dataset.starts[episodes]
        decay = sample.discount**times * (times < (sample.horizon or np.inf))
        np.add.at(returns, episodes, decay * dataset.rewards[part])
    return returns[sample.episodes]


def _of_members(returns: np.ndarray, error: float = 0.0) -> Interval:
    """From (members, starts)."""
    members = STUDENT_95 * returns.mean(1).std(ddof=1)
    starts = NORMAL_95 * returns.mean(0).std(ddof=1) / returns.shape[1] ** 0.5
    return _around(returns.mean(), np.hypot(members, starts) + error)


def _with_fitted_q(
    found: PolicyEstimate, sample: Sample, choices: Choices, values: Values, error: float
) -> PolicyEstimate:
    episodes = len(sample.episodes)
    both = _of_members(values.own(sample.first), error), found.simulated
    low, high = min(each.low for each in both), max(each.high for each in both)
    value = Interval(value=(both[0].value + both[1].value) / 2, low=low, high=high)
    found = found.replace(value=value, fitted_q=both[0])
    if sample.dataset.action_probabilities is None:
        return found
    agrees = choices(sample.opening).numpy() == sample.dataset.actions[sample.opening]
    reweighted = Reweighted(sample, agrees.mean(0), values)
    return found.replace(
        importance_sampling=_bootstrap(reweighted.importance_sampling, episodes),
        doubly_robust=_bootstrap(reweighted.doubly_robust, episodes, error),
        effective_episodes=reweighted.effective_episodes(),
    )


def _bootstrap(
    estimator: Callable[[np.ndarray], float | None], episodes: int, error: float = 0.0
) -> Interval | None:
    if (value := estimator(np.ones(episodes))) is None:
        return None
    # Exponential weights in place of counts, so that no resample loses the last follower.
    rng = np.random.default_rng(0)
    draws = [estimator(rng.exponential(size=episodes)) or 0.0 for _ in range(RESAMPLES)]
    low, high = np.percentile(draws, [2.5, 97.5])
    return Interval(value=value, low=min(low, value) - error, high=max(high, value) + error)


def _around(value: float, radius: float) -> Interval:
    return Interval(value=value, low=value - radius, high=value + radius)
