"""The pages in the system's Chromium, against a real server. FEATURESTORE_SCREENSHOTS names a folder for pictures."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import featurestore as fs
from featurestore.server import candles, texts
from featurestore.store.versions import Store
from support import minutes

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        # No name can be resolved, so the browser reaches nothing but the test's server.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[offline, "--no-proxy-server"])


@pytest.fixture
def page(browser, client):
    page, faults = browser.new_page(base_url=client.url, viewport={"width": 1100, "height": 760}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url))
    yield page
    page.close()
    assert not faults


def seen(page, name, text):
    """Check that a view shows some text, that no stored markup became an element, and that it fits a phone."""
    expect(page.locator("main")).to_contain_text(text)
    assert page.evaluate("!window.ran && !document.querySelector('img[src=x]')")
    folder = os.environ.get("FEATURESTORE_SCREENSHOTS")
    for width in (380, 1100):
        page.set_viewport_size({"width": width, "height": 760})
        for _ in range(100):  # A chart takes a moment to follow the window.
            if fits := page.evaluate("document.documentElement.scrollWidth <= innerWidth"):
                break
            page.wait_for_timeout(50)
        assert fits, name
        if folder:
            page.wait_for_timeout(300)
            page.screenshot(path=Path(folder) / f"{name}-{width}.png")


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def test_versions_and_columns(page):
    page.goto("/")
    seen(page, "datasets", "behind")
    follow(page, "main")
    seen(page, "overview", "paper")
    follow(page, "+6 bars")
    seen(page, "diff", "table added")
    follow(page, "Columns")
    page.get_by_role("searchbox").fill("rsi_14")
    page.keyboard.press("Enter")
    page.wait_for_url("**search=rsi_14*")
    seen(page, "columns", "1 column")
    follow(page, "indicators.rsi_14")
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    seen(page, "column", f"{6 * (170 - 14) - 1} of 1,019 rows have a value")
    page.goto("/datasets/main/column?column=nothing")
    seen(page, "error", "Unknown column")


def test_a_chart_pans_zooms_and_opens_a_bar(page, rich):
    page.goto("/datasets/main/symbol?symbol=AAA&columns=sma_20,rsi_14&start=2020-04-01&end=2020-08-14")
    expect(page.locator(".legendtext")).to_have_text(["sma_20", "split", "news", "fault", "volume", "rsi_14"])
    seen(page, "symbol", "2020-04-01 to 2020-08-14")
    for _ in range(200):  # The chart was as narrow as a phone a moment ago.
        if (area := page.locator(".nsewdrag").first.bounding_box()) and area["width"] > 600:
            break
        page.wait_for_timeout(50)
    x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 200, y, steps=2)
    page.mouse.up()
    expect(page).to_have_url(re.compile("start=2020-03"))
    page.locator("#chart").press("Home")
    expect(page.locator("#status")).to_contain_text("169 of 169 bars")
    page.locator("#chart").press("+")
    expect(page.locator("#status")).to_contain_text("85 of 169 bars")
    shown = rich.read("AAA", "close").date.astype(str).tolist()[-85:]
    page.mouse.click(area["x"] + area["width"] * (shown.index("2020-07-01") + 0.5) / 85, y, delay=100)
    seen(page, "bar", "AAA at 2020-07-01 16:00 EDT")
    close = rich.read("AAA", "close", start="2020-07-01").close
    for text in ("<b>bold</b>", "The trend is", "reason", f"{close[5] / close[0] - 1:+.2%}"):
        expect(page.locator("main")).to_contain_text(text)
    expect(page.locator("main")).not_to_contain_text("sales rise")  # It came out after this bar's close.
    follow(page, "Find the nearest by look.vector")
    expect(page.locator("article img")).to_have_count(13)
    seen(page, "nearest-charts", "The one that you chose")


def test_another_symbol_or_column_is_shown_in_place_and_back_returns(page):
    page.goto("/datasets/main/symbol?symbol=AAA")
    expect(page.locator(".legendtext")).to_contain_text(["split", "fault"])
    page.evaluate("window.kept = true")
    page.get_by_label("Symbol").fill("bbb")
    page.get_by_label("Add a column").fill("rsi_14")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("150 of 170 bars")
    expect(page.locator(".legendtext")).to_have_text(["volume", "rsi_14"])
    expect(page.get_by_label("Add a column")).to_be_focused()
    assert page.evaluate("window.kept") and page.title().startswith("BBB") and "columns=rsi_14" in page.url
    page.go_back()
    expect(page.locator("#status")).to_contain_text("150 of 169 bars")
    page.get_by_label("Symbol").fill("AAB")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Unknown symbol")


def test_formulas_texts_and_sql(page):
    page.goto("/datasets/main/formula")
    page.get_by_label("Formula").fill("mean(clsoe, 5) / close")
    page.keyboard.press("Control+Enter")
    expect(page.locator("mark")).to_have_text("clsoe")
    seen(page, "formula-error", "did you mean")
    page.get_by_label("Formula").fill("mean(close, 5) / close")
    page.keyboard.press("Control+Enter")
    seen(page, "formula", "Cumulative rank IC")
    page.goto("/datasets/main/texts?table=view_texts&search=TREND")
    seen(page, "texts", re.compile(r"tokens in, \d+ out, \$0\.000"))
    page.goto("/datasets/main/texts?table=news&search=rise")
    follow(page, "Nearest by")
    seen(page, "nearest-texts", "<b>bold</b>")
    follow(page, "SQL")
    page.get_by_label("Query").fill("SELECT symbol, known_at, text FROM news")
    page.keyboard.press("Control+Enter")
    seen(page, "sql", "<b>bold</b>")
    with page.expect_download() as download:
        follow(page, "Download CSV")
    assert len(download.value.path().read_text().splitlines()) == 4


def test_runs_and_the_api_page(page):
    page.goto("/runs")
    page.get_by_label("Baseline first").check()
    page.get_by_label("Compare second").check()
    page.get_by_role("button", name="Compare").click()
    seen(page, "runs", "deflated_sharpe")
    follow(page, "second")
    expect(page.locator("h1")).to_contain_text("lightgbm")
    page.goto("/docs")
    seen(page, "docs", "GET /api/{name}/latest")


def test_every_column_has_a_page_and_empty_views_say_what_to_do(client, rich, serving):
    for name in rich.columns.groupby(["table", "kind"]).head(1).index:
        assert client.get("/datasets/main/column", params={"column": name}).ok, name
    assert "has no texts" in client.get("/datasets/main@1/texts").text
    with serving(Store.open()) as empty:
        assert "no datasets yet" in empty.get("/").text and "no finished runs" in empty.get("/runs").text


def test_merged_candles_keep_the_adjusted_extremes_and_volume(rich, monkeypatch):
    monkeypatch.setattr(candles, "MOST_CANDLES", 25)
    found = candles.candles(rich, "AAA", [], 0, 169)
    bars = rich.sql("FROM adjusted_bars WHERE symbol = 'AAA' ORDER BY time").groupby(np.arange(169) // 7)
    np.testing.assert_allclose(found["high"], bars.high.max() / 2)
    np.testing.assert_allclose(found["open"], bars.open.first() / 2)
    np.testing.assert_allclose(found["volume"], bars.volume.sum() * 2)


def test_the_nearest_vectors_are_those_that_numpy_finds(rich):
    stored = rich.sql("FROM look")
    vectors = np.stack(stored.vector)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = texts.nearest(rich, "look.vector", stored.iloc[0, 0])
    np.testing.assert_allclose([one["similarity"] for one in found], np.sort(vectors @ vectors[0])[:-14:-1], atol=1e-5)


def test_minute_bars_of_an_odd_symbol_in_an_odd_folder(serving, home):
    bars = pd.concat([minutes("2019-06-03"), minutes("2019-06-04")]).assign(symbol="M&M'S/A")
    snapshot = fs.build(name="m", universe="all", source=bars, calendar="XSHG", pipelines=[], store=home / "it's [a]")
    given = {"symbol": snapshot.by_symbol.symbols[0]}
    with serving(snapshot.store) as client:
        found = client.get("/datasets/m/candles", params=given | {"start": "2019-06-04", "columns": "close"}).json()
        assert (found["first"], found["stop"], found["labels"][-1]) == (240, 480, "2019-06-04 15:00")
        assert "M&amp;M&#39;S" in client.get("/datasets/m/symbol", params=given).text
        assert "15:00 CST" in client.get("/datasets/m/bar", params=given | {"time": found["end"]}).text
        assert client.get("/datasets/m/faults", params=given).ok
        assert client.sql("SELECT count(close) AS n FROM bars", at="m").json() == [{"n": 480}]
