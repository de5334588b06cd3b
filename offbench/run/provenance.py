"""What produced a record: code, libraries and command, with nothing that names the machine."""

from __future__ import annotations

import json
import platform
import shlex
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import torch

from offbench.contract import settings
from offbench.logs.options import READ_KEYWORDS
from offbench.protocol.identity import Identity
from offbench.run.spec import Spec
from offbench.support import resources

LIBRARIES = ("offbench", "torch", "numpy", "gymnasium", "mujoco", "gymnasium-robotics")
_OPTIONS_THAT_MATTER = {"episodes", "device", "threads", "allow_entry_points"}


def commit() -> str | None:
    if (resources.ROOT / ".git").exists():
        head = _git("rev-parse", "HEAD")
        changed = _git("status", "--porcelain", "--", "offbench", "algorithms", "datasets")
        return f"{head}-dirty" if head and changed else head
    try:
        installed_from = metadata.distribution("offbench").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return None
    return json.loads(installed_from or "{}").get("vcs_info", {}).get("commit_id")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in LIBRARIES:
        if library.replace("-", "_") in sys.modules:
            try:
                found[library] = metadata.version(library)
            except metadata.PackageNotFoundError:
                continue
    return found


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"


def command(spec: Spec, identity: Identity) -> str:
    """Repeats the run. A user's files appear under their bare names."""
    algorithm, options = spec.algorithm, spec.options
    flags: dict[str, Any] = {
        "dataset": spec.dataset.id,
        **spec.reading,
        "preset": options.preset,
        "steps": spec.steps,
        "seed": options.seed,
        "compile": identity.mode != "eager",
        **({} if spec.precision == "fp32" else {"precision": spec.precision}),
        **options.model_dump(include=_OPTIONS_THAT_MATTER, exclude_defaults=True),
        **options.environment.flags(),
        **spec.settings,
    }
    if environment := spec.task.environment:
        flags |= environment.model_dump(include={"lifetime"})
        flags |= {"held_out_tasks": list(ids)} if (ids := environment.task_ids) else {}
        flags |= {"rewards": [r.function for r in environment.rewards]} if options.rewards else {}
    if tools := spec.task.tools:
        flags |= tools.flags()
    words = ["offbench", "train", algorithm.name if algorithm.built_in else f"{algorithm.name}.py"]
    if spec.online:
        words = ["offbench", "finetune", "RUN", "--online-steps", str(spec.online.steps)]
        flags = {name: value for name, value in flags.items() if name not in ("preset", "steps")}
        flags |= spec.online.model_dump(exclude={"steps", "parent_hash", "pool"})
        flags |= {"pool": [each.id for each in spec.online.pool]} if spec.online.pool else {}
    stages = [flags | {"steps": steps} for steps in identity.extended_from]
    stages.append(flags | ({"stop_at": spec.last_step} if spec.last_step < spec.steps else {}))
    stages[1:] = [stage | {"extend": True} for stage in stages[1:]]
    return " && ".join(shlex.join([*words, *as_flags(stage)]) for stage in stages)


def as_flags(values: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(settings.flag(name if value else f"no_{name}"))
        elif name in (*READ_KEYWORDS, "rewards", "pool") and isinstance(value, list | tuple):
            words += [settings.flag(name), *map(str, value)]
        else:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            words += [settings.flag(name), text]
    return words


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", resources.ROOT, *arguments],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None
