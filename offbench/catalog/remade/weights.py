"""Finding a recipe's weights: ours in the package, and other people's by download."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from offbench.catalog import listing
from offbench.catalog.remade.pickled_weights import read_weights
from offbench.support.errors import OffbenchError, reading
from offbench.support.files import cache_folder, sha256
from offbench.support.resources import DATASETS

FOLDER_VARIABLE = "OFFBENCH_POLICIES"

log = logging.getLogger(__name__)


def load_weights(recipe: listing.Recipe) -> dict[str, np.ndarray]:
    """The very weights that the recipe names, or an error. Empty where it needs none."""
    if recipe.weights is None:
        return {}
    published = listing.policies().get(recipe.weights)
    path = _find(published) if published else DATASETS / recipe.weights
    with reading(path):
        checksum = sha256(path)
    if checksum != (published.sha256 if published else recipe.weights_hash):
        mend = f"Replace it by {published.url}." if published else "Reinstall offbench."
        raise OffbenchError(f"{path} is not the recipe's file: its checksum differs. {mend}")
    if not published:
        return load_file(path)
    return read_weights(path, "exploration/policy" if recipe.behaviour == "walker" else None)


def _find(policy: listing.PublishedPolicy) -> Path:
    if folder := os.environ.get(FOLDER_VARIABLE):
        if not (path := Path(folder).expanduser() / policy.name).is_file():
            raise OffbenchError(
                f"There is no {policy.name} in {folder}, which {FOLDER_VARIABLE} names. "
                f"Fetch it from {policy.url}."
            )
        return path
    from offbench.catalog.download import RemoteFile, fetch_once

    path = cache_folder("policies") / policy.name
    if not path.exists():
        log.info("Fetching a policy by github.com/%s (%s).", policy.repository, policy.licence)
    mend = f"Fetch that file on another machine, and set {FOLDER_VARIABLE} to its folder."
    return fetch_once(RemoteFile(policy.url, sha256=policy.sha256), path, mend)
