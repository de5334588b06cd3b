"""Feed-forward networks."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


def mlp(
    inputs: int,
    outputs: int,
    width: int,
    depth: int,
    activation: Activation = nn.ReLU,
    dropout: float = 0.0,
) -> nn.Sequential:
    """`depth` hidden layers of `width` units, then a linear output."""
    layers: list[nn.Module] = []
    for size in [inputs] + [width] * (depth - 1):
        layers += [nn.Linear(size, width), activation()]
        if dropout:
            layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class Ensemble(nn.Module):
    """Independent MLPs run as one: (..., inputs) gives (members, ..., outputs)."""

    def __init__(
        self,
        members: int,
        inputs: int,
        outputs: int,
        width: int,
        depth: int,
        activation: Activation = nn.ReLU,
    ) -> None:
        super().__init__()
        self.members = members
        self.activation = activation()
        sizes = [inputs, *[width] * depth, outputs]
        self.layers = nn.ModuleList(_StackedLinear(members, *pair) for pair in pairwise(sizes))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = inputs.reshape(1, -1, inputs.shape[-1]).expand(self.members, -1, -1)
        for index, layer in enumerate(self.layers):
            hidden = layer(self.activation(hidden) if index else hidden)
        return hidden.reshape(self.members, *inputs.shape[:-1], -1)


class Critics(nn.Module):
    """An ensemble of Q(s, a), of shape (members, ...). Observations broadcast against actions."""

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        width: int,
        depth: int,
        members: int = 2,
        activation: Activation = nn.ReLU,
    ) -> None:
        super().__init__()
        self.action_size = action_size
        self.ensemble = Ensemble(
            members, observation_size + action_size, 1, width, depth, activation
        )

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        if not actions.is_floating_point():
            actions = one_hot(actions, self.action_size)
        observations = observations.expand(*actions.shape[:-1], -1)
        return self.ensemble(torch.cat([observations, actions], dim=-1)).squeeze(-1)


def one_hot(indices: Tensor, count: int) -> Tensor:
    """Unlike torch's own, this never reads the indices on the host."""
    return (indices.unsqueeze(-1) == torch.arange(count, device=indices.device)).float()


class _StackedLinear(nn.Module):
    """Each member starts as `nn.Linear` would."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)
