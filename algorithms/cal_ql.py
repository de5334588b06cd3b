"""Cal-QL: CQL that never pushes a value below the return which the data really got from there.

CQL's values can sink far under the truth, and the first online episodes are then spent undoing
that. Here the gap stops pressing on the policy's actions once they are worth less than the logged
Monte-Carlo return, so `offbench finetune` starts from values of the right size.

Nakamoto et al. 2023, "Cal-QL: Calibrated Offline RL Pre-Training for Efficient Online
Fine-Tuning", arXiv 2303.05479.

Deviations:
- A cut-off episode whose last reward is negative is taken to pay it forever, or its end would look
  too good. The authors do that for the failed episodes of sparse tasks alone.
- The authors give no settings for locomotion or maze2d, which get CQL's α. Adroit's are CORL's.
- Weights have PyTorch's default initialisation. The policy's log σ has no learned scale and
  offset, so σ starts near 1 and not 0.37.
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
    WithReturns,
)
from offbench.nn import Adam, Critics, SoftActor, TanhGaussian, frozen_copy, mlp, polyak_update


@dataclass(frozen=True)
class Config(TDConfig):
    alpha: NonNegativeFloat = 10.0  # α, the weight of the conservative gap
    target_gap: float | None = None  # if set, a Lagrange multiplier α′ holds the gap to this
    sampled_actions: PositiveInt = 10  # from each of: uniform, π(·|s) and π(·|s′)
    backup_actions: PositiveInt = 10  # the target takes the best of this many ("max backup")
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    actor_depth: PositiveInt = 2  # hidden layers of the actor
    critic_depth: PositiveInt = 3  # hidden layers of each critic
    actor_learning_rate: PositiveFloat = 1e-4  # for the entropy weight too
    critic_learning_rate: PositiveFloat = 3e-4  # for α′ too


class CalQL(SoftActor, offbench.Agent):
    config: Config
    min_log_std = -20.0
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation_size, action_size = info.observation_size, info.action_size
        self.actor = mlp(observation_size, 2 * action_size, config.width, config.actor_depth)
        self.critics = Critics(observation_size, action_size, config.width, config.critic_depth)
        self.target_critics = frozen_copy(self.critics)
        self.log_multiplier = nn.Parameter(torch.ones(()))
        self.actor_optimizer = Adam(self.actor.parameters(), config.actor_learning_rate)
        self.add_entropy_weight(config.actor_learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), config.critic_learning_rate)
        self.multiplier_optimizer = Adam([self.log_multiplier], config.critic_learning_rate)

    def sample(self, data: Data) -> WithReturns:
        return data.with_returns(self.config.batch_size, self.config.discount, self.config.n_steps)

    def actor_loss(self, batch: WithReturns, actions: Tensor, log_prob: Tensor) -> Tensor:
        """η·log π(ã|s) − min Q(s, ã)"""
        q = self.critics(batch.observations, actions).amin(0)
        return (self.entropy_weight() * log_prob - q).mean()

    @torch.no_grad()
    def target(self, batch: WithReturns, next_policy: TanhGaussian) -> Tensor:
        """y = r + γ(1 − d)·maxⱼ min Q̄(s′, a′ⱼ), with no entropy term"""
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

    def gap(self, batch: WithReturns, q: Tensor, actions: Tensor, log_prob: Tensor) -> Tensor:
        """g = logsumexpⱼ [Q̃(s, aⱼ) − log q(aⱼ)] − Q(s, a); at π's samples, Q̃ = max(Q, G(s))"""
        count, values = self.config.sampled_actions, self.critics(batch.observations, actions)
        calibrated = torch.cat([values[:, :count], values[:, count:].maximum(batch.returns)], dim=1)
        return (torch.logsumexp(calibrated - log_prob, dim=1) - q).mean(-1)

    def penalty(self, gap: Tensor) -> Tensor:
        """α·g, or α′·α·(g − target) in the Lagrange form"""
        if self.config.target_gap is None:
            return self.config.alpha * gap
        multiplier = self.log_multiplier.exp().clamp(max=1e6)
        return multiplier * self.config.alpha * (gap - self.config.target_gap)

    def critic_loss(self, q: Tensor, target: Tensor, gap: Tensor) -> Tensor:
        """Σᵢ (Qᵢ(s, a) − y)² + penaltyᵢ"""
        return ((q - target).square().mean(-1) + self.penalty(gap)).sum()

    def update(self, batch: WithReturns, phase: None) -> Metrics:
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
            Config(standardize_observations=False),
            steps=1_000_000,
            domains={
                "antmaze": {
                    "alpha": 5.0,
                    "target_gap": 0.8,
                    "critic_depth": 4,
                    "reward_scale": 10.0,
                    "reward_shift": -5.0,
                },
                "adroit": {"alpha": 1.0},
            },
            modes={"warm-start": {"alpha": 0.0, "target_gap": None}},
        ),
        "small": Preset(
            Config(
                batch_size=128,
                alpha=5.0,
                sampled_actions=2,
                backup_actions=1,
                target_rate=0.01,
                width=128,
                critic_depth=2,
                actor_learning_rate=1e-3,
                critic_learning_rate=1e-3,
            ),
            modes={"warm-start": {"alpha": 0.0}},  # WSRL goes on as plain SAC
        ),
    }


if __name__ == "__main__":
    offbench.main(CalQL)
