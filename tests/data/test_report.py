"""`offbench data report` and the measures in it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import CARTPOLE, PENDULUM, random_rows, rows, save_hdf5

import offbench
from offbench.catalog import listing
from offbench.data import diagnostics, faults
from offbench.envs.description import Environment, References
from offbench.reporting import charts


def test_trajectory_quality():
    dataset = offbench.load_dataset(rows(range(3), [10, 20, 60], terminals=[1, 1, 1]))
    assert diagnostics.trajectory_quality(dataset, None).value == pytest.approx(20 / 50)
    environment = Environment(id="x", references=References(random=-20, expert=80))
    assert (
        diagnostics.trajectory_quality(dataset.with_origin(environment=environment), None).value
        == 0.5
    )


def test_coverage_joins_state_and_action_on_a_shared_grid():
    def pairs(states, actions):
        return offbench.load_dataset(rows(states) | {"actions": np.array(actions, float)})

    narrow, wide = pairs([0, 0.01, 10, 10], [10, 10, 0, 0]), pairs([0, 0, 10, 10], [0, 10, 0, 10])
    assert diagnostics.coverage(narrow, wide, 100).value == 2 / 4
    assert diagnostics.coverage(wide, narrow, 100).value == 4 / 2
    assert diagnostics.coverage(narrow, None, 100).value == 2 / 4


@pytest.mark.parametrize("name", listing.built_in())
def test_resets_are_suspected_only_once_their_marks_are_gone(name):
    dataset = offbench.load_dataset(name)
    assert len(diagnostics.suspected_resets(dataset)) == 0
    found = diagnostics.suspected_resets(offbench.load_dataset(rows(dataset.observations)))
    assert set(found + 1) <= set(dataset.ends) and len(found) > dataset.episodes * 0.7


def test_the_page_warns_and_keeps_a_users_text_as_text(offbench_cli):
    time = np.arange(300)
    table = {
        "obs_<script>": 5.0,
        "obs_x": time % 100,
        "obs_y": 0.5 * time,
        "action": np.sin(time) * 3,
    }
    pd.DataFrame(table | {"reward": time % 2}).to_csv("log.csv")
    printed = offbench_cli("data", "report", "log.csv", "--env", "Pendulum-v1").out
    page = Path("log-csv-report.html").read_text()
    for warning in (
        "tell an agent nothing: obs_",
        "out of bounds",
        "2 unmarked resets",
        "after step 99 of",
    ):
        assert warning in printed and warning in page
    assert "obs_&lt;script&gt;" in page and not re.search("<script|src=|href=|url\\(|http", page)
    assert page.count("<svg") == 4 + 2 * 3


def test_reports_of_discrete_data_of_one_step_and_against_a_reference(offbench_cli):
    offbench_cli("data", "report", CARTPOLE, "--reference", CARTPOLE, "--out", "a.html")
    assert "the commonest is" in Path("a.html").read_text()
    offbench_cli("data", "report", save_hdf5("one.h5", random_rows(1)), "--out", "b.html")
    assert "nan" not in Path("b.html").read_text()
    misfit = offbench_cli("data", "report", CARTPOLE, "--reference", PENDULUM, status=2)
    assert "cannot be the reference" in misfit.err
    assert ".html" in offbench_cli("data", "report", "one.h5", "--out", "one.h5", status=2).err


def test_the_page_says_what_it_could_not_check(offbench_cli):
    arrays = random_rows(200, action_size=1)
    printed = offbench_cli("data", "report", save_hdf5("a.h5", arrays), "--out", "a.html").out
    for gap in ("Whether the actions are within their bounds", "Whether resets went unmarked"):
        assert gap in printed and gap in Path("a.html").read_text()
    assert "<code>--action-low</code>" in Path("a.html").read_text()
    for remedy in (["--action-low", -1, "--action-high", 1], ["--env", "Pendulum-v1"]):
        assert "bounds" not in offbench_cli("data", "report", "a.h5", *remedy).out


def test_a_constant_reward_is_a_fault_only_where_it_prefers_nothing():
    def warned(reward, **ends):
        dataset = offbench.load_dataset(rows(range(4), [reward] * 4, **ends))
        return any("Every step pays" in warning for warning in diagnostics.warnings(dataset))

    assert not warned(1, terminals=[0, 1, 0, 1]) and not warned(-1, terminals=[0, 1, 0, 1])
    assert warned(0, terminals=[0, 1, 0, 1]) and warned(1, timeouts=[0, 1, 0, 1])


@pytest.mark.parametrize(("low", "width"), [(1000, 1), (0.5, 1e-4), (-20_000, 3), (0, 1)])
def test_a_narrow_axis_keeps_its_decimals(low, width):
    svg = charts.histogram("x", np.array([low, low + width]), "steps").svg
    shown = [float(x.replace(",", "")) for x in re.findall(r"middle;[^>]*>([^<]+)<", svg)]
    assert len(set(shown)) == len(shown) > 1 and np.ptp(np.diff(shown)) < width / 100
    assert all(low - width / 10 <= tick <= low + 1.1 * width for tick in shown)


def plant_log():
    rng, steps = np.random.default_rng(0), 600
    table = pd.DataFrame({"episode": [f"day{70 + row // 30}" for row in range(steps)]})
    for name in ("obs_heat", "obs_level", "action", "reward"):
        table[name] = rng.normal(size=steps).round(3)
    table["obs_valve"] = rng.normal(size=steps).cumsum().clip(-2, 2)  # long at its limits
    return table


@pytest.mark.parametrize("imported", [False, True])
def test_a_stuck_sensor_and_a_wild_reward_are_named_as_the_file_has_them(offbench_cli, imported):
    table = plant_log()
    table.to_csv("sound.csv", index=False)
    table.loc[400:, "obs_level"], table.loc[95, "reward"] = 0.0, 900
    table.to_csv("log.csv", index=False)
    if imported:
        offbench_cli("data", "import", "log.csv", "--out", "kept")
    said = offbench_cli("data", "report", "kept" if imported else "log.csv").out
    assert "obs_level is frozen for 200 steps in episodes day83 to day89" in said
    assert "The reward is 900 at step 5 of episode day73, line 97" in said
    assert "Nothing says which episodes terminated" in said  # which only the file could show
    sound = offbench_cli("data", "report", "sound.csv").out
    assert "frozen" not in sound and "other values" not in sound


@pytest.mark.parametrize("column", ["obs_heat", "action", "reward"])
@pytest.mark.parametrize(
    ("factor", "said"),
    [
        (0, "is frozen for 240 steps in episodes day82 to day89"),
        (100, r"is about (\d\d|1\d\d) times larger from episode day82 on"),
        (0.01, r"is about (\d\d|1\d\d) times smaller from episode day82 on"),
    ],
)
def test_any_column_may_stick_or_change_its_unit(column, factor, said):
    table = plant_log()
    table.to_csv("sound.csv", index=False)
    table.loc[360:, column] *= factor
    table.to_csv("log.csv", index=False)
    assert not any(faults.in_columns(offbench.load_dataset("sound.csv")))
    (found,) = filter(None, faults.in_columns(offbench.load_dataset("log.csv")))
    assert re.search(f"{column} {said}", found)


def test_a_prize_at_the_end_is_no_outlier_and_a_stepped_column_is_not_called_sound():
    table = plant_log().assign(obs_mode=np.arange(600) // 25 % 3)
    table.loc[[29, 59, 89], "reward"] = 500
    dataset = offbench.load_dataset(table)
    assert not any("other values" in warning for warning in diagnostics.warnings(dataset))
    assert any("hold still: obs_mode" in gap for gap in diagnostics.unchecked(dataset))
