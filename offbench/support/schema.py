"""The base of everything that offbench stores as JSON or TOML, and how old versions are read."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from offbench.support.errors import OffbenchError, invalid, reading

Contents = dict[str, Any]
Migration = Callable[[Contents], Contents]  # from one version of a format to the next


class Model(BaseModel):
    """A stored format has a `format_version` field, and a migration from each earlier version."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    migrations: ClassVar[Sequence[Migration]] = ()

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @classmethod
    def parse(cls, contents: Any, subject: object) -> Self:
        """Validate JSON text or plain containers, blaming `subject` for any fault."""
        if isinstance(contents, str | bytes):
            with reading(subject, ValueError):
                contents = json.loads(contents)
        if isinstance(contents, dict) and "format_version" in cls.model_fields:
            contents = migrate(contents, cls.migrations, subject)
        try:
            return cls.model_validate(contents)
        except ValidationError as error:
            raise invalid(subject, error) from None


def migrate(contents: Contents, steps: Sequence[Migration], subject: object) -> Contents:
    """The contents in the newest version. `steps[0]` takes version 1 to 2, and so on."""
    version = contents.get("format_version", 1)  # a file written by hand may not say
    check_version(version, len(steps) + 1, subject)
    for step in steps[version - 1 :]:
        with reading(subject, LookupError, TypeError, AttributeError):
            contents = step(contents)
    return contents | {"format_version": len(steps) + 1}


def only_additions(contents: Contents) -> Contents:
    """The migration to a version whose new fields all have defaults that hold for old files."""
    return contents


def check_version(found: object, newest: int, subject: object) -> None:
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise OffbenchError(
            f"{subject} has format version {found}; this offbench reads up to {newest}. "
            "Upgrade offbench."
        )
