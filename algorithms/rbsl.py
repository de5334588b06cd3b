"""Recovery-based Supervised Learning: head for the goal, and hand over when that looks costly.

A goal policy clones the log with hindsight goals, and ignores costs. A critic of the logged `cost`
judges each of its actions, and where that expects too much, a recovery policy acts instead.
`offbench evaluate RUN --set cost_limit=none` scores the goal policy alone.

Cao, Yan, Lu, Tan and Wang 2024, "Offline Goal-Conditioned Reinforcement Learning for
Safety-Critical Tasks with Recovery Policy", arXiv 2403.01734. This is RbSL.

Deviations:
- The recovery networks learn from every episode, not from the costly ones alone.
- One update steps every network and target. The authors alternate blocks of 30 and 20 updates.
- A goal is reached within a standardised distance, and any cost above 0 counts as 1.
- The penalty on uniform actions is the mean under their softmax, where the authors draw one. It
  is taken relative to the logged action, as in CQL. On a log that tries every action, theirs
  sinks Q_r to its floor, and the recovery policy forgets the goal.
- The recovery policy pays for large outputs. Otherwise it can stick at a corner of the actions.
- Two rules that never take effect in their code are left out: ending a backup at an unsafe state,
  and lowering the cost of leaving an obstacle.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step
from offbench.nn import Adam, Critics, frozen_copy, mlp, polyak_update

MAX_WEIGHT = 10.0
UNIFORM_ACTIONS = 10


@dataclass(frozen=True)
class Config(BaseConfig):
    cost_limit: float | None = 0.95  # of the discounted cost ahead; none never hands over
    cost_weight: NonNegativeFloat = 10.0  # λ: what the recovery policy gives up to avoid a cost
    alpha: NonNegativeFloat = 1.0  # α, the weight of Q in the goal policy's loss
    conservatism: NonNegativeFloat = 1.0  # pushes the recovery's Q down at uniform actions
    restraint: NonNegativeFloat = 0.1  # κ keeps the recovery's tanh from saturating
    tolerance: PositiveFloat = 0.3  # a goal is reached this near, in standard deviations
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.98  # γ
    target_rate: Fraction = 0.002  # Polyak rate of every target network
    width: PositiveInt = 256  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 1e-3  # for every network


@dataclass(frozen=True)
class Relabelled:
    now: Tensor  # the observation, joined to its goal
    after: Tensor  # the next one, joined to the same goal
    actions: Tensor
    rewards: Tensor  # 0 where the step reaches the goal, else −1
    costs: Tensor
    lags: Tensor  # Δ, the steps from the next observation to the goal


class Networks(nn.Module):
    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        sizes = info.observation_size + info.goal_size, info.action_size, config.width, config.depth
        self.goal_actor, self.recovery_actor = (mlp(*sizes).append(nn.Tanh()) for _ in range(2))
        self.goal_q, self.recovery_q, self.cost_q = (Critics(*sizes, members=1) for _ in range(3))


class RbSL(offbench.Agent):
    config: Config
    takes_goals = imitates = True  # its rewards come from the goals
    needs_extras = ("cost",)
    claims = {"goals": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.networks = networks = Networks(config, info)
        self.targets = frozen_copy(networks)
        self.forever = 1 / (1 - config.discount)
        actors = nn.ModuleList([networks.goal_actor, networks.recovery_actor])
        critics = nn.ModuleList([networks.goal_q, networks.recovery_q, networks.cost_q])
        self.actor_optimizer = Adam(actors.parameters(), config.learning_rate)
        self.critic_optimizer = Adam(critics.parameters(), config.learning_rate)

    def sample(self, data: Data) -> Relabelled:
        rows = data.rows(self.config.batch_size, transitions=True)
        spins = torch.rand(len(rows.index), device=rows.index.device)
        lags = (spins * (rows.transitions_left + 1)).long()
        goals = self.info.goal_of(data.gather("next_observations", rows.shift(lags)))
        following = data.gather("next_observations", rows)
        missed = (self.info.goal_of(following) - goals).norm(dim=-1) > self.config.tolerance
        return Relabelled(
            now=torch.cat([data.gather("observations", rows), goals], -1),
            after=torch.cat([following, goals], -1),
            actions=data.gather("actions", rows),
            rewards=-missed.float(),
            costs=(data.gather("cost", rows).reshape(len(lags), -1) > 0).any(-1).float(),
            lags=lags,
        )

    @torch.no_grad()
    def backups(self, batch: Relabelled) -> tuple[Tensor, Tensor, Tensor]:
        """r + γ·Q̄(s′, g, π̄) for each policy, and c + γ·Q̄_c(s′, g, π̄_r); each within its range"""
        targets, discount, after = self.targets, self.config.discount, batch.after
        recovering = targets.recovery_actor(after)
        goal = batch.rewards + discount * targets.goal_q.first(after, targets.goal_actor(after))
        recovery = batch.rewards + discount * targets.recovery_q.first(after, recovering)
        cost = batch.costs + discount * targets.cost_q.first(after, recovering)
        low = -self.forever
        return goal.clamp(low, 0), recovery.clamp(low, 0), cost.clamp(0, self.forever)

    def critic_loss(self, batch: Relabelled, backups: tuple[Tensor, ...]) -> Tensor:
        """Each (Q − y)², plus the softmax mean of Q_r at uniform actions, less Q_r(s, g, a)"""
        networks = self.networks
        critics = networks.goal_q, networks.recovery_q, networks.cost_q
        q = torch.stack([critic.first(batch.now, batch.actions) for critic in critics])
        uniform = 2 * torch.rand(UNIFORM_ACTIONS, *batch.actions.shape, device=q.device) - 1
        unlogged = networks.recovery_q(batch.now, uniform)[0]
        penalty = ((unlogged.detach().softmax(0) * unlogged).sum(0) - q[1]).mean()
        errors = (q - torch.stack(backups)).square().sum(0).mean()
        return errors + self.config.conservatism * penalty

    def goal_loss(self, batch: Relabelled, backup: Tensor) -> Tensor:
        """γ^Δ·min(exp(y − Q(s, g, π)), 10)·(π − a)² − α·Q(s, g, π) / mean |Q|"""
        own = self.networks.goal_actor(batch.now)
        q = self.networks.goal_q.first(batch.now, own)
        merits = (backup - q.detach()).exp().clamp(max=MAX_WEIGHT)
        weights = self.config.discount**batch.lags * merits
        clone_loss = (weights * (own - batch.actions).square().mean(-1)).mean()
        return clone_loss - self.config.alpha * q.mean() / (q.detach().abs().mean() + 1e-6)

    def recovery_loss(self, batch: Relabelled) -> Tensor:
        """−Q_r(s, g, π_r) + λ·Q_c(s, g, π_r) + κ·u², where π_r = tanh(u)"""
        networks, config = self.networks, self.config
        raw = networks.recovery_actor[:-1](batch.now)
        cost, q = (c.first(batch.now, raw.tanh()) for c in (networks.cost_q, networks.recovery_q))
        return (config.cost_weight * cost - q).mean() + config.restraint * raw.square().mean()

    def update(self, batch: Relabelled, phase: None) -> Metrics:
        backups = self.backups(batch)
        goal_loss, recovery_loss = self.goal_loss(batch, backups[0]), self.recovery_loss(batch)
        self.actor_optimizer.minimize(goal_loss + recovery_loss)

        critic_loss = self.critic_loss(batch, backups)
        self.critic_optimizer.minimize(critic_loss)

        polyak_update(self.targets, self.networks, self.config.target_rate)
        return {"critic_loss": critic_loss, "goal_loss": goal_loss, "recovery_loss": recovery_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        assert step.goals is not None
        networks, now = self.networks, torch.cat([step.observations, step.goals], -1)
        direct = networks.goal_actor(now)
        if self.config.cost_limit is None:
            return direct
        costly = networks.cost_q.first(now, direct) > self.config.cost_limit
        return torch.where(costly.unsqueeze(-1), networks.recovery_actor(now), direct)

    search_space = {"alpha": (0.0, 1.0), "cost_limit": (0.5, 0.95)}
    presets = {
        "paper": Preset(Config(batch_size=512), steps=250_000),
        "small": Preset(Config(batch_size=128, target_rate=0.05, width=64, learning_rate=2e-3)),
    }


if __name__ == "__main__":
    offbench.main(RbSL)
