"""The shipped board: every entry had the same chance, and its records are of that entry."""

from collections import Counter
from pathlib import Path

import pytest
from support import CORE

from offbench.files import source_hash
from offbench.loader import find_algorithm
from offbench.protocol.results import baselines
from offbench.protocol.suite import TUNED, find_entry, find_suite_entry, load_suite
from offbench.resources import ALGORITHMS


@pytest.mark.parametrize("name", sorted(path.stem for path in (TUNED / "core").iterdir()))
def test_each_tuned_entry_tried_its_own_four_settings_on_the_same_data_and_seed(name):
    entry = find_suite_entry(name, CORE)
    assert entry.replace(tuning=None) == find_entry(name)
    tuning = entry.tuning
    assert tuning.searched == find_algorithm(entry.algorithm).agent_class.search_space
    assert (tuning.runs, tuning.seeds, tuning.datasets) == (8, (100,), CORE.tuning_datasets)
    assert tuning.chosen.keys() == {"locomotion", "maze"}


def test_a_name_means_the_tuned_entry_on_the_shipped_suite_alone():
    assert find_suite_entry("bc", CORE).tuning
    assert not find_suite_entry("bc", load_suite("quick")).tuning
    assert not find_suite_entry("bc", CORE.replace(seeds=(7,))).tuning
    Path("bc.py").write_text("")
    assert not find_suite_entry("bc.py", CORE).tuning


def test_every_built_in_entry_has_a_whole_row_of_todays_file_and_tuning():
    records = [r for r in baselines() if r.suite == CORE.stamp and r.entry in CORE.algorithms]
    assert len(CORE.algorithms) == 18
    assert Counter(record.entry for record in records) == dict.fromkeys(CORE.algorithms, 8 * 3)
    for record in records:
        entry = find_suite_entry(record.entry, CORE)
        source = (ALGORITHMS / f"{entry.algorithm}.py").read_bytes()
        assert record.algorithm.source_hash == source_hash(source), record.entry
        assert record.tuning == entry.tuning, record.entry
        domain = "maze" if "maze" in record.dataset.id else "locomotion"
        assert entry.tuning.chosen[domain].items() <= record.config.items(), record.entry
