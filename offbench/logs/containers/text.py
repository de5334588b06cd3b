"""A text file's characters."""

from __future__ import annotations

from pathlib import Path

import charset_normalizer

from offbench.support.errors import OffbenchError, reading

# Given every encoding to choose from, it garbles short files.
_USUAL = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding is a guess."""
    with reading(path):
        data = path.read_bytes()
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff"), []
        except (LookupError, UnicodeError) as error:
            raise OffbenchError(
                f"{path.name} does not fit --encoding {encoding}: {error}."
            ) from None
    matches = charset_normalizer.from_bytes(data, cp_isolation=_USUAL)
    match = next((m for m in matches if "utf_8" in m.could_be_from_charset), matches.best())
    if match is None:
        raise OffbenchError(
            f"{path.name} is not in UTF-8, UTF-16 or Western Windows text. Name its encoding, "
            "such as --encoding cp1251."
        )
    if "utf_8" in match.could_be_from_charset:
        return str(match), []
    note = f"It was read as {match.encoding}. If names look wrong, name another with --encoding."
    return str(match), [note]
