"""Finding the episodes of a source that keeps each one under keys of its own."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from offbench.logs.containers.contents import Unreadable, paths
from offbench.logs.fields import field_of, natural
from offbench.logs.options import ReadOptions

Arrays = dict[str, Any]
_NUMBER_LAST = re.compile(r"(?P<key>\D*?[^\W\d_])[_-]?(?P<number>\d+)(?:_(?P<part>\d+))?")
_NUMBER_FIRST = re.compile(r"[^\W\d]*?(?P<number>\d+)[_.-](?P<key>\D.*)(?P<part>)")


@dataclass(frozen=True)
class Pieces:
    members: dict[str, Arrays]  # by their group or number, in order
    shared: Arrays = field(default_factory=dict)  # the keys of no one piece
    are_episodes: bool = True  # or else the one member is the whole source


def find_pieces(arrays: Arrays, options: ReadOptions) -> Pieces:
    if groups := _groups(arrays, options):
        return _by_group(arrays, groups)
    found = _by_member(arrays) or _by_number(arrays, options) or _by_item(arrays)
    return found or Pieces({"": arrays}, are_episodes=False)


def _groups(arrays: Arrays, options: ReadOptions) -> set[str]:
    """The groups that hold actions, and those beside them that hold only observations."""
    named = {pattern.rpartition("/")[2] for pattern in options.actions or ()}
    holding: dict[str | None, set[str]] = defaultdict(set)
    for key, array in arrays.items():
        if not array.shape and not isinstance(array, Unreadable):
            continue
        names = key.split("/")
        for depth, name in enumerate(names):
            meaning = "actions" if name in named else _meaning(name)
            if meaning in ("actions", "observations"):
                holding[meaning].add("".join(f"{outer}/" for outer in names[:depth]))
                break
    if not holding["actions"]:
        numbered = (re.match(r"[^/]*\d/|[^/]*/[^/]*\d/", key) for key in arrays)
        return {match[0] for match in numbered if match and not _meaning(match[0].split("/")[0])}
    depth = min(group.count("/") for group in holding["actions"])
    groups = holding["actions"] | holding["observations"]
    return {group for group in groups if depth and group.count("/") == depth}


@lru_cache(4096)
def _meaning(name: str) -> str | None:
    return field_of(name.partition(".")[0])


def _by_group(arrays: Arrays, groups: set[str]) -> Pieces:
    members: dict[str, Arrays] = {group: {} for group in sorted(groups, key=natural)}
    depths, shared = {group.count("/") for group in groups}, {}
    for key, array in arrays.items():
        heads = ("/".join(key.split("/")[:depth]) + "/" for depth in depths)
        if group := next((head for head in heads if head in groups), None):
            members[group][key.removeprefix(group)] = array
        else:
            shared[key] = array
    if len(groups) > 1 or re.search(r"\d/$", min(groups)):
        return Pieces(members, shared)
    # A mere wrapper, such as data/ beside meta/.
    ((group, inside),) = members.items()
    for key, array in shared.items():
        short = key.removeprefix("meta/")
        inside.setdefault(key if short in inside else short, array)
    return Pieces({group: inside}, are_episodes=False)


def _by_member(arrays: Arrays) -> Pieces | None:
    """observations/0, actions/0, observations/1 and so on."""
    members: dict[str, Arrays] = defaultdict(dict)
    shared = {}
    for key, array in arrays.items():
        if match := re.fullmatch(r"([^/]+)/([^/]*\d)(/.*)?", key):
            members[match[2]][match[1] + (match[3] or "")] = array
        else:
            shared[key] = array
    return _if_episodes(members, shared, ReadOptions())


def _by_number(arrays: Arrays, options: ReadOptions) -> Pieces | None:
    """states_0 and actions_0, or ep0_states. A further number is a tuple's part."""
    for pattern in (_NUMBER_LAST, _NUMBER_FIRST):
        members: dict[str, Arrays] = defaultdict(dict)
        shared = {}
        for key, array in arrays.items():
            if match := pattern.fullmatch(key):
                part = f"/{int(match['part']):02d}" if match["part"] else ""
                members[match["number"]][match["key"] + part] = array
            else:
                shared[key] = array
        if found := _if_episodes(members, shared, options):
            return found
    return None


def _if_episodes(members: dict[str, Arrays], shared: Arrays, options: ReadOptions) -> Pieces | None:
    """Or else the numbers count an observation's dimensions, as a table's columns do."""
    if any(field_of(key) in ("rewards", "actions") and a.shape for key, a in shared.items()):
        return None
    named = dict.fromkeys(options.actions or (), "actions")
    named |= dict.fromkeys(options.observations or (), "observations")
    shapes = [
        {named.get(key) or _meaning(key.partition("/")[0]): a.shape for key, a in member.items()}
        for member in members.values()
    ]
    if not shapes or not all({"observations", "actions"} <= shape.keys() for shape in shapes):
        return None
    in_columns = len({shape["observations"] for shape in shapes}) == 1 and all(
        len(shape["observations"]) == 1 and "rewards" not in shape for shape in shapes
    )
    ordered = {number: members[number] for number in sorted(members, key=natural)}
    return None if in_columns else Pieces(ordered, shared)


def _by_item(arrays: Arrays) -> Pieces | None:
    """Each key lists the episodes' arrays, which differ in length."""
    ragged = {key: a.items for key, a in arrays.items() if isinstance(a, Unreadable) and a.items}
    counts = [len(items) for key, items in ragged.items() if field_of(key) == "actions"]
    if not counts:
        return None
    lists = {key: items for key, items in ragged.items() if len(items) == counts[0]}
    lists |= {key: a for key, a in arrays.items() if a.shape[:1] == (counts[0],)}
    members = {
        str(index): dict(pair for key in lists for pair in paths(key, lists[key][index]))
        for index in range(counts[0])
    }
    return Pieces(members, {key: array for key, array in arrays.items() if key not in lists})
