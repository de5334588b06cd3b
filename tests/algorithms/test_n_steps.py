"""n-step backups, as every TD method draws them."""

import pytest
import torch
from support import build, discrete_only, random_rows, rows, sampler_of

from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings
from offbench.run.graph.eager import draw_batch
from offbench.support import resources

STEPPED = [
    name
    for name in resources.algorithm_names()
    if "n_steps" in settings.setting_names(find_algorithm(name).agent_class)
]
# One episode that is cut off, and one that terminates. Each action equals its observation.
LOG = rows(
    [0.0, 0.1, 0.2, 0.3, 0.6, 0.7],
    [1, 2, 4, 8, 16, 32],
    next_observations=[[0.1], [0.2], [0.3], [0.4], [0.7], [0.8]],
    timeouts=[0, 0, 0, 1, 0, 0],
    terminals=[0, 0, 0, 0, 0, 1],
)
# For three steps at γ = ½, where V(s) = 100·s
TARGETS = {
    0: 1 + 2 / 2 + 4 / 4 + 30 / 8,
    1: 2 + 4 / 2 + 8 / 4 + 40 / 8,
    2: 4 + 8 / 2 + 40 / 4,
    3: 8 + 40 / 2,
    6: 16 + 32 / 2,
    7: 32,
}


def by_start(batch, values):
    return dict(zip((10 * batch.observations[:, 0]).round().tolist(), values.tolist(), strict=True))


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [("transitions", (3, 0.5)), ("sarsa", (3, 0.5)), ("with_returns", (0.5, 3))],
)
def test_the_one_step_formula_gives_the_n_step_target(kind, arguments):
    batch = getattr(sampler_of(LOG)[0], kind)(200, *arguments)
    targets = batch.rewards + 0.5 * (1 - batch.terminals) * 100 * batch.next_observations[:, 0]
    assert by_start(batch, targets) == pytest.approx(TARGETS)


def test_the_next_action_is_the_one_after_the_backup():
    data, units = sampler_of(LOG)
    batch = data.sarsa(200, 2, 0.5)
    following = units.raw_actions(batch.next_actions)[:, 0] * batch.continues
    assert by_start(batch, following) == pytest.approx({0: 0.2, 1: 0.3, 2: 0, 3: 0, 6: 0, 7: 0})


@pytest.mark.parametrize("name", STEPPED)
def test_a_method_sums_so_many_rewards_at_its_own_discount(name):
    log = random_rows(discrete=discrete_only(name)) | {"rewards": torch.ones(60).numpy()}
    policy, data = build(name, log, n_steps=3, discount=0.5, width=4)
    batch = draw_batch(policy.agent, data, policy.agent.phase(0))
    assert set(batch.rewards.tolist()) == {
        1,
        1.5,
        1.75,
    }
