"""The contract between an algorithm file and the harness.

An agent sees standardised observations, and continuous actions in [-1, 1] or discrete ones as
integers from 0. The harness converts to and from the environment's units. `info.py` has what an
agent is told, and `batches.py` what it can draw.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from offbench.contract.batches import Chunks as Chunks
from offbench.contract.batches import Data as Data
from offbench.contract.batches import Decisions as Decisions
from offbench.contract.batches import Pairs as Pairs
from offbench.contract.batches import Rows as Rows
from offbench.contract.batches import Sarsa as Sarsa
from offbench.contract.batches import Transitions as Transitions
from offbench.contract.batches import Windows as Windows
from offbench.contract.batches import WithGoals as WithGoals
from offbench.contract.batches import WithReturns as WithReturns
from offbench.contract.config import OGBENCH_PIXELS as OGBENCH_PIXELS
from offbench.contract.config import BaseConfig as BaseConfig
from offbench.contract.config import Changes as Changes
from offbench.contract.config import ModelConfig as ModelConfig
from offbench.contract.config import PixelConfig as PixelConfig
from offbench.contract.config import Preset as Preset
from offbench.contract.config import RefinerConfig as RefinerConfig
from offbench.contract.config import RewardConfig as RewardConfig
from offbench.contract.config import RolloutConfig as RolloutConfig
from offbench.contract.config import TDConfig as TDConfig
from offbench.contract.config import single_tasks as single_tasks
from offbench.contract.info import Info as Info
from offbench.contract.spaces import ActionType
from offbench.support.errors import OffbenchError

Fraction = Annotated[float, Field(ge=0, le=1)]
Metrics = dict[str, Tensor]
Memory = dict[str, Tensor]
EXPLORATION = 0.1  # the spread of noise on an action, or the chance of a random discrete one


@dataclass(frozen=True, kw_only=True)
class Step:
    """The present moment in each of a batch of episodes."""

    observations: Tensor  # (episodes, observation)
    rewards: Tensor  # what the previous action earned, after the recipe; 0 at the start
    timesteps: Tensor
    exporting: bool = False  # this call is being recorded as a graph, so take no shortcut by value
    goals: Tensor | None = None  # (episodes, info.goal_size), if the agent `takes_goals`


class Agent(nn.Module):
    """Subclass this in one file, annotate `config` with its dataclass, write `update` and `act`."""

    presets: ClassVar[Mapping[str, Preset]] = {}  # without any, the config's defaults are used
    action_types: ClassVar[tuple[ActionType, ...]] = ("continuous",)
    imitates: ClassVar[bool] = False  # if so, it needs no rewards, and only the logged actions
    takes_goals: ClassVar[bool] = False  # if so, each step has `goals`, and none in `observations`
    takes_images: ClassVar[bool] = False  # without this, data that has images is refused
    takes_demonstrations: ClassVar[bool] = False  # if so, it draws them, and needs no rewards
    # If so, it has `labelled`, an `offbench.nn.zero_shot.Labelled`, whose rewards may be replaced.
    zero_shot: ClassVar[bool] = False
    # If so, `memory` lasts from one episode to the next, and each tensor in it has a row for each.
    in_context: ClassVar[bool] = False
    needs_extras: ClassVar[tuple[str, ...]] = ()  # such as "cost"; data without them is refused
    # The modules that `--reuse` takes from another run, each with the settings that skip its fit.
    reusable: ClassVar[Changes] = {}
    discrete_sibling: ClassVar[str | None] = None  # the file beside this one for discrete actions
    # Which of "values", "stitching", "conditioning", "two_modes" and "goals" `offbench verify`
    # should see this pass (True) or fail (False).
    claims: ClassVar[Mapping[str, bool]] = {}
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {}  # what `offbench tune` tries

    config: BaseConfig
    base: Agent  # with a `RefinerConfig`: the base's trained agent, frozen, from `prepare` on

    def __init__(self, config: BaseConfig, info: Info) -> None:
        super().__init__()
        self.config = config
        self.info = info
        if (images := info.observation_space.images) and not self.takes_images:
            raise OffbenchError(
                f"{images[0].name} is an image, and {type(self).__name__} does not take images. "
                "Choose other parts with --observations, or a method that accepts images in "
                "`offbench algorithms`. One of your own sets `takes_images`."
            )

    def register_scratch(self, name: str, tensor: Tensor) -> None:
        """A buffer that training alone needs: it is checkpointed, and left out of the policy."""
        self.register_buffer(name, tensor, persistent=False)

    def prepare(self, data: Data) -> None:
        """Fill buffers from the data, before the first update: bins, quantiles, scales."""

    def sample(self, data: Data) -> Any:
        """The batch for one update. Give it a second argument, `phase`, to be told which."""
        return data.transitions(self.config.batch_size)

    def phase(self, step: int) -> Hashable:
        """Which of a few kinds of update this step is (counted from 0): delayed, warm-up, ..."""
        return None

    def update(self, batch: Any, phase: Any) -> Metrics:
        """Take one training step and return tensors to log: scalars, or more for a histogram.

        Keep shapes fixed, change state in place, and never read a tensor's value in Python.
        """
        raise NotImplementedError

    def act(self, step: Step, memory: Memory) -> Tensor:
        """Choose one action for each episode. `memory` starts empty and lasts until they end."""
        raise NotImplementedError

    def explore(self, step: Step, memory: Memory) -> Tensor:
        """As `act`, while gathering new episodes online."""
        actions = self.act(step, memory)
        if self.info.discrete:
            stray = torch.rand(actions.shape, device=actions.device) < EXPLORATION
            others = torch.randint_like(actions, self.info.action_size)
            if self.info.observation_space.masked:
                spins = torch.rand(len(actions), self.info.action_size, device=actions.device)
                others = self.info.masked(spins, step.observations).argmax(-1)
            return torch.where(stray, others, actions)
        return (actions + EXPLORATION * torch.randn_like(actions)).clamp(-1, 1)

    def q_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Optional: the discounted return that the agent expects, in its training rewards."""
        raise NotImplementedError
