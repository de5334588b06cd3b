"""Rewrite the README's top of the board from the shipped records: `make readme`."""

import re

from offbench import resources
from offbench.files import write_text
from offbench.protocol.results import baselines, find_suites
from offbench.reporting.board import RANKED_BY, make_boards
from offbench.reporting.table import estimate_text, number

README = resources.ROOT / "README.md"
SUITE, ROWS = "core", 5
BLOCK = re.compile(r"(?<=<!-- make readme -->\n).*?(?=<!-- end -->)", re.DOTALL)


def top_of_board() -> str:
    (board,) = (board for board in make_boards(baselines(), find_suites()) if board.name == SUITE)
    lines = [f"| Rank of {len(board.ranked)} | Entry | {RANKED_BY} | Mean |", "|--:|---|--:|--:|"]
    for row in board.ranked[:ROWS]:
        ranked_by, mean = row.aggregates[RANKED_BY], row.aggregates["mean"]
        lines.append(
            f"| {row.rank} | `{row.name}` | {estimate_text(ranked_by)} | {number(mean.value)} |"
        )
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    write_text(README, BLOCK.sub(lambda _: top_of_board(), README.read_text(encoding="utf-8")))
