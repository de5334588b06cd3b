import pytest
import torch
from support import random_rows
from torch import nn
from torch.nn import functional as F

from offbench import OffbenchError
from offbench.protocol.suite import Budget, load_suite
from offbench.run.resolving import make_spec
from offbench.support.flops import FlopCounter


def count(work):
    with FlopCounter() as counter:
        work()
    return counter.total


def test_an_update_and_an_action_cost_what_their_layers_do():
    cost = make_spec("bc", random_rows(), {"width": 10, "depth": 1, "batch_size": 4}).cost
    first, last = 2 * 3 * 10, 2 * 10 * 2
    assert cost.action_flops == first + last
    assert cost.update_flops == {None: 4 * (2 * first + 3 * last)}  # inputs take no gradient


def test_fused_attention_costs_as_much_as_its_products():
    query, key, value = (torch.randn(2, 3, 5, 8, requires_grad=True) for _ in range(3))
    product = 2 * 2 * 3 * 5 * 5 * 8
    assert count(lambda: F.scaled_dot_product_attention(query, key, value)) == 2 * product
    both_ways = count(lambda: F.scaled_dot_product_attention(query, key, value).sum().backward())
    assert both_ways == 7 * product


def test_other_products_are_seen():
    matrix, vector = torch.ones(4, 3), torch.ones(3)
    assert count(lambda: matrix @ vector) == 24
    assert count(lambda: vector @ vector) == 6
    assert count(lambda: torch.zeros(4, 4).addmm_(matrix, matrix.T)) == 96
    assert count(lambda: nn.Conv1d(2, 3, 5)(torch.ones(1, 2, 8))) == 2 * 2 * 3 * 5 * 4
    assert count(lambda: nn.LSTM(3, 5)(torch.ones(7, 2, 3))) == 2 * 14 * 4 * 5 * (3 + 5)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with torch.no_grad():
        expected = 2 * 5 * (4 * 8 * 8 + 2 * 8 * 16) + 4 * 5 * 5 * 8
        assert count(lambda: layer(torch.ones(1, 5, 8))) == expected


def test_the_default_length_is_what_the_core_budget_allows():
    assert make_spec("bc", random_rows(), {}).cost.steps == 20_000
    cost = make_spec("bc", random_rows(), {"width": 512}).cost
    assert cost.steps == int(3e12 // cost.update_flops[None]) < 20_000


def test_a_suite_refuses_an_algorithm_that_acts_too_dearly():
    suite = load_suite("core").replace(budget=Budget(updates=5, flops=1e12, flops_per_action=1e3))
    with pytest.raises(OffbenchError, match="MFLOP on an action"):
        assert make_spec("bc", random_rows(), {}, suite).steps
