"""What is looked for at every load, and that each remedy which a message offers works."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_logs import (
    LENGTHS,
    LIMIT,
    end_to_end,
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
from offbench.catalog import listing

LOG, EVEN = episodes(), episodes([LIMIT] * 8)
STEPS, COUNT = flat(LOG), sum(LENGTHS)
FIELDS = "obs action reward terminated truncated"
either = pytest.mark.parametrize("form", [dict, frame], ids=["arrays", "table"])


@pytest.mark.parametrize("name", listing.built_in())
def test_a_sound_log_raises_no_doubt(name):
    own = offbench.load_dataset(name)
    timeouts = np.isin(np.arange(own.steps), own.ends[own.truncated] - 1)
    arrays = {"obs": own.observations, "action": own.actions, "reward": own.rewards}
    dataset = offbench.load_dataset(arrays | {"terminals": own.terminals, "timeouts": timeouts})
    assert dataset.origin.notes == () and dataset.ends.tolist() == own.ends.tolist()


@given(st.lists(st.integers(1, LIMIT), min_size=1, max_size=8), st.booleans(), st.integers(0, 999))
def test_no_check_changes_a_sound_log(lengths, discrete, seed):
    log = episodes(lengths, discrete, seed)
    for marks in ("", "next_obs", "episode"):
        dataset = offbench.load_dataset(only(flat(log), f"{FIELDS} {marks}"))
        assert dataset.lengths.tolist() == lengths
        assert dataset.observations.tolist() == flat(log)["obs"].tolist()
        assert dataset.has_final.all() == (marks == "next_obs")


@either
@pytest.mark.parametrize("keys", [FIELDS, f"{FIELDS} next_obs"])
def test_next_step_autoreset(form, keys):
    pieces = []
    for episode, following in zip(LOG, [*LOG[1:], LOG[0]], strict=True):
        rows = {k: padded(v, len(v) + 1) for k, v in steps_of(episode).items()}
        rows["obs"][-1], rows["next_obs"][-1], rows["action"][-1] = (
            episode["obs"][-1],
            following["obs"][0],
            0.3,
        )
        pieces.append(only(rows, keys))
    source = form(end_to_end(pieces))
    assert "--autoreset none" in said(require_log(source, LOG))
    assert offbench.load_dataset(source, autoreset="none").steps == COUNT + 8


@either
def test_same_step_autoreset(form):
    steps = only(STEPS, FIELDS) | {"next_obs": np.roll(STEPS["obs"], -1, axis=0)}
    dataset = offbench.load_dataset(form(steps))
    assert dataset.transition_counts.tolist() == [n - (n == LIMIT) for n in LENGTHS]
    assert offbench.load_dataset(form(steps), autoreset="none").has_final.all()


def test_an_unbroken_trip_that_is_merely_cut_keeps_its_next_observations():
    steps = only(flat(episodes([150])), "obs action reward next_obs")
    assert offbench.load_dataset(steps | {"timeouts": np.arange(150) % 25 == 24}).has_final.all()


@either
def test_unmarked_resets_are_noticed_and_a_time_limit_cuts_them(form):
    source = form(only(flat(EVEN), "obs action reward terminated"))
    assert f"give --time-limit {LIMIT}." in said(offbench.load_dataset(source))
    assert require_log(source, EVEN, finals=False, time_limit=LIMIT).origin.notes == ()
    require_log(
        form(only(STEPS, "obs action reward terminated")), LOG, finals=False, time_limit=LIMIT
    )


def test_a_count_of_the_steps_marks_what_no_flag_does():
    steps = only(STEPS, "obs action reward terminated") | {
        "timestep": np.concatenate(list(map(np.arange, LENGTHS)))
    }
    require_log(steps, LOG, finals=False)


@either
def test_ids_outrank_a_next_observation_that_differs(form):
    steps = only(STEPS, f"{FIELDS} episode") | {"next_obs": STEPS["next_obs"].copy()}
    steps["next_obs"][[3, 50], 0] += 1
    assert "2 rows had a next observation that" in said(require_log(form(steps), LOG))
    assert offbench.load_dataset(form(steps), episode="none").episodes == 10


@either
def test_next_observations_that_are_copies_are_refused(form):
    source = form(only(STEPS, FIELDS, next_obs="obs"))
    with pytest.raises(OffbenchError, match="--next-observations none"):
        offbench.load_dataset(source)
    require_log(source, LOG, finals=False, next_observations="none")


def taking_turns(keys):
    steps = only(flat(EVEN), keys) | {"slot": np.repeat(np.arange(4), 2 * LIMIT)}
    order = np.arange(8 * LIMIT).reshape(4, -1).T.ravel()
    return {key: values[order] for key, values in steps.items()}


@either
def test_interleaved_environments(form):
    steps = taking_turns(FIELDS)
    require_log(form(only(steps, FIELDS, env_id="slot")), EVEN, finals=False)
    require_log(form(taking_turns(f"{FIELDS} next_obs")), EVEN)
    require_log(form(taking_turns(f"{FIELDS} episode")), EVEN, finals=False)
    with pytest.raises(OffbenchError, match="--parallel-envs 4.*--env-index.*--parallel-envs 1"):
        offbench.load_dataset(form(steps))
    require_log(form(steps), EVEN, finals=False, parallel_envs=4)
    require_log(form(steps), EVEN, finals=False, env_index="slot")
    assert offbench.load_dataset(form(steps), parallel_envs=1).lengths.max() == 77


@either
@pytest.mark.parametrize("timed", [False, True])
def test_two_logs_that_each_count_their_episodes_from_0(form, timed):
    steps = only(STEPS, "obs action reward") | {"episode": STEPS["episode"] % 4}
    if timed:
        steps["step"] = np.concatenate(list(map(np.arange, LENGTHS)))
    dataset = offbench.load_dataset(form(steps))
    assert sorted(dataset.lengths) == sorted(LENGTHS) and "--repeated-ids join" in said(dataset)
    if not timed:
        assert offbench.load_dataset(form(steps), repeated_ids="join").episodes == 4


def test_ids_that_recur_for_no_clear_reason_are_refused():
    noise = np.random.default_rng(0).normal(size=40)
    table = pd.DataFrame({"episode": np.arange(40) // 10 % 2, "obs": noise, "action": 0.5})
    with pytest.raises(OffbenchError, match="--repeated-ids split.*--repeated-ids join"):
        offbench.load_dataset(table)
    assert [
        offbench.load_dataset(table, repeated_ids=how).episodes for how in ("split", "join")
    ] == [4, 2]


@either
def test_the_unfilled_rows_of_an_array_are_left_out(form):
    source = form({key: padded(values, 200) for key, values in only(STEPS, FIELDS).items()})
    assert "68 rows holding only a filler" in said(require_log(source, LOG, finals=False))
    assert offbench.load_dataset(source, valid="none").steps == 200


def test_a_mask_that_could_mean_two_things_is_refused():
    masks = np.arange(COUNT) % 10 < 7
    steps = only(STEPS, "obs action reward done") | {"masks": masks}
    with pytest.raises(OffbenchError, match="--not-done masks.*--valid masks.*--not-done none"):
        offbench.load_dataset(steps)
    assert offbench.load_dataset(steps, not_done="masks").terminals.tolist() == (~masks).tolist()
    assert offbench.load_dataset(steps, valid="masks").steps == masks.sum()
    assert offbench.load_dataset(steps, not_done="none").steps == COUNT


def test_a_terminal_flag_that_is_only_ever_the_step_limit():
    steps = only(STEPS, "obs action reward done", terminal="truncated")
    assert "--terminated terminal" in said(require_log(steps, LOG, finals=False))
    assert (
        offbench.load_dataset(steps, terminated="terminal").terminals.tolist()
        == STEPS["truncated"].tolist()
    )


@either
@pytest.mark.parametrize(
    ("key", "field", "flags"),
    [
        ("game_over", "terminated", {"terminated": "game_over", "time_limit": LIMIT}),
        (
            "trial_no",
            "episode",
            {"episode": "trial_no", "unflagged_ends": "terminated", "time_limit": LIMIT},
        ),
    ],
)
def test_an_unused_key_that_looks_like_a_mark_gets_a_warning(form, key, field, flags):
    source = form(only(STEPS, "obs action reward", **{key: field}))
    assert f"--{field} {key}" in said(offbench.load_dataset(source))
    assert key not in said(require_log(source, LOG, finals=False, **flags))


def test_ends_that_no_flag_explains_have_a_remedy():
    source = only(STEPS, "obs action reward episode")
    assert "--unflagged-ends terminated --time-limit 20." in said(offbench.load_dataset(source))
    require_log(source, LOG, finals=False, unflagged_ends="terminated", time_limit=20)


@pytest.mark.parametrize(
    ("key", "value", "kind", "message"),
    [
        (
            "obs",
            -99999,
            "csv",
            r"row 6 \(line 7\), column 'obs_0': '-99999.0' looks like a stand-in",
        ),
        ("obs", -9999, "npz", r"observation\[0\] at row 5 looks like a stand-in \(-9999\)"),
        ("reward", 1e30, "npz", r"reward at row 5 is an outlier \(1e\+30\)"),
        ("action", 3e9, "csv", "column 'action_0'.* is an outlier"),
    ],
)
def test_sentinels_and_outliers_are_refused(key, value, kind, message):
    steps = only(STEPS, FIELDS) | {key: STEPS[key].copy()}
    steps[key][5] = value
    with pytest.raises(OffbenchError, match=f"{message}.*--keep-outliers"):
        offbench.load_dataset(save(kind, steps))
    assert offbench.load_dataset(save(kind, steps), keep_outliers=True).steps == COUNT


def test_large_values_that_may_be_meant_are_kept():
    steps = only(STEPS, FIELDS)
    assert said(offbench.load_dataset(steps | {"reward": 1e7 * (np.arange(COUNT) == 31)})) == ""
    assert said(offbench.load_dataset(steps | {"reward": np.arange(COUNT) + 9900})) == ""
    penalty = np.where(STEPS["terminated"], -9999, STEPS["reward"])
    assert "A reward of -9999 ends 4 episodes" in said(
        offbench.load_dataset(steps | {"reward": penalty})
    )
    stuck = np.column_stack([STEPS["obs"], np.full(COUNT, -99999)])
    assert "observation[3] is -99999 on every row" in said(
        offbench.load_dataset(steps | {"obs": stuck})
    )


def test_duplicated_episodes_and_a_log_too_small_to_learn_from():
    assert "2 duplicate episodes: episode 8 (from 0) repeats episode 2" in said(
        offbench.load_dataset([*LOG, *LOG[2:4]])
    )
    assert "1 duplicate episode:" in said(offbench.load_dataset([*LOG, LOG[2]]))
    assert "only 32 steps" in said(offbench.load_dataset(LOG[:2]))


def test_the_account_names_every_key():
    others = {
        "seed": 3,
        "frames": np.zeros((COUNT, 32, 32, 3), np.uint8),
        "infos": {"cost": STEPS["cost"]},
    }
    assert offbench.load_dataset(only(STEPS, FIELDS) | others).origin.account == (
        "arrays has 132 rows: 132 steps.",
        "  observations: obs",
        "  actions: action",
        "  reward: reward",
        "  terminated: terminated",
        "  truncated: truncated",
        "  kept as extras: cost",
        "  not used: seed, frames",
    )


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_what_gymnasiums_vector_environments_really_give(name, mode):
    settings = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 15}
    envs, rows = gymnasium.make_vec(name, 3, "sync", **settings), []
    seen, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(100):
        action = envs.action_space.sample()
        rows.append((seen, action, *envs.step(action)[:4]))
        seen = rows[-1][2]
    keys = "obs", "action", "next_obs", "reward", "terminated", "truncated"
    stack = dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))
    ends, limits = (
        (stack["terminated"] | stack["truncated"])[:-1],
        (stack["truncated"] & ~stack["terminated"])[:-1],
    )
    steps = 300 - ends.sum() * (mode == "NextStep")
    transitions = steps - limits.sum() * (mode == "SameStep")
    for source in (stack, {key: np.concatenate(values) for key, values in stack.items()}):
        dataset = offbench.load_dataset(source)
        assert (dataset.steps, dataset.transition_counts.sum()) == (steps, transitions)


def test_end_flags_that_stand_beside_the_next_episodes_first_observation():
    steps = only(STEPS, "obs action reward") | {"dones": np.append(False, STEPS["done"][:-1])}
    require_log(steps, LOG, finals=False, terminals=False)
    assert offbench.load_dataset(steps, autoreset="none").lengths[0] == LIMIT + 1


def test_the_final_observation_that_a_same_step_reset_leaves_in_its_info():
    info = {"final_observation": STEPS["next_obs"] * STEPS["done"][:, None]}
    require_log(
        only(STEPS, FIELDS) | {"next_obs": np.roll(STEPS["obs"], -1, 0), "infos": info}, LOG
    )


def test_rewards_that_seem_a_row_late_get_a_warning():
    late = np.roll(STEPS["reward"] * ~STEPS["done"], 1)
    steps = only(STEPS, "obs action episode") | {"reward": late}
    assert "--layout dreamer-v3" in said(offbench.load_dataset(steps))
    moved = offbench.load_dataset(steps, layout="dreamer-v3")
    assert moved.rewards.tolist() == STEPS["reward"][~STEPS["done"]].tolist()


@pytest.mark.parametrize("filler", [np.nan, -10, "edge"])
def test_a_stack_that_is_padded_with_something_other_than_zeros(filler):
    def pad(values):
        how = {"mode": filler} if filler == "edge" else {"constant_values": filler}
        return np.pad(values, [(0, LIMIT - len(values)), (0, 0)][: values.ndim], **how)

    stack = {
        key: np.stack([pad(steps_of(e)[key]) for e in LOG]) for key in ("obs", "action", "reward")
    }
    require_log(stack, LOG, finals=False, terminals=False)


def test_first_steps_as_a_flag_or_as_dm_envs_step_type():
    first = np.roll(STEPS["done"], 1)
    for mark in ({"first": first}, {"step_type": 1 - first + STEPS["done"]}):
        require_log(only(STEPS, "obs action reward") | mark, LOG, finals=False, terminals=False)


def test_two_arrays_that_are_both_named_like_observations_are_not_joined():
    steps = only(STEPS, "action reward terminated truncated", obs_t="obs", obs_tp1="next_obs")
    with pytest.raises(OffbenchError, match="keys are: .*obs_t, obs_tp1.*--observations"):
        offbench.load_dataset(steps)
    require_log(steps, LOG, observations="obs_t", next_observations="obs_tp1")


@pytest.mark.parametrize("successors", [True, False])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("name", ["FrozenLake-v1", "grid"])
def test_autoreset_in_a_grid_world_with_sparse_rewards(name, mode, successors):
    def make():
        env = gymnasium.make("FrozenLake-v1", max_episode_steps=6)
        if name == "grid":  # which starts anywhere that is safe
            safe = np.isin(env.unwrapped.desc.ravel(), [b"S", b"F"])
            env.unwrapped.initial_state_distrib = safe / safe.sum()
        return env

    env, steps = gymnasium.vector.SyncVectorEnv([make], autoreset_mode=mode), []
    seen, actions = env.reset(seed=0)[0], np.random.default_rng(0).integers(4, size=(1500, 1))
    for action in actions:
        following, *outcome, _ = env.step(action)
        steps.append([each[0] for each in (seen, action, following, *outcome)])
        seen = following
    names = ["obs", "action", "next_obs", "reward", "terminated", "truncated"]
    table = pd.DataFrame(steps, columns=names)
    resets = (table.terminated | table.truncated)[:-1].sum() * (mode == "NextStep")
    dataset = offbench.load_dataset(table if successors else table.drop(columns="next_obs"))
    assert dataset.steps == 1500 - resets
