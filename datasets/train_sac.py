"""Train SAC online by the recipe of D4RL's `-medium-replay-v2` sets, and keep each epoch's actor.

    python datasets/train_sac.py hopper --seed 0 --out sac

The settings are those of rlkit's SAC example. An epoch plays 1,000 steps from a reset with a fixed
actor, and then takes 1,000 updates; the first is a warm-up, and takes none. The run is as long as
the original's buffer. `<out>/<task>-<seed>/` gets the actor that played each epoch, and a line of
`epochs.jsonl` on what it did. `pack_sac.py` makes the shipped snapshots from those.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn

from offbench.agent import Metrics, Transitions
from offbench.catalog.readers.d4rl import environment_of
from offbench.catalog.remade.play import EPOCH, FIELDS, play_epoch
from offbench.envs.build import make_env
from offbench.nn import Adam, Critics, TanhGaussian, frozen_copy, mlp, polyak_update
from offbench.run.graph.arithmetic import usable_precision
from offbench.run.graph.compiled import CompiledUpdater, load
from offbench.run.graph.onednn import fastest_products
from offbench.run.graph.trace import trace_update
from offbench.support.devices import CPU, keep_freed_memory

EPOCHS = {"halfcheetah": 202, "hopper": 402, "walker2d": 302}
ACTOR_LAYERS = "fc0", "fc1", "last_fc", "last_fc_log_std"
WIDTH, BATCH_SIZE, LEARNING_RATE, DISCOUNT, TARGET_RATE = 256, 256, 3e-4, 0.99, 0.005


class Replay:
    def __init__(self, first: dict[str, np.ndarray], epochs: int) -> None:
        self.columns = {f: torch.zeros(epochs * EPOCH, *first[f].shape[1:]) for f in FIELDS[:-1]}
        self.count = 0
        self.add(first)

    def add(self, log: dict[str, np.ndarray]) -> None:
        for field, column in self.columns.items():
            column[self.count : self.count + EPOCH] = torch.from_numpy(log[field])
        self.count += EPOCH

    def transitions(self, batch_size: int) -> Transitions:
        rows = torch.randint(self.count, (batch_size,))
        return Transitions(
            **{f: column.index_select(0, rows) for f, column in self.columns.items()}
        )


class SAC(nn.Module):
    """Haarnoja et al. 2018, arXiv 1812.05905, with a learned temperature."""

    config = info = None

    def __init__(self, observation_size: int, action_size: int) -> None:
        super().__init__()
        self.target_entropy = -action_size
        self.actor = start_as_rlkit(mlp(observation_size, 2 * action_size, WIDTH, 2), 1e-3)
        self.critics = start_as_rlkit(Critics(observation_size, action_size, WIDTH, 2), 3e-3)
        self.target_critics = frozen_copy(self.critics)
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.critic_optimizer = Adam(self.critics.parameters(), LEARNING_RATE)
        self.actor_optimizer = Adam([*self.actor.parameters(), self.log_temperature], LEARNING_RATE)

    def policy(self, observations: Tensor) -> TanhGaussian:
        mean, log_std = self.actor(observations).chunk(2, -1)
        return TanhGaussian(mean, log_std.clamp(-20, 2))

    def sample(self, data: Replay) -> Transitions:
        return data.transitions(BATCH_SIZE)

    def update(self, batch: Transitions, phase: None) -> Metrics:
        temperature = self.log_temperature.detach().exp()
        with torch.no_grad():
            actions, log_probs = self.policy(batch.next_observations).sample()
            value = self.target_critics(batch.next_observations, actions).amin(0)
            future = DISCOUNT * (1 - batch.terminals) * (value - temperature * log_probs)
        q = self.critics(batch.observations, batch.actions)
        critic_loss = (q - batch.rewards - future).square().sum(0).mean()

        actions, log_probs = self.policy(batch.observations).sample()
        actor_loss = temperature * log_probs - self.critics(batch.observations, actions).amin(0)
        temperature_loss = -self.log_temperature * (log_probs.detach() + self.target_entropy)
        self.actor_optimizer.minimize((actor_loss + temperature_loss).mean())
        self.critic_optimizer.minimize(critic_loss)
        polyak_update(self.target_critics, self.critics, TARGET_RATE)
        return {"critic_loss": critic_loss}

    def actor_weights(self) -> dict[str, np.ndarray]:
        """Under rlkit's names."""
        weights: dict[str, np.ndarray] = {}
        for name in ("weight", "bias"):
            first, second, last = (getattr(layer, name).detach() for layer in self.actor[::2])
            layers = zip(ACTOR_LAYERS, [first, second, *last.chunk(2)], strict=True)
            weights |= {f"{layer}.{name}": tensor.numpy().copy() for layer, tensor in layers}
        return weights


def start_as_rlkit(network: Any, bound: float) -> Any:
    """It scales a hidden layer's weights by its outputs, and starts the last layer near zero."""
    *hidden, last_weight, last_bias = network.parameters()
    for weight, bias in zip(hidden[::2], hidden[1::2], strict=True):
        nn.init.uniform_(weight, -(WIDTH**-0.5), WIDTH**-0.5)
        nn.init.constant_(bias, 0.1)
    for parameter in (last_weight, last_bias):
        nn.init.uniform_(parameter, -bound, bound)
    return network


def train(task: str, seed: int, out: Path) -> None:
    folder = out / f"{task}-{seed}"
    folder.mkdir(parents=True)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    keep_freed_memory()
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env: Any = make_env(environment_of(f"{task}-medium-replay-v2"))
    sizes = env.observation_space.shape[0], env.action_space.shape[0]
    agent: Any = SAC(*sizes)
    probe: Any = SAC(*sizes)

    def explore(epoch: int) -> dict[str, np.ndarray]:
        weights = agent.actor_weights()
        save_file(weights, folder / f"{epoch:04d}.safetensors")
        log = play_epoch(env, weights, rng)
        line = {
            "episodes": int((log["terminals"] | log["timeouts"]).sum()),
            "reward": float(log["rewards"].sum()),
            "observation": log["observations"].mean(0).tolist(),
        }
        with (folder / "epochs.jsonl").open("a") as file:
            print(json.dumps(line), file=file)
        return log

    replay: Any = Replay(explore(0), EPOCHS[task])
    trace = trace_update(probe, replay, None, usable_precision("fastest", CPU))
    update = CompiledUpdater(agent, replay, {None: load(trace)})
    for epoch in range(1, EPOCHS[task]):
        replay.add(explore(epoch))
        with fastest_products():
            for _ in range(EPOCH):
                update(None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=EPOCHS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    train(**vars(parser.parse_args()))
