"""The command line: parse, call the library, print. Heavy imports wait until a command runs."""

from __future__ import annotations

import errno
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from offbench.cli import (
    algorithms,
    benchmark,
    data,
    deploy,
    doctor,
    leaderboard,
    plot,
    runs,
    verify,
)
from offbench.cli.parsing import Parser
from offbench.support.errors import OffbenchError

if TYPE_CHECKING:
    from offbench.agent import Agent

MISTAKE, INTERRUPTED = 2, 130


def run(argv: Sequence[str] | None = None) -> int:
    """The `offbench` command. Returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = Parser(prog="offbench", description="Benchmarks for offline reinforcement learning.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_commands()
    runs.add_commands(commands)
    algorithms.add_commands(commands)
    verify.add_commands(commands)
    deploy.add_commands(commands)
    data.add_commands(commands)
    benchmark.add_commands(commands)
    leaderboard.add_commands(commands)
    plot.add_commands(commands)
    doctor.add_commands(commands)

    def dispatch() -> int | None:
        if words == ["--version"]:
            from importlib.metadata import version

            print(f"offbench {version('offbench')}")
            return 0
        arguments = parser.parse_args(words)
        return arguments.command(arguments)

    return _guarded(dispatch)


def main(agent_class: type[Agent]) -> NoReturn:
    """The last line of an algorithm file: makes it a script with the flags of `offbench train`."""
    from offbench.code.algorithm_files import of_script

    parser = Parser(add_help=False)
    runs.add_training_flags(parser)
    sys.exit(_guarded(lambda: runs.train(parser.parse_args(sys.argv[1:]), of_script(agent_class))))


class _ToStderr(logging.Handler):
    """Looks the stream up each time, because a progress bar swaps it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "note: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def _guarded(command: Callable[[], int | None]) -> int:
    log, handler = logging.getLogger("offbench"), _ToStderr()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    # A simulator may give the root logger a handler, which would print each line again.
    propagated, log.propagate = log.propagate, False
    try:
        status = command() or 0
        sys.stdout.flush()
        return status
    except OffbenchError as error:
        print(f"error: {error}", file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if error.filename is None and error.errno != errno.ENOSPC:
            raise
        print(f"error: {error.filename or 'Cannot write'}: {error.strerror}.", file=sys.stderr)
        return MISTAKE
    finally:
        log.removeHandler(handler)
        log.propagate = propagated
