"""What a method is called, and what its file says of it. Source is parsed, and never run."""

from __future__ import annotations

import ast
import re
import tomllib
from dataclasses import dataclass
from functools import cache

from offbench.support import resources

METHODS_FILE = resources.LEADERBOARD / "site/methods.toml"
NO_FAMILY = "Other"
LONGEST_NAME = 60
_FAMILY_LINE = re.compile(r"^Family: *(.{1,30}?)\.? *$", re.MULTILINE)


@dataclass(frozen=True)
class Method:
    short: str
    full: str  # empty if it is not known, or says no more than `short`
    family: str

    @property
    def heading(self) -> str:
        return f"{self.full} ({self.short})" if self.full else self.short


def describe(entry: str, built_in: str | None, source: bytes) -> Method:
    """`built_in` is the algorithm's name, if it is one of ours. No other file gets our names."""
    listed, text = listed_methods(), docstring(source)
    stated = _FAMILY_LINE.search(text)
    base = listed.get(
        built_in or "", Method(entry, "", _family(stated[1]) if stated else NO_FAMILY)
    )
    method = listed.get(entry) if built_in else None
    method = method or Method(entry, base.full, base.family)
    title = re.split(r":|\.\s|\.$|\n", text, maxsplit=1)[0].strip()
    full = method.full or (title if len(title) <= LONGEST_NAME else "")
    return Method(method.short, full * (full != method.short), method.family)


def paragraphs(source: bytes) -> list[tuple[str, list[str]]]:
    """The docstring's, each with the items of its list."""
    blocks = _FAMILY_LINE.sub("", docstring(source)).split("\n\n")
    split = (re.split(r"\n- ", block.strip()) for block in blocks)
    return [(text, items) for text, *items in split if text]


def discrete_only(source: bytes) -> bool:
    return bool(re.search(rb"action_types = \(.discrete.,\)", source))


def takes_goals(source: bytes) -> bool:
    return bool(re.search(rb"takes_goals = (\w+ = )*True", source))


def needs_extras(source: bytes) -> bool:
    return b"needs_extras = " in source


@cache
def listed_methods() -> dict[str, Method]:
    table = tomllib.loads(METHODS_FILE.read_text(encoding="utf-8"))
    return {
        entry: Method(short, full, family)
        for family, members in table.items()
        for entry, names in members.items()
        for short, full in [(names, "") if isinstance(names, str) else names]
    }


@cache
def docstring(source: bytes) -> str:
    try:
        return ast.get_docstring(ast.parse(source)) or ""
    except (SyntaxError, ValueError):
        return ""


def families_in_order(families: set[str]) -> list[str]:
    ours = list(dict.fromkeys(method.family for method in listed_methods().values()))
    order = [*ours, *sorted(families - {*ours, NO_FAMILY}), NO_FAMILY]
    return [family for family in order if family in families]


def _family(stated: str) -> str:
    known = {method.family.casefold(): method.family for method in listed_methods().values()}
    return known.get(stated.casefold(), stated[0].upper() + stated[1:])
