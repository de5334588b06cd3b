"""Tables on a terminal, and in a pipe."""

import sys

import pytest

from offbench.cli.output import print_table

WHOLE = [
    "entry  first  second  third",
    "-----  -----  ------  -----",
    "iql        1       2      3",
]
FOLDED = ["entry  first  second", "-----  -----  ------", "iql        1       2"]
FOLDED += ["", "entry  third", "-----  -----", "iql        3"]


@pytest.mark.parametrize(
    ("terminal", "columns", "printed"), [(True, 27, WHOLE), (True, 26, FOLDED), (False, 9, WHOLE)]
)
def test_only_a_terminal_folds_a_wide_table(terminal, columns, printed, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    print_table(["entry", "first", "second", "third"], [["iql", "1", "2", "3"]])
    assert capsys.readouterr().out.splitlines() == printed
