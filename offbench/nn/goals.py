"""What the goal-conditioned methods share, as OGBench sets them up (arXiv 2410.20092)."""

from __future__ import annotations

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from offbench.nn.actors import Masked
from offbench.nn.distributions import gaussian_log_prob
from offbench.nn.networks import Ensemble, _StackedLinear, mlp
from offbench.nn.optim import Network
from offbench.nn.pixels import Inputs

Extraction = Literal["ddpg_bc", "awr"]
MAX_WEIGHT = 100.0
DISCRETE_TEMPERATURE = 0.3
# Small networks find a maze's walls sooner in raw coordinates, and need more units to grasp.
SMALL_ON_OGBENCH: dict[str, dict[str, Any]] = {
    "ogbench/*maze-*": {"standardize_observations": False},
    **{f"ogbench/{arm}-*": {"width": 128} for arm in ("cube", "scene", "puzzle")},
}


class GoalActor(nn.Module):
    """π(a|s, g): a Gaussian of unit spread about an unsquashed mean, or a categorical."""

    def __init__(
        self, inputs: Inputs | int, actions: int, width: int, depth: int, discrete: bool
    ) -> None:
        super().__init__()
        self.discrete = discrete
        self.network = _xavier(mlp(inputs, actions, width, depth, nn.GELU), last_scale=0.1)

    def forward(self, observations: Tensor, goals: Tensor) -> Tensor:
        """The mean, or the logits."""
        return self.network(torch.cat([observations, goals], -1))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        if self.discrete:
            return -F.cross_entropy(outputs, actions, reduction="none")
        return gaussian_log_prob(actions, outputs, torch.zeros_like(outputs))

    def act(
        self, observations: Tensor, goals: Tensor | None, masked: Masked | None = None
    ) -> Tensor:
        """The clipped mean. A discrete action is drawn, as the likeliest can loop for ever."""
        assert goals is not None
        outputs = self(observations, goals)
        if not self.discrete:
            return outputs.clamp(-1, 1)
        gumbel = -torch.empty_like(outputs).exponential_().log()  # a draw that can be exported
        scores = outputs / DISCRETE_TEMPERATURE + gumbel
        return (masked(scores, observations) if masked else scores).argmax(-1)


class Heads(nn.Module):
    """MLPs with LayerNorm, over their joined arguments. It gives (members, batch, outputs)."""

    def __init__(
        self, members: int, inputs: Inputs | int, outputs: int, width: int, depth: int
    ) -> None:
        super().__init__()
        self.ensemble = _xavier(Ensemble(members, inputs, outputs, width, depth, nn.GELU, "after"))

    def forward(self, *parts: Tensor) -> Tensor:
        return self.ensemble(torch.cat(parts, -1))


def awr_loss(advantage: Tensor, log_prob: Tensor, beta: float) -> Tensor:
    """−min(exp(β·A), 100)·log π(a)"""
    return -(torch.exp(beta * advantage.detach()).clamp(max=MAX_WEIGHT) * log_prob).mean()


def ddpg_bc_loss(q: Tensor, log_prob: Tensor, alpha: float) -> Tensor:
    """−Q / mean |Q| − α·log π(a), where Q is that of the policy's own action"""
    return -q.mean() / (q.abs().mean().detach() + 1e-6) - alpha * log_prob.mean()


def _xavier(network: Network, last_scale: float = 1.0) -> Network:
    layers = [m for m in network.modules() if isinstance(m, nn.Linear | _StackedLinear)]
    for layer in layers:
        bound = math.sqrt(6 / sum(layer.weight.shape[-2:]))
        bound *= last_scale if layer is layers[-1] else 1
        nn.init.uniform_(layer.weight, -bound, bound)
        nn.init.zeros_(layer.bias)
    return network
