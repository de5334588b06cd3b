"""An action that the mask rules out is never played, and no value is backed up from it."""

import numpy as np
import pytest
import torch
from small_tasks import Slots, exported, slots_log
from support import FAST, build

import offbench
from offbench import OffbenchError


@pytest.mark.parametrize("name", ["bc", "dqn", "cql_discrete", "bcq_discrete", "iql", "dt"])
def test_only_allowed_actions_are_played(name):
    run = offbench.train(name, slots_log(), env=Slots, steps=20, **FAST)
    assert run.record.evaluation.lengths == (10, 10)
    policy = offbench.load_policy(run)
    for only in range(3):
        policy.reset()
        assert policy.act([0.5], action_mask=np.arange(3) == only) == only


def test_the_export_takes_the_mask():
    policy = build("dqn", slots_log())[0]
    for only in (0, 2):
        mask = {"observation.action_mask": np.array([np.arange(3) == only])}
        assert exported(policy, mask, observation=[[0.5]]) == only


def test_a_target_is_of_the_best_action_that_is_allowed():
    raw = {"reward_normalization": "none", "discount": 0.5, "learning_rate": 3e-3}
    run = offbench.train("dqn", slots_log(), steps=1500, **raw)
    policy = offbench.load_policy(run)
    seen = policy.units.observations(torch.tensor([[0.5, 1, 1, 1]]))
    best_free = 5 / 2 + 2 / 4 + 1 / 4  # on average; with no mask it would be 5
    q = policy.agent.q_value(seen, torch.tensor([2])).item()
    assert q == pytest.approx(1 + best_free, abs=0.5)


def test_a_mask_that_contradicts_the_log_is_refused():
    log = slots_log()
    log["action_mask"] = np.roll(np.eye(3)[log["actions"]], 1, axis=1)
    log["action_mask"][:40] = 1
    with pytest.raises(OffbenchError, match="rules out 90% of the logged actions"):
        build("dqn", log)
