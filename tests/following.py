"""What every fast path is held to: it follows eager updates, and resumes exactly."""

import numpy as np
import torch
from support import build, interrupted, log_for, same_weights, weights

import offbench
from offbench.code.algorithm_files import find_algorithm
from offbench.contract.settings import setting_names
from offbench.run.execute import execute_all
from offbench.run.resolving import make_spec

# Small, with every schedule, phase and source of noise at work within 60 updates.
LIVELY = {
    "batch_size": 32,
    "width": 16,
    "dropout": 0.1,
    "actor_dropout": 0.1,
    "target_period": 7,
    "warmup_steps": 20,
    "average_start": 10,
    "average_period": 3,
    "target_gap": 1.0,
    "model_width": 16,
    "rollouts": 16,
    "rollout_length": 3,
    "rollout_period": 10,
    "kept": 8,
    "labels": 50,
    "stored": 16,
    "store_period": 10,
    # The time to compile grows with a graph's length, so it has few repeats.
    **dict.fromkeys(["depth", "actor_depth", "critic_depth", "model_depth"], 1),
    **dict.fromkeys(["flow_steps", "diffusion_steps"], 2),
}
UPDATES = 60


def lively(name):
    agent_class = find_algorithm(name).agent_class
    settings = {key: value for key, value in LIVELY.items() if key in setting_names(agent_class)}
    settings |= {"activation": "mish"} if name == "diffusion_ql" else {}
    # Its distance is full of kinks: at the usual rate, a nudge of 1e-6 grows to 1e-2 in 60 updates.
    settings |= {"learning_rate": 3e-5} if name == "qrl" else {}
    # A distance ignores a shift, so some biases' gradients are pure rounding, which Adam follows.
    settings |= {"encoder_learning_rate": 3e-5} if name == "hilp" else {}
    return log_for(name), settings


def flat(tensors):
    return torch.cat([tensor.flatten().float() for tensor in tensors.values()])


def assert_follows_eager_and_resumes_exactly(name, mode, monkeypatch, device):
    source, settings = lively(name)
    keywords = {"steps": UPDATES, "device": device, **settings}
    eager = offbench.train(name, source, out="eager", compile=False, **keywords)
    fast = offbench.train(name, source, out="fast", compile=True, **keywords)
    assert (eager.record.mode, fast.record.mode) == ("eager", mode)

    logs = [np.genfromtxt(run.folder / "metrics.csv", delimiter=",")[1:] for run in (fast, eager)]
    np.testing.assert_allclose(*logs, rtol=2e-3, atol=2e-4)
    start = flat(dict(sorted(build(name, source, UPDATES, **settings)[0].weights().items())))
    fast_end, end = (flat(dict(sorted(weights(run).items()))) for run in (fast, eager))
    assert (fast_end - end).norm() < 0.02 * (end - start).norm()

    interrupted(monkeypatch, 25, name, source, out="parts", compile=True, **keywords)
    resumed = offbench.train(name, source, out="parts", compile=False, **keywords)
    assert resumed.record.mode == mode and "--compile" in resumed.record.command
    assert same_weights(weights(fast), weights(resumed))


def in_a_cohort(name, out, *members, report=lambda *_: None, **shared):
    """Each member is a log, and its own keywords."""
    specs = [
        make_spec(name, log, {"steps": UPDATES, "out": f"{out}/{index}", **shared, **own})
        for index, (log, own) in enumerate(members)
    ]
    return execute_all([spec.but(in_cohort=True) for spec in specs], [report] * len(specs))


def metrics(run):
    return np.genfromtxt(run.folder / "metrics.csv", delimiter=",")[1:]


def assert_alike(ours, theirs):
    np.testing.assert_allclose(metrics(ours), metrics(theirs), rtol=2e-3, atol=2e-4)
    ends = [flat(weights(run)) for run in (ours, theirs)]
    assert (ends[0] - ends[1]).norm() < 1e-3 * ends[1].norm()
