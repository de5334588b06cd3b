"""Logs that lack a part, the tools that supply it, weighted sampling and held-out episodes."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import FAST, PENDULUM, build, interrupted, random_rows, rows, same_weights, weights

import offbench
from offbench import OffbenchError
from offbench.run.resolving import make_spec
from offbench.transforms import inverse, transport


def drift(episodes=20, steps=20):
    """The observation moves by the action."""
    actions = np.random.default_rng(0).uniform(-1, 1, (episodes, steps)).astype(np.float32)
    places = np.cumsum(np.pad(actions, ((0, 0), (1, 0))), axis=1)
    return [
        {"observations": p[:, None], "actions": a[:, None], "rewards": a}
        for p, a in zip(places, actions, strict=True)
    ]


def without(episode, key):
    return {name: value for name, value in episode.items() if name != key}


def as_table(episodes):
    frames = [
        pd.DataFrame({"obs_0": e["observations"][:, 0]}).assign(
            episode=index,
            action=pd.Series(e.get("actions", np.zeros((0, 1)))[:, 0]),
            reward=pd.Series(e["rewards"]),
        )
        for index, e in enumerate(episodes)
    ]
    return pd.concat(frames, ignore_index=True)


def test_episodes_without_actions_load_alike_from_a_list_a_table_and_an_import(offbench_cli):
    episodes = [without(e, "actions") if i % 2 == 0 else e for i, e in enumerate(drift(4, 3))]
    as_table(episodes).to_csv("log.csv", index=False)
    assert "2 episodes with no actions, of 4" in "".join(
        offbench_cli("data", "import", "log.csv", "--out", "kept")
    )
    loaded = [offbench.load_dataset(source) for source in (episodes, "log.csv", "kept")]
    assert len({dataset.content_hash for dataset in loaded}) == 1
    assert loaded[0].without_actions.tolist() == [True, False, True, False]
    with pytest.raises(
        OffbenchError, match="2 episodes with no actions, which iql needs.*--infer-actions"
    ):
        offbench.train("iql", "kept", steps=1)
    real = np.concatenate([episodes[1]["actions"], episodes[3]["actions"]])
    assert make_spec("bc", "kept", {"steps": 1}).task.dataset.actions.tolist() == real.tolist()


def test_only_whole_episodes_may_lack_actions():
    source = random_rows()
    source["actions"][:7] = np.nan
    assert offbench.load_dataset(source).without_actions.tolist() == [True] + [False] * 5
    source["actions"][7] = np.nan
    with pytest.raises(OffbenchError, match="nan at row 7"):
        offbench.load_dataset(source)


def test_a_log_without_rewards_is_cloned_and_everything_else_says_so(offbench_cli):
    as_table(drift(4, 3)).drop(columns="reward").to_csv("log.csv", index=False)
    offbench_cli("data", "import", "log.csv", "--out", "kept")
    assert '"mean_return": null' in offbench_cli("data", "info", "kept", "--json").out
    assert "no rewards" in offbench_cli("data", "report", "kept").out
    offbench_cli("train", "bc", "--dataset", "kept", "--steps", 2, "--out", "run")
    for words in (["train", "iql"], ["train", "dt"], ["train", "bc_top10"], ["estimate", "run"]):
        assert "has no rewards" in offbench_cli(*words, "--dataset", "kept", status=2).err


def test_probabilities_survive_an_import_and_impossible_ones_are_refused(offbench_cli):
    Path("log.csv").write_text(
        "episode,obs,action,reward,p\n0,1,on,0,0.25\n0,2,off,1,0.5\n1,3,on,0,1\n"
    )
    offbench_cli("data", "import", "log.csv", "--probability", "p", "--out", "kept")
    assert offbench.load_dataset("kept").action_probabilities.tolist() == [0.25, 0.5, 1]
    with pytest.raises(OffbenchError, match="probability is 2.0 at row 1"):
        offbench.load_dataset("log.csv", probability="obs", observations="p")


@pytest.mark.parametrize("discrete", [False, True])
def test_missing_actions_are_inferred_and_real_ones_kept(discrete, monkeypatch):
    monkeypatch.setattr(inverse, "UPDATES", 400)
    full = [e | {"actions": (e["actions"] > 0).astype(int)} if discrete else e for e in drift()]
    partial = [e if index < 10 else without(e, "actions") for index, e in enumerate(full)]
    spec = make_spec("iql", partial, {"infer_actions": True, "steps": 1})
    error = abs(spec.task.dataset.actions - offbench.load_dataset(full).actions)
    assert error[:200].max() == 0 and error[200:].mean() < 0.06
    assert spec.cost.setup_flops > 10**9 and spec.task.tools.infer_actions


def test_the_transport_plan_is_near_the_best_matching():
    cost = np.random.default_rng(0).uniform(0, 0.5, (5, 5))
    best = min(itertools.permutations(range(5)), key=lambda order: cost[range(5), order].sum())
    assert transport.step_costs(cost) == pytest.approx(cost[range(5), best], abs=0.03)
    assert transport.step_costs(np.full((3, 7), 2.0)) == pytest.approx([2] * 3)


def test_rewards_come_from_the_nearest_demonstration():
    def episode(direction, steps):
        return {"observations": np.tile(direction, (steps, 1)), "actions": np.linspace(0, 1, steps)}

    log = [episode([3.0, 0], 2), episode([0, 1.0], 3), episode([-1.0, -1], 1)]
    run = offbench.train(
        "iql", log, demonstrations=[episode([1.0, 0], 4), episode([0, -2.0], 5)], steps=1
    )
    assert run.record.data_tools.demonstrations.id == "episodes"
    rewards = make_spec(
        "iql", log, {"demonstrations": [episode([1.0, 0], 4), episode([0, -2.0], 5)]}
    )
    cosines = np.array([1, 1, 0, 0, 0, 0.5**0.5])
    assert rewards.task.dataset.rewards == pytest.approx(5 * np.exp(-5 * (1 - cosines) / 2))


@pytest.mark.parametrize(("kind", "merit"), [("return", [0, 0.25, 1]), ("advantage", [1, 0, 1])])
def test_episodes_are_drawn_by_their_merit_and_length(kind, merit):
    # They start at 0, 1 and 2, with returns of 0, 1 and 4.
    source = rows([0, 5, 1, 2, 6, 7], [0, 0, 1, 4, 0, 0], terminals=[0, 1, 1, 0, 0, 1])
    settings = {
        "episode_weights": kind,
        "weight_temperature": 0.5,
        "standardize_observations": False,
    }
    _, data = build("bc", source, **settings)
    expected = np.exp(2 * np.array(merit))[[0, 1, 2, 0, 2, 2]]
    for batch in (data.pairs(40_000), data.transitions(40_000), data.windows(40_000, 1)):
        shares = np.bincount(batch.observations.flatten().long())[[0, 1, 2, 5, 6, 7]] / 40_000
        assert shares == pytest.approx(expected / expected.sum(), abs=0.01)


def test_equal_returns_are_drawn_uniformly():
    spec = make_spec("bc", rows([0, 1], [3, 3], terminals=[1, 1]), {"episode_weights": "advantage"})
    assert spec.task.dataset.episode_weights.tolist() == [1, 1]


def test_held_out_episodes_are_never_trained_on_and_validating_changes_nothing(monkeypatch):
    source = random_rows(200)
    keywords = {"holdout": 0.3, "steps": 20, "batch_size": 16}
    task = make_spec("td3_bc", source, keywords).task
    assert (task.dataset.episodes, task.held_out.episodes) == (14, 6)
    assert not set(task.dataset.observations[:, 0]) & set(task.held_out.observations[:, 0])
    run = offbench.train("td3_bc", source, out="held", **keywords)
    assert same_weights(
        weights(run), weights(offbench.train("td3_bc", task.dataset, steps=20, batch_size=16))
    )
    with (run.folder / "metrics.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert all(last[f"validation_{name}"] for name in ("critic_loss", "actor_loss", "mean_q"))
    interrupted(monkeypatch, 7, "td3_bc", source, out="parts", **keywords)
    assert same_weights(
        weights(run), weights(offbench.train("td3_bc", source, out="parts", **keywords))
    )
    with pytest.raises(OffbenchError, match="holdout is 0.3 there and 0.0 here"):
        offbench.train("td3_bc", source, out="held", steps=20, batch_size=16)


def test_over_fitting_and_runaway_values_are_warned_of_and_a_sound_run_is_not():
    noise = offbench.train("bc", random_rows(200), holdout=0.3, steps=1000, learning_rate=0.01)
    assert ["over-fitting" in warning for warning in noise.record.warnings] == [True]
    wild = {"critic_learning_rate": 0.3, "target_rate": 1, "discount": 0.5, "steps": 2}
    warnings = offbench.train("td3_bc", random_rows(200), holdout=0.3, **wild).record.warnings
    assert any("running away" in warning for warning in warnings)
    assert offbench.train("iql", PENDULUM, holdout=0.2, steps=200, **FAST).record.warnings == ()


def test_a_run_with_tools_is_reproduced_with_them(offbench_cli):
    run = offbench.train("bc", PENDULUM, steps=9, holdout=0.1, episode_weights="return", **FAST)
    assert "--holdout 0.1 --episode-weights return" in run.record.command
    assert "Exact" in offbench_cli("reproduce", run.folder).out
