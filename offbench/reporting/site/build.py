"""Writing the site: flat files with relative links, so that it works from any folder or address."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from offbench.protocol.record import Record
from offbench.protocol.results import Place, find_suites, locate_records
from offbench.protocol.suite import load_suite, suite_names
from offbench.reporting import published, table
from offbench.reporting.board import Board, make_boards
from offbench.reporting.checks import SCHEMA_FILE
from offbench.reporting.export import export
from offbench.reporting.fidelity_plot import scatter_svg
from offbench.reporting.guests import Guest
from offbench.reporting.rungs import rungs_reached
from offbench.reporting.site import commands, project
from offbench.reporting.site.datasets import dataset_pages
from offbench.reporting.site.entries import entry_pages
from offbench.reporting.site.fidelity import FidelityPage, fidelity_page, is_shipped
from offbench.reporting.site.names import file_name, records_file
from offbench.reporting.site.templates import TEMPLATES, make_environment
from offbench.reporting.site.views import View, beside_published, key_of, views_of
from offbench.support.errors import OffbenchError
from offbench.support.files import atomic

MARKER = ".offbench-site"
FRONT_SUITES = "d4rl-remade", "core"  # the first that has runs is the home page

File = tuple[str, str | bytes]  # a name and its contents


def build_site(results: Path, out: Path, repository: str | None = None) -> int:
    """Gives the number of pages. `out` is replaced whole, so it must be empty or a site."""
    out, repository = out.resolve(), project.find_repository(repository)
    if out.exists() and not (out / MARKER).exists() and (out.is_file() or any(out.iterdir())):
        raise OffbenchError(f"{out} holds other files, and is not a site. Choose another --out.")
    if results.resolve().is_relative_to(out):
        raise OffbenchError(f"The records are inside {out}, which would be replaced.")
    located = [
        (place, record)
        for place, record in locate_records(results)
        if record.suite and not place.path.with_name(MARKER).exists()  # a site holds copies
    ]
    boards = _boards([record for _, record in located], results)
    assets = [*TEMPLATES.glob("*.css"), *TEMPLATES.glob("*.js")]
    with atomic(out) as scratch:
        scratch.mkdir()
        for path in [*assets, SCHEMA_FILE, published.PUBLISHED_FILE, published.CURVES_FILE]:
            shutil.copyfile(path, scratch / path.name)
        for name, contents in [(MARKER, ""), *_files(located, boards, repository)]:
            encoded = contents.encode(errors="replace") if isinstance(contents, str) else contents
            (scratch / name).write_bytes(encoded)
        shutil.rmtree(out, ignore_errors=True)
    return len(list(out.glob("*.html")))


def _boards(records: list[Record], results: Path) -> list[Board]:
    """A shipped suite that nobody has run gets an empty board. The home page shows the first."""
    suites = find_suites(results)
    boards = make_boards(records, suites)
    for first in {board.name: board for board in boards if board.rung}.values():
        own = [record for record in records if record.suite == first.rows[0].runs[0].suite]
        for rung in set(rungs_reached(own)) - {first.rung}:
            boards += [replace(b, name=first.name) for b in make_boards(own, suites, at=rung)]
    boards += [
        Board(name, load_suite(name), [], [])
        for name in suite_names()
        if name != "quick" and name not in {board.name for board in boards}
    ]
    return sorted(boards, key=lambda b: (not b.rows, *(b.name != name for name in FRONT_SUITES)))


def _files(
    located: Sequence[tuple[Place, Record]], every: Sequence[Board], repository: str | None
) -> Iterator[File]:
    records = [record for _, record in located]
    boards, fidelity = [], []
    for board in every:
        if board.suite and board.suite.cells:
            fidelity.append(fidelity_page(str(board.name), board.suite, records))
        else:
            boards.append(board)
    entries = entry_pages(located, boards, fidelity)
    environment = make_environment(entries, boards=boards, fidelity=fidelity, repository=repository)

    def page(template: str, **values: Any) -> str:
        return environment.get_template(f"{template}.html").render(values)

    for board in boards:
        views = views_of(board)
        family = [other for other in boards if other.name == board.name]
        siblings = (
            [View(b) for b in sorted(family, key=lambda b: b.rung or 0)] if board.rung else views
        )
        if board is boards[0]:
            yield "index.html", page("index", view=views[0], siblings=siblings)
        if board.rung and board is family[0]:  # where its name alone leads
            for kind in ("suite", "compare"):
                yield file_name(kind, str(board.name)), page(kind, view=views[0], siblings=siblings)
        for view in views:
            yield view.file("suite"), page("suite", view=view, siblings=siblings)
            if board.rows:
                yield view.file("compare"), page("compare", view=view, siblings=siblings)
                shown = replace(view.board, name=view.title) if view.domain else view.board
                yield from _tables(view, table.make_tables([shown], guests=_published))
        for row in board.rows:
            yield records_file(key_of(board), row.name), _lines(row.runs)

    for each in fidelity:
        yield each.file(), page("fidelity", page=each, shipped=is_shipped(each.report.suite))
        yield each.file("offbench", "svg"), scatter_svg(each.report)
        yield from _tables(each, table.fidelity_tables(each.report))
        yield from ((name, _lines(runs)) for name, runs in each.records.items())

    yield "algorithms.html", page("algorithms")
    for entry in entries.values():
        yield file_name("algorithm", entry.name), page("algorithm", entry=entry)
        if entry.source and not entry.algorithm:
            yield commands.source_file(entry.name), entry.source

    datasets = dataset_pages(records, (c.outcome.dataset for each in fidelity for c in each.cells))
    yield "datasets.html", page("datasets", datasets=datasets)
    for dataset in datasets:
        yield file_name("dataset", dataset.id), page("dataset", dataset=dataset)

    tables, sources = published.published_tables(), published.published_sources()
    yield "published.html", page("published", tables=tables, sources=sources)
    yield "protocol.html", page("protocol", core=load_suite("core"))
    yield "start.html", page("start", citation=project.bibtex(repository))


def _published(board: Board) -> list[Guest]:
    return [row for row in beside_published(board) if isinstance(row, Guest)]


def _tables(view: View | FidelityPage, tables: list[table.Table]) -> Iterator[File]:
    yield view.file("offbench", "csv"), export(tables, "csv")
    yield view.file("offbench", "json"), export(tables, "json")
    yield view.file("offbench", "tex"), export(tables, "latex")


def _lines(runs: Sequence[Record]) -> str:
    return "".join(f"{run.to_json()}\n" for run in runs)
