"""RL with Experience and Corrections via Advantage-conditioned Policies: clone, with a label.

A classifier of Monte Carlo returns values the logged policy, with no Q and no TD learning. The
steps whose N-step advantage is in the top share are labelled better, as is any step that the log
marks as an `intervention`. A flow clones all the data given the label, and acts on "better".

Physical Intelligence 2025, "π*0.6: a VLA That Learns From Experience", arXiv 2511.14759.
Only descriptions of the method were to be had, and no code of its authors.

Deviations:
- Small networks on states stand in for a pre-trained vision-language model, and play one action at
  a time. So `paper` has the method's own settings, with sizes and a length that are ours.
- The log's rewards are used as they are, and the bins span its returns. The paper pays −1 a step
  and a large cost for failing. `small` discounts, since few tasks show how much time is left.
- The threshold is a quantile of each batch, not of the whole log.
- This is one round. For the next, collect episodes with the policy and train on both logs.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step
from offbench.nn import Adam, GuidedFlow, cosine_decay, mlp

ROWS_TO_FIT = 100_000
INTERVENTION = "intervention"
Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class Config(BaseConfig):
    guidance: NonNegativeFloat = 1.0  # w: 0 clones the data, 1 its better actions; more goes beyond
    better_share: Share = 0.3  # of the steps, those of the highest advantage
    label_dropout: Fraction = 0.3  # how often training withholds the label
    lookahead: PositiveInt = 50  # N, the logged rewards in an advantage
    discount: Fraction = 1.0  # γ
    bins: Annotated[int, Field(ge=2)] = 201  # of the return
    value_share: Share = 0.3  # of the updates: they fit V, before the policy's first
    flow_steps: PositiveInt = 10  # Euler steps from noise to an action
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # falls along a cosine in each stage


@dataclass(frozen=True)
class Stretches:
    """A step, and what came of the N steps that begin with it."""

    observations: Tensor
    actions: Tensor
    returns: Tensor  # to the episode's end
    rewards: Tensor  # of the N steps
    discounts: Tensor  # γᴺ, or 0 after a termination
    later_observations: Tensor
    corrected: Tensor


class RECAP(offbench.Agent):
    config: Config
    levels: Tensor
    claims = {"two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        sizes = config.width, config.depth
        self.classifier = mlp(info.observation_size, config.bins, *sizes)
        self.flow = GuidedFlow(info.observation_size, info.action_size, *sizes)
        self.register_buffer("levels", torch.linspace(0, 1, config.bins))
        self.value_updates = round(config.value_share * info.steps)
        first, second = (max(n, 1) for n in (self.value_updates, info.steps - self.value_updates))
        rate = config.learning_rate
        self.value_optimizer = Adam(
            self.classifier.parameters(), rate, schedule=cosine_decay(first)
        )
        self.flow_optimizer = Adam(self.flow.parameters(), rate, schedule=cosine_decay(second))

    def prepare(self, data: Data) -> None:
        low, high = data.returns_to_go(data.rows(ROWS_TO_FIT), self.config.discount).aminmax()
        self.levels.copy_(low.lerp(high, torch.linspace(0, 1, self.config.bins)))

    def sample(self, data: Data) -> Stretches:
        config = self.config
        rows = data.rows(config.batch_size, transitions=True)
        ahead = data.transitions_at(rows, config.lookahead, config.discount)
        marks = data.gather(INTERVENTION, rows) if INTERVENTION in self.info.extras else None
        return Stretches(
            observations=ahead.observations,
            actions=ahead.actions,
            returns=data.returns_to_go(rows, config.discount),
            rewards=ahead.rewards,
            discounts=config.discount * (1 - ahead.terminals),
            later_observations=ahead.next_observations,
            corrected=torch.zeros_like(ahead.rewards) if marks is None else marks.flatten(),
        )

    def phase(self, step: int) -> str:
        return "value" if step < self.value_updates else "policy"

    def value_loss(self, batch: Stretches) -> Tensor:
        """−log p(the bin nearest to the return | s)"""
        nearest = (batch.returns.unsqueeze(-1) - self.levels).abs().argmin(-1)
        return F.cross_entropy(self.classifier(batch.observations), nearest)

    @torch.no_grad()
    def advantage(self, batch: Stretches) -> Tensor:
        """A = Σⱼ γʲ·rⱼ + γᴺ·V(s_N) − V(s), where V is the classifier's mean"""
        both = torch.stack([batch.observations, batch.later_observations])
        now, later = (self.classifier(both).softmax(-1) * self.levels).sum(-1)
        return batch.rewards + batch.discounts * later - now

    def labels(self, batch: Stretches) -> Tensor:
        """1 for the top share of A, by rank so that ties cannot widen it; and for a correction"""
        advantage = self.advantage(batch)
        best = advantage.topk(max(round(self.config.better_share * len(advantage)), 1)).indices
        return batch.corrected.scatter(0, best, 1.0) != 0

    def flow_loss(self, batch: Stretches) -> Tensor:
        """(v(s, xₜ, t, I) − (a − z))², where the label I is at times withheld"""
        labels, dropout = self.labels(batch), self.config.label_dropout
        return self.flow.errors(batch.observations, batch.actions, labels, dropout).mean()

    def update(self, batch: Stretches, phase: str) -> Metrics:
        if phase == "value":
            self.value_optimizer.minimize(value_loss := self.value_loss(batch))
            return {"value_loss": value_loss}
        self.flow_optimizer.minimize(flow_loss := self.flow_loss(batch))
        return {"flow_loss": flow_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.flow.sample(step.observations, self.config.guidance, self.config.flow_steps)

    search_space = {"lookahead": (10, 50), "guidance": (1.0, 2.5)}
    presets = {
        "paper": Preset(Config(), steps=1_000_000),
        "small": Preset(
            Config(
                guidance=2.5, discount=0.99, flow_steps=8, width=128, depth=2, learning_rate=2e-3
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(RECAP)
