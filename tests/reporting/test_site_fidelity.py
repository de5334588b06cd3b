"""The site's pages of our scores beside published ones."""

import re
import shlex
from pathlib import Path

import pytest
from sites import (
    CELLS,
    HOPPER,
    MAZE,
    build_without_figures,
    commands_in,
    dots_in,
    made_up_site,
    section,
    shipped_site,
    text_of,
    write_cells,
)

from offbench.cli import benchmark
from offbench.protocol.results import find_records
from offbench.protocol.suite import load_suite, suite_names
from offbench.reporting.site import notes
from offbench.reporting.site.names import file_name


def rows_of(page):
    table = re.search(r'<table class="beside.*?<tbody>(.*?)</table>', page.read_text(), re.DOTALL)
    return re.findall(r"<tr .*?</tr>", table[1], re.DOTALL)


def texts_of(row):
    cells = re.findall(r"<t[dh] [^>]*>(.*?)</t[dh]>", row, re.DOTALL)
    return [" ".join(text_of(cell.replace("<small>", " ")).split()) for cell in cells]


def test_the_home_page_gives_the_count_and_says_what_it_rests_on():
    text = text_of((made_up_site() / "index.html").read_text())
    order = ["The ranking on core", "2 of 4 cells match", "data is remade", "100,000 updates"]
    order += ["In 2 cells the published score is a rerun by CORL", "The boards, and their scale"]
    places = [text.index(words) for words in order]
    assert places == sorted(places)
    assert re.findall(r"(\w+)\s+(\d of \d)\s*\n", text) == [("BC", "1 of 2"), ("IQL", "1 of 2")]


def test_every_cell_has_its_scores_verdict_length_seeds_and_source():
    rows = rows_of(made_up_site() / "suite-papers.html")
    assert texts_of(rows[3])[0] == f"IQL (iql_full) {HOPPER}"
    assert [" | ".join(texts_of(row)[1:7]) for row in rows] == [
        "51.0 ± 1.0 | 53.5 ± 1.8 | -2.5 5.0 allowed | matches | 100,000 | 2",
        "21.0 ± 1.0 | 0.4 | +20.6 5.0 allowed | above | 100,000 | 2",
        "40.0 ± 0.0 | 67.5 ± 3.8 | -27.5 7.6 allowed | below | 100,000 | 1 of 2",
        "61.0 ± 0.0 | 67.5 ± 3.8 | -6.5 7.6 allowed | matches | 1,000,000 | 2",
        "- | 59.1 ± 3.8 | - | not run | 100,000 | 0 of 2",
        "8.0 ± 1.0 | - | - | no published score | 100,000 | 2",
    ]
    assert texts_of(rows[0])[8] == "rerun by CORL" and "corl-team/CORL/blob/eeeeef2" in rows[0]
    assert 'href="https://arxiv.org/abs/2110.06169"' in rows[2]
    assert texts_of(rows[2])[8] == "arXiv 2110.06169 (Table 1; second-hand)"
    assert "Learning curve: 20, 40" in rows[2]


def test_a_dot_stands_at_its_two_scores():
    page = (made_up_site() / "suite-papers.html").read_text()
    dots = dots_in(page).values()
    assert [filled for filled, _, _ in dots] == [True, False, False, True]
    read = [score for _, *scores in dots for score in scores]
    assert read == pytest.approx([53.5, 51, 0.4, 21, 67.5, 40, 67.5, 61], abs=0.2)


def test_a_longer_run_is_on_its_algorithms_page_and_every_record_can_be_downloaded():
    site = made_up_site()
    assert not (site / "algorithm-iql_full.html").exists()
    page = text_of((site / "algorithm-iql.html").read_text())
    assert f"{HOPPER}, 1,000,000 updates" in page and "data is remade" in page
    assert sum(len(find_records(path)) for path in site.glob("records-papers.*.jsonl")) == 9
    rows = rows_of(site / file_name("dataset", HOPPER))
    assert [texts_of(row)[1][:4] for row in rows] == ["61.0", "51.0", "40.0", "-"]


def test_every_miss_is_listed_with_its_note(monkeypatch):
    written = {("papers", "iql"): {"all": "Of IQL.", HOPPER: "Too <short>."}}
    monkeypatch.setattr(notes, "all_notes", lambda: written)
    monkeypatch.setattr(notes, "is_shipped", lambda _: True)
    write_cells(Path("results"))
    page = (build_without_figures(Path("results"), Path("site")) / "suite-papers.html").read_text()
    misses = page[page.index('id="misses"') : page.index('id="rule"')]
    assert [
        text_of(item).strip() for item in re.findall(r"<(?:li|p)>(.*?)</(?:li|p)>", misses)
    ] == [
        f"{MAZE}, 100,000 updates: ours 21.0, published 0.4.",
        "Of IQL.",
        f"{HOPPER}, 100,000 updates: ours 40.0, published 67.5. Too <short>.",
    ]


def test_a_suite_with_nothing_to_judge_claims_nothing():
    write_cells(Path("results"), CELLS[-2:])
    site = build_without_figures(Path("results"), Path("site"))
    home = (site / "index.html").read_text()
    assert "cells match" not in home and "<circle" not in home and "suite-papers.html" in home
    assert len(rows_of(site / "suite-papers.html")) == 2


@pytest.mark.parametrize("name", [name for name in suite_names() if load_suite(name).cells])
def test_each_shipped_cell_leads_to_a_command_for_its_own_runs(name, offbench_cli, monkeypatch):
    def runs_of(line):
        jobs = []
        monkeypatch.setattr(benchmark, "_forecast", lambda found, _: jobs.extend(found) or 0)
        offbench_cli(*shlex.split(line)[1:], "--dry-run")
        return [(job.entry.name, job.dataset.id, job.seed) for job in jobs]

    site, suite, every = shipped_site(), load_suite(name), []
    listed = rows_of(site / file_name("suite", name))[-len(suite.cells) :]
    for cell, row in zip(suite.cells, listed, strict=True):
        page, anchor = re.search(r'href="(.*?)#(.*?)"', row).groups()
        (line,) = commands_in(section(site / page, anchor))
        due = [(cell.entry, cell.dataset, seed) for seed in cell.seeds or suite.seeds]
        assert runs_of(line) == due
        every += due
    whole, originals = commands_in(section(site / file_name("suite", name), "run"))
    assert sorted(runs_of(whole)) == sorted(every)
    on_originals = {dataset for _, dataset, _ in runs_of(originals.replace("cuda", "cpu"))}
    remade = {dataset.replace("remade/cube", "ogbench/cube") for _, dataset, _ in every}
    assert on_originals == {dataset.removeprefix("remade/") for dataset in remade}
