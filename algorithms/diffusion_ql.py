"""Diffusion-QL: a diffusion model clones the data's actions while a critic steers its samples.

The cloning loss keeps every mode of the logged policy. The Q term is differentiated through the
whole sampling chain, which moves the samples towards the best of those modes.

Wang, Hunt and Zhou 2022, "Diffusion Policies as an Expressive Policy Class for Offline
Reinforcement Learning", arXiv 2208.06193.

`paper` follows the authors' code. Its learning rates are in effect constant: their cosine has a
period of 2,000 and steps once in 50,000 updates.

Deviations:
- The final weights are scored. The authors report the best of up to 40 checkpoints.
- The authors give no settings for maze2d, door, hammer or relocate. Mazes get locomotion's, and
  all adroit tasks get pen-human's.
"""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from einops import rearrange, repeat
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import (
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Preset,
    Step,
    TDConfig,
    Transitions,
)
from offbench.nn import (
    Adam,
    Critics,
    NoiseSchedule,
    cosine_decay,
    frozen_copy,
    mlp,
    polyak_update,
    sinusoidal_embedding,
    vp_betas,
)

LEVEL_EMBEDDING = 16
ACTIVATIONS = {"mish": nn.Mish, "relu": nn.ReLU}


@dataclass(frozen=True)
class Config(TDConfig):
    eta: NonNegativeFloat = 1.0  # η, the weight of the Q term against cloning
    diffusion_steps: PositiveInt = 5  # N, the levels of noise
    candidates: PositiveInt = 50  # actions drawn when acting; one is picked by softmax(Q)
    backup_actions: PositiveInt = 1  # the target takes the best of this many ("max backup")
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics and the averaged actor
    average_period: PositiveInt = 5  # updates between steps of the averaged actor
    average_start: NonNegativeInt = 1000  # the update at which averaging begins
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    activation: Literal["mish", "relu"] = "mish"  # on a CPU, Mish costs more than the layers do
    actor_learning_rate: PositiveFloat = 3e-4  # Adam's step size
    critic_learning_rate: PositiveFloat = 3e-4  # likewise
    decay_learning_rate: bool = True  # both, along a cosine; `paper` keeps them constant
    max_grad_norm: PositiveFloat = 5.0  # gradients are clipped to this


def _antmaze(eta: float, max_grad_norm: float, **others: Any) -> dict[str, Any]:
    return {"eta": eta, "max_grad_norm": max_grad_norm, **others}


class Actor(nn.Module):
    """ε(aᵏ, s, k), and the actions that it denoises its way to."""

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        self.action_size, activation = info.action_size, ACTIVATIONS[config.activation]
        self.schedule = NoiseSchedule(vp_betas(config.diffusion_steps))
        self.embed_level = mlp(LEVEL_EMBEDDING, LEVEL_EMBEDDING, 2 * LEVEL_EMBEDDING, 1, activation)
        inputs = info.action_size + LEVEL_EMBEDDING + info.observation_size
        self.network = mlp(inputs, info.action_size, config.width, config.depth, activation)

    def forward(self, noisy: Tensor, levels: Tensor, observations: Tensor) -> Tensor:
        level = self.embed_level(sinusoidal_embedding(levels, LEVEL_EMBEDDING))
        return self.network(torch.cat([noisy, level.expand(len(noisy), -1), observations], dim=-1))

    def sample(self, observations: Tensor, count: int = 1) -> Tensor:
        """Actions of shape (count, batch, action)."""
        repeated = repeat(observations, "b d -> (n b) d", n=count)
        actions = self.schedule.sample(
            lambda noisy, levels: self(noisy, levels, repeated), (len(repeated), self.action_size)
        )
        return rearrange(actions, "(n b) d -> n b d", n=count)


class DiffusionQL(offbench.Agent):
    config: Config
    claims = {"values": True, "stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.actor = Actor(config, info)
        self.averaged_actor = frozen_copy(self.actor)
        sizes = info.observation_size, info.action_size, config.width, config.depth
        self.critics = Critics(*sizes, activation=ACTIVATIONS[config.activation])
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer, self.critic_optimizer = (
            Adam(
                network.parameters(),
                learning_rate,
                max_grad_norm=config.max_grad_norm,
                schedule=cosine_decay(info.steps) if config.decay_learning_rate else None,
            )
            for network, learning_rate in [
                (self.actor, config.actor_learning_rate),
                (self.critics, config.critic_learning_rate),
            ]
        )

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·minᵢ maxⱼ Q̄ᵢ(s′, a′ⱼ), with each a′ from the averaged actor"""
        count = self.config.backup_actions
        next_actions = self.averaged_actor.sample(batch.next_observations, count)
        next_q = self.target_critics(batch.next_observations, next_actions).amax(1).amin(0)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_q

    def critic_loss(self, batch: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)²"""
        q = self.critics(batch.observations, batch.actions)
        return (q - self.target(batch)).square().sum(0).mean()

    def diffusion_loss(self, batch: Transitions) -> Tensor:
        """(ε − ε(√ᾱₖ·a + √(1 − ᾱₖ)·ε, s, k))²"""
        noisy, levels, noise = self.actor.schedule.corrupt(batch.actions)
        return F.mse_loss(self.actor(noisy, levels, batch.observations), noise)

    def q_loss(self, batch: Transitions) -> Tensor:
        """−mean Qᵢ(s, ã) / mean |Qⱼ(s, ã)|, where a coin says which critic is i"""
        q = self.critics(batch.observations, self.actor.sample(batch.observations))
        q = torch.where(torch.rand((), device=q.device) < 0.5, q, q.flip(0))
        return -q[0].mean() / q[1].abs().mean().detach()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        config, step = self.config, self.actor_optimizer.steps
        averaging = (step >= config.average_start) & (step % config.average_period == 0)

        critic_loss = self.critic_loss(batch)
        self.critic_optimizer.minimize(critic_loss)

        diffusion_loss, q_loss = self.diffusion_loss(batch), self.q_loss(batch)
        self.actor_optimizer.minimize(diffusion_loss + config.eta * q_loss)

        polyak_update(self.averaged_actor, self.actor, config.target_rate * averaging)
        polyak_update(self.target_critics, self.critics, config.target_rate)
        return {"critic_loss": critic_loss, "diffusion_loss": diffusion_loss, "q_loss": q_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        candidates = self.actor.sample(step.observations, self.config.candidates)
        q = self.target_critics(step.observations, candidates).amin(0)
        # Adding Gumbel noise before the argmax draws from softmax(Q).
        chosen = (q - torch.empty_like(q).exponential_().log()).argmax(0)
        return candidates[chosen, torch.arange(len(chosen), device=q.device)]

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"eta": (0.1, 0.3, 1.0, 3.0)}
    PAPER_DOMAINS: dict[str, dict[str, Any]] = {
        "antmaze": {
            "steps": 1_000_000,
            "eta": 2.0,
            "backup_actions": 10,
            "reward_scale": 4.0,
            "reward_shift": -2.0,
        },
        "adroit": {
            "steps": 1_000_000,
            "eta": 0.15,
            "actor_learning_rate": 3e-5,
            "max_grad_norm": 7.0,
            "reward_normalization": "standard",
        },
        "kitchen": {"steps": 1_000_000, "eta": 0.005, "max_grad_norm": 10.0},
    }
    PAPER_DATASETS: dict[str, dict[str, Any]] = {
        **{
            f"{task}-{quality}-v2": {"max_grad_norm": norm}
            for task, norms in [
                ("halfcheetah", (9, 2, 7)),
                ("hopper", (9, 4, 5)),
                ("walker2d", (1, 4, 5)),
            ]
            for quality, norm in zip(
                ["medium", "medium-replay", "medium-expert"], norms, strict=True
            )
        },
        "antmaze-umaze-v2": _antmaze(0.5, 2, backup_actions=1),
        "antmaze-umaze-diverse-v2": _antmaze(2, 3),
        "antmaze-medium-play-v2": _antmaze(2, 2, actor_learning_rate=1e-3),
        "antmaze-medium-diverse-v2": _antmaze(3, 1),
        "antmaze-large-play-v2": _antmaze(4.5, 10),
        "antmaze-large-diverse-v2": _antmaze(3.5, 7),
        "pen-cloned-v1": {"eta": 0.1, "max_grad_norm": 8.0},
        "kitchen-complete-v0": {"steps": 250_000, "max_grad_norm": 9.0},
    }
    presets = {
        "paper": Preset(
            Config(standardize_observations=False, decay_learning_rate=False),
            steps=2_000_000,
            domains=PAPER_DOMAINS,
            datasets=PAPER_DATASETS,
        ),
        "small": Preset(
            Config(
                batch_size=128,
                eta=0.3,
                target_rate=0.02,
                average_period=1,
                average_start=0,
                width=128,
                depth=2,
                activation="relu",
                actor_learning_rate=2e-3,
                critic_learning_rate=1e-3,
            ),
        ),
    }


if __name__ == "__main__":
    offbench.main(DiffusionQL)
