"""A board as tables of text. `export` writes them in other formats."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from offbench.catalog import listing
from offbench.protocol.results import is_shipped
from offbench.protocol.suite import Suite
from offbench.reporting import published
from offbench.reporting.board import RANKED_BY, YOURS, Board, Cell, Row
from offbench.reporting.fidelity import Report, compare_with_papers
from offbench.reporting.guests import Guest
from offbench.reporting.statistics import Estimate
from offbench.support.errors import unknown

DATA_ROW = "(the data)"
MISSING = "-"
CURVE_POINTS = 5
CURVES = "A learning curve lists the scores at each rung, or else at equal intervals."
WARNED = "A run that is warned of has runaway values, a constant policy or over-fitting."


class Figures(str):
    """A cell's text, which keeps the numbers behind it for CSV and JSON."""

    numbers: dict[str, float | None]

    def __new__(cls, text: str, value: float | None = None, **others: float | None) -> Figures:
        cell = super().__new__(cls, text)
        cell.numbers = {"value": value, **others}
        return cell


class Cited(str):
    """A note's number. CSV and JSON, whose rows stand alone, get the note itself."""

    source: str

    def __new__(cls, number: int, source: str) -> Cited:
        cell = super().__new__(cls, f"[{number}]")
        cell.source = source
        return cell


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    suite: str | None = None
    keys: int = 1  # the leading columns that name a row


def make_tables(
    boards: Iterable[Board],
    against: str | None = None,
    guests: Callable[[Board], list[Guest]] = lambda board: [],
) -> list[Table]:
    """For each board its results, and its ranking if that says more than they do."""
    boards, tables = list(boards), []
    names = {n for board in boards for r in board.rows if r.scores is not None for n in r.names}
    if against is not None and against not in names:
        raise unknown("complete row", against, sorted(names))
    for board in boards:
        if board.suite and (board.suite.cells or board.suite.judges):
            tables += cell_tables(board, board.suite)
            continue
        tables.append(results_table(board, guests(board)))
        if theirs := published_table(board):
            tables.append(theirs)
        if any(row.scores is not None and (row.scores.size > 1 or against) for row in board.rows):
            tables.append(ranking_table(board, against))
    return tables


def with_failed(tables: list[Table], suite: Suite, entries: Iterable[str]) -> list[Table]:
    """The first table gains a row for each entry whose runs all failed."""
    header = ["entry", *(dataset.id for dataset in suite.datasets)]
    first, *rest = tables or [Table(f"Suite {suite.name}", header, [], [], suite.name)]
    rows = [[f"{name} (failed)", *[number(None)] * (len(first.header) - 1)] for name in entries]
    if not rows:
        return tables
    notes = [*first.notes, "Every run of a failed entry ended in an error, so it has no score."]
    return [replace(first, rows=[*first.rows, *rows], notes=notes), *rest]


def results_table(board: Board, guests: Sequence[Guest] = ()) -> Table:
    header = ["entry", *(column.name for column in board.columns)]
    rows = [[row.name, *map(cell_text, row.cells)] for row in board.rows]
    rows += [[guest.name, *map(_score_text, guest.scores)] for guest in guests]
    rows.append([DATA_ROW, *(number(column.data_result) for column in board.columns)])
    if board.rung or guests:
        means = [row.aggregates["mean"].value if row.aggregates else None for row in board.rows]
        means += [*(guest.mean for guest in guests), None]
        header, rows = (
            [*header, "mean"],
            [[*r, number(m)] for r, m in zip(rows, means, strict=True)],
        )
    scale = "" if board.by_return else f" {board.success_note or '0 is random, 100 is expert.'}"
    weights = f"After {board.rung:,} updates" if board.rung else "Final weights"
    notes = [f"{weights}: mean ± standard deviation over seeds (n).{scale}"]
    notes += [*filter(None, [board.scale]), *board.notes]
    cells = [cell for row in board.rows for cell in row.cells]
    if any(cell.diverged for cell in cells):
        notes.append("A diverged run counts as 0, and is left out where there is no score.")
    if any(cell.warned for cell in cells):
        notes.append(WARNED)
    for row in board.rows if board.rung else ():
        if ends := {r.updates for r in row.runs if r.status == "finished"} - {board.rung}:
            notes.append(f"{row.name} stands as it ended, after {max(ends):,} updates.")
    if any(run.trained_elsewhere for cell in cells for run in cell.runs):
        notes.append("A row that was trained elsewhere is scored alike, but held to no budget.")
    for row in board.rows:
        if base := row.runs[0].base:
            notes.append(
                f"{row.name} starts from {base.entry}, after its {base.updates:,} updates."
            )
    if guests:
        notes.append("A row that is marked as published or remade is never ranked. Their sources:")
        notes += [f"{guest.name}: {', and '.join(guest.sources)}." for guest in guests]
    return Table(board.title, header, rows, notes, board.label)


def _score_text(score: published.Score | None) -> str:
    return _with_spread(score.mean, std=score.std) if score else number(None)


def published_table(board: Board) -> Table | None:
    """What others report for a suite's built-in methods, on the originals of its datasets."""
    if not all(listing.original_id(c.dataset) in listing.ogbench() for c in board.columns):
        return None
    found = {
        row.name: [published.score(code.name, column.dataset) for column in board.columns]
        for row in board.rows
        if board.suite and (code := row.runs[0].algorithm).built_in and code.name == row.name
    }
    rows = [[name, *map(_score_text, scores)] for name, scores in found.items() if any(scores)]
    if not rows:
        return None
    sources = dict.fromkeys(s.source.text for scores in found.values() for s in scores if s)
    notes = ["Mean ± standard deviation, on OGBench's own files. These are never ranked.", *sources]
    header = ["entry", *(f"{column.name} (published)" for column in board.columns)]
    return Table(f"{board.title}: published scores", header, rows, notes, board.name)


def ranking_table(board: Board, against: str | None = None) -> Table:
    complete = [row for row in board.rows if row.scores is not None]
    called = [row for row in complete if against in row.names]
    rival = min(called, key=lambda row: row.name != against, default=None)
    header = ["entry", "rank", "tied with", *complete[0].aggregates, "tuning runs"]
    header += ["seeds"] * bool(board.rung)
    header += [f"{RANKED_BY} less {against}", "verdict", f"P(beats {against})"] * bool(rival)
    rows = []
    for row in complete:
        texts = [row.name, number(row.rank, 0), ties_text(row)]
        texts += [*map(estimate_text, row.aggregates.values()), tuning_text(row)]
        texts += [number(row.seeds, 0)] * bool(board.rung)
        if row is rival:
            texts += [MISSING] * 3
        elif rival:
            found = board.compare(row, rival)
            texts += [estimate_text(found.difference), found.verdict]
            texts += [estimate_text(board.chance(row, rival), digits=2)]
        rows.append(texts)
    return Table(f"{board.title}: ranking", header, rows, ranking_notes(board), board.label)


def ranking_notes(board: Board) -> list[str]:
    kind = "t intervals" if board.intervals == "t" else "stratified bootstrap intervals"
    what = "the IQM of raw returns" if board.by_return else RANKED_BY
    notes = [
        f"Ranked by {what}. Brackets hold 95% {kind} over seeds.",
        f"Two rows are tied if the interval of their difference in {RANKED_BY} holds zero.",
        *filter(None, [board.scale]),
    ]
    if board.intervals == "bootstrap":
        notes.append("With fewer than 10 seeds, bootstrap intervals are too narrow.")
    pairs = len(board.ranked) * (len(board.ranked) - 1) // 2
    if tied := sum(len(row.ties) for row in board.ranked) // 2:
        seeds = min(row.seeds for row in board.ranked)
        subject = "One seed is" if seeds == 1 else f"{seeds} seeds are"
        which = "any two rows" if tied == pairs else f"{tied} of the {pairs} pairs of rows"
        notes.append(f"{subject} too few to tell {which} apart.")
    if board.by_return and len(board.columns) > 1:
        notes.append("There are no reference returns, so datasets with large returns weigh more.")
    if len(board.counted) < len(board.columns):
        notes.append("Datasets without reference returns are left out.")
    return notes + [f"{r.name} is not ranked: {r.unranked}." for r in board.rows if r.unranked]


def cell_tables(board: Board, suite: Suite) -> list[Table]:
    """The shipped runs and the user's own are judged apart."""
    runs = [*(run for row in board.rows for run in row.runs), *board.judged]
    baselines = {id(run) for row in board.rows if board.is_baseline(row) for run in row.runs}
    baselines |= {id(run) for run in board.judged if is_shipped(run)}
    shipped, own = ([run for run in runs if (id(run) in baselines) == ours] for ours in (1, 0))
    if not (shipped and own):
        return fidelity_tables(compare_with_papers(runs, suite))
    theirs, report = (compare_with_papers(runs, suite) for runs in (shipped, own))
    report = replace(report, outcomes=[outcome for outcome in report.outcomes if outcome.runs])
    yours = fidelity_tables(report) if report.outcomes or report.left_out else []
    return [
        *fidelity_tables(theirs),
        *(replace(t, title=t.title + YOURS, suite=f"{t.suite}{YOURS}") for t in yours),
    ]


def fidelity_tables(report: Report) -> list[Table]:
    return [*([methods_table(report)] if report.lines else []), fidelity_table(report)]


def methods_table(report: Report) -> Table:
    header = ["entry", "updates", "our mean", "published at that length", "published at the end"]
    rows = []
    for entry, line in {line.entry: line for line in report.lines}.items():  # at its furthest
        cells = [each for each in report.outcomes if each.on_a_rung and each.entry == entry]
        counts = len(cells), sum(c.verdict == "matches" for c in cells), sum(c.easy for c in cells)
        means = map(number, (line.mean, line.published, line.final))
        length = Figures(f"{line.updates:,}", line.updates)
        rows.append([entry, length, *means, *(number(count, 0) for count in counts)])
    header += ["cells", "matches", "that BC would pass"]
    notes = ["Means are over the locomotion sets. Cells are of every rung that has a figure."]
    name = f"{report.suite.name}, by method"
    return Table(f"Suite {name}", header, rows, notes, name)


def fidelity_table(report: Report) -> Table:
    sources = list(dict.fromkeys(each.source for each in report.outcomes if each.source))
    header = ["entry", "dataset", "ours", "published", "within", "verdict", "updates", "seeds"]
    header += ["learning curve", "source"]
    rows = []
    for each in report.outcomes:
        seeds, diverged = len(each.runs), sum(run.status == "diverged" for run in each.runs)
        seeds_text = str(seeds) + f" of {len(each.seeds)}" * (seeds < len(each.seeds))
        curve = each.curve[:: -max(1, len(each.curve) // CURVE_POINTS)][::-1]
        rows.append(
            [
                each.entry,
                each.dataset,
                _with_spread(each.mean, error=each.error),
                _with_spread(each.published, std=each.published_std),
                number(each.tolerance),
                each.verdict + ", as BC would" * each.easy,
                Figures(f"{each.updates:,}" if each.updates else "the preset's", each.updates),
                Figures(seeds_text + f", {diverged} diverged" * bool(diverged), seeds),
                " ".join(number(score, 0) for _, score in curve) or MISSING,
                Cited(sources.index(each.source) + 1, each.source) if each.source else MISSING,
            ]
        )
    notes = [report.headline, *report.notes]
    notes.append(CURVES)
    notes += [f"[{index}] {source}" for index, source in enumerate(sources, start=1)]
    name = report.suite.name
    title = f"Suite {name}: ours beside the published scores"
    return Table(title, header, rows, notes, name, 2)


def _with_spread(value: float | None, **spread: float | None) -> str:
    (size,) = spread.values()
    return Figures(number(value) + ("" if size is None else f" ± {size:.1f}"), value, **spread)


def number(value: float | None, digits: int = 1) -> str:
    return Figures(MISSING if value is None else f"{value:z.{digits}f}", value)


def cell_text(cell: Cell) -> str:
    text = number(cell.mean)
    if cell.std is not None:
        text += f" ± {cell.std:.1f} ({len(cell.results)})"
    if cell.cost is not None:
        text += f", cost {number(cell.cost)}"
    if cell.diverged:
        text += f", {cell.diverged} diverged"
    if cell.warned:
        text += f", {cell.warned} warned of"
    spread = {"std": cell.std, "runs": len(cell.runs), "diverged": cell.diverged or None}
    return Figures(text, cell.mean, **spread, cost=cell.cost, warned=cell.warned or None)


def estimate_text(found: Estimate, digits: int = 1) -> str:
    if found.interval is None:
        return number(found.value, digits)
    low, high = found.interval
    text = f"{number(found.value, digits)} [{number(low, digits)}, {number(high, digits)}]"
    return Figures(text, found.value, low=low, high=high)


def ties_text(row: Row) -> str:
    ranks = sorted(set(row.ties) - row.ties_by_name.keys())
    runs = ([r for _, r in run] for _, run in groupby(enumerate(ranks), lambda p: p[1] - p[0]))
    spans = [f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in runs]
    return (
        ", ".join([*spans, *(n for names in row.ties_by_name.values() for n in names)]) or MISSING
    )


def tuning_text(row: Row) -> str:
    searches = [run.tuning for run in (row.runs[0], row.runs[0].base) if run and run.tuning]
    if not searches:
        return Figures("none stated")
    runs, episodes = sum(s.runs for s in searches), sum(s.episodes or 0 for s in searches)
    if any(search.episodes is None for search in searches):
        return number(runs, 0)
    return Figures(f"{runs} ({episodes:,} episodes)", runs, episodes=episodes)


def one_line(text: str) -> str:
    return "".join(letter for letter in " ".join(text.split()) if letter.isprintable())
