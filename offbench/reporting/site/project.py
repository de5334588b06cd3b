"""Where the project lives, and how to cite it."""

from __future__ import annotations

import os
import re
from importlib import metadata

from offbench.support.errors import OffbenchError

REPOSITORY_VARIABLE = "OFFBENCH_REPOSITORY"
TITLE = "offbench: a benchmark suite for offline and sequence-model reinforcement learning"
AUTHOR, YEAR = "The offbench contributors", "2027"


def find_repository(given: str | None) -> str | None:
    """As given, or from the environment. GitHub Actions names the one that it is building."""
    server, name = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    url = given or os.environ.get(REPOSITORY_VARIABLE) or (server and name and f"{server}/{name}")
    # It is published and pasted into shells, so it may hold no password and no odd character.
    if url and not re.fullmatch(r"https?://[\w.-]+(:\d+)?(/[\w.~-]+)+/?", url, re.ASCII):
        raise OffbenchError(
            "The repository must be a web address such as https://example.org/owner/offbench, "
            f"with no user name or password. Correct --repository or {REPOSITORY_VARIABLE}."
        )
    return url.removesuffix("/").removesuffix(".git") if url else None


def bibtex(repository: str | None) -> str:
    fields = {
        "title": f"{{{TITLE}}}",
        "author": f"{{{AUTHOR}}}",
        "year": YEAR,
        "note": f"Version {metadata.version('offbench')}",
        "url": repository,
    }
    lines = [f"  {name} = {{{value}}}," for name, value in fields.items() if value]
    return "\n".join(["@misc{offbench,", *lines, "}"])
