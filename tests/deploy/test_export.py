"""Exported graphs, against `load_policy` under onnxruntime; and videos."""

import ctypes.util
import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import FAST, OFFBENCH, PENDULUM, discrete_only, log_for, random_rows, slow_except

import offbench
from offbench.support import resources

NAMES = [name for name in resources.algorithm_names() if name != "mtm" and not discrete_only(name)]
BRIEF = {
    "diffuser": {"guidance": 0.0, "diffusion_steps": 3},
    "diffusion_policy": {"played": 2, "diffusion_steps": 3},
    "ldcq": {"horizon": 3, "diffusion_steps": 2, "stored": 16},
    "mbrcsl": {"rollout_length": 3},
    "pldm": {"horizon": 2, "plans": 8},
}


def recording_noise(patch, drawn):
    """Keeps each draw as the standard normal numbers that stand for it."""

    def keep(value, as_normal):
        drawn.append(as_normal(value).flatten().numpy().copy())
        return value

    randn, exponential = torch.randn, torch.Tensor.exponential_
    patch.setattr(torch, "randn", lambda *a, **k: keep(randn(*a, **k), lambda z: z))
    patch.setattr(torch, "randn_like", lambda like: torch.randn(like.shape))
    inverse = lambda e: torch.special.ndtri(torch.exp(-e))  # noqa: E731
    patch.setattr(torch.Tensor, "exponential_", lambda t: keep(exponential(t), inverse))


def play_both(run, monkeypatch, steps=12):
    policy, session = offbench.load_policy(run), onnxruntime.InferenceSession("policy.onnx")
    kinds = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    feed = {entry.name: np.zeros(entry.shape, kinds[entry.type]) for entry in session.get_inputs()}
    names, rng, pairs = (
        [entry.name for entry in session.get_outputs()],
        np.random.default_rng(0),
        [],
    )
    for time in range(steps):
        observation, reward, drawn = rng.normal(1, 2, 3).astype(np.float32), rng.normal(), []
        goal = rng.normal(1, 2, 3) if policy.agent.takes_goals else None
        with monkeypatch.context() as patch:
            recording_noise(patch, drawn)
            expected = policy.act(observation, reward, goal)
        given = {"observation": [observation], "reward": [reward], "timestep": [time]}
        given |= {"goal": [goal]}
        given |= {"noise": np.concatenate(drawn)} if drawn else {}
        feed |= {
            name: np.array(value, feed[name].dtype) for name, value in given.items() if name in feed
        }
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        pairs.append((outputs.pop("action")[0], expected))
        feed |= {name.removeprefix("next_"): value for name, value in outputs.items()}
    return (*zip(*pairs, strict=True), session)


@pytest.mark.parametrize("name", slow_except(NAMES, "iql", "dt"))
def test_the_graph_acts_as_the_policy_does_in_real_units(name, offbench_cli, monkeypatch):
    source = log_for(name)
    source["actions"] = 50 + 30 * source["actions"]
    settings = BRIEF.get(name, {})
    run = offbench.train(name, source, steps=30, batch_size=16, **settings)
    offbench_cli("export", run.folder, "--out", "policy.onnx")
    exported, expected, session = play_both(run, monkeypatch)
    np.testing.assert_allclose(exported, expected, atol=0.05)
    assert np.ptp(expected) > 0.1 and np.min(expected) > 19
    if name == "iql":
        assert [entry.name for entry in session.get_inputs()] == ["observation"]
    assert str(resources.ROOT).encode() not in Path("policy.onnx").read_bytes()


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("cql", [2, 5, 9]),
        pytest.param("bcq_discrete", [2, 5, 9], marks=pytest.mark.slow),
        ("dt", ["a", "b", "c"]),
    ],
)
def test_discrete_actions_are_the_logs_numbers_or_positions_among_its_words(
    name, labels, offbench_cli, monkeypatch
):
    source = random_rows(discrete=True)
    source["actions"] = np.array(labels)[source["actions"]]
    run = offbench.train(name, source, steps=60)
    offbench_cli("export", run.folder, "--out", "policy.onnx")
    exported, expected, session = play_both(run, monkeypatch, 30)
    listed = json.loads(session.get_modelmeta().custom_metadata_map["offbench"])["action"]
    assert listed == labels and len(set(expected)) > 1
    assert [listed[a] if name == "dt" else a for a in exported] == list(expected)


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("mtm", {}, "its memory grows"),
        ("tt", {"history": 1, "horizon": 1}, "its memory grows"),
        ("diffuser", {}, "it takes a gradient to act"),
    ],
)
def test_what_no_graph_can_do_is_refused_and_nothing_is_written(
    name, settings, reason, offbench_cli
):
    run = offbench.train(name, random_rows(), steps=1, **settings)
    said = offbench_cli("export", run.folder, "--out", "policy.onnx", status=2).err
    assert f"{name} cannot be exported: {reason}" in said and not Path("policy.onnx").exists()


class Counting(offbench.Agent):
    calls = 0

    def update(self, batch, phase):
        return {}

    def act(self, step, memory):
        Counting.calls += 1
        return torch.sin(step.observations[:, :2] + Counting.calls)


def test_a_graph_that_would_act_differently_is_not_written(offbench_cli):
    offbench.train(Counting, random_rows(), steps=1, out="run")
    assert "acts differently" in offbench_cli("export", "run", "--out", "p.onnx", status=2).err


@pytest.mark.parametrize(
    ("dataset", "frames"),
    [(PENDULUM, 200), ("offbench/pointmaze/medium-v0", 150), ("offbench/hopper/mixed-v0", None)],
)
def test_a_video_shows_an_episode_moving(dataset, frames):
    if frames is None and not ctypes.util.find_library("OSMesa"):
        pytest.skip("MuJoCo needs OSMesa to draw")
    run = offbench.train("bc", dataset, steps=1, out="run", **FAST)
    command = [*OFFBENCH, "evaluate", "run", "--video", "episode.gif"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert f"return of {run.record.evaluation.returns[0]:.1f}" in said
    with Image.open("episode.gif") as video:  # frames that are alike are merged
        assert 1 < video.n_frames <= (frames or 200)
