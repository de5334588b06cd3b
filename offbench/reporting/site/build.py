"""Writing the site: flat files with relative links, so that it works from any folder or address."""

from __future__ import annotations

import csv
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from offbench.protocol.record import Record
from offbench.protocol.results import Place, find_suites, locate_records
from offbench.protocol.suite import load_suite, suite_names
from offbench.reporting import published, table
from offbench.reporting.board import Board, Row
from offbench.reporting.checks import SCHEMA_FILE
from offbench.reporting.fidelity_plot import scatter_svg
from offbench.reporting.grouping import make_boards
from offbench.reporting.guests import Guest
from offbench.reporting.rungs import rungs_reached
from offbench.reporting.site import commands, downloads, project
from offbench.reporting.site.datasets import dataset_pages
from offbench.reporting.site.entries import EntryPage, entry_pages, published_words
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

    def family_of(row: Row) -> str:
        return entries[row.runs[0].entry].method.family

    views = {
        id(board): [each for view in views_of(board) for each in (view, *view.by_family(family_of))]
        for board in boards
    }
    for board in boards:
        same_suite = [other for other in boards if other.name == board.name]
        siblings = [v for b in sorted(same_suite, key=lambda b: b.rung or 0) for v in views[id(b)]]
        whole = {"view": views[id(board)][0], "siblings": siblings}
        if board is boards[0]:
            yield "index.html", page("index", **whole)
        if board.rung and board is same_suite[0]:  # where its name alone leads
            for kind in ("suite", "compare"):
                yield file_name(kind, str(board.name)), page(kind, **whole)
        for view in views[id(board)]:
            yield view.file("suite"), page("suite", view=view, siblings=siblings)
            if board.rows:
                yield view.file("compare"), page("compare", view=view, siblings=siblings)
                yield from _board_downloads(view, entries)
        for row in board.rows:
            yield records_file(key_of(board), row.name), _lines(row.runs)

    for each in fidelity:
        yield each.file(), page("fidelity", page=each, shipped=is_shipped(each.report.suite))
        yield each.file("offbench", "svg"), scatter_svg(each.report)
        yield from _fidelity_downloads(each, entries)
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
    yield "published_scores.js", downloads.script({"csv": list(_published_lines(entries))})
    yield "protocol.html", page("protocol", core=load_suite("core"))
    yield "start.html", page("start", citation=project.bibtex(repository))


def _published(board: Board) -> list[Guest]:
    return [row for row in beside_published(board) if isinstance(row, Guest)]


def _board_downloads(view: View, entries: Mapping[str, EntryPage]) -> Iterator[File]:
    board = view.board
    words = {row.name: entries[row.runs[0].entry].words_of(row) for row in board.rows}
    words |= {guest.name: words[guest.entry] for guest in _published(board)}

    def tags(_: table.Table, row: Sequence[str]) -> downloads.Tags:
        return {"search": words[row[0]]} if row[0] in words else None

    label = str(board.label)
    tables = [
        replace(each, title=each.title.replace(label, view.title, 1), suite=view.title)
        for each in table.make_tables([board], guests=_published)
    ]
    for suffix, text in downloads.files(tables, tags):
        yield view.file("offbench", suffix), text


def _fidelity_downloads(page: FidelityPage, entries: Mapping[str, EntryPage]) -> Iterator[File]:
    methods = {cell.outcome.entry: entries[cell.method] for cell in page.cells}

    def tags(shown: table.Table, row: Sequence[str]) -> downloads.Tags:
        if "verdict" not in shown.header:
            return {"search": methods[row[0]].words(row[0])} if row[0] in methods else None
        verdict = row[shown.header.index("verdict")].partition(",")[0]
        return {"search": methods[row[0]].words(*row[:2]), "verdict": verdict}

    for suffix, text in downloads.files(table.fidelity_tables(page.report), tags):
        yield page.file("offbench", suffix), text


def _published_lines(entries: Mapping[str, EntryPage]) -> Iterator[tuple[downloads.Tags, str]]:
    lines = published.PUBLISHED_FILE.read_text(encoding="utf-8").splitlines(keepends=True)
    yield None, lines[0]
    for fields, line in zip(csv.DictReader(lines), lines[1:], strict=True):
        search = published_words(entries, fields["algorithm"], fields["dataset"])
        yield {"search": search, "source": published.source_of(fields).label}, line


def _lines(runs: Sequence[Record]) -> str:
    return "".join(f"{run.to_json()}\n" for run in runs)
