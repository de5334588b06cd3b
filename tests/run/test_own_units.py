"""On a user's log, a policy is as good whatever the units."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from small_tasks import exported
from support import build, random_rows, rows

import offbench
from offbench.run.resolving import make_spec

scales = st.sampled_from([1e-8, 1e-3, 1.0, 1e5])
offsets = st.sampled_from([0.0, -40.0, 1e7])  # in the column's own spread


def aiming(seen=(1, 0), acted=(1, 0), paid=(1, 0)):
    """The best action is 0.8 of the observation, and the logged ones are random."""
    x, a = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 1))
    values = {"observations": x, "actions": a, "rewards": -((a - 0.8 * x)[:, 0] ** 2)}
    units = zip(values.items(), (seen, acted, paid), strict=True)
    log = {name: scale * (column + offset) for (name, column), (scale, offset) in units}
    return log | {"timeouts": np.arange(2000) % 10 == 9}


@settings(max_examples=5)
@given(st.tuples(scales, offsets), st.tuples(scales, offsets), st.tuples(scales, offsets), scales)
@example((1e-8, 0), (1, 0), (1, 1e7), 1e5)
@example((1, 1e7), (1e5, -40), (1e-8, 0), 1.0)
def test_units_offsets_and_loose_bounds_change_nothing(seen, acted, paid, slack):
    low, high = (acted[0] * (acted[1] + side * max(slack, 1)) for side in (-1, 1))
    flags = {"action_low": low, "action_high": high, "discount": 0.5, "width": 32, "beta": 10}
    run = offbench.train("iql", aiming(seen, acted, paid), steps=500, **flags)
    policy, places = offbench.load_policy(run), np.linspace(-0.9, 0.9, 7)
    actions = [policy.act([seen[0] * (x + seen[1])])[0] / acted[0] - acted[1] for x in places]
    assert np.abs(actions - 0.8 * places).mean() < 0.15  # cloning errs by 0.41


def test_rewards_are_not_shifted_where_that_would_change_when_to_stop():
    def offset(**ends):
        log = rows(range(40), 1000 + np.arange(40.0) % 3, **ends)
        return make_spec("iql", log, {"steps": 1}).task.info.reward_offset

    assert offset(timeouts=np.arange(40) % 10 == 9) == pytest.approx(1000.975)
    assert offset(terminals=np.isin(np.arange(40), [3, 20, 39])) == 0


def test_an_episode_that_was_cut_off_is_not_the_best():
    log = rows(range(23), [-1] * 10 + [-2] * 10 + [-2.5] * 3, timeouts=np.arange(23) % 10 == 9)
    dataset = offbench.load_dataset(log)
    assert dataset.returns.argmax() == 2 and dataset.ranked_returns.argsort().tolist() == [1, 2, 0]


def test_a_far_offset_survives_an_import_and_an_export(offbench_cli):
    np.savez("log.npz", **(log := aiming(seen=(1, 1e9))))
    offbench_cli("data", "import", "log.npz", "--out", "kept")
    np.testing.assert_array_equal(offbench.load_dataset("kept").observations, log["observations"])
    policy = build("bc", "kept")[0]
    seen = np.array([[1e9 + 0.5]])
    assert policy.act(seen[0]) != policy.act(seen[0] - 1)
    np.testing.assert_allclose(exported(policy, {"observation": seen}), policy.act(seen[0]), 1e-4)


def test_a_very_long_episode_does_not_grow_the_model():
    log = {k: v for k, v in random_rows(50_000).items() if k not in ("terminals", "timeouts")}
    assert build("dt", log)[0].agent.model.embed_time.num_embeddings == 4097
