"""An ensemble of Gaussian models of the next observation and the reward (MBPO, arXiv 1906.08253).

Deviations:
- Fitting takes a fixed share of the run, where the authors stop when held-out errors do.
- Members differ by their initial weights alone, with no bootstrap, and weights are not decayed.
- Outputs are standardised as well as inputs.
- Where the task's termination rule is not known, it is learned.
- A step far outside the data is dropped and ends its rollout. The authors store it as terminal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.contract.batches import Data, Transitions
from offbench.nn.networks import Ensemble
from offbench.nn.optim import Adam, cosine_decay

if TYPE_CHECKING:
    from offbench.contract.config import ModelConfig
    from offbench.contract.info import Info

ROWS_TO_FIT = 100_000
HELD_OUT_PERIOD = 53  # a prime, so that the held-out rows fall at every time in an episode
ERROR_MEMORY = 0.995
BOUNDS_WEIGHT = 0.01
FARTHEST = 100.0  # standard deviations from the data's mean

Fitting = tuple[Transitions, Tensor]  # and 1.0 on the rows that are held out


class Imagined(NamedTuple):
    transitions: Transitions
    spreads: Tensor  # each member's σ of (s′ − s, r), of shape (members, batch, observation + 1)
    valid: Tensor  # 0.0 once the rollout has ended


class Dynamics(nn.Module):
    """Call `prepare`, then `fit(draw(data))` in each of the run's first `updates` updates."""

    input_mean: Tensor
    input_std: Tensor
    output_mean: Tensor
    output_std: Tensor
    held_out_errors: Tensor

    def __init__(self, config: ModelConfig, info: Info) -> None:
        super().__init__()
        self.batch_size, self.elites = config.batch_size, config.elites
        self.updates = round(config.model_share * info.steps)
        inputs, outputs = info.observation_size + info.action_size, info.observation_size + 1
        sizes = config.model_width, config.model_depth
        self.networks = Ensemble(config.members, inputs, 2 * outputs + 1, *sizes, nn.SiLU)
        self.upper = nn.Parameter(torch.full((outputs,), 0.5))
        self.lower = nn.Parameter(torch.full((outputs,), -10.0))
        self.termination_rule = info.termination_rule(config)
        for name, size in {"input": inputs, "output": outputs}.items():
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_std", torch.ones(size))
        self.register_buffer("held_out_errors", torch.zeros(config.members))
        schedule = cosine_decay(max(self.updates, 1))
        self.optimizer = Adam(self.parameters(), config.model_learning_rate, schedule=schedule)

    def prepare(self, data: Data) -> None:
        batch = data.transitions(ROWS_TO_FIT)
        inputs = torch.cat([batch.observations, batch.actions], -1)
        # A constant input is only centred, and a constant output is predicted exactly.
        self.input_std.copy_(torch.where(inputs.std(0) > 1e-6, inputs.std(0), 1.0))
        self.input_mean.copy_(inputs.mean(0))
        self.output_std.copy_(_outcomes(batch).std(0).clamp(min=1e-6))
        self.output_mean.copy_(_outcomes(batch).mean(0))

    def draw(self, data: Data) -> Fitting:
        rows = data.rows(self.batch_size, transitions=True)
        return data.transitions_at(rows), (rows.index % HELD_OUT_PERIOD == 1).float()

    def forward(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's μ and log σ² of the standardised (s′ − s, r), and its logit of an end."""
        inputs = (torch.cat([observations, actions], -1) - self.input_mean) / self.input_std
        outputs = self.networks(inputs)
        mean, raw = outputs[..., :-1].chunk(2, -1)
        capped = self.upper - F.softplus(self.upper - raw)
        return mean, self.lower + F.softplus(capped - self.lower), outputs[..., -1]

    def fit(self, fitting: Fitting) -> dict[str, Tensor]:
        """Σᵢ (μᵢ − y)²/σᵢ² + log σᵢ², plus 0.01·Σ(upper − lower) on the bounds of log σ²"""
        batch, held_out = fitting
        mean, log_variance, logits = self(batch.observations, batch.actions)
        errors = (mean - (_outcomes(batch) - self.output_mean) / self.output_std).square()
        losses = (errors * torch.exp(-log_variance) + log_variance).mean(-1)
        if self.termination_rule is None:
            losses = losses + F.softplus(logits) - batch.terminals * logits  # cross-entropy
        loss = (losses * (1 - held_out)).sum(0).mean()
        loss = loss + BOUNDS_WEIGHT * (self.upper - self.lower).sum()
        self.optimizer.minimize(loss)
        unseen = (errors.detach().mean(-1) * held_out).sum(-1)
        self.held_out_errors.copy_(ERROR_MEMORY * self.held_out_errors + unseen)
        return {"model_loss": loss, "model_error": errors.mean()}

    def best_members(self) -> Tensor:
        return self.held_out_errors.topk(self.elites, largest=False).indices

    @torch.no_grad()
    def futures(self, observations: Tensor, actions: Tensor, draws: int) -> Tensor:
        """Next observations from each elite, of shape (draws, elites, batch, observation)."""
        mean, log_variance, _ = (out[self.best_members()] for out in self(observations, actions))
        return observations + self._sample(mean.expand(draws, -1, -1, -1), log_variance)[..., :-1]

    @torch.no_grad()
    def step(self, observations: Tensor, actions: Tensor) -> Imagined:
        """Each row by a random elite."""
        mean, log_variance, logits = self(observations, actions)
        rows = torch.arange(len(actions), device=actions.device)
        picks = torch.randint(self.elites, rows.shape, device=rows.device)
        chosen = self.best_members()[picks], rows
        outcomes = self._sample(mean[chosen], log_variance[chosen])
        following, size = observations + outcomes[:, :-1], observations.shape[-1]
        deviations = (following - self.input_mean[:size]) / self.input_std[:size]
        near = (deviations.abs() < FARTHEST).all(1)
        if self.termination_rule is None:
            terminals = (torch.rand_like(outcomes[:, 0]) < logits[chosen].sigmoid()).float()
        else:
            terminals = self.termination_rule(following)
        transitions = Transitions(
            observations=observations,
            actions=actions,
            rewards=outcomes[:, -1],
            next_observations=torch.where(near.unsqueeze(-1), following, observations),
            terminals=terminals,
        )
        return Imagined(transitions, torch.exp(log_variance / 2) * self.output_std, near.float())

    def rollouts(
        self, observations: Tensor, policy: Callable[[Tensor], Tensor], length: int
    ) -> Iterator[Imagined]:
        """A step at a time. The step that terminates is valid, and reaching `length` is no end."""
        going = torch.ones_like(observations[:, 0])
        for _ in range(length):
            imagined = self.step(observations, policy(observations))
            yield imagined._replace(valid=imagined.valid * going)
            going = going * imagined.valid * (1 - imagined.transitions.terminals)
            observations = imagined.transitions.next_observations

    def _sample(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        noise = torch.randn(mean.shape, device=mean.device)
        return self.output_mean + self.output_std * (mean + torch.exp(log_variance / 2) * noise)


def _outcomes(batch: Transitions) -> Tensor:
    return torch.cat([batch.next_observations - batch.observations, batch.rewards[:, None]], -1)
