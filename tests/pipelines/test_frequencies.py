"""Weekly, monthly and daily formulas and the calendar's fields, against pandas."""

import numpy as np
import pandas as pd
import pytest
import talib

import featurestore as fs
from featurestore.pipelines import intraday
from support import half_hours, market, minutes, parts, sessions, table, with_split

FOLDS = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


def resampled(bars, rule, function, days):
    """A function of one symbol's longer bars, shown from the last of `days` in each period."""
    longer = bars.set_index("date").resample(rule).agg(FOLDS).dropna()
    ends = pd.Series(days, days).resample(rule).last()[longer.index]
    return pd.Series(np.asarray(function(longer)), ends).reindex(bars.date, method="ffill").to_numpy()


@pytest.mark.parametrize(("operator", "rule"), [("weekly", "W"), ("monthly", "ME")])
def test_longer_bars_equal_pandas_resample_through_splits_and_halts(operator, rule, build):
    plain = market(["AAA", "BBB"], 300, "2019-06-05")
    halted = (plain.symbol == "BBB") & (plain.date.between("2019-11-27", "2019-12-10") | (plain.date == "2020-01-31"))
    traded = with_split(plain, "AAA", 101, 4)[~halted]
    expected = {name: lambda bars, name=name: bars[name] for name in FOLDS}
    expected["mean(high - low, 3)"] = lambda bars: (bars.high - bars.low).rolling(3).mean()
    expected["rsi_5"] = lambda bars: talib.RSI(bars.close.to_numpy(), 5)
    found = fs.compute(
        {text: f"{operator}({text})" for text in expected if text not in FOLDS}, snap := build(traded, pipelines=[])
    )
    found = found.join(fs.compute([f"{operator}({name})" for name in FOLDS], snap).set_axis(list(FOLDS), axis=1))
    for symbol, bars in plain[~halted].groupby("symbol"):
        split = np.where((symbol == "AAA") & (np.arange(len(bars)) >= 101), 4, 1)
        for text, function in expected.items():
            scale = {"volume": split, "rsi_5": 1}.get(text, 1 / split)
            wanted = resampled(bars, rule, function, sessions(400, "2019-06-05")) * scale
            np.testing.assert_allclose(found.loc[symbol, text], wanted, 1e-5, err_msg=f"{symbol} {text}")


def test_a_thursday_before_a_holiday_shows_its_week_at_that_close(build):
    bars = market(["AAA"], 9, "2024-03-18")  # Friday the 29th is Good Friday.
    for end, shown in (("2024-03-27", 4), ("2024-03-28", 8)):
        snap = build(bars, end=end, pipelines=[], formulas={"w": "weekly(close)", "m": "monthly(close)"})
        assert table(snap, "formulas").w.iloc[-1] == pytest.approx(bars.close[shown])
    assert table(snap, "formulas").m.notna().tolist() == [False] * 8 + [True]


def test_a_missing_friday_of_a_round_the_clock_market_does_not_end_the_week_early(build):
    bars = market(["EURUSD=X"], 14, "2024-03-18")
    settings = {"pipelines": [], "formulas": {"w": "weekly(close)"}, "calendar": "weekdays"}
    build(bars, end="2024-03-28", **settings)
    grown = build(bars, **settings)
    np.testing.assert_allclose(table(grown, "formulas").w[8:10], bars.close[[4, 8]], 1e-6)
    assert parts(grown) == parts(build(bars, name="whole", store="fresh", **settings))


def test_equal_bars_on_two_calendars_do_not_share_results(build):
    bars, settings = market(["X"], 5, "2024-03-04"), {"pipelines": [], "formulas": {"w": "weekly(close)"}}
    weeks = [
        table(build(bars, name=name, calendar=on, **settings), "formulas").w
        for name, on in (("a", "weekdays"), ("b", "24/7"))
    ]
    assert [week.count() for week in weeks] == [1, 0]


def test_a_week_that_starts_on_sunday_ends_on_thursday(build):
    bars = market(["X"], 10, "2024-01-07", calendar="XTAE")
    found = fs.compute("weekly(open)", build(bars, calendar="XTAE", pipelines=[])).value
    np.testing.assert_allclose(found, [np.nan] * 4 + [bars.open[0]] * 5 + [bars.open[5]], 1e-6)


def test_cross_sections_and_other_symbols_use_the_longer_bars(build):
    bars = market(days=10, start="2024-03-04").drop(index=4)  # AAA has no bar on the first Friday.
    snap = build(bars, pipelines=[], formulas={"r": "weekly(cs_mean(close))"})
    monday = table(snap, "formulas", "date = '2024-03-11'")
    np.testing.assert_allclose(monday.r, bars.close[[3, 14, 24]].mean(), 1e-6)
    np.testing.assert_allclose(fs.compute("weekly(of('AAA', close))", snap).value["BBB"][4:9], bars.close[3], 1e-6)
    assert fs.check_leaks().leaks == ()


def test_daily_changes_nothing_on_daily_bars(build):
    found = fs.compute(["daily(cs_rank(sma_3))", "cs_rank(sma_3)"], build(market(days=9), pipelines=[]))
    np.testing.assert_array_equal(*found.to_numpy().T)


def test_an_intraday_dataset_has_daily_bars_and_session_totals(build):
    bars = pd.concat([minutes(day) for day in ("2024-03-04", "2024-03-05")], ignore_index=True)
    bars.loc[240:, "volume"] *= 2
    formulas = {"h": "daily(high)", "v": "session_sum(volume)", "top": "session_max(high)", "o": "session_first(open)"}
    snap = build(bars, pipelines="calendar_features", formulas=formulas | {"m": "session_mean(close)"})
    found, days = table(snap, "formulas"), bars.groupby(bars.date.dt.date)
    np.testing.assert_allclose(found.h, np.repeat([np.nan, *days.high.max()], [239, 240, 1]), 1e-6)
    expected = [days.volume.cumsum(), days.high.cummax(), days.open.transform("first"), days.close.expanding().mean()]
    np.testing.assert_allclose(found[["v", "top", "o", "m"]].T, expected, 1e-6)
    clock = table(snap, "calendar_features")
    assert clock.minute_of_session.tolist() == [*range(1, 241)] * 2  # The lunch break does not count.
    assert (clock.minute_of_session + clock.minutes_to_close == 240).all()
    assert fs.check_leaks().leaks == ()


def test_calendar_fields_equal_pandas(build):
    bars, days = market(["AAA"], 70, "2023-11-15"), sessions(200, "2023-11-15")
    found = fs.compute(["weekday", "month", "sessions_to_month_end", "minute_of_session"], build(bars, pipelines=[]))
    left = pd.Series(days).groupby(days.to_period("M")).cumcount(ascending=False)[:70]
    length = np.where(bars.date == "2023-11-24", 210, 390)
    np.testing.assert_array_equal(found.T, [bars.date.dt.day_of_week, bars.date.dt.month, left, length])


def test_a_users_own_column_keeps_a_calendar_fields_name(build):
    snap = build(market(days=3), pipelines=[], formulas={"month": "21", "x": "month + 1", "weekday": "weekday"})
    assert table(snap, "formulas").iloc[0][["x", "weekday"]].tolist() == [22, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [("monthly(weekly(close))", "Monthly bars cannot make weekly"), ("weekly(close, 2)", "one series")],
)
def test_impossible_frequencies_are_refused(text, message, build):
    with pytest.raises(fs.FeaturestoreError, match=message):
        build(market(days=3), pipelines=[], formulas={"x": text})


def test_a_daily_dataset_takes_features_from_a_minute_dataset_and_follows_it(build, cli):
    short = half_hours(["AAA", "BBB"], 4, "2023-11-21")  # The 24th closes early.
    short = short[(short.symbol == "AAA") | (short.date.dt.day != 22)]
    daily = market(["AAA", "BBB"], 5, "2023-11-20")
    daily.to_csv("daily.csv", index=False)
    build(short[short.date < "2023-11-27 17:00Z"], name="minutes", pipelines=[])
    own = {"pipeline": "intraday", "dataset": "minutes", "top": "session_max(high)"}
    settings = {"pipelines": [], "intraday": {"dataset": "minutes"}, "tables": {"own": own}}
    early = build("daily.csv", name="daily", formulas={"x": "2 * realized_volatility"}, **settings)
    assert table(early, "intraday", "date = '2023-11-27'").realized_volatility.isna().all()  # Half a session

    build(short, name="minutes", pipelines=[])
    snap = fs.build(name="daily")
    assert snap.manifest.version == 2
    assert fs.build(name="daily").manifest.version == 2

    def by_hand(bars):
        returns = np.diff(np.log([bars.open.iloc[0], *bars.close]))
        last, first = np.expm1(returns[[-1, 0]])
        return pd.Series(
            [np.sqrt((returns**2).sum()), last, first, bars.volume.iloc[-1] / bars.volume.sum(), bars.high.max()]
        )

    expected = short.groupby(["symbol", short.date.dt.tz_localize(None).dt.normalize()]).apply(by_hand)
    expected = expected.reindex(pd.MultiIndex.from_frame(daily[["symbol", "date"]]))
    columns = ["realized_volatility", "last_half_hour_return", "first_half_hour_return", "last_half_hour_volume_share"]
    np.testing.assert_allclose(table(snap, "intraday")[columns].join(table(snap, "own").top), expected, 1e-5)
    np.testing.assert_allclose(table(snap, "formulas").x, 2 * expected[0], 1e-5)
    assert expected[0].count() == 7
    assert fs.check_leaks("daily").leaks == ()
    with pytest.raises(fs.FeaturestoreError, match="shorter than a day"):
        build(daily, name="other", intraday={"dataset": "daily"})
    assert cli("drop", "minutes", "--apply")[0] == 0
    alone = fs.build(name="daily")
    assert parts(alone) == parts(snap)
    assert "There is no dataset minutes now" in " ".join(alone.report.notes)


@pytest.mark.parametrize(
    ("formula", "share"), [("session_sum(volume)", 0.1), ("ref(session_max(high), 2)", 0.6), ("ema(close, 9)", 1)]
)
def test_an_update_of_the_minute_dataset_computes_only_the_changed_sessions(formula, share, build, home, monkeypatch):
    short, daily = half_hours(["AAA", "BBB"], 55, "2023-10-02"), market(["AAA", "BBB"], 55, "2023-10-02")

    def both(bars, store):
        build(bars, name="minutes", pipelines=[], store=home / store)
        return build(daily, pipelines=[], intraday={"dataset": "minutes", "x": formula}, store=home / store)

    both(short[short.date < "2023-12-15 17:00Z"], "grown")
    read, compute = [], intraday._at_session_ends
    monkeypatch.setattr(intraday, "_at_session_ends", lambda *given: read.append(len(given[1])) or compute(*given))
    grown = both(short, "grown")
    assert share / 4 < sum(read) / len(short) <= share
    assert parts(grown) == parts(both(short, "fresh"))
    short.loc[short.index[400:403], ["open", "high", "low", "close", "volume"]] *= [1.01, 1.2, 1.01, 1.01, 2]
    corrected = both(short, "grown")
    assert parts(grown)["intraday"] != parts(corrected)["intraday"] == parts(both(short, "again"))["intraday"]


@pytest.mark.parametrize(("period", "rule"), [("week", "W"), ("month", "ME")])
def test_a_dataset_samples_the_ends_of_weeks_or_months(period, rule, build):
    days = sessions(100, "2024-02-01")
    samples = build(market(days=58, start="2024-02-01"), pipelines=[]).dataset({"x": fs.Window(["close"], 1)})
    ends = pd.Series(days, days).resample(rule).last()
    chosen = samples.period_ends(period)
    np.testing.assert_array_equal(chosen.days, ends[ends <= days[57]].to_numpy("M8[D]"))
    assert np.datetime64("2024-03-28") in chosen.days
    assert len(chosen) == 3 * len(chosen.days)
