"""From what a user asked for to a spec. Mistakes are caught here, before the disk is touched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from offbench.agent import Agent, RefinerConfig
from offbench.code.algorithm_files import Algorithm, find_algorithm
from offbench.contract import settings
from offbench.logs.options import READ_KEYWORDS
from offbench.protocol.stamps import DataTools
from offbench.protocol.suite import Entry, Suite, find_entry
from offbench.run import folder, presets
from offbench.run.base import base_entry, is_refiner, options_for_base, takes_updates
from offbench.run.data_tools import apply_data_tools
from offbench.run.lifetimes import with_lifetimes
from offbench.run.options import RESERVED, Options
from offbench.run.own_units import in_harmless_units
from offbench.run.reuse import Reuse, settings_when_reusing
from offbench.run.spec import Spec
from offbench.run.task import Task, default_episodes, load_task, with_rewards
from offbench.support.devices import enough_memory, find_device
from offbench.support.errors import OffbenchError


@enough_memory()
def make_spec(source: Any, data: Any, keywords: dict[str, Any], suite: Suite | None = None) -> Spec:
    """From the arguments of `offbench.train`."""
    entry = find_entry(source) if isinstance(source, str) else source
    entry = entry if isinstance(entry, Entry) else None
    algorithm = find_algorithm(entry.algorithm if entry else source)
    own = settings.setting_names(algorithm.agent_class)
    options, given = Options.split(keywords, own)
    reading = {name: given.pop(name) for name in READ_KEYWORDS if name in given.keys() - own}
    find_device(options.device)
    entry = entry or Entry(name=algorithm.name, algorithm=algorithm.name)

    def task() -> Task:
        return load_task(data, reading, options.environment, options.allow_entry_points)

    return resolve(entry, algorithm, task, options, given, suite, reading=reading)


def resolve(
    entry: Entry,
    requested: Algorithm,
    load: Callable[[], Task],
    options: Options,
    given: dict[str, Any],
    suite: Suite | None = None,
    home: Path | None = None,
    reading: dict[str, Any] | None = None,
) -> Spec:
    """The data is loaded only once the flags are known to be sound."""
    changes = entry.settings | given
    _check_flags(requested, requested.discrete_sibling, changes)
    settings.find_preset(requested.agent_class, options.preset)
    loaded = load()
    algorithm = requested.for_actions(loaded.info.action_space.type)
    if entry.tuning:
        changes |= entry.tuning.chosen.get(loaded.info.domain, {}) | given
    reuse = None
    if options.reuse:
        reuse = Reuse.of(options.reuse.expanduser(), algorithm, loaded.content_hash)
        changes = settings_when_reusing(algorithm) | changes
    _check_flags(algorithm, None, changes)
    preset = settings.find_preset(algorithm.agent_class, options.preset)
    config, steps = settings.resolve(preset, presets.changes_for(preset, loaded, changes), changes)
    task = with_lifetimes(loaded, options, algorithm.agent_class.in_context)
    if options.rewards:
        task = with_rewards(task, options.rewards, algorithm.agent_class)
    task = apply_data_tools(task, options, algorithm, (reading or {}).get("encoding"))
    if reuse:
        task = replace(
            task, tools=(task.tools or DataTools()).replace(parent_hash=reuse.parent_hash)
        )
    usual = folder.default_folder(Path("runs"), entry.name, task.dataset.origin.id, options.seed)
    home = home or (options.out.expanduser() if options.out else usual)

    base = None
    if isinstance(config, RefinerConfig):
        chosen = base_entry(config.base, algorithm, suite)
        own_folder = options.out and not suite
        where = home / "base" if own_folder else folder.of_another_entry(home, chosen.name)
        code, passed_on = find_algorithm(chosen.algorithm), options_for_base(options, algorithm)
        base = resolve(chosen, code, lambda: loaded, passed_on, {}, suite, where, reading)
    task = in_harmless_units(task, base.config if base else config)
    length = options.steps or steps or (suite.rungs[-1] if suite and suite.rungs else None)
    counted = (suite and suite.budget) or not takes_updates(algorithm.agent_class)
    values, plain = settings.as_dict(config), settings.as_dict(preset.config)
    return Spec(
        entry=entry.name,
        algorithm=algorithm,
        config=config,
        task=task,
        dataset=task.stamp,
        options=options,
        home=home,
        named=options.out is not None,
        episodes=options.episodes or default_episodes(task.info.domain),
        length=None if counted else length,
        suite=suite,
        tuning=entry.tuning,
        settings={name: value for name, value in values.items() if name in changes},
        data_settings={k: v for k, v in values.items() if k not in changes and v != plain[k]},
        reading=reading or {},
        reuse=reuse,
        base=base,
    )


def _check_flags(algorithm: Algorithm, sibling: Algorithm | None, changes: dict[str, Any]) -> None:
    known = settings.setting_names(algorithm.agent_class)
    if taken := sorted(RESERVED.intersection(known)):
        raise OffbenchError(
            f"The config of {algorithm.name} has a field {taken[0]!r}, which is a flag of the "
            "harness. Rename it; the length of the run is `info.steps`."
        )
    refines = is_refiner(algorithm.agent_class)
    if refines and "standardize_observations" in changes:
        raise OffbenchError(f"{algorithm.name} sees the data as its base does. Set that there.")
    for method in ("act",) if refines else ("update", "act"):
        if getattr(algorithm.agent_class, method) is getattr(Agent, method):
            raise OffbenchError(f"{algorithm.agent_class.__name__} must define {method}().")
    known += settings.setting_names(sibling.agent_class) if sibling else []
    settings.require_known(
        algorithm.name, changes, [*known, *Options.model_fields, *READ_KEYWORDS, "dataset"]
    )
