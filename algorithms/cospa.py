"""COSPA: infer what was hidden in each episode, forecast it for the next, and act on the forecast.

The log is of deployments, in which something unseen changes by a pattern from episode to episode.
Contrastive predictive coding finds a latent for each episode. TD3+BC learns with that latent beside
the state, and a recurrent network predicts it from the episodes before.

Ackermann, Osa and Sugiyama 2024, "Offline Reinforcement Learning from Datasets with Structured
Non-Stationarity", arXiv 2405.14114.

`paper` has the authors' settings for their point task, on all data.

Deviations:
- In training, an episode's latent is the mean of a few of its codes, drawn anew for each batch.
  When acting it is the mean of all but the last step's, whose outcome is never seen.
- The other rows of a batch are the negatives.
- The forecaster also learns from fewer episodes than its context, as at a deployment's start.
- The encoder's updates count as updates.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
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
    RewardConfig,
    Rows,
    Step,
    Transitions,
)
from offbench.nn import Adam, Critics, frozen_copy, mlp, polyak_update

SUMMARISED, NEGATIVES, MEMORY_WIDTH = 3, 10, 32


@dataclass(frozen=True)
class Config(RewardConfig):
    latent_size: PositiveInt = 4  # numbers in an episode's latent
    encoder_share: Annotated[float, Field(gt=0, lt=1)] = 0.5  # of the updates: they fit the codes
    codes: PositiveInt = 16  # transitions whose codes give an episode's latent in training
    context: PositiveInt = 5  # earlier episodes that the forecast reads
    alpha: NonNegativeFloat = 6.5  # TD3+BC's weight of Q against cloning
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target networks
    width: PositiveInt = 256  # units in a hidden layer of the actor and the critics
    encoder_width: PositiveInt = 128  # likewise, of the encoder and the classifier
    learning_rate: PositiveFloat = 1e-3  # Adam's step size


@dataclass(frozen=True)
class Episodes:
    """Some steps of each of several successive episodes."""

    steps: Tensor  # (batch, episodes, steps, ·): s, a, r and s′ side by side
    real: Tensor  # (batch, episodes), 0.0 before the deployment began


class Recurrent(nn.Module):
    """A GRU's last state. It skips the episodes that are not real."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(size, MEMORY_WIDTH)

    def forward(self, latents: Tensor, real: Tensor) -> Tensor:
        state = latents.new_zeros(len(latents), MEMORY_WIDTH)
        for latent, counts in zip(latents.unbind(1), real.unbind(1), strict=True):
            state = state + counts.unsqueeze(-1) * (self.cell(latent, state) - state)
        return state


class COSPA(offbench.Agent):
    config: Config
    latent_mean: Tensor
    latent_std: Tensor
    in_context = True
    claims = {"stitching": False}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        size, seen = config.latent_size, info.observation_size
        self.encoder_updates = int(config.encoder_share * info.steps)
        self.encoder = mlp(2 * seen + info.action_size + 1, size, config.encoder_width, 2)
        self.summary = Recurrent(size)
        self.classifier = mlp(MEMORY_WIDTH + size, 1, config.encoder_width, 2)
        self.forecaster, self.forecast_head = Recurrent(size), nn.Linear(MEMORY_WIDTH, size)
        self.actor = mlp(seen + size, info.action_size, config.width, 2).append(nn.Tanh())
        self.critics = Critics(seen + size, info.action_size, config.width, 2)
        self.target_actor, self.target_critics = frozen_copy(self.actor), frozen_copy(self.critics)
        self.register_buffer("latent_mean", torch.zeros(size))
        self.register_buffer("latent_std", torch.ones(size))

        def adam(*modules: nn.Module) -> Adam:
            return Adam([p for each in modules for p in each.parameters()], config.learning_rate)

        self.encoder_optimizer = adam(self.encoder, self.summary, self.classifier)
        self.forecast_optimizer = adam(self.forecaster, self.forecast_head)
        self.actor_optimizer, self.critic_optimizer = adam(self.actor), adam(self.critics)

    def draw(self, data: Data, rows: Rows, earlier: int, steps: int) -> Episodes:
        """Each row's episode, after so many before it."""
        firsts, real = data.earlier_episodes(rows, earlier + 1)
        spins = torch.rand(steps, *real.shape, device=real.device)
        batch = data.transitions_at(firsts.shift((spins * (firsts.transitions_left + 1)).long()))
        joined = whole(batch.observations, batch.actions, batch.rewards, batch.next_observations)
        return Episodes(joined.movedim(0, 2), real.float())

    def sample(self, data: Data, phase: str) -> Episodes | tuple[Episodes, Transitions]:  # type: ignore[override]
        config, rows = self.config, data.rows(self.config.batch_size, transitions=True)
        if phase == "encoder":
            return self.draw(data, rows, SUMMARISED, 1)
        earlier = config.context * (phase == "actor")
        return self.draw(data, rows, earlier, config.codes), data.transitions_at(rows)

    def phase(self, step: int) -> str:
        return "encoder" if step < self.encoder_updates else ("critics", "actor")[step % 2]

    def contrastive_loss(self, codes: Tensor, real: Tensor) -> Tensor:
        """Cross-entropy of telling the next episode's code from other rows', given those before"""
        summary = self.summary(codes[:, :-1], real[:, :-1])
        offered = torch.stack([codes[:, -1].roll(shift, 0) for shift in range(NEGATIVES + 1)])
        logits = self.classifier(torch.cat([summary.expand(len(offered), -1, -1), offered], -1))
        return F.softplus(-logits[0]).mean() + F.softplus(logits[1:]).mean()

    def fit_codes(self, episodes: Episodes) -> Metrics:
        codes = self.encoder(episodes.steps[:, :, 0])
        self.encoder_optimizer.minimize(loss := self.contrastive_loss(codes, episodes.real))
        latest = codes[:, -1].detach()
        self.latent_mean.lerp_(latest.mean(0), 0.05)
        self.latent_std.lerp_(latest.std(0, correction=0) + 1e-3, 0.05)
        return {"contrastive_loss": loss}

    @torch.no_grad()
    def code(self, steps: Tensor) -> Tensor:
        return (self.encoder(steps) - self.latent_mean) / self.latent_std

    def forecast(self, latents: Tensor, real: Tensor) -> Tensor:
        return self.forecast_head(self.forecaster(latents, real))

    def critic_loss(self, batch: Transitions, states: Tensor, following: Tensor) -> Tensor:
        """Σᵢ (Qᵢ(s, z, a) − r − γ(1 − d)·min Q̄(s′, z, π̄(s′, z) + ε))²"""
        with torch.no_grad():
            noise = (0.2 * torch.randn_like(batch.actions)).clamp(-0.5, 0.5)
            next_actions = (self.target_actor(following) + noise).clamp(-1, 1)
            next_q = self.target_critics(following, next_actions).amin(0)
            target = batch.rewards + self.config.discount * (1 - batch.terminals) * next_q
        return (self.critics(states, batch.actions) - target).square().sum(0).mean()

    def actor_loss(self, states: Tensor, logged: Tensor) -> Tensor:
        """(π(s, z) − a)² − α·Q₁(s, z, π(s, z)) / mean |Q₁|"""
        q = self.critics.first(states, actions := self.actor(states))
        return F.mse_loss(actions, logged) - self.config.alpha * q.mean() / q.abs().mean().detach()

    def update(self, batch: Episodes | tuple[Episodes, Transitions], phase: str) -> Metrics:
        if isinstance(batch, Episodes):
            return self.fit_codes(batch)
        episodes, steps = batch
        latents = self.code(episodes.steps).mean(2)
        states = torch.cat([steps.observations, latents[:, -1]], -1)
        following = torch.cat([steps.next_observations, latents[:, -1]], -1)
        self.critic_optimizer.minimize(critic_loss := self.critic_loss(steps, states, following))
        if phase == "critics":
            return {"critic_loss": critic_loss}

        self.actor_optimizer.minimize(actor_loss := self.actor_loss(states, steps.actions))
        forecast = self.forecast(latents[:, :-1], episodes.real[:, :-1])
        self.forecast_optimizer.minimize(forecast_loss := F.mse_loss(forecast, latents[:, -1]))
        polyak_update(self.target_actor, self.actor, self.config.target_rate)
        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        return {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "forecast_loss": forecast_loss,
        }

    def act(self, step: Step, memory: Memory) -> Tensor:
        """`sums` holds, for each recent episode and this one, its codes' sum and their count."""
        count, config = len(step.rewards), self.config
        blank = step.rewards.new_zeros(count, config.context + 1, config.latent_size + 1)
        sums, seen = memory.get("sums", blank), memory.get("seen", step.observations)
        done = memory.get("done", step.rewards.new_zeros(count, self.info.action_size))
        code = F.pad(self.code(whole(seen, done, step.rewards, step.observations)), (0, 1), value=1)
        memory["sums"] = sums = torch.where(
            (step.timesteps == 0).reshape(-1, 1, 1),
            F.pad(sums[:, 1:], (0, 0, 0, 1)),
            sums + F.pad(code.unsqueeze(1), (0, 0, config.context, 0)),
        )
        totals, counts = sums[:, :-1, :-1], sums[:, :-1, -1:]
        latent = self.forecast(totals / counts.clamp(min=1), counts[..., 0].clamp(max=1))
        memory["seen"] = step.observations
        memory["done"] = self.actor(torch.cat([step.observations, latent], -1))
        return memory["done"]

    search_space = {"alpha": (2.5, 6.5), "latent_size": (2, 4)}
    presets = {
        "paper": Preset(Config(batch_size=512), steps=20_000),
        "small": Preset(
            Config(
                batch_size=128,
                encoder_share=0.3,
                codes=8,
                target_rate=0.02,
                width=96,
                encoder_width=48,
                learning_rate=2e-3,
            )
        ),
    }


def whole(observations: Tensor, actions: Tensor, rewards: Tensor, following: Tensor) -> Tensor:
    return torch.cat([observations, actions, rewards.unsqueeze(-1), following], -1)


if __name__ == "__main__":
    offbench.main(COSPA)
