"""Built sites for the tests to read, and a browser where Chromium and its driver are installed."""

import functools
import html
import os
import re
import shutil
import tempfile
import xml.etree.ElementTree as ET
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver
from support import CORE, made_up_record, made_up_row, write_records

from offbench.protocol.record import AlgorithmStamp
from offbench.protocol.results import BASELINES, SUITE_FILE
from offbench.protocol.scores import CurvePoint
from offbench.protocol.suite import Suite
from offbench.reporting.site.build import build_site
from offbench.reporting.site.datasets import DatasetPage
from offbench.support.files import source_hash

REPOSITORY = "https://example.org/owner/offbench"
HOSTILE = "</script><img src=x onerror=alert(1)>/../x"
SOURCE = b'"""Bold Idea: a <b>bold</b> one.\n\nFamily: sequence\n"""\nopen("was-run", "w")\n'
SCORES = {
    "iql": np.random.default_rng(0).uniform(60, 100, (3, 8)) * [1, 1, 1, 1, 1, 1, 0.01, 0.01],
    "bc": np.random.default_rng(1).uniform(20, 50, (3, 8)),
    HOSTILE: np.full((3, 8), 9.0),
}
CORL = "corl-team/CORL@eeeeef2 README.md Last Scores"
HOPPER, MAZE = "remade/hopper-medium-v2", "remade/maze2d-umaze-v1"
# An entry, its dataset, its updates, the published score and each of our seeds' scores.
CELLS = [
    ("bc", HOPPER, 100_000, (53.5, 1.8, CORL), (50, 52)),
    ("bc", MAZE, 100_000, (0.4, None, HOSTILE), (20, 22)),
    ("iql", HOPPER, 100_000, (67.5, 3.8, "arXiv 2110.06169 Table 1; second-hand"), (40,)),
    ("iql_full", HOPPER, 1_000_000, (67.5, 3.8, CORL), (61, 61)),
    ("cql", HOPPER, 100_000, (59.1, 3.8, CORL), ()),
    ("dt", MAZE, 100_000, None, (7, 9)),
]
_FOLDER = tempfile.TemporaryDirectory()  # the sites last as long as the process


def build_without_figures(results, out, repository=REPOSITORY):
    """Drawing the built-in datasets takes most of a build's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DatasetPage, "films", lambda _: [])
        patch.setattr(DatasetPage, "histograms", lambda _: [])
        build_site(results, out, repository)
    return out


def write_cells(folder, cells=CELLS):
    """A suite of cells that is called `papers`, and made-up records of it."""
    planned = [
        {"entry": entry, "dataset": dataset, "updates": updates}
        | ({"algorithm": "iql"} if entry == "iql_full" else {})
        | (
            {"published": dict(zip(("mean", "std", "source"), theirs, strict=True))}
            if theirs
            else {}
        )
        for entry, dataset, updates, theirs, _ in cells
    ]
    like = {name: 6 if "maze" in name else 0 for _, name, *_ in cells}  # one of core's datasets
    datasets = [{"id": name, "episodes": CORE.datasets[like[name]].episodes} for name in like]
    suite = Suite(name="papers", seeds=(0, 1), algorithms=("bc",), datasets=datasets, cells=planned)
    records = []
    for entry, dataset, updates, _, scores in cells:
        for seed, score in enumerate(scores):
            run = made_up_record(entry, like[dataset], seed, score)
            point = CurvePoint(step=updates // 2, mean_return=0, score=score / 2)
            changes = {
                "suite": suite.stamp,
                "preset": suite.preset,
                "settings": {},
                "curve": (point,),
            }
            changes |= {"updates": updates, "planned_updates": updates}
            records.append(run.replace(dataset=run.dataset.replace(id=dataset), **changes))
    write_records(folder / "papers.jsonl", records)
    (folder / SUITE_FILE).write_text(suite.model_dump_json())
    return records


@functools.cache
def shipped_site():
    return build_without_figures(BASELINES, Path(_FOLDER.name, "shipped"))


@functools.cache
def made_up_site():
    root = Path(_FOLDER.name)
    stamp = AlgorithmStamp(name="x", source_hash=source_hash(SOURCE), built_in=False)
    hostile = {"algorithm": stamp, "config": {HOSTILE: HOSTILE}, "device": HOSTILE}
    for index, (name, scores) in enumerate(SCORES.items()):
        changes = hostile if name == HOSTILE else {}
        row = made_up_row(name, lambda d, s, x=scores: x[s, d], **changes)
        write_records(root / f"results/{index}.jsonl", row)
    write_records(root / "results/part.jsonl", made_up_row("dt")[:4])
    write_cells(root / "results/papers")
    (root / "results/2.py").write_bytes(SOURCE)
    build_site(root / "results", root / "a/sub-path", REPOSITORY)
    return root / "a/sub-path"


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def commands_in(markup):
    """The lines that a page's copy buttons give."""
    blocks = re.findall(r'<div class="command"><pre>(.*?)</pre>', markup, re.DOTALL)
    return [line for block in blocks for line in text_of(block).splitlines()]


def section(page, anchor):
    pattern = rf'<section[^>]* id="{re.escape(anchor)}">(.*?)</section>'
    return re.search(pattern, page.read_text(), re.DOTALL)[1]


@contextmanager
def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-quic"]
    flags += ["--disable-component-update", "--window-size=1200,900"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
            yield chrome


def dots_in(markup):
    """Each dot of the scatter plot by its tip: whether it is filled, and its place on the axes."""
    svg = ET.fromstring(re.search(r"<svg[^>]*Ours against.*?</svg>", markup, re.DOTALL)[0])
    ticks = [
        (t.text, float(t.get("x", 0)), float(t.get("y", 0))) for t in svg.iterfind(".//{*}text")
    ]
    (left, _), (_, bottom) = [(x, y) for text, x, y in ticks if text == "0"]
    (right, _), (_, top) = [(x, y) for text, x, y in ticks if text == "100"]
    found = {}
    for group in (each for each in svg.iter() if each.find("{*}title") is not None):
        path = group.find(".//{*}path")
        outline = np.array(re.findall(r"[\d.]+", path.get("d")), float).reshape(-1, 2)
        x, y = (outline.min(0) + outline.max(0)) / 2 + [0, 4.2]  # a label's baseline is that low
        scores = 100 * (x - left) / (right - left), 100 * (bottom - y) / (bottom - top)
        found[group.find("{*}title").text] = "fill: none" not in path.get("style"), *scores
    return found
