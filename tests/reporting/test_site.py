"""The site as files."""

import csv
import html
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from sites import (
    HOSTILE,
    REPOSITORY,
    SCORES,
    build_without_figures,
    commands_in,
    made_up_site,
    section,
    shipped_site,
    text_of,
)
from support import made_up_row, write_records

from offbench import OffbenchError
from offbench.protocol.results import find_records
from offbench.protocol.suite import load_suite
from offbench.reporting import published
from offbench.reporting.site import methods, notes, project
from offbench.reporting.site.build import build_site
from offbench.reporting.site.names import file_name
from offbench.support import resources

ELSEWHERE = ("https://arxiv.org/abs/", "https://github.com/", REPOSITORY)


class Tags(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.found = []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def entries(page, table):
    body = re.search(rf'<table class="{table}.*?</table>', page.read_text(), re.DOTALL)[0]
    return [html.unescape(name) for name in re.findall(r'data-entry="(.*?)"', body)]


def test_every_link_resolves_and_nothing_loads_from_another_host():
    site = made_up_site()
    pages = {page.name: Tags(page).found for page in site.glob("*.html")}
    anchors = {name: {a.get("id") for _, a in tags} for name, tags in pages.items()}
    for page, tags in pages.items():
        for tag, attributes in tags:
            assert tag != "img", page
            target = attributes.get("href") or attributes.get("src") or "#"
            if not (tag == "a" and target.startswith(ELSEWHERE)) and target != "data:,":
                name, _, anchor = target.partition("#")
                name = name.partition("?")[0] or page
                assert "/" not in name and (site / name).is_file(), (page, target)
                assert not anchor or anchor in anchors[name], (page, target)
    assert not any(re.search(r"url\(|@import", css.read_text()) for css in site.glob("*.css"))


def test_a_submitted_source_is_shown_and_never_run():
    site = made_up_site()
    page = (site / file_name("algorithm", HOSTILE)).read_text()
    assert "A &lt;b&gt;bold&lt;/b&gt; one." in page and "<h1>Bold Idea (&lt;/script" in page
    assert not list(site.parents[1].rglob("was-run")) and not Path("was-run").exists()


@pytest.mark.parametrize(
    ("entry", "built_in", "docstring", "heading", "family"),
    [
        ("iql", "iql", "Implicit Q-Learning: x.", "Implicit Q-Learning (IQL)", "Value-based"),
        ("cal_ql", "cal_ql", "Cal-QL: x.", "Calibrated Q-Learning (Cal-QL)", "Value-based"),
        ("dt_long", "dt", "Decision Transformer: x", "Decision Transformer (dt_long)", "Sequence"),
        ("iql", None, "Implicit Q-Learning: a copy.", "Implicit Q-Learning (iql)", "Other"),
        ("mine", None, "My way. It works.\n\nFamily: GENERATIVE.", "My way (mine)", "Generative"),
        ("mine", None, "Mine 2.0\nFamily: model-based", "Mine 2.0 (mine)", "Model-based"),
        ("mine", None, "a sentence that names nothing, " * 3, "mine", "Other"),
        ("mine", None, "", "mine", "Other"),
        ("mine", None, '""" not Python', "mine", "Other"),
    ],
)
def test_a_method_is_named_by_the_table_or_by_its_file(entry, built_in, docstring, heading, family):
    method = methods.describe(entry, built_in, f'"""{docstring}"""'.encode())
    assert (method.heading, method.family) == (heading, family)


def test_every_built_in_algorithm_has_a_name_and_a_family():
    missing = set(resources.algorithm_names()) - set(methods.listed_methods())
    assert not missing, f"add them to {methods.METHODS_FILE.name}"


def test_each_domain_and_each_dataset_has_its_own_order():
    site = made_up_site()
    assert entries(site / "suite-core.locomotion.html", "ranking") == ["iql", "bc", HOSTILE]
    assert entries(site / "suite-core.maze.html", "ranking") == ["bc", HOSTILE, "iql"]
    maze = site / file_name("dataset", "offbench/pointmaze/large-v0")
    assert entries(maze, "results") == ["bc", HOSTILE, "iql"]
    assert "A ball is pushed through a maze" in maze.read_text()


def test_the_downloads_hold_the_table_that_is_shown_and_every_record():
    site = made_up_site()
    assert sum(len(find_records(path)) for path in site.glob("records-core.*.jsonl")) == 76
    for name, scores in [("core", SCORES["bc"]), ("core.maze", SCORES["bc"][:, 6:])]:
        figures = re.findall(r"\d+\.\d+", (site / f"offbench-{name}.csv").read_text())
        assert any(float(figure) == pytest.approx(scores.mean(), abs=0.051) for figure in figures)
    assert "hopper" not in (site / "offbench-core.maze.csv").read_text()
    assert r"\toprule" in (site / "offbench-core.tex").read_text()


def test_each_published_score_is_marked_and_linked():
    with published.PUBLISHED_FILE.open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert {line["kind"] for line in lines if "corl-team" in line["source"]} == {"rerun"}
    page = (made_up_site() / "published.html").read_text()
    assert f"310 of the {len(lines)} are rerun by CORL" in page
    rows = re.findall(r'<tr data-search="(\S+).*?href="(.*?)".*?>(.*?)</a>', page, re.DOTALL)
    assert (
        "CQL",
        "https://github.com/corl-team/CORL/blob/eeeeef2/README.md",
        "rerun by CORL",
    ) in rows
    assert {text_of(mark) for name, _, mark in rows if name == "TT"} == {"the authors' own"}
    assert all(source.url for source in published.published_sources())
    assert "CORL" not in (made_up_site() / "suite-core.html").read_text()


def test_the_cost_charts_give_each_entry_its_own_line_and_cost():
    site = shipped_site()
    chart = re.search(
        r'<ul class="costs">.*?</ul>', (site / "suite-core.html").read_text(), re.DOTALL
    )
    lines = re.findall(r"width: ([\d.]+)%.*?<span>([\d.]+)<", chart[0])
    names = entries(site / "suite-core.html", "ranking")
    for name, (_, shown) in zip(names, lines, strict=True):
        flops = [run.flops for run in find_records(site / f"records-core.{name}.jsonl")]
        assert float(shown) == pytest.approx(sum(flops) / len(flops) / 1e12, abs=0.0051)
    by_place = [float(cost) for _, cost in sorted(lines, key=lambda line: tuple(map(float, line)))]
    assert by_place == sorted(by_place)


def test_each_seed_is_in_its_curves_legend():
    page = (made_up_site() / "algorithm-bc.html").read_text()
    legend = re.search(r'id="core-.*?<ul class="legend">(.*?)</ul>', page, re.DOTALL)[1]
    expected = [(str(seed), f"{score:.1f}") for seed, score in enumerate(SCORES["bc"][:, 0])]
    assert re.findall(r"seed (\d): ([\d.]+)", legend) == expected


def test_no_animation_loops_so_fast_that_it_flickers():
    pages = "".join(page.read_text() for page in made_up_site().glob("dataset-*.html"))
    films = re.findall(r'dur="([\d.]+)s".*? keyTimes="(.*?)" values="(.*?)"', pages)
    assert len(films) > 20 and "(slowed 9 times)" in pages  # Walker2d's median episode lasts 0.24 s
    for seconds, times, frames in films:
        assert float(seconds) >= 3 and times.count(";") == frames.count(";")


def test_a_note_on_a_result_is_shown_with_the_shipped_runs_alone():
    assert ("core", "bc") in notes.all_notes()
    for (suite, entry), by_dataset in notes.all_notes().items():
        method = next((c.algorithm for c in load_suite(suite).cells if c.entry == entry), None)
        page = text_of((shipped_site() / file_name("algorithm", method or entry)).read_text())
        for dataset, note in by_dataset.items():
            assert note.replace("`", "") in page, f"{suite}/{entry} has no shipped run on {dataset}"
    assert "Reading the result" not in (made_up_site() / "algorithm-bc.html").read_text()


def test_the_repository_comes_from_the_builds_settings(monkeypatch):
    for name in ("OFFBENCH_REPOSITORY", "GITHUB_SERVER_URL", "GITHUB_REPOSITORY"):
        monkeypatch.delenv(name, raising=False)
    assert project.find_repository(None) is None
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://example.org")
    monkeypatch.setenv("GITHUB_REPOSITORY", "a/b")
    assert project.find_repository(None) == "https://example.org/a/b"
    monkeypatch.setenv("OFFBENCH_REPOSITORY", "https://example.org/c/d.git")
    assert project.find_repository(None) == "https://example.org/c/d"
    assert project.find_repository(f"{REPOSITORY}/") == REPOSITORY
    for bad in ("javascript:x", "https://me:word@example.org/a", "https://example.org/a; ls"):
        with pytest.raises(OffbenchError, match="must be a web address"):
            project.find_repository(bad)
    steps = commands_in(section(made_up_site() / "start.html", "install"))
    assert steps[0] == f"git clone {REPOSITORY} offbench"


def test_the_site_and_the_repository_give_one_citation():
    citation = (resources.ROOT / "CITATION.cff").read_text()
    shown = text_of(section(made_up_site() / "start.html", "cite"))
    title, author = re.findall(r'(?:title|- name): "(.*)"', citation)
    assert f"title = {{{{{title}}}}}" in shown and f"author = {{{{{author}}}}}" in shown


def test_a_site_needs_no_repository_no_reference_returns_and_no_second_seed(monkeypatch):
    for name in ("OFFBENCH_REPOSITORY", "GITHUB_REPOSITORY"):
        monkeypatch.delenv(name, raising=False)
    for name, score in [("bc", 10), ("iql", 20)]:
        run = made_up_row(name, lambda *_, score=score: score)[0]
        environment = run.environment.replace(references=None)
        run = run.replace(environment=environment, suite=run.suite.replace(name="mine"))
        write_records(f"results/{name}.jsonl", [run])
    site = build_without_figures(Path("results"), Path("site"), None)
    assert entries(site / "index.html", "ranking") == ["iql", "bc"]
    assert "the mean return of the middle half" in (site / "index.html").read_text()
    assert commands_in(section(site / "start.html", "install"))[0] == "make install"


def test_someone_elses_folder_is_not_replaced():
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    with pytest.raises(OffbenchError, match="is not a site"):
        build_site(Path("results"), Path("mine"))
    assert [path.name for path in Path("mine").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("dataset", "said", "unsaid"),
    [
        ("remade/hopper-medium-expert-v2", "hopper-expert-v2.pt, from MAOYIXIU/SVR", "OGBench"),
        ("remade/hopper-medium-replay-v2", "a SAC run of ours", "downloads"),
        ("remade/cube-single-play-v0", "OGBench's recipe", "mean return"),
        ("pusht/human-v0", "Chi et al.", "mean return"),
    ],
)
def test_a_datasets_page_says_where_it_comes_from(dataset, said, unsaid):
    page = text_of((shipped_site() / file_name("dataset", dataset)).read_text())
    assert said in page and unsaid not in page
