"""Formulas mean what a reader expects: across splits, across symbols and across calendars."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.builder.jobs import shuffle
from featurestore.market import calendars
from featurestore.market.schedule import next_due
from support import market, table

FLAT = {
    "close > ref(close, 1) or close < ref(close, 1) or close != ref(high, 2)": 0,
    "sign(delta(close, 1)) + sign(close / ref(close, 1) - 1) + sign(log(close / ref(close, 1)))": 0,
    "sign(std(close, 4)) + sign(slope(close, 4)) + sign(mad(close, 4)) + sign(delta(log(close), 1))": 0,
    "isnull(corr(close, volume, 4)) + isnull(skew(close, 4)) + isnull((close - mean(close, 4)) / std(close, 4))": 3,
    "idxmax(close, 4) + idxmin(close, 4)": 2,
    "rank(close, 4)": 0.625,
    "sign(delta(-2 * log10(close), 1))": 0,
}


def bars_of(closes, **columns):
    days = market(["AAA"], len(closes)).date
    prices = dict.fromkeys(("open", "high", "low", "close"), closes)
    return pd.DataFrame({"symbol": "AAA", "date": days, **prices, "volume": 1000 + np.arange(len(closes))} | columns)


def test_a_flat_price_across_splits_is_flat(build):
    closes = np.repeat([161.7, 53.9, 7.7, 77.0, 70.0], 4)
    splits = np.ones(20)
    splits[4::4] = 3, 7, 0.1, 1.1
    snapshot = build(bars_of(closes, split=splits), pipelines=[])
    found = fs.compute({f"f{n}": text for n, text in enumerate(FLAT)}, snapshot)
    np.testing.assert_array_equal(found[3:], [list(FLAT.values())] * 17)

    levels = {
        "2 * log(close)": 2 * np.log(closes),
        "log10(close)": np.log10(closes),
        "log(close) > 4": np.log(closes) > 4,
        "exp(mean(log(close), 1))": closes,
        "log(close) * log(close)": np.log(closes) ** 2,
        "floor(close + 0.05)": np.floor(closes + 0.05),
        "1.01 ** close": 1.01**closes,
        "close + volume": closes + 1000 + np.arange(20),
    }
    found = fs.compute({f"f{n}": text for n, text in enumerate(levels)}, snapshot)
    np.testing.assert_allclose(found.T, list(levels.values()), rtol=1e-6)
    np.testing.assert_allclose(fs.compute("ema(log(close), 3)", snapshot).value[2:], np.log(closes[2:]), rtol=1e-6)


def test_neutralize_is_the_residual_of_each_dates_regression(build, home, monkeypatch):
    bars = market(list("ABCDEFGH"), 12)
    (home / "m.csv").write_text("symbol,sector\nH,\n" + "".join(f"{s},{'xy'[s > 'D']}\n" for s in "ABCDEFG"))
    formulas = {"both": "neutralize(close / open, sector, log(volume), high / low)", "one": "neutralize(close, sector)"}
    monkeypatch.setattr(shuffle, "WHOLE_ROWS", 0)  # The build then works as it does on very large data.
    snapshot = build(bars, pipelines=[], universe="u", members="m.csv", formulas=formulas)
    found, expected = fs.compute(formulas, snapshot), np.full((len(bars), 2), np.nan)
    for _, day in bars[bars.symbol != "H"].groupby("date"):
        design = np.column_stack([day.symbol > "D", day.symbol <= "D", np.log(day.volume), day.high / day.low])
        for column, (x, y) in enumerate([(design, day.close / day.open), (design[:, :2], day.close)]):
            expected[day.index, column] = y - x @ np.linalg.lstsq(x, y)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)
    np.testing.assert_array_equal(table(snapshot, "formulas")[["both", "one"]], found)


@pytest.mark.parametrize(
    ("calendar", "interval", "time", "due"),
    [
        ("XNYS", "1d", "2020-01-17T21:00", "2020-01-21T21:00"),  # a weekend and a holiday
        ("XNYS", "1d", "2020-03-06T21:00", "2020-03-09T20:00"),  # a clock change
        ("XNYS", "1h", "2020-03-06T20:30", "2020-03-06T21:00"),  # a short last bar
        ("XNYS", "5m", "2020-03-06T21:00", "2020-03-09T13:35"),
        ("XSHG", "1m", "2020-03-06T03:30", "2020-03-06T05:01"),  # the lunch break
        ("24/7", "1h", "2020-03-07T00:00", "2020-03-07T01:00"),
    ],
)
def test_when_the_next_bar_is_due(calendar, interval, time, due):
    times = np.array([time], "M8[us]")
    dates = times.astype("M8[D]")
    assert next_due(calendars.sessions(calendar, dates[0], dates[0]), interval, times, dates) == np.datetime64(due)


def test_of_is_null_where_the_other_symbol_has_no_bar(build):
    bars = market(["AAA", "BBB"], 12).drop([15, 21, 22, 23])
    snapshot = build(bars, pipelines=[], formulas={"other": "of('BBB', close)"})
    expected = bars[bars.symbol == "BBB"].set_index("date").close.reindex(bars.date[:12])
    assert expected.isna().sum() == 4
    np.testing.assert_allclose(table(snapshot, "formulas").other[:12], expected, rtol=1e-6)
    np.testing.assert_allclose(fs.compute("of('BBB', close)", snapshot).value[:12], expected, rtol=1e-6)


def test_markets_meet_only_by_time(build):
    def bars(symbol, calendar, last):
        first, last = np.datetime64("2020-01-02"), np.datetime64(last)
        days = calendars.sessions(calendar, first, last).date
        days = days[(days >= first) & (days <= last)]
        return market([symbol], len(days)).assign(date=days.astype("M8[us]"))

    theirs = bars("AAA", "XNYS", "2020-02-07")
    both = pd.concat(
        [
            theirs,
            theirs.assign(symbol="BBB"),
            bars("600036.SH", "XSHG", "2020-02-14"),
            bars("600519.SH", "XSHG", "2020-02-14"),
            bars("601318.SH", "XSHG", "2020-02-14"),
        ]
    )
    formulas = {"other": "of('AAA', close)", "peers": "cs_mean(close)"}
    snapshot = build(both, pipelines=[], formulas=formulas)
    stored = table(snapshot, "formulas")
    np.testing.assert_array_equal(fs.compute(formulas, snapshot), stored[list(formulas)])
    other, close = stored[stored.symbol == "600036.SH"].set_index("date").other, theirs.set_index("date").close
    # Shanghai closes before New York opens. New York is shut on January 20, and its bars stop after February 7.
    for day, known in (("01-03", "01-02"), ("01-21", "01-17"), ("02-03", "01-31"), ("02-10", "02-07")):
        assert other[f"2020-{day}"] == pytest.approx(close[f"2020-{known}"])
    assert other.isna().tolist() == [True] + [False] * (len(other) - 5) + [True] * 4
    np.testing.assert_allclose(stored.peers[stored.symbol == "BBB"], close, rtol=1e-6)
