"""OGBench: its ids, files and environments against its own package, and the remade recipes."""

import os
import sys
import threading
from fnmatch import filter as matching
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

import offbench
from offbench.catalog import listing
from offbench.catalog.readers import ogbench as reader
from offbench.catalog.remade import oracles, shards, store
from offbench.code.algorithm_files import find_algorithm
from offbench.envs.ogbench import OGBench
from offbench.protocol.suite import load_suite
from offbench.reporting.rules.benchmark import known_origin
from offbench.run.resolving import make_spec
from offbench.support.errors import OffbenchError

ogbench = pytest.importorskip("ogbench")
MAZE = "pointmaze-medium-navigate-v0"
slow = pytest.mark.slow


def write_file(name=MAZE, folder=None, **changes):
    """Episodes of three rows and of four. (20, 20) is the goal of the maze's first task."""
    places = np.array([[0, 0], [20, 20.5], [20, 20], [4, 4], [20, 19.1], [20, 18.9], [8, 8]], "f4")
    arrays = {
        "observations": places,
        "actions": np.linspace(-1, 1, 14, dtype="f4").reshape(7, 2),
        "terminals": np.isin(np.arange(7), [2, 6]),
        "qpos": places,
    }
    folder = Path(folder or os.environ[reader.FOLDER_VARIABLE])
    folder.mkdir(exist_ok=True)
    np.savez(folder / name, **{k: v for k, v in (arrays | changes).items() if v is not None})
    return folder / f"{name}.npz"


def test_each_id_has_the_environment_and_time_limit_that_the_package_gives_it(monkeypatch):
    monkeypatch.setattr(gym, "make", gym.spec)
    for name, entry in listing.ogbench().items():
        theirs = name.removeprefix("ogbench/").replace("-sparse", "")
        spec = ogbench.make_env_and_datasets(theirs, env_only=True)
        assert (spec.id, spec.max_episode_steps) == (entry.environment, entry.limit)
    assert len({entry.file for entry in listing.ogbench().values()}) == 85
    assert (reader.ADDRESS, reader.FOLDER) == (
        ogbench.utils.DATASET_URL,
        ogbench.utils.DEFAULT_DATASET_DIR,
    )


def test_a_file_is_fetched_once_and_read_as_the_package_reads_it(monkeypatch, offbench_cli):
    served = write_file(folder="served")
    handler = partial(SimpleHTTPRequestHandler, directory=str(served.parent))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv(reader.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}/")
        offbench_cli("data", "download", f"ogbench/{MAZE}")
        said = offbench_cli("data", "download", "ogbench/scene-play-singletask-v0", status=2).err
        server.shutdown()
    assert "404" in said and "Put scene-play-v0.npz in" in said
    assert reader.local_path(f"ogbench/{MAZE}").read_bytes() == served.read_bytes()

    data, theirs = offbench.load_dataset(f"ogbench/{MAZE}"), ogbench.load_dataset(served)
    assert np.array_equal(data.observations, theirs["observations"])
    assert np.array_equal(data.actions, theirs["actions"])
    assert np.array_equal(data.final_observations, theirs["next_observations"][data.ends - 1])
    assert data.ends.tolist() == [2, 5] and data.truncated.all() and data.has_final.all()
    assert not (data.terminals.any() or data.has_rewards)
    assert data.origin.environment == known_origin(f"ogbench/{MAZE}").environment


def test_a_single_task_stops_the_bootstrap_at_its_goal_and_the_episode_goes_on():
    write_file()
    data = offbench.load_dataset("ogbench/pointmaze-medium-navigate-singletask-task1-v0")
    assert data.rewards.tolist() == [-1, 0, -1, 0, -1] and data.ends.tolist() == [2, 5]
    assert data.terminals.tolist() == [False, True, False, True, False]
    assert data.has_rewards and data.origin.environment.tasks is None


@slow
def test_a_sparse_task_costs_one_however_many_buttons_are_wrong():
    with OGBench("puzzle-3x3-singletask-task1-v0", sparse=True) as env:
        env.reset(seed=0)
        assert env.step(np.zeros(5))[1] == -1
        goal = env.simulator.task_infos[0]["goal_button_states"]
    wrong = np.arange(9) < np.array([9, 0, 0, 2, 1, 0, 0])[:, None]
    write_file("puzzle-3x3-play-v0", button_states=goal ^ wrong)
    for variant, rewards in [("", [-9, 0, -2, -1, 0]), ("-sparse", [-1, 0, -1, -1, 0])]:
        data = offbench.load_dataset(f"ogbench/puzzle-3x3-play{variant}-singletask-task1-v0")
        assert data.rewards.tolist() == rewards


def test_images_stay_bytes_and_powderworlds_actions_are_discrete():
    frames = np.arange(7, dtype=np.uint8)[:, None, None, None] * np.ones((32, 32, 6), np.uint8)
    write_file("powderworld-easy-play-v0", observations=frames, actions=np.arange(7))
    data = offbench.load_dataset("ogbench/powderworld-easy-play-v0")
    (images,), (finals,) = data.images.values(), data.final_images.values()
    assert images.dtype == np.uint8 and images[:, 0, 0, 0].tolist() == [0, 1, 3, 4, 5]
    assert finals[:, 0, 0, 0].tolist() == [2, 6] and data.action_space.size == 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminals": None}, "lacks terminals"),
        ({"terminals": np.arange(7) == 2}, "last row ends no episode"),
        ({"actions": np.zeros((6, 2))}, "actions and terminals differ in length"),
    ],
)
def test_a_damaged_file_is_refused(changes, message):
    write_file(**changes)
    with pytest.raises(OffbenchError, match=f"{message}.*--force"):
        offbench.load_dataset(f"ogbench/{MAZE}")


def test_a_wrong_id_a_foreign_environment_and_a_missing_package_are_explained(monkeypatch):
    with pytest.raises(OffbenchError, match="Did you mean ogbench/cube-single-play-v0"):
        offbench.load_dataset("ogbench/cube-singel-play-v0")
    for name in ("CartPole-v1", "some_module:Thing-v0"):
        with pytest.raises(OffbenchError, match="OGBench has no environment"):
            OGBench(name)
    monkeypatch.setitem(sys.modules, "ogbench", None)
    with pytest.raises(OffbenchError, match=r"pip install 'offbench\[ogbench\]'"):
        offbench.load_dataset(f"remade/{MAZE}")


@pytest.mark.parametrize(
    "name",
    ["pointmaze-teleport-v0", "antmaze-medium-v0", pytest.param("cube-single-v0", marks=slow)],
)
def test_an_episode_depends_on_its_seed_alone(name):
    def episode(env, seed):
        observation, info = env.reset(seed=seed, options={"task_id": 2})
        action = np.full(env.action_space.shape, 0.5)
        return np.array([observation, info["goal"], *(env.step(action)[0] for _ in range(3))])

    np.random.seed(0)
    with OGBench(name) as used, OGBench(name) as fresh:
        other, first = episode(used, 1), episode(used, 0)
        assert np.random.rand() == np.random.RandomState(0).rand()
        assert np.array_equal(episode(fresh, 0), first)
    assert (first != other).any(1).all()


def test_mazes_leave_no_file_open():
    with OGBench("pointmaze-medium-v0") as env:
        assert not Path(env.simulator.fullpath).exists()
    before = psutil.Process().num_fds()
    OGBench("pointmaze-medium-v0").close()
    assert psutil.Process().num_fds() == before


def test_scoring_takes_the_five_tasks_in_turn_and_counts_successes(monkeypatch):
    def oracle(policy, episodes):
        """It gives up on the second task."""
        return [
            np.sign(aim - maze.get_xy()) * (episode.task != 2)
            for episode in episodes
            for maze in [episode.env.unwrapped.simulator]
            for near in [np.linalg.norm(episode.goal - maze.get_xy()) < 3]
            for aim in [
                episode.goal if near else maze.get_oracle_subgoal(maze.get_xy(), episode.goal)[0]
            ]
        ]

    write_file()
    monkeypatch.setattr("offbench.evaluation.runner.PolicyPlayer.choose", oracle)
    short = {"steps": 1, "episodes": 5, "env_kwargs": {"max_episode_steps": 260}}
    record = offbench.train("gcbc", f"ogbench/{MAZE}", progress_checks=0, **short).record
    assert record.evaluation.successes == (True, False, True, True, True) and record.result == 80


@pytest.mark.parametrize(
    ("algorithm", "name", "expected"),
    [
        (
            "gciql",
            "pointmaze-giant-stitch",
            {"alpha": 0.003, "discount": 0.995, "actor_anywhere": 0.5},
        ),
        ("crl", "antmaze-large-explore", {"alpha": 0.003, "discount": 0.99, "actor_anywhere": 1}),
        ("qrl", "scene-noisy", {"alpha": 0.03, "actor_anywhere": 0, "batch_size": 1024}),
        ("hiql", "cube-single-play", {"subgoal_steps": 10, "standardize_observations": False}),
    ],
)
def test_the_paper_preset_has_the_authors_settings(algorithm, name, expected):
    write_file(f"{name}-v0")
    spec = make_spec(algorithm, f"ogbench/{name}-v0", {"preset": "paper", "env": "none"})
    assert vars(spec.config).items() >= expected.items()


@pytest.mark.parametrize("name", load_suite("ogbench").algorithms)
def test_every_pattern_of_a_preset_matches_some_data(name):
    for preset in find_algorithm(name).agent_class.presets.values():
        patterns = preset.datasets | preset.images
        assert all(matching(listing.ogbench(), pattern) for pattern in patterns)


def test_a_corridors_straight_pieces_are_no_junctions():
    walls = np.array([[1, 1, 1, 1, 1], [1, 0, 0, 0, 1], [1, 1, 1, 0, 1], [1, 1, 1, 0, 1], [1] * 5])
    assert oracles.junctions(walls) == [(1, 1), (1, 3), (3, 3)]


@pytest.mark.parametrize(
    ("y", "z", "lost"),
    [(0, 0.02, False), (0.3, 0.07, True), (-0.4, 0.07, False), (-0.4, 0.02, True)],
)
def test_a_scene_episode_is_redone_if_the_cube_is_lost(y, z, lost):
    assert oracles.loses_the_cube(np.array([[0] * 17, [*[0] * 15, y, z]])) is lost


def collected(name, episodes, length):
    with gym.make("offbench/OGBench-v0", **store._collected_in(name).kwargs) as env:
        behaviour, rng = listing.remade()[name].recipe.behaviour, np.random.default_rng(0)
        return oracles.collect(env.unwrapped, behaviour, rng, episodes, length)


def test_a_stitch_episode_ends_four_cells_from_its_start():
    log = collected("remade/pointmaze-medium-stitch-v0", 3, 201)
    with OGBench("pointmaze-medium-v0") as env:
        for first, last in log["observations"].reshape(3, 201, 2)[:, [0, -1]]:
            walks = env.simulator.get_oracle_subgoal(first, first)[1]
            assert walks[env.simulator.xy_to_ij(last)] == 4
    moved = np.diff(log["observations"][:201], axis=0)  # as the action says, but at a wall
    assert np.median(abs(moved - 0.2 * log["actions"][:200])) < 1e-5
    assert np.array_equal(log["qpos"], log["observations"])


@slow
@pytest.mark.parametrize("task", ["cube-single", "scene", "puzzle-3x3"])
def test_the_arm_reaches_its_targets(task):
    log = collected(f"remade/{task}-play-v0", 1, 250)
    assert log["arrivals"].sum() >= 2 and abs(log["actions"]).max() <= 1
    assert ("button_states" in log) == (task != "cube-single")


def test_a_powderworld_stroke_paints_its_element_where_its_next_two_actions_say():
    log = collected("remade/powderworld-easy-play-v0", 1, 91)
    assert (log["observations"].shape, log["observations"].dtype) == ((91, 32, 32, 6), np.uint8)
    strokes, after = log["actions"][:90].reshape(-1, 3), log["observations"][3::3]
    colours = {
        (element, *world[4 * y + 2, 4 * x + 2, :3])
        for (element, x, y), world in zip(strokes, after, strict=True)
    }
    assert sorted(colour[0] for colour in colours) == [0, 1]


def test_a_remade_file_serves_its_single_tasks_and_a_faulty_draw_is_refused(monkeypatch):
    def shrink(arrivals):
        for name in names:
            entry = listing.remade()[name]
            expected = listing.Statistics(rows=1000, episodes=2, arrivals=arrivals)
            recipe = entry.recipe.replace(episodes=2, length=501, shards=2)
            tolerance = entry.tolerance.replace(arrivals=4)
            smaller = entry.replace(recipe=recipe, expected=expected, tolerance=tolerance)
            monkeypatch.setitem(listing.remade(), name, smaller)

    def here(job, label):
        for index in range(job.recipe.shards):
            shards.make_shard(job, index)

    names = f"remade/{MAZE}", "remade/pointmaze-medium-navigate-singletask-task3-v0"
    monkeypatch.setattr(store, "make_shards", here)
    shrink(arrivals=5)
    goals, single = map(offbench.load_dataset, names)
    assert np.array_equal(goals.observations, single.observations) and single.has_rewards
    assert listing.original_id(goals.origin.id) == f"ogbench/{MAZE}"
    store.make_ahead(names[0], force=True)
    assert offbench.load_dataset(names[0]).content_hash == goals.content_hash
    shrink(arrivals=20)
    with pytest.raises(OffbenchError, match="arrivals .* where 20.0 ± 4 is expected"):
        offbench.load_dataset(names[0])


def test_the_hubs_copy_is_tried_when_the_first_host_lacks_a_file(monkeypatch):
    served = Path("datasets", reader.HUB_COPY, "resolve/main", write_file().name)
    served.parent.mkdir(parents=True)
    reader.local_path(f"ogbench/{MAZE}").rename(served)
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.delenv(reader.MIRROR_VARIABLE, raising=False)
        monkeypatch.setattr(reader, "ADDRESS", f"http://127.0.0.1:{server.server_port}/gone")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        assert reader.download(f"ogbench/{MAZE}").read_bytes() == served.read_bytes()
        server.shutdown()
