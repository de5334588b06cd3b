"""Taking and comparing the fingerprints of the shipped rows: `make fingerprints`."""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from offbench.catalog.load import load_dataset
from offbench.code import shared
from offbench.code.algorithm_files import find_algorithm
from offbench.code.versions import meaning_hash
from offbench.contract import settings
from offbench.data.dataset import Dataset
from offbench.data.sampler import Sampler
from offbench.evaluation.known_code import is_shipped
from offbench.evaluation.policy import Policy
from offbench.protocol.fingerprints import (
    FINGERPRINTS,
    SHARED_FILE,
    Fingerprint,
    Probe,
    is_vouched_for,
    read_fingerprint,
    shared_versions,
)
from offbench.protocol.record import Record
from offbench.protocol.results import BASELINES, find_records
from offbench.run.graph.eager import EagerUpdater
from offbench.run.resolving import make_spec
from offbench.support import devices, randomness, resources
from offbench.support.files import source_hash, write_text

SEED, ROUNDS, ACTIONS = 100, 4, 3
LARGEST_BATCH = 64  # so that a `paper` config takes seconds too
# Of a series' largest value. Between AVX-512, AVX2 and plain kernels, figures differ by under 1e-5.
TOLERANCE = 5e-4
_MAZE, _OTHER = "offbench/pointmaze/medium-v0", "offbench/hopper/mixed-v0"
_DISCRETE = "offbench/cartpole/mixed-v0"
WITHOUT_ROWS = FINGERPRINTS / "without-rows"

Figures = dict[str, list[float]]


def measure(algorithm: str, dataset: str, values: dict[str, Any], steps: int) -> Figures:
    """Each metric at each update, how far each network moved, and the actions that follow."""
    values = values | {"batch_size": min(values["batch_size"], LARGEST_BATCH)}
    spec = make_spec(algorithm, _data_for(algorithm, dataset), {"env": "none", "seed": SEED})
    spec = replace(spec, config=settings.build_config(type(spec.config), values))
    task = spec.task
    figures: Figures = defaultdict(list)
    with devices.threads(1), randomness.seeded(SEED, devices.CPU):
        policy = spec.build(steps)
        before = _networks(policy)
        update = EagerUpdater(policy.agent, Sampler(task.dataset, policy.units), devices.CPU)
        for phase in [*dict.fromkeys(map(policy.agent.phase, range(steps)))] * ROUNDS:
            names, metrics = update(phase)
            for name, value in zip(names, metrics.tolist(), strict=True):
                figures[name].append(value)
        for name, weights in _networks(policy).items():
            figures[f"{name} moved"] = [(weights - before[name]).norm().item()]
        goal = task.dataset.observations[-1] if policy.agent.takes_goals else None
        with policy.evaluating():
            for observation in task.dataset.observations[:ACTIONS]:
                figures["actions"] += np.ravel(policy.act(observation, 1.0, goal)).tolist()
    return {name: [float(f"{value:.6g}") for value in series] for name, series in figures.items()}


def departures(stored: Fingerprint) -> Iterator[str]:
    """Where today's code differs. A metric that it has gained since is no difference."""
    for probe in stored.probes:
        today = measure(stored.algorithm, probe.dataset, probe.config, probe.steps)
        for name, then in probe.figures.items():
            now, slack = today.get(name, []), TOLERANCE * max(map(abs, then)) + 1e-7
            if len(now) != len(then) or not np.allclose(now, then, rtol=0, atol=slack):
                yield f"on {probe.dataset}, {name} was {then} and is {now}"


def shipped_rows() -> dict[Path, Path | None]:
    """Each fingerprint's file, and its row's. An algorithm that has no row gets one too."""
    rows = [
        row for row in sorted(BASELINES.glob("*/*.jsonl")) if not row.with_suffix(".py").exists()
    ]
    found: dict[Path, Path | None] = {
        FINGERPRINTS / r.parent.name / f"{r.stem}.json": r for r in rows
    }
    ranked = {row.stem for row in rows}
    names = [name for name in resources.algorithm_names() if name not in ranked]
    kept = sorted(WITHOUT_ROWS.glob("*.json"))  # they still vouch for older versions
    return found | dict.fromkeys([*kept, *(WITHOUT_ROWS / f"{name}.json" for name in names)])


def renew_all() -> list[str]:
    """Today's shared files are vouched for only if every fingerprint that uses them holds."""
    faults, versions, changed = [], shared_versions(), set[str]()
    for path, row in shipped_rows().items():
        if fault := renew(path, row, changed):
            faults.append(f"{row or path}: {fault}")
    if not faults:
        for name, source in shared.AS_IMPORTED.items():
            if not name.startswith("algorithms/"):
                known, today = versions.get(name, []), meaning_hash(source)
                versions[name] = (
                    known if today in known else [*known * (name not in changed), today]
                )
        write_text(SHARED_FILE, json.dumps(versions, indent=0, sort_keys=True) + "\n")
    return faults


def renew(path: Path, row: Path | None, changed: set[str]) -> str | None:
    """Store a fingerprint, or say why not. `changed` gains the files of one that had to change."""
    records, records_hash = (find_records(row), source_hash(row.read_bytes())) if row else ([], "")
    code = find_algorithm(records[0].algorithm.name if records else path.stem)
    own = code.code.files[shared.name_of(code.name)]
    stored = read_fingerprint(path) if path.exists() else None
    unchanged = stored and stored.records_hash == records_hash
    vouched = all(is_vouched_for(*version) for version in code.code.files.items())
    if stored and unchanged and vouched and own in stored.source_hashes:
        return None
    departure = next(departures(stored), None) if stored else None
    if departure and unchanged:
        cure = "run the row again" if row else "delete this file, so that older runs stand apart"
        return f"{departure}. Undo that change, or {cure}."
    changed.update(code.code.files if departure else ())
    hashes = (*(stored.source_hashes if stored and not departure else ()), code.source_hash, own)
    known = [] if departure else [r for r in records if is_shipped(r.algorithm)]
    for stamp in (record.algorithm for record in records if record not in known):
        if stamp.source_hash not in hashes:
            return f"its records are of another version of {code.name}.py. Run the row again."
    renewed = Fingerprint(
        algorithm=code.name,
        records_hash=records_hash,
        source_hashes=tuple(dict.fromkeys(hashes)),
        probes=stored.probes if stored and unchanged else tuple(_probes(records, code.name)),
    )
    write_text(path, renewed.model_dump_json() + "\n")
    return None


def _data_for(algorithm: str, name: str) -> Dataset:
    """With a made-up column for each extra that the algorithm needs."""
    dataset = load_dataset(name)
    column = (dataset.observations[:, 0] > np.median(dataset.observations[:, 0])).astype(np.float32)
    needed = find_algorithm(algorithm).agent_class.needs_extras
    return replace(dataset, extras=dict.fromkeys(needed, column)) if needed else dataset


def _probes(records: list[Record], algorithm: str) -> Iterator[Probe]:
    """On built-in data, which every checkout has and every processor reads alike."""
    cases = [
        (_MAZE if "maze" in record.dataset.id else _OTHER, record.config, record.planned_updates)
        for record in records
    ]
    if not records:
        continuous = "continuous" in find_algorithm(algorithm).agent_class.action_types
        name = _OTHER if continuous else _DISCRETE
        spec = make_spec(algorithm, _data_for(algorithm, name), {"env": "none"})
        cases = [(name, settings.as_dict(spec.config), 20_000)]
    for dataset, config, steps in {repr(case[:2]): case for case in cases}.values():
        figures = measure(algorithm, dataset, config, steps)
        yield Probe(dataset=dataset, config=config, steps=steps, figures=figures)


def _networks(policy: Policy) -> dict[str, torch.Tensor]:
    groups = defaultdict(list)
    for name, parameter in policy.agent.named_parameters():
        groups[name.partition(".")[0]].append(parameter.detach().flatten())
    return {name: torch.cat(parameters) for name, parameters in groups.items()}


if __name__ == "__main__":
    sys.exit("\n".join(renew_all()) or 0)
