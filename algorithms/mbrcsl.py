"""Model-Based Return-Conditioned Supervised Learning: stitch by imagining, with no values at all.

A clone of the logged policy plays whole episodes in a learned model. Where logged routes cross it
switches between them, so some imagined episodes beat every real one. A return-conditioned policy
is fitted to the best of those alone.

Zhou, Zhu, Zhou, Cui, Gupta and Du 2024, "Free from Bellman Completeness: Trajectory Stitching via
Model-based Return-conditioned Supervised Learning", arXiv 2310.19308.

Deviations:
- It keeps the best of a fixed number of episodes. The authors go on until enough beat the log's
  best, which may never happen. The metric `beats_log` is the share of the kept ones that do.
- On data of an unknown domain it keeps the best episode from each of several starts, and asks for
  the return of the nearest. Where starts differ, the best of all would be those that began well.
- Imagined episodes stop where they terminate. One update takes one step in all of them.
- The clone is a residual MLP. The lengths of the stages in `paper` are ours.
- offbench/nn/dynamics.py lists those of the model.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import Data, Info, Memory, Metrics, ModelConfig, Pairs, Preset, Step
from offbench.nn import Adam, Dynamics, NoiseSchedule, ResidualMLP, cosine_decay, mlp, vp_betas

NEVER = -1e30  # the return of a place that holds no episode yet


@dataclass(frozen=True)
class Config(ModelConfig):
    rollout_share: Annotated[float, Field(gt=0, lt=1)] = 0.05  # of the updates: they imagine
    rollouts: PositiveInt = 256  # episodes that are imagined side by side
    rollout_length: PositiveInt | None = None  # steps in one; none takes the task's time limit
    kept: PositiveInt = 100  # the best of all imagined episodes, which the policy learns from
    by_start: bool = False  # keep one for each of `kept` starts
    diffusion_steps: PositiveInt = 10  # of the clone
    clone_width: PositiveInt = 256  # of its two residual blocks
    width: PositiveInt = 1024  # units in each of the policy's two hidden layers
    learning_rate: PositiveFloat = 5e-5  # the policy's
    weight_decay: NonNegativeFloat = 0.1  # AdamW's, for the policy

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kept > self.rollouts:
            raise ValueError("no more episodes can be kept than are imagined side by side")
        if self.model_share + self.rollout_share >= 1:
            raise ValueError("model_share and rollout_share leave the policy no updates")


class MBRCSL(offbench.Agent):
    config: Config
    clock: Tensor  # steps taken in the episodes under way
    present: Tensor  # their observations
    going: Tensor
    episodes: Tensor  # (time, episode, ·): observation, action, reward, 1.0 on a real step
    kept: Tensor  # the same, with the return-to-go in place of the reward
    kept_returns: Tensor  # the best first, or by their starts
    starts: Tensor
    logged_best: Tensor
    return_scale: Tensor
    claims = {"stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation_size, action_size = info.observation_size, info.action_size
        self.dynamics, self.length = Dynamics(config, info), config.rollout_length or info.horizon
        rounds = max(int(config.rollout_share * info.steps) // (self.length + 1), 1)
        self.rollout_updates = rounds * (self.length + 1)
        left = info.steps - self.dynamics.updates - self.rollout_updates
        if left < 1:
            raise offbench.OffbenchError(
                f"Imagining an episode takes {self.length + 1:,} updates, which leaves the policy "
                "none. Raise --steps, or lower --rollout-length."
            )
        self.schedule = NoiseSchedule(vp_betas(config.diffusion_steps))
        self.clone = ResidualMLP(action_size, observation_size + 1, config.clone_width, 2)
        self.actor = mlp(observation_size + 1, action_size, config.width, 2)
        self.clone_optimizer = Adam(
            self.clone.parameters(),
            config.model_learning_rate,
            schedule=cosine_decay(max(self.dynamics.updates, 1)),
        )
        self.actor_optimizer = Adam(
            self.actor.parameters(),
            config.learning_rate,
            weight_decay=config.weight_decay,
            schedule=cosine_decay(left),
        )
        columns = observation_size + action_size + 2
        self.register_scratch("clock", torch.zeros(1, dtype=torch.int64))
        self.register_scratch("present", torch.zeros(config.rollouts, observation_size))
        self.register_scratch("going", torch.zeros(config.rollouts))
        self.register_scratch("episodes", torch.zeros(self.length, config.rollouts, columns))
        self.register_scratch("kept", torch.zeros(self.length, config.kept, columns))
        self.register_buffer("kept_returns", torch.full((config.kept,), NEVER))
        if config.by_start:
            self.register_buffer("starts", torch.zeros(config.kept, observation_size))
        self.register_buffer("logged_best", torch.zeros(()))
        self.register_buffer("return_scale", torch.ones(()))

    def prepare(self, data: Data) -> None:
        self.dynamics.prepare(data)
        if self.config.by_start:
            rows = data.rows(self.config.kept)
            self.starts.copy_(data.gather("observations", rows.shift(-rows.timesteps)))
        best = data.rows(1, top_fraction=0.0)
        self.logged_best.copy_(data.returns_to_go(best.shift(-best.timesteps))[0])

    def sample(self, data: Data, phase: str) -> Any:  # type: ignore[override]
        if phase == "models":
            return self.dynamics.draw(data), data.pairs(self.config.batch_size)
        rows = data.rows(self.config.rollouts if phase == "imagine" else 1)
        return data.gather("observations", rows.shift(-rows.timesteps))

    def phase(self, step: int) -> str:
        since = step - self.dynamics.updates
        if not 0 <= since < self.rollout_updates:
            return "models" if since < 0 else "policy"
        return "keep" if since % (self.length + 1) == self.length else "imagine"

    def predict_noise(self, observations: Tensor, noisy: Tensor, levels: Tensor) -> Tensor:
        level = (levels / self.config.diffusion_steps).expand(len(noisy)).unsqueeze(-1)
        return self.clone(noisy, torch.cat([observations, level], -1))

    def clone_loss(self, batch: Pairs) -> Tensor:
        """(ε − ε(aᵏ, s, k))²"""
        noisy, levels, noise = self.schedule.corrupt(batch.actions)
        return (self.predict_noise(batch.observations, noisy, levels) - noise).square().mean()

    @torch.no_grad()
    def imagine(self, starts: Tensor) -> Metrics:
        """One step of the clone in the model. At time 0, episodes begin from `starts`."""
        if self.config.by_start:
            starts = self.starts.repeat(-(-len(starts) // self.config.kept), 1)[: len(starts)]
        observations = torch.where(self.clock == 0, starts, self.present)
        actions = self.schedule.sample(
            lambda noisy, levels: self.predict_noise(observations, noisy, levels),
            (len(starts), self.info.action_size),
        )
        step, _, valid = self.dynamics.step(observations, actions)
        real = torch.where(self.clock == 0, 1.0, self.going) * valid
        row = torch.cat([observations, actions, torch.stack([step.rewards * real, real], -1)], -1)
        self.episodes.index_put_((self.clock,), row.unsqueeze(0))
        self.present.copy_(step.next_observations)
        self.going.copy_(real * (1 - step.terminals))
        self.clock.copy_((self.clock + 1) % self.length)
        return {"going": real.mean()}

    @torch.no_grad()
    def keep_best(self) -> Metrics:
        ended = self.episodes.clone()
        ended[..., -2] = ended[..., -2].flip(0).cumsum(0).flip(0)
        every, count = torch.cat([self.kept_returns, ended[0, :, -2]]), self.config.kept
        if self.config.by_start:
            returns, tries = every[: len(every) // count * count].view(-1, count).max(0)
            best = tries * count + torch.arange(count, device=tries.device)
        else:
            returns, best = every.topk(count)
        self.kept.copy_(torch.cat([self.kept, ended], 1).index_select(1, best))
        self.kept_returns.copy_(returns)
        self.return_scale.copy_(returns.abs().amax() + 1e-6)
        return {"beats_log": (returns > self.logged_best).float().mean()}

    def policy(self, observations: Tensor, to_go: Tensor) -> Tensor:
        return self.actor(torch.cat([observations, (to_go / self.return_scale).unsqueeze(-1)], -1))

    def actor_loss(self) -> Tensor:
        """(π(s, return-to-go) − a)², on the steps of the kept episodes"""
        table, size = self.kept.flatten(0, 1), self.info.observation_size
        picks = torch.randint(len(table), (self.config.batch_size,), device=table.device)
        rows = table.index_select(0, picks)
        errors = (self.policy(rows[:, :size], rows[:, -2]) - rows[:, size:-2]).square().mean(-1)
        return (errors * rows[:, -1]).sum() / rows[:, -1].sum().clamp(min=1)

    def update(self, batch: Any, phase: str) -> Metrics:
        if phase == "models":
            self.clone_optimizer.minimize(clone_loss := self.clone_loss(batch[1]))
            return self.dynamics.fit(batch[0]) | {"clone_loss": clone_loss}
        if phase == "policy":
            self.actor_optimizer.minimize(actor_loss := self.actor_loss())
            return {"actor_loss": actor_loss}
        return self.imagine(batch) if phase == "imagine" else self.keep_best()

    def act(self, step: Step, memory: Memory) -> Tensor:
        """It starts from the best kept return, and subtracts each reward as it arrives."""
        to_go = memory.get("to_go", step.rewards) - step.rewards
        best = self.kept_returns[0]
        if self.config.by_start:
            nearest = (step.observations.unsqueeze(1) - self.starts).square().sum(-1).argmin(1)
            best = self.kept_returns[nearest]
        wish = torch.where(best > NEVER, best, self.logged_best)
        memory["to_go"] = torch.where(step.timesteps == 0, wish, to_go)
        return self.policy(step.observations, memory["to_go"]).clamp(-1, 1)

    search_space = {"kept": (16, 64), "rollout_share": (0.1, 0.3)}
    presets = {
        "paper": Preset(
            Config(model_share=0.87),
            steps=100_000,
            domains={"unknown": {"by_start": True}},
        ),
        "small": Preset(
            Config(
                model_share=0.5,
                members=3,
                elites=3,
                model_width=96,
                model_depth=3,
                model_learning_rate=5e-3,
                rollout_share=0.2,
                rollouts=128,
                kept=64,
                diffusion_steps=5,
                clone_width=48,
                width=128,
                learning_rate=2e-3,
            ),
            domains={"unknown": {"by_start": True}},
        ),
    }


if __name__ == "__main__":
    offbench.main(MBRCSL)
