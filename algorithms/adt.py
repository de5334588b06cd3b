"""Autotuned Decision Transformer: prompt a transformer with learned values, so that it stitches.

IQL is trained first, and frozen. Its Q takes the place of DT's return-to-go in training, and its V
when acting, so no target return is needed. Actions are cloned with advantage weights.

Ma et al. 2024, "Rethinking Decision Transformer via Hierarchical Reinforcement Learning", arXiv
2311.00267. This is V-ADT.

Deviations:
- Both stages are one run, and IQL's policy, which nothing reads, is not trained.
- Prompts are divided by the mean of |V|.
- `small` hides the time. A joined route reaches its second half earlier than any logged one, and a
  model that is told the time plays what the log did then.
- Short windows are padded on the right, as in dt.py.
- G-ADT, which is prompted by HIQL's subgoals, is left out.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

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
    Windows,
)
from offbench.nn import (
    Adam,
    Critics,
    History,
    StepTransformer,
    cosine_decay,
    frozen_copy,
    linear_warmup,
    mlp,
    polyak_update,
)

MAX_WEIGHT = 100.0
SCALE_RATE = 0.01


@dataclass(frozen=True)
class Config(TDConfig):
    beta: NonNegativeFloat = 3.0  # β: 0 clones, higher favours the better actions
    expectile: Fraction = 0.7  # τ: 0.5 values the logged policy, near 1 its best actions
    discount: Fraction = 0.99  # γ
    value_share: Annotated[float, Field(gt=0, lt=1)] = 0.91  # of the updates: they are IQL's
    value_batch_size: PositiveInt = 256  # transitions in one of those
    value_width: PositiveInt = 256  # units in each of the two hidden layers of Q and V
    value_learning_rate: PositiveFloat = 3e-4  # for Q and V
    target_rate: Fraction = 0.005  # Polyak rate of the target critics
    context: PositiveInt = 20  # K, the steps of history
    tell_time: bool = True  # tokens carry the step's place in its episode, as DT's do
    width: PositiveInt = 128  # size of a token
    depth: PositiveInt = 3  # transformer blocks
    dropout: Fraction = 0.1  # on tokens, attention weights and residual branches
    learning_rate: PositiveFloat = 8e-4  # the transformer's
    warmup_steps: NonNegativeInt = 10_000  # the rate rises linearly over these
    decay_learning_rate: bool = False  # along a cosine to zero; the paper keeps it constant


class ADT(offbench.Agent):
    config: Config
    prompt_scale: Tensor
    claims = {"values": True, "stitching": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        observation_size, action_size = info.observation_size, info.action_size
        self.critics = Critics(observation_size, action_size, config.value_width, 2)
        self.target_critics = frozen_copy(self.critics)
        self.value = mlp(observation_size, 1, config.value_width, 2)
        self.register_buffer("prompt_scale", torch.ones(()))
        self.model = StepTransformer(
            [1 + observation_size],
            action_size,
            info.timed_steps if config.tell_time else 0,
            config.width,
            config.depth,
            1,
            config.dropout,
        )
        self.value_updates = round(config.value_share * info.steps)
        schedule = linear_warmup(config.warmup_steps)
        if config.decay_learning_rate:
            schedule = cosine_decay(max(info.steps - self.value_updates, 1), config.warmup_steps)
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *self.value.parameters()], config.value_learning_rate
        )
        self.optimizer = Adam(
            self.model.parameters(),
            config.learning_rate,
            weight_decay=1e-4,
            max_grad_norm=0.25,
            schedule=schedule,
        )

    def sample(self, data: Data, phase: str) -> Transitions | Windows:  # type: ignore[override]
        config = self.config
        if phase == "values":
            return data.transitions(config.value_batch_size, config.n_steps, config.discount)
        return data.windows(config.batch_size, config.context)

    def phase(self, step: int) -> str:
        return "values" if step < self.value_updates else "policy"

    @torch.no_grad()
    def target(self, batch: Transitions) -> Tensor:
        """y = r + γ(1 − d)·V(s′)"""
        next_value = self.value(batch.next_observations).squeeze(-1)
        return batch.rewards + self.config.discount * (1 - batch.terminals) * next_value

    def fit_values(self, batch: Transitions) -> Metrics:
        """|τ − 1[u < 0]|·u², with u = min Q̄(s, a) − V(s); and Σᵢ (Qᵢ(s, a) − y)²"""
        value = self.value(batch.observations).squeeze(-1)
        gap = self.target_critics(batch.observations, batch.actions).amin(0) - value
        value_loss = ((self.config.expectile - (gap < 0).float()).abs() * gap.square()).mean()
        errors = self.critics(batch.observations, batch.actions) - self.target(batch)
        critic_loss = errors.square().sum(0).mean()
        self.critic_optimizer.minimize(value_loss + critic_loss)
        polyak_update(self.target_critics, self.critics, self.config.target_rate)
        self.prompt_scale.lerp_(value.detach().abs().mean() + 1e-3, SCALE_RATE)
        return {"value_loss": value_loss, "critic_loss": critic_loss}

    def prompted(self, prompts: Tensor, observations: Tensor) -> Tensor:
        return torch.cat([(prompts / self.prompt_scale).unsqueeze(-1), observations], -1)

    def action_loss(self, batch: Windows) -> Tensor:
        """min(exp(β·[Q(s, a) − V(s)]), 100)·(â − a)², where each step is prompted by Q(s, a)"""
        with torch.no_grad():
            q = self.q_value(batch.observations, batch.actions)
            advantage = q - self.value(batch.observations).squeeze(-1)
        weights = torch.exp(self.config.beta * advantage).clamp(max=MAX_WEIGHT) * batch.mask
        guesses = self.model([self.prompted(q, batch.observations)], batch.actions, batch.timesteps)
        return (weights * (guesses - batch.actions).square().mean(-1)).sum() / batch.mask.sum()

    def update(self, batch: Any, phase: str) -> Metrics:
        if phase == "values":
            return self.fit_values(batch)
        self.optimizer.minimize(action_loss := self.action_loss(batch))
        return {"action_loss": action_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        """Each step is prompted by V(s)."""
        history = History(step, memory, self.config.context)
        latest = self.prompted(self.value(step.observations).squeeze(-1), step.observations)
        undecided = latest.new_zeros(len(latest), self.info.action_size)
        prompted, actions = history.add("prompted", latest), history.add("actions", undecided)
        guesses = self.model([prompted], actions, history.add("timesteps", step.timesteps))
        return history.decide("actions", history.present(guesses))

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.critics(observations, actions).amin(0)

    search_space = {"expectile": (0.7, 0.9), "beta": (3.0, 10.0)}
    presets = {
        "paper": Preset(
            Config(batch_size=4096),
            steps=1_100_000,
            domains={
                "locomotion": {"reward_normalization": "range"},
                "antmaze": {
                    "expectile": 0.9,
                    "reward_shift": -1.0,
                    "batch_size": 64,
                    "learning_rate": 1e-4,
                    "value_share": 0.83,
                    "steps": 1_200_000,
                },
            },
        ),
        "small": Preset(
            Config(
                batch_size=128,
                value_share=0.7,
                value_width=128,
                value_learning_rate=1e-3,
                target_rate=0.02,
                context=2,
                tell_time=False,
                width=64,
                depth=1,
                dropout=0.0,
                learning_rate=2e-3,
                warmup_steps=100,
                decay_learning_rate=True,
            ),
            domains={
                "locomotion": {"reward_normalization": "range"},
                "maze": {"expectile": 0.8, "beta": 10.0},
            },
            # Here the step before the junction always foretells the wrong turn. And a lower
            # expectile leaves the right turn too little advantage.
            checks={"stitching": {"context": 1, "expectile": 0.9}},
        ),
    }


if __name__ == "__main__":
    offbench.main(ADT)
