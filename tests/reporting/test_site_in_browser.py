"""The site as a reader uses it."""

import csv
import itertools
import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import WebDriverWait
from sites import HOPPER, HOSTILE, SCORES, chromium, made_up_site, shipped_site

from offbench.reporting import statistics
from offbench.reporting.site.names import file_name

PAGES = [
    "index.html",
    "suite-core.html",
    "suite-papers.html",
    "compare-core.html",
    "algorithms.html",
    "algorithm-iql.html",
    file_name("algorithm", HOSTILE),
    "datasets.html",
    file_name("dataset", "offbench/hopper/mixed-v0"),
    "published.html",
    "protocol.html",
    "start.html",
]
CUT_OFF = """
const cells = [...document.querySelectorAll("td, th")].map((cell) => cell.getBoundingClientRect());
const widest = Math.max(document.documentElement.scrollWidth, ...cells.map((box) => box.right));
return widest > innerWidth;
"""
# Both ways round, for every pair of the menus.
EVERY_VERDICT = """
const names = rows.map((row) => row.name), found = {};
for (const a of names) for (const b of names.filter((name) => name !== a)) {
  address.get = (side) => ({ a, b })[side];
  show();
  found[`${a} ${b}`] = document.querySelector(".verdict").textContent;
}
return found;
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as chrome:
        yield chrome


@pytest.fixture(scope="module")
def served():
    handler = partial(SimpleHTTPRequestHandler, directory=made_up_site().parents[1])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/a/sub-path"
        server.shutdown()


def load(browser, url):
    browser.get(url)
    # On a busy machine, the driver can return before the page's scripts have run.
    soon(browser, lambda: browser.execute_script("return document.readyState") == "complete")


def visit(browser, page, site=None):
    load(browser, f"{(site or made_up_site()).as_uri()}/{page}")


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def shown(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter((e) => e.offsetParent)"
    return browser.execute_script(f"{script}.map((e) => e.textContent)", selector)


def names(browser):
    return shown(browser, ".ranking tbody th a")


def soon(browser, condition):
    return WebDriverWait(browser, 30, 0.02).until(lambda _: condition())


def test_every_kind_of_page_fits_a_phone_and_logs_no_error_under_a_sub_path(served, browser):
    for page in PAGES:
        load(browser, f"{served}/{page}")
        for width in (360, 1040):
            size = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            assert not browser.execute_script(CUT_OFF), (page, width)
        assert browser.get_log("browser") == [], page
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_order_and_the_filters_live_in_the_address(browser):
    visit(browser, "suite-core.html")
    assert names(browser) == ["IQL", "BC", HOSTILE]
    find(browser, '.ranking [aria-label="Sort by IQM"]')[0].send_keys(Keys.ENTER, Keys.ENTER)
    assert names(browser) == [HOSTILE, "BC", "IQL"]
    find(browser, "[name=q]")[0].send_keys("implicit Q, behavior clon")
    assert names(browser) == ["BC", "IQL"]
    browser.refresh()
    assert names(browser) == ["BC", "IQL"]
    browser.find_element("link text", "Cloning").click()
    soon(browser, lambda: "cloning" in browser.title and names(browser) == ["BC"])
    assert shown(browser, ".ranking .rank") == ["1"] and len(shown(browser, ".legend li")) == 1
    browser.back()
    soon(browser, lambda: names(browser) == ["BC", "IQL"])

    browser.find_element("link text", "maze").click()
    soon(browser, lambda: "maze" in browser.title and names(browser) == ["IQL", "BC"])
    browser.back()
    soon(browser, lambda: "maze" not in browser.title and names(browser) == ["BC", "IQL"])
    assert find(browser, "[name=q]")[0].get_property("value") == "implicit Q, behavior clon"
    browser.back()
    soon(browser, lambda: names(browser) == [HOSTILE, "BC", "IQL"])


def test_a_filter_that_matches_nothing_says_so(browser):
    visit(browser, "index.html?q=conservative q-learning")
    assert names(browser) == []
    assert shown(browser, "#nothing span") == [
        "Nothing here matches the name “conservative q-learning”."
    ]
    assert "Conservative Q-Learning (CQL)" in shown(browser, "#elsewhere a")
    find(browser, "#nothing button")[0].send_keys(Keys.ENTER)
    assert len(names(browser)) == 3 and not shown(browser, "#nothing")


def test_cells_filter_by_verdict_and_dataset_and_a_dot_leads_to_its_cell(browser):
    visit(browser, "suite-papers.html?verdict=matches&q=hopper&sort=difference")
    assert shown(browser, ".beside tbody th") == [f"IQL (iql_full) {HOPPER}", f"BC {HOPPER}"]
    find(browser, ".scatter a path")[2].click()
    soon(browser, lambda: shown(browser, ".cell:target h4") == [f"{HOPPER}, 100,000 updates"])
    assert "IQL" in browser.title


def test_published_scores_filter_by_source_and_keep_their_header_in_view(browser):
    visit(browser, "published.html?source=the+authors'+own")
    assert shown(browser, "h2") == ["Locomotion", "Sources"]
    assert [text.partition("the")[0] for text in shown(browser, "tbody th")] == [
        "Diffuser",
        "Diffusion-QL",
        "TT",
    ]
    visit(browser, "published.html")
    find(browser, "tbody tr")[8].location_once_scrolled_into_view  # noqa: B018
    top = "return document.querySelector('thead').getBoundingClientRect().top"
    assert browser.execute_script(top) == 0


def test_compare_gives_the_rankings_verdict_on_every_pair_both_ways_round(browser):
    visit(browser, "index.html", shipped_site())
    ranked = browser.execute_script("""
        return [...document.querySelectorAll(".ranking tbody tr")].map((row) => [
          row.dataset.entry, row.querySelector("a").textContent,
          +row.cells[1].dataset.value, row.cells[1].querySelector("small")?.textContent ?? ""])
    """)
    visit(browser, "compare-core.html", shipped_site())
    verdicts = browser.execute_script(EVERY_VERDICT)
    assert {"tied" in verdict for verdict in verdicts.values()} == {True, False}
    for (a, higher, _, ties), (b, lower, rank, _) in itertools.combinations(ranked, 2):
        spans = re.findall(r"(\d+)(?:-(\d+))?", ties)
        tied = any(int(first) <= rank <= int(last or first) for first, last in spans)
        start = f"{higher} and {lower} are tied" if tied else f"{higher} is better than {lower}"
        assert verdicts[f"{a} {b}"] == verdicts[f"{b} {a}"]
        assert verdicts[f"{a} {b}"].startswith(start)


def test_compare_follows_its_address_and_agrees_with_the_library(browser):
    visit(browser, "compare-core.html#a=iql&b=bc")
    find(browser, "#swap")[0].click()
    # It is off the screen until it has the focus, and chromedriver may refuse to type there.
    browser.execute_script("document.querySelector('.skip').focus()")
    browser.switch_to.active_element.send_keys(Keys.ENTER)
    soon(browser, lambda: browser.current_url.endswith("#main"))
    browser.refresh()
    assert shown(browser, "#pair thead th")[1:3] == ["BC", "IQL"]
    figures = [float(text) for text in re.findall(r"-?\d+\.\d", shown(browser, "#evidence")[0])]
    found = statistics.compare(SCORES["iql"], SCORES["bc"]).difference
    chance = 100 * statistics.improvement(SCORES["bc"], SCORES["iql"])
    assert figures == pytest.approx([found.value, *found.interval, chance], abs=0.051)

    browser.execute_script("location.hash = 'a=iqll'")
    soon(browser, lambda: "No ranked entry here is called “iqll”" in shown(browser, ".verdict")[0])
    assert not shown(browser, "#details")
    browser.back()
    soon(browser, lambda: shown(browser, "#pair thead th")[1:3] == ["BC", "IQL"])


def test_a_score_leads_to_its_commands_and_the_button_copies_them(served, browser):
    load(browser, f"{served}/suite-core.maze.html")
    find(browser, '.map [data-entry="iql"] td a')[1].send_keys(Keys.ENTER)
    (button,) = soon(browser, lambda: find(browser, ".cell:target button"))
    browser.execute_cdp_cmd(
        "Browser.grantPermissions",
        {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]},
    )
    button.click()
    soon(browser, lambda: browser.execute_script("return navigator.clipboard.readText()"))
    assert browser.execute_script("return navigator.clipboard.readText()").splitlines() == [
        "offbench reproduce records-core.iql.jsonl --dataset offbench/pointmaze/large-v0 "
        f"--seed {seed}"
        for seed in range(3)
    ]


def test_tables_are_there_without_scripts_and_colours_follow_the_scheme(browser):
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    visit(browser, "suite-core.html")
    assert [link.text for link in find(browser, ".ranking tbody th a")] == ["IQL", "BC", HOSTILE]
    assert not find(browser, ".sort")
    assert "not ranked: runs are missing" in find(browser, ".map")[0].text
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    reds = []
    for scheme in ("light", "dark"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colour = find(browser, "body")[0].value_of_css_property("background-color")
        reds.append(int(re.findall(r"\d+", colour)[0]))
    assert reds[0] > 200 and reds[1] < 50


def downloaded(browser, suffix):
    link = find(browser, f"a[download$='.{suffix}']")[0].get_property("href")
    if link.startswith("file:"):  # which a page may not fetch
        return urlopen(link).read().decode()
    return browser.execute_script("return fetch(arguments[0]).then((file) => file.text())", link)


@pytest.mark.parametrize(
    ("page", "whole", "entries", "printed"),
    [
        ("suite-core.html?q=IQL hopper", 5, ["iql", "(the data)"], "IQL &"),
        ("suite-papers.html?verdict=below", 6, ["iql"], "IQL & hopper-medium & 40.0"),
    ],
)
def test_downloads_hold_the_rows_that_are_shown(browser, page, whole, entries, printed):
    def in_csv():
        return [row["entry"] for row in csv.DictReader(downloaded(browser, "csv").splitlines())]

    visit(browser, page)
    assert in_csv() == entries
    assert [row["entry"] for row in json.loads(downloaded(browser, "json"))[0]["rows"]] == entries
    latex = downloaded(browser, "tex")
    assert printed in latex and "BC &" not in latex and "Only the rows" in latex
    assert latex.count(r"\begin{") == latex.count(r"\end{") and "midrule\n\\bottom" not in latex
    visit(browser, page.partition("?")[0])
    assert len(in_csv()) == whole


def test_the_published_scores_download_as_filtered(browser):
    visit(browser, "published.html?source=the authors' own&q=diffusion-ql hopper")
    rows = list(csv.DictReader(downloaded(browser, "csv").splitlines()))
    assert [row["score_mean"] for row in rows] == ["90.5", "101.3", "111.1"]
