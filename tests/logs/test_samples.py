"""Real files that other people wrote. OFFBENCH_SAMPLES names their folder."""

import json

import pytest
from support import FAST

import offbench
from offbench.data.diagnostics import suspected_resets

DOOR = "D4RL/door/human-v2"
FILES = [
    (DOOR, 25, 6729, 802.81, "continuous", None),
    ("pendulum_random_v1.1.0.h5", 500, 99_500, -1223.62, "continuous", "Pendulum-v1"),
    ("cartpole_random_v1.1.0.h5", 4512, 99_999, 22.16, "discrete", "CartPole-v1"),
    ("acrobot_dataset.csv", 30, 9804, -326.23, "discrete", "Acrobot-v1"),
    ("expert_data_Hopper-v4.pkl", 2, 2000, 3717.51, "continuous", "Hopper-v4"),
    ("expert_pendulum.npz", 100, 20_000, -149.87, "continuous", "Pendulum-v1"),
]


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "mean", "kind", "env"), FILES, ids=[f[0] for f in FILES]
)
def test_it_gives_its_known_values_and_trains(
    name, episodes, steps, mean, kind, env, samples, offbench_cli, monkeypatch
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(samples / "minari"))
    source = name if name == DOOR else samples / name
    facts = json.loads(offbench_cli("data", "info", source, "--json").out)
    assert (facts["episodes"], facts["steps"], facts["action_type"]) == (episodes, steps, kind)
    assert facts["mean_return"] == pytest.approx(mean, abs=0.005)
    evaluation = offbench.train("iql", source, env=env, steps=10, **FAST).record.evaluation
    assert len(evaluation.returns) == 2 and (evaluation.score is not None) == (name == DOOR)


def test_a_time_limit_stored_as_a_terminal_is_not_learned_as_one(samples):
    from offbench.run.task import make_task

    task = make_task(offbench.load_dataset(samples / "expert_data_Hopper-v4.pkl"), "Hopper-v4")
    assert not task.dataset.terminals.any() and task.info.action_space.low == (-1, -1, -1)


def test_cloning_an_expert_gives_an_expert(samples):
    run = offbench.train(
        "bc", samples / "expert_pendulum.npz", env="Pendulum-v1", steps=1500, seed=100
    )
    assert run.record.evaluation.mean_return > -400


def test_a_spinning_acrobot_is_not_taken_for_a_reset(samples):
    assert len(suspected_resets(offbench.load_dataset(samples / "acrobot_dataset.csv"))) == 0
