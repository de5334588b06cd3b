"""The list of algorithms is read from their files."""

import re
from types import SimpleNamespace

import pytest

from offbench.code.algorithm_files import find_algorithm
from offbench.reporting.evidence import in_words
from offbench.reporting.roster import roster
from offbench.support import resources


def test_the_command_lists_every_method_under_its_family(offbench_cli):
    printed = offbench_cli("algorithms").out
    assert sorted(re.findall(r"^  (\w+)", printed, re.MULTILINE)) == resources.algorithm_names()
    assert re.search(
        r"^Cloning\n  bc +Behaviour [Cc]loning +- +continuous, discrete", printed, re.M
    )
    assert re.search(
        r"^  cql +Conservative Q-Learning +rewards +continuous, discrete", printed, re.M
    )


def test_what_a_method_needs_and_passes_follows_its_class(monkeypatch):
    def idql():
        return next(each for each in roster()["Generative"] if each.name == "idql")

    assert idql().passes == ("values", "stitching", "two_modes (greedy = False)")
    assert (idql().needs, idql().accepts) == (("rewards",), ("continuous", "n-step"))
    changes = {"imitates": True, "takes_goals": True, "takes_images": True}
    for name, value in (changes | {"claims": {"values": False, "goals": True}}).items():
        monkeypatch.setattr(find_algorithm("idql").agent_class, name, value)
    assert (idql().needs, idql().passes) == (("a goal to act",), ("goals",))
    assert "images" in idql().accepts


@pytest.mark.parametrize(
    ("verdicts", "said"),
    [
        ([], "on a board (core)"),
        (["matches"] * 2, "on a board (core); 2 of 2 published scores match"),
        (["matches", "below", "matches"], "on a board (core); 2 of 3 published scores match"),
        (["matches"] * 3 + ["above", "not run"], "reproduces published scores (3 of 4)"),
    ],
)
def test_evidence_follows_the_verdicts(verdicts, said):
    assert in_words(["core"], [SimpleNamespace(verdict=each) for each in verdicts]) == said


def test_evidence_comes_from_the_shipped_records(offbench_cli):
    printed = offbench_cli("algorithms").out
    assert re.search(r"^  rvs .*on a board \(core\)", printed, re.MULTILINE)
    assert re.search(r"^  dqn .*diagnostics only", printed, re.MULTILINE)
