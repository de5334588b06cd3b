"""Each policy's value beside the logged policy's, and whether the difference can be believed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from offbench.data.dataset import Dataset, chunks
from offbench.deploy.estimate.choices import (
    Choices,
    logged_choices,
    policy_choices,
    require_valuable,
)
from offbench.deploy.estimate.fitted_q import Values, fit_values
from offbench.deploy.estimate.importance import Reweighted
from offbench.deploy.estimate.sample import SAMPLED_STEPS, Sample
from offbench.deploy.estimate.support import Support
from offbench.evaluation.policy import Policy
from offbench.support import devices, randomness
from offbench.support.errors import OffbenchError
from offbench.support.schema import Model

DISCOUNT, UPDATES = 0.99, 6000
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
    fitted_q: Interval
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
    steps: int  # these two count what was read, which is a sample of a large log
    episodes: int
    logged: Interval
    model_error: float  # how far fitted Q evaluation is from the logged policy's known value
    policies: list[PolicyEstimate]  # the best first


def compare(
    policies: Mapping[str, Policy],
    dataset: Dataset,
    discount: float = DISCOUNT,
    updates: int = UPDATES,
    seed: int = 0,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    sampled_steps: int = SAMPLED_STEPS,
) -> Comparison:
    """Values are discounted returns from the log's first observations, in its own rewards."""
    _require_usable(dataset, discount)
    if sampled_steps < FEWEST_SAMPLED_STEPS:
        raise OffbenchError(f"--sample must be at least {FEWEST_SAMPLED_STEPS}.")
    sample = Sample(dataset, discount, sampled_steps, seed)

    def fit(choices: Choices) -> Values:
        with randomness.seeded(seed, devices.CPU):  # so that no estimate depends on its company
            return fit_values(sample, choices, updates)

    def estimate(name: str) -> PolicyEstimate:
        with randomness.seeded(seed, devices.CPU):
            choices = policy_choices(policies[name], name, sample)
        found = _estimate(name, sample, support, choices, fit(choices), error)
        return judge(found, logged, dataset.episodes)

    with devices.threads(1):
        for name, policy in policies.items():
            with randomness.seeded(seed, devices.CPU):
                require_valuable(policy, name, dataset)
        on_progress(0, len(policies) + 1)
        logged, error = _logged_value(sample, fit(logged_choices(sample)))
        support, estimates = Support(sample), []
        for done, name in enumerate(policies, 1):
            on_progress(done, len(policies) + 1)
            estimates.append(estimate(name))
    estimates.sort(key=lambda estimate: -estimate.fitted_q.value)
    return Comparison(
        dataset=dataset.origin.id,
        discount=discount,
        steps=len(sample.rows),
        episodes=len(sample.episodes),
        logged=logged,
        model_error=error,
        policies=estimates,
    )


def judge(found: PolicyEstimate, logged: Interval, episodes: int) -> PolicyEstimate:
    def side(interval: Interval) -> int:
        return (interval.low > logged.high) - (interval.high < logged.low)

    ahead, second = side(found.fitted_q), found.doubly_robust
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
        (dataset.has_final | dataset.terminated)[sample.episodes],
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
        decay = sample.discount ** (rows - dataset.starts[episodes])
        np.add.at(returns, episodes, decay * dataset.rewards[part])
    return returns[sample.episodes]


def _estimate(
    name: str, sample: Sample, support: Support, choices: Choices, values: Values, error: float
) -> PolicyEstimate:
    firsts, episodes = values.own(sample.first), len(sample.episodes)
    members = STUDENT_95 * firsts.mean(1).std(ddof=1)
    starts = NORMAL_95 * firsts.mean(0).std(ddof=1) / episodes**0.5
    found = PolicyEstimate(
        run=name,
        fitted_q=_around(firsts.mean(), np.hypot(members, starts) + error),
        action_distance=support.action_distance(choices),
        unsupported=support.unsupported_share(choices),
    )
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
