"""The built-in datasets, and collecting more like them."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from support import CARTPOLE, FAST, PENDULUM

import offbench
from offbench import OffbenchError
from offbench.catalog import listing
from offbench.catalog.behaviour import PpoActor, load_checkpoints
from offbench.catalog.collect import collect, play_episode
from offbench.envs.build import make_env
from offbench.envs.maze import CELL_OFFSET
from offbench.support import resources

MAZES = [name for name in listing.built_in() if "pointmaze" in name]


@pytest.mark.parametrize("name", listing.built_in())
def test_the_catalog_describes_the_file(name):
    entry, dataset = listing.built_in()[name], offbench.load_dataset(name)
    assert (dataset.episodes, dataset.steps) == (entry.episodes, entry.steps)
    assert dataset.returns.mean() == pytest.approx(entry.mean_return, abs=0.01)
    assert dataset.has_final.all()
    assert name in (PENDULUM, CARTPOLE) or dataset.steps >= 50_000
    assert entry.environment.references.score(entry.mean_return) < 60


@pytest.mark.parametrize("name", listing.built_in())
def test_the_committed_behaviour_policies_made_the_data(name):
    """Only the opening is compared, since physics magnifies a last-digit difference."""
    frozen, fresh = offbench.load_dataset(name), collect(name, steps=1, seed=0)
    np.testing.assert_allclose(fresh.observations[:8], frozen.observations[:8], atol=1e-4)
    np.testing.assert_allclose(fresh.actions[:8], frozen.actions[:8], atol=1e-4)
    np.testing.assert_allclose(fresh.rewards[:8], frozen.rewards[:8], atol=1e-4)


def test_the_experts_reference_return_is_the_committed_experts():
    entry = listing.built_in()[PENDULUM]
    weights = load_checkpoints(resources.DATASETS / entry.behaviour.policies)[
        entry.behaviour.expert
    ]
    env = gym.make(entry.environment.id)
    expert = PpoActor(weights, env.action_space, None)
    returns = [play_episode(env, expert, seed).rewards.sum() for seed in range(100)]
    assert np.mean(returns) == pytest.approx(entry.environment.references.expert, rel=0.02)


@pytest.mark.parametrize("name", MAZES)
def test_no_logged_trip_leads_from_an_evaluation_start_to_the_goal(name):
    dataset = offbench.load_dataset(name)
    with make_env(dataset.origin.environment) as env:
        starts = set(env.unwrapped.starts)
    rewarded = np.flatnonzero(dataset.returns > 0)
    assert len(rewarded) > 20 and set(np.unique(dataset.rewards)) == {0, 1}
    for episode in rewarded:
        positions = dataset.observations[dataset.starts[episode] : dataset.ends[episode], :2]
        assert not starts & set(map(tuple, np.rint(positions - CELL_OFFSET)))


def test_the_whole_set_stays_under_30_mb_beside_8_mib_of_snapshots():
    whole, snapshots = (
        sum(path.stat().st_size for path in resources.DATASETS.rglob(pattern))
        for pattern in ("*", "*-replay.safetensors")
    )
    assert whole - snapshots < 30e6 and snapshots < 8 * 2**20


def test_altered_data_is_refused(monkeypatch):
    monkeypatch.setitem(
        listing.built_in(), PENDULUM, listing.built_in()[PENDULUM].replace(hash="x")
    )
    with pytest.raises(OffbenchError, match="does not match the catalog"):
        offbench.load_dataset(PENDULUM)


def test_collecting_with_behaviour_policies_is_seeded_and_minari_opens_it(offbench_cli):
    for name, seed in [("a-v0", 5), ("b-v0", 5), ("c-v0", 6)]:
        offbench_cli("data", "collect", PENDULUM, "--steps", 300, "--seed", seed, "--id", name)
    a, b, c = (offbench.load_dataset(name) for name in ("a-v0", "b-v0", "c-v0"))
    assert a.content_hash == b.content_hash != c.content_hash
    assert a.origin.environment.references == listing.built_in()[PENDULUM].environment.references
    assert minari.load_dataset("a-v0").total_steps == 400


@pytest.mark.parametrize("source", [CARTPOLE, MAZES[0]])
def test_collecting_with_a_run_logs_that_policys_actions(source, offbench_cli):
    run = offbench.train("dt", source, steps=20, episodes=1, progress_checks=0)
    offbench_cli("data", "collect", run.folder, "--steps", 30, "--out", "new")
    dataset, policy = offbench.load_dataset("new"), offbench.load_policy(run)
    rewards = [0, *dataset.rewards]
    replayed = [policy.act(dataset.observations[t], rewards[t]) for t in range(8)]
    np.testing.assert_allclose(replayed, dataset.actions[:8], atol=1e-5)
    assert offbench.train("bc", "new", steps=1, **FAST).record.evaluation.score is not None
