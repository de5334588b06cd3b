"""Rewards from preferences between segments."""

from pathlib import Path

import numpy as np
import pytest
import torch
from formulas import assert_close, members
from hypothesis import given
from hypothesis import strategies as st
from support import random_rows, rows

import offbench
from offbench import OffbenchError
from offbench.logs.comparisons import read_comparisons
from offbench.nn import Ensemble
from offbench.run.resolving import make_spec
from offbench.transforms import preferences

HEADER = "episode_a,start_a,episode_b,start_b,length,better\n"
CLEAN = HEADER + "0,1,1,0,3,a\n2,0,0,5,2,b\n1,4,1,0,1,tie\n"


def read(text, encoding="utf-8"):
    Path("pairs.csv").write_bytes(text.encode(encoding))
    found = read_comparisons(Path("pairs.csv"), offbench.load_dataset(random_rows()))
    return [values.tolist() for values in vars(found).values()]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";"),
        CLEAN.upper().replace("_", " ").replace(",", ", "),
        CLEAN.replace("\n", ",a note\n").replace(",3,", ",3.0,") + "\n",
        CLEAN.replace("1", "\N{FULLWIDTH DIGIT ONE}"),
    ],
    ids=["clean", "excel", "typed", "more", "full-width"],
)
def test_a_file_names_segments_by_episode_and_step(text):
    """The episodes begin at rows 0, 7 and 20."""
    assert read(text) == [[[1, 7], [20, 5], [11, 7]], [3, 2, 1], [1, 0, 0.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "has no pairs"),
        (CLEAN.replace("length", "steps"), "needs one column length"),
        (HEADER + "6,0,0,0,1,a", "not an episode from 0 to 5"),
        (HEADER + "0,5,1,0,3,a", "outside its episode"),
        (HEADER + "0,0.5,1,0,3,a", "not a whole number"),
        (HEADER + '0,"[0, 2]",1,0,3,a', "not a whole number"),
        (HEADER + "0,,1,0,3,a", "start_a"),
        (HEADER + "0,0,1,0,0,a", "not from 1 to 13 steps"),
        (HEADER + "0,0,1,0,3,1", "not a, b or tie"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(OffbenchError, match=message):
        read(text)


@given(st.integers(0, 99))
def test_scripted_segments_stay_inside_an_episode_and_the_higher_sum_wins(seed):
    data = offbench.load_dataset(random_rows(seed=seed))
    episode_of = np.repeat(range(data.episodes), data.lengths)
    for pair, length, label in zip(
        *vars(preferences.scripted_comparisons(data, 20, seed)).values(), strict=True
    ):
        assert (episode_of[pair] == episode_of[pair + length - 1]).all()
        first, second = (data.rewards[row : row + length].sum() for row in pair)
        assert label == (0.5 if first == second else first > second)


def test_the_logit_is_the_difference_of_two_sums_of_unpadded_rewards():
    model, inputs = Ensemble(3, 2, 1, 4, 1), torch.randn(9, 2)
    r = np.tanh(members(model, inputs.numpy()))[..., 0]
    found = preferences.margins(model, inputs, torch.tensor([[0, 4], [8, 2]]), torch.tensor([3, 1]))
    assert_close(found, np.column_stack([r[:, :3].sum(1) - r[:, 4:7].sum(1), r[:, 8] - r[:, 2]]))


def test_one_members_scale_and_offset_do_not_matter():
    outputs = torch.tensor([[1.0, 3.0], [50.0, 70.0], [0.2, 0.1]])
    assert preferences.combined(outputs).tolist() == pytest.approx([-1 / 3, 1 / 3])


def test_any_method_learns_from_a_file_of_preferences_on_a_log_without_rewards():
    rng = np.random.default_rng(0)
    log = rows(rng.uniform(-1, 1, 400), terminals=np.arange(400) % 4 == 3)
    del log["rewards"]
    sums = log["actions"].reshape(100, 4).sum(1)
    pairs = rng.integers(100, size=(300, 2))
    lines = [f"{a},0,{b},0,4,{'a' if sums[a] > sums[b] else 'b'}\n" for a, b in pairs]
    Path("pairs.csv").write_text(HEADER + "".join(lines))
    learned = make_spec("dt", log, {"preferences": "pairs.csv", "steps": 1}).task.dataset
    assert np.corrcoef(learned.rewards, log["actions"][:, 0])[0, 1] > 0.95
    policy = offbench.load_policy(offbench.train("dt", log, preferences="pairs.csv", steps=5))
    played = []
    for reward in (0.0, 100.0):  # the environment's, which are not in the learned units
        policy.reset()
        played.append([policy.act(log["observations"][0], reward) for _ in range(3)])
    np.testing.assert_array_equal(*played)

    record = offbench.train("iql", log, preferences="pairs.csv", steps=1, out="run").record
    assert record.data_tools.preferences.hash and "--preferences pairs.csv" in record.command
    Path("pairs.csv").write_text(HEADER + "".join(lines[1:]))
    with pytest.raises(OffbenchError, match="preferences|data tools"):
        offbench.train("iql", log, preferences="pairs.csv", steps=1, out="run")


def test_scripted_preferences_are_called_that_in_the_record():
    record = offbench.train("dtr", random_rows(), preferences="scripted:50", steps=1).record
    assert record.data_tools.preferences.source == "scripted:50"


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ({"preferences": "scripted"}, "no file scripted.*scripted:N"),
        ({"preferences": "scripted:9"}, "Every pair of segments is a tie"),
        ({"preferences": "scripted:9", "demonstrations": random_rows()}, "only one of"),
    ],
)
def test_what_gives_no_rewards_is_refused(tools, message):
    with pytest.raises(OffbenchError, match=message):
        offbench.train("iql", random_rows() | {"rewards": np.ones(60)}, steps=1, **tools)
