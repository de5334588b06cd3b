"""Algorithm Distillation: clone whole histories of learning, and so learn in context.

Each history is one learner's episodes on one task, from poor to good. To predict its next action a
transformer must work out the task from the rewards so far, and improve as the learner did. On a new
task its weights stay fixed, and its context runs on from one episode to the next.

Laskin et al. 2023, "In-context Reinforcement Learning with Algorithm Distillation",
arXiv 2210.14215.

`paper` has the settings of a later group's code for Dark Room (arXiv 2312.12275).

Deviations:
- A step is one token, of its observation and the action and reward before it, and not three.
- One rate of dropout is used throughout.
- Discrete actions are drawn, as in the paper; that code takes the likeliest.
- Continuous actions, which the paper lacks, are regressed.
"""

from dataclasses import dataclass, replace

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import Data, Fraction, Info, Memory, Metrics, Preset, RewardConfig, Step
from offbench.nn import Adam, History, Transformer, cosine_decay
from offbench.nn.networks import one_hot


@dataclass(frozen=True)
class Config(RewardConfig):
    context: PositiveInt = 80  # c, steps that it sees; they should span a few episodes
    temperature: PositiveFloat = 1.0  # of a discrete action's draw
    width: PositiveInt = 512  # of a token
    depth: PositiveInt = 4  # transformer blocks
    heads: PositiveInt = 4  # of attention
    dropout: Fraction = 0.1  # on tokens, attention and residuals
    learning_rate: PositiveFloat = 3e-4  # follows a cosine to zero
    warmup_steps: NonNegativeInt = 1000  # the rate rises linearly over these


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps of one history, as (batch, time, ·)."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    starts: Tensor  # true at an episode's first step
    mask: Tensor


class AD(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    in_context = True
    claims = {"stitching": False}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.embed = nn.Sequential(
            nn.Linear(info.observation_size + info.action_size + 2, config.width),
            nn.ReLU(),
            nn.Linear(config.width, config.width),
        )
        self.positions = nn.Parameter(0.02 * torch.randn(config.context, config.width))
        self.transformer = Transformer(config.width, config.depth, config.heads, config.dropout)
        self.head = nn.Linear(config.width, info.action_size)
        self.optimizer = Adam(
            self.parameters(),
            config.learning_rate,
            betas=(0.9, 0.99),
            max_grad_norm=1.0,
            schedule=cosine_decay(info.steps, config.warmup_steps),
        )

    def sample(self, data: Data) -> Stretch:
        rows, real = data.across_episodes(data.rows(self.config.batch_size), self.config.context)
        fields = (data.gather(name, rows) for name in ("observations", "actions", "rewards"))
        observations, actions, rewards = fields
        return Stretch(observations, actions, rewards, rows.timesteps == 0, real.float())

    def coded(self, actions: Tensor) -> Tensor:
        return one_hot(actions, self.info.action_size) if self.info.discrete else actions

    def predict(self, observations: Tensor, starts: Tensor, outcomes: Tensor) -> Tensor:
        """Logits or actions. `outcomes` holds the action and the reward before each step."""
        tokens = self.embed(torch.cat([observations, starts.unsqueeze(-1), outcomes], -1))
        outputs = self.head(self.transformer(tokens + self.positions))
        return self.info.masked(outputs, observations) if self.info.discrete else outputs.tanh()

    def loss(self, batch: Stretch) -> Tensor:
        """−Σₜ log P(aₜ | the history before t, sₜ)"""
        outcomes = torch.cat([self.coded(batch.actions), batch.rewards.unsqueeze(-1)], -1)
        before = F.pad(outcomes[:, :-1], (0, 0, 1, 0))
        outputs = self.predict(batch.observations, batch.starts.float(), before)
        if self.info.discrete:
            errors = -(outputs.log_softmax(-1) * self.coded(batch.actions)).sum(-1)
        else:
            errors = (outputs - batch.actions).square().mean(-1)
        return (errors * batch.mask).sum() / batch.mask.sum()

    def update(self, batch: Stretch, phase: None) -> Metrics:
        self.optimizer.minimize(loss := self.loss(batch))
        return {"loss": loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        age = memory.get("age", torch.zeros_like(step.timesteps))
        blank = step.rewards.new_zeros(len(age), self.info.action_size)
        outcome = torch.cat([memory.get("action", blank), step.rewards.unsqueeze(-1)], -1)
        history = History(replace(step, timesteps=age), memory, self.config.context)
        outputs = history.present(
            self.predict(
                history.add("observations", step.observations),
                history.add("starts", (step.timesteps == 0).float()),
                F.pad(history.add("outcomes", outcome)[:, 1:], (0, 0, 1, 0)),  # as in training
            )
        )
        if self.info.discrete:
            gumbel = -torch.empty_like(outputs).exponential_().log()
            outputs = (outputs / self.config.temperature + gumbel).argmax(-1)
        memory["age"], memory["action"] = age + 1, self.coded(outputs)
        return outputs

    search_space = {"context": (20, 40), "temperature": (0.5, 1.0)}
    presets = {
        "paper": Preset(Config(batch_size=512), steps=300_000),
        "small": Preset(
            Config(
                batch_size=32,
                context=32,
                width=64,
                depth=2,
                dropout=0.0,
                learning_rate=3e-3,
                warmup_steps=100,
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(AD)
