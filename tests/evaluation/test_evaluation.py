"""Rollouts, scores, the environment's fit, and loading a policy."""

import errno
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import save_file
from support import AGENTS, CARTPOLE, FAST, OFFBENCH, PENDULUM, build, random_rows, rows, weights

import offbench
from offbench import OffbenchError
from offbench.contract.spaces import ActionSpace
from offbench.envs.description import Environment, References
from offbench.evaluation import rollout
from offbench.evaluation.rollout import Stream, episode_seeds, evaluate


class Counting(gym.Env):
    """Pays `pay` a step. Lasts `length` steps, or as many as its seed says."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(0, 100, (1,))

    def __init__(self, length=None, pay=1.0):
        self.length, self.pay = length, pay

    def reset(self, *, seed=None, options=None):
        self.left = self.length or seed or 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.left > 0 and self.action_space.contains(action)
        self.left -= 1
        return np.zeros(1, np.float32), self.pay, self.left == 0, False, {}


gym.register("Counting-v0", Counting)
gym.register("Ten-v0", Counting, kwargs={"length": 10}, max_episode_steps=50)


def test_each_episode_is_counted_once_and_short_ones_are_not_favoured(monkeypatch):
    monkeypatch.setattr(rollout, "LARGEST_BATCH", 2)
    policy, _ = build("dt", rows([0, 1]))
    environment = Environment(id="Counting-v0")
    assert evaluate(policy, environment, [3, 3, 3, 3]).returns == (3, 3, 3, 3)
    uneven = evaluate(policy, environment, [1, 9, 2, 1, 7])
    assert uneven.returns == uneven.lengths == (1, 9, 2, 1, 7)


def test_a_batch_of_episodes_plays_as_each_would_alone():
    policy = offbench.load_policy(offbench.train("dt", CARTPOLE, steps=2, **FAST))
    together = evaluate(policy, policy.header.environment, [1, 2, 3]).returns
    alone, env = [], gym.make("CartPole-v1")
    for seed in (1, 2, 3):
        policy.reset()
        (observation, _), reward, ended, total = env.reset(seed=seed), 0.0, [False], 0
        while not any(ended):
            observation, reward, *ended, _ = env.step(policy.act(observation, reward))
            total += reward
        alone.append(total)
    assert len(set(alone)) > 1 and tuple(alone) == together


def test_scores_come_from_the_datas_own_references_or_not_at_all():
    own = Environment(
        id="Counting-v0",
        kwargs={"length": 3, "pay": 10},
        max_episode_steps=5,
        references=References(random=-20, expert=80),
    )
    dataset = offbench.load_dataset(rows([0, 1])).with_origin(environment=own)

    def result(out, source, env=None):
        evaluation = offbench.train(
            "bc", source, env=env, steps=1, out=out, **FAST
        ).record.evaluation
        return evaluation.mean_return, evaluation.score

    assert result("a", dataset) == result("b", dataset, "Counting-v0") == (30, 50)
    assert result("c", dataset.with_origin(environment=own.replace(references=None))) == (30, None)
    assert result("d", dataset, "Ten-v0") == (10, None)


def test_a_full_disk_is_one_clear_error_and_keeps_the_old_policy(monkeypatch):
    policy, path = build("bc", rows([0, 1]))[0], Path("policy.safetensors")
    policy.save(path)
    before, write = path.read_bytes(), Path.write_bytes

    def fill_up(scratch, contents):
        write(scratch, contents[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space left"):  # which the command line prints as a line
        policy.save(path)
    assert path.read_bytes() == before and not list(Path().glob(".*partial"))


def test_final_progress_and_development_episodes_never_overlap():
    seeds = [
        value
        for seed in (0, 1, 2, 100, 101)
        for stream in Stream
        for value in episode_seeds(seed, stream, 100)
    ]
    assert len(set(seeds)) == len(seeds)


def test_an_environment_with_no_time_limit_still_ends():
    endless = {"env": "Counting-v0", "env_kwargs": {"length": 10**9}}
    record = offbench.train("bc", rows(range(7)), steps=1, **endless, **FAST).record
    assert record.evaluation.lengths == (7, 7)


@pytest.mark.parametrize(
    ("source", "env", "message"),
    [
        (PENDULUM, "CartPole-v1", r"observations are observation \(4,\).*\(3,\)"),
        (random_rows(), "Pendulum-v1", "actions are continuous, 1 dimension.*2 dimensions"),
        (random_rows(observation_size=4, action_size=1), "CartPole-v1", "actions are discrete"),
        (random_rows(observation_size=4, discrete=True), "CartPole-v1", "2 actions.*3 actions"),
        (rows([0]) | {"observations": {"x": [[0.0, 1.0]]}}, "Ten-v0", "observations are"),
        (PENDULUM, "Pendulum-v7", "Unknown environment 'Pendulum-v7'. Did you mean Pendulum-v1"),
        (PENDULUM, "no_such_module:Mine-v0", "Cannot import no_such_module"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused_before_training(source, env, message):
    with pytest.raises(OffbenchError, match=message):
        offbench.train("bc", source, env=env)
    assert not Path("runs").exists()


def test_declared_bounds_beyond_the_environments_are_refused_and_logged_ones_clipped(caplog):
    dataset = offbench.load_dataset(rows([50, 150]))
    with pytest.raises(OffbenchError, match="does not fit"):
        offbench.train(
            "bc", replace(dataset, action_space=ActionSpace.box((1,), 0, 200)), env="Ten-v0"
        )
    offbench.train("bc", dataset, env="Ten-v0", steps=1, **FAST)
    assert "50.0% of the actions lie outside" in caplog.text


@pytest.mark.parametrize("algorithm", ["bc", "iql", "cql", "dt", "diffusion_ql"])
def test_a_policy_file_alone_repeats_the_records_returns(algorithm, offbench_cli):
    run = offbench.train(algorithm, PENDULUM, steps=5, seed=4, **FAST)
    shutil.move(run.folder / "policy.safetensors", "lone.safetensors")
    shutil.rmtree("runs")
    printed = json.loads(offbench_cli("evaluate", "lone.safetensors", "--json").out)
    assert tuple(printed["returns"]) == run.record.evaluation.returns
    assert not any("optimizer" in name for name in safe_open("lone.safetensors", "pt").keys())  # noqa: SIM118


def test_a_run_without_an_environment_can_be_evaluated_in_one_later(offbench_cli):
    run = offbench.train("bc", random_rows(action_size=1), steps=1)
    assert "--env" in offbench_cli("evaluate", run.folder, status=2).err
    printed = offbench_cli("evaluate", run.folder, "--env", "Pendulum-v1", "--episodes", 3)
    assert "No score" in printed.out and "3 episodes" in printed.out


def test_ones_own_algorithm_loads_by_itself_and_a_strangers_only_when_named(monkeypatch):
    Path("mine.py").write_text((AGENTS / "stock_torch.py").read_text() + "\nopen('ran', 'w')\n")
    offbench.train("mine.py", PENDULUM, steps=2, out="run", **FAST)
    Path("mine.py").write_text("raise SystemExit('edited since')")

    def evaluate_run(*flags):
        Path("ran").unlink(missing_ok=True)
        return subprocess.run(
            [*OFFBENCH, "evaluate", "run", *flags], capture_output=True, text=True
        )

    assert evaluate_run().returncode == 0
    monkeypatch.setenv("OFFBENCH_CACHE", "another-machine")
    refused = evaluate_run()
    assert refused.returncode == 2 and "--algorithm run/algorithm.py" in refused.stderr
    assert not Path("ran").exists()
    assert evaluate_run("--algorithm", "run/algorithm.py").returncode == 0


def rewrite_header(run, **changes):
    path = Path(run) / "policy.safetensors"
    header = json.loads(safe_open(path, "pt").metadata()["offbench"])
    for key, value in changes.items():
        header[key] = header[key] | value if isinstance(value, dict) else value
    tensors = {name: tensor.clone() for name, tensor in weights(run).items()}
    save_file(tensors, path, {"offbench": json.dumps(header)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": {"name": "trap.py"}}, "runs no code"),
        ({"algorithm": {"built_in": False, "source_hash": "../.."}}, "runs no code"),
        ({"environment": {"id": "trap:Env-v0"}}, "not registered"),
        ({"environment": {"entry_point": "trap:Env"}}, "would call trap:Env"),
        ({"format_version": 99}, "Upgrade offbench"),
        ({"config": {"width": 7}}, "do not fit bc"),
    ],
)
def test_a_doctored_policy_file_runs_nothing(changes, message, offbench_cli, monkeypatch):
    Path("trap.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    run = offbench.train("bc", PENDULUM, steps=1, **FAST)
    rewrite_header(run, **changes)
    assert message in offbench_cli("evaluate", run.folder, status=2).err
    assert not Path("ran").exists()


def test_a_cut_off_policy_and_a_bad_observation_are_named():
    run = offbench.train("bc", random_rows(), steps=1)
    policy = offbench.load_policy(run)
    with pytest.raises(OffbenchError, match=r"shape \(2,\); expected \(3,\)"):
        policy.act([1, 2])
    with pytest.raises(OffbenchError, match="not finite"):
        policy.act([1, 2, np.nan])
    path = run.folder / "policy.safetensors"
    Path("cut.safetensors").write_bytes(path.read_bytes()[:-50])
    with pytest.raises(OffbenchError, match="cut off"):
        offbench.load_policy("cut.safetensors")
