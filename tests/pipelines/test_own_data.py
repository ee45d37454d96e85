import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import market, parts, table

EARNINGS = """Quarterly results

Ticker;Announced;Quarter;EPS (adj.);Close;Note
AAA;2020-01-10 08:00;2019Q4;1,5;7;before the open
aaa;2020-02-10 16:30;2020Q1;(2,5);;after the close
AAA;2020-03-02 09:00;2019Q4;1,7;;a revision of the older quarter
BBB;2020-01-15;2019Q4;9,5;;no hour given
"""


@pytest.fixture
def dataset(build, home):
    (home / "e.csv").write_text(EARNINGS)
    return build(market().assign(split=1.0))


def on(snapshot, symbol, *days, name="earnings_asof", column="eps_adj"):
    values = table(snapshot, name, f"symbol = '{symbol}'").set_index("date")[column][[f"2020-{day}" for day in days]]
    return [None if np.isnan(value) else round(float(value), 3) for value in values]


def test_rows_join_as_of_when_they_were_known(dataset, cli):
    assert cli("add", "earnings", "e.csv", "--known-at", "Announced", "--period", "Quarter")[0] == 0
    added = fs.load()
    assert on(added, "AAA", "01-09", "01-10", "02-10", "02-11", "03-03") == [None, 1.5, 1.5, -2.5, -2.5]
    assert on(added, "BBB", "01-15", "01-16") == [None, 9.5]
    assert on(added, "AAA", "03-03", column="earnings_close") == [7]
    assert len(added.sql("FROM earnings WHERE note NOTNULL")) == 4
    assert parts(dataset).items() < parts(added).items()
    assert fs.check_leaks().leaks == ()


def test_values_expire_and_serve_in_formulas_prompts_and_datasets(dataset, home, fake_openai):
    fs.add("earnings", "e.csv", known_at="Announced", max_age="10D")
    (home / "p.j2").write_text("Yield {{ '%.1f' | format(earnings_yield) }}, EPS {{ eps_adj }}")
    llm = {"llm": "m", "llm_url": fake_openai.url, "prompt": "p.j2", "max_calls": 99}
    snapshot = fs.build(formulas={"earnings_yield": "eps_adj / close"}, pipelines="analyses", **llm)
    assert on(snapshot, "AAA", "01-17", "01-21") == [1.5, None]
    assert on(snapshot, "AAA", "01-17", name="formulas", column="earnings_yield") == [
        round(1.5 / market().close[11], 3)
    ]
    assert any("EPS 9.5" in call["messages"][0]["content"] for call in fake_openai.calls)
    assert set(snapshot.dataset({"x": fs.Window(["eps_adj"])}).to_pandas().eps_adj) == set(
        np.float32([1.5, -2.5, 1.7, 9.5])
    )


def test_a_later_file_adds_revisions_and_outlives_its_path(dataset, home):
    (home / "rate.csv").write_text("when,rate\n2020-01-03T12:00Z,1.5%\n")
    fs.add("macro", "rate.csv", known_at="when", market_wide=True)
    (home / "rate.csv").write_text("when,rate\n2020-02-03T12:00Z,2%\n")
    fs.build()
    (home / "rate.csv").unlink()
    snapshot = fs.build(pipelines="indicators,visibility")
    assert on(snapshot, "CCC", "01-02", "01-03", "02-03", name="macro_asof", column="rate") == [None, 0.015, 0.02]


def test_headlines_are_pooled_over_a_look_back_with_a_mask(dataset, home, encoder):
    rows = [
        "AAA,2020-01-06 09:00,up",
        "AAA,2020-01-07 15:59,down",
        "AAA,2020-01-07 16:01,late",
        "BBB,2020-01-07 10:00,up",
    ]
    (home / "news.csv").write_text("symbol,time,headline\n" + "\n".join(rows))
    snapshot = fs.add("news", "news.csv", known_at="time", text="headline", encoder=encoder)
    vectors = (
        snapshot.sql("SELECT DISTINCT text, vector FROM news JOIN news_embeddings USING (text_id)")
        .set_index("text")
        .vector
    )
    assert len(snapshot.sql("FROM news_embeddings")) == 3
    pooled = snapshot.dataset({"news": fs.Text("news", "2D")})
    np.testing.assert_allclose(
        pooled.sample("AAA", "2020-01-07")["news"], (vectors["up"] + vectors["down"]) / 2, atol=1e-6
    )
    quiet = pooled.sample("CCC", "2020-01-07")
    assert (quiet["news_mask"], quiet["news"].any(), pooled.sample("BBB", "2020-01-08")["news_mask"]) == (
        False,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (EARNINGS, {"known_at": "Anounced"}, "did you mean 'Announced'"),
        (EARNINGS, {}, "give --known-at COLUMN"),
        (EARNINGS, {"known_at": "Announced", "max_age": "90"}, "no length of time"),
        (EARNINGS.replace("9,5", "9x5"), {"known_at": "Announced"}, "'9x5' is not a number"),
        ("when,rate\n2020-01-03,1\n", {"known_at": "when"}, "--market-wide"),
        ("symbol,when,rate\nZZZ,2020-01-03,1\n", {"known_at": "when"}, "none of the dataset's symbols"),
        ("symbol,when,rate\nAAA,,1\n", {"known_at": "when"}, "no when in data row 1"),
    ],
)
def test_a_faulty_file_changes_nothing(content, settings, message, dataset, home):
    (home / "e.csv").write_text(content)
    with pytest.raises(fs.FeaturestoreError, match=message):
        fs.add("earnings", "e.csv", **settings)
    assert fs.load().version == 1


def test_a_file_of_other_columns_loses_none_and_rows_can_be_replaced_or_removed(dataset, home, cli):
    fs.add("earnings", "e.csv", known_at="Announced")
    (home / "e.csv").write_text("Ticker,Announced,sales\nBBB,2020-01-15,3\n")
    assert fs.add("earnings", "e.csv").sql(
        "SELECT eps_adj, sales FROM earnings WHERE symbol = 'BBB'"
    ).to_numpy().tolist() == [[9.5, 3]]
    assert fs.add("earnings", "e.csv", replace=True).manifest.table("earnings").rows == 1
    assert cli("add", "earnings", "--remove")[0] == 0
    assert parts(fs.load()) == parts(dataset)


def test_a_file_that_was_missing_is_read_when_it_returns(dataset, home):
    fs.add("earnings", "e.csv", known_at="Announced")
    (home / "e.csv").unlink()
    assert not fs.build().report.new
    (home / "e.csv").write_text(EARNINGS + "CCC;2020-01-15;2019Q4;1,1;;\n")
    assert fs.build().manifest.table("earnings").rows == 5


def test_the_first_build_of_a_recipe_times_its_rows_at_the_exchange(build, home):
    (home / "e.csv").write_text("symbol,announced,eps\nAAA,2020-02-03 16:30,1\n")
    snapshot = build(market(), pipelines=[], data={"earnings": {"file": "e.csv", "known_at": "announced"}})
    assert on(snapshot, "AAA", "02-03", "02-04", column="eps") == [None, 1]


@pytest.mark.parametrize("form", ["timestamps", "microseconds", "text"])
def test_the_time_of_a_sample_goes_back_in_as_the_same_instant(form, build):
    coin = market(["BTCUSDT"], 10).assign(date=pd.date_range("2020-01-01", periods=10))  # Its bars close at midnight.
    samples = build(coin, pipelines=[]).dataset({"x": fs.Window(["close"])}).to_numpy()
    scores = pd.DataFrame({"symbol": samples["symbol"], "time": samples["time"], "score": np.arange(10.0)})
    times = {"microseconds": scores.time.dt.as_unit("us").astype("int64"), "text": scores.time.astype(str)}
    added = fs.add("scores", scores.assign(time=times.get(form, scores.time)), known_at="time")
    assert table(added, "scores_asof").score.tolist() == list(range(10))
