"""The templates, and what every one of them may use."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
from markupsafe import Markup, escape

from offbench.reporting import table
from offbench.reporting.board import Row
from offbench.reporting.fidelity import LEAST_TOLERANCE
from offbench.reporting.site import commands, methods, names, notes, plots, views
from offbench.reporting.site.entries import EntryPage, config_table, published_words
from offbench.support import resources

TEMPLATES = resources.LEADERBOARD / "site"


def make_environment(entries: Mapping[str, EntryPage], **shared: Any) -> jinja2.Environment:
    def entry_of(row: Row) -> EntryPage:
        return entries[next(cell.runs[0].entry for cell in row.cells if cell.runs)]

    def families(pages: Iterable[EntryPage]) -> list[str]:
        return methods.families_in_order({page.method.family for page in pages})

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "command": shlex.join,
        "entry": entry_of,
        "families": families,
        "number": table.number,
        "prose": _prose,
        "thousands": "{:,}".format,
    }
    environment.globals |= {
        "commands": commands,
        "config_table": config_table,
        "entries": entries,
        "file_name": names.file_name,
        "least_tolerance": LEAST_TOLERANCE,
        "label": lambda row: entry_of(row).label(row),
        "names": names,
        "notes": notes,
        "plots": plots,
        "published_words": published_words,
        "table": table,
        "views": views,
        "zip": zip,
        **shared,
    }
    return environment


def _prose(text: str) -> Markup:
    """A docstring's text, with its `code` marked and its arXiv numbers linked."""
    marked = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text)))
    link = r'<a href="https://arxiv.org/abs/\1">arXiv \1</a>'
    return Markup(re.sub(r"arXiv\s(\d{4}\.\d{4,5})", link, marked))
