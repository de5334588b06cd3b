"""Off-policy estimates, on logs whose answers are known."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import build, random_rows

import offbench
from offbench import OffbenchError
from offbench.agent import BaseConfig
from offbench.contract.spaces import ActionSpace
from offbench.deploy.estimate.compare import Interval, PolicyEstimate, compare, judge
from offbench.deploy.estimate.fitted_q import Values
from offbench.deploy.estimate.importance import Reweighted
from offbench.deploy.estimate.sample import Sample


@dataclass(frozen=True)
class Config(BaseConfig):
    standardize_observations: bool = False
    plays: tuple[int, ...] = (0, 1)  # in each of the two states


class Table(offbench.Agent):
    config: Config
    action_types = ("discrete", "continuous")

    def update(self, batch, phase):
        return {}

    def act(self, step, memory):
        actions = torch.tensor(self.config.plays)[step.observations[:, 0].long().clamp(0, 1)]
        return actions if self.info.discrete else actions.unsqueeze(-1).float()


def two_steps(episodes=400, ending="terminals"):
    """s₀ leads to s₁ and pays 0. There action 1 pays 1. The logger picks it with chance 0.3."""
    states = np.tile([0.0, 1.0], episodes)
    actions = (np.random.default_rng(0).random(2 * episodes) < 0.3).astype(int)
    return {
        "observations": states,
        "next_observations": np.ones(2 * episodes),
        "actions": actions,
        "rewards": states * actions,
        "action_probabilities": np.tile([0.7, 0.3], (2 * episodes, 1)),
        ending: states == 1,
    }


def compared(source, discount=0.9, **plays):
    policies = {name: build(Table, source, plays=table)[0] for name, table in plays.items()}
    return compare(policies, offbench.load_dataset(source), discount, updates=600)


def test_the_policy_is_asked_at_the_next_state_and_all_three_estimators_agree():
    found = compared(two_steps(), bad=(1, 0), good=(0, 1))
    good, bad = found.policies
    assert (good.run, good.verdict, bad.verdict) == ("good", "better", "worse")
    for estimate, truth in [(good, 0.9), (bad, 0.0)]:
        for interval in (estimate.fitted_q, estimate.importance_sampling, estimate.doubly_robust):
            assert interval.value == pytest.approx(truth, abs=0.02)
    assert found.logged.low < 0.27 < found.logged.high
    assert good.action_distance == pytest.approx(0.5, abs=0.05)


def test_value_goes_on_through_a_time_limit():
    found = compared(two_steps(ending="timeouts"), 0.5, good=(0, 1))
    (good,) = found.policies
    for interval in (good.fitted_q, good.importance_sampling, good.doubly_robust):
        assert interval.value == pytest.approx(0.5 / (1 - 0.5), abs=0.05)


def values_of(*tables):
    return Values(*(lambda rows, table=table: np.array([table])[:, rows] for table in tables))


def test_reweighting_follows_its_formulas():
    source = two_steps(2) | {"actions": [1, 1, 0, 1], "rewards": [1.0, 2, 3, 4]}
    values = values_of([1, 1, 2, 2], [5, 0, 7, 0], [6, 0, 8, 0])
    sample = Sample(offbench.load_dataset(source), 0.5)
    found = Reweighted(sample, np.array([0.6, 0.3, 0.7, 0.9]), values)
    # The weights are 2 and 1 after one step, and 2 and 3 after two.
    sampled = (2 * 1 + 1 * 3) / 3 + 0.5 * (2 * 2 + 3 * 4) / 5
    robust = 6 + (2 * (1 + 3 - 1) + 1 * (3 + 4 - 2)) / 3 + 0.5 * (2 * (2 - 1) + 3 * (4 - 2)) / 5
    assert found.importance_sampling(np.ones(2)) == pytest.approx(sampled)
    assert found.doubly_robust(np.ones(2)) == pytest.approx(robust)
    assert found.effective_episodes() == pytest.approx((9 / 5 + 0.5 * 25 / 13) / 1.5)
    nobody = Reweighted(sample, np.zeros(4), values)
    assert (nobody.importance_sampling(np.ones(2)), nobody.doubly_robust(np.ones(2))) == (None, 6)


@given(lengths=st.lists(st.integers(1, 7), min_size=2, max_size=6), seed=st.integers(0, 99))
def test_an_episode_that_has_ended_keeps_its_weight(lengths, seed):
    rng, steps, ends = np.random.default_rng(seed), sum(lengths), np.cumsum(lengths)
    source = {key: values[:steps] for key, values in two_steps(21).items()}
    source |= {"rewards": rng.random(steps), "terminals": np.isin(np.arange(steps), ends - 1)}
    del source["next_observations"]
    dataset = offbench.load_dataset(source)
    chances, counts = rng.choice([0, 0.25, 1, 1], steps), rng.exponential(size=len(lengths))
    ratios = np.split(chances / dataset.action_probabilities, ends[:-1])
    rewards, expected, effective = np.split(dataset.rewards, ends[:-1]), 0, 0
    for t in range(max(lengths)):
        weights = np.array([each[: t + 1].prod() for each in ratios])
        earned = np.array([each[t] if t < len(each) else 0 for each in rewards])
        followed = weights.any()
        if followed:
            expected += 0.9**t * (counts * weights) @ earned / (counts @ weights)
            running = sum(t < length for length in lengths)
            effective += 0.9**t * running * weights.sum() ** 2 / (weights @ weights)
    effective /= sum(0.9**t for length in lengths for t in range(length))
    found = Reweighted(Sample(dataset, 0.9), chances, values_of(*np.zeros((3, steps))))
    assert found.importance_sampling(counts) == (pytest.approx(expected) if followed else None)
    assert found.doubly_robust(counts) == pytest.approx(expected)
    assert found.effective_episodes() == pytest.approx(effective)


class Counting(Table):
    def act(self, step, memory):
        self.asked = getattr(self, "asked", 0) + len(step.observations)
        return super().act(step, memory)


def test_a_large_log_is_sampled_from_all_its_parts():
    source = two_steps(50_000)
    source["rewards"][:50_000] = 0  # so that action 1 pays a half on average
    policy = build(Counting, source)[0]
    found = compare({"good": policy}, offbench.load_dataset(source), 0.9, 600, sampled_steps=4000)
    (good,) = found.policies
    assert (found.steps, found.episodes, good.verdict) == (4000, 2000, "better")
    assert policy.agent.asked < 16_000
    assert found.logged.low < 0.9 * 0.3 * 0.5 < found.logged.high
    for interval in (good.fitted_q, good.importance_sampling, good.doubly_robust):
        assert interval.low < 0.45 < interval.high < interval.low + 0.3


def test_the_command_says_when_it_read_a_sample(offbench_cli):
    np.savez("log.npz", **two_steps(1000))
    offbench.train("bc", "log.npz", steps=10, out="run")
    command = "estimate", "run", "--dataset", "log.npz", "--steps", 10
    assert "--sample" not in offbench_cli(*command).err
    assert "1,000 of the log's 2,000 steps" in offbench_cli(*command, "--sample", 1000).err


def test_joint_actions_are_matched_to_the_logged_ones():
    values = (("off", 5), ("on", 5))
    plain = offbench.load_dataset(two_steps())
    dataset = replace(plain, action_space=ActionSpace(shape=(2,), values=values))
    (found,) = compare({"good": build(Table, dataset)[0]}, dataset, 0.9, 300).policies
    assert found.importance_sampling.value == pytest.approx(0.9)


class Seeker(Table):
    takes_goals = True

    def act(self, step, memory):
        return step.goals[:, 0].long()


def test_a_goal_conditioned_policy_is_given_the_logged_goal():
    source = two_steps()
    states, _ = source.pop("observations"), source.pop("next_observations")
    source["observations"] = {"achieved_goal": states, "desired_goal": np.ones(800)}
    dataset = offbench.load_dataset(source)
    (found,) = compare({"run": build(Seeker, source)[0]}, dataset, 0.9, 10).policies
    assert found.action_distance == pytest.approx((source["actions"] == 0).mean())


def test_actions_that_the_log_never_took_there_get_no_verdict():
    source = two_steps()
    spread = np.random.default_rng(1).uniform(0, 1, 800)
    source["actions"] = np.where(source["observations"] == 1, -spread, spread)
    source["rewards"] = source["observations"] * source["actions"]
    within, found = compared(source, beyond=(0, 1), within=(0, 0)).policies
    assert within.run == "within" and within.value.value < found.value.value
    assert found.unsupported > 0.4 and found.verdict == "cannot tell"
    assert found.importance_sampling is None


@pytest.mark.parametrize(
    ("changes", "episodes", "verdict"),
    [
        ({}, 50, "better"),
        ({}, 9, "cannot tell"),
        ({"value": Interval(value=9, low=0.5, high=12)}, 50, "cannot tell"),
        (
            {"doubly_robust": Interval(value=-5, low=-6, high=-4), "effective_episodes": 30},
            50,
            "cannot tell",
        ),
    ],
)
def test_a_verdict_needs_clear_evidence(changes, episodes, verdict):
    value = Interval(value=5, low=4, high=6)
    found = PolicyEstimate(run="", value=value, simulated=value, action_distance=0, unsupported=0)
    assert (
        judge(found.replace(**changes), Interval(value=0, low=-1, high=1), episodes).verdict
        == verdict
    )


class Clock(Table):
    def act(self, step, memory):
        return (step.timesteps % 2).long()


def test_a_policy_with_a_memory_is_played_in_a_model_of_the_task():
    source = two_steps()
    (found,) = compare({"run": build(Clock, source)[0]}, offbench.load_dataset(source)).policies
    assert found.fitted_q is None and found.verdict == "better"
    assert found.value.value == pytest.approx(1, abs=0.1)


def test_by_default_a_value_is_the_return_of_an_episode_as_long_as_the_logs():
    source = two_steps(ending="timeouts")
    found = compared(source, None, good=(0, 1))
    assert (found.horizon, found.discount) == (2, 1)
    assert found.logged.value == pytest.approx(source["rewards"].sum() / 400)
    assert found.policies[0].value.value == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("algorithm", "source", "message"),
    [
        (Seeker, two_steps(), "needs a goal"),
        ("bc", random_rows(discrete=True), "reads"),
        ("bc", two_steps() | {"actions": np.linspace(0, 1, 800)}, "actions of"),
    ],
    ids=["goal", "observations", "actions"],
)
def test_a_policy_that_cannot_be_valued_is_refused(algorithm, source, message):
    with pytest.raises(OffbenchError, match=message):
        compare({"run": build(algorithm, source)[0]}, offbench.load_dataset(two_steps()))


def test_a_real_log_with_probabilities(samples, offbench_cli):
    log = samples / "acrobot_dataset.csv"
    chances = offbench.load_dataset(log).action_probabilities
    assert chances[:2].tolist() == pytest.approx([0.4159157, 0.46244532])
    offbench.train("bc", log, steps=50, out="run")
    ends = "--unflagged-ends", "terminated", "--time-limit", 500
    found = json.loads(
        offbench_cli("estimate", "run", "--dataset", log, "--steps", 300, *ends, "--json").out
    )
    assert found["logged"]["value"] == pytest.approx(-326.8, abs=2)  # steps, which each cost 1
    assert found["policies"][0]["effective_episodes"] < 5 and found["policies"][0]["doubly_robust"]
