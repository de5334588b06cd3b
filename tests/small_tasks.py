"""Making a dataset of whole episodes, and playing an exported policy."""

from pathlib import Path

import numpy as np
import onnxruntime

from offbench.contract.spaces import ActionSpace, ObservationSpace
from offbench.data.episodes import from_episodes
from offbench.data.origin import Origin
from offbench.deploy.export import export


def dataset_of(episodes, env, **origin):
    spaces = (
        ObservationSpace.of_gym(env.observation_space, images=True),
        ActionSpace.of_gym(env.action_space),
    )
    steps = sum(len(episode.rewards) for episode in episodes)
    return from_episodes(episodes, steps, *spaces, Origin(id="made", **origin))


def exported(policy, images=(), **inputs):
    export(policy, Path("policy.onnx"))
    feed = {name: np.array(values, np.float32) for name, values in inputs.items()}
    return onnxruntime.InferenceSession("policy.onnx").run(None, feed | dict(images))[0][0]
