"""Small datasets and agents that several test files share."""

import functools
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import offbench
from offbench.agent import BaseConfig
from offbench.catalog import listing
from offbench.code.algorithm_files import find_algorithm
from offbench.data.sampler import Sampler
from offbench.data.units import Units
from offbench.protocol.record import DatasetStamp, read_record
from offbench.protocol.scores import Evaluation
from offbench.protocol.suite import load_suite
from offbench.run import checkpoint
from offbench.run.graph.eager import draw_batch
from offbench.run.resolving import make_spec
from offbench.run.task import make_task

PENDULUM = "offbench/pendulum/mixed-v0"
CARTPOLE = "offbench/cartpole/mixed-v0"
AGENTS = Path(__file__).parent / "agents"
FIXTURES = Path(__file__).parent / "fixtures"
OFFBENCH = [sys.executable, "-m", "offbench"]
RAW = BaseConfig(standardize_observations=False)
CORE = load_suite("core")
FAST = {"episodes": 2, "progress_checks": 0}
IN_CI = ("bc", "td3_bc", "iql", "xql", "awac", "diffusion_ql", "rebrac", "cql", "dt")
IN_CI += ("cql_discrete", "fql", "mopo", "hiql", "fb")
LEFT_TO_TEST_ALL = [pytest.mark.slow, pytest.mark.exhaustive]


def rows(observations, rewards=None, **others):
    """Flat arrays whose action equals the observation."""
    column = np.array(observations, np.float32).reshape(len(observations), -1)
    rewards = np.zeros(len(column)) if rewards is None else rewards
    return {"observations": column, "actions": column.copy(), "rewards": rewards, **others}


def fixture_f(**others):
    return rows(
        [0, 1, 10, 11], [1, 2, 3, 4], timeouts=[0, 1, 0, 0], terminals=[0, 0, 0, 1], **others
    )


def random_rows(steps=60, observation_size=3, action_size=2, discrete=False, seed=0):
    rng = np.random.default_rng(seed)
    continuous = rng.uniform(-1, 1, (steps, action_size)).astype(np.float32)
    return {
        "observations": rng.normal(1, 2, (steps, observation_size)).astype(np.float32),
        "actions": rng.integers(3, size=steps) if discrete else continuous,
        "rewards": rng.normal(size=steps).astype(np.float32),
        "terminals": np.arange(steps) % 20 == 6,
        "timeouts": np.arange(steps) % 20 == 19,
    }


def slow_except(names, *quick):
    """Parameters of which `make test` runs only a few."""
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


def in_ci_only_some(names, *quick):
    """The same, for a test so long that CI runs it only on the D4RL table and one of each kind."""
    return [
        each if name in (*quick, *IN_CI) else pytest.param(name, marks=LEFT_TO_TEST_ALL)
        for name, each in zip(names, slow_except(names, *quick), strict=True)
    ]


def discrete_only(name):
    return "continuous" not in find_algorithm(name).agent_class.action_types


def log_for(name, *sizes):
    """Random rows that the algorithm accepts."""
    log = random_rows(*sizes, discrete=discrete_only(name))
    extras = find_algorithm(name).agent_class.needs_extras
    return log | dict.fromkeys(extras, (log["rewards"] > 0.5).astype(np.float32))


def sampler_of(source, config=RAW):
    task = make_task(offbench.load_dataset(source), None)
    units = Units(config, task.info)
    torch.manual_seed(0)
    return Sampler(task.dataset, units), units


def build(algorithm, source, steps=100, **settings):
    """An untrained policy, and a sampler for it."""
    spec = make_spec(algorithm, source, {"steps": steps, **settings})
    torch.manual_seed(0)
    policy = spec.build(steps)
    return policy, spec.sampler(policy)


def trained(name, log, updates, **settings):
    policy, data = build(name, log, updates, **settings)
    for phase in map(policy.agent.phase, range(updates)):
        policy.agent.update(draw_batch(policy.agent, data, phase), phase)
    return policy


def weights(run):
    return load_file(Path(run) / "policy.safetensors")


def contents(run):
    return {path.name: path.read_bytes() for path in Path(run).iterdir() if path.is_file()}


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def interrupted(monkeypatch, step, *arguments, **keywords):
    """Trains as far as the checkpoint after `step` updates."""
    save = checkpoint.save

    def save_and_stop(path, policy, history):
        save(path, policy, history)
        if history.step == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save", save_and_stop)
        offbench.train(*arguments, checkpoint_seconds=0, **keywords)


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def start(*words):
    """A command that heeds Ctrl-C, even where these tests were started in the background."""
    return subprocess.Popen(
        [*OFFBENCH, *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def save_hdf5(path, tree):
    def fill(group, node):
        for key, value in node.items():
            if isinstance(value, dict):
                fill(group.create_group(key), value)
            else:
                group[key] = value

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        fill(file, tree)
    return path


def save_minari(name, episodes, observation_space, action_space, **keywords):
    """Written by Minari itself. Each episode is (observations, actions), and pays 1 a step."""
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers = []
    for index, (observations, actions) in enumerate(episodes):
        last = np.arange(len(actions)) == len(actions) - 1
        flags = {"terminations": last & (index == 0), "truncations": last & (index > 0)}
        rewards = np.ones(len(actions))
        buffers.append(
            EpisodeBuffer(observations=observations, actions=actions, rewards=rewards, **flags)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset = minari.create_dataset_from_buffers(
            name,
            buffers,
            observation_space=observation_space,
            action_space=action_space,
            **keywords,
        )
    return Path(dataset.storage.data_path)


def write_suite(updates=8, dataset=f'id = "{PENDULUM}"', seeds="100", path="tiny.toml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"""
name = "tiny"
seeds = [{seeds}]
progress_checks = 0
algorithms = ["bc", "bc_top10"]
budget = {{ updates = {updates}, flops = 1e15 }}
datasets = [{{ {dataset}, episodes = 2 }}]
""")


def made_up_record(entry, column, seed, score, **changes):
    """A record that `core` would accept, with any score. No run made it."""
    listed = CORE.datasets[column]
    data = listing.built_in()[listed.id]
    references = data.environment.references
    returns = [references.random + score / 100 * (references.expert - references.random)]
    fields = {
        "entry": entry,
        "seed": seed,
        "suite": CORE.stamp,
        "dataset": DatasetStamp(id=listed.id, hash=listed.hash, mean_return=data.mean_return),
        "environment": data.environment,
        "evaluation": Evaluation.of(
            returns * listed.episodes, [9] * listed.episodes, data.environment
        ),
        "commit": None,
    }
    return _fixture_record().replace(**fields | changes)


def made_up_row(entry, score=lambda dataset, seed: 10 * dataset + seed, **changes):
    return [made_up_record(entry, d, s, score(d, s), **changes) for d in range(8) for s in range(3)]


def write_records(path, records):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(record.to_json() + "\n" for record in records))
    return Path(path)


@functools.cache
def _fixture_record():
    return read_record(FIXTURES / "run-v1/result.json")
