"""Running a record again from its fields. Its `command` is for people, and is never executed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from offbench.code.algorithm_files import Algorithm, find_algorithm
from offbench.contract import settings
from offbench.envs.description import Environment
from offbench.evaluation.known_code import is_code_of
from offbench.protocol import key
from offbench.protocol.record import DataTools, Record
from offbench.protocol.results import BASELINES, locate_records
from offbench.protocol.suite import Entry
from offbench.run.base import is_refiner
from offbench.run.resolving import make_spec
from offbench.run.spec import Spec
from offbench.support import resources
from offbench.support.errors import OffbenchError
from offbench.support.files import source_hash


def pick_record(where: str, dataset: str | None, seed: int | None, at: int | None = None) -> Record:
    """`where` is a run, a file of records, or a shipped row such as core/iql."""
    path, shipped = Path(where).expanduser(), BASELINES / f"{where}.jsonl"
    records = [
        r for _, r in locate_records(shipped if shipped.is_file() and not path.exists() else path)
    ]
    found = [
        record
        for record in records
        if dataset in (None, record.dataset.id, record.dataset.id.removeprefix("offbench/"))
        if seed in (None, record.seed) and at in (None, record.updates)
    ]
    if len(found) != 1:
        datasets = ", ".join(dict.fromkeys(record.dataset.id for record in records)) or "none"
        seeds = ", ".join(map(str, sorted({record.seed for record in records}))) or "none"
        rungs = sorted({record.updates for record in records if record.status == "stopped"})
        raise OffbenchError(
            f"{len(found)} records in {where} match, and one must. Choose with --dataset "
            f"({datasets}) and --seed ({seeds})"
            + f" and --at ({', '.join(map(str, rungs))})" * bool(rungs)
            + "."
        )
    return found[0]


def spec_again(
    record: Record,
    out: Path,
    code: str | None,
    data: str | None,
    device: str,
    entry_points: bool,
    **reading: Any,
) -> Spec:
    """`reading` says how to read the file `data`, as in `load_dataset`."""
    tools = record.data_tools or DataTools()
    if record.online or tools.outside_input:
        raise OffbenchError(
            "This run began from a policy, from demonstrations or from preferences, which a record "
            "does not hold. Its `command` says how to run it again with them."
        )
    if record.environment and record.environment.rewards:
        raise OffbenchError("This run was scored by a user's functions. Its `command` names them.")
    if record.trained_elsewhere:
        raise OffbenchError("This policy was trained elsewhere, so offbench cannot train it again.")
    if record.extended_from:
        raise OffbenchError("This run was extended. Its `command` says how to run it again.")
    algorithm = _algorithm(record, code)
    if is_refiner(algorithm.agent_class):  # its config may name any file as the base
        raise OffbenchError("This run refines another. Its `command` says how to run it again.")
    # So that a record's config cannot carry flags of the harness.
    settings.require_known(
        algorithm.name, record.config, settings.setting_names(algorithm.agent_class)
    )
    keywords = {
        **reading,
        **record.config,
        **tools.flags(),
        "preset": record.preset,
        "steps": record.planned_updates,
        "stop_at": record.updates if record.status == "stopped" else None,
        "precision": record.precision,
        "seed": record.seed,
        "compile": record.mode != "eager",
        "threads": record.threads,
        "episodes": len(record.evaluation.returns) if record.evaluation else None,
        "progress_checks": 0,
        "device": device,
        "allow_entry_points": entry_points,
        "out": out,
    }
    entry = Entry(name=record.entry, algorithm=code or algorithm.name)
    environment = record.environment
    if environment and ":" in environment.id:  # Gymnasium would import the part before it
        raise OffbenchError(f"The record's environment {environment.id} names a module to import.")
    spec = make_spec(entry, data or record.dataset.id, keywords)
    own = spec.task.environment
    if _described(own) != _described(environment):
        keywords["env"] = environment.id if environment else "none"
        if environment:
            limit = {"max_episode_steps": environment.max_episode_steps}
            keywords["env_kwargs"] = environment.kwargs | limit
            keywords["reference_returns"] = environment.references
            keywords |= {"lifetime": environment.lifetime, "held_out_tasks": environment.task_ids}
        spec = make_spec(entry, data or record.dataset.id, keywords)
    another_draw = record.dataset.recipe and spec.dataset.recipe == record.dataset.recipe
    if spec.dataset.hash != record.dataset.hash and not another_draw:
        raise OffbenchError(
            f"{spec.dataset.id} is not the data that the record was trained on: the hashes differ. "
            "Name the right file with --data, and repeat any flags that said how to read it."
        )
    return spec.but(in_cohort=record.mode == "cohort")


def _described(environment: Environment | None) -> object:
    return environment and environment.model_dump(exclude={"entry_point", "comparability", "code"})


def _algorithm(record: Record, code: str | None) -> Algorithm:
    stamp = record.algorithm
    if code:
        path = Path(code).expanduser()
        if path.is_file() and source_hash(path.read_bytes()) != stamp.source_hash:
            raise OffbenchError(f"{code} is not the file that made this record: the hashes differ.")
        algorithm = find_algorithm(code)
        if not algorithm.built_in and not is_code_of(algorithm, stamp):
            raise OffbenchError(f"{code} imports other helper modules than made this record.")
        return algorithm
    if stamp.built_in and stamp.name in resources.algorithm_names():
        return find_algorithm(stamp.name)
    raise OffbenchError(
        f"This record needs the algorithm {stamp.name!r}, and offbench runs no code that a record "
        "asks for. Read its file, and if you trust it, name it with --algorithm FILE.py."
    )


def same_outcome(old: Record, new: Record) -> bool:
    return (old.status, old.updates, old.evaluation) == (new.status, new.updates, new.evaluation)


def differences(old: Record, new: Record) -> list[str]:
    """What might explain another outcome."""

    def facts(record: Record) -> dict[str, object]:
        return {
            "offbench's commit": record.commit,
            "the device": record.device,
            "the mode": record.mode,
        }

    keys = (
        key.of_code(r.algorithm) | key.of_benchmark(r.dataset.hash, r.environment)
        for r in (old, new)
    )
    then, now = facts(old) | old.versions, facts(new) | new.versions
    return key.differences(*keys) + [
        f"{name} was {value or 'not known'}, and is {now[name] or 'not known'}"
        for name, value in then.items()
        if now.get(name, value) != value
    ]
