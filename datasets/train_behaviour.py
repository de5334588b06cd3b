"""Train the PPO policies that the built-in datasets are collected with.

    python datasets/train_behaviour.py hopper --out checkpoints

Writes `<out>/<task>/<environment steps>.safetensors` all through training, in the format that
`offbench.catalog.behaviour` plays. `make_datasets.py` picks from them. Needs Stable-Baselines3.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

PARALLEL_ENVS = 16


@dataclass(frozen=True)
class Recipe:
    env_id: str
    steps: int
    discount: float = 0.99
    rollout_steps: int = 256
    learning_rate: float = 4e-4
    log_std: float = -0.7


RECIPES = {
    "hopper": Recipe("Hopper-v5", 2_000_000),
    "halfcheetah": Recipe("HalfCheetah-v5", 4_000_000, discount=0.98),
    "walker2d": Recipe("Walker2d-v5", 3_000_000),
    "pendulum": Recipe("Pendulum-v1", 200_000, 0.9, 128, learning_rate=2e-3, log_std=0.0),
    "cartpole": Recipe("CartPole-v1", 60_000, 0.98, 32, learning_rate=1e-3),
}


class SavePolicy(BaseCallback):
    """Saves the actor and its observation statistics before every rollout."""

    def __init__(self, folder: Path, env: VecNormalize) -> None:
        super().__init__()
        self.folder, self.env = folder, env

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        weights = self.model.policy.state_dict()
        layers = ["mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net"]
        arrays = {
            f"{part}{index}": weights[f"{layer}.{part}"].numpy()
            for index, layer in enumerate(layers)
            for part in ("weight", "bias")
        }
        if "log_std" in weights:
            arrays["log_std"] = weights["log_std"].numpy()
        statistics = self.env.obs_rms
        assert not isinstance(statistics, dict)
        arrays["observation_mean"] = statistics.mean.astype(np.float32)
        arrays["observation_std"] = np.sqrt(statistics.var + 1e-8).astype(np.float32)
        save_file(arrays, self.folder / f"{self.num_timesteps:08d}.safetensors")


def train(task: str, out: Path, seed: int) -> None:
    torch.set_num_threads(1)
    recipe = RECIPES[task]
    folder = out / task
    folder.mkdir(parents=True, exist_ok=True)
    env = VecNormalize(make_vec_env(recipe.env_id, PARALLEL_ENVS, seed), gamma=recipe.discount)
    model = PPO(
        "MlpPolicy",
        env,
        learning_rate=lambda remaining: recipe.learning_rate * remaining,
        n_steps=recipe.rollout_steps,
        batch_size=256,
        gamma=recipe.discount,
        policy_kwargs={"log_std_init": recipe.log_std},
        seed=seed,
        device="cpu",
        verbose=1,
    )
    model.learn(recipe.steps, callback=SavePolicy(folder, env), log_interval=10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=RECIPES)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    train(arguments.task, arguments.out, arguments.seed)
