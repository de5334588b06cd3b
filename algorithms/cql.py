"""Conservative Q-Learning: soft actor-critic with critics that distrust unlogged actions.

The critics' loss pushes down a soft maximum of Q over sampled actions and pushes up Q at the
logged action, so the actor cannot exploit values that the data never supported.

Kumar, Zhou, Tucker and Levine 2020, "Conservative Q-Learning for Offline Reinforcement Learning",
arXiv 2006.04779. This is CQL(H).

`paper` follows CORL, since the public implementations disagree.

Deviations:
- `critic_depth` reaches both critics; in CORL it reaches only the first.
- Weights have PyTorch's default initialisation, and there is no cloning warm-up.
"""

import math
from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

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
from offbench.nn import Adam, Critics, SoftActor, TanhGaussian, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    alpha: NonNegativeFloat = 10.0  # α, the weight of the conservative gap
    target_gap: float | None = None  # if set, a Lagrange multiplier α′ holds the gap to this
    min_gap: float | None = None  # floor on each row's gap
    sampled_actions: PositiveInt = 10  # from each of: uniform, π(·|s) and π(·|s′)
    backup_actions: PositiveInt = 1  # the target takes the best of this many ("max backup")
    backup_mode: bool = False  # the target takes π's mode instead of samples, as d3rlpy's does
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    actor_depth: PositiveInt = 3  # hidden layers of the actor
    critic_depth: PositiveInt = 3  # hidden layers of each critic
    log_std_offset: float | None = None  # if set, log σ has a learned scale, and offset from this
    actor_learning_rate: PositiveFloat = 3e-5  # for the entropy weight too
    critic_learning_rate: PositiveFloat = 3e-4  # for α′ too


class RescaledSpread(nn.Module):
    """(μ, log σ) → (μ, scale·log σ + offset), where both numbers are learned."""

    def __init__(self, offset: float) -> None:
        super().__init__()
        self.scale, self.offset = nn.Parameter(torch.ones(())), nn.Parameter(torch.tensor(offset))

    def forward(self, outputs: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, dim=-1)
        return torch.cat([mean, self.scale * log_std + self.offset], dim=-1)


class CQL(SoftActor, offbench.Agent):
    config: Config
    discrete_sibling = "cql_discrete"
    min_log_std = -20.0
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation_size, action_size = info.observation_size, info.action_size
        self.actor = mlp(observation_size, 2 * action_size, config.width, config.actor_depth)
        if config.log_std_offset is not None:
            self.actor.append(RescaledSpread(config.log_std_offset))
        self.critics = Critics(observation_size, action_size, config.width, config.critic_depth)
        self.target_critics = frozen_copy(self.critics)
        self.log_multiplier = nn.Parameter(torch.ones(()))
        self.actor_optimizer = Adam(self.actor.parameters(), config.actor_learning_rate)
        self.add_entropy_weight(config.actor_learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)
        self.multiplier_optimizer = Adam([self.log_multiplier], config.critic_learning_rate)

    def sample(self, data: Data) -> Transitions:
        return data.transitions(self.config.batch_size, self.config.n_steps, self.config.discount)

    def actor_loss(self, batch: Transitions, actions: Tensor, log_prob: Tensor) -> Tensor:
        """η·log π(ã|s) − min Q(s, ã)"""
        q = self.critics(batch.observations, actions).amin(0)
        return (self.entropy_weight() * log_prob - q).mean()

    @torch.no_grad()
    def target(self, batch: Transitions, next_policy: TanhGaussian) -> Tensor:
        """y = r + γ(1 − d)·maxⱼ min Q̄(s′, a′ⱼ), with no entropy term"""
        if self.config.backup_mode:
            next_actions = next_policy.mode.unsqueeze(0)
        else:
            next_actions, _ = next_policy.sample(self.config.backup_actions)
        next_q = self.target_critics(batch.next_observations, next_actions).amin(0).amax(0)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_q

    def proposals(self, policy: TanhGaussian, next_policy: TanhGaussian) -> tuple[Tensor, Tensor]:
        """Actions (samples, batch, action) that estimate the soft maximum, and their log q."""
        count = self.config.sampled_actions
        here, here_log_prob = policy.sample(count)
        there, there_log_prob = next_policy.sample(count)
        uniform = 2 * torch.rand(here.shape, device=here.device) - 1
        uniform_log_prob = torch.full_like(here_log_prob, -self.info.action_size * math.log(2))
        return (
            torch.cat([uniform, here, there]),
            torch.cat([uniform_log_prob, here_log_prob, there_log_prob]),
        )

    def gap(self, batch: Transitions, q: Tensor, actions: Tensor, log_prob: Tensor) -> Tensor:
        """g = logsumexpⱼ [Q(s, aⱼ) − log q(aⱼ)] − Q(s, a), one mean for each critic"""
        gap = torch.logsumexp(self.critics(batch.observations, actions) - log_prob, dim=1) - q
        if self.config.min_gap is not None:
            gap = gap.clamp(min=self.config.min_gap)
        return gap.mean(-1)

    def penalty(self, gap: Tensor) -> Tensor:
        """α·g, or α′·α·(g − target) in the Lagrange form"""
        if self.config.target_gap is None:
            return self.config.alpha * gap
        multiplier = self.log_multiplier.exp().clamp(max=1e6)
        return multiplier * self.config.alpha * (gap - self.config.target_gap)

    def critic_loss(self, q: Tensor, target: Tensor, gap: Tensor) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)² + penaltyᵢ"""
        return ((q - target).square().mean(-1) + self.penalty(gap)).sum()

    def update(self, batch: Transitions, phase: None) -> Metrics:
        # One actor pass at s and one at s′ serve every sample below.
        policy = self.policy(batch.observations)
        with torch.no_grad():
            next_policy = self.policy(batch.next_observations)

        actions, log_prob = policy.sample()
        actor_loss = self.actor_loss(batch, actions, log_prob)
        self.actor_optimizer.minimize(actor_loss)
        self.entropy_optimizer.minimize(self.entropy_loss(log_prob))

        q = self.critics(batch.observations, batch.actions)
        gap = self.gap(batch, q, *self.proposals(policy.detach(), next_policy))
        critic_loss = self.critic_loss(q, self.target(batch, next_policy), gap)
        self.critic_optimizer.minimize(critic_loss)
        if self.config.target_gap is not None:
            self.multiplier_optimizer.minimize(-self.penalty(gap.detach()).mean())

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "gap": gap.mean(),
            "q": q.mean(),
            "entropy": -log_prob.mean(),
        }

    def explore(self, step: Step, memory: Memory) -> Tensor:
        return self.policy(step.observations).sample()[0]

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"alpha": (0.1, 1.0, 5.0, 20.0)}
    presets = {
        "paper": Preset(
            Config(log_std_offset=-1.0),
            steps=1_000_000,
            domains={
                "maze": {"target_gap": 5.0},
                "antmaze": {
                    "alpha": 5.0,
                    "target_gap": 0.8,
                    "min_gap": -200.0,
                    "backup_actions": 10,
                    "critic_depth": 5,
                    "actor_learning_rate": 1e-4,
                    "reward_scale": 10.0,
                    "reward_shift": -5.0,
                    "standardize_observations": False,
                },
                "adroit": {"alpha": 1.0, "actor_learning_rate": 1e-4},
            },
            datasets={"hopper-medium-v2": {"reward_normalization": "range"}},
            modes={"warm-start": {"alpha": 0.0, "target_gap": None}},
        ),
        "small": Preset(
            Config(
                batch_size=128,
                alpha=5.0,
                sampled_actions=2,
                target_rate=0.01,
                width=128,
                actor_depth=2,
                critic_depth=2,
                actor_learning_rate=1e-3,
                critic_learning_rate=1e-3,
            ),
            modes={"warm-start": {"alpha": 0.0}},  # WSRL goes on as plain SAC
        ),
    }


if __name__ == "__main__":
    offbench.main(CQL)
