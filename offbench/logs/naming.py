"""Which key or column means what: from the user's flags, else the layout, else the usual names."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from offbench.logs.fields import SPELLINGS, field_of, fold, listed
from offbench.logs.options import NO_KEY, ReadOptions, flag
from offbench.support.errors import OffbenchError, nearest

Names = Mapping[str, tuple[str, ...]]  # the spellings of fields, folded

_STATE = r"(obs|observations?|states?)"
_NEXT = re.compile(rf"(next|new)_?{_STATE}(_.*|\d+)?|{_STATE}(_.*|\d+)?_next(_.*|\d+)?")
_PATTERNS = {  # what a column's name is like, and what it is not like
    "observations": (re.compile(rf"{_STATE}(_.*|\d+)?"), _NEXT),
    "next_observations": (_NEXT, re.compile("")),
    "actions": (
        re.compile(r"action.*|acts?(_.*|\d+)?"),
        re.compile(r".*(prob|logp|logit|propensit|_dist|mask|name|label|is_pad).*"),
    ),
}
# The option that names each field, and the other fields that `none` turns off with it.
_OPTIONS = {
    **{field: field for field in (*_PATTERNS, "episode", "time", "not_done", "valid")},
    **{field: field for field in ("terminated", "truncated", "done")},
    **{"rewards": "reward", "probabilities": "probability", "env": "env_index"},
}
_OFF_TOGETHER = {"terminals": "terminated", "ends": "episode", "starts": "episode"}


@dataclass(frozen=True)
class Roles:
    observations: list[str]
    next_observations: list[str]
    actions: list[str]
    single: dict[str, str]  # field -> key
    given: frozenset[str]  # the fields that the user named

    @property
    def keys(self) -> dict[str, list[str]]:
        """Of each field that is present."""
        several = {field: getattr(self, field) for field in _PATTERNS if getattr(self, field)}
        return several | {field: [key] for field, key in self.single.items()}

    @property
    def used(self) -> list[str]:
        return [key for keys in self.keys.values() for key in keys]


def assign_roles(
    name: str, keys: Sequence[str], options: ReadOptions, names: Names, in_table: bool
) -> Roles:
    """A table's observation is every column of such a name. Among arrays, one key usually is."""
    given = {
        field: [key for pattern in patterns for key in _find(name, option, pattern, keys)]
        for field, option in _OPTIONS.items()
        if (patterns := _as_names(getattr(options, option)))
    }
    given |= {field: [] for field, other in _OFF_TOGETHER.items() if given.get(other) == []}
    taken = {key for found in given.values() for key in found}
    free = [key for key in keys if key not in taken]
    spellings = {**SPELLINGS, **names}

    def several(field: str) -> list[str]:
        if field in given:
            return given[field]
        for spelling in () if in_table and field not in names else spellings[field]:
            if found := [key for key in free if part_of(key, (spelling,)) is not None]:
                return found
        like, unlike = _PATTERNS[field]
        found = [k for k in free if like.fullmatch(fold(k)) and not unlike.fullmatch(fold(k))]
        return _by_number([key for key in found if in_table or "/" not in key])

    single = {}
    for field in [field for field in {**spellings, **given} if field not in _PATTERNS]:
        usual = [
            key for spelling in spellings.get(field, ()) for key in free if fold(key) == spelling
        ]
        if found := given.get(field, usual):
            single[field] = found[0]
    observations, successors = several("observations"), several("next_observations")
    if "next_observations" not in {*given, *names}:
        successors = _pair_successors(name, observations, successors, free, in_table)
    roles = Roles(observations, successors, several("actions"), single, frozenset(given))
    if in_table:
        _require_distinct_names(name, roles, keys)
    # A clock may be an observation too.
    exclusive = [key for field in (*_PATTERNS, "rewards") for key in roles.keys.get(field, ())]
    for key in exclusive:
        if exclusive.count(key) > 1:
            raise OffbenchError(f"{name}: the column {key!r} is given two meanings.")
    return roles


def require_steps(name: str, roles: Roles, keys: Sequence[str], in_table: bool) -> None:
    if not (missing := [field for field in ("observations", "actions") if field not in roles.keys]):
        return
    flags = " ".join(f"{flag(field)} ..." for field in missing)
    flags += "" if "rewards" in roles.single else ", and any reward with --reward"
    lacks, kind = " or ".join(missing), "keys"
    if in_table:
        lacks, kind = f"column that looks like {lacks}", "columns"
    raise OffbenchError(
        f"{name} has no {lacks}. Its {kind} are: {listed(keys) or 'none'}. Name them with {flags}."
    )


def part_of(key: str, roots: Sequence[str]) -> str | None:
    """What follows a root such as `obs` in `obs/pos` or `obs.pos`; empty if the key is the root."""
    for end in re.finditer(r"[/.]|$", key):
        if fold(key[: end.start()]) in roots:
            return key[end.end() :]
    return None


def is_known(column: str, options: ReadOptions) -> bool:
    """Whether a cell could be a header's."""
    is_like = any(like.fullmatch(fold(column)) for like, _ in _PATTERNS.values())
    return bool(field_of(column)) or is_like or is_named(column, options)


def is_named(key: str, options: ReadOptions) -> bool:
    """By one of the user's flags."""
    given = [name for option in _OPTIONS.values() for name in _as_names(getattr(options, option))]
    return any(matches(name, [key]) for name in given)


def matches(pattern: str, keys: Sequence[str]) -> list[str]:
    """By its name, a wildcard, its group, or its path with groups added or left out."""
    if pattern in keys:
        return [pattern]
    if "*" in pattern or "?" in pattern:
        shapes = pattern.lower(), f"*/{pattern.lower()}"
        found = ([k for k in keys if fnmatch.fnmatchcase(k.lower(), shape)] for shape in shapes)
        found_keys = _by_number(next(filter(None, found), []))
    else:
        found_keys = [key for key in keys if fold(key) == fold(pattern) != ""]
        found_keys = found_keys or [k for k in keys if part_of(k, (fold(pattern),)) is not None]
        tails = [key for key in keys if key.endswith(f"/{pattern}")]
        found_keys = found_keys or [k for k in tails if not re.search("next|new", k)] or tails
    rest = pattern.partition("/")[2]
    return found_keys or (matches(rest, keys) if rest else [])


def _require_distinct_names(name: str, roles: Roles, columns: Sequence[str]) -> None:
    for column in roles.used:
        if sum(fold(other) == fold(column) for other in columns) > 1 and (
            list(columns).count(column) > 1 or column not in roles.observations + roles.actions
        ):
            raise OffbenchError(f"{name} has two columns called {column!r}. Rename one.")


def _pair_successors(
    name: str, observations: list[str], candidates: list[str], keys: Sequence[str], in_table: bool
) -> list[str]:
    """By name, since the two groups need not be in the same order."""

    def stem(key: str, successor: bool) -> str:
        roots = SPELLINGS["next_observations" if successor else "observations"]
        if not in_table and (part := part_of(key, roots)) is not None:
            return fold(part)
        text = re.sub("next|new", "", fold(key), count=1) if successor else fold(key)
        return re.sub(_STATE, "", text, count=1).strip("_")

    nested = [key for key in keys if part_of(key, ("next",))]
    prefixed = [] if in_table else [key for key in keys if fold(key).startswith("next_")]
    by_stem = {stem(key, True): key for key in (*prefixed, *nested, *candidates)}
    paired = [by_stem.get(stem(key, False)) for key in observations]
    if None not in paired:
        return [key for key in paired if key]
    if candidates and (in_table or any(paired)):
        raise OffbenchError(
            f"{name} has next observations, but none for {observations[paired.index(None)]}. Name "
            f"them with --next-observations, or leave them out with --next-observations {NO_KEY}."
        )
    return []


def _find(name: str, option: str, pattern: str, keys: Sequence[str]) -> list[str]:
    found = matches(pattern, keys)
    if not found and pattern.lower() != NO_KEY:
        raise OffbenchError(
            f"{name} has no column {pattern!r} for {flag(option)}."
            f"{nearest(pattern, keys)} It has: {listed(keys)}."
        )
    return found


def _by_number(keys: list[str]) -> list[str]:
    """The file's order, except that obs_2 comes before obs_10 wherever they stand."""
    split = {key: re.findall(r"^(.*?)(\d*)$", fold(key))[0] for key in keys}
    stems = [stem for stem, _ in split.values()]
    return sorted(keys, key=lambda key: (stems.index(split[key][0]), int(split[key][1] or -1)))


def _as_names(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()
