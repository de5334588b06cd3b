"""What the shipped code does on a few updates. Only this vouches that two versions behave alike."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from offbench.code import shared
from offbench.protocol import migrations
from offbench.support import resources
from offbench.support.schema import Model

FINGERPRINTS = resources.LEADERBOARD / "fingerprints"  # <suite>/<entry>.json
SHARED_FILE = FINGERPRINTS / "shared.json"  # for each shared file, the versions that they all fit


class Probe(Model):
    """A few seeded updates of every phase and a few actions, under one of the row's configs."""

    dataset: str
    config: dict[str, Any]
    steps: int  # the length of the run, which schedules depend on
    figures: dict[str, list[float]]


class Fingerprint(Model):
    migrations = migrations.FINGERPRINT

    format_version: int = 1
    algorithm: str
    records_hash: str  # of the row's file; empty for an algorithm that has no row
    source_hashes: tuple[str, ...]  # versions of the algorithm's file that give these figures
    probes: tuple[Probe, ...]


def read_fingerprint(path: Path) -> Fingerprint:
    return Fingerprint.parse(path.read_bytes(), path)


def is_vouched_for(file: str, version: str) -> bool:
    return version in _vouched().get(file, ())


def shared_versions() -> dict[str, list[str]]:
    return json.loads(SHARED_FILE.read_bytes())


@cache
def _vouched() -> dict[str, list[str]]:
    found = shared_versions()
    for stored in map(read_fingerprint, FINGERPRINTS.glob("*/*.json")):
        found.setdefault(shared.name_of(stored.algorithm), []).extend(stored.source_hashes)
    return found
