"""What makes two runs the same: in a folder, in a sweep, and in a table's rows and columns.

A key is a run's facts, by name. Two runs are the same if `differences` finds none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from offbench.code import shared
from offbench.code.versions import Code
from offbench.envs.description import Environment
from offbench.protocol.fingerprints import is_vouched_for
from offbench.protocol.stamps import AlgorithmStamp, DataTools, Online

Key = dict[str, Any]
Item = TypeVar("Item")

ANY = object()  # agrees with everything: a fact that was not noted, or is left open
MOST_NAMED = 6
_BESIDE_THE_POINT = "id", "entry_point", "comparability"


def differences(there: Key, here: Key) -> list[str]:
    found = []
    for name in there | here:
        old, new = there.get(name), here.get(name)
        if old is ANY or new is ANY or old == new:
            continue
        if isinstance(old, AlgorithmStamp | Code) and type(old) is type(new):
            found += [f"the code of {part} differs" for part in _edited_parts(old, new)]
        else:
            found.append(f"{name} is {_shown(old)} there and {_shown(new)} here")
    return found


def in_words(found: list[str]) -> str:
    more = len(found) - MOST_NAMED
    return "; ".join(found[:MOST_NAMED]) + f"; and {more} more" * (more > 0)


def grouped(items: Iterable[Item], key_of: Callable[[Item], Key]) -> list[tuple[Key, list[Item]]]:
    """A group's key is its members' together, so an open fact cannot join two that differ."""
    groups: list[tuple[Key, list[Item]]] = []
    for item in items:
        key = key_of(item)
        for known, members in groups:
            if not differences(known, key):
                known |= {name: _fuller(known.get(name), value) for name, value in key.items()}
                members.append(item)
                break
        else:
            groups.append((key, [item]))
    return groups


def of_code(code: AlgorithmStamp) -> Key:
    return {"the algorithm": code.name, "its code": code}


def of_benchmark(data: str, environment: Environment | None) -> Key:
    """`data` is a hash of the dataset, or of the recipe that it is a draw of."""
    key: Key = {"the dataset's hash": data[:12], "the environment": environment and environment.id}
    if environment is None:
        return key
    facts = {name: value for name, value in environment if name not in _BESIDE_THE_POINT}
    facts["code"] = environment.code or ANY
    for reward in facts.pop("rewards"):
        facts |= {
            f"reward {reward.name}": reward.code,
            f"scale of {reward.name}": reward.references,
        }
    return key | {f"the environment's {name}": value for name, value in facts.items()}


def of_tools(tools: DataTools | None, online: Online | None, parents: bool) -> Key:
    """A row's runs each have a parent of their own, so `parents` are left out of its key."""
    skipped = set() if parents else {"parent_hash"}
    phase = online.model_dump(exclude=skipped) if online else {}
    used = (tools or DataTools()).model_dump(exclude=skipped)
    return used | {f"online {name}": value for name, value in phase.items()}


def of_settings(values: Mapping[str, Any]) -> Key:
    return {f"--{name.replace('_', '-')}": value for name, value in values.items()}


def in_base(key: Key) -> Key:
    return {f"in the base, {name}": value for name, value in key.items()}


def unvouched(stamp: AlgorithmStamp, beside: AlgorithmStamp | None = None) -> dict[str, str]:
    """The parts of its code that no fingerprint vouches for: the user's, and any that was edited.

    Files before version 4 noted only the text, so beside one of those, the text is compared.
    """
    beside = beside or stamp
    own = shared.name_of(stamp.name) if stamp.built_in else f"{stamp.name}.py"
    parts = stamp.code.parts(beside.code or stamp.code) if stamp.code else {}
    if not (stamp.code and beside.code):
        helpers = stamp.helpers if beside.helpers is not None else None
        text = {} if is_vouched_for(own, parts.get(own, "")) else {own: stamp.source_hash}
        parts = {k: v for k, v in parts.items() if shared.is_shared(k)} | text | (helpers or {})
    return {name: version for name, version in parts.items() if not is_vouched_for(name, version)}


def _edited_parts(old: Any, new: Any) -> list[str]:
    if isinstance(old, Code):
        there, here = old.parts(new), new.parts(old)
    else:
        there, here = unvouched(old, new), unvouched(new, old)
    edited = [name for name in there | here if there.get(name) != here.get(name)]
    # A module's objects change with its file, which is enough to name.
    files = tuple(
        name.removesuffix("py").replace("/", ".") for name in edited if name[-3:] == ".py"
    )
    return [name for name in edited if name.endswith(".py") or not name.startswith(files)]


def _fuller(known: Any, other: Any) -> Any:
    noted_less = isinstance(known, AlgorithmStamp) and known.code is None
    return other if known is ANY or noted_less else known


def _shown(value: Any) -> str:
    return "not set" if value is None else "given" if isinstance(value, Code) else str(value)
