"""How each stored format became its next version. Every old version has a fixture in the tests."""

from __future__ import annotations

from offbench.support.schema import Contents, Migration, only_additions


def _record_states_its_arithmetic(record: Contents) -> Contents:
    """Version 1 always trained in fp32, but let a GPU's libraries choose their own kernels."""
    return record | {"precision": "fp32", "deterministic": record["device"].startswith("cpu")}


def _run_has_its_first_settings(run: Contents) -> Contents:
    """Version 1 gave data of no known domain the locomotion settings, reward scaling included."""
    return run | {"bare_log_settings": False}


def _run_names_its_flags(run: Contents) -> Contents:
    """Any setting may have been a flag, unless the preset's have changed since the run began."""
    rest = {name: value for name, value in run.items() if name != "bare_log_settings"}
    base = run.get("base") and _run_names_its_flags(run["base"]) | {"format_version": 4}
    chosen = list(run["config"]) if run.get("bare_log_settings", True) else []
    return rest | {"chosen": chosen, "base": base}


Steps = tuple[Migration, ...]  # the first takes version 1 to 2

RECORD: Steps = (_record_states_its_arithmetic, only_additions, only_additions)
RUN: Steps = (_run_has_its_first_settings, only_additions, _run_names_its_flags)
SUITE: Steps = (only_additions, only_additions, only_additions)
POLICY: Steps = (only_additions, only_additions, only_additions)
CHECKPOINT: Steps = ()
ENTRY: Steps = (only_additions,)
FINGERPRINT: Steps = ()
