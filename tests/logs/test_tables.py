"""Logs as tables, and `offbench data import`."""

import io
from pathlib import Path

import minari
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offbench
from offbench import OffbenchError

CLEAN = """episode,step,obs_0,obs_1,action,reward,terminated
1,0,0.5,1250.5,-0.25,1,false
1,1,1.5,2.0,0.75,2,true
2,0,10.5,3.0,0.5,3,false
2,1,11.5,4.0,0.25,4.5,false
2,2,12.5,5.0,,,
"""
HEADER, *BODY = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def load(contents, **columns):
    Path("log.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return offbench.load_dataset("log.csv", **columns)


def frame(text=CLEAN):
    return pd.read_csv(io.StringIO(text))


def test_a_clean_log():
    dataset = load(CLEAN)
    assert dataset.observations.tolist() == [[0.5, 1250.5], [1.5, 2], [10.5, 3], [11.5, 4]]
    assert dataset.actions.tolist() == [[-0.25], [0.75], [0.5], [0.25]]
    assert dataset.returns.tolist() == [3, 7.5]
    assert dataset.terminated.tolist() == [True, False]
    assert dataset.has_final.tolist() == [False, True]
    assert dataset.final_observations[1].tolist() == [12.5, 5]


SAVED_OTHERWISE = {
    "semicolons and decimal commas": EUROPEAN,
    "thousands marks": EUROPEAN.replace("1250,5", "1.250,5"),
    "quoted thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": ("Pumpe Süd\n" + CLEAN).replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("obs_", "Obs "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "title": "Episode log, reward trial 3,,,,,\nexported,today\n\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "header repeated": "\n".join([HEADER, *BODY[:2], HEADER, *BODY[2:]]),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "short last row": CLEAN.replace(",,,", ""),
    "newest first": "\n".join([HEADER, *reversed(BODY)]),
    "spelled-out gaps": CLEAN.replace(",,,", ",NaN,NA,null"),
    "unicode minus": CLEAN.replace("-0.25", "−2.5E-1"),
    "index column": frame().to_csv(),
    "columns reversed": frame().iloc[:, ::-1].to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_file_as_people_save_it_gives_the_same_result(form):
    assert load(SAVED_OTHERWISE[form]).content_hash == load(CLEAN).content_hash


def test_data_frames_and_parquet_give_the_same_result():
    frame().to_parquet("log.parquet")
    vectors = frame().assign(obs=lambda f: list(f[["obs_0", "obs_1"]].to_numpy()))
    vectors = vectors.drop(columns=["obs_0", "obs_1"])
    vectors.to_parquet("vectors.parquet")
    vectors.to_csv("vectors.csv")
    sources = [frame(), frame().convert_dtypes(), frame().set_index(["episode", "step"]), vectors]
    sources += ["log.parquet", "vectors.parquet", "vectors.csv"]
    assert {offbench.load_dataset(s).content_hash for s in sources} == {load(CLEAN).content_hash}


@given(st.permutations(BODY), st.sampled_from([",", ";", "\t", "|"]))
def test_rows_in_any_order_are_sorted_by_episode_and_time(body, delimiter):
    shuffled = "\n".join([HEADER, *body]).replace(",", delimiter)
    assert load(shuffled).content_hash == load(CLEAN).content_hash


@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1), st.booleans()
)
def test_numbers_survive_the_round_trip(values, european):
    table = pd.DataFrame({"obs": values, "action": 0.5, "reward": 0})
    text = table.to_csv(**({"sep": ";", "decimal": ","} if european else {}))
    assert load(text).observations[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN.replace("1.5,2.0", "NaN,2.0"), r"row 2 \(line 3\), column 'obs_0': 'NaN' is not a"),
        (CLEAN.replace("1.5,2.0", ",2.0"), r"row 2 \(line 3\), column 'obs_0': the cell is empty"),
        ("title\n\n" + CLEAN.replace("4.5", "inf"), r"row 4 \(line 7\), column 'reward': 'inf'"),
        (CLEAN.replace("4.5", "1e99"), "'1e99' is not a finite"),
        (CLEAN.replace("0.75", "oops"), r"row 2 .* column 'action': 'oops' is not a number"),
        (CLEAN.replace("true", "maybe"), "'maybe' is neither true nor false"),
        (CLEAN.replace("3.0,0.5,3", "3.0,,"), "row 3 .* column 'action': the cell is empty"),
        (CLEAN.replace("5.0,,", "5.0,,7"), "'7' is a reward on a row with no action"),
        (CLEAN.replace("2,0,10", ",0,10"), "row 3 .* column 'episode': the cell is empty"),
        (CLEAN.replace("1250.5", "1,250.5"), "line 2 has 8 cells, and the header has 7"),
        (EUROPEAN.replace("4,5", "4.5"), "column 'reward': '4.5' is not a number"),
        ("obs;action;reward\n1,234;1;1", "'1,234' could be about one or about a thousand"),
        (CLEAN + BODY[2], "occurs twice in its episode"),
        (CLEAN.replace("obs_1", "obs_0"), "two columns called 'obs_0'"),
        (CLEAN.replace("action", "valve"), "no column that looks like actions.*--actions"),
        (HEADER, "a header but no rows"),
        ("1,2,3\n4,5,6", "no header"),
    ],
)
def test_a_fault_is_named_by_row_and_column(contents, message):
    with pytest.raises(OffbenchError, match=message):
        load(contents)


def test_a_nan_in_a_data_frame_names_its_row_and_column():
    table = pd.DataFrame({"temp": [1, 2, np.nan], "action": 0.5, "reward": 1})
    with pytest.raises(OffbenchError, match="row 2, column 'temp'"):
        offbench.load_dataset(table, observations="temp")


def test_a_flag_settles_an_ambiguous_number():
    text = "obs;action;reward\n1,234;1;1"
    assert load(text, decimal=",").observations.item() == pytest.approx(1.234)
    assert load(text, decimal=".").observations.item() == 1234


def test_numbered_columns_go_by_number_and_successors_by_name():
    dataset = load(
        "obs_10,obs_2,next_obs_2,next_obs_10,action,action_prob,reward\n10,2,3,11,.5,1,1"
    )
    assert dataset.observations.tolist() == [[2, 10]]
    assert dataset.final_observations.tolist() == [[3, 11]]
    assert dataset.action_space.columns == ("action",)


@pytest.mark.parametrize(
    "text",
    [
        "obs,action,reward,done\n0,.5,1,0\n1,.5,2,1\n5,.5,4,0",
        "obs,action,reward,done\n0,.5,1,0\n1,.5,2,0\n2,,,1\n5,.5,4,0",
        "obs,action,reward\n0,.5,1\n1,.5,2\n2,,\n5,.5,4",
        "t,obs,action,reward\n0,0,.5,1\n1,1,.5,2\n0,5,.5,4",
        "episode,obs,action,reward\na,0,.5,1\nb,5,.5,4\na,1,.5,2",
    ],
)
def test_episodes_are_found_however_they_are_marked(text):
    dataset = load(text)
    assert dataset.returns.tolist() == [3, 4]
    assert dataset.terminated.tolist() == ["done" in text, False]


def dated(*dates):
    return "time,obs,action,reward\n" + "".join(f"{d},{i},.5,1\n" for i, d in enumerate(dates))


def test_dates_sort_by_time_unless_day_and_month_could_be_swapped():
    def order(*dates, **columns):
        return load(dated(*dates), **columns).observations[:, 0].tolist()

    assert order("2024-01-01T10:00+02:00", "2024-01-01 09:00:00Z", "2023-12-31") == [2, 0, 1]
    assert order("01/02/2024", "13/01/2024") == [1, 0]
    assert order("10:00:00", "9:30:00") == [1, 0]
    assert order(1700000000000000001, 1700000000000000000) == [1, 0]
    with pytest.raises(OffbenchError, match="day/month or month/day"):
        order("01/02/2024", "02/01/2024")
    with pytest.raises(OffbenchError, match="row 2 .*'later' is not a time"):
        order("2024-01-01", "later")
    assert order("2024-01-01", "later", time="none") == [0, 1]


WHOLE = "episode,obs,action,reward\n0,0,0,1\n0,1,2,1\n0,2,1,1\n0,3,,\n"


def test_whole_numbers_in_text_are_discrete_which_is_said_and_can_be_overridden(offbench_cli):
    assert load(WHOLE).action_space.values == (0, 1, 2)
    assert "read as discrete" in offbench_cli("data", "import", "log.csv").out
    assert offbench.load_dataset(frame(WHOLE)).action_space.type == "discrete"
    assert load(WHOLE, action_type="continuous").action_space.type == "continuous"
    assert load(WHOLE, categories=range(5)).action_space.size == 5
    assert load("obs,action,reward\n0,20.0,1\n1,30.0,1").action_space.type == "continuous"
    with pytest.raises(OffbenchError, match="row 2 .*'2' is not one of --categories"):
        load(WHOLE, categories=[0, 1])


def test_an_accent_stored_in_two_ways_is_one_action():
    dataset = load("obs,action,reward\n0,ferm\u00e9,1\n1,Ferme\u0301,1\n2,ouvert,1\n3,ferm\u00e9,1")
    assert dataset.action_space.values == ("ferm\u00e9", "ouvert")
    assert dataset.actions.tolist() == [0, 0, 1, 0]


PUMPS = """Pump log
Unit;When;Temp;Level;Valve;Speed;Profit;Failed;Operator
B;2024-05-01 08:01;20,5;3;shut;60;4;no;kim
A;2024-05-01 08:01;31,5;2;Open;75;2;yes;kim

A;2024-05-01 08:00;30,5;1;open;50;1;no;kim
B;2024-05-01 08:02;21,5;4;;;;;kim
B;2024-05-01 08:00;19,5;2;open;10;8;no;kim
C;2024-05-01 08:00;15,5;2;;;;;kim
"""
PUMP_FLAGS = ["--observations", "temp", "level", "--reward", "profit", "--episode", "unit"]
PUMP_FLAGS += ["--time", "when", "--terminated", "failed"]


def test_import_maps_columns_and_accounts_for_every_row(offbench_cli):
    Path("pumps.csv").write_text(PUMPS)
    bounds = "--action-low", "-0", "--action-high", 100
    printed = offbench_cli(
        "data", "import", "pumps.csv", *PUMP_FLAGS, "--actions", "speed", *bounds
    ).out
    assert (
        "pumps.csv has 9 rows: 4 steps, 1 final observations, 1 lone observations with no step, "
        "left out, 1 header, 1 above the header, 1 blank."
    ) in printed
    assert "not used: Valve, Operator" in printed
    first, second = theirs = minari.load_dataset("logs/pumps-v0")
    assert (theirs.action_space.low, theirs.action_space.high) == (0, 100)
    assert (first.actions.tolist(), first.terminations.tolist()) == ([[50], [75]], [False, True])
    assert second.observations.tolist() == [[19.5, 2], [20.5, 3], [21.5, 4]]
    policy = offbench.load_policy(offbench.train("iql", "logs/pumps-v0", steps=2))
    assert 0 <= policy.act({"Level": 2, "Temp": 20}) == policy.act([20, 2]) <= 100


def test_a_policy_trained_on_named_actions_answers_with_a_name(offbench_cli):
    Path("pumps.csv").write_text(PUMPS)
    categories = "--categories", "shut", "open", "flush"
    offbench_cli(
        "data",
        "import",
        "pumps.csv",
        *PUMP_FLAGS,
        "--actions",
        "valve",
        *categories,
        "--out",
        "set",
    )
    assert offbench.load_dataset("set").actions.tolist() == [1, 1, 1, 0]
    policy = offbench.load_policy(offbench.train("bc", "set", steps=60))
    assert [policy.act([20.5, 3]), policy.act([30.5, 1])] == ["shut", "open"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--actions", "sped"], "no column 'sped' for --actions. Did you mean Speed"),
        (["--actions", "temp"], "'Temp' is given two meanings"),
        (["--actions", "speed", "--action-low", 0], "Give both"),
        (["--actions", "speed", "--action-low", 5, "--action-high", 1], "must be below"),
    ],
)
def test_a_failed_import_writes_nothing(flags, message, offbench_cli):
    Path("pumps.csv").write_text(PUMPS)
    assert message in offbench_cli("data", "import", "pumps.csv", *PUMP_FLAGS, *flags, status=2).err
    assert minari.list_local_datasets() == {}


def test_another_encoding_is_named_with_a_flag():
    text = "episode;obs_температура;action;reward\n1;0,5;вкл;1\n1;1,5;выкл;1\n1;2,5;вкл;1\n"
    with pytest.raises(OffbenchError, match="--encoding"):
        load(text.encode("cp1251"))
    assert load(text.encode("cp1251"), encoding="cp1251").action_space.values == ("вкл", "выкл")
    for wrong in ("utf-8", "nonsense"):
        with pytest.raises(OffbenchError, match=f"does not fit --encoding {wrong}"):
            load(text.encode("cp1251"), encoding=wrong)
    assert "read as cp1252" in load(SAVED_OTHERWISE["windows"]).origin.notes[0]


def noted(*notes):
    lines = [f"1,{at},.5,1,{note}\n" for at, note in enumerate(notes)]
    return "episode,obs,action,reward,note\n" + "".join(lines)


def test_a_stray_quote_never_drops_rows():
    assert load(noted('a 5" pipe', "ok", 'a 6" pipe', '"two\nlines"', "ok")).steps == 5
    for closing in ("ok", 'free"'):
        with pytest.raises(OffbenchError, match="line 3 opens a quote"):
            load(noted("ok", '"stuck', "ok", closing, "ok"))


@pytest.mark.parametrize("label", ["Total", "Grand total:", "Summe"])
def test_a_row_of_totals_is_no_episode(label):
    dataset = load(f"{CLEAN}{label},,36.5,1264.5,1.25,10.5,\n")
    assert dataset.content_hash == load(CLEAN).content_hash
    assert "1 of totals, left out" in dataset.origin.account[0]


@pytest.mark.parametrize(
    "times",
    [
        ("9:00", "10:00", "11:00"),
        ("11:00 AM", "12:00 PM", "1:00 PM"),
        ("1/13/2024 12:00 AM", "1/13/2024 1:00 AM", "1/13/2024 1:00 PM"),
        ("1/13/24 9:00", "1/13/24 10:00", "1/14/24 0:00"),
        ("30.01.24", "31.01.24", "01.02.24"),
        ("12/30/24", "12/31/24", "1/1/25"),
        ("9-Jan-24", "10-Jan-24", "1-Feb-24"),
        ("2024/01/02", "2024/02/01", "2024/02/02"),
        ("9:59:59.5", "10:00:00", "10:00:00.5"),
    ],
)
def test_ordinary_dates_and_times(times):
    assert load(dated(*times)).observations[:, 0].tolist() == [0, 1, 2]
    assert load(dated(*reversed(times))).observations[:, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    "times",
    [
        ("22:00:00", "23:00:00", "00:00:00", "01:00:00"),
        ("2024-10-27 02:30", "2024-10-27 02:50", "2024-10-27 02:10", "2024-10-27 03:00"),
    ],
)
def test_a_clock_that_goes_back_for_a_known_reason_reorders_nothing(times):
    assert load(dated(*times)).observations[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("times", [(22, 23, 0, 1), ("11:00", "12:00", "1:00", "2:00")])
def test_a_clock_that_may_wrap_round_is_refused(times):
    with pytest.raises(OffbenchError, match="wraps round.*--time none"):
        load(dated(*times))
    assert load(dated(*times), time="none").observations[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "cell",
    [
        "[np.int32(3), np.int32(-2)]",
        "[ 3. -2.]",
        "(3, -2)",
        "array([3., -2.], dtype=float32)",
        "tensor([[ 3., -2.]])",
    ],
)
def test_a_vector_as_python_prints_it(cell):
    assert load(f'state,action\n"{cell}",1\n"{cell}",0\n').observations.tolist() == [[3, -2]] * 2


def test_a_vector_that_numpy_shortened_is_refused():
    with pytest.raises(OffbenchError, match="row 1 .* not a list of numbers"):
        load("state,action\n[1. 2. ... 8. 9.],1\n")


@pytest.mark.parametrize(
    ("cell", "values"),
    [("0.25,-1.0", [0.25, -1]), ("1 2.5e1", [1, 25]), ("3; 4", [3, 4]), ("3,5", [3.5])],
)
def test_a_vector_needs_no_brackets_unless_it_reads_as_one_number(cell, values):
    Path("log.csv").write_text("state,action,reward\n" + f'"{cell}",1,0\n' * 3)
    assert offbench.load_dataset("log.csv").observations.tolist() == [values] * 3
