"""d3rlpy's side of a comparison. It runs in `.venv-peer`, and imports nothing of offbench."""

from __future__ import annotations

import logging
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import structlog
import torch
from d3rlpy import algos, optimizers, preprocessing
from d3rlpy.models import VectorEncoderFactory
from pipe import serve


def make_config(name: str, ours: dict[str, Any], steps: int, shared: dict[str, Any]) -> Any:
    """d3rlpy's config for the same method with the same settings as offbench's `ours`."""

    def network(depth: str) -> Any:
        return VectorEncoderFactory([ours["width"]] * ours[depth if depth in ours else "depth"])

    if name == "bc":
        rate = ours["learning_rate"]
        return algos.BCConfig(learning_rate=rate, encoder_factory=network("depth"), **shared)
    if name == "dt":
        warmup = optimizers.WarmupSchedulerFactory(ours["warmup_steps"])
        return algos.DecisionTransformerConfig(
            context_size=ours["context"],
            num_heads=ours["heads"],
            num_layers=ours["depth"],
            learning_rate=ours["learning_rate"],
            encoder_factory=VectorEncoderFactory([ours["width"]], exclude_last_activation=True),
            optim_factory=optimizers.AdamWFactory(
                weight_decay=ours["weight_decay"],
                clip_grad_norm=ours["max_grad_norm"],
                lr_scheduler_factory=warmup,
            ),
            **shared,
        )
    shared |= {
        "actor_learning_rate": ours["actor_learning_rate"],
        "critic_learning_rate": ours["critic_learning_rate"],
        "actor_encoder_factory": network("actor_depth"),
        "critic_encoder_factory": network("critic_depth"),
        "gamma": ours["discount"],
        "tau": ours["target_rate"],
    }
    if name == "iql":
        cosine = optimizers.CosineAnnealingLRFactory(steps)
        return algos.IQLConfig(
            expectile=ours["expectile"],
            weight_temp=ours["beta"],
            max_weight=ours["max_weight"],
            value_encoder_factory=network("depth"),
            actor_optim_factory=optimizers.AdamFactory(lr_scheduler_factory=cosine),
            **shared,
        )
    if name == "cql":
        return algos.CQLConfig(
            conservative_weight=ours["alpha"],
            n_action_samples=ours["sampled_actions"],
            temp_learning_rate=ours["actor_learning_rate"],
            alpha_learning_rate=0.0,  # no Lagrange multiplier
            **shared,
        )
    return algos.TD3PlusBCConfig(alpha=ours["alpha"], **shared)


class Peer:
    def build(
        self, name: str, config: dict[str, Any], arrays: str, units: dict, steps: int, seed: int
    ) -> None:
        d3rlpy.seed(seed)
        self.name, self.config = name, config
        # Not through its Minari loader, which slides observations against actions.
        self.dataset = d3rlpy.dataset.MDPDataset(**np.load(arrays))
        mean, scale = np.array(units["observation_mean"]), np.array(units["observation_scale"])
        shared = {
            "batch_size": config["batch_size"],
            "observation_scaler": preprocessing.StandardObservationScaler(mean, scale, eps=0.0),
            "reward_scaler": preprocessing.MultiplyRewardScaler(units["reward_scale"]),
        }
        self.algorithm = make_config(name, config, steps, shared).create("cpu:0")
        self.algorithm.build_with_dataset(self.dataset)

    def update(self, count: int) -> None:
        size = self.config["batch_size"]
        for _ in range(count):
            if self.name == "dt":
                batch = self.dataset.sample_trajectory_batch(size, self.config["context"])
            else:
                batch = self.dataset.sample_transition_batch(size)
            self.algorithm.update(batch)

    def act(self, observations: list[list[float]]) -> list[list[float]]:
        return self.algorithm.predict(np.array(observations, np.float32)).tolist()

    def evaluate(self, environment: str, episodes: int) -> None:
        actor = self.algorithm.as_stateful_wrapper(target_return=0.0)
        env = gymnasium.make(environment)
        d3rlpy.metrics.evaluate_transformer_with_environment(actor, env, episodes)


if __name__ == "__main__":
    torch.set_num_threads(1)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    serve(Peer())
