"""In-Dataset Trajectory Return Regularization: a Decision Transformer that also climbs Q.

It is meant for rewards that are learned from preferences (`--preferences`), whose errors TD
learning would exploit. Cloning by return keeps the policy to the log's good episodes, while critics
count for more as training goes on. It acts by asking for several returns, and choosing by Q.

Tu et al. 2025, "In-Dataset Trajectory Return Regularization for Offline Preference-based
Reinforcement Learning", arXiv 2412.09104. This is DTR.

Deviations:
- Returns are divided by the data's largest, and short windows are padded on the right, as in dt.py.
- A target of m times the best return R is R + (m − 1)·|R|, which also suits negative returns.
- `paper` has the authors' settings for hopper-medium-replay, and uses them everywhere.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step, Windows
from offbench.nn import (
    Adam,
    Critics,
    History,
    StepTransformer,
    best_of,
    cosine_decay,
    frozen_copy,
    polyak_update,
)

MULTIPLES = (0.5, 0.75, 1.0, 1.5, 2.0)


@dataclass(frozen=True)
class Config(BaseConfig):
    eta: NonNegativeFloat = 3.0  # η, the weight of Q by the end of training; 0 is DT's loss
    target_return: float | None = None  # none tries five, from half to twice the data's best
    tries: PositiveInt = 10  # candidates for each target: its action, and noisy copies
    action_noise: NonNegativeFloat = 0.1  # on those copies
    discount: Fraction = 0.99  # γ
    target_rate: Fraction = 0.005  # Polyak rate of the target critics and the averaged policy
    context: Annotated[int, Field(ge=2)] = 20  # K, the steps of history
    width: PositiveInt = 256  # size of a token, and units in a hidden layer of a critic
    depth: PositiveInt = 4  # transformer blocks
    critic_depth: PositiveInt = 3  # hidden layers of a critic
    heads: PositiveInt = 4  # attention heads
    dropout: Fraction = 0.1  # on tokens, attention weights and residual branches
    learning_rate: PositiveFloat = 3e-4  # for every network; the policy's falls along a cosine
    warmup_steps: NonNegativeInt = 0  # the policy's rate rises linearly over these

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")


@dataclass(frozen=True)
class Stretches(Windows):
    terminals: Tensor  # (batch, time)


class DTR(offbench.Agent):
    config: Config
    return_scale: Tensor
    run_length: Tensor
    claims = {"conditioning": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation_size, action_size = info.observation_size, info.action_size
        sizes = config.width, config.depth, config.heads, config.dropout
        self.model = StepTransformer([1, observation_size], action_size, info.timed_steps, *sizes)
        self.averaged_model = frozen_copy(self.model).eval()
        self.critics = Critics(
            observation_size, action_size, config.width, config.critic_depth, activation=nn.Mish
        )
        self.target_critics = frozen_copy(self.critics)
        largest = max(abs(info.return_min), abs(info.return_max)) or 1.0
        self.register_buffer("return_scale", torch.tensor(largest))
        self.register_scratch("run_length", torch.tensor(float(info.steps)))
        schedule = cosine_decay(info.steps, config.warmup_steps)
        self.optimizer = Adam(self.model.parameters(), config.learning_rate, schedule=schedule)
        self.critic_optimizer = Adam(self.critics.parameters(), config.learning_rate)

    def sample(self, data: Data) -> Stretches:
        rows, real = data.rows(self.config.batch_size).window(self.config.context)
        fields = ("observations", "actions", "rewards", "terminals")
        return Stretches(
            **{name: data.gather(name, rows) for name in fields},
            returns_to_go=data.returns_to_go(rows),
            timesteps=rows.timesteps,
            mask=real.float(),
        )

    def guesses(self, model: nn.Module, batch: Stretches) -> Tensor:
        returns = (batch.returns_to_go / self.return_scale).unsqueeze(-1)
        return model([returns, batch.observations], batch.actions, batch.timesteps)

    @torch.no_grad()
    def target(self, batch: Stretches) -> Tensor:
        """yᵢ = Σⱼ γʲ⁻ⁱ·rⱼ + γᴷ⁻ⁱ·min Q̄(s_K, â_K), up to the last step K or a termination"""
        last = batch.mask - nn.functional.pad(batch.mask[:, 1:], (0, 1))
        own = self.guesses(self.averaged_model, batch)
        at_last = ((values * last.unsqueeze(-1)).sum(1) for values in (batch.observations, own))
        later = bootstrap = self.target_critics(*at_last).amin(0)
        targets = []
        for time in reversed(range(self.config.context)):
            rewards = batch.rewards[:, time]
            later = torch.where(
                last[:, time] > 0, bootstrap, rewards + self.config.discount * later
            )
            later = torch.where(batch.terminals[:, time] > 0, rewards, later)
            targets.append(later)
        return torch.stack(targets[::-1], 1)

    def critic_loss(self, batch: Stretches) -> Tensor:
        """Σ over twins of (Q(sᵢ, aᵢ) − yᵢ)². Step K only bootstraps, unless it terminates."""
        followed = nn.functional.pad(batch.mask[:, 1:], (0, 1))
        counted = torch.maximum(followed, batch.mask * batch.terminals)
        errors = self.critics(batch.observations, batch.actions) - self.target(batch)
        return (errors.square() * counted).sum() / counted.sum().clamp(min=1)

    def actor_losses(self, batch: Stretches) -> tuple[Tensor, Tensor]:
        """(â − a)²; and −Qᵢ(s, â) / mean |Qⱼ(s, â)|, for a random twin i and the other j"""
        own, shares = self.guesses(self.model, batch), batch.mask / batch.mask.sum()
        q = self.critics(batch.observations, own) * shares
        gains = q.sum((1, 2)) / (q.detach().abs().sum((1, 2)).flip(0) + 1e-6)
        gain = torch.where(torch.rand((), device=q.device) < 0.5, gains[0], gains[1])
        return ((own - batch.actions).square().mean(-1) * shares).sum(), -gain

    def update(self, batch: Stretches, phase: None) -> Metrics:
        critic_loss, (clone_loss, climb_loss) = self.critic_loss(batch), self.actor_losses(batch)
        weight = self.config.eta * (self.optimizer.steps / self.run_length).clamp(max=1)
        self.optimizer.minimize(clone_loss + weight * climb_loss)
        self.critic_optimizer.minimize(critic_loss)

        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        polyak_update(self.averaged_model, self.model, self.config.target_rate)
        return {"critic_loss": critic_loss, "clone_loss": clone_loss, "climb_loss": climb_loss}

    def wishes(self) -> list[float]:
        best, target = self.info.return_max, self.config.target_return
        return [best + (m - 1) * abs(best) for m in MULTIPLES] if target is None else [target]

    def act(self, step: Step, memory: Memory) -> Tensor:
        """Each target runs down evenly: the environment's rewards may be in other units."""
        config, history = self.config, History(step, memory, self.config.context)
        undecided = step.observations.new_zeros(len(step.observations), self.info.action_size)
        observations = history.add("observations", step.observations)
        actions, times = history.add("actions", undecided), history.add("times", step.timesteps)
        left = (1 - times / self.info.horizon).clamp(min=0).unsqueeze(-1) / self.return_scale
        wishes = self.wishes()
        count = len(wishes)
        guesses = self.model(
            [torch.cat([wish * left for wish in wishes]), observations.repeat(count, 1, 1)],
            actions.repeat(count, 1, 1),
            times.repeat(count, 1),
        )
        plain = history.present(guesses.unflatten(0, (count, -1)))
        noisy = plain.repeat(config.tries - 1, 1, 1)
        noisy = noisy + config.action_noise * torch.randn(noisy.shape, device=noisy.device)
        candidates = torch.cat([plain, noisy.clamp(-1, 1)])
        q = self.q_value(step.observations, candidates)
        gumbel = -torch.empty_like(q).exponential_().log()  # with argmax, a draw from softmax(Q)
        return history.decide("actions", best_of(candidates, q + gumbel))

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"eta": (0.3, 3.0), "context": (2, 4)}
    presets = {
        "paper": Preset(Config(), steps=100_000),
        "small": Preset(
            Config(
                batch_size=64,
                eta=0.3,
                tries=2,
                target_rate=0.02,
                context=3,
                width=64,
                depth=1,
                critic_depth=2,
                heads=1,
                dropout=0.0,
                learning_rate=2e-3,
                warmup_steps=200,
            ),
            # Q would pull every action towards the highest return, whatever was asked for.
            checks={"conditioning": {"eta": 0.0}},
        ),
    }


if __name__ == "__main__":
    offbench.main(DTR)
