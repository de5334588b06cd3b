"""A user's file that keeps state everywhere but in buffers, and draws from every random stream."""

import random
from dataclasses import dataclass

import numpy as np
import torch

import offbench
from offbench.agent import BaseConfig


@dataclass(frozen=True)
class Config(BaseConfig):
    sizes: tuple[int, ...] = (8,)  # hidden layers
    explode_at: int = -1  # the update whose loss is NaN
    crash: bool = False  # raise halfway through


class Stock(offbench.Agent):
    def __init__(self, config: Config, info):
        super().__init__(config, info)
        layers = [torch.nn.Linear(info.observation_size, config.sizes[0]), torch.nn.Dropout(0.1)]
        self.net = torch.nn.Sequential(*layers, torch.nn.Linear(config.sizes[0], info.action_size))
        self.optimizers = [torch.optim.Adam(self.net.parameters(), 0.01)]
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizers[0], 2, 0.99)
        self.count = 0
        self.running = torch.zeros(())
        self.rng = np.random.default_rng(0)

    def update(self, batch, phase):
        jitter = random.random() + np.random.rand() + self.rng.random() + self.count % 3
        loss = (
            (self.net(batch.observations) - batch.actions + jitter + self.running).square().mean()
        )
        self.optimizers[0].zero_grad()
        loss.backward()
        self.optimizers[0].step()
        self.schedule.step()
        self.running = 0.9 * self.running + 0.01 * loss.detach().tanh()
        self.count += 1
        if self.config.crash and self.count == 5:
            raise RuntimeError("a bug of the user's own")
        return {"loss": float("nan") if self.count == self.config.explode_at else loss}

    def act(self, step, memory):
        actions = self.net(step.observations)
        return actions + 0.1 * torch.randn_like(actions[:, :1])


if __name__ == "__main__":
    offbench.main(Stock)
