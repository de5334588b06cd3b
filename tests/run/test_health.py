"""What every run says of its own final weights."""

import pytest
import torch
from support import random_rows

import offbench
from offbench.reporting.grouping import make_boards
from offbench.reporting.table import WARNED, results_table


def agent_with(q, slope):
    class Fixed(offbench.Agent):
        def __init__(self, config, info):
            super().__init__(config, info)
            self.register_buffer("q", torch.tensor(float(q)))

        def update(self, batch, phase):
            return {}

        def act(self, step, memory):
            return (slope * step.observations[:, :2]).tanh()

        def q_value(self, observations, actions):
            return self.q.expand(len(actions))

    return Fixed


@pytest.mark.parametrize(
    ("q", "slope", "said"),
    [
        (16, 1, None),
        (17, 1, "mean Q is 17, and its rewards allow only 0 to 13"),
        (-4, 1, "mean Q is -4"),
        (0, 0, "one action at all 512"),
    ],
)
def test_runaway_values_and_a_constant_policy_go_into_the_record_and_the_table(q, slope, said):
    """With no discount, episodes of at most 13 steps that pay 1 are worth 0 to 13, ± a quarter."""
    log = random_rows()
    record = offbench.train(
        agent_with(q, slope), log | {"rewards": log["rewards"] * 0 + 1}, steps=1
    ).record
    assert [said in warning for warning in record.warnings] == [True] * bool(said)
    table = results_table(make_boards([record])[0])
    assert ("1 warned of" in table.rows[0][1]) == (WARNED in table.notes) == bool(said)


def test_a_log_with_one_action_excuses_a_constant_policy():
    log = random_rows()
    log["actions"] = log["actions"] * 0 + 0.5
    assert offbench.train(agent_with(0, 0), log, steps=1).record.warnings == ()


def test_an_export_repeats_the_warning(offbench_cli):
    run = offbench.train("td3_bc", random_rows(), steps=1, out="run")
    record = run.record.replace(warnings=("The values are running away.",))
    (run.folder / "result.json").write_text(record.to_json())
    assert "warning: The values are" in offbench_cli("export", "run", "--out", "policy.onnx").err
