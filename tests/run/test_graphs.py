"""Speed never changes the answer: fast paths follow the eager one, or are refused with a reason."""

import copy
import json
import random
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import torch
from following import UPDATES, assert_follows_eager_and_resumes_exactly, lively
from support import (
    AGENTS,
    FAST,
    build,
    in_ci_only_some,
    interrupted,
    log_for,
    random_rows,
    same_weights,
    slow_except,
    weights,
)
from torch.fx.experimental.proxy_tensor import make_fx

import offbench
from offbench import OffbenchError
from offbench.agent import BaseConfig
from offbench.nn import Adam, mlp
from offbench.protocol.suite import load_suite
from offbench.run.graph import agreement, cuda_graph, modes, onednn
from offbench.run.graph.eager import EagerUpdater, NoFastPath, draw_batch
from offbench.run.graph.lowering import DECOMPOSITIONS
from offbench.run.graph.noise import hoist_noise
from offbench.run.graph.trace import trace_update, trace_with_sampling
from offbench.run.resolving import make_spec
from offbench.support import resources
from offbench.support.devices import CPU

NAMES = resources.algorithm_names()


@pytest.mark.parametrize("name", in_ci_only_some(NAMES, "bc"))
def test_compiled_updates_follow_eager_ones_and_resume_exactly(name, monkeypatch):
    assert_follows_eager_and_resumes_exactly(name, "compiled", monkeypatch, "cpu")

    # Another seed, length and dataset need no compiler; nor may a run resume without its library.
    source, settings = lively(name)
    source["rewards"] *= 2
    keywords = {"steps": 40, "seed": 1, "compile": True, "out": "cached", **settings}
    monkeypatch.setenv("CXX", "no-such-compiler")
    interrupted(monkeypatch, 5, name, source, **keywords)
    assert json.loads(Path("cached/run.json").read_text())["mode"] == "compiled"
    monkeypatch.setenv("OFFBENCH_CACHE", "empty")
    with pytest.raises(OffbenchError, match="began in compiled mode.*no C\\+\\+ compiler"):
        offbench.train(name, source, **keywords)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_fastest_products_are_still_in_fp32_and_the_switch_is_put_back(transposed):
    left, right = torch.randn(2, 2, 200, 200, generator=torch.Generator().manual_seed(0))
    left = left.mT if transposed else left
    before = torch.backends.mkldnn.matmul.fp32_precision
    with onednn.fastest_products():
        products = left @ right, left[0] @ right[0]
    exact = left.double() @ right.double()
    assert max((products[0] - exact).abs().max(), (products[1] - exact[0]).abs().max()) < 1e-4
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize(
    ("fault", "named"), [(None, None), ("metric", "value_loss"), ("target", "target_critics")]
)
def test_a_fast_path_is_used_only_if_it_agrees_with_an_eager_update(fault, named):
    policy, data = build("iql", random_rows(), width=16)
    eager, first = EagerUpdater(policy.agent, data, CPU), copy.deepcopy(policy.weights())

    def fast(phase):
        targets = copy.deepcopy(policy.agent.target_critics.state_dict())
        names, values = eager(phase)
        if fault == "target":
            policy.agent.target_critics.load_state_dict(targets)
        return names, values + (fault == "metric")

    with pytest.raises(NoFastPath, match=named) if fault else nullcontext():
        agreement.require_agreement(fast, eager, [None])
    assert same_weights(first, policy.weights())


def test_a_pytorch_whose_private_parts_have_moved_trains_eagerly(monkeypatch, caplog):
    monkeypatch.setattr("offbench.run.graph.compiled.load", lambda _: torch._no_such_thing)
    run = offbench.train("bc", random_rows(), steps=4, compile=True)
    assert run.record.mode == "eager" and f"PyTorch {torch.__version__} has changed" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"), [("iql", "fp32"), ("iql", "bf16"), ("crl", "fp32"), ("bc", "fp32")]
)
def test_what_a_gpu_would_fuse_follows_eager_updates_on_a_cpu(name, precision):
    """Left to itself, the compiler would reorder CRL's random draws, and fail on BC's loss."""

    def losses(make_update):
        policy, data = build(name, log_for(name), width=64, batch_size=64)
        update = make_update(policy.agent, data)
        torch.manual_seed(0)
        return torch.stack([update()[1] for _ in range(10)])

    def fused(agent, data):
        trace = trace_with_sampling(copy.deepcopy(agent), data, None, precision)
        return cuda_graph.fused(agent, trace)

    eager = losses(lambda agent, data: partial(EagerUpdater(agent, data, CPU, precision), None))
    torch.testing.assert_close(losses(fused), eager, rtol=2e-3, atol=2e-4)


def test_a_gpus_dropout_keeps_its_masks_and_gradients_once_its_draws_are_inputs():
    def step(inputs):
        inputs = inputs.detach().requires_grad_()
        outputs = torch.native_dropout(inputs + torch.randn_like(inputs), 0.25, True)[0]
        return outputs, *torch.autograd.grad(outputs.square().sum(), inputs)

    inputs = torch.arange(40.0).reshape(8, 5)
    graph = make_fx(step)(inputs)
    draws = hoist_noise(graph)
    torch.manual_seed(0)
    expected = step(inputs)
    torch.manual_seed(0)
    noise = [draw() for draw in draws]
    assert len(noise) == 2 and 0 < noise[1].sum() < 40
    torch.testing.assert_close(graph(inputs, *noise), expected)


@pytest.mark.parametrize("name", slow_except(NAMES, "iql", "td3_bc", "dt", "diffusion_policy"))
def test_every_algorithm_can_be_captured(name):
    source, settings = lively(name)
    policy, data = build(name, source, UPDATES, **settings)
    phases = set(map(policy.agent.phase, range(UPDATES)))
    traces = [trace_update(policy.agent, data, phase) for phase in phases]
    traces += [trace_with_sampling(policy.agent, data, phase) for phase in phases]
    for trace in traces:
        hoist_noise(trace.graph)
        assert trace.metric_names


@pytest.mark.parametrize("name", NAMES)
def test_every_tensor_follows_the_agent_to_its_device(name):
    """The meta device holds no values, and will not mix with tensors left on the CPU."""
    source, settings = lively(name)
    spec = make_spec(name, source, {"steps": UPDATES, **settings})
    policy = spec.build(UPDATES)
    with pytest.MonkeyPatch.context() as patch:
        # As on CUDA, where moving a module keeps its parameters' identity.
        patch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
        patch.setattr(torch, "_fused_adamw_", lambda *tensors, **_: assert_on_meta(tensors))
        agent = policy.to("meta").agent
        data = spec.sampler(policy)
        for phase in spec.cost.phases:
            assert_on_meta([agent.update(draw_batch(agent, data, phase), phase).values()])


def assert_on_meta(groups):
    assert {tensor.device.type for group in groups for tensor in group} == {"meta"}


@dataclass(frozen=True)
class Config(BaseConfig):
    fault: str = ""


class Faulty(offbench.Agent):
    config: Config

    def __init__(self, config, info):
        super().__init__(config, info)
        self.actor = mlp(info.observation_size, info.action_size, 4, 1)
        self.optimizer = Adam(self.actor.parameters(), 0.01)
        self.register_buffer("average", torch.zeros(()))
        self.count, self.loose = 0, torch.ones(())

    def sample(self, data):
        if self.config.fault == "batch sizes":
            return data.pairs(int(torch.randint(2, 99, ())))
        return data.pairs(8)

    def update(self, batch, phase):
        error = (self.actor(batch.observations) - batch.actions).square()
        match self.config.fault:
            case "item":
                error = error / error.max().item()
            case "branch":
                error = error if error.sum() > 1 else 2 * error
            case "mask":
                error = error[error > 0.01]
            case "counter":
                self.count += 1
            case "python noise":
                error = error * random.random()
            case "rebinding":
                self.average = self.average + 1
            case "loose tensor":
                error = error * self.loose
            case "host tensor":
                error = error * torch.tensor([1.0, 2.0])
        self.optimizer.minimize(error.mean())
        return {"loss": error.mean()}

    def act(self, step, memory):
        return self.actor(step.observations)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("item", r"reads a tensor's value in Python \(item at test_graphs.py:\d+"),
        ("branch", "reads a tensor's value in Python"),
        ("mask", "indexes by a mask"),
        ("counter", "changes self.count"),
        ("python noise", "changes Python's random state"),
        ("rebinding", "replaces a buffer"),
        ("loose tensor", "neither parameter nor buffer"),
        ("batch sizes", "shapes of its batches change"),
        ("host tensor", "makes a tensor from Python numbers"),
    ],
)
def test_what_a_graph_would_freeze_is_caught_on_the_cpu(fault, reason):
    policy, data = build(Faulty, random_rows(), fault=fault)
    trace = trace_with_sampling if fault == "host tensor" else trace_update
    with pytest.raises(NoFastPath, match=reason):
        trace(policy.agent, data, None)


@pytest.mark.parametrize(
    ("algorithm", "reason"),
    [("bc", "there is no C++ compiler"), (AGENTS / "stock_torch.py", "it reads a tensor's value")],
    ids=["no compiler", "untraceable"],
)
def test_falling_back_takes_one_line_and_changes_nothing(algorithm, reason, monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    source = random_rows(action_size=1)
    asked = offbench.train(algorithm, source, steps=8, compile=True, out="asked")
    (line,) = [message for message in caplog.messages if "eagerly" in message]
    assert line.startswith(f"Training eagerly, because {reason}") and "\n" not in line
    assert asked.record.mode == "eager" and "--no-compile" in asked.record.command
    assert same_weights(weights(asked), weights(offbench.train(algorithm, source, steps=8)))


def test_compiling_is_the_default_only_when_there_is_enough_work_to_repay_it():
    def mode(suite=None, **keywords):
        return modes.wanted_mode(make_spec("iql", random_rows(), {**FAST, **keywords}, suite))

    assert mode(steps=1000) == mode(steps=10**5, compile=False) == "eager"
    assert mode(steps=10**5) == mode(steps=1000, compile=True) == "compiled"
    assert mode(load_suite("core"), seed=0) == "compiled"
    assert mode(load_suite("core"), seed=100) == "eager"


@pytest.mark.parametrize("name", ["mish", "gelu"])
def test_a_rewritten_activation_keeps_its_values_and_slopes(name):
    inputs = torch.cat([torch.linspace(-100, 100, 20_001), torch.tensor([-1e15, 1e15])])
    exact = inputs.double().requires_grad_()
    outputs = getattr(torch.nn.functional, name)(exact)
    (slopes,) = torch.autograd.grad(outputs.sum(), exact)
    forward, backward = (
        DECOMPOSITIONS[getattr(torch.ops.aten, each).default] for each in (name, f"{name}_backward")
    )
    torch.testing.assert_close(forward(inputs), outputs.float(), rtol=1e-6, atol=2e-6)
    torch.testing.assert_close(backward(1, inputs), slopes.float(), rtol=1e-6, atol=2e-6)


@pytest.mark.parametrize("affine", [False, True])
def test_the_rewritten_layer_norm_gives_what_its_gradient_needs(affine):
    inputs = torch.randn(2, 5, 3, 8, generator=torch.Generator().manual_seed(0)) + 4
    arguments = inputs, [3, 8], *(inputs[:, 0] if affine else (None, None)), 1e-5
    operator = torch.ops.aten.native_layer_norm.default
    torch.testing.assert_close(DECOMPOSITIONS[operator](*arguments), operator(*arguments))
