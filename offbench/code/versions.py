"""Telling versions of code apart by what they say, so that comments and formatting do not count."""

from __future__ import annotations

import ast
import hashlib
import sys
from collections.abc import Mapping
from functools import cache

from offbench.support.schema import Model

PYTHON = "{}.{}".format(*sys.version_info)
_NO_MEANING = ("kind", "type_comment", "type_ignores", "ctx")


class Code(Model):
    """A hash for each part of some code."""

    files: dict[str, str] = {}
    # For code that was given as an object: each class, function and global, as it was in memory.
    objects: dict[str, str] = {}
    python: str | None = None  # whose bytecode those are of

    @classmethod
    def of(cls, files: Mapping[str, bytes], objects: Mapping[str, str] | None = None) -> Code:
        hashes = {name: meaning_hash(source) for name, source in files.items()}
        return cls(files=hashes, objects=dict(objects or {}), python=PYTHON if objects else None)

    def parts(self, beside: Code) -> dict[str, str]:
        """Another Python has other bytecode, so there a module's objects answer by its file."""
        alike = self.python == beside.python
        return self.files | {k: v for k, v in self.objects.items() if alike or "." not in k}


@cache
def meaning_hash(source: bytes) -> str:
    try:
        return short_hash(_meaning(ast.parse(source)))
    except (SyntaxError, ValueError):  # importing it will say so, if anything does
        return short_hash(source)


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _meaning(node: object) -> object:
    """Empty fields are left out, since each Python adds some."""
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _is_prose(item)]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.JoinedStr):  # some Pythons pad these with empty text
        return [_meaning(part) for part in node.values if getattr(part, "value", None) != ""]
    fields = ((k, _meaning(v)) for k, v in ast.iter_fields(node) if k not in _NO_MEANING)
    return type(node).__name__, [(k, v) for k, v in fields if v is not None and v != []]


def _is_prose(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
