"""The shared blocks, against PyTorch's own and against values worked out independently."""

import copy
import math

import pytest
import torch
from torch import distributions, nn

from offbench import nn as blocks


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("rate", [0.005, torch.tensor(0.005)])
def test_polyak_moves_the_target_a_little(rate):
    online = nn.Linear(1, 1, bias=False)
    target = blocks.frozen_copy(online)
    nn.init.ones_(online.weight)
    nn.init.zeros_(target.weight)
    blocks.polyak_update(target, online, rate)
    assert (target.weight.item(), online.weight.item()) == pytest.approx((0.005, 1))


@pytest.mark.parametrize(
    "network", [lambda: blocks.mlp(3, 2, 8, 2), lambda: blocks.Ensemble(2, 3, 2, 8, 2)]
)
def test_adam_follows_torchs_adamw_with_clipping_and_a_cosine(network):
    ours = network()
    theirs = copy.deepcopy(ours)
    adam = blocks.Adam(
        ours.parameters(),
        0.01,
        weight_decay=0.1,
        max_grad_norm=0.5,
        schedule=blocks.cosine_decay(20),
    )
    stock = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(stock, 20)
    for inputs in 3 * torch.randn(20, 16, 3):
        adam.minimize((ours(inputs) - 1).square().mean())
        stock.zero_grad()
        (theirs(inputs) - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        stock.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_adam_reads_a_transposed_gradient_correctly():
    weight = nn.Parameter(torch.zeros(2, 3))
    signs = torch.tensor([[1.0, -1], [1, -1], [1, -1]])
    blocks.Adam([weight], 0.1).minimize((weight.T * signs).sum())
    torch.testing.assert_close(weight.data, -0.1 * signs.T)


def test_warmup_rises_linearly_and_then_holds():
    assert blocks.linear_warmup(4)(torch.arange(6.0)).tolist() == [0.25, 0.5, 0.75, 1, 1, 1]


def test_ensemble_members_are_independent_networks():
    ensemble = blocks.Ensemble(2, 3, 1, 8, 2)
    ensemble(torch.randn(5, 3))[0].sum().backward()
    assert all(not p.grad[1].any() and p.grad[0].any() for p in ensemble.parameters())


def test_tanh_gaussian_matches_torchs_distribution():
    mean, log_std = 0.5 * torch.randn(6, 2), -torch.rand(6, 2)
    stock = distributions.TransformedDistribution(
        distributions.Normal(mean, log_std.exp()), distributions.TanhTransform()
    )
    ours = blocks.TanhGaussian(mean, log_std)
    actions, log_prob = ours.sample(3)
    expected = stock.log_prob(actions).sum(-1)
    torch.testing.assert_close(log_prob, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.log_prob(actions), expected, atol=1e-3, rtol=0)


def test_noising_and_denoising_agree():
    schedule, level = blocks.NoiseSchedule(torch.tensor([0.2, 0.2])), torch.tensor([1])  # ᾱ = 0.64
    noisy = schedule.add_noise(torch.tensor([[0.5]]), level, torch.ones(1, 1))
    assert noisy.item() == pytest.approx(1.0)
    assert schedule.remove_noise(noisy, level, torch.ones(1, 1)).item() == pytest.approx(0.5)


def test_sampling_with_the_true_noise_passes_through_the_training_marginals():
    betas = blocks.vp_betas(5)
    assert 1 - betas[0].item() == pytest.approx(math.exp(-0.02 - 4.95 / 25))
    alpha_bar = torch.cumprod(1 - betas, 0).float()

    def oracle(noisy, levels):
        noise = (noisy - alpha_bar[levels].sqrt() * 0.5) / (1 - alpha_bar[levels]).sqrt()
        assert abs(noise.mean()) < 0.06 and abs(noise.std() - 1) < 0.03
        return noise

    samples = blocks.NoiseSchedule(betas).sample(oracle, (20_000, 1))
    torch.testing.assert_close(samples, torch.full_like(samples, 0.5))


def test_the_transformer_matches_torchs_with_a_causal_mask():
    ours = blocks.Transformer(8, 2, 2, dropout=0.0)
    for parameter in ours.parameters():
        nn.init.normal_(parameter, std=0.4)
    hidden = tokens = torch.randn(3, 7, 8)
    for block in ours.blocks:
        layer = nn.TransformerEncoderLayer(8, 2, 32, 0.0, batch_first=True, norm_first=True)
        attention = layer.self_attn
        attention.in_proj_weight.data = torch.cat([block.query.weight, block.key_value.weight])
        attention.in_proj_bias.data = torch.cat([block.query.bias, block.key_value.bias])
        attention.out_proj, layer.norm1 = block.projection, block.attention_norm
        layer.norm2, layer.linear1, _, layer.linear2 = block.feed_forward
        hidden = layer(hidden, nn.Transformer.generate_square_subsequent_mask(7))
    expected = ours.norm(hidden)
    torch.testing.assert_close(ours(tokens), expected)
    torch.testing.assert_close(ours(tokens, read=slice(1, None, 3)), expected[:, 1::3])


def test_quantiles_bin_by_mass_and_spread_values_evenly():
    quantiles = blocks.Quantiles(2, 4)
    quantiles.fit(torch.stack([torch.arange(9.0).square(), torch.full((9,), 5.0)], dim=1))
    assert quantiles.edges[0].tolist() == [0, 4, 16, 36, 64]
    assert quantiles.means.tolist() == [[0.5, 6.5, 20.5, pytest.approx(149 / 3)], [5] * 4]
    values = torch.tensor([[-3.0, 5], [10, 5], [16, 5], [99, 5]])
    assert quantiles.bins(values)[:, 0].tolist() == [0, 1, 2, 3]
    assert quantiles.uniform(values).T.tolist() == [[-1, -0.25, 0, 1], [0.5] * 4]


@pytest.mark.parametrize("length", [1, 5, 16])
def test_the_unet_keeps_any_length_and_each_row_to_itself(length):
    network = blocks.TemporalUNet(3, 2, [16, 32, 64])
    noisy, condition = torch.randn(4, length, 3), torch.randn(4, 2)
    output = network(noisy, condition)
    assert output.shape == noisy.shape
    torch.testing.assert_close(network(noisy[:1], condition[:1]), output[:1], atol=1e-4, rtol=1e-3)
    assert not torch.allclose(network(noisy, -condition), output)


def test_weight_decay_can_spare_some_parameters():
    matrix, bias = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
    blocks.Adam([matrix, bias], 0.1, weight_decay=0.5, decayed=[matrix]).minimize(
        0 * (matrix + bias).sum()
    )
    assert (matrix.item(), bias.item()) == (pytest.approx(0.95), 1)


def test_a_cosine_can_warm_up_and_stop_at_a_floor():
    factors = blocks.cosine_decay(100, warmup=4, floor=0.1)(torch.tensor([0.0, 50, 99, 500]))
    assert factors.tolist() == pytest.approx([0.25, 0.5, 0.1, 0.1])
