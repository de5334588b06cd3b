"""Goal-Conditioned Behaviour Cloning: each logged action was a way to wherever its episode went.

Lynch et al. 2019, "Learning Latent Plans from Play", arXiv 1903.01973, in the form of Park et al.
2024, "OGBench: Benchmarking Offline Goal-Conditioned RL", arXiv 2410.20092.

Deviations from OGBench:
- Observations are standardised, except in OGBench's mazes, and by `paper` on all of its data.
- GELU is exact.
"""

from dataclasses import dataclass

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import (
    OGBENCH_PIXELS,
    Data,
    Info,
    Memory,
    Metrics,
    PixelConfig,
    Preset,
    Step,
    WithGoals,
)
from offbench.nn import Adam, Inputs
from offbench.nn.goals import SMALL_ON_OGBENCH, GoalActor


@dataclass(frozen=True)
class Config(PixelConfig):
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 3  # hidden layers
    learning_rate: PositiveFloat = 3e-4  # Adam's


class GCBC(offbench.Agent):
    config: Config
    action_types = ("continuous", "discrete")
    takes_goals = takes_images = imitates = True
    claims = {"goals": False}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        inputs = Inputs.observation(config, info) + Inputs.goal(config, info)
        self.actor = GoalActor(inputs, info.action_size, config.width, config.depth, info.discrete)
        self.optimizer = Adam(self.actor.parameters(), config.learning_rate)

    def sample(self, data: Data) -> WithGoals:
        return data.with_goals(self.config.batch_size)

    def actor_loss(self, batch: WithGoals) -> Tensor:
        """−log π(a|s, g), where g is any later step of the episode"""
        outputs = self.actor(batch.observations, batch.goals)
        return -self.actor.log_prob(outputs, batch.actions).mean()

    def update(self, batch: WithGoals, phase: None) -> Metrics:
        actor_loss = self.actor_loss(batch)
        self.optimizer.minimize(actor_loss)
        return {"actor_loss": actor_loss}

    def act(self, step: Step, memory: Memory) -> Tensor:
        return self.actor.act(step.observations, step.goals, self.info.masked)

    search_space = {"learning_rate": (3e-4, 1e-3), "width": (64, 128)}
    presets = {
        "paper": Preset(
            Config(batch_size=1024),
            steps=1_000_000,
            domains={"ogbench": {"standardize_observations": False}},
            images=OGBENCH_PIXELS,
        ),
        "small": Preset(Config(width=64, learning_rate=1e-3), datasets=SMALL_ON_OGBENCH),
    }


if __name__ == "__main__":
    offbench.main(GCBC)
