"""The shipped board: every entry had the same chance, and its records are of that entry."""

from collections import Counter
from pathlib import Path

import pytest
from support import CORE

from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings
from offbench.evaluation.known_code import stamp_of
from offbench.protocol.fingerprints import read_fingerprint
from offbench.protocol.key import unvouched
from offbench.protocol.results import baselines, find_records
from offbench.protocol.suite import TUNED, find_entry, find_suite_entry, load_suite
from offbench.support.files import source_hash
from offbench.verify import fingerprint

ROWS = {
    f"{path.parent.name}/{path.stem}": (row, path)
    for path, row in fingerprint.shipped_rows().items()
}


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


def test_every_built_in_entry_has_a_whole_row_of_todays_settings_and_tuning():
    records = [r for r in baselines() if r.suite == CORE.stamp and r.entry in CORE.algorithms]
    assert len(CORE.algorithms) == 28
    assert Counter(record.entry for record in records) == dict.fromkeys(CORE.algorithms, 8 * 3)
    for record in records:
        entry = find_suite_entry(record.entry, CORE)
        assert record.tuning == entry.tuning, record.entry
        domain = "maze" if "maze" in record.dataset.id else "locomotion"
        preset = find_algorithm(entry.algorithm).agent_class.presets["small"]
        config, _ = settings.resolve(
            preset, preset.for_data(domain), entry.settings | entry.tuning.chosen[domain]
        )
        assert settings.as_dict(config) == settings.defaults(type(config)) | record.config


@pytest.mark.parametrize("name", ROWS)
def test_todays_code_behaves_as_the_code_that_made_the_row(name):
    row, path = ROWS[name]
    stored = read_fingerprint(path)
    rows_hash = source_hash(row.read_bytes()) if row else ""
    assert stored.records_hash == rows_hash, "run `make fingerprints`"
    stamps = [stamp_of(find_algorithm(stored.algorithm))]
    stamps += [record.algorithm for record in find_records(row)] if row else []
    assert not any(map(unvouched, stamps)), "run `make fingerprints`"
    assert list(fingerprint.departures(stored)) == []


def test_swapped_polyak_weights_void_a_row_and_renewing_does_not_hide_it(monkeypatch):
    module = find_algorithm("iql").agent_class.update.__globals__
    right = module["polyak_update"]
    monkeypatch.setitem(module, "polyak_update", lambda a, b, rate: right(a, b, 1 - rate))
    row, path = ROWS["core/iql"]
    found = " ".join(fingerprint.departures(read_fingerprint(path)))
    assert "value_loss was" in found and "target_critics moved was" in found
    copy = Path("iql.json")
    copy.write_bytes(path.read_bytes())
    monkeypatch.setattr(fingerprint, "is_vouched_for", lambda *_: False)  # as after a real edit
    assert "run the row again" in fingerprint.renew(copy, row, set())
    assert copy.read_bytes() == path.read_bytes()
