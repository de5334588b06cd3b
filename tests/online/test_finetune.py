"""Going on online."""

from pathlib import Path

import numpy as np
import pytest
import torch
from small_tasks import Slots, slots_log
from support import CARTPOLE, FAST, PENDULUM, random_rows, same_weights, weights

import offbench
from offbench import OffbenchError
from offbench.online.episodes import OnlineData
from offbench.online.finetune import finetuning_spec
from offbench.online.guide import Curriculum
from offbench.protocol.record import read_record
from offbench.protocol.results import find_records
from offbench.reporting.grouping import make_boards
from offbench.run import checkpoint
from offbench.run.checkpoint import History
from offbench.run.execute import execute

SMALL = {"steps": 20, "width": 8, "batch_size": 8, **FAST}


def finetune(out, **keywords):
    return execute(
        finetuning_spec(Path("offline"), {"out": out, **FAST, **keywords}), lambda *_: None
    )


@pytest.mark.parametrize(
    ("name", "dataset", "mode"),
    [
        ("iql", CARTPOLE, "guided"),
        ("awac", PENDULUM, "mixed"),
        ("cql", CARTPOLE, "mixed"),
        ("rebrac", PENDULUM, "guided"),
        ("td3_bc", PENDULUM, "mixed"),
        ("cal_ql", PENDULUM, "warm-start"),
    ],
)
def test_it_resumes_bit_for_bit_and_leaves_the_offline_run_alone(name, dataset, mode, monkeypatch):
    before = weights(offbench.train(name, dataset, out="offline", **SMALL))
    keywords = {"online_steps": 240, "mode": mode, "warmup_steps": 190}
    whole = finetune("whole", **keywords)
    save = checkpoint.save

    def save_and_stop(path, policy, history):
        if history.step == 5:
            save(path, policy, history)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save", save_and_stop)
        finetune("parts", checkpoint_seconds=0, **keywords)
    resumed = finetune("parts", **keywords)
    assert same_weights(weights(whole), weights(resumed)) and same_weights(
        before, weights("offline")
    )
    assert whole.record.online_outcome == resumed.record.online_outcome
    moved = {key for key, value in weights(whole).items() if not torch.equal(value, before[key])}
    assert moved and not any(key.startswith("units.") for key in moved)
    assert whole.record.updates == 50 and (name != "cal_ql" or whole.record.config["alpha"] == 0)


def test_the_record_has_a_curve_over_environment_steps_and_a_board_of_its_own(offbench_cli):
    offline = offbench.train("iql", PENDULUM, out="offline", **SMALL)
    words = (
        "finetune",
        "offline",
        "--online-steps",
        500,
        "--warmup-steps",
        400,
        "--progress-checks",
        1,
    )
    assert "Regret" in offbench_cli(*words, "--actor-learning-rate", 1e-9, "--out", "online").out
    (record,) = find_records(Path("online"))
    assert [point.step for point in record.curve] == [0, 450]
    assert record.online_outcome.lengths == (200, 200)  # the third was cut short
    mean = sum(record.online_outcome.returns) / 2
    assert record.online_outcome.regret == pytest.approx(
        100 * (-183.06 - mean) / (1207.56 - 183.06)
    )
    # It began from the offline weights.
    assert record.evaluation.returns[:2] == pytest.approx(
        offline.record.evaluation.returns, rel=1e-3
    )
    titles = [board.title for board in make_boards([offline.record, record])]
    assert titles == ["Single runs", "Fine-tuned online"]
    assert "never ranked" in offbench_cli("leaderboard", "check", "online", status=2).err


@pytest.mark.parametrize(("mode", "logged"), [("mixed", 50), ("warm-start", 0), ("guided", 0)])
def test_what_a_batch_is_made_of_and_who_acts(mode, logged):
    offbench.train("td3_bc", PENDULUM, out="offline", **SMALL)
    keywords = {"out": "online", "online_steps": 400, "mode": mode, "warmup_steps": 300}
    spec = finetuning_spec(Path("offline"), keywords)
    spec.parent.agent.act = lambda step, memory: torch.ones(1, 1)
    policy, history = spec.build(100), History()
    data = OnlineData(spec, policy)
    data.keep_up(history)
    played = torch.cat([episode["observations"] for episode in history.episodes])
    speeds = set(policy.units.observations(played)[:, 2].tolist())
    drawn = data.transitions(100).observations[:, 2].tolist()
    assert sum(speed not in speeds for speed in drawn) == pytest.approx(logged, abs=3)
    by_guide = [int((episode["actions"] == 2).sum()) for episode in history.episodes]
    assert by_guide == ([200, 180] if mode == "guided" else [0, 0])


def test_it_keeps_the_runs_environment_and_reads_its_file_by_the_same_flags():
    rng = np.random.default_rng(0)
    lines = [",".join(f"{value:.3f}" for value in row) for row in rng.uniform(-1, 1, (40, 5))]
    Path("log.csv").write_text("\n".join(["x,y,w,push,gain", *lines]))
    reading = {
        "observations": ["x", "y", "w"],
        "actions": "push",
        "reward": "gain",
        "time_limit": 8,
    }
    world = {"env_kwargs": {"g": 2.0, "max_episode_steps": 8}, "reference_returns": (-50, 0)}
    offline = offbench.train(
        "iql", "log.csv", env="Pendulum-v1", out="offline", **reading, **world, **SMALL
    )
    record = finetune("same", online_steps=16, **reading).record
    assert record.environment == offline.record.environment and "--reward gain" in record.command
    assert record.online_outcome.lengths == (8, 8) and record.online_outcome.regret is not None
    other = finetune("other", online_steps=8, env_kwargs={"g": 5.0}, **reading).record.environment
    assert (other.kwargs, other.max_episode_steps, other.references) == ({"g": 5.0}, 8, None)
    with pytest.raises(OffbenchError, match="flags that it was read with"):
        finetune("bare", online_steps=8)


def guide_steps(returns, first_length):
    curriculum = Curriculum()
    for value in returns:
        curriculum.observe(value, first_length)
    return curriculum.guide_steps


def test_the_guide_withdraws_only_while_the_returns_hold_up():
    assert guide_steps([100], 50) == guide_steps([100, 95], 50) == 45
    assert guide_steps([100, 95, 95], 50) == 40
    assert guide_steps([100, 95, 95, 10, 10, 10, 100], 50) == 40
    assert guide_steps([-100, -105, -105], 50) == 40
    assert guide_steps([100] * 40, 50) == 0


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("dt", {}, "has a memory"),
        ("iql", {"mode": "warm"}, "Did you mean warm-start"),
        ("iql", {"mode": "warm-start"}, "leave none to learn in"),
        ("iql", {"width": 16}, "weights do not fit"),
        ("iql", {"reward_scale": 2}, "cannot change"),
        ("iql", {"out": "offline"}, "a new folder"),
        ("iql", {"dataset": random_rows()}, "not this run's data"),
        ("iql", {"env": "none"}, "needs an environment"),
        ("iql", {"offline_share": 1}, "below 1"),
    ],
)
def test_mistakes_are_refused_before_any_step(name, keywords, message):
    offbench.train(name, PENDULUM, out="offline", **SMALL)
    with pytest.raises(OffbenchError, match=message):
        finetune(**{"out": "online", "online_steps": 100} | keywords)
    assert not Path("online").exists()


@pytest.mark.slow
def test_an_untrained_policy_learns_online():
    offline = offbench.train("cal_ql", PENDULUM, out="offline", steps=1, width=64).record
    keywords = {"mode": "warm-start", "warmup_steps": 1000, "online_steps": 8000, "episodes": 10}
    assert (
        offline.evaluation.score < 20
        and finetune("online", **keywords).record.evaluation.score > 80
    )


def test_rlpd_starts_afresh_updates_often_and_keeps_episodes_for_the_next_run(offbench_cli):
    offbench.train("dt", PENDULUM, steps=2, width=8, out="run", **FAST)
    command = "finetune", "run", "--online-steps", 230, "--warmup-steps", 220, "--episodes", 1
    command += "--mode", "rlpd", "--progress-checks", 0
    offbench_cli(*command, "--out", "first")
    record = read_record(Path("first/result.json"))
    assert (record.entry, record.updates, record.config["actor_period"]) == ("rlpd", 200, 20)
    kept = offbench.load_dataset("first/episodes")
    assert kept.lengths.tolist() == [200, 30] and kept.has_final.all() and kept.truncated.all()
    assert kept.returns[0] == pytest.approx(record.online_outcome.returns[0], rel=1e-5)

    spec = finetuning_spec(
        Path("run"), {"mode": "rlpd", "online_steps": 6000, "pool": "first/episodes", "out": "next"}
    )
    assert spec.task.dataset.steps == offbench.load_dataset(PENDULUM).steps + 230
    assert spec.identity().online.pool[0].hash == kept.content_hash
    pooled = *command[:6], "--pool", "first/episodes", "--out", "other"
    assert "--pool needs new weights" in offbench_cli(*pooled, status=2).err


@pytest.mark.parametrize(("own", "mode"), [(-100, "warm-start"), (-700, "mixed"), (-1500, "rlpd")])
def test_a_mode_is_suggested_from_the_policys_return_and_the_logs(own, mode, caplog):
    run = offbench.train("bc", PENDULUM, steps=1, out="run", **FAST)
    record = run.record.replace(evaluation=run.record.evaluation.replace(mean_return=own))
    Path("run/result.json").write_text(record.to_json())
    with caplog.at_level("INFO"):
        finetuning_spec(Path("run"), {"online_steps": 10, "out": "next"})
    assert f"--mode {mode}" in caplog.text


def test_a_masked_runs_episodes_are_kept_with_their_masks():
    offbench.train("dqn", slots_log(), env=Slots, steps=2, out="run", **FAST)
    flags = {"online_steps": 15, "dataset": slots_log(), "out": "next", "progress_checks": 0}
    execute(finetuning_spec(Path("run"), flags), lambda *_: None)
    kept = offbench.load_dataset("next/episodes")
    assert kept.observations.shape == (15, 1)
    assert kept.extra("action_mask")[np.arange(15), kept.actions].all()
