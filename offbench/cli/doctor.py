"""`offbench doctor`."""

from __future__ import annotations

import argparse
import time
from typing import TYPE_CHECKING

from offbench.cli import parsing
from offbench.cli.output import printable

if TYPE_CHECKING:
    from offbench.protocol.stamps import Mode

CANNOT_TRAIN = 1


def add_commands(commands: parsing.Commands) -> None:
    parser = commands.add("doctor", "Describe this machine, and try a short run on it.", doctor)
    parser.add_argument("--device", nargs="+", help="cpu or cuda:N (default: every one)")
    parser.add_argument(
        "--no-compile", action="store_true", help="try only eager updates; the rest take a minute"
    )


def doctor(arguments: argparse.Namespace) -> int:
    from offbench.sweep import machine

    for section in (machine.versions, machine.devices, machine.compiler, machine.caches):
        print(section.__name__.capitalize())
        for name, fact in section():
            _print(name, fact)
    print(f"A run of {machine.TRIAL_UPDATES} updates and an episode", flush=True)
    worked = [
        _try(device, mode)
        for device in arguments.device or machine.device_names()
        for mode in machine.modes_of(device)
        if mode == "eager" or not arguments.no_compile
    ]
    return 0 if all(worked) else CANNOT_TRAIN


def _try(device: str, mode: Mode) -> bool:
    from offbench.sweep import machine

    label, began = f"{device} {mode}", time.monotonic()
    try:
        record = machine.short_run(device, mode)
    except Exception as error:  # whatever it is, it is the finding
        _print(label, f"FAILS: {type(error).__name__}: {error}")
        return False
    if record.divergence:
        _print(label, f"FAILS: {record.divergence}")
    elif record.mode != mode:
        _print(label, f"not available, as the note says; runs fall back to {record.mode}")
    else:
        _print(label, f"works ({time.monotonic() - began:.0f} s with setting up)")
    return not record.divergence


def _print(name: str, fact: str) -> None:
    print(f"  {name:<22}{printable(fact)}", flush=True)
