"""An environment's own files are part of what makes a run the same."""

import json
import shutil
from functools import cache
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv
from support import PENDULUM

import offbench

QUICK = {"steps": 2, "episodes": 1, "progress_checks": 0}


def twice_and_after(edit, dataset, **keywords):
    first, again = (offbench.train("bc", dataset, **keywords, **QUICK) for _ in range(2))
    edit()
    edited = offbench.train("bc", dataset, **keywords, **QUICK)
    assert first.folder == again.folder != edited.folder
    assert first.record.evaluation.returns != edited.record.evaluation.returns
    return first.record.environment.code.files


def test_edited_parameters_give_a_new_run_and_a_growing_log_does_not():
    class Configured(PendulumEnv):
        def __init__(self):
            with Path("history.txt").open("a") as history:
                history.write(str(len(Path("history.txt").read_text())))
            super().__init__(**json.loads(Path("plant.json").read_text()))

    plant = Path("plant.json")
    plant.write_text('{"g": 10}')
    limit = {"max_episode_steps": 20}
    files = twice_and_after(
        lambda: plant.write_text('{"g": 3}'), PENDULUM, env=Configured, env_kwargs=limit
    )
    assert [name for name in files if not name.endswith(".py")] == ["plant.json"]


def test_a_file_that_only_the_first_copy_reads_does_not_change_the_run():
    gravity = cache(lambda: float(Path("g.txt").read_text()))

    class Cached(PendulumEnv):
        def __init__(self):
            super().__init__(g=gravity())

    Path("g.txt").write_text("10")
    first, again = (offbench.train("bc", PENDULUM, env=Cached, **QUICK) for _ in range(2))
    assert first.folder == again.folder and "g.txt" in again.record.environment.code.files


def test_an_edited_mujoco_model_gives_a_new_run():
    with gym.make("Hopper-v5") as env:
        model = Path(shutil.copy(env.unwrapped.fullpath, "hopper.xml")).resolve()
    files = twice_and_after(
        lambda: model.write_text(model.read_text().replace('timestep="0.002"', 'timestep="0.003"')),
        "offbench/hopper/medium-v0",
        env="Hopper-v5",
        env_kwargs={"xml_file": str(model)},
    )
    assert list(files) == ["hopper.xml"]
