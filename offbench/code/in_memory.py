"""Hashing a class or a function as it is in memory, with all of the user's that it refers to.

A notebook has no file, and a module's file may have been edited since it was imported.
"""

from __future__ import annotations

import builtins
import dis
import hashlib
import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from offbench.code.local_imports import is_library
from offbench.code.versions import short_hash

_LAYOUT = {"NOP", "EXTENDED_ARG", "NOT_TAKEN"}  # these follow how the lines were broken
_MUTATORS = "append", "extend"


class Survey:
    def __init__(self, *roots: Any) -> None:
        self.hashes: dict[str, str] = {}
        self.modules: set[str] = set()  # every one that was met, libraries too
        self._within: list[int] = []
        for root in roots:
            named = root if hasattr(root, "__name__") else type(root)
            self._note(named.__module__, named.__name__, root)

    def hash(self, value: Any) -> str:
        return short_hash(self._describe(value))

    def _note(self, module: str | None, name: str, value: Any) -> None:
        name = name if module in ("__main__", "builtins", None) else f"{module}.{name}"
        if name not in self.hashes:
            self.hashes[name] = ""
            self.hashes[name] = self.hash(value)

    def _describe(self, value: Any) -> Any:
        if id(value) in self._within:
            return "itself"
        self._within.append(id(value))
        try:
            return self._contents(value)
        finally:
            self._within.pop()

    def _contents(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType):
            self.modules.add(value.__module__ or "")
            if isinstance(value, FunctionType) and not is_library(_home(value)):
                return self._function(value)
            if isinstance(value, type) and _is_own(value):
                return self._class(value)
            return value.__module__, value.__qualname__, self._describe(_wrapped(value))
        if isinstance(value, Mapping):
            return [(self._describe(key), self._describe(item)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [*map(self._describe, value)]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, map(self._describe, value)))
        if hasattr(type(value), "__array__"):
            return _array(value)
        if parts := _parts_of(value):
            return self._describe(parts)
        if _is_own(type(value)):
            return self._describe([type(value), getattr(value, "__dict__", None)])
        return re.sub(r" at 0x\w+", "", repr(value))

    def _class(self, cls: type) -> Any:
        functions = [member for member in vars(cls).values() if isinstance(member, FunctionType)]
        state = {name for function in functions for name in _state_in(function.__code__)}
        members = {
            name: member
            for name, member in vars(cls).items()
            if name not in state and (callable(member) or not name.startswith("__"))
        }
        return self._describe([cls.__bases__, members])

    def _function(self, function: FunctionType) -> Any:
        code, scope = function.__code__, function.__globals__
        state = set(_state_in(code))
        names = [name for name in dict.fromkeys(names_in(code)) if name not in state]
        self.modules.update(_imports_in(code))
        scopes = [scope]
        for known in scopes:  # it grows: `a.b.c` goes through two modules
            for name, value in ((name, known[name]) for name in names if name in known):
                if not isinstance(value, ModuleType):
                    self._note(known.get("__name__"), name, value)
                elif _is_followed(value) and not any(vars(value) is each for each in scopes):
                    self.modules.add(value.__name__ * (not is_library(value.__name__)))
                    scopes.append(vars(value))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        held = [cell.cell_contents for name, cell in cells if name not in state and _full(cell)]
        return _steps(code), self._describe([function.__defaults__, function.__kwdefaults__, held])


def names_in(code: CodeType) -> list[str]:
    return [name for each in _nested(code) for name in each.co_names]


def _nested(code: CodeType) -> list[CodeType]:
    inner = filter(inspect.iscode, code.co_consts)
    return [code, *(each for nested in inner for each in _nested(nested))]


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT]


def _steps(code: CodeType) -> list[Any]:
    instructions, steps = _instructions(code), list[Any]()
    for each in instructions:
        if each.opcode in dis.hasjrel:  # by what it lands on, since offsets follow the layout
            landing = [other for other in instructions if other.offset < each.argval]
            steps.append((each.opname, sum(len(_unfused(other)) for other in landing)))
        elif inspect.iscode(each.argval):
            steps.append(_steps(each.argval))
        elif isinstance(each.argval, frozenset):
            steps.append(sorted(map(repr, each.argval)))
        else:
            steps += _unfused(each)
    return steps


def _unfused(instruction: dis.Instruction) -> list[tuple[str, Any]]:
    """From Python 3.13, two uses of local variables on one line are one instruction."""
    uses = re.findall("(?:LOAD|STORE)_FAST", instruction.opname)
    if len(uses) == 2:
        return list(zip(uses, instruction.argval, strict=True))
    return [(instruction.opname.removesuffix("_BORROW"), instruction.argval)]


def _imports_in(code: CodeType) -> Iterator[str]:
    module = ""
    for each in (step for nested in _nested(code) for step in _instructions(nested)):
        if each.opname == "IMPORT_NAME":
            yield (module := each.argval)
        elif each.opname == "IMPORT_FROM":
            yield f"{module}.{each.argval}"


def _state_in(code: CodeType) -> Iterator[str]:
    """Names that the code itself changes, such as a counter or a log. They are no part of it."""
    steps = [step for nested in _nested(code) for step in _instructions(nested)]
    for first, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        if first.opname == "STORE_GLOBAL":
            yield first.argval
        elif first.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"):
            counts = (third.opname, third.arg) == ("COPY", 2) and second.opname != "SWAP"
            if second.argval in _MUTATORS or third.opname == "STORE_SUBSCR" or counts:
                yield first.argval
            elif (first.opname, second.opname, third.opname) == (
                "LOAD_GLOBAL",
                "COPY",
                "LOAD_ATTR",
            ):
                yield third.argval


def _home(function: FunctionType) -> str:
    """Not its `__module__`, which a decorator copies from what it wraps."""
    return function.__globals__.get("__name__", "__main__")


def _is_own(cls: type) -> bool:
    executed = cls.__module__ == "builtins" and not hasattr(builtins, cls.__name__)
    return (executed and "__module__" in vars(cls)) or not is_library(cls.__module__)


def _is_followed(module: ModuleType) -> bool:
    shared = module.__name__ == "offbench" or module.__name__.startswith("offbench.nn")
    return shared or not is_library(module.__name__)


def _full(cell: Any) -> bool:
    return cell != type(cell)()


def _wrapped(value: Any) -> Any:
    return getattr(value, "__dict__", {}).get("__wrapped__")


def _parts_of(value: Any) -> list[Any]:
    """Of the kinds of object that hold other code, or weights."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        return [value.__func__, getattr(value, "__self__", None)]
    if hasattr(type(value), "state_dict"):
        return [type(value), value.state_dict()]
    return [wrapped] if (wrapped := _wrapped(value)) else []


def _array(value: Any) -> Any:
    array = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
    contents = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return array.shape, hashlib.sha256(contents).hexdigest()
