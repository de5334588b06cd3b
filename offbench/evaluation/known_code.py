"""The users' own or edited algorithm files that have been trained on this machine, by their hash.

A policy file can only point at code that its reader has already chosen to run. So a run folder
from a stranger runs nothing, and one's own needs no flag.
"""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from pathlib import Path

from offbench.code import local_imports, shared
from offbench.code.algorithm_files import Algorithm, find_algorithm
from offbench.protocol import key
from offbench.protocol.record import SOURCE_COPY, AlgorithmStamp
from offbench.support import resources
from offbench.support.errors import OffbenchError
from offbench.support.files import cache_folder, source_hash, write_text

log = logging.getLogger(__name__)
_in_this_process: dict[str, Algorithm] = {}


def stamp_of(algorithm: Algorithm) -> AlgorithmStamp:
    return AlgorithmStamp(
        name=algorithm.name,
        source_hash=algorithm.source_hash,
        built_in=algorithm.built_in,
        helpers=local_imports.hashes(algorithm.helpers),
        code=algorithm.code,
    )


def is_code_of(algorithm: Algorithm, stamp: AlgorithmStamp) -> bool:
    """By the file alone, where the stamp is too old to list helpers."""
    ours = stamp_of(algorithm)
    return ours.source_hash == stamp.source_hash and stamp.helpers in (None, ours.helpers)


def is_shipped(stamp: AlgorithmStamp) -> bool:
    """Whether its file is a built-in one that a fingerprint vouches for."""
    return stamp.built_in and shared.name_of(stamp.name) not in key.unvouched(stamp)


def remember(algorithm: Algorithm, stamp: AlgorithmStamp) -> None:
    if is_shipped(stamp):
        return
    _in_this_process[stamp.code_hash] = _in_this_process[stamp.model_dump_json()] = algorithm
    if algorithm.path is None:
        return
    folder = cache_folder("algorithms") / stamp.code_hash
    try:
        write_text(folder / "original-path.txt", str(algorithm.path))
        local_imports.write_copies(folder / SOURCE_COPY, algorithm.source, algorithm.helpers)
    except OSError as error:
        log.warning("Loading this policy will need --algorithm: %s.", error)


def recall(stamp: AlgorithmStamp, policy_path: Path) -> Algorithm:
    built_in = stamp.built_in and stamp.name in resources.algorithm_names()
    if built_in and is_shipped(stamp) and _is_todays(stamp):
        return find_algorithm(stamp.name)
    for name in (stamp.model_dump_json(), stamp.code_hash):
        if name in _in_this_process:
            return _in_this_process[name]
    folder = cache_folder("algorithms") / stamp.code_hash
    if re.fullmatch("[0-9a-f]{64}", stamp.code_hash) and (folder / SOURCE_COPY).is_file():
        # The original if it is unchanged, because it may read other files beside it.
        for path in (
            Path((folder / "original-path.txt").read_text(encoding="utf-8")),
            folder / SOURCE_COPY,
        ):
            if path.is_file() and source_hash(path.read_bytes()) == stamp.source_hash:
                with suppress(OffbenchError):  # the original's helpers may be gone
                    if is_code_of(algorithm := find_algorithm(path), stamp):
                        return algorithm
    copy = policy_path.with_name(SOURCE_COPY)
    if built_in and not (copy.exists() and not _is_todays(stamp)):
        if not _is_todays(stamp):
            log.warning("This policy was trained by another version of %s.py.", stamp.name)
        return find_algorithm(stamp.name)
    example = f"--algorithm {copy}" if copy.exists() else "--algorithm FILE.py"
    raise OffbenchError(
        f"This policy needs the algorithm {stamp.name!r}, which has not been trained on this "
        f"machine, and offbench runs no code that a policy file asks for. If you trust it, name "
        f"it: {example} (in Python, algorithm=...)."
    )


def _is_todays(stamp: AlgorithmStamp) -> bool:
    today, own = stamp_of(find_algorithm(stamp.name)), shared.name_of(stamp.name)
    return key.unvouched(stamp, today).get(own) == key.unvouched(today, stamp).get(own)
