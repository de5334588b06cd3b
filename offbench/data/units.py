"""Converting between the environment's units and an agent's. Training and acting share this."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from offbench.agent import BaseConfig, Info, Memory, PixelConfig, RewardConfig
from offbench.contract.spaces import DESIRED_GOAL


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
    shown: Tensor | None

    def __init__(self, config: BaseConfig, info: Info, takes_goals: bool = False) -> None:
        super().__init__()
        self.info, self.discrete, self.goal_span = info, info.discrete, info.goal_span
        self.dtype = torch.float64 if info.in_float64 else torch.float32  # of raw values
        self.frames = config.frames if isinstance(config, PixelConfig) else 1
        mean, scale = info.standardisation(config)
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
            self.register_buffer(
                name, torch.tensor(value, dtype=torch.float32 if "reward" in name else self.dtype)
            )
        # The logger's own goal would tell a goal-conditioned agent more than the one it is given.
        shown = None
        if takes_goals and (desired := info.observation_space.span_of(DESIRED_GOAL)):
            shown = torch.ones(len(mean))
            shown[desired] = 0
        self.register_buffer("shown", shown, persistent=False)

    def observations(self, raw: Tensor) -> Tensor:
        standardised = (raw - self.observation_mean).div_(self.observation_scale).float()
        return standardised if self.shown is None else standardised * self.shown

    def stacked(self, latest: Tensor, timesteps: Tensor, memory: Memory) -> Tensor:
        """While acting: `latest`, and then the frames before it. An episode's first is repeated."""
        if self.frames == 1:
            return latest
        fresh = latest.repeat(1, self.frames)
        earlier = torch.where(timesteps[:, None] == 0, fresh, memory.get("stacked_frames", fresh))
        memory["stacked_frames"] = torch.cat([latest, earlier[:, : -latest.shape[1]]], -1)
        return memory["stacked_frames"]

    def goals(self, raw: Tensor) -> Tensor:
        span = self.goal_span
        return (raw - self.observation_mean[span]).div_(self.observation_scale[span]).float()

    def rewards(self, raw: Tensor) -> Tensor:
        return torch.addcmul(self.reward_shift, raw, self.reward_scale)

    def earned(self, raw: Tensor) -> Tensor:
        """As `rewards`, for those that an environment pays."""
        if self.info.reward_stand_in is not None:
            return self.rewards(torch.full_like(raw, self.info.reward_stand_in).float())
        return self.rewards((raw - self.info.reward_offset).float())

    def allowed(self, actions: Tensor, observations: Tensor) -> Tensor:
        """For an agent that ignores the mask: the first allowed action stands in for any other."""
        if not self.info.observation_space.masked:
            return actions
        chosen = actions.unsqueeze(-1) == torch.arange(self.info.action_size, device=actions.device)
        return self.info.masked(chosen.float(), observations).argmax(-1)

    def actions(self, raw: Tensor) -> Tensor:
        """Into [-1, 1]. Those logged beyond the bounds are clipped, as the environment did."""
        if self.discrete:
            return raw
        return (raw - self.action_centre).div_(self.action_radius).clamp(-1, 1).float()

    def raw_actions(self, actions: Tensor) -> Tensor:
        if self.discrete:
            return actions
        return torch.lerp(
            self.action_low, self.action_high, ((actions.clamp(-1, 1) + 1) / 2).to(self.dtype)
        )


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
    elif config.reward_normalization == "rms":
        scale = 1 / (float(np.hypot(info.reward_mean, info.reward_std)) or 1.0)
    return scale * config.reward_scale, shift * config.reward_scale + config.reward_shift
