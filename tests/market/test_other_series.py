"""Series with a close alone, rates, kept columns, weekly and monthly bars, and another market as context."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.builder.report import IncompleteBuild
from support import PRICES, market, parts, sessions, table, with_split

FOLDS = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
RATES = [0.25, 0.12, 0.0, -0.05, -0.4, 0.0, 0.04, 0.08, 0.08, 0.02]


@pytest.fixture
def load(build):
    return lambda source, **settings: build(source, **{"pipelines": []} | settings)


def closes(values, symbol="R"):
    return pd.DataFrame({"symbol": symbol, "date": sessions(len(values), "2024-03-04"), "close": values})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Date,Close\n2024-03-04,13.5\n2024-03-05,14.25\n", {"F": [13.5, 14.25]}),
        ("Date;NAV\n04.03.2024;13,5\n05.03.2024;14,25\n", {"F": [13.5, 14.25]}),
        ("date,ticker,value\n2024-03-04,a,-1\n2024-03-04,b,0\n", {"A": [-1], "B": [0]}),
        ("Date,Adj Close\n2024-03-04,13.5\n2024-03-05,0\n", {"F": [13.5]}),
        ("observation_date,DGS10\n2024-03-01,.\n2024-03-04,4.22\n2024-03-05,.\n2024-03-06,4.11\n",
         {"DGS10": [4.22, 4.11]}),
        ("About\n\n,Mkt-RF,RF\n20240304, -0.11, 0.02\n20240305, 0.00, -99.99\n\nThe end\n",
         {"MKT-RF": [-0.11, 0], "RF": [0.02]}),
        ("Date,AAPL,C,V,KO\n2024-03-04,1,2,3,4\n", {"AAPL": [1], "C": [2], "KO": [4], "V": [3]}),
    ],
)  # fmt: skip
def test_a_close_alone_loads_and_nothing_is_invented(text, expected, load, home):
    (home / "F.csv").write_text(text)
    bars = table(load("F.csv"))
    assert bars.groupby("symbol").close.apply(list).to_dict() == expected
    assert bars[["open", "high", "low", "volume", "amount"]].isna().all().all()


def test_what_needs_a_range_or_a_volume_is_null(build):
    bars = market(["AAA", "FUND"], 70)
    bars.loc[bars.symbol == "FUND", ["open", "high", "low", "volume"]] = np.nan
    pipelines = "indicators,visibility,charts,analyses,alpha158,scaled,jkx"
    snap = build(bars, pipelines=pipelines, formulas={"typical": "vwap", "range": "weekly(high)", "value": "amount"})
    last = {name: table(snap, name).iloc[-1] for name in ("indicators", "formulas", "charts", "jkx")}
    assert last["indicators"][["rsi_14", "sma_20"]].notna().all()
    assert last["indicators"][["atr_14", "mfi_10", "obv", "bop", "open_ratio"]].isna().all()
    assert [last[name].iloc[3:].dropna().index.tolist() for name in ("formulas", "charts", "jkx")] == [[], [], []]
    assert not snap.check_data().serious.any()


def test_a_rate_grown_day_by_day_equals_a_rebuild(load):
    rate = closes(RATES)
    for day in range(len(rate)):
        grown = load(rate[day : day + 1])
    assert table(grown).close.tolist() == RATES
    assert parts(grown)["bars"] == parts(load(rate, store="fresh"))["bars"]
    assert grown.check_data().empty
    revised = load(closes([-value for value in RATES]))
    assert table(revised).close.tolist() == [-value for value in RATES]
    assert load(closes([-value for value in RATES])).manifest.version == revised.manifest.version


@pytest.mark.parametrize("label", [fs.Return, fs.Direction, fs.Rank, fs.TripleBarrier])
def test_a_return_needs_a_positive_price_to_enter_at(label, load):
    snap, inputs = load(closes(RATES)), {"x": fs.Window(["close"], 1)}
    assert snap.dataset(inputs, label(1)).rows.tolist() == [0, 1, 6, 7, 8]
    with pytest.raises(fs.FeaturestoreError, match="positive open"):
        snap.dataset(inputs, label(1, entry="next_open"))


def test_funds_are_evaluated_and_traded_at_their_closes_only(load):
    snap = load(market(list("ABCDE"), 20).pivot(index="date", columns="symbol", values="close").add_prefix("F"))
    scores = fs.compute("-close / ref(close, 1)", snap).value.rename("score").dropna()
    metrics = fs.evaluate(scores, snap)
    assert -1 < metrics["rank_ic"] < 1
    assert metrics["rank_ic_next_open"] is None
    with pytest.raises(fs.FeaturestoreError, match="no open to trade at for FA"):
        fs.backtest(scores, snap, strategy="topk-dropout", k=2)
    assert fs.backtest(scores, snap, strategy="topk-dropout", k=2, fill="next_close").metrics["net_value"] > 0


def test_a_funds_zero_is_a_missing_price_in_an_update_as_in_a_rebuild(load):
    fund = closes([25.1, 25.3, 25.2, 0, 25.4])
    for stop in (3, 4, 5):
        grown = load(fund[stop - 3 * (stop == 3) - (stop > 3) : stop])
    assert table(grown).close.tolist() == [25.1, 25.3, 25.2, 25.4]
    assert parts(grown)["bars"] == parts(load(fund, store="fresh"))["bars"]


@pytest.mark.parametrize(
    "values", [[1.21, 1.22, 1.2, 0, 1.23], [1, 1, 1, 0, 1], [0, 1.21, 1.22, 1.2, 1.23], [2.5, 2.51, 2.52, 2.5, -1]]
)
def test_a_low_series_that_plunges_to_zero_must_be_called_a_price_or_a_rate(values, load):
    with pytest.raises(fs.FeaturestoreError, match=r"R is (0|-1) on .*--series rate to store it, or --series price"):
        load(closes(values))
    assert table(load(closes(values), series="price")).close.tolist() == [value for value in values if value > 0]
    assert table(load(closes(values), series="rate", name="rate")).close.tolist() == values


@pytest.mark.parametrize("values", [[0.04, 0.04, 0.01, 0.01, 0], [0.5, 0, -0.3, 0.2], [0, 0.5, 0.1, 0.9]])
def test_a_series_that_moves_near_zero_may_reach_it(values, load):
    assert table(load(closes(values))).close.tolist() == values


@pytest.mark.parametrize(
    "share",
    [closes(RATES, "600519.SH"), closes(RATES).assign(volume=100), closes(RATES).assign(open=1, high=2, low=-1)],
)
def test_a_shares_negative_prices_are_still_held_back(share, load):
    share = share.assign(close=share.close - 0.2)
    with pytest.raises(fs.FeaturestoreError, match=r"prices are negative.*--series rate"):
        load(share)
    assert table(load(share, series="rate")).close.tolist() == share.close.tolist()


def test_adjusted_closes_that_the_vendor_rescales_are_chained(load):
    fund = market(["FUND"], 30)[["symbol", "date", "close"]]
    load(fund[:20])
    with pytest.raises((IncompleteBuild, fs.FeaturestoreError), match="overlap"):
        load(fund[20:].assign(close=fund.close / 2))
    np.testing.assert_allclose(table(load(fund[10:].assign(close=fund.close / 2))).close, fund.close)


def test_closes_laid_over_full_bars_leave_the_other_prices(load):
    bars = market(["AAA"], 12)
    load(bars[:10])
    found = table(load(bars[["symbol", "date", "close"]]))
    np.testing.assert_array_equal(found[PRICES], bars[PRICES].assign(**bars[PRICES[:3]][:10]))


@pytest.mark.parametrize("headers", ["Date,Avaus,Ylin,Alin,Viimeinen", "Date,Avaus,Ylin,Alin,Close"])
def test_bars_under_unknown_headers_are_not_taken_for_closes(headers, load, home):
    market(["AAA"], 30)[["date", *PRICES]].set_axis(headers.split(","), axis=1).to_csv("AAA.csv", index=False)
    with pytest.raises(fs.FeaturestoreError, match="--columns"):
        load("AAA.csv")


def test_beside_bars_only_a_file_that_names_its_close_is_a_series(load, home):
    (home / "in").mkdir()
    market(["AAA"], 3, "2024-03-04").to_csv("in/AAA.csv", index=False)
    closes([13.0, 14.0]).drop(columns="symbol").to_csv("in/VIX.csv", index=False)
    (home / "in" / "trades.csv").write_text("date,symbol,price\n2024-03-04,AAA,1\n")
    (home / "in" / "profit.csv").write_text("date,total\n2024-03-04,1\n")
    snap = load("in")
    assert table(snap).groupby("symbol").size().to_dict() == {"AAA": 3, "VIX": 2}
    assert "Skipped profit.csv, trades.csv" in " ".join(snap.report.notes)


@pytest.mark.parametrize("spelling", ["{}.SH", "{}"])
def test_a_us_rate_serves_a_chinese_dataset_by_time(spelling, load):
    market([spelling.format(600519)], 8, "2024-03-04", calendar="XSHG").to_csv("shares.csv", index=False)
    closes(RATES).set_index("date").close.rename("DGS10").to_csv("rate.csv")
    snap = load(["shares.csv", "rate.csv"], calendar="XSHG", formulas={"rate": "of('DGS10', close)"})
    found = table(snap, "formulas", "symbol <> 'DGS10'").rate
    np.testing.assert_allclose(found, [np.nan, *RATES[:7]], 1e-6)  # New York closes after Shanghai.
    assert fs.check_leaks().leaks == ()


def test_kept_columns_are_features_and_grow_as_a_rebuild(load, home):
    bars = with_split(market(days=30), "AAA", 12, 2)
    bars = bars.assign(**{"Turnover Rate": np.linspace(-1, 3, len(bars)), "总市值": bars.close * 7, "note": "x"})
    settings = {
        "keep_columns": "Turnover Rate,cap=总市值",
        "formulas": {"x": "mean(turnover_rate, 2) + weekly(bars.cap)"},
    }
    bars[bars.date < "2020-01-20"].to_csv("bars.csv", index=False)
    load("bars.csv")
    early = load("bars.csv", **settings)
    assert "unused: note" in early.report.sources[0]
    bars.to_csv("bars.csv", index=False)
    grown = fs.build()
    assert parts(grown) == parts(load("bars.csv", store="fresh", **settings))
    np.testing.assert_allclose(table(grown)[["turnover_rate", "cap"]], bars[["Turnover Rate", "总市值"]])
    assert table(grown, "formulas").x[2] == pytest.approx(bars["Turnover Rate"][1:3].mean() + bars["总市值"][1])
    assert len(grown.dataset({"x": fs.Window(["cap"], 1)})) == len(bars)
    assert fs.check_leaks().leaks == ()

    bars[5:6].assign(总市值=1.5).to_csv("fix.csv", index=False)
    fs.build(source="fix.csv")
    bars.assign(note="y").to_csv("bars.csv", index=False)
    assert table(fs.build()).cap[5] == 1.5  # The first source cannot bring its old value back.
    assert "cap" not in table(fs.build(keep_columns="", formulas={"x": "close"}))


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ("turnovr", "turnover"),
        ("note", "not a number"),
        ("split=turnover", "cannot be named"),
        ("vwap=turnover", "name of a feature"),
    ],
)
def test_a_column_that_cannot_be_kept_is_refused(keep, message, load):
    with pytest.raises(fs.FeaturestoreError, match=message):
        load(market(days=3).assign(turnover=0.5, note="x"), keep_columns=keep)


def longer(rule, **options):
    daily = market(["AAA"], 124, "2024-01-02").set_index("date")  # To the end of June
    return daily.resample(rule, **options).agg(FOLDS).reset_index().assign(symbol="AAA")


@pytest.mark.parametrize(
    ("rule", "options", "stamp"),
    [("W-FRI", {}, None), ("W-MON", {"label": "left", "closed": "left"}, None), ("W", {}, "end"),
     ("W", {"label": "left"}, "start"), ("ME", {}, None), ("MS", {}, None)],
)  # fmt: skip
def test_weekly_and_monthly_bars_are_known_at_their_periods_last_close(rule, options, stamp, load):
    bars, days = longer(rule, **options), sessions(124, "2024-01-02")
    load(bars[:-1], stamp=stamp)
    snap = load(bars[-1:], stamp=stamp)
    found = table(snap)
    assert snap.manifest.market["interval"] == {"W": "1w", "M": "1mo"}[rule[0]]
    assert found.date.tolist() == pd.Series(days, days).resample(rule[0].replace("M", "ME")).last().tolist()
    assert set(found.time.dt.tz_convert("America/New_York").dt.hour) == {16}
    assert parts(snap)["bars"] == parts(load(bars, stamp=stamp, store="fresh"))["bars"]
    samples = snap.dataset({"x": fs.Window(["close"], 1)}, fs.Return(1))
    np.testing.assert_allclose(samples.values(samples.rows)["y"], bars.close.pct_change()[1:], 1e-5)
    assert snap.check_data().empty


def test_monthly_factors_under_an_unnamed_column_of_months_load(load, home):
    (home / "f.csv").write_text("About\n\n,SMB\n202301, 5.0\n202302, 1.2\n202303, -5.5\n202304, 0\n")
    with pytest.raises(fs.FeaturestoreError, match="--date-format"):
        load("f.csv")
    found = table(load("f.csv", date_format="%Y%m"))
    assert (found.date.dt.day.tolist(), found.close.tolist()) == ([31, 28, 31, 28], [5, 1.2, -5.5, 0])


def test_a_week_in_progress_is_not_stored_and_is_not_stale(load, clock):
    clock("2024-06-26 22:00")
    snap = load(longer("W-MON", label="left", closed="left"), require_fresh=True)
    assert snap.manifest.market["last_date"] == "2024-06-21"


@pytest.mark.parametrize(
    ("rule", "settings", "message"),
    [("W", {}, "Sundays"), ("W-WED", {}, "middle of a week"), ("B", {"interval": "1w"}, r"weekly\(x\)")],
)
def test_weeks_that_cannot_be_placed_are_refused(rule, settings, message, load):
    with pytest.raises(fs.FeaturestoreError, match=message):
        load(longer(rule).dropna(), **settings)


def test_monthly_bars_are_not_taken_for_sparse_daily_ones(load):
    load(market(days=3))
    with pytest.raises(fs.FeaturestoreError, match="1mo bars"):
        load(pd.DataFrame({"date": pd.date_range("2020-01-01", periods=14, freq="MS"), "CPI": 1.5}))
