"""What can be shown only on a GPU."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from following import assert_alike, assert_follows_eager_and_resumes_exactly, in_a_cohort, lively
from support import (
    AGENTS,
    CARTPOLE,
    FAST,
    PENDULUM,
    interrupted,
    log_for,
    random_rows,
    same_weights,
    weights,
    write_suite,
)

import offbench
from offbench import OffbenchError
from offbench.code.algorithm_files import find_algorithm
from offbench.online.finetune import finetuning_spec
from offbench.protocol.results import find_records
from offbench.run.execute import execute
from offbench.run.graph.turns import together
from offbench.run.resolving import make_spec
from offbench.support import resources

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

NAMES = resources.algorithm_names()
# With PyTorch 2.11 the compiler has no GRU, and Triton fails on one of LDCQ's kernels.
UNFUSED = {"pldm", "ldcq"}
ON_GPU = {"device": "cuda", **FAST}


@pytest.mark.parametrize("name", NAMES)
def test_cuda_graphs_follow_eager_updates_and_resume_exactly(name, monkeypatch):
    assert_follows_eager_and_resumes_exactly(name, "cuda-graph", monkeypatch, "cuda")


@pytest.mark.parametrize("name", NAMES)
def test_fused_kernels_follow_eager_updates_and_resume_exactly(name, monkeypatch):
    monkeypatch.setattr("offbench.run.graph.modes.WORTH_COMPILING_UPDATES", 1)
    mode = "cuda-graph" if name in UNFUSED else "cuda-fused"
    assert_follows_eager_and_resumes_exactly(name, mode, monkeypatch, "cuda")


@pytest.mark.parametrize(("name", "least"), [("iql", 1), ("td3_bc", 10**6), ("dt", 10**6)])
def test_runs_that_share_a_process_end_as_they_would_alone(name, least, monkeypatch):
    monkeypatch.setattr("offbench.run.graph.modes.WORTH_COMPILING_UPDATES", least)

    def run(out, seed):
        keywords = {"steps": 1000, "seed": seed, **ON_GPU, "progress_checks": 1}
        spec = make_spec(name, PENDULUM, {"out": f"{out}/{seed}", **keywords})
        return execute(spec, lambda *_: None)

    shared = together([partial(run, "shared", seed) for seed in range(3)], torch.device("cuda", 0))
    for seed, ours in enumerate(shared):
        alone = run("alone", seed)
        assert ours.record.mode == ("cuda-fused" if least == 1 else "cuda-graph")
        assert same_weights(weights(ours), weights(alone))
        assert (ours.record.evaluation, ours.record.curve) == (
            alone.record.evaluation,
            alone.record.curve,
        )


@pytest.mark.parametrize("name", ["iql", "td3_bc", "cql", "dt"])
def test_a_cohort_is_captured_and_a_run_in_it_ends_as_in_one_of_its_own(name):
    log, settings = lively(name)
    members = [(log, {"seed": seed, "device": "cuda"}) for seed in range(3)]
    shared = in_a_cohort(name, "shared", *members, **settings)
    (alone,) = in_a_cohort(name, "alone", members[1], **settings)
    assert [(run.record.mode, run.record.cohort) for run in shared] == [("cohort", 3)] * 3
    assert_alike(shared[1], alone)


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("algorithm", ["iql", AGENTS / "stock_torch.py"], ids=["shipped", "own"])
def test_a_run_goes_on_on_another_device(algorithm, devices, monkeypatch):
    arguments = algorithm, random_rows(action_size=1)
    interrupted(monkeypatch, 5, *arguments, steps=300, device=devices[0])
    record = offbench.train(*arguments, steps=300, device=devices[1]).record
    assert (record.updates, record.earlier_devices) == (300, (f"{devices[0]} in fp32",))
    assert record.device.startswith(devices[1])


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_a_lower_precision_is_used_recorded_and_close(precision):
    before = torch.backends.cuda.matmul.allow_tf32, torch.are_deterministic_algorithms_enabled()
    runs = [
        offbench.train("iql", random_rows(), steps=20, device="cuda", precision=each, out=each)
        for each in ("fp32", precision)
    ]
    assert (runs[1].record.precision, runs[1].record.deterministic) == (precision, True)
    assert not same_weights(*map(weights, runs))
    logs = [np.genfromtxt(run.folder / "metrics.csv", delimiter=",")[1:] for run in runs]
    np.testing.assert_allclose(*logs, rtol=0.05, atol=0.01)
    assert before == (
        torch.backends.cuda.matmul.allow_tf32,
        torch.are_deterministic_algorithms_enabled(),
    )


def test_too_large_a_batch_is_one_line():
    with pytest.raises(OffbenchError, match="more memory than the GPU has"):
        offbench.train("iql", random_rows(), steps=1, batch_size=10**11, device="cuda")


@pytest.mark.parametrize("name", NAMES)
def test_a_policy_is_scored_on_the_gpu_and_plays_on_a_cpu(name):
    agent = find_algorithm(name).agent_class
    continuous = "continuous" in agent.action_types
    source, observation = (PENDULUM, [1, 0, 0]) if continuous else (CARTPOLE, [0, 0, 0, 0])
    keywords = {"steps": 10, "holdout": 0.1, **lively(name)[1], **ON_GPU}
    if agent.takes_goals:  # which these environments do not set
        run = offbench.train(name, log_for(name, 200, 3, 1), **keywords, env="none")
        action = offbench.load_policy(run, device="cuda").act(observation, goal=observation)
        assert abs(action) <= 2
    else:
        run = offbench.train(name, source, **keywords)
        assert len(run.record.evaluation.returns) == 2
    assert run.record.device.startswith("cuda (")
    goal = observation if agent.takes_goals else None
    action = offbench.load_policy(run).act(observation, goal=goal)
    assert abs(action) <= 2


@pytest.mark.parametrize("name", ["bc", "iql", "td3_bc", "dt"])
def test_one_policy_takes_the_same_actions_on_both_devices(name):
    run = offbench.train(name, PENDULUM, steps=10, **ON_GPU)
    observations = np.random.default_rng(0).uniform(-1, 1, (30, 3))
    on_cpu, on_gpu = (offbench.load_policy(run, device=device) for device in ("cpu", "cuda"))
    for observation in observations:
        assert on_gpu.act(observation, -1) == pytest.approx(on_cpu.act(observation, -1), abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_paper_sizes_resume_exactly(name, monkeypatch):
    """Large sums, convolutions and attention use other kernels than small ones."""
    source = log_for(name, 600)
    steps = 300 if name == "mbrcsl" else 6  # imagining an episode takes it 14
    keywords = {"preset": "paper", "steps": steps, "device": "cuda"}
    whole = offbench.train(name, source, out="whole", **keywords)
    assert whole.record.mode == "cuda-graph"
    interrupted(monkeypatch, 3, name, source, out="parts", **keywords)
    resumed = offbench.train(name, source, out="parts", **keywords)
    assert same_weights(weights(whole), weights(resumed))


@pytest.mark.parametrize(
    "tool",
    [{"episode_weights": "advantage"}, {"demonstrations": random_rows(20, seed=1)}],
    ids=["weights", "demonstrations"],
)
def test_data_tools_stay_on_the_graph(tool):
    keywords = {"steps": 20, "device": "cuda", **tool}
    runs = [
        offbench.train("iql", random_rows(), compile=graph, out=str(graph), **keywords)
        for graph in (False, True)
    ]
    assert runs[1].record.mode == "cuda-graph"
    torch.testing.assert_close(*map(weights, runs))


@pytest.mark.parametrize("mode", ["mixed", "warm-start", "guided"])
def test_a_cpu_run_is_fine_tuned_on_the_gpu(mode):
    offline = offbench.train("iql", PENDULUM, steps=20, out="offline", **FAST)
    keywords = {"online_steps": 240, "warmup_steps": 190, "mode": mode, "out": "online", **ON_GPU}
    online = execute(finetuning_spec(Path("offline"), keywords), lambda *_: None)
    assert online.record.updates == 50 and online.record.device.startswith("cuda (")
    assert not same_weights(weights(offline), weights(online))


def test_an_algorithm_with_a_stock_optimiser_resumes_exactly(monkeypatch):
    arguments = AGENTS / "stock_torch.py", random_rows(action_size=1)
    keywords = {"steps": 12, "device": "cuda", "compile": True}
    whole = offbench.train(*arguments, out="whole", **keywords)
    interrupted(monkeypatch, 5, *arguments, out="parts", **keywords)
    resumed = offbench.train(*arguments, out="parts", **keywords)
    assert whole.record.mode == "eager" and same_weights(weights(whole), weights(resumed))


def test_a_sweep_shares_the_card_and_its_records_reproduce(offbench_cli):
    write_suite(seeds="100, 101")
    offbench_cli("benchmark", "tiny.toml", "--device", "cuda", "--dry-run")
    offbench_cli("benchmark", "tiny.toml", "--device", "cuda")
    records = find_records(Path("runs"))
    assert len(records) == 4 and all(record.device.startswith("cuda (") for record in records)
    run = next(Path("runs").rglob("result.json")).parent
    offbench_cli("reproduce", run, "--device", "cuda")
