"""The loader, the scoring and the tables, used by code that offbench did not train."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support import CARTPOLE, FAST, PENDULUM, random_rows, rows

import offbench
from offbench import OffbenchError
from offbench.catalog.readers.d4rl import local_path
from offbench.evaluation.rollout import Stream, episode_seeds
from offbench.reporting.checks import check

SUITE = f"""name = "mine"
seeds = [0, 1]
algorithms = ["bc"]
datasets = [{{ id = "{PENDULUM}", episodes = 2 }}]
"""


def damping(observation):
    return -0.3 * observation[..., 2:]


def as_d4rl_would(log):
    """Row by row."""
    kept = [row for row in range(len(log["rewards"]) - 1) if not log["timeouts"][row]]
    names = "observations", "actions", "rewards", "terminals"
    following = log["observations"][[row + 1 for row in kept]]
    return {name: log[name][kept] for name in names} | {"next_observations": following}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, name)


@pytest.mark.parametrize("steps", [47, 53, 60])  # it ends in a termination, a cut, a time limit
@pytest.mark.parametrize("discrete", [False, True])
def test_transitions_are_those_of_qlearning_dataset(steps, discrete):
    log = random_rows(steps, discrete=discrete)
    log["actions"] = log["actions"] * 2 + 1 if discrete else log["actions"]
    dataset = offbench.load_dataset(log)
    assert len(dataset) == steps
    assert_same(dataset.transitions(), as_d4rl_would(log))


@pytest.mark.parametrize(
    ("name", "sizes"), [("hopper-medium-v2", (11, 3)), ("antmaze-umaze-v2", (29, 8))]
)
def test_so_are_those_of_a_d4rl_file(name, sizes):
    log = random_rows(70, *sizes)
    log["terminals"][[7, 39]] = True  # two in a row, and one on the last step that is allowed
    Path("d4rl").mkdir()
    path = Path("d4rl") / local_path(name).name
    with h5py.File(path, "w") as file:
        file.update(log)
    assert_same(offbench.load_dataset(path).transitions(), as_d4rl_would(log))


def test_episodes_come_one_at_a_time():
    log = rows(
        [0, 1, 2, 3, 4], [1, 2, 3, 4, 5], terminals=[0, 1, 0, 0, 0], timeouts=[0, 0, 0, 0, 1]
    )
    first, second = offbench.load_dataset(log).iterate_episodes()
    assert first["rewards"].tolist() == [1, 2] and second["actions"].tolist() == [[2], [3], [4]]
    assert first["terminals"].tolist() == [0, 1] and not first["timeouts"].any()
    assert second["timeouts"].tolist() == [0, 0, 1]


def test_a_function_earns_what_it_does_in_a_plain_loop():
    env, returns = offbench.make_env(PENDULUM), []
    for seed in episode_seeds(5, Stream.FINAL, 3):
        observation, total = env.reset(seed=seed)[0], 0
        for _ in range(200):
            observation, reward, *_ = env.step(damping(observation))
            total += reward
        returns.append(total)
    result = offbench.evaluate(damping, PENDULUM, episodes=3, seed=5)
    assert result.returns == pytest.approx(returns)
    references = offbench.load_dataset(PENDULUM).origin.environment.references
    share = (np.mean(returns) - references.random) / (references.expert - references.random)
    assert result.score == pytest.approx(100 * share)
    assert offbench.evaluate(damping, PENDULUM, episodes=3, seed=5, batched=True) == result


def test_d4rl_is_scored_without_its_data():
    result = offbench.evaluate(lambda observation: torch.zeros(3), "hopper-medium-v2", episodes=2)
    assert result.score == pytest.approx(100 * (result.mean_return + 20.272) / 3254.572, 1e-4)


def test_a_policy_with_memory_is_reset_and_told_its_rewards():
    class Counting:
        totals = ()

        def reset(self):
            self.totals = [*self.totals, 0]

        def act(self, observation, reward):
            self.totals[-1] += reward
            observation[:] = 0  # which must not reach the simulator
            return 1

    policy = Counting()
    result = offbench.evaluate(policy.act, CARTPOLE, episodes=3)
    assert policy.totals == [total - 1 for total in result.returns]


@pytest.mark.parametrize(
    ("dataset", "action", "message"),
    [
        ("hopper-medium-v2", 0.5, r"shape \(3,\), and gave \(\)"),
        ("hopper-medium-v2", ([0, 0, 0], None), "must return an action"),
        (PENDULUM, [np.nan], "not finite"),
        (CARTPOLE, 0.7, "not in Discrete"),
        (CARTPOLE, 2, "not in Discrete"),
    ],
)
def test_an_action_that_a_simulator_might_swallow_is_refused(dataset, action, message):
    with pytest.raises(OffbenchError, match=message):
        offbench.evaluate(lambda observation: action, dataset)


@pytest.mark.parametrize("name", ["bc", pytest.param("dt", marks=pytest.mark.slow)])
def test_an_exported_file_earns_its_runs_returns(name, offbench_cli):
    run = offbench.train(name, PENDULUM, steps=5, **FAST)
    offbench_cli("export", run.folder, "--out", "policy.onnx", "--batch", 2)
    for flags in ([], ["--dataset", PENDULUM]):
        printed = offbench_cli("evaluate", "policy.onnx", "--episodes", 2, "--json", *flags).out
        assert json.loads(printed)["returns"] == pytest.approx(run.record.evaluation.returns, 1e-3)
    misfit = offbench_cli("evaluate", "policy.onnx", "--dataset", CARTPOLE, status=2).err
    assert "does not fit the environment" in misfit


def test_anyones_onnx_file_with_one_input_is_scored():
    from onnx import TensorProto, helper, numpy_helper

    gain = numpy_helper.from_array(np.array([[0], [0], [-0.3]], np.float32), "gain")
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])]
        for name, size in [("x", 3), ("y", 1)]
    ]
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "gain"], ["y"])], "g", *ends, [gain]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    Path("theirs.onnx").write_bytes(model.SerializeToString())
    ours, theirs = (offbench.evaluate(p, PENDULUM, episodes=2) for p in (damping, "theirs.onnx"))
    assert theirs.returns == pytest.approx(ours.returns, 1e-4)


@pytest.mark.parametrize("protocol", ["budget = { updates = 4 }", "rungs = [2, 4]"])
def test_saved_results_join_a_suites_tables_figures_and_site(protocol, offbench_cli):
    Path("mine.toml").write_text(SUITE + protocol)
    offbench_cli("benchmark", "mine.toml", "--workers", 1, "--together", 2, "--stop-at", 4)
    keywords = {"suite": "mine.toml", "save_as": "jax", "updates": 4}
    results = [offbench.evaluate(damping, PENDULUM, seed=seed, **keywords) for seed in (0, 1)]
    table = offbench_cli("leaderboard", "show", "mine.toml", "--against", "jax").out
    mean = np.mean([result.score for result in results])
    assert f"{mean:.1f} ± " in next(
        line for line in table.splitlines() if "jax (trained els" in line
    )
    assert "P(beats jax)" in table and "not ranked" not in table
    offbench_cli("plot", "mine.toml", "--kind", "improvement", "--out", "chances.svg")
    assert "trained elsewhere" in Path("chances.svg").read_text()
    offbench_cli("leaderboard", "build", "runs", "--out", "site")
    frame = offbench.load_results("runs").query("trained_elsewhere")
    assert frame.score.mean() == pytest.approx(mean) and frame.flops.isna().all()
    assert "trained_elsewhere" in {fault.field for fault in check(Path("runs/mine/jax"))[1]}

    with pytest.raises(OffbenchError, match="exists. Save under another name"):
        offbench.evaluate(damping, PENDULUM, **keywords)
    with pytest.raises(OffbenchError, match="holds a run of offbench"):
        offbench.evaluate(damping, PENDULUM, **keywords | {"save_as": "bc"}, overwrite=True)
    with pytest.raises(OffbenchError, match="fixes the environment, and 2 episodes"):
        offbench.evaluate(damping, PENDULUM, episodes=9, **keywords)


def test_a_run_is_scored_with_other_arguments(offbench_cli):
    run = offbench.train("bc", PENDULUM, steps=2, **FAST)
    flags = "--env-kwargs", "max_episode_steps=7", "--reference-returns", -100, 0
    found = json.loads(offbench_cli("evaluate", run.folder, "--json", *flags).out)
    assert found["lengths"] == [7, 7] and found["score"] == pytest.approx(
        100 + found["mean_return"]
    )
