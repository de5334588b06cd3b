"""Trajectory Transformer: model episodes as sentences of binned numbers, and plan by beam search.

Every number of a step (observation, action, reward, value) is one token. To act, the model
imagines many continuations, keeps those that it expects to pay most, and plays the first action.

Janner, Li and Levine 2021, "Offline Reinforcement Learning as One Big Sequence Modeling Problem",
arXiv 2106.02039.

Deviations:
- A value leaks the future, so it is predicted but never read: a fixed token takes its place. The
  authors hide it from attention instead.
- The search keeps an attention cache, and plans for all episodes at once.
- A bin stands for the mean of its values, and neighbouring bins start with like embeddings.
- On data of an unknown domain, bins have equal widths, targets are blurred over neighbouring bins,
  and rare observations are drawn more often. An expert's log spends most of its time in one place.
  The way there would get few bins and few updates, and that place's action would be played on it.
- The termination penalty is added to the last reward; the authors replace that reward with it.
- The learning rate stays at its floor once it is there, and its cosine spans the whole run.
"""

from dataclasses import dataclass, replace

import torch
from einops import einsum, rearrange, repeat
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

import offbench
from offbench.agent import BaseConfig, Data, Fraction, Info, Memory, Metrics, Preset, Step, Windows
from offbench.nn import Adam, Cache, Quantiles, Transformer, cosine_decay
from offbench.nn.networks import one_hot

ROWS_TO_FIT = 100_000
MOST_PLANNED_TOKENS = 500_000  # at once, over all episodes: each holds 4 KiB of cache at paper size


@dataclass(frozen=True)
class Config(BaseConfig):
    bins: PositiveInt = 100  # of equal mass, for each number of a step
    evenness: Fraction = 0.0  # towards 1, the bins have equal widths instead
    blur: NonNegativeFloat = 0.0  # in bins: the spread of a target over its neighbours
    oversampling: PositiveInt = 1  # windows drawn for each that is kept; rare starts are favoured
    context: PositiveInt = 10  # steps in a training sequence
    action_weight: PositiveFloat = 5.0  # of an action's token in the loss; others weigh 1
    discount: Fraction = 0.99  # γ
    termination_reward: float = -100.0  # added when an episode terminates
    history: NonNegativeInt = 5  # earlier steps that a plan starts from
    horizon: PositiveInt = 15  # steps in a plan
    beam: PositiveInt = 128  # plans kept after each step
    branches: PositiveInt = 2  # actions tried for each plan at each step
    action_cutoff: Fraction = 0.6  # the least likely bins, up to this mass, are never sampled
    width: PositiveInt = 128  # size of a token
    depth: PositiveInt = 4  # transformer blocks
    heads: PositiveInt = 4  # attention heads
    dropout: Fraction = 0.1  # on tokens, attention weights and residual branches
    learning_rate: PositiveFloat = 6e-4  # follows a cosine to a tenth
    warmup_steps: NonNegativeInt = 4000  # the rate rises linearly over these
    weight_decay: NonNegativeFloat = 0.1  # AdamW's, on the transformer's matrices
    max_grad_norm: PositiveFloat = 1.0  # gradients are clipped to this

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if self.history >= self.context:
            raise ValueError("history must be shorter than the context")
        if self.horizon > 1 and self.context == 1:
            raise ValueError("a context of one step cannot teach a plan of more")


class Model(nn.Module):
    """A step has `slots` tokens, and each slot has its own vocabulary and its own head."""

    def __init__(self, config: Config, slots: int) -> None:
        super().__init__()
        self.slots, self.bins, width = slots, config.bins, config.width
        ranks = torch.linspace(-1, 1, config.bins).unsqueeze(-1)
        waves = torch.sin(
            2 * ranks * torch.randn(slots, 1, width) + 7 * torch.rand(slots, 1, width)
        )
        self.embed_token = nn.Embedding.from_pretrained(0.1 * waves.flatten(0, 1), freeze=False)
        self.embed_position = nn.Parameter(torch.zeros(config.context * slots, width))
        self.transformer = Transformer(width, config.depth, config.heads, config.dropout, nn.GELU)
        self.heads = nn.Parameter(0.02 * torch.randn(slots, width, config.bins))

    def embed(self, tokens: Tensor, start: int = 0) -> Tensor:
        positions = torch.arange(start, start + tokens.shape[1], device=tokens.device)
        slots = positions % self.slots
        tokens = tokens * (slots != self.slots - 1)  # the value is never read
        embedded = self.embed_token(slots * self.bins + tokens)
        return embedded + self.embed_position[start : start + tokens.shape[1]]

    def forward(self, tokens: Tensor) -> Tensor:
        """For whole steps (batch, time, slot): each token's logits, from those before it."""
        outputs = self.transformer(self.embed(tokens.flatten(1)[:, :-1]))
        before = F.pad(outputs, (0, 0, 1, 0)).unflatten(1, tokens.shape[1:])
        return einsum(before, self.heads, "b t slot d, slot d bin -> b t slot bin")

    def next_logits(self, tokens: Tensor, cache: Cache) -> Tensor:
        """For the token after `tokens`, of which the cache may already hold a first part."""
        start = cache[0].shape[1] if cache else 0
        output = self.transformer(
            self.embed(tokens[:, start:], start), slice(-1, None), cache=cache
        )
        return output[:, 0] @ self.heads[tokens.shape[1] % self.slots]


@dataclass(frozen=True)
class Plans:
    """Rows are plans, and those of one episode are consecutive."""

    tokens: Tensor
    cache: Cache
    earned: Tensor  # the discounted rewards expected so far
    first_action: Tensor

    def __getitem__(self, rows: Tensor) -> "Plans":
        cache = {block: kept[rows] for block, kept in self.cache.items()}
        return Plans(self.tokens[rows], cache, self.earned[rows], self.first_action[rows])

    def then(self, token: Tensor) -> "Plans":
        return replace(self, tokens=torch.cat([self.tokens, token.unsqueeze(-1)], dim=-1))


class TrajectoryTransformer(offbench.Agent):
    config: Config
    claims = {"two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.slots = info.observation_size + info.action_size + 2
        self.action_slots = slice(info.observation_size, self.slots - 2)
        self.quantiles = Quantiles(self.slots, config.bins)
        self.model = Model(config, self.slots)
        self.optimizer = Adam(
            self.model.parameters(),
            config.learning_rate,
            betas=(0.9, 0.95),
            weight_decay=config.weight_decay,
            decayed=[p for p in self.model.transformer.parameters() if p.ndim > 1],
            max_grad_norm=config.max_grad_norm,
            schedule=cosine_decay(info.steps, config.warmup_steps, floor=0.1),
        )

    def draw(self, data: Data, count: int, length: int) -> Windows:
        config = self.config
        return data.windows(
            count, length, discount=config.discount, termination_reward=config.termination_reward
        )

    def prepare(self, data: Data) -> None:
        self.quantiles.fit(
            self.numbers(self.draw(data, ROWS_TO_FIT, 1))[:, 0], self.config.evenness
        )

    def sample(self, data: Data) -> Windows:
        """Oversampled windows are kept in inverse proportion to how full their first bins are."""
        config = self.config
        pool = self.draw(data, config.oversampling * config.batch_size, config.context)
        if config.oversampling == 1:
            return pool
        bins = self.quantiles.bins(self.numbers(pool)[:, 0])[:, : self.info.observation_size]
        rarity = (1 / one_hot(bins, config.bins).sum(0).T.gather(0, bins)).mean(-1)
        kept = (torch.rand_like(rarity).log() / rarity).topk(config.batch_size).indices
        return Windows(**{name: part.index_select(0, kept) for name, part in vars(pool).items()})

    def numbers(self, batch: Windows) -> Tensor:
        """(s, a, r, v), where v is the discounted return of all that follows the step"""
        scalars = torch.stack([batch.rewards, batch.returns_to_go - batch.rewards], dim=-1)
        return torch.cat([batch.observations, batch.actions, scalars], dim=-1)

    def surprise(self, log_chances: Tensor, tokens: Tensor) -> Tensor:
        """The cross-entropy to a token, or to a Gaussian over the bins around it"""
        if not self.config.blur:
            return -log_chances.gather(-1, tokens).squeeze(-1)
        gaps = (torch.arange(self.config.bins, device=tokens.device) - tokens) / self.config.blur
        return -((-gaps.square() / 2).softmax(-1) * log_chances).sum(-1)

    def token_loss(self, batch: Windows) -> Tensor:
        """−log p(token | earlier tokens), with more weight on actions and none on padding"""
        tokens = self.quantiles.bins(self.numbers(batch))
        surprise = self.surprise(self.model(tokens).log_softmax(-1), tokens.unsqueeze(-1))
        counted = repeat(batch.mask, "b t -> b t slot", slot=self.slots).clone()
        counted[:, 0, 0].zero_()  # nothing comes before the first token
        weights = counted.clone()
        weights[..., self.action_slots] *= self.config.action_weight
        return (weights * surprise).sum() / counted.sum()

    def update(self, batch: Windows, phase: None) -> Metrics:
        token_loss = self.token_loss(batch)
        self.optimizer.minimize(token_loss)
        return {"token_loss": token_loss}

    def sample_action_token(self, logits: Tensor) -> Tensor:
        rising, order = logits.softmax(-1).sort(dim=-1)
        kept = rising.cumsum(-1) > self.config.action_cutoff
        kept[:, -1] = True
        # The largest of p / Exp(1) is a draw from p.
        race = rising * kept / torch.empty_like(rising).exponential_()
        return order.gather(-1, race.argmax(-1, keepdim=True)).squeeze(-1)

    def branch(self, plans: Plans, episodes: int, depth: int) -> tuple[Plans, Tensor]:
        """Try actions after each plan's last observation. Gives the new plans and their worth."""
        config, means = self.config, self.quantiles.means
        logits = self.model.next_logits(plans.tokens, plans.cache)
        copies = config.branches * config.beam * episodes // len(logits)
        rows = torch.arange(len(logits), device=logits.device).repeat_interleave(copies)
        plans, logits = plans[rows], logits[rows]
        for _ in range(self.info.action_size):
            plans = plans.then(self.sample_action_token(logits))
            logits = self.model.next_logits(plans.tokens, plans.cache)
        if depth == 0:
            plans = replace(plans, first_action=plans.tokens[:, -self.info.action_size :])

        weight = config.discount**depth
        earned = plans.earned + weight * logits.softmax(-1) @ means[-2]
        plans = replace(plans, earned=earned).then(logits.argmax(-1))
        value = self.model.next_logits(plans.tokens, plans.cache).softmax(-1) @ means[-1]
        return plans.then(torch.zeros_like(rows)), earned + weight * value

    def imagine_observation(self, plans: Plans) -> Plans:
        if plans.tokens.shape[1] == self.config.context * self.slots:
            # The context is full: forget its oldest steps, but never the one that led here.
            kept = max(self.config.history, 1) * self.slots
            plans = replace(plans, tokens=plans.tokens[:, -kept:], cache={})
        for _ in range(self.info.observation_size):
            plans = plans.then(self.model.next_logits(plans.tokens, plans.cache).argmax(-1))
        return plans

    def beam_search(self, tokens: Tensor) -> Tensor:
        """The first action's tokens, in the best plan for each episode."""
        config, episodes = self.config, len(tokens)
        plans = Plans(tokens, {}, torch.zeros(episodes, device=tokens.device), tokens[:, :0])
        for depth in range(config.horizon):
            if depth:
                plans = self.imagine_observation(plans)
            plans, worth = self.branch(plans, episodes, depth)
            worth = rearrange(worth, "(episode plan) -> episode plan", episode=episodes)
            first_rows = worth.shape[1] * torch.arange(episodes, device=tokens.device)
            plans = plans[(worth.topk(config.beam).indices + first_rows.unsqueeze(-1)).flatten()]
        return plans.first_action[:: config.beam]

    def act(self, step: Step, memory: Memory) -> Tensor:
        # The present step is padded to a whole one, and the next call fills its reward in.
        steps = F.pad(step.observations, (0, self.info.action_size + 2)).unsqueeze(1)
        if memory:
            memory["steps"][:, -1, -2] = step.rewards
            steps = torch.cat([memory["steps"], steps], dim=1)[:, -self.config.history - 1 :]
        tokens = self.quantiles.bins(steps).flatten(1)[:, : -self.info.action_size - 2]
        planned = self.config.beam * self.config.branches * self.config.context * self.slots
        groups = tokens.split(max(MOST_PLANNED_TOKENS // planned, 1))
        chosen = torch.cat([self.beam_search(group) for group in groups])
        actions = self.quantiles.means[self.action_slots].T.gather(0, chosen)
        steps[:, -1, self.action_slots] = actions
        memory["steps"] = steps
        return actions

    search_space = {"bins": (16, 32), "horizon": (1, 2)}
    EVEN = {"evenness": 1.0, "blur": 1.5, "oversampling": 16}
    presets = {
        "paper": Preset(
            Config(),
            steps=200_000,
            domains={"unknown": EVEN},
            tasks={"halfcheetah": {"horizon": 5, "beam": 32}},
            datasets={
                "halfcheetah-medium-expert-v2": {"horizon": 15},
                "walker2d-medium-expert-v2": {"horizon": 5},
                "walker2d-medium-replay-v2": {"horizon": 20, "beam": 32, "steps": 310_000},
                "hopper-medium-replay-v2": {"steps": 310_000},
            },
        ),
        "small": Preset(
            Config(
                batch_size=32,
                bins=32,
                context=2,
                history=0,
                horizon=2,
                beam=8,
                width=48,
                depth=2,
                heads=2,
                dropout=0.0,
                learning_rate=4e-3,
                warmup_steps=100,
            ),
            domains={"unknown": EVEN | {"bins": 64}},
            # The model keeps both modes. A search would settle on whichever looks a hair better.
            checks={"two_modes": {"beam": 1, "branches": 1, "action_cutoff": 0.0}},
        ),
    }


if __name__ == "__main__":
    offbench.main(TrajectoryTransformer)
