"""Plain shapes that belong to no library. Each must give back the log that was saved."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_logs import (
    FIELDS,
    LENGTHS,
    LIMIT,
    anywhere,
    episodes,
    flat,
    frame,
    only,
    padded,
    require_log,
    said,
    save,
    steps_of,
)

import offbench
from offbench import OffbenchError

LOG, DISCRETE, EVEN = episodes(), episodes(discrete=True), episodes([LIMIT] * 6)
STEPS, COUNT = flat(LOG), sum(LENGTHS)


@anywhere
def test_a_flat_log_keeps_its_extras_in_every_container(kind):
    dataset = require_log(save(kind, only(STEPS, f"{FIELDS} next_obs cost")), LOG, "flat")
    assert dataset.extras["cost"].tolist() == STEPS["cost"].tolist()
    assert dataset.origin.notes == ()
    assert dataset.origin.account[-1] == "  kept as extras: cost"


def stack(log, keys, time_major=False, **padding):
    pieces = [only(steps_of(e), keys) | {"mask": np.ones(len(e["reward"]), bool)} for e in log]
    return {
        key: np.stack(
            [padded(piece[key], LIMIT, **({} if key == "mask" else padding)) for piece in pieces],
            axis=int(time_major),
        )
        for key in pieces[0]
    }


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("log", [LOG, DISCRETE], ids=["continuous", "discrete"])
@pytest.mark.parametrize("marked_by", ["mask", "is_pad", "lengths", "zeros", "done"])
def test_episodes_on_an_axis(marked_by, log, time_major):
    arrays = stack(log, "obs action reward", time_major, value=0 if marked_by == "zeros" else 2)
    mask = arrays.pop("mask")
    done = ~np.roll(mask, -1, axis=int(not time_major))
    done.swapaxes(0, int(not time_major))[-1] = True
    marks = {"mask": mask, "is_pad": ~mask, "lengths": LENGTHS, "done": done}
    arrays |= {key: value for key, value in marks.items() if key == marked_by}
    layout = "time-major" if time_major else "stacked"
    dataset = require_log(arrays, log, layout, finals=False, terminals=False)
    assert "160 rows: 132 steps, 28 of padding" in dataset.origin.account[0]


def test_a_stack_with_one_more_observation_than_steps_has_its_final_ones():
    arrays = stack(LOG, "action reward terminated")
    arrays["obs"] = np.stack([padded(episode["obs"], LIMIT + 1) for episode in LOG])
    require_log(arrays, LOG, "stacked")


def test_parallel_environments_on_an_axis_hold_several_episodes_each():
    log = episodes([20, 13, 20, 7, 20, 20, 11, 9])
    steps = only(flat(log), f"{FIELDS} next_obs")
    require_log(
        {k: v.reshape(2, 60, *v.shape[1:]).swapaxes(0, 1) for k, v in steps.items()},
        log,
        "time-major",
    )


def test_axes_that_could_be_either_are_refused():
    noise = np.random.default_rng(0).normal(size=(12, 10, 3))
    arrays = {"obs": noise, "action": noise[..., :1]}
    with pytest.raises(
        OffbenchError, match="--layout stacked .* --layout time-major .* --layout flat"
    ):
        offbench.load_dataset(arrays)
    counts = {
        name: offbench.load_dataset(arrays, layout=name).episodes
        for name in ("stacked", "time-major", "flat")
    }
    assert counts == {"stacked": 12, "time-major": 10, "flat": 1}


MANY = episodes([20, 5, 7, 20, 3, 9, 4, 20, 6, 8, 11, 20])
OWN = [only(episode, f"{FIELDS} cost") for episode in MANY]
BY_NUMBER = {
    "numbers": {str(at): episode for at, episode in enumerate(OWN)},
    "groups": {"runs": {f"traj{at}": episode for at, episode in enumerate(OWN)}},
    "suffixes": {f"{key}_{at}": e[key] for at, e in enumerate(OWN) for key in e},
    "prefixes": {f"ep{at}_{key}": e[key] for at, e in enumerate(OWN) for key in e},
    "members": {key: {str(at): e[key] for at, e in enumerate(OWN)} for key in OWN[0]},
}


@pytest.mark.parametrize("kind", ["h5", "npz"])
@pytest.mark.parametrize("form", BY_NUMBER)
def test_episodes_by_number(form, kind):
    dataset = require_log(save(kind, BY_NUMBER[form]), MANY, "episodes")
    assert dataset.extras["cost"].tolist() == flat(MANY)["cost"].tolist()


def test_a_list_of_episodes_under_each_key():
    lists = {key: [episode[key] for episode in OWN] for key in OWN[0]}
    require_log(save("pkl", lists), MANY, "episodes")
    require_log(save("npz", {key: np.array(items, object) for key, items in lists.items()}), MANY)


def test_numbered_keys_of_one_value_a_step_are_columns():
    columns = frame(only(STEPS, FIELDS))
    dataset = require_log(
        {key: columns[key].to_numpy() for key in columns}, LOG, "flat", finals=False
    )
    assert dataset.observation_space.columns == ("obs_0", "obs_1", "obs_2")


def test_a_list_of_steps():
    steps = only(STEPS, f"{FIELDS} next_obs")
    records = [{key: steps[key][at].tolist() for key in steps} for at in range(COUNT)]
    Path("log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for source in (records, save("pkl", records), "log.jsonl"):
        require_log(source, LOG, "flat")
    for order in ("reward next_obs", "next_obs reward"):
        keys = f"obs action {order} terminated truncated"
        require_log(list(zip(*only(steps, keys).values(), strict=True)), LOG)
        grouped = [list(zip(*only(steps_of(e), keys).values(), strict=True)) for e in LOG]
        require_log(save("pkl", grouped), LOG, "episodes")


@given(st.lists(st.integers(2, 9), min_size=2, max_size=6))
def test_ends_as_row_numbers_or_lengths(lengths):
    log, ends = episodes(lengths), np.cumsum(lengths)
    steps = only(flat(log), "obs action reward")
    marks = {
        "episode_ends": ends,
        "ends": ends - 1,
        "episode_starts": ends - lengths,
        "traj_lengths": lengths,
        "offsets": [0, *ends],
    }
    for key, values in marks.items():
        require_log(steps | {key: values}, log, finals=False, terminals=False)
    require_log(steps | {"sizes": lengths}, log, finals=False, terminals=False, episode="sizes")


@anywhere
@pytest.mark.parametrize("key", ["masks", "not_done"])
def test_inverted_flags(kind, key):
    steps = only(STEPS, "obs action reward", dones_float="done") | {key: 1.0 - STEPS["terminated"]}
    require_log(save(kind, steps), LOG, finals=False)


def test_a_dict_observation_in_an_archive():
    def parts(values):
        return {"speed": values[:, 1:], "angle": values[:, 0]}

    tree = only(STEPS, "action reward terminated truncated")
    path = save(
        "npz",
        tree | {"observations": parts(STEPS["obs"]), "next_observations": parts(STEPS["next_obs"])},
    )
    assert str(require_log(path, LOG).observation_space) == "angle (), speed (2,)"


@pytest.mark.parametrize("kind", ["npz", "csv", "pkl"])
def test_a_folder_with_a_file_for_each_episode(kind):
    for at, episode in enumerate(MANY):
        save(kind, only(steps_of(episode), "obs action reward terminated"), f"runs/episode_{at}")
    Path("runs/README.txt").write_text("Twelve runs.")
    dataset = require_log("runs", MANY, "files", finals=False)
    assert "  files not read: README.txt" in dataset.origin.account


@pytest.mark.parametrize("kind", ["npz", "csv"])
@pytest.mark.parametrize("link", ["episode", "next_obs"])
def test_an_episode_goes_on_into_the_next_file(kind, link):
    for start in range(0, COUNT, 45):
        save(
            kind,
            {k: v[start : start + 45] for k, v in only(STEPS, f"{FIELDS} {link}").items()},
            f"runs/part{start}",
        )
    require_log("runs", LOG, finals=link == "next_obs")


def test_folders_of_lone_arrays():
    for key, values in only(STEPS, FIELDS).items():
        Path("arrays").mkdir(exist_ok=True)
        np.save(f"arrays/{key}.npy", values)
    require_log("arrays", LOG, finals=False)
    for at, episode in enumerate(OWN):
        Path(f"runs/{at}").mkdir(parents=True)
        for key, values in episode.items():
            np.save(f"runs/{at}/{key}.npy", values)
    require_log("runs", MANY)


def test_whole_numbers_stored_as_floats_are_discrete_when_that_is_said():
    path = save("npz", only(flat(DISCRETE), FIELDS) | {"action": 1.0 * flat(DISCRETE)["action"]})
    assert "--action-type discrete" in said(offbench.load_dataset(path))
    assert require_log(path, DISCRETE, finals=False, action_type="discrete").action_space.size == 3


def test_actions_that_json_holds_as_text_are_numbers_if_they_have_fractions():
    steps = only(STEPS, FIELDS)
    require_log(save("json", steps | {"action": STEPS["action"].astype(str)}), LOG, finals=False)
    named = offbench.load_dataset(steps | {"action": ["v1.0", "v2.0"] * (COUNT // 2)})
    assert named.action_space.values == ("v1.0", "v2.0")
