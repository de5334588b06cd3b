"""An observation's values keep their meaning, in whatever order a log or a Dict has them."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import offbench
from offbench import OffbenchError
from offbench.deploy.estimate.choices import require_valuable
from offbench.envs.choice import Choice
from offbench.online import finetune
from offbench.run.task import make_task

QUICK = {"steps": 2, "episodes": 2, "progress_checks": 0}
ROWS = 200
RNG = np.random.default_rng(0)
LEVEL, FLOW = RNG.uniform(10, 11, (ROWS, 1)), RNG.uniform(-1, 0, (ROWS, 2))
REST = {
    "actions": RNG.uniform(-1, 1, ROWS),
    "rewards": RNG.normal(size=ROWS),
    "dones": np.arange(ROWS) % 5 == 4,
}
FLAT = {"observations": np.hstack([LEVEL, FLOW])} | REST
NAMED = {"observations": {"level": LEVEL, "flow": FLOW}} | REST


class Tank(gym.Env):
    """Its keys are not in alphabetical order, and Gymnasium flattens them as they stand."""

    observation_space = spaces.Dict(level=spaces.Box(-20, 20, (1,)), flow=spaces.Box(-20, 20, (2,)))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.see(), {}

    def see(self):
        return {
            "level": self.np_random.uniform(10, 11, 1),
            "flow": self.np_random.uniform(-1, 0, 2),
        }

    def step(self, action):
        self.time += 1
        return self.see(), float(action[0]), False, self.time == 5, {}


def flat_tank():
    return gym.wrappers.FlattenObservation(Tank())


def fitted(source, env, **reading):
    return make_task(offbench.load_dataset(source, **reading), Choice.of(env)).dataset


def table(**columns):
    pd.DataFrame({k: v.ravel() for k, v in (columns | REST).items()}).to_csv("log.csv", index=False)
    return "log.csv"


def test_a_dict_and_its_flattened_form_train_the_same_policy():
    plain, keyed, wrapped = (
        offbench.train("bc", data, env=env, out=f"run-{index}", **QUICK)
        for index, (data, env) in enumerate([(FLAT, flat_tank), (FLAT, Tank), (NAMED, flat_tank)])
    )
    returns = plain.record.evaluation.returns
    assert keyed.record.evaluation.returns == wrapped.record.evaluation.returns == returns
    action = offbench.load_policy(plain).act([10.5, -0.2, -0.7])
    assert offbench.load_policy(keyed).act({"flow": [-0.2, -0.7], "level": [10.5]}) == action
    assert offbench.load_policy(wrapped).act([10.5, -0.2, -0.7]) == action


@pytest.mark.parametrize(
    ("names", "level_at"),
    [
        (["obs_0", "obs_1", "obs_2"], 0),
        (["Level", "flow_in", "flow_out"], 0),
        (["flow0", "flow1", "tank level"], 2),
        (["flow_in", "flow_out", "height"], 2),
    ],
)
def test_the_names_of_columns_settle_the_order(names, level_at):
    source = table(**dict(zip(names, FLAT["observations"].T, strict=True)))
    space = fitted(source, Tank, observations=names).observation_space
    assert space.spans["level"] == slice(level_at, level_at + 1)


def test_a_discrete_part_may_be_one_column_or_one_hot():
    space = gym.make("Blackjack-v1").observation_space
    hands = np.column_stack([RNG.integers(part.n, size=ROWS) for part in space])
    one_hot = np.stack([spaces.flatten(space, tuple(hand)) for hand in hands])
    for observations in (hands, one_hot):
        arrays = REST | {"observations": observations, "actions": np.arange(ROWS) % 2}
        assert np.array_equal(fitted(arrays, "Blackjack-v1").observations, one_hot)


def test_columns_that_part_a_key_are_refused():
    columns = {"flow_in": FLOW[:, 0], "level": LEVEL, "flow_out": FLOW[:, 1]}
    with pytest.raises(OffbenchError, match="flow_in, level, flow_out do not line up"):
        fitted(table(**columns), Tank, observations=list(columns))


def test_logs_with_their_columns_in_different_orders_are_joined_by_name():
    source = table(level=LEVEL, flow=FLOW[:, 0])
    orders = ["level", "flow"], ["flow", "level"]
    both = offbench.load_dataset([offbench.load_dataset(source, observations=o) for o in orders])
    assert both.observations[:, 0] == pytest.approx(np.tile(LEVEL[:, 0], 2))


def saved(name, arrays):
    np.savez(name, **arrays, **REST)
    return name


def test_pooled_episodes_follow_a_flat_log(offbench_cli, monkeypatch):
    offbench.train(
        "bc",
        saved("flat.npz", {"observations": FLAT["observations"]}),
        env=Tank,
        out="run",
        **QUICK,
    )
    named = saved("named.npz", {"observations/level": LEVEL, "observations/flow": FLOW})
    joined, join = [], finetune.join
    monkeypatch.setattr(finetune, "join", lambda each: joined.append(join(each)) or joined[0])
    online = [
        "--mode",
        "rlpd",
        "--online-steps",
        "6",
        "--warmup-steps",
        "5",
        "--updates-per-step",
        "1",
    ]
    offbench_cli("finetune", "run", "--pool", named, "--out", "more", *online)
    assert joined[0].observations[:, 0] == pytest.approx(np.tile(LEVEL[:, 0], 2))


def test_a_policy_is_not_estimated_on_a_log_in_another_order():
    policy = offbench.load_policy(offbench.train("bc", FLAT, env=Tank, **QUICK))
    require_valuable(policy, "bc", offbench.load_dataset(FLAT))
    with pytest.raises(OffbenchError, match=r"reads level\[0\], flow.* logs flow\[0\]"):
        require_valuable(policy, "bc", offbench.load_dataset(NAMED))


def test_an_exported_policy_is_given_the_parts_in_its_own_order(offbench_cli):
    run = offbench.train("bc", FLAT, env=Tank, out="run", **QUICK)
    offbench_cli("export", "run", "--out", "policy.onnx")
    ours, exported = (
        offbench.evaluate(policy, env=Tank, env_kwargs={"max_episode_steps": 5}, episodes=2)
        for policy in (offbench.load_policy(run), "policy.onnx")
    )
    assert exported.returns == pytest.approx(ours.returns, abs=1e-4)
