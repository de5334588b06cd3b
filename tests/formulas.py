"""NumPy written from the papers' formulas.

It reads only an agent's weights and the random numbers that it drew.
"""

import copy
import math

import numpy as np
import pytest
import torch
from support import build, log_for, random_rows

from offbench.run.graph.eager import draw_batch
from offbench.run.graph.trace import batch_tensors

SMALL = {"batch_size": 16, "width": 8}


def relu(x):
    return np.maximum(x, 0)


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def logsumexp(x, axis):
    return np.log(np.exp(x).sum(axis))


def array(tensor):
    return tensor.detach().numpy().astype(np.float64 if tensor.is_floating_point() else int)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def swish(x):
    return x / (1 + np.exp(-x))


def standard(x):
    return (x - x.mean(-1, keepdims=True)) / (x.var(-1, keepdims=True) + 1e-5) ** 0.5


def _layers(parameters, x, activation, norm):
    """Weights are (inputs, outputs). LayerNorm comes "before" or "after" each activation."""
    pairs = zip(parameters[0::2], parameters[1::2], strict=True)
    for index, (weight, bias) in enumerate(pairs):
        if norm and index % 2:
            x = standard(activation(x) if norm == "after" else x) * weight + bias
            x = activation(x) if norm == "before" else x
        else:
            x = (activation(x) if index and not norm else x) @ weight + bias
    return x


def forward(network, x, activation=relu, norm=None):
    return _layers([array(parameter).T for parameter in network.parameters()], x, activation, norm)


def members(ensemble, x, activation=relu, norm=None):
    """Of shape (members, ...), one member at a time."""
    each = zip(*map(array, ensemble.parameters()), strict=True)
    return np.stack([_layers(member, x, activation, norm) for member in each])


def q_values(critics, s, a, activation=relu, norm=None):
    x = np.concatenate([np.broadcast_to(s, (*a.shape[:-1], s.shape[-1])), a], -1)
    return members(critics, x, activation, norm)[..., 0]


def gaussian_log_prob(actor, inputs, a):
    mean, std = np.tanh(forward(actor.network, inputs)), np.exp(array(actor.log_std))
    return np.log(np.exp(-((a - mean) ** 2) / (2 * std**2)) / (std * (2 * np.pi) ** 0.5)).sum(1)


def squashed_sample(actor, s, noise):
    mean, log_std = np.split(forward(actor, s), 2, -1)
    action = np.tanh(mean + np.exp(log_std) * noise)
    density = np.exp(-(noise**2) / 2 - log_std) / (2 * np.pi) ** 0.5 / (1 - action**2)
    return action, np.log(density).sum(-1)


def transformer(network, x, allowed, activation=relu):
    """One sequence, one head. `allowed[query, key]` says what may be attended to."""
    for block in network.blocks:
        normed = layer_norm(x, block.attention_norm)
        key, value = np.split(forward(block.key_value, normed), 2, -1)
        weights = allowed * np.exp(forward(block.query, normed) @ key.T / x.shape[1] ** 0.5)
        x = x + forward(block.projection, weights / weights.sum(1, keepdims=True) @ value)
        x = x + forward(block.feed_forward[1:], layer_norm(x, block.feed_forward[0]), activation)
    return layer_norm(x, network.norm)


def sinusoids(positions, size):
    angles = positions[:, None] * 1e4 ** (-np.arange(size // 2) / (size // 2 - 1))
    return np.hstack([np.sin(angles), np.cos(angles)])


def velocity(flow, s, x, t):
    leading = x.shape[:-1]
    inputs = [np.broadcast_to(s, (*leading, s.shape[-1])), x, np.broadcast_to(t, (*leading, 1))]
    return forward(flow, np.concatenate(inputs, -1))


def flow_errors(flow, s, a, z, t):
    return (velocity(flow, s, (1 - t) * z + t * a, t) - (a - z)) ** 2


def residual_mlp(network, noisy, condition):
    x = forward(network.embed, np.hstack([noisy.reshape(len(noisy), -1), condition]))
    for block in network.blocks:
        x = x + forward(block[2:], layer_norm(x, block[1]), swish)
    return forward(network.head, swish(x)).reshape(noisy.shape)


def vp_signal(levels):
    """ᾱ at each level of the variance-preserving schedule."""
    k = np.arange(1, levels + 1)
    return np.cumprod(np.exp(-0.1 / levels - 4.95 * (2 * k - 1) / levels**2))


def shaken(algorithm, log=None, **settings):
    """An agent whose targets differ from their sources and whose weights are not zero, and data."""
    policy, data = build(algorithm, log or log_for(algorithm), **SMALL | settings)
    with torch.no_grad():
        for parameter in policy.agent.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return policy.agent, data


def recorded(function, *arguments):
    """Its result, and the random numbers that it drew."""
    draws = []

    def recording(draw):
        return lambda *a, **k: (value := draw(*a, **k), draws.append(array(value)))[0]

    with pytest.MonkeyPatch.context() as patch:
        for name in ("randn", "rand", "randint", "randn_like", "rand_like"):
            patch.setattr(torch, name, recording(getattr(torch, name)))
        return function(*arguments), iter(draws)


def arrays(batch):
    return [array(value) for value in batch_tensors(batch)]


def one_update(algorithm, discrete=False, **settings):
    """The agent before and after, the batch as arrays, the metrics and the random draws."""
    agent, data = shaken(algorithm, random_rows(discrete=discrete), **settings)
    batch, before = draw_batch(agent, data, agent.phase(0)), copy.deepcopy(agent)
    metrics, draws = recorded(agent.update, batch, agent.phase(0))
    return before, agent, arrays(batch), {k: v.item() for k, v in metrics.items()}, draws


def assert_close(found, expected):
    np.testing.assert_allclose(array(found), expected, rtol=3e-4, atol=2e-5)


def assert_metrics(metrics, **expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=2e-4)


def cross_entropy(logits, actions):
    return logsumexp(logits, -1) - np.take_along_axis(logits, actions[..., None], -1)[..., 0]


def assert_polyak(old_target, online, new_target, rate):
    networks = old_target, online, new_target
    for old, source, new in zip(*(network.parameters() for network in networks), strict=True):
        torch.testing.assert_close(new, (1 - rate) * old + rate * source.detach())


def layer_norm(x, norm):
    return standard(x) * array(norm.weight) + array(norm.bias)
