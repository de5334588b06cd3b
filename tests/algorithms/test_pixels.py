"""Learning from images: stacked frames, random crops, the encoder, and its methods."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from films import SEEING, film
from support import FAST, build, sampler_of, slow_except

import offbench
from offbench import OffbenchError
from offbench.agent import PixelConfig
from offbench.code.algorithm_files import find_algorithm
from offbench.contract.spaces import Part
from offbench.data.crops import Cropped, shifted
from offbench.deploy.export import export
from offbench.nn import Inputs, encoder_for
from offbench.nn.pixels import Encoder
from offbench.run.graph.eager import draw_batch

RAW = {"standardize_observations": False}


def moment(episode, time):
    return {name: values[time] for name, values in episode["observations"].items()}


def info_of(log):
    return build("bc", log)[0].agent.info


@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((64, 48, 3), (1, 64, 48, 3)),
        ((3, 64, 48), (3, 64, 48, 1)),
        ((84, 84), (1, 84, 84, 1)),
        ((4, 84, 84, 3), (4, 84, 84, 3)),
        ((32, 32, 6), (1, 32, 32, 6)),
    ],
)
def test_height_and_width_are_found_in_any_layout(shape, grid):
    assert Part(key=(), shape=shape).grid == grid


def test_shades_saved_as_floats_are_read_and_fractions_are_refused():
    def saved(convert):
        log = film()
        for episode in log:
            episode["observations"]["camera"] = convert(episode["observations"]["camera"])
        return offbench.load_dataset(log)

    assert saved(np.float32).content_hash == saved(np.uint8).content_hash
    with pytest.raises(OffbenchError, match="Store it as uint8, not float64"):
        saved(lambda frames: frames / 255)


def test_frames_are_stacked_latest_first_and_never_cross_an_episodes_start():
    data, size = sampler_of(film(), PixelConfig(frames=3, **RAW))[0], 1 + 16 * 16 * 3
    batch = data.transitions(200)
    now, then = (seen[:, ::size].tolist() for seen in (batch.observations, batch.next_observations))
    found = {tuple(before): tuple(after) for before, after in zip(now, then, strict=True)}
    assert len(found) == 8
    assert found[10, 10, 10] == (11, 10, 10)
    assert found[1, 0, 0] == (2, 1, 0)
    assert found[3, 2, 1] == (4, 3, 2)  # 4 is the final observation
    assert data.with_goals(5).goals.shape == (5, size)


def test_a_policy_stacks_frames_as_its_batches_did(monkeypatch):
    log, seen = film(), []
    policy = offbench.load_policy(offbench.train("bc", log, steps=1, frames=3, env="none"))
    monkeypatch.setattr(policy.agent.actor, "forward", lambda x: seen.append(x) or x[:, :1])
    for episode in log:
        policy.reset()
        for time in range(4):
            policy.act(moment(episode, time))
    drawn = sampler_of(log, policy.agent.config)[0].pairs(200).observations
    assert torch.equal(torch.cat(seen).unique(dim=0), drawn.unique(dim=0))


@pytest.mark.parametrize(("down", "right"), [(0, 0), (-3, 2), (3, -1)])
def test_a_crop_is_a_window_on_an_image_padded_with_its_edges(down, right):
    image = np.random.default_rng(0).normal(size=(5, 7))
    expected = np.pad(image, 3, "edge")[3 + down : 8 + down, 3 + right : 10 + right]
    pixels = torch.tensor(image).reshape(1, 1, 1, 5, 7, 1)
    moved = shifted(pixels, torch.tensor([[down]]), torch.tensor([[right]]))
    assert np.array_equal(moved.reshape(5, 7), expected)


def test_a_row_is_cropped_alike_in_all_its_images_and_its_state_is_kept():
    log = film(episodes=1)
    log[0]["observations"]["camera"][:] = log[0]["observations"]["camera"][0]
    info, data = info_of(log), sampler_of(log, PixelConfig(frames=2, **RAW))[0]
    batch = Cropped(data, info, 1.0).with_goals(1000)
    views = torch.cat([batch.observations, batch.next_observations, batch.goals], -1)
    views = views.unflatten(1, (5, -1))
    assert (views[..., 1:] == views[:, :1, 1:]).all()
    assert len(views[:, 0, 1:].unique(dim=0)) == 7 * 7
    assert (views[:, 2, 0] == views[:, 0, 0] + 1).all()


def test_one_coin_decides_whether_a_batch_is_cropped():
    log = film(episodes=1, steps=1)
    policy, data = build("bc", log, crop=0.25, batch_size=8)
    batches = [draw_batch(policy.agent, data, None).observations for _ in range(400)]
    assert 0.18 < np.mean([bool((batch != batch[0]).any()) for batch in batches]) < 0.32


def test_the_impala_encoder_has_ogbenchs_size():
    config = PixelConfig(encoder="impala", encoder_size=512)
    encoder, size = encoder_for(Inputs.observation(config, info_of(film((64, 64, 3)))))
    convolutions = [(3, 16), (16, 16), (16, 16), (16, 32), *[(32, 32)] * 5]
    weights = sum(9 * before * after + after for before, after in convolutions) + 2049 * 512
    assert (sum(p.numel() for p in encoder.parameters()), size) == (weights, 1 + 512)


def test_the_encoder_joins_frames_and_goal_as_channels_and_passes_the_rest_through():
    config, info = PixelConfig(frames=2), info_of(film((3, 16, 20)))
    encoder = Encoder(Inputs.observation(config, info) + Inputs.goal(config, info) + 2)
    states, images, action = torch.randn(3, 1), torch.rand(3, 3, 16, 20), torch.randn(2)
    inputs = torch.cat([torch.cat([states, images.flatten(1)], 1).flatten(), action])
    features = encoder.towers[0](images.reshape(1, 9, 16, 20))[0]
    torch.testing.assert_close(encoder(inputs), torch.cat([states[:, 0], features, action]))
    with pytest.raises(ValueError, match="must come before"):
        Inputs.observation(config, info) + 2 + Inputs.goal(config, info)


@pytest.mark.parametrize("name", SEEING)
def test_every_encoder_of_a_method_is_trained(name):
    log = film(discrete=name == "cql_discrete")
    policy, data = build(name, log, frames=2, crop=0.5, batch_size=4)
    agent = policy.agent
    encoders = [m for m in agent.modules() if isinstance(m, Encoder)]
    first_layers = [p for e in encoders if (p := next(e.parameters())).requires_grad]
    before = [weights.clone() for weights in first_layers]
    for step in range(3):
        agent.update(draw_batch(agent, data, agent.phase(step)), agent.phase(step))
    assert before and not any(map(torch.equal, before, first_layers))


def test_the_other_methods_refuse_images():
    goal_methods = {"gcbc", "gcivl", "gciql", "crl", "qrl", "hiql"}
    cloning = {"bc", "diffusion_policy", "flow_bc", "act"}
    assert set(SEEING) == {"iql", "cql_discrete", *cloning, *goal_methods}
    with pytest.raises(OffbenchError, match="camera is an image, and TD3BC does not take images"):
        offbench.train("td3_bc", film(), env="none", steps=1)


def test_the_paper_presets_change_for_images_alone():
    preset = find_algorithm("iql").agent_class.presets["paper"]
    name = "ogbench/visual-cube-single-play-singletask-task1-v0"
    wanted = {"encoder": "impala", "frames": 3, "crop": 0.5, "steps": 500_000}
    assert preset.for_data("ogbench", None, name, images=True).items() >= wanted.items()
    assert "encoder" not in preset.for_data("ogbench", None, name.replace("visual-", ""))


def moving_bar(place, way):
    frames = np.zeros((4, 16, 16), np.uint8)
    frames[np.arange(4), :, place + way * np.arange(4)] = 255
    return frames


@pytest.mark.parametrize("mode", ["eager", pytest.param("compiled", marks=pytest.mark.slow)])
def test_motion_is_learned_from_two_frames(mode):
    bars = [(moving_bar(place, way), way) for place in range(3, 13) for way in (-1, 1)]
    log = [{"observations": bar, "actions": np.full((3, 1), 0.5 * way)} for bar, way in bars]
    settings = {"frames": 2, "batch_size": 32, "steps": 200, "compile": mode == "compiled"}
    run = offbench.train("bc", log, env="none", **settings)
    policy = offbench.load_policy(run)
    assert run.record.mode == mode
    for bar, way in bars:
        policy.reset()
        assert [policy.act(frame) for frame in bar[:2]][1] == pytest.approx(0.5 * way, abs=0.2)


@pytest.mark.parametrize("name", slow_except(["gcbc", "iql", "hiql"], "gcbc"))
def test_an_exported_policy_takes_raw_images(name):
    log = film()
    run = offbench.train(name, log, env="none", steps=2, batch_size=4, frames=2, **FAST)
    policy, inputs = offbench.load_policy(run), {}
    shapes = export(policy, Path("policy.onnx"))
    assert shapes["observation.camera"] == (1, 16, 16, 3)
    session = onnxruntime.InferenceSession("policy.onnx")
    memory = np.zeros(shapes["memory_stacked_frames"], np.float32)
    goal = moment(log[1], 2) if policy.agent.takes_goals else None
    for time in range(3):
        for kind, seen in [("observation", moment(log[0], time)), ("goal", goal)][: 1 + bool(goal)]:
            inputs[kind] = seen["state"][None].astype(np.float32)
            inputs[f"{kind}.camera"] = seen["camera"][None]
        inputs |= {"timestep": np.array([time]), "memory_stacked_frames": memory}
        action, memory = session.run(None, inputs)
        assert action[0] == pytest.approx(policy.act(moment(log[0], time), goal=goal), abs=1e-4)
