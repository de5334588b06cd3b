"""D4RL's families, on small files in their layout, and their environments."""

import gymnasium as gym
import numpy as np
import pytest
from support import FAST, random_rows, rows, save_hdf5

import offbench
from offbench.catalog import listing
from offbench.catalog.readers import d4rl
from offbench.data.statistics import summary
from offbench.envs.build import import_robotics, make_env
from offbench.evaluation.rescore import rescore
from offbench.reporting.grouping import make_boards

SIZES = {
    "hopper-random-v2": (11, 3),
    "halfcheetah-random-v2": (17, 6),
    "walker2d-random-v2": (17, 6),
    "ant-random-v2": (111, 8),
    "maze2d-umaze-v1": (4, 2),
    "maze2d-large-dense-v1": (4, 2),
    "pen-cloned-v1": (45, 24),
    "door-human-v1": (39, 28),
    "hammer-human-v1": (46, 26),
    "relocate-human-v1": (39, 30),
    "antmaze-umaze-v2": (29, 8),
    "kitchen-mixed-v0": (60, 9),
}


def place(name, arrays):
    """In D4RL's own cache, with the groups that real files have beside their arrays."""
    extras = {"infos": {"qpos": np.zeros((1, 2))}, "metadata": {"algorithm": "SAC"}}
    save_hdf5(d4rl.local_path(name), arrays | extras)
    return offbench.load_dataset(name)


def environment_of(name):
    return place(name, random_rows(20, *SIZES[name])).origin.environment


def test_the_cache_uses_d4rls_own_file_names(tmp_path):
    assert (
        d4rl.local_path("hopper-medium-v2") == tmp_path / "d4rl_dataset_dir/hopper_medium-v2.hdf5"
    )
    assert len({d4rl.local_path(name) for name in listing.d4rl()}) == 51


@pytest.mark.parametrize("name", SIZES)
def test_each_family_is_scored_with_d4rls_references(name):
    environment_of(name)
    record = offbench.train("bc", name, steps=1, episodes=1, progress_checks=0).record
    low, high = listing.d4rl()[name].random, listing.d4rl()[name].expert
    assert record.evaluation.score == pytest.approx(
        100 * (record.evaluation.returns[0] - low) / (high - low)
    )
    # These files are not the published ones, which shows wherever a checksum is known.
    expected = "none" if listing.d4rl()[name].sha256 else "approximate"
    assert record.environment.comparability.level == expected


def test_a_run_on_todays_physics_is_still_scored_there_in_a_column_of_its_own():
    name, keywords = "hopper-random-v2", {"steps": 1, **FAST}
    references = environment_of(name).references
    old = offbench.train(
        "bc", name, out="old", env="Hopper-v5", reference_returns=references, **keywords
    )
    new = offbench.train("bc", name, out="new", **keywords)
    assert rescore(offbench.load_policy(old)) == old.record.evaluation != new.record.evaluation
    (board,) = make_boards([old.record, new.record])
    assert [column.name for column in board.columns] == [f"{name} #1", f"{name} #2"]


def test_the_kitchens_file_gets_no_score_since_it_pays_on_every_step():
    arrays = rows(np.zeros((280, 60)), np.full(280, 2.0), timeouts=np.arange(280) == 279)
    dataset = place("kitchen-mixed-v0", arrays | {"actions": np.zeros((280, 9))})
    assert summary(dataset)["score"] is None


def test_antmazes_success_flags_are_not_boundaries():
    success = [0, 0, 1, 1, 0]
    place("antmaze-umaze-v2", rows(range(5), success, terminals=success, timeouts=[0, 0, 0, 0, 1]))
    for source in ("antmaze-umaze-v2", d4rl.local_path("antmaze-umaze-v2")):
        dataset = offbench.load_dataset(source)
        assert (dataset.episodes, dataset.returns.tolist()) == (1, [2])
        assert dataset.terminals.tolist() == success


def test_the_dict_of_an_antmaze_keeps_its_episodes_and_says_why():
    success = [0, 0, 1, 1, 0]
    source = rows(np.zeros((5, 29)), success, terminals=success, timeouts=[0, 0, 0, 0, 1])
    dataset = offbench.load_dataset(source | {"infos/goal": np.zeros((5, 2)), "metadata/name": "x"})
    assert dataset.episodes == 1 and "success" in dataset.origin.notes[0]


def test_maze2d_bootstraps_across_its_collection_goals():
    dataset = place("maze2d-umaze-v1", rows(range(5), terminals=[0] * 5, timeouts=[0, 1, 0, 0, 0]))
    assert dataset.final_observations[0].tolist() == [2]
    assert dataset.transition_counts.tolist() == [2, 2]


def test_without_timeouts_episodes_are_cut_at_exactly_the_time_limit():
    dataset = place("pen-cloned-v1", rows(range(350), terminals=np.arange(350) == 129))
    assert dataset.lengths.tolist() == [100, 30, 100, 100, 20]


def test_walker2d_has_the_old_friction():
    with make_env(environment_of("walker2d-random-v2")) as env:
        assert env.unwrapped.model.geom("foot_geom").friction[0] == pytest.approx(0.9)


def test_maze2d_has_d4rls_axes_walls_and_reward():
    with make_env(environment_of("maze2d-umaze-v1").replace(max_episode_steps=2000)) as env:
        starts = np.array([env.reset(seed=seed)[0][:2] for seed in range(60)])
        open_cells = {(1, 1), (1, 2), (1, 3), (2, 3), (3, 3), (3, 2), (3, 1)}
        assert set(map(tuple, starts.round())) == open_cells
        assert abs(starts - starts.round()).max() <= 0.1
        # Round the U. A wall's face is 0.3 or 0.7 from a cell, and the ball's radius is 0.1.
        for action, resting in [
            ((0, 1), (None, 3.2)),
            ((-1, 0), (0.4, 3.2)),
            ((0, -1), (0.4, 0.4)),
        ]:
            first = env.step(np.array(action))[0]
            for _ in range(400):
                observation, reward, terminated, _, _ = env.step(np.array(action))
                assert reward == (np.hypot(*(observation[:2] - 1)) <= 0.5) and not terminated
            axis = int(action[1] != 0)
            assert observation[axis] == pytest.approx(resting[axis], abs=0.02), first
        rewards = [env.step(np.array([0.3, 0.3]))[1] for _ in range(30)]
        assert rewards[0] == 0 and rewards[-1] == 1


@pytest.mark.parametrize(("task", "reach"), [("door", slice(35, 38)), ("relocate", slice(30, 33))])
def test_adroit_subtracts_the_distance_that_the_modern_environment_adds(task, reach):
    import_robotics()
    ours, modern = (
        make_env(environment_of(f"{task}-human-v1").replace(id="offbench/Adroit-v0")),
        gym.make(f"AdroitHand{task.title()}-v1"),
    )
    for env in (ours, modern):
        env.reset(seed=0)
    action = np.zeros(ours.action_space.shape)
    observation, added, *_ = modern.step(action)
    distance = np.linalg.norm(observation[reach])
    assert ours.step(action)[1] == pytest.approx(added - 0.2 * distance)
    if task == "relocate":  # with the ball on the table, that is the whole reward
        assert added == pytest.approx(0.1 * distance)


def test_a_dropped_pen_ends_its_episode():
    environment_of("pen-cloned-v1")
    record = offbench.train("bc", "pen-cloned-v1", steps=1, **FAST).record
    assert record.environment.max_episode_steps == 100
    with make_env(record.environment) as env:
        env.reset(seed=0)
        assert not env.step(np.zeros(24))[2]
        env.unwrapped.data.qpos[-6] += 1  # the pen's slide along the vertical
        assert env.step(np.zeros(24))[2]
