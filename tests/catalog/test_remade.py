"""The remade datasets, at small sizes."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import wait_for

import offbench
from offbench import OffbenchError
from offbench.catalog import listing
from offbench.catalog.readers.d4rl import environment_of
from offbench.catalog.remade import antmaze, maze, policies, shards, store, workers
from offbench.catalog.remade.play import play
from offbench.data.statistics import summary
from offbench.envs.build import make_env
from offbench.envs.maze import Maze2D, walls_of
from offbench.protocol.suite import load_suite, suite_names

HOPPER, MAZE, PEN = "remade/hopper-random-v2", "remade/maze2d-umaze-v1", "remade/pen-expert-v1"
ANYTHING = listing.Statistics(rows=10**9, episodes=10**9, mean_return=1e9, spread=1e9, gap=1e9)


@pytest.fixture
def shrink(monkeypatch):
    def change(name, tolerance=ANYTHING, **recipe):
        entry = listing.remade()[name]
        smaller = entry.replace(recipe=entry.recipe.replace(**recipe), tolerance=tolerance)
        monkeypatch.setitem(listing.remade(), name, smaller)
        return store.job_for(name)

    return change


def made_here(job):
    """In this process, which spares starting a worker."""
    for index in range(job.recipe.shards):
        shards.make_shard(job, index)


def test_the_result_is_the_same_on_any_number_of_cores(shrink, monkeypatch, offbench_cli):
    made_here(shrink(HOPPER, rows=400, shards=4))
    alone = offbench.load_dataset(HOPPER)
    first = store.local_path(HOPPER).stat().st_ino
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    printed = offbench_cli("data", "download", HOPPER, "--force")
    assert store.local_path(HOPPER).stat().st_ino != first
    assert "has rows 400" in printed.err and "episodes 45,240" in printed.err
    assert offbench.load_dataset(HOPPER).content_hash == alone.content_hash

    assert alone.steps == 400 and alone.has_final.all() and alone.terminated[:-1].all()
    assert len(np.unique(alone.observations[alone.starts], axis=0)) == alone.episodes
    assert alone.actions.std() == pytest.approx(1 / math.sqrt(3), abs=0.03)
    origin = alone.origin
    assert (origin.id, origin.domain, origin.task) == (HOPPER, "locomotion", "hopper")
    assert origin.environment == environment_of("hopper-random-v2")


SCRIPT = """
import logging, sys
sys.path.insert(0, "poisoned")
import offbench
from offbench.catalog import listing
logging.basicConfig(level="INFO")
entry = listing.remade()[{name!r}]
listing.remade()[{name!r}] = entry.parse({entry!r}, "the test")
print(offbench.load_dataset({name!r}).content_hash)
"""


def test_unguarded_scripts_resume_after_a_kill_and_make_it_once_without_torch(shrink):
    job = shrink(MAZE, rows=40_000, shards=8)
    Path("poisoned").mkdir()
    for module in ("torch", "minari", "pandas"):
        Path(f"poisoned/{module}.py").write_text("raise SystemExit('imported')")
    entry = listing.remade()[MAZE].model_dump_json()
    Path("script.py").write_text(SCRIPT.format(name=MAZE, entry=entry))

    def start():
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, "script.py"], stdout=pipe, stderr=pipe, text=True)

    with start() as killed:
        wait_for(job.shard(0).exists)
        killed.kill()
    assert not store.local_path(MAZE).exists()
    marked = load_file(job.shard(0))
    marked["rewards"][0] = 7
    save_file(marked, job.shard(0), shards._checksums(marked))

    (one, said), (other, also_said) = (script.communicate() for script in [start(), start()])
    dataset = offbench.load_dataset(MAZE)
    assert one.strip() == other.strip() == dataset.content_hash
    assert (said + also_said).count("This is done once") == 1
    assert dataset.rewards[0] == 7 and dataset.steps == 40_000 and not job.folder.exists()


def test_a_worker_that_fails_is_reported(shrink):
    job = shrink(HOPPER, rows=10, shards=1)
    job = job.replace(environment=job.environment.replace(kwargs={"legs": 2}))
    with pytest.raises(
        OffbenchError, match="status 1. Cannot build the environment offbench/Hopper-v2"
    ):
        workers.make_shards(job, "Making it")


def test_a_maze_is_one_unbroken_run_across_its_shards(shrink):
    made_here(shrink(MAZE, rows=6000, shards=6))
    data = offbench.load_dataset(MAZE)
    seen, pushes = data.observations.astype(float), data.actions.astype(float)
    assert not data.terminals.any() and data.origin.environment.id == "offbench/Maze2D-v1"
    assert (data.rewards == (np.hypot(*(seen[:, :2] - 1).T) <= 0.5)).all() and data.rewards.any()

    lasts = data.ends[:-1] - 1
    assert (seen[lasts + 1] == seen[lasts]).all() and (data.lengths == 1).any()
    assert np.hypot(*(seen[lasts, :2] - seen[lasts, :2].round()).T).max() < 0.1

    # Away from walls: a ball of radius 0.1 and density 1,000, with gear 100 and damping 1.
    mass, velocity, free = 4 / 3 * math.pi, seen[0, 2:], []
    for row in range(len(seen) - 1):
        velocity = velocity.clip(-5, 5)
        velocity = velocity + 0.01 * (100 * pushes[row] - velocity) / (mass + 0.01)
        if row not in lasts:
            if row - 1 in lasts:  # it also moved on the steps that nobody looked at
                free.append(np.allclose(velocity, seen[row + 1, 2:], atol=1e-4))
            velocity = seen[row + 1, 2:]
    assert len(free) > 50 and all(free)


def test_trips_shorter_than_an_evaluation_get_no_score(shrink, offbench_cli):
    made_here(shrink(MAZE, rows=1000, shards=1))
    facts = json.loads(offbench_cli("data", "info", MAZE, "--json").out)
    assert facts["score"] is None and "an evaluation allows 300" in facts["notes"][-1]


@pytest.mark.parametrize(
    ("length", "ending", "scored"),
    [
        (999, "timeouts", True),
        (20, "terminals", True),
        (500, "timeouts", False),
        (2000, "terminals", False),
    ],
)
def test_a_score_needs_episodes_that_end_as_an_evaluation_does(length, ending, scored):
    rows = 4 * length + 5  # as in D4RL's files, the last episode is cut short
    arrays = {"observations": np.zeros((rows, 11)), "actions": np.zeros((rows, 3))}
    arrays |= {"rewards": np.ones(rows), ending: np.arange(1, rows + 1) % length == 0}
    data = offbench.load_dataset(arrays).with_origin(environment=environment_of("hopper-medium-v2"))
    assert (summary(data)["score"] is not None) == scored


def test_a_record_holds_the_recipe_and_the_contents(shrink, offbench_cli):
    job = shrink(HOPPER, rows=100, shards=1)
    made_here(job)
    flags = "--steps 2 --episodes 1 --progress-checks 0 --out run"
    offbench_cli("train", "bc", "--dataset", HOPPER, *flags.split())
    stamp = json.loads(Path("run/result.json").read_text())["dataset"]
    assert (stamp["id"], stamp["recipe"]) == (HOPPER, job.recipe.hash)
    assert stamp["hash"] == offbench.load_dataset(HOPPER).content_hash


def test_the_controller_pushes_by_the_recipes_formula_with_its_noise():
    rows = maze.drive(Maze2D(), np.random.default_rng(0), 30_000, 300, None)
    seen, pushes = (rows[field][rows["timeouts"]] for field in ("observations", "actions"))
    wanted = (10 * (seen[:, :2].round() - seen[:, :2]) - seen[:, 2:]).clip(-1, 1)
    # The median of |0.5 ε| is 0.337; on the side towards 0, clipping hides none of it.
    inward = (pushes - wanted) * -np.sign(wanted)
    assert np.mean(inward > 0.337) == pytest.approx(0.25, abs=0.05)
    assert len(rows["rewards"]) / len(seen) == pytest.approx(79.1, abs=9)


def test_waypoints_take_a_shortest_path_and_prefer_columns_to_rows():
    medium, rng = Maze2D("medium"), np.random.default_rng(0)
    for start, target, by in [((1, 1), (2, 2), (1, 2)), ((2, 2), (1, 1), (2, 1))]:
        between, last = maze.plan(medium, start, target, rng)
        assert last == target and all(0 < shift < 0.2 for shift in np.subtract(by, between))
    assert np.ceil(maze.plan(Maze2D(), (3, 1), (1, 1), rng)).tolist() == [
        *[[3, 2], [3, 3], [2, 3], [1, 3], [1, 2], [1, 1]]
    ]
    assert maze.plan(medium, (1, 1), (1, 1), rng) == [(1, 1)]


def test_a_fall_at_the_limit_is_a_timeout_and_an_epoch_cuts_its_last_episode():
    def fall(env, **length):
        return play(env, policies.uniform(3, np.random.default_rng(1)), 5, **length)

    environment = environment_of("hopper-random-v2")
    whole = fall(make_env(environment), episodes=1)
    steps = len(whole["rewards"])
    assert whole["terminals"].tolist() == [False] * (steps - 1) + [True]
    late = fall(make_env(environment.replace(max_episode_steps=steps)), episodes=1)
    assert late["timeouts"][-1] and not late["terminals"].any()
    epoch = fall(make_env(environment), rows=steps + 2, cut=True)
    assert np.flatnonzero(epoch["terminals"]) == [steps - 1]
    assert epoch["timeouts"].tolist() == [False] * (steps + 1) + [True]


def layers(**given):
    """Of one unit each, from a weight and a bias."""
    return {
        f"{name}.{kind}": np.full(shape, value, np.float32)
        for name, pair in given.items()
        for kind, shape, value in zip(("weight", "bias"), [(1, 1), 1], pair, strict=True)
    }


def test_policies_sample_their_actions():
    draws = np.random.default_rng(0).standard_normal(2)
    sac = layers(fc0=(2, -1), fc1=(1, 1), last_fc=(0.1, 0), last_fc_log_std=(-0.2, 0))
    act = policies.sac(sac, np.random.default_rng(0))
    assert act(np.array([2.0])) == pytest.approx([math.tanh(0.4 + math.exp(-0.8) * draws[0])])
    assert act(np.array([-3.0])) == pytest.approx([math.tanh(0.1 + math.exp(-0.2) * draws[1])])

    dapg = layers(**{f"model.fc_layers.{layer}": (1, 0.1) for layer in range(3)})
    shifts = {"in_shift": 1, "in_scale": 4, "out_shift": -0.5, "out_scale": 2}
    dapg |= {f"model.{name}": value for name, value in shifts.items()} | {"log_std": -1}
    mean = -0.5 + 2 * (math.tanh(math.tanh(0.6) + 0.1) + 0.1)
    act = policies.dapg(dapg, np.random.default_rng(0))
    assert act(np.array([3.0])) == pytest.approx([mean + draws[0] / math.e])
    assert act(np.array([99.0])) == [1]


def test_a_noisy_clone_keeps_about_the_mean_action_that_it_learned():
    weights, rng = layers(l1=(1, 0), l2=(1, 0), l3=(1, -1)), np.random.default_rng(0)
    act = policies.clone(weights, np.array([10.0]), np.array([1.999]), 0.3, rng)
    actions = [act(np.array([14.0])) for _ in range(4000)]  # z = (14 − 10) / 2 − 1
    assert np.mean(actions) == pytest.approx(math.tanh(1), abs=0.01)
    assert np.std(np.arctanh(actions)) == pytest.approx(0.3, abs=0.01)


def test_each_epoch_is_played_by_the_snapshot_whose_span_holds_it():
    history = {
        "first_epochs": np.array([0, 2, 5]),
        "fc0.weight": np.array([[[1]], [[2]], [[-3]]], np.int8),
        "fc0.weight_scale": np.full((3, 1, 1), 0.5, np.float16),
    }
    played = [policies.snapshot(history, epoch)["fc0.weight"].item() for epoch in range(7)]
    assert played == [0.5, 0.5, 1, 1, 1, -1.5, -1.5]


@pytest.mark.parametrize("task", ["halfcheetah", "hopper", "walker2d"])
def test_a_replay_begins_with_epochs_of_an_untrained_actor(task, shrink):
    name = f"remade/{task}-medium-replay-v2"
    entry = listing.remade()[name]
    for figure in ("rows", "episodes", "mean_return"):
        expected, original = (getattr(each, figure) for each in (entry.expected, entry.original))
        assert expected == pytest.approx(original, rel=0.15)
    made_here(shrink(name, rows=2000, shards=2))
    data = offbench.load_dataset(name)
    assert {1000, 2000} <= set(data.ends) and data.returns.mean() < 100


def test_medium_expert_is_mediums_finished_episodes_and_then_experts(shrink):
    parts = "hopper-random-v2", "hopper-medium-v2"
    for part in parts:
        made_here(shrink(f"remade/{part}", behaviour="uniform", weights=None, rows=200, shards=1))
    shrink("remade/hopper-medium-expert-v2", parts=parts)
    joined = offbench.load_dataset("remade/hopper-medium-expert-v2")
    first, second = (offbench.load_dataset(f"remade/{part}") for part in parts)
    finished = first.ends[-2]
    assert not first.terminated[-1] and joined.steps == finished + 200
    assert np.array_equal(joined.actions, [*first.actions[:finished], *second.actions])
    assert joined.episodes == first.episodes - 1 + second.episodes


def test_an_ant_is_led_by_d4rls_search_even_from_a_cell_that_it_calls_a_wall():
    routes = antmaze.routes_to((3, 1), walls_of("umaze"))
    walk = [(1, 1)]
    while walk[-1] != (3, 1):
        walk.append(routes[walk[-1]])
    assert walk == [(1, 1), (1, 2), (1, 3), (2, 3), (3, 3), (3, 2), (3, 1)]
    assert routes[2, 1] == (3, 1) and routes[2, 2] == (3, 2)
    assert [antmaze.cell_of(place) for place in ([-1, 3.9], [7.9, 4], [8, 9])] == [
        (1, 1),
        (2, 2),
        (3, 3),
    ]


@pytest.mark.parametrize("once", [False, True])
def test_an_antmaze_row_pays_if_the_next_is_at_the_goal_and_only_time_ends_an_episode(once):
    recipe = listing.remade()["remade/antmaze-umaze-v2"].recipe
    recipe = recipe.replace(goal=(0.3, 0.0), length=30, pays_once=once)
    ant, rng = offbench.make_env("antmaze-umaze-v2").unwrapped, np.random.default_rng(0)
    rows = antmaze.wander(ant, policies.uniform(8, rng), recipe, rng, 170)
    there = np.hypot(*(rows["observations"][:, :2] - (0.3, 0)).T) <= 0.5
    paying = [i for i in range(179) if there[i + 1] and i % 30 != 29 and not (once and there[i])]
    assert paying and np.flatnonzero(rows["rewards"]).tolist() == paying
    assert (rows["terminals"] == rows["rewards"]).all()
    assert np.flatnonzero(rows["timeouts"]).tolist() == list(range(29, 180, 30))


def test_a_draw_with_the_wrong_statistics_is_refused(shrink):
    made_here(shrink(HOPPER, ANYTHING.replace(episodes=100), rows=50, shards=1))
    with pytest.raises(OffbenchError, match=r"should: episodes \d, where 45,\d+ ± 100 is expected"):
        offbench.load_dataset(HOPPER)
    entry = listing.remade()[MAZE]
    assert entry.faults(mean_return=entry.expected.mean_return) == []
    assert entry.faults(mean_return=math.nan) and entry.faults(rows=999_999)


def test_a_gap_is_in_units_of_the_originals_spread():
    moments = listing.observations()["hopper-medium-v2"]
    shifted = np.add(moments.mean, np.multiply(moments.std, [2, -2, 1, 1, 1, *[0] * 6]))
    assert store.gap(shifted[None], "hopper-medium-v2") == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "changes", "least"),
    [
        (PEN, {"episodes": 7, "shards": 2}, 1500),
        ("remade/hopper-expert-v2", {"rows": 2000, "shards": 1}, 1500),
    ],
)
def test_a_published_policy_is_an_expert(name, changes, least, shrink, samples, monkeypatch):
    monkeypatch.setenv("OFFBENCH_POLICIES", str(samples / "policies"))
    made_here(shrink(name, **changes))
    data = offbench.load_dataset(name)
    assert data.returns.mean() > least and data.has_final.any() == (name != PEN)


def test_d4rls_walker_gets_round_the_u(shrink, samples, monkeypatch):
    monkeypatch.setenv("OFFBENCH_POLICIES", str(samples / "policies"))
    made_here(shrink("remade/antmaze-umaze-v2", rows=4 * 701, shards=1))
    data = offbench.load_dataset("remade/antmaze-umaze-v2")
    last_places = data.observations[data.ends - 1, :2]
    assert data.episodes == 4 and np.hypot(*(last_places - (2.3, 8.7)).T).min() < 2


@pytest.mark.parametrize("task", ["halfcheetah", "hopper", "walker2d"])
@pytest.mark.parametrize("kind", ["medium", "expert", "medium-expert"])
def test_a_clones_draw_is_held_near_the_original(task, kind):
    entry = listing.remade()[f"remade/{task}-{kind}-v2"]
    assert entry.expected.mean_return == pytest.approx(entry.original.mean_return, rel=0.05)
    assert entry.expected.gap < 0.1


def test_a_recipes_hash_follows_its_parameters_its_weights_and_its_parts(shrink):
    recipe = listing.remade()[PEN].recipe
    changes = {"version": 9, "episodes": 1, "shards": 1, "seed": 0, "weights": "door-v0.pickle"}
    assert all(recipe.replace(**{key: to}).hash != recipe.hash for key, to in changes.items())
    joined = listing.remade()["remade/hopper-medium-expert-v2"].recipe
    before = joined.hash
    shrink("remade/hopper-expert-v2", noise=0.5)
    assert joined.hash != before


@pytest.mark.parametrize("suite", suite_names())
def test_a_shipped_suite_pins_todays_recipes(suite):
    for dataset in load_suite(suite).datasets:
        remade = listing.remade().get(dataset.id)
        assert dataset.recipe == (remade.recipe.hash if remade else None)


def test_ids(offbench_cli):
    assert set(map(listing.original_id, listing.remade())) <= {*listing.d4rl(), *listing.ogbench()}
    assert listing.original_id("D4RL/pen/human-v2") == "D4RL/pen/human-v2"
    said = offbench_cli("data", "info", "remade/hopper-medum-v2", status=2).err
    assert "Did you mean remade/hopper-medium-v2" in said


def test_a_damaged_shard_or_file_is_made_again(shrink):
    def zero(path, at):
        contents = path.read_bytes()
        path.write_bytes(contents[:at] + bytes(64) + contents[at + 64 :])

    job = shrink(HOPPER, rows=200, shards=2)
    made_here(job)
    expected = np.concatenate([load_file(job.shard(index))["observations"] for index in (0, 1)])
    zero(job.shard(0), 1000)
    job.shard(1).write_bytes(b"cut")
    assert (offbench.load_dataset(HOPPER).observations == expected[:200]).all()
    path = store.local_path(HOPPER)
    zero(path, path.read_bytes().index(expected[3, :2].tobytes()))
    assert (offbench.load_dataset(HOPPER).observations == expected[:200]).all()


def test_a_disk_without_room_to_join_the_shards_keeps_them(shrink, monkeypatch):
    made_here(job := shrink(HOPPER, rows=200, shards=2))
    full = store.shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(store.shutil, "disk_usage", lambda path: full)
    with pytest.raises(OffbenchError, match="more on the disk"):
        offbench.load_dataset(HOPPER)
    assert job.has_whole_shard(1)
