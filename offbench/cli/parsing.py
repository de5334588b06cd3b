"""argparse, with mistakes worded like every other one and the nearest names offered."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from offbench.support.errors import OffbenchError, nearest, unknown


class _Setting(argparse.Action):
    """`--name` alone is true, and `--no-name` false."""

    def __call__(self, _: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        name = flag[2:].replace("-", "_")
        if values:
            namespace.settings[name] = values[0] if len(values) == 1 else values
        else:
            namespace.settings[name.removeprefix("no_")] = not name.startswith("no_")


class Parser(argparse.ArgumentParser):
    takes_settings = False  # whether flags that it does not know go into `settings`

    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)")  # such as -1e-3

    def add_commands(self) -> Commands:
        self.set_defaults(command=lambda arguments: self.print_help())
        return Commands(self.add_subparsers(metavar="COMMAND"))

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses leftovers here, where the flags that might have been meant are known."""
        if self.takes_settings:  # which depend on the algorithm, and which the library checks
            known = list(self._option_string_actions)
            self.set_defaults(settings={}, flags=known)
            given = {word.partition("=")[0] for word in args if re.match("--[^=]", word)}
            for flag in given.difference(known):
                self.add_argument(
                    flag, nargs="*", action=_Setting, dest="_", help=argparse.SUPPRESS
                )
        arguments, rest = super().parse_known_args(args, namespace)
        if rest:
            flag = rest[0].partition("=")[0]
            kind = "flag" if flag.startswith("-") else "argument"
            close = nearest(flag, self._option_string_actions)
            raise OffbenchError(f"Unknown {kind} {flag}.{close} See `{self.prog} --help`.")
        return arguments, rest

    def error(self, message: str) -> NoReturn:
        raise OffbenchError(f"{message}. See `{self.prog} --help`.")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            kind = f"{action.option_strings[0]} value" if action.option_strings else "command"
            raise unknown(kind, value, action.choices)


class Commands:
    def __init__(self, subparsers: Any) -> None:
        self._subparsers = subparsers

    def add(
        self, name: str, summary: str, command: Callable[..., Any] | None = None, **keywords: Any
    ) -> Parser:
        parser = self._subparsers.add_parser(name, help=summary, description=summary, **keywords)
        if command:
            parser.set_defaults(command=command)
        return parser


def positive(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def minutes(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of minutes")
    return float(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2^32 - 1")
    return int(text)


def add_policy_flags(parser: Parser) -> None:
    """The flags of every command that plays a trained run."""
    parser.add_argument("--env", metavar="GYM_ID", help="default: the run's own")
    parser.add_argument("--algorithm", metavar="FILE.py", help="the code of someone else's policy")
    parser.add_argument(
        "--allow-entry-points",
        action="store_true",
        help="let the environment call unregistered code",
    )


def add_reward_flag(parser: Parser) -> None:
    parser.add_argument(
        "--reward",
        metavar="REWARD",
        help="for a zero-shot policy: module:function, or a SOURCE whose rewards label its rows",
    )


def pairs(flag: str, words: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, _, value = word.partition("=")
        if not (name and value and word.isprintable()) or name in found:
            raise OffbenchError(f"{flag} takes NAME=VALUE, once for each name; it got {word!r}.")
        found[name] = value
    return found
