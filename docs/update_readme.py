"""Rewrite what the README and docs/ say of the shipped records and algorithms: `make readme`."""

import re
import runpy
from pathlib import Path

from offbench.protocol.results import baselines, find_suites
from offbench.protocol.suite import load_suite
from offbench.reporting.board import RANKED_BY, Board
from offbench.reporting.export import to_markdown
from offbench.reporting.fidelity import Report, compare_with_papers
from offbench.reporting.fidelity_plot import scatter_svg
from offbench.reporting.grouping import make_boards
from offbench.reporting.roster import roster
from offbench.reporting.table import MISSING, fidelity_tables, number, published_table
from offbench.support import resources
from offbench.support.files import write_text
from offbench.support.words import count_of

README = resources.ROOT / "README.md"
FIDELITY_PAGE = resources.ROOT / "docs/fidelity.md"
FIDELITY_PLOT = resources.ROOT / "docs/fidelity.svg"
ALGORITHMS_PAGE = resources.ROOT / "docs/algorithms.md"
GOALS_PAGE = resources.ROOT / "docs/goals.md"
# The pages that have a table of a benchmark's records, by its script.
MEASURED = {"finetuning": "docs/deployment.md"}
SUITE, D4RL = "core", ("d4rl-remade", "locomotion")


def d4rl_table(board: Board, report: Report) -> str:
    """As papers print it: a line for each dataset, and a column for each method."""
    rows = sorted(board.ranked, key=lambda row: row.aggregates["mean"].value)
    lines = {line.entry: line for line in report.lines if line.updates == board.rung}
    theirs = [lines.get(row.name) for row in rows]
    ends = {
        line.entry: f"{number(line.mean)} ({count_of(line.seeds, 'seed')})"
        for line in report.lines
        if line.at_its_end
    }
    # Of the seeds that the mean rests on: a cell may also hold a seed that is only partly run.
    scores = [row.scores.mean(axis=0) for row in rows if row.scores is not None]
    body = [
        [column.name.removeprefix("remade/"), *(number(each[index]) for each in scores)]
        for index, column in enumerate(board.counted)
    ]
    body += [
        ["**Mean**", *(f"**{number(row.aggregates['mean'].value)}**" for row in rows)],
        [
            f"Published, at {board.rung:,}",
            *(number(each.published if each else None) for each in theirs),
        ],
        ["Our seeds", *(str(row.seeds) for row in rows)],
        ["Ours, at full length", *(ends.get(row.name, MISSING) for row in rows)],
        ["Published, at full length", *(number(each.final if each else None) for each in theirs)],
    ]
    return _grid([f"After {board.rung:,} updates", *(f"`{row.name}`" for row in rows)], body)


def _grid(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows))


def table_of_algorithms(board: Board) -> str:
    scores = {row.name: number(row.aggregates[RANKED_BY].value) for row in board.ranked}
    lines = [
        f"| File | Method | Needs | Accepts | Passes | Evidence | {RANKED_BY} on `{SUITE}` |",
        "|---|---|---|---|---|---|--:|",
    ]
    for family, members in roster().items():
        lines.append(f"| **{family}** | | | | | | |")
        for each in members:
            facts = (", ".join(words) or "-" for words in (each.needs, each.accepts, each.passes))
            link = f"[`{each.name}`](../algorithms/{each.name}.py)"
            cells = link, each.title, *facts, each.evidence, scores.get(each.name, "-")
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, ""])


def beside_published(board: Board) -> str:
    table = published_table(board)
    theirs = {name: scores for name, *scores in table.rows} if table else {}
    names = (column.name.removeprefix("remade/").removesuffix("-v0") for column in board.columns)
    lines = [
        f"| Entry | {' | '.join(f'{name} | Published' for name in names)} |",
        "|---|" + "--:|--:|" * len(board.columns),
    ]
    for row in (row for row in board.ranked if row.name in theirs):
        pairs = (
            f"{cell.mean:.0f} ± {cell.std:.0f} | {score.replace('.0', '')}"
            for cell, score in zip(row.cells, theirs[row.name], strict=True)
        )
        lines.append(f"| `{row.name}` | {' | '.join(pairs)} |")
    return "\n".join([*lines, ""])


def full_table(report: Report) -> str:
    said = [f"**{report.headline}**", *report.caveats]
    tables = [to_markdown(table).split("\n\n") for table in fidelity_tables(report)]
    notes = [line for *_, below in tables for line in below.splitlines()]
    notes = [f"- {note}" for note in notes if note not in (report.headline, *report.caveats)]
    plot = f"![Our scores against the published ones]({FIDELITY_PLOT.name})"
    grids = (grid for _, grid, _ in tables)
    return "\n\n".join(["\n".join(said), plot, *grids, "\n".join(notes)]) + "\n"


def measured_table(script: str) -> str:
    header, *rows = runpy.run_path(str(resources.ROOT / f"benchmarks/{script}.py"))[
        "for_the_manual"
    ]()
    return _grid(header, rows)


def files() -> dict[Path, str]:
    """What each should hold."""
    report = compare_with_papers(baselines(), load_suite("fidelity"))
    every = make_boards(baselines(), find_suites())
    boards = {board.name: board for board in every}
    board, d4rl = boards[SUITE], next(each for each in every if (each.name, each.domain) == D4RL)
    readme = _filled(README.read_text(encoding="utf-8"), "make readme", d4rl_table(d4rl, report))
    found = {README: _filled(readme, "fidelity", report.headline + "\n")}
    page = ALGORITHMS_PAGE.read_text(encoding="utf-8")
    found[ALGORITHMS_PAGE] = _filled(page, "make readme", table_of_algorithms(board))
    if goals := boards.get("goals"):
        page = GOALS_PAGE.read_text(encoding="utf-8")
        found[GOALS_PAGE] = _filled(page, "make readme", beside_published(goals))
    if FIDELITY_PAGE.exists():
        page = FIDELITY_PAGE.read_text(encoding="utf-8")
        found[FIDELITY_PAGE] = _filled(page, "fidelity", full_table(report))
    for script, name in MEASURED.items():
        path = resources.ROOT / name
        found[path] = _filled(path.read_text(encoding="utf-8"), script, measured_table(script))
    if any(FIDELITY_PLOT.name in text for text in found.values()):
        found[FIDELITY_PLOT] = scatter_svg(report)
    return found


def _filled(text: str, marker: str, block: str) -> str:
    between = rf"(?<=<!-- {marker} -->\n).*?(?=<!-- end -->)"
    return re.sub(between, lambda _: block, text, count=1, flags=re.DOTALL)


if __name__ == "__main__":
    for path, text in files().items():
        write_text(path, text)
