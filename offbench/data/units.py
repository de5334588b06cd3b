"""Converting between the environment's units and an agent's. Training and acting share this."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from offbench.agent import BaseConfig, Info, RewardConfig

STD_EPSILON = 1e-3


class Units(nn.Module):
    """Every constant is a buffer, so it travels in the policy file."""

    observation_mean: Tensor
    observation_scale: Tensor
    action_low: Tensor
    action_high: Tensor
    action_centre: Tensor
    action_radius: Tensor
    reward_scale: Tensor
    reward_shift: Tensor

    def __init__(self, config: BaseConfig, info: Info) -> None:
        super().__init__()
        self.discrete = info.discrete
        mean, std = np.array(info.observation_mean), np.array(info.observation_std)
        # A constant column is only centred: dividing by ε would blow up any later change in it.
        scale = np.where(std > 0, std + STD_EPSILON, 1.0)
        if not config.standardize_observations:
            mean, scale = np.zeros_like(mean), np.ones_like(scale)
        low, high = info.action_space.bounds()
        reward_scale, reward_shift = reward_recipe(config, info)
        constants = {
            "observation_mean": mean,
            "observation_scale": scale,
            "action_low": low,
            "action_high": high,
            "action_centre": low / 2 + high / 2,
            "action_radius": np.where(high > low, high / 2 - low / 2, 1),
            "reward_scale": reward_scale,
            "reward_shift": reward_shift,
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def observations(self, raw: Tensor) -> Tensor:
        return (raw - self.observation_mean).div_(self.observation_scale)

    def rewards(self, raw: Tensor) -> Tensor:
        return torch.addcmul(self.reward_shift, raw, self.reward_scale)

    def actions(self, raw: Tensor) -> Tensor:
        """Into [-1, 1]. Those logged beyond the bounds are clipped, as the environment did."""
        if self.discrete:
            return raw
        return (raw - self.action_centre).div_(self.action_radius).clamp_(-1, 1)

    def raw_actions(self, actions: Tensor) -> Tensor:
        if self.discrete:
            return actions
        return torch.lerp(self.action_low, self.action_high, (actions.clamp(-1, 1) + 1) / 2)


def reward_recipe(config: BaseConfig, info: Info) -> tuple[float, float]:
    """The scale and shift that the config's recipe comes to on this dataset."""
    if not isinstance(config, RewardConfig):
        return 1.0, 0.0
    scale, shift = 1.0, 0.0
    if config.reward_normalization == "range" and info.return_max > info.return_min:
        scale = 1000 / (info.return_max - info.return_min)
    elif config.reward_normalization == "standard":
        scale = 1 / (info.reward_std or 1.0)
        shift = -info.reward_mean * scale
    return scale * config.reward_scale, shift * config.reward_scale + config.reward_shift
