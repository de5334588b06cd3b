"""Other libraries' layouts. Each must give back the log that was saved."""

import base64
import json
import pickle
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from saved_logs import (
    LENGTHS,
    LIMIT,
    end_to_end,
    episodes,
    flat,
    frame,
    nested,
    only,
    padded,
    require_log,
    said,
    save,
    steps_of,
    with_paths,
)

import offbench
from offbench import OffbenchError

LOG, DISCRETE, EVEN = episodes(), episodes(discrete=True), episodes([LIMIT] * 6)
STEPS, COUNT = flat(LOG), sum(LENGTHS)


def stable_baselines(log, capacity, environments=1):
    """Written as its ReplayBuffer.add writes: one step of every environment at a time."""
    steps = only(
        flat(log),
        observations="obs",
        next_observations="next_obs",
        actions="action",
        rewards="reward",
        dones="done",
        timeouts="truncated",
    )
    count, buffer = len(steps["rewards"]) // environments, {}
    for key, values in steps.items():
        buffer[key] = np.zeros((capacity, environments, *values.shape[1:]), np.float32)
        for time in range(count):
            buffer[key][time % capacity] = values[time::count]
    return buffer | {"pos": count % capacity, "full": count >= capacity}


@nested
@pytest.mark.parametrize(("capacity", "environments"), [(200, 1), (120, 1), (50, 3), (40, 3)])
def test_stable_baselines_buffers(kind, capacity, environments):
    dataset = require_log(save(kind, stable_baselines(EVEN, capacity, environments)), EVEN, "sb3")
    assert f"has {capacity * environments} rows: 120 steps" in dataset.origin.account[0]


def test_a_buffer_that_wrapped_round_is_read_from_its_oldest_row():
    require_log(stable_baselines(LOG, COUNT - 32), LOG[2:], "sb3")
    require_log(stable_baselines(EVEN, 40, 2), [*EVEN[1:3], *EVEN[4:]], "sb3")


def test_a_buffer_that_saves_memory_loses_the_observation_that_was_overwritten():
    buffer = stable_baselines(LOG, COUNT - 31)
    del buffer["next_observations"]
    buffer["observations"][buffer["pos"]] = LOG[-1]["obs"][-1]
    require_log(buffer, LOG[2:], "sb3", finals=False)


def pickled_as(monkeypatch, module, name, attributes):
    """An object of a library that is not installed when the file is read."""
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, types.ModuleType(module))
        kind = type(name, (), {"__module__": module})
        setattr(sys.modules[module], name, kind)
        vars(instance := kind()).update(attributes)
        return save("pkl", instance)


def test_stable_baselines_scaled_actions_are_scaled_back(monkeypatch):
    buffer = stable_baselines(LOG, 200)
    buffer["actions"] /= 2
    assert "--action-low" in said(offbench.load_dataset(buffer))
    spaces = {
        "action_space": gymnasium.spaces.Box(-2, 2, (2,), seed=0),
        "device": torch.device("cpu"),
    }
    path = pickled_as(monkeypatch, "stable_baselines3", "ReplayBuffer", buffer | spaces)
    for source, flags in [(buffer, {"action_low": -2, "action_high": 2}), (path, {})]:
        dataset = offbench.load_dataset(source, **flags)
        assert dataset.actions == pytest.approx(STEPS["action"], abs=1e-6)
    assert abs(offbench.load_dataset(path, layout="ring-buffer").actions).max() < 1


def tianshou(log, capacity, oldest=0):
    steps = only(
        flat(log), "obs terminated truncated done", act="action", rew="reward", obs_next="next_obs"
    )
    return {key: np.roll(padded(values, capacity), oldest, axis=0) for key, values in steps.items()}


@nested
def test_tianshou_buffers(kind):
    part_filled = {
        "_meta": tianshou(DISCRETE, 200),
        "_size": COUNT,
        "maxsize": 200,
        "_index": COUNT,
    }
    wrapped = {
        "_meta": tianshou(DISCRETE, COUNT, 7),
        "_size": COUNT,
        "maxsize": COUNT,
        "_insertion_idx": 7,
    }
    rings = end_to_end([tianshou(DISCRETE[:4], 69, 5), tianshou(DISCRETE[4:], 69)])
    vector = {"_meta": rings, "_size": 0, "maxsize": 138, "_index": 0}
    vector |= {"_offset": [0, 69], "_lengths": [69, 63], "last_index": [4, 131]}
    for buffer in (part_filled, wrapped, vector):
        require_log(save(kind, buffer), DISCRETE, "tianshou")


def test_any_buffer_with_a_position_and_a_size():
    steps = only(STEPS, "action reward", state="obs", next_state="next_obs")
    steps["not_done"] = 1.0 - STEPS["terminated"][:, None]
    buffer = {key: padded(values, 150, value=1) for key, values in steps.items()}
    require_log(buffer | {"ptr": COUNT, "size": COUNT}, LOG, "ring-buffer")
    assert "give --valid count" in said(offbench.load_dataset(buffer | {"count": COUNT}))
    require_log(buffer | {"count": COUNT}, LOG, valid="count")


def test_imitation(monkeypatch):
    def trajectory(episode):
        return only(episode, "obs", acts="action", rews="reward") | {
            "terminal": episode["terminated"][-1]
        }

    listed = list(map(trajectory, LOG))
    joined = end_to_end([each | {"terminal": [each["terminal"]]} for each in listed])
    joined |= {"indices": np.cumsum(LENGTHS)[:-1], "infos": np.array([{}] * COUNT)}
    require_log(save("npz", joined), LOG, "imitation")
    require_log(save("pkl", listed), LOG, "imitation")
    Path("saved").mkdir()  # as Hugging Face's save_to_disk leaves it
    Path("saved/state.json").write_text("{}")
    table = pa.Table.from_pylist([{k: v.tolist() for k, v in each.items()} for each in listed])
    with pa.ipc.new_stream("saved/data-00000-of-00001.arrow", table.schema) as writer:
        writer.write(table)
    require_log("saved", LOG, "imitation")


@pytest.mark.parametrize("shape", [(120,), (2, 60)])
def test_torchrl_ignores_the_flags_of_the_state_before_the_step(shape):
    log = episodes([20, 13, 20, 7, 20, 20, 11, 9], discrete=True)
    steps = {k: v.reshape(*shape, -1) for k, v in flat(log).items()}
    never = np.zeros((*shape, 1), bool)
    tree = {
        "observation": steps["obs"],
        "action": np.eye(3, dtype=int)[steps["action"][..., 0]],
        "done": never,
        "terminated": never,
        "next": only(steps, "reward done terminated truncated", observation="next_obs"),
    }
    require_log(save("h5", tree), log, "torchrl")
    require_log({key.replace("/", "."): v for key, v in with_paths(tree)}, log, "torchrl")
    torch.save({key: torch.tensor(values) for key, values in with_paths(tree)}, "log.pt")
    require_log("log.pt", log, "torchrl")
    for folder, group in {"memmaps": tree, "memmaps/next": tree.pop("next")}.items():
        described = {k: {"shape": v.shape, "dtype": f"torch.{v.dtype}"} for k, v in group.items()}
        save("json", described, f"{folder}/meta")
        for key, values in group.items():
            values.tofile(f"{folder}/{key}.memmap")
    require_log("memmaps", log, "torchrl")


def test_rllib_joins_an_episode_that_spans_batches_and_unpacks_observations():
    def pack(values):
        return base64.b64encode(pa.compress(pickle.dumps(values), "lz4")).decode()

    steps = only(
        flat(DISCRETE),
        "obs",
        new_obs="next_obs",
        actions="action",
        rewards="reward",
        terminateds="terminated",
        truncateds="truncated",
    )
    steps |= {"eps_id": 9000 - 7 * STEPS["episode"], "action_prob": np.full(COUNT, 0.25)}
    with Path("output.json").open("w") as file:
        for start in range(0, COUNT, 25):
            batch = {key: values[start : start + 25] for key, values in steps.items()}
            batch = {k: pack(v) if "obs" in k else v.tolist() for k, v in batch.items()}
            print(json.dumps({"type": "SampleBatch", **batch}), file=file)
    assert (require_log("output.json", DISCRETE, "rllib").action_probabilities == 0.25).all()


def by_observation(episode, layout):
    """T + 1 rows, with zeros where a row has no action or no reward."""
    rows = len(episode["obs"])
    last = np.arange(rows) == rows - 1
    return {
        "observation": episode["obs"],
        "action": padded(episode["action"], rows, before=layout == "dreamer"),
        **{key: padded(episode[key], rows, before=layout != "rlds") for key in ("reward", "cost")},
        "is_first": last[::-1],
        "is_last": last,
        "is_terminal": last & episode["terminated"][-1],
    }


@pytest.mark.parametrize("kind", ["npz", "csv"])
@pytest.mark.parametrize("log", [LOG, DISCRETE], ids=["continuous", "discrete"])
@pytest.mark.parametrize("layout", ["rlds", "dreamer", "dreamer-v3"])
def test_rlds_and_dreamer_are_told_apart_by_their_spare_rows(layout, log, kind):
    path = save(kind, end_to_end([by_observation(episode, layout) for episode in log]))
    dataset = require_log(path, log, layout)
    assert dataset.extras["cost"].tolist() == flat(log)["cost"].tolist()
    assert "132 steps, 8 final observations" in dataset.origin.account[0]
    assert offbench.load_dataset(path, layout="flat").steps == COUNT + len(log)


def test_rlds_episodes_as_lists_of_steps():
    def steps(episode):
        rows = by_observation(episode, "rlds")
        return [{key: rows[key][at].tolist() for key in rows} for at in range(len(rows["reward"]))]

    listed = [{"steps": steps(episode), "episode_id": at} for at, episode in enumerate(LOG)]
    require_log(save("json", listed), LOG, "rlds")
    pd.DataFrame(listed).to_parquet("log.parquet")
    require_log("log.parquet", LOG, "rlds")


def test_a_folder_of_dreamer_episodes_whose_parts_have_their_own_names():
    for at, episode in enumerate(LOG):
        rows = by_observation(episode, "dreamer")
        seen = rows.pop("observation")
        save("npz", rows | {"velocity": seen[:, 1:], "height": seen[:, 0]}, f"eps/{at + 5}-20")
    require_log("eps", LOG, "dreamer")


def test_a_first_row_that_is_only_an_observation_is_seen_without_any_flag():
    for at, episode in enumerate(LOG):
        rows = by_observation(episode, "dreamer")
        discount = 1.0 - rows["is_terminal"][:, None]
        save(
            "npz",
            only(rows, "observation action reward") | {"discount": discount},
            f"eps/episode_{at}",
        )
    require_log("eps", LOG, "dreamer")
    table = frame(end_to_end([by_observation(episode, "dreamer") for episode in LOG]))
    table.loc[table.is_first, ["action_0", "action_1", "reward"]] = np.nan
    table = table.assign(episode=table.pop("is_first").cumsum()).drop(columns="is_last")
    require_log(table, LOG, "dreamer")


def test_spare_rows_that_could_be_either_are_refused():
    rows = end_to_end([by_observation(episode, "dreamer") for episode in DISCRETE])
    rows["reward"] *= rows["is_last"]
    with pytest.raises(OffbenchError, match="--layout rlds .* --layout dreamer"):
        offbench.load_dataset(rows)
    assert (
        offbench.load_dataset(rows, layout="dreamer").actions.tolist()
        == flat(DISCRETE)["action"].tolist()
    )


def test_scope_rl():
    steps = only(flat(DISCRETE), "action reward done", state="obs", terminal="truncated")
    steps["pscore"] = np.full(COUNT, 0.5)
    for source in (steps, frame(steps)):
        dataset = require_log(source, DISCRETE, "scope-rl", finals=False)
        assert (dataset.action_probabilities == 0.5).all()
    # Its own collector plays on to the step limit.
    whole = [
        {
            k: padded(v, LIMIT, value=1)
            for k, v in only(steps_of(e), "action reward done", state="obs").items()
        }
        for e in DISCRETE
    ]
    steps = end_to_end(whole) | {"terminal": np.arange(8 * LIMIT) % LIMIT == LIMIT - 1}
    steps |= {"n_trajectories": 8, "step_per_trajectory": LIMIT, "action_type": "discrete"}
    require_log(steps, DISCRETE, "scope-rl", finals=False)


@pytest.mark.parametrize("kind", ["h5", "npz"])
def test_d3rlpy_0_pays_each_reward_a_row_late(kind):
    rows = end_to_end([by_observation(episode, "dreamer-v3") for episode in LOG])
    old = only(
        rows,
        observations="observation",
        actions="action",
        rewards="reward",
        terminals="is_terminal",
        episode_terminals="is_last",
    )
    require_log(save(kind, old | {"discrete_action": False}), LOG, "d3rlpy-0")
    newer = offbench.load_dataset(save(kind, old | {"discrete_action": False, "version": 1.0}))
    assert (newer.origin.layout, newer.steps) == ("d3rlpy-1", COUNT + 8)


def test_ogbenchs_forms_give_the_same_dataset():
    success = np.arange(COUNT) % 9 == 4
    regular = only(
        STEPS,
        observations="obs",
        next_observations="next_obs",
        actions="action",
        rewards="reward",
        terminals="done",
    )
    dataset = require_log(regular | {"masks": 1.0 - success}, LOG, "ogbench", terminals=False)
    assert dataset.terminals.tolist() == success.tolist()

    rows = end_to_end([by_observation(episode, "rlds") for episode in LOG])
    final, masks = rows["is_last"], np.zeros(COUNT + 8)
    masks[~final] = 1.0 - success
    raw = only(rows, observations="observation", actions="action", terminals="is_last")
    compact = raw | {
        "rewards": rows["reward"],
        "masks": masks,
        "valids": 1.0 - final,
        "terminals": final | np.roll(final, -1),
    }
    assert offbench.load_dataset(compact).content_hash == dataset.content_hash
    loaded = offbench.load_dataset(raw | {"qpos": rows["observation"]})
    assert loaded.lengths.tolist() == list(LENGTHS) and loaded.has_final.all()
    assert not loaded.terminals.any()


@pytest.mark.parametrize("kind", ["h5", "zarr"])
def test_diffusion_policy(kind):
    tree = {
        "data": only(STEPS, "action reward", state="obs"),
        "meta": {"episode_ends": np.cumsum(LENGTHS)},
    }
    if kind == "zarr":
        group = pytest.importorskip("zarr").open_group("log.zarr", mode="w", zarr_format=2)
        for key, values in with_paths(tree):
            group[key] = values
    path = "log.zarr" if kind == "zarr" else save(kind, tree)
    require_log(path, LOG, "diffusion-policy", finals=False, terminals=False)


@pytest.mark.parametrize("per_file", [1, 3], ids=["v2", "v3"])
def test_lerobot(per_file):
    steps = only(
        STEPS,
        "action",
        episode_index="episode",
        **{"observation.state": "obs", "next.reward": "reward"},
    )
    steps["frame_index"] = np.concatenate([np.arange(length) for length in LENGTHS])
    for file in range(0, 8, per_file):
        rows = STEPS["episode"] // per_file == file // per_file
        save(
            "parquet", {k: v[rows] for k, v in steps.items()}, f"set/data/chunk-000/file-{file:03d}"
        )
    save("json", {"fps": 30, "features": {"top": {"dtype": "video"}}}, "set/meta/info")
    save("parquet", {"length": LENGTHS}, "set/meta/episodes/chunk-000/file-000")
    dataset = require_log("set", LOG, "lerobot", finals=False, terminals=False)
    assert "cameras were not read" in said(dataset)
