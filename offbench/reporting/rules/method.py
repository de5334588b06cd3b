"""Whether a record's code and hyperparameters are those of the entry that it names."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from offbench.catalog import listing
from offbench.catalog.origins import known_origin
from offbench.data.origin import Origin
from offbench.envs.description import domain_of
from offbench.protocol.key import Key, differences, of_code, unvouched
from offbench.protocol.record import Record, Tuning
from offbench.protocol.suite import Suite, SuiteCell, named_entries
from offbench.reporting.rules.problems import Problems
from offbench.support import resources
from offbench.support.errors import OffbenchError


def broken_rules(record: Record, suite: Suite, cell: SuiteCell) -> Problems:
    for name, value in record.settings.items():
        if record.config.get(name) != value:
            yield f"settings.{name}", "is not what the config holds"
    if record.tuning:
        yield from _tuning(record, record.tuning)
    code = record.algorithm
    if code.built_in and code.name not in resources.algorithm_names():
        yield "algorithm.name", "is not a built-in algorithm"
        return
    if code.built_in and unvouched(code) and differences(of_code(code), _todays(code.name)):
        parts = ", ".join(unvouched(code))
        yield "algorithm.source_hash", f"is not that of any version of {parts} that is known"
    yield from _entry(record, suite, cell)
    if code.built_in:
        yield from _config(record, suite, cell)


def _tuning(record: Record, tuning: Tuning) -> Problems:
    for domain, chosen in tuning.chosen.items():
        for name, value in chosen.items():
            if value not in tuning.searched.get(name, ()):
                yield f"tuning.chosen.{domain}.{name}", f"{value} was never searched"
    origin, environment = known_origin(record.dataset.id), record.environment
    domain = origin.domain if origin else domain_of(environment.id if environment else "")
    for name, value in tuning.chosen.get(domain, {}).items():
        if not _same(value, found := record.settings.get(name)):
            yield f"settings.{name}", f"is {found}, and the search chose {value} for {domain}"


def _entry(record: Record, suite: Suite, cell: SuiteCell) -> Problems:
    """A built-in entry's name, or a cell, stands for one algorithm with certain settings."""
    entry = _entries().get(cell.algorithm or record.entry)
    if entry:
        sibling = _agent_class(entry.algorithm).discrete_sibling
        if not record.algorithm.built_in or record.algorithm.name not in (entry.algorithm, sibling):
            yield "entry", f"{record.entry} is a built-in entry's name, and this is other code"
    yield from changed_settings(record, suite, cell)


def changed_settings(record: Record, suite: Suite, cell: SuiteCell) -> Problems:
    entry = _entries().get(cell.algorithm or record.entry)
    if entry or suite.cells:
        due = (entry.settings if entry else {}) | cell.settings
        searched = record.tuning.searched if record.tuning else {}
        for name in sorted((due | record.settings).keys() - searched.keys()):
            if name not in due or not _same(due[name], record.settings.get(name)):
                yield f"settings.{name}", f"is not as in the entry {record.entry}, nor searched"


def _config(record: Record, suite: Suite, cell: SuiteCell) -> Problems:
    """A setting that the algorithm gained later stands at its default."""
    from offbench.contract import settings

    agent_class, origin = _agent_class(record.algorithm.name), known_origin(record.dataset.id)
    try:
        preset = settings.find_preset(agent_class, suite.preset)
        for_data = _for_data(preset, origin, record) if origin else {}
        config, steps = settings.resolve(preset, for_data, record.settings)
    except OffbenchError as error:
        yield "settings", str(error)
        return
    due: Mapping[str, Any] = settings.as_dict(config)
    found = settings.defaults(type(config)) | record.config
    for name in sorted(found.keys() | due.keys()):
        if name not in due:
            yield f"config.{name}", f"is not a setting of {record.algorithm.name}"
        elif origin and found.get(name) != due[name]:
            yield f"config.{name}", f"is not {due[name]}, which the preset and settings give"
    unlimited = not (suite.budget or cell.updates)
    if origin and unlimited and steps not in (None, record.planned_updates):
        yield "planned_updates", f"are not the preset's {steps:,}"


def _for_data(preset: Any, origin: Origin, record: Record) -> dict[str, Any]:
    ids = listing.original_id(origin.id), origin.id
    images = ids[0] in listing.ogbench() and listing.ogbench()[ids[0]].images
    changes = preset.for_data(origin.domain, origin.task, *ids, images=images)
    if origin.domain == "unknown":  # how its rewards are scaled depends on the run's age and flags
        changes |= {name: record.config[name] for name in changes.keys() & record.config.keys()}
    return changes


def _same(asked: Any, found: Any) -> bool:
    """TOML has no null, and an entry's value may be written as a flag's would be."""
    if isinstance(asked, str) and not isinstance(found, str):
        words = found if isinstance(found, list) else [found]
        return asked.lower() == ",".join(map(str, words)).lower() or _number(asked) == found
    return (list(asked) if isinstance(asked, tuple) else asked) == found


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


@cache
def _agent_class(built_in: str) -> Any:
    from offbench.code.algorithm_files import find_algorithm

    assert built_in in resources.algorithm_names()
    return find_algorithm(built_in).agent_class


@cache
def _todays(built_in: str) -> Key:
    """A row is run again after a change, and only then does it get a new fingerprint."""
    from offbench.code.algorithm_files import find_algorithm
    from offbench.evaluation.known_code import stamp_of

    return of_code(stamp_of(find_algorithm(built_in)))


_entries = cache(named_entries)
