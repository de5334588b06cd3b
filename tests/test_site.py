"""The site as files, and in a real browser where Chromium and its driver are installed."""

import json
import os
import re
import shutil
import threading
import tomllib
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select
from support import made_up_row, write_records

from offbench import OffbenchError
from offbench.files import source_hash
from offbench.protocol.record import AlgorithmStamp
from offbench.protocol.results import BASELINES
from offbench.reporting import statistics
from offbench.reporting.site.build import build_site, file_name
from offbench.reporting.site.entries import NOTES_FILE

HOSTILE = "</script><img src=x onerror=alert(1)>/../x"
SOURCE = b'"""A <b>bold</b> idea."""\nopen("was-run", "w")\n'
SCORES = {
    "iql": np.random.default_rng(0).uniform(30, 100, (3, 8)),
    "bc": np.random.default_rng(1).uniform(10, 80, (3, 8)),
    HOSTILE: np.full((3, 8), 9.0),
}
PAGES = [
    "index.html",
    "suite-d4rl.html",
    "compare-core.html",
    "algorithms.html",
    "algorithm-iql.html",
    file_name("algorithm", HOSTILE),
    "datasets.html",
    file_name("dataset", "offbench/hopper/mixed-v0"),
    file_name("dataset", "offbench/pointmaze/large-v0"),
    "published.html",
    "protocol.html",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    stamp = AlgorithmStamp(name="x", source_hash=source_hash(SOURCE), built_in=False)
    hostile = {"algorithm": stamp, "config": {HOSTILE: HOSTILE}, "device": HOSTILE}
    for index, (name, scores) in enumerate(SCORES.items()):
        row = made_up_row(
            name, lambda d, s, x=scores: x[s, d], **hostile if name == HOSTILE else {}
        )
        write_records(root / f"results/{index}.jsonl", row)
    write_records(root / "results/part.jsonl", made_up_row("dt")[:4])
    (root / "results/2.py").write_bytes(SOURCE)
    build_site(root / "results", root / "a/sub-path")
    return root / "a/sub-path"


class Tags(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.found = []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_every_link_resolves_and_nothing_loads_from_another_host(site):
    for page in site.glob("*.html"):
        for tag, attributes in Tags(page).found:
            assert tag != "img", page
            target = attributes.get("href") or attributes.get("src") or "#"
            if not (tag == "a" and target.startswith("https://arxiv.org/")) and target != "data:,":
                name = target.partition("#")[0] or page.name
                assert "/" not in name and (site / name).is_file(), (page.name, target)
    assert not re.search(r"url\(|@import", (site / "style.css").read_text())


def test_a_submitted_source_is_shown_and_never_run(site):
    page = (site / file_name("algorithm", HOSTILE)).read_text()
    assert "A &lt;b&gt;bold&lt;/b&gt; idea." in page and not list(site.parents[1].rglob("was-run"))
    assert not Path("was-run").exists()


def test_the_downloads_hold_every_record_and_papers_stay_apart(site):
    assert len(json.loads((site / "offbench-core.json").read_text())) == 76
    assert (
        f"core,iql,1,mean,{SCORES['iql'].mean():.2f}"[:-1]
        in (site / "offbench-core.csv").read_text()
    )
    assert r"\toprule" in (site / "offbench-core.tex").read_text()
    assert "corl-team/CORL" in (site / "published.html").read_text()
    assert "CORL" not in (site / "index.html").read_text()


def test_a_note_on_a_result_is_shown_with_the_shipped_runs_alone(site):
    build_site(BASELINES, Path("shipped"))
    notes = tomllib.loads(NOTES_FILE.read_text())["core"]
    assert "bc" in notes
    for name in notes:
        assert "Reading the result" in Path("shipped", file_name("algorithm", name)).read_text()
    assert "Reading the result" not in (site / "algorithm-bc.html").read_text()


def test_someone_elses_folder_is_not_replaced(site):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    with pytest.raises(OffbenchError, match="is not a site"):
        build_site(site.parents[1] / "results", Path("mine"))
    assert [path.name for path in Path("mine").iterdir()] == ["notes.txt"]


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["--headless", "--disable-gpu", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
            yield chrome


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def names(browser):
    return [cell.text for cell in find(browser, ".ranking tbody th") if cell.is_displayed()]


def test_every_kind_of_page_fits_a_phone_and_logs_no_error_under_a_sub_path(site, browser):
    handler = partial(SimpleHTTPRequestHandler, directory=site.parents[1])
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for page in PAGES:
            browser.get(f"http://127.0.0.1:{server.server_port}/a/sub-path/{page}")
            assert browser.execute_script("return document.documentElement.scrollWidth") <= 360, (
                page
            )
            assert browser.get_log("browser") == [], page
        server.shutdown()
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_ranking_sorts_and_filters_by_keyboard(site, browser):
    browser.get((site / "index.html").as_uri())
    assert names(browser) == ["iql", "bc", HOSTILE]
    gap = find(browser, '.ranking [aria-label="Sort by Gap"]')[0]
    gap.send_keys(Keys.ENTER, Keys.ENTER)
    assert names(browser) == [HOSTILE, "bc", "iql"]
    find(browser, "[data-filter]")[0].send_keys("IQ, bc")
    assert names(browser) == ["bc", "iql"]


def test_the_comparison_agrees_with_the_library(site, browser):
    browser.get((site / "compare-core.html").as_uri())
    first, second = map(Select, find(browser, "select"))
    first.select_by_visible_text("bc")
    second.select_by_visible_text("iql")
    browser.refresh()  # the choice is in the address
    verdict = find(browser, ".verdict")[0].text
    value, _, *ends = (float(figure) / 100 for figure in re.findall(r"([\d.]+)%", verdict))
    expected = statistics.estimate(statistics.improvement, SCORES["bc"], SCORES["iql"])
    assert value == pytest.approx(expected.value, abs=1e-3)
    assert ends == pytest.approx(expected.interval, abs=0.03)


def test_tables_are_there_without_scripts_and_colours_follow_the_scheme(site, browser):
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    browser.get((site / "index.html").as_uri())
    assert names(browser) == ["iql", "bc", HOSTILE] and not find(browser, ".sort")
    assert "not ranked: runs are missing" in find(browser, ".map")[0].text
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    reds = []
    for scheme in ("light", "dark"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colour = find(browser, "body")[0].value_of_css_property("background-color")
        reds.append(int(re.findall(r"\d+", colour)[0]))
    assert reds[0] > 200 and reds[1] < 50
