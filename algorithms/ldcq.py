"""Latent Diffusion-Constrained Q-learning: learn the values of skills, among those the log shows.

A β-VAE turns each stretch of H steps into a latent skill. A diffusion model learns which skills
the log begins at each observation. Q-learning then takes its maximum over that model's samples
alone, H steps at a time, and a decoder plays the best skill.

Venkatraman et al. 2024, "Reasoning with Latent Diffusion in Offline Reinforcement Learning", arXiv
2309.06599.

Deviations:
- The three stages are one run, and their lengths in `paper` are ours.
- The decoder gives a whole action at once, where the authors' goes dimension by dimension.
- Skills are standardised for the diffusion model, a residual MLP, and clipped at three deviations.
- Stretches and their candidates are stored in rounds, and older ones forgotten. The authors store
  1,000 samples for every observation, and replay by priority.
- Every task has the target of their locomotion tasks, with discounted rewards, and a skill is
  played for all of its H steps.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

import offbench
from offbench.agent import (
    Chunks,
    Data,
    Fraction,
    Info,
    Memory,
    Metrics,
    Preset,
    RewardConfig,
    Step,
    Transitions,
)
from offbench.nn import (
    Adam,
    Critics,
    NoiseSchedule,
    ReplayBuffer,
    ResidualMLP,
    best_of,
    cosine_decay,
    frozen_copy,
    mlp,
    play_chunks,
    polyak_update,
    vp_betas,
)
from offbench.nn.distributions import gaussian_log_prob

DEVIATIONS, SCALE_RATE, MOST_SIGNAL = 3.0, 0.01, 5.0
Share = Annotated[float, Field(gt=0, lt=0.5)]


@dataclass(frozen=True)
class Config(RewardConfig):
    horizon: PositiveInt = 30  # H, steps in a skill
    skill_size: PositiveInt = 16  # of z
    kl_weight: NonNegativeFloat = 0.05  # β
    encoder: Literal["gru", "mlp"] = "gru"  # a bidirectional GRU, or an MLP on the whole stretch
    diffusion_steps: PositiveInt = 100  # levels of noise
    backup_candidates: PositiveInt = 100  # skills that a target chooses among
    candidates: PositiveInt = 50  # skills drawn when acting
    skill_share: Share = 0.35  # of the updates: they fit the β-VAE
    prior_share: Share = 0.35  # the next fit the diffusion model, and the rest Q
    stored: PositiveInt = 2000  # stretches that one round stores
    store_period: Annotated[int, Field(ge=2)] = 200  # updates from one round to the next
    rounds_kept: PositiveInt = 25  # older stretches are forgotten
    discount: Fraction = 0.995  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    width: PositiveInt = 256  # units in a hidden layer
    prior_width: PositiveInt = 128  # of the diffusion model's residual blocks
    depth: PositiveInt = 4  # layers of the encoder, and blocks of the diffusion model
    skill_learning_rate: PositiveFloat = 5e-5  # falls along a cosine, as the next does
    prior_learning_rate: PositiveFloat = 1e-4  # for the diffusion model
    critic_learning_rate: PositiveFloat = 1e-3  # Adam's step size


@dataclass(frozen=True)
class Stretches(Chunks):
    path: Tensor  # (batch, H, observation), before each action


def gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and the log of the standard deviation."""
    mean, log_std = outputs.chunk(2, -1)
    return mean, log_std.clamp(-4, 2)


class Skills(nn.Module):
    """q(z | stretch), p(z | s₀), π(a | s, z) and p(s_H | s₀, z)."""

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        observation, action, skill = info.observation_size, info.action_size, config.skill_size
        width, step = config.width, observation + action
        self.gru = None
        if config.encoder == "gru":
            self.gru = nn.GRU(step, width, config.depth, batch_first=True, bidirectional=True)
        self.encoder = mlp(2 * width if self.gru else config.horizon * step, 2 * skill, width, 2)
        self.prior = mlp(observation, 2 * skill, width, 2)
        self.decoder = mlp(observation + skill, 2 * action, width, 2)
        self.predictor = mlp(observation + skill, 2 * observation, width, 2)

    def encode(self, batch: Stretches) -> tuple[Tensor, Tensor, Tensor]:
        """A sample of z, and its distribution."""
        steps = torch.cat([batch.path, batch.actions], -1) * batch.mask.unsqueeze(-1)
        mean, log_std = gaussian(
            self.encoder(self.gru(steps)[0][:, -1] if self.gru else steps.flatten(1))
        )
        return mean + log_std.exp() * torch.randn_like(mean), mean, log_std


class LDCQ(offbench.Agent):
    config: Config
    skill_mean: Tensor
    skill_std: Tensor
    claims = {"stitching": True, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation_size, size = info.observation_size, config.skill_size
        self.skills = Skills(config, info)
        self.register_buffer("skill_mean", torch.zeros(size))
        self.register_buffer("skill_std", torch.ones(size))
        self.schedule = NoiseSchedule(vp_betas(config.diffusion_steps))
        self.denoiser = ResidualMLP(size, observation_size + 1, config.prior_width, config.depth)
        self.critics = Critics(observation_size, size, config.width, 2, norm="after")
        self.target_critics = frozen_copy(self.critics)
        # A row's "action" is its own skill, and then the candidates at its end.
        skills = (1 + config.backup_candidates) * size
        self.store = ReplayBuffer(config.rounds_kept * config.stored, observation_size, skills)
        self.skill_updates, self.prior_updates = (
            max(round(share * info.steps), 1) for share in (config.skill_share, config.prior_share)
        )
        self.skill_optimizer = Adam(
            self.skills.parameters(),
            config.skill_learning_rate,
            schedule=cosine_decay(self.skill_updates),
        )
        self.prior_optimizer = Adam(
            self.denoiser.parameters(),
            config.prior_learning_rate,
            schedule=cosine_decay(self.prior_updates),
        )
        self.critic_optimizer = Adam(
            self.critics.parameters(), config.critic_learning_rate, max_grad_norm=1.0
        )

    def sample(self, data: Data, phase: str) -> Stretches | tuple[()]:  # type: ignore[override]
        if phase == "values":
            return ()
        config = self.config
        rows = data.rows(config.stored if phase == "store" else config.batch_size, transitions=True)
        path = data.gather("observations", rows.window(config.horizon)[0])
        return Stretches(**vars(data.chunks_at(rows, config.horizon, config.discount)), path=path)

    def phase(self, step: int) -> str:
        since = step - self.skill_updates - self.prior_updates
        if since < 0:
            return "skills" if step < self.skill_updates else "prior"
        return "values" if since % self.config.store_period else "store"

    def fit_skills(self, batch: Stretches) -> Metrics:
        """−meanₜ log π(aₜ | sₜ, z) + [β·KL(q ‖ p(z | s₀)) − log p(s_H | s₀, z)] / H"""
        skills, config = self.skills, self.config
        skill, mean, log_std = skills.encode(batch)
        each_step = torch.cat([batch.path, skill[:, None].expand(-1, config.horizon, -1)], -1)
        played = gaussian_log_prob(batch.actions, *gaussian(skills.decoder(each_step)))
        action_loss = -(played * batch.mask).mean()
        moved = batch.next_observations - batch.observations
        end_loss = -gaussian_log_prob(moved, *gaussian(skills.predictor(each_step[:, 0]))).mean()
        prior_mean, prior_log_std = gaussian(skills.prior(batch.observations))
        spread = torch.exp(2 * log_std) + (mean - prior_mean).square()
        kl = prior_log_std - log_std + (spread * torch.exp(-2 * prior_log_std) - 1) / 2
        kl = kl.sum(-1).mean()
        self.skill_optimizer.minimize(
            action_loss + (config.kl_weight * kl + end_loss) / config.horizon
        )
        self.skill_mean.lerp_(skill.detach().mean(0), SCALE_RATE)
        self.skill_std.lerp_(skill.detach().std(0, correction=0), SCALE_RATE)
        return {"action_loss": action_loss, "end_loss": end_loss, "kl": kl}

    @torch.no_grad()
    def logged_skills(self, batch: Stretches) -> Tensor:
        """In [-1, 1], as the diffusion model and the critics see them."""
        skill = self.skills.encode(batch)[0]
        return ((skill - self.skill_mean) / (DEVIATIONS * self.skill_std)).clamp(-1, 1)

    def denoise(self, observations: Tensor, noisy: Tensor, levels: Tensor) -> Tensor:
        level = (levels / self.config.diffusion_steps).expand(len(noisy)).unsqueeze(-1)
        return self.denoiser(noisy, torch.cat([observations, level], -1))

    def prior_loss(self, batch: Stretches) -> Tensor:
        """min(ᾱₖ / (1 − ᾱₖ), 5)·(z − ẑ(zᵏ, s₀, k))²"""
        clean = self.logged_skills(batch)
        noisy, levels, _ = self.schedule.corrupt(DEVIATIONS * clean)  # at a variance of 1
        weights = (self.schedule.signal / self.schedule.noise).square().clamp(max=MOST_SIGNAL)
        errors = self.denoise(batch.observations, noisy / DEVIATIONS, levels) - clean
        return (weights[levels] * errors.square().mean(-1)).mean()

    @torch.no_grad()
    def proposals(self, observations: Tensor, count: int) -> Tensor:
        """Of shape (count, batch, skill)."""
        each, schedule = observations.repeat(count, 1), self.schedule

        def noise(noisy: Tensor, level: Tensor) -> Tensor:
            clean = self.denoise(each, noisy, level)
            return (noisy - schedule.signal[level] * clean) / schedule.noise[level]

        shape = len(each), self.config.skill_size
        return schedule.sample(noise, shape, 1 / DEVIATIONS).unflatten(0, (count, -1))

    def store_round(self, batch: Stretches) -> Metrics:
        onward = self.proposals(batch.next_observations, self.config.backup_candidates)
        skills = torch.cat([self.logged_skills(batch).unsqueeze(0), onward])
        row = Transitions(
            observations=batch.observations,
            actions=skills.transpose(0, 1).flatten(1),
            rewards=batch.rewards,
            next_observations=batch.next_observations,
            terminals=1 - batch.discounts,
        )
        self.store.add(row)
        return {"candidate_spread": (onward - onward.mean(0)).abs().mean()}

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """yᵢ = R + γᴴ(1 − d)·min Q̄(s_H, z*), where z* is the other twin's best candidate"""
        values = self.target_critics(batch.next_observations, batch.actions[1:])
        next_q = values.amin(0).gather(0, values.flip(0).argmax(1))
        return batch.rewards + (1 - batch.terminals) * next_q

    def critic_loss(self, stored: Transitions) -> Tensor:
        """Σᵢ (Qᵢ(s, z) − yᵢ)²"""
        skills = stored.actions.unflatten(1, (-1, self.config.skill_size)).transpose(0, 1)
        q = self.critics(stored.observations, skills[0])
        return (q - self.target(replace(stored, actions=skills))).square().sum(0).mean()

    def update(self, batch: Any, phase: str) -> Metrics:
        if phase == "prior":
            self.prior_optimizer.minimize(prior_loss := self.prior_loss(batch))
            return {"prior_loss": prior_loss}
        if phase == "values":
            critic_loss = self.critic_loss(self.store.sample(self.config.batch_size))
            self.critic_optimizer.minimize(critic_loss)
            polyak_update(self.target_critics, self.critics, self.config.target_rate)
            return {"critic_loss": critic_loss}
        return self.fit_skills(batch) if phase == "skills" else self.store_round(batch)

    def best_skill(self, observations: Tensor) -> Tensor:
        """By min Q̄. It is repeated for each of its H steps."""
        candidates = self.proposals(observations, self.config.candidates)
        best = best_of(candidates, self.target_critics(observations, candidates).amin(0))
        return (self.skill_mean + DEVIATIONS * self.skill_std * best).repeat(1, self.config.horizon)

    def act(self, step: Step, memory: Memory) -> Tensor:
        skill = play_chunks(self.best_skill, self.config.horizon, step, memory)
        mean, _ = gaussian(self.skills.decoder(torch.cat([step.observations, skill], -1)))
        return mean.clamp(-1, 1)

    search_space = {"horizon": (5, 10), "kl_weight": (0.05, 1.0)}
    presets = {
        "paper": Preset(
            Config(batch_size=128),
            steps=1_000_000,
        ),
        "small": Preset(
            Config(
                batch_size=128,
                horizon=10,
                skill_size=4,
                encoder="mlp",
                diffusion_steps=5,
                backup_candidates=8,
                candidates=64,
                skill_share=0.25,
                prior_share=0.25,
                stored=1024,
                store_period=50,
                rounds_kept=40,
                discount=0.99,
                target_rate=0.02,
                width=96,
                prior_width=64,
                depth=2,
                skill_learning_rate=2e-3,
                prior_learning_rate=3e-3,
            ),
            # Routes are joined only between skills, and these tasks' episodes are short.
            # Between two equally good modes, the best candidate is always from the same one.
            checks={"stitching": {"horizon": 1}, "two_modes": {"horizon": 1, "candidates": 1}},
        ),
    }


if __name__ == "__main__":
    offbench.main(LDCQ)
