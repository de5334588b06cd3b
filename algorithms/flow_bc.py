"""Flow-matching cloning: carry noise to a chunk of logged actions along straight lines.

It keeps the data's modes as Diffusion Policy does, and needs a few steps to sample where that
needs a hundred. Rewards are ignored.

Lipman et al. 2023, "Flow Matching for Generative Modeling", arXiv 2210.02747.

`paper` is Q-chunking's flow (arXiv 2507.07969) with no critic.

Deviations:
- It may play only the first part of a chunk, as Diffusion Policy does.
- The learning rate follows a cosine.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import offbench
from offbench.agent import Data, Info, Memory, Metrics, PixelConfig, Preset, Step
from offbench.nn import ACTIVATIONS, Adam, Flow, Inputs, cosine_decay, encoder_for, play_chunks


@dataclass(frozen=True)
class Config(PixelConfig):
    chunk: PositiveInt = 5  # h, actions in a sample
    played: PositiveInt = 5  # of those, played before the next sample
    flow_steps: PositiveInt = 10  # Euler steps from noise to a chunk
    width: PositiveInt = 512  # units in a hidden layer
    depth: PositiveInt = 4  # hidden layers
    activation: Literal["gelu", "relu"] = "gelu"  # on a CPU, GELU costs as much as narrow layers
    learning_rate: PositiveFloat = 3e-4  # follows a cosine to zero

    def __post_init__(self) -> None:
        if self.played > self.chunk:
            raise ValueError("no more actions can be played than a chunk has")


class FlowBC(offbench.Agent):
    config: Config
    takes_images = imitates = True
    claims = {"stitching": False, "two_modes": True}

    def __init__(self, config: Config, info: Info) -> None:
        super().__init__(config, info)
        self.encoder, features = encoder_for(Inputs.observation(config, info))
        sizes = features, config.chunk * info.action_size, config.width, config.depth
        self.flow = Flow(*sizes, ACTIVATIONS[config.activation])
        schedule = cosine_decay(info.steps)
        self.optimizer = Adam(self.parameters(), config.learning_rate, schedule=schedule)

    def sample(self, data: Data) -> tuple[Tensor, Tensor, Tensor]:
        rows = data.rows(self.config.batch_size)
        steps, logged = rows.window(self.config.chunk)
        return data.gather("observations", rows), data.gather("actions", steps), logged.float()

    def see(self, observations: Tensor) -> Tensor:
        return self.encoder(observations) if self.encoder else observations

    def flow_loss(self, observations: Tensor, chunks: Tensor, logged: Tensor) -> Tensor:
        """(v(s, (1 − t)·z + t·A, t) − (A − z))², on the actions that were logged"""
        errors = self.flow.errors(self.see(observations), chunks.flatten(1))
        return (logged.unsqueeze(-1) * errors.view_as(chunks)).mean()

    def update(self, batch: tuple[Tensor, Tensor, Tensor], phase: None) -> Metrics:
        self.optimizer.minimize(flow_loss := self.flow_loss(*batch))
        return {"flow_loss": flow_loss}

    def plan(self, observations: Tensor) -> Tensor:
        chunks = self.flow.sample(self.see(observations), self.config.flow_steps)
        return chunks[:, : self.config.played * self.info.action_size]

    def act(self, step: Step, memory: Memory) -> Tensor:
        return play_chunks(self.plan, self.config.played, step, memory)

    search_space = {"played": (1, 4), "frames": (1, 2)}
    presets = {
        "paper": Preset(Config(), steps=1_000_000, images={"*": {"encoder": "impala"}}),
        "small": Preset(
            Config(chunk=4, played=1, width=128, depth=3, activation="relu", learning_rate=2e-3)
        ),
    }


if __name__ == "__main__":
    offbench.main(FlowBC)
