"""The one exception for a user's mistake, and helpers that word it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class OffbenchError(ValueError):
    """Bad input. The message names the cause and the mend; the command line exits with 2."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known names that resemble `name`; empty if none does."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    folded = name.casefold()
    close = difflib.get_close_matches(folded, by_folded, n=3, cutoff=0.6)
    close = close or [candidate for candidate in by_folded if folded in candidate][:3]
    return f" Did you mean {' or '.join(by_folded[match] for match in close)}?" if close else ""


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> OffbenchError:
    names = list(known)
    hint = hint or f"Choose from: {', '.join(names)}."
    return OffbenchError(f"Unknown {kind} {name!r}.{nearest(name, names)} {hint}")


def invalid(subject: object, error: ValidationError) -> OffbenchError:
    faults = (
        f"{'.'.join(map(str, fault['loc'])) or 'contents'}: {fault['msg']}"
        for fault in error.errors()[:5]
    )
    return OffbenchError(f"{subject} is not valid. {'; '.join(faults)}.")


@contextmanager
def reading(subject: object, *failures: type[Exception]) -> Iterator[None]:
    """Reword what a library raises on a damaged file."""
    damage: tuple[type[Exception], ...] = (OSError, EOFError, *failures)
    try:
        yield
    except OffbenchError:
        raise
    except PermissionError as error:
        raise OffbenchError(f"Cannot read {subject}: permission denied.") from error
    except damage as error:
        raise OffbenchError(
            f"Cannot read {subject}: it is cut off or damaged ({error}). Get a whole copy of it."
        ) from error
