"""Whether a run had its suite's data and environment."""

from __future__ import annotations

from offbench.catalog import listing
from offbench.catalog.origins import known_origin
from offbench.envs.choice import Choice
from offbench.envs.description import Environment
from offbench.protocol.record import DatasetStamp, Record
from offbench.protocol.suite import SuiteDataset, suite_names
from offbench.reporting.rules.problems import Problems

LIBRARIES = ("gymnasium.", "gymnasium_robotics.", "offbench.")


def broken_rules(record: Record, dataset: SuiteDataset) -> Problems:
    yield from _data(record.dataset, dataset)
    if record.environment is None:
        yield "environment", "is null, so there is no score"
        return
    yield from _environment(record.environment, dataset)
    shipped, entry_point = record.suite and record.suite.name, record.environment.entry_point
    if shipped in suite_names() and entry_point and not entry_point.startswith(LIBRARIES):
        yield "environment.entry_point", "is not Gymnasium's or offbench's own code"


def _data(found: DatasetStamp, dataset: SuiteDataset) -> Problems:
    if dataset.hash not in (None, found.hash):
        yield "dataset.hash", f"is not the suite's, {dataset.hash}"
    built_in, remade = listing.built_in().get(dataset.id), listing.remade().get(dataset.id)
    if built_in and found.hash != built_in.hash and not dataset.hash:
        yield "dataset.hash", f"is not the data's, {built_in.hash}"
    if built_in and abs(built_in.mean_return - found.mean_return) > 0.01:
        yield "dataset.mean_return", f"is not the data's, {built_in.mean_return}"
    # A recipe stands in for the hash in a table's columns, so no other data may claim one.
    if found.recipe != (recipe := dataset.recipe or (remade.recipe.hash if remade else None)):
        yield "dataset.recipe", f"is not the suite's, {recipe}"
    for fault in remade.faults(mean_return=found.mean_return) if remade else ():
        yield "dataset.mean_return", f"is not that of a draw of this recipe: {fault}"


def _environment(found: Environment, dataset: SuiteDataset) -> Problems:
    origin = known_origin(dataset.id)
    own = origin and origin.environment
    # A record holds "Reach-v0" for "my_env:Reach-v0", and "my_env.Reach" for "my_env:Reach".
    named = dataset.env or ""
    if named and found.id not in (named.rpartition(":")[2], named.replace(":", ".")):
        yield "environment.id", f"is not the suite's, {named}"
        return
    if own and named and found.id != own.id:
        own = Environment(id=found.id, max_episode_steps=found.max_episode_steps)
    choice = Choice.of(None, dataset.env_kwargs, dataset.reference_returns)
    wanted = choice.applied_to(own or found)
    for field in Environment.model_fields:
        if getattr(found, field) != getattr(wanted, field):
            yield f"environment.{field}", f"is not the suite's, {getattr(wanted, field)}"
