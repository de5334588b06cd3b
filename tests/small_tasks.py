"""Making a dataset of whole episodes, playing an exported policy, and a task with masks."""

from pathlib import Path

import gymnasium as gym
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


PAY = np.array([5.0, 2.0, 1.0])


class Slots(gym.Env):
    """Only the last is always free, and taking a busy one is an error."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.free = np.array([*self.np_random.integers(2, size=2), 1])
        return self.np_random.random(1, np.float32), {"action_mask": self.free}

    def step(self, action):
        assert self.free[action]
        observation, info = self.reset()
        return observation, PAY[action], False, False, info


def slots_log(steps=400):
    rng = np.random.default_rng(0)
    free = np.column_stack([rng.integers(2, size=(steps, 2)), np.ones(steps, int)])
    actions = (free * rng.random(free.shape)).argmax(1)
    log = {"observations": rng.random((steps, 1)), "actions": actions, "rewards": PAY[actions]}
    return log | {"action_mask": free, "timeouts": np.arange(steps) % 10 == 9}
