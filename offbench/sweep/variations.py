"""A suite and its entries, changed from the command line. What is changed gets another name."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from offbench.catalog import listing
from offbench.code.algorithm_files import find_algorithm
from offbench.contract import settings
from offbench.protocol.suite import Budget, Entry, Suite
from offbench.support.errors import OffbenchError, nearest

NO_LIMIT = 1e30

log = logging.getLogger(__name__)


def with_steps(suite: Suite, steps: int) -> Suite:
    """Every run takes `steps` updates, however many FLOPs they cost."""
    if suite.cells:
        changes: Any = {"cells": tuple(cell.replace(updates=steps) for cell in suite.cells)}
    else:
        acting = suite.budget.flops_per_action if suite.budget else None
        budget = Budget(updates=steps, flops=NO_LIMIT, flops_per_action=acting)
        changes = {"budget": budget, "rungs": ()}
    return suite.replace(name=f"{suite.name}-{steps}-steps", **changes)


def on_originals(suite: Suite) -> Suite:
    """On the published files in place of the remade ones, and at the presets' full length."""
    if not any(dataset.id in listing.remade() for dataset in suite.datasets):
        raise OffbenchError(f"--originals needs a suite of remade data, and {suite.name} has none.")
    original = listing.original_id
    plain = [(c.entry, c.dataset, c.settings) for c in suite.cells if c.algorithm is None]
    cells = tuple(
        cell.replace(dataset=original(cell.dataset), updates=None)
        for cell in suite.cells
        if (cell.algorithm, cell.dataset, cell.settings) not in plain  # it was only longer
    )
    entries = {cell.entry for cell in cells} or set(suite.algorithms)
    return suite.replace(
        name=f"{suite.name}-originals",
        budget=None,
        datasets=tuple(
            each.replace(id=original(each.id), recipe=None, hash=None)
            if each.id in listing.remade()
            else each
            for each in suite.datasets
        ),
        tuning_datasets=tuple(map(original, suite.tuning_datasets)),
        algorithms=tuple(name for name in suite.algorithms if name in entries),
        cells=cells,
    )


def vary(
    entries: Sequence[Entry],
    suite: Suite,
    values: Mapping[str, Sequence[Any]],
    other_flags: Iterable[str] = (),
) -> list[Entry]:
    """An entry for each combination of the values of those settings that its algorithm has."""
    if not values:
        return list(entries)
    known = [_setting_names(entry) for entry in entries]
    for name in values.keys() - set().union(*known):
        flags = {*other_flags, *(settings.flag(each) for names in known for each in names)}
        close = nearest(settings.flag(name), flags - {settings.flag(name)})
        hint = " Run the suite once for each --steps." if name == "steps" else close
        whose = entries[0].name if len(entries) == 1 else "any of these algorithms"
        raise OffbenchError(f"Unknown flag {settings.flag(name)}: not a setting of {whose}.{hint}")
    if suite.cells:
        raise OffbenchError(f"Each cell of {suite.name} fixes its settings. Use `offbench train`.")
    varied = []
    for entry, names in zip(entries, known, strict=True):
        if lacking := [name for name in values if name not in names]:
            log.warning("%s has no setting %s, and runs without.", entry.name, " or ".join(lacking))
        own = {name: each for name, each in values.items() if name in names}
        varied += [_changed(entry, chosen) for chosen in combinations(entry, suite, own)]
    return varied


def combinations(
    entry: Entry, suite: Suite, values: Mapping[str, Sequence[Any]]
) -> list[dict[str, Any]]:
    """Each one once, with its values checked and typed as the config holds them."""
    classes = _agent_classes(entry)
    able = [each for each in classes if values.keys() <= {*settings.setting_names(each)}]
    preset, found = settings.find_preset((able or classes)[0], suite.preset), []
    for chosen in itertools.product(*values.values()):
        changes = entry.settings | dict(zip(values, chosen, strict=True))
        config = settings.as_dict(settings.resolve(preset, {}, changes)[0])
        if (typed := {name: config[name] for name in values}) not in found:
            found.append(typed)
    return found


def _changed(entry: Entry, chosen: dict[str, Any]) -> Entry:
    """A tuned value would win over the one that was asked for, so it leaves the tuning."""

    def without(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in table.items() if name not in chosen}

    tuning = entry.tuning and entry.tuning.replace(
        searched=without(entry.tuning.searched),
        ranges=without(entry.tuning.ranges),
        chosen={domain: without(best) for domain, best in entry.tuning.chosen.items()},
    )
    return entry.replace(
        name="+".join([entry.name, *(f"{name}={_word(value)}" for name, value in chosen.items())]),
        settings=entry.settings | chosen,
        tuning=tuning if tuning and tuning.searched else None,
    )


def _word(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_word, value))
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")


def _agent_classes(entry: Entry) -> list[Any]:
    algorithm = find_algorithm(entry.algorithm)
    return [each.agent_class for each in (algorithm, algorithm.discrete_sibling) if each]


def _setting_names(entry: Entry) -> set[str]:
    return {name for each in _agent_classes(entry) for name in settings.setting_names(each)}
