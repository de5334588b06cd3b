"""Decision Transformer: predict actions from a history that says how much return is to come.

A causal transformer reads (return-to-go, observation, action) tokens and is trained to give the
logged action. To act well, start from a high return and subtract each reward as it arrives.

Chen et al. 2021, "Decision Transformer: Reinforcement Learning via Sequence Modeling",
arXiv 2106.01345.

`paper` follows the authors' code, and not CORL's, whose batches are 64 times as large.

Deviations:
- Short windows are padded on the right, so the causal mask hides the padding by itself.
- One target return is scored. The paper tries that target and its half.
- Steps later than any in the data get no time embedding.
- Discrete actions are learned by cross-entropy, and the likeliest is played.
"""

from dataclasses import dataclass

import torch
from einops import rearrange
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step, Windows
from offbench.nn import Adam, History, Transformer, cosine_decay, linear_warmup


@dataclass(frozen=True)
class Config(BaseConfig):
    target_return: float | None = None  # none takes it from the data's best episodes
    return_scale: PositiveFloat | None = None  # divides returns; none takes the data's largest
    context: PositiveInt = 20  # K, the steps of history
    width: PositiveInt = 128  # size of a token
    depth: PositiveInt = 3  # transformer blocks
    heads: PositiveInt = 1  # attention heads
    time_std: NonNegativeFloat = 0.0  # of the time embeddings at the start; `paper` has 1
    dropout: Fraction = 0.1  # on tokens, attention weights and residual branches
    learning_rate: PositiveFloat = 1e-4  # AdamW's step size
    warmup_steps: NonNegativeInt = 10_000  # the rate rises linearly over these
    decay_learning_rate: bool = False  # along a cosine to zero; the paper keeps it constant
    weight_decay: NonNegativeFloat = 1e-4  # AdamW's
    max_grad_norm: PositiveFloat = 0.25  # gradients are clipped to this

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")


class Model(nn.Module):
    def __init__(self, config: Config, info: Info) -> None:
        super().__init__()
        width, self.longest = config.width, info.timed_steps
        self.embed_return = nn.Linear(1, width)
        self.embed_observation = nn.Linear(info.observation_size, width)
        self.embed_action = (nn.Embedding if info.discrete else nn.Linear)(info.action_size, width)
        # The extra row stays zero, and stands for every later step.
        self.embed_time = nn.Embedding(self.longest + 1, width, padding_idx=self.longest)
        self.embed_time.weight.detach().mul_(config.time_std)
        self.norm = nn.LayerNorm(width)
        self.transformer = Transformer(width, config.depth, config.heads, config.dropout)
        self.head = nn.Linear(width, info.action_size)

    def forward(
        self,
        returns: Tensor,
        observations: Tensor,
        actions: Tensor,
        timesteps: Tensor,
        first: int = 0,
    ) -> Tensor:
        """One output for each step from `first` on, read at its observation, before its action."""
        kinds = [
            self.embed_return(returns.unsqueeze(-1)),
            self.embed_observation(observations),
            self.embed_action(actions),
        ]
        time = self.embed_time(timesteps.clamp(max=self.longest))
        tokens = rearrange(torch.stack(kinds) + time, "kind b t d -> b (t kind) d")
        # Nothing attends to the last action.
        read = slice(3 * first + 1, None, 3)
        return self.head(self.transformer(self.norm(tokens[:, :-1]), read))


class DecisionTransformer(offbench.Agent):
    config: Config
    return_scale: Tensor
    action_types = ("continuous", "discrete")
    claims = {"conditioning": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.model = Model(config, info)
        largest = max(abs(info.return_min), abs(info.return_max)) or 1.0
        self.register_buffer("return_scale", torch.tensor(config.return_scale or largest))
        schedule = linear_warmup(config.warmup_steps)
        if config.decay_learning_rate:
            schedule = cosine_decay(info.steps, config.warmup_steps)
        self.optimizer = Adam(
            self.model.parameters(),
            config.learning_rate,
            weight_decay=config.weight_decay,
            max_grad_norm=config.max_grad_norm,
            schedule=schedule,
        )

    def sample(self, data: Data) -> Windows:
        return data.windows(self.config.batch_size, self.config.context)

    def action_loss(self, batch: Windows) -> Tensor:
        """(â − a)², averaged over the real steps"""
        returns = batch.returns_to_go / self.return_scale
        output = self.model(returns, batch.observations, batch.actions, batch.timesteps)
        if self.info.discrete:
            logits = rearrange(output, "b t action -> b action t")
            error = F.cross_entropy(logits, batch.actions, reduction="none")
        else:
            error = (torch.tanh(output) - batch.actions).square().mean(-1)
        return (error * batch.mask).sum() / batch.mask.sum()

    def update(self, batch: Windows, phase: None) -> Metrics:
        action_loss = self.action_loss(batch)
        self.optimizer.minimize(action_loss)
        return {"action_loss": action_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        """The memory has a fixed size, with padding on the right, so that it can be exported."""
        context, target = self.config.context, self.config.target_return
        wish = self.info.return_top if target is None else target
        to_go = memory.get("to_go", step.rewards) - step.rewards
        to_go = memory["to_go"] = torch.where(step.timesteps == 0, wish, to_go)
        undecided = (
            torch.zeros_like(step.timesteps)
            if self.info.discrete
            else to_go.new_zeros(len(to_go), self.info.action_size)
        )
        latest = {
            "returns": to_go / self.return_scale,
            "observations": step.observations,
            "actions": undecided,
            "timesteps": step.timesteps,
        }
        history = History(step, memory, context)
        recent = {name: history.add(name, value) for name, value in latest.items()}
        if step.exporting:
            output = history.present(self.model(**recent))
        else:  # no padding, and no outputs for the past
            last = min(int(step.timesteps[0]), context - 1)
            real = {name: values[:, : last + 1] for name, values in recent.items()}
            output = self.model(**real, first=last)[:, 0]
        if self.info.discrete:
            return history.decide("actions", self.info.masked(output, step.observations).argmax(-1))
        return history.decide("actions", torch.tanh(output))

    search_space = {"context": (2, 4), "learning_rate": (2e-3, 5e-3)}
    presets = {
        "paper": Preset(
            Config(batch_size=64, time_std=1.0),
            steps=100_000,
            domains={
                "locomotion": {"return_scale": 1000.0},
                "unknown": {"return_scale": None},
            },
            tasks={
                "halfcheetah": {"target_return": 12_000.0},
                "hopper": {"target_return": 3600.0},
                "walker2d": {"target_return": 5000.0},
                "maze2d": {"target_return": 280.0, "return_scale": 1.0},
                "antmaze": {"target_return": 1.0, "return_scale": 1.0},
                "pen": {"target_return": 3100.0, "return_scale": 1.0},
                "door": {"target_return": 2900.0, "return_scale": 1.0},
                "hammer": {"target_return": 12_800.0, "return_scale": 1.0},
                "relocate": {"target_return": 4300.0, "return_scale": 1.0},
            },
        ),
        "small": Preset(
            Config(
                batch_size=64,
                context=4,
                width=64,
                depth=2,
                dropout=0.0,
                learning_rate=2e-3,
                warmup_steps=200,
                decay_learning_rate=True,
            )
        ),
    }


if __name__ == "__main__":
    offbench.main(DecisionTransformer)
