"""`offbench plot`: what is drawn, and that each kind is written at its size."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from support import CORE, made_up_record, made_up_row, write_records

from offbench.protocol.scores import CurvePoint
from offbench.reporting.curves import across_seeds
from offbench.reporting.figures import Drawing
from offbench.reporting.grouping import make_boards


def run(seed, midway, final):
    curve = (CurvePoint(step=5, mean_return=0, score=midway),)
    return made_up_record("a", 0, seed, final, curve=curve, updates=10)


def test_a_curve_is_the_mean_of_the_seeds_within_its_interval():
    (board,) = make_boards([run(0, 10, 40), run(1, 20, 50), run(2, 30, 60)], {CORE.stamp: CORE})
    figure = Figure(layout="constrained")
    Drawing(board, board.rows, 3.25).curves(figure)
    (axes,) = figure.axes
    assert axes.lines[0].get_xydata() == pytest.approx(np.array([[5, 20], [10, 50]]))
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    reach = 4.303 * 10 / 3**0.5
    assert (heights.min(), heights.max()) == pytest.approx((20 - reach, 50 + reach), abs=0.01)


def test_a_run_that_diverged_scores_zero_from_then_on():
    steps, results = across_seeds(
        [run(0, 10, 40), run(1, 20, 0).replace(status="diverged", evaluation=None)]
    )
    assert steps == [5, 10] and results == pytest.approx(np.array([[10, 40], [20, 0]]))


@pytest.fixture
def plot(offbench_cli):
    rows = [*made_up_row("_a $\\frac$"), *made_up_row("b", lambda d, s: 9 * s)]
    write_records("runs/all.jsonl", rows)
    return lambda *words, **more: offbench_cli("plot", "runs", "--no-baselines", *words, **more)


def test_each_kind_is_written_at_a_columns_width(plot):
    plot("--kind", "profiles", "--out", "a.png")
    assert Image.open("a.png").width == 3.25 * 300
    plot("--kind", "improvement", "--against", "b", "--out", "a.svg")
    assert "P(X beats b)" in Path("a.svg").read_text()
    plot("--datasets", "hopper/medium", "--out", "b.svg")
    assert "_a $\\frac$" in Path("b.svg").read_text()
    assert "over 3 seeds" in plot("--kind", "intervals", "--out", "a.pdf").out
    assert b"/Type3" not in Path("a.pdf").read_bytes()


def test_a_mistake_is_named_and_nothing_is_written(plot):
    assert ".pdf, .svg or .png" in plot("--out", "a.jpg", status=2).err
    assert "Unknown entry" in plot("--out", "a.png", "--entries", "c", status=2).err
    assert "Unknown dataset" in plot("--out", "a.png", "--datasets", "ant", status=2).err
    alone = "--out", "a.png", "--entries", "b", "--kind", "improvement"
    assert "two rows" in plot(*alone, status=2).err
    assert [path.name for path in Path().iterdir()] == ["runs"]
