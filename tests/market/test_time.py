"""Calendars, stamps and resampling."""

import pandas as pd
import pytest

import featurestore as fs
from support import REAL, market, needs_real_data, sessions, table


def bars(symbol, stamps):
    count = pd.RangeIndex(len(stamps))
    return pd.DataFrame(
        {
            "symbol": symbol,
            "date": stamps,
            "open": 100.0 + count,
            "high": 102.0 + count,
            "low": 99.0 + count,
            "close": 101.0 + count,
            "volume": 1.0,
        }
    )


def minutes(day, *spans):
    return [stamp for first, last in spans for stamp in pd.date_range(f"{day} {first}", f"{day} {last}", freq="min")]


def times(snapshot):
    return table(snapshot).time.dt.strftime("%m-%d %H:%M").tolist()


def test_a_daily_bar_is_known_at_its_sessions_close(build):
    days = pd.to_datetime(["2019-07-02", "2019-07-03", "2019-07-05", "2019-12-02"])
    assert times(build(bars("AAA", days))) == ["07-02 20:00", "07-03 17:00", "07-05 20:00", "12-02 21:00"]


def test_start_and_end_stamps_give_the_same_times(build):
    started = build(bars("AAA", minutes("2020-03-02", ("09:30", "15:59"))))
    ended = build(bars("AAA", minutes("2020-03-02", ("09:31", "16:00"))), name="ended")
    assert times(started) == times(ended)
    assert (times(started)[0], times(started)[-1]) == ("03-02 14:31", "03-02 21:00")


def test_bars_at_both_the_open_and_the_close_need_their_stamp_named(build):
    both = bars("AAA", minutes("2020-03-02", ("09:30", "16:00")))
    with pytest.raises(fs.FeaturestoreError, match="--stamp"):
        build(both)
    assert table(build(both, stamp="start")).close[1] == 102


def test_an_opening_auction_joins_the_first_minute_and_lunch_is_skipped(build):
    snapshot = build(bars("600000.SH", minutes("2020-03-02", ("09:30", "11:30"), ("13:01", "15:00"))))
    assert table(snapshot).iloc[0][["open", "close", "volume"]].tolist() == [100, 102, 2]
    assert (len(times(snapshot)), *times(snapshot)[119:121]) == (240, "03-02 03:30", "03-02 05:01")


def test_hours_are_cut_at_the_close(build):
    snapshot = build(bars("AAA", minutes("2019-07-03", ("09:30", "12:59"))), interval="1h")
    assert times(snapshot) == ["07-03 14:30", "07-03 15:30", "07-03 16:30", "07-03 17:00"]
    assert table(snapshot).volume.tolist() == [60, 60, 60, 30]


def test_hourly_crypto_becomes_complete_utc_days(build):
    stored = table(
        build(bars("BTC-USD", pd.date_range("2023-01-06 20:00", "2023-01-09 05:00", freq="h", tz="UTC")), interval="1d")
    )
    assert stored.date.dt.day.tolist() == [7, 8]
    assert stored.iloc[0][["open", "high", "low", "close", "volume"]].tolist() == [104, 129, 103, 128, 24]
    assert str(stored.time[0]) == "2023-01-08 00:00:00+00:00"


def test_times_in_another_zone_are_refused_until_it_is_named(build):
    utc = bars("AAA", minutes("2020-03-02", ("14:30", "20:59")))
    with pytest.raises(fs.FeaturestoreError, match="--tz"):
        build(utc)
    with pytest.raises(fs.FeaturestoreError, match="'Europe/London'"):
        build(utc, tz="Europe/Londn")
    assert len(times(build(utc, tz="UTC"))) == 390


def test_bars_that_fit_no_exchange_close_at_midnight(build):
    assert build(bars("DAX", pd.bdate_range("2020-06-29", "2020-09-10"))).manifest.market["calendar"] == "weekdays"


def test_require_fresh_fails_while_the_latest_session_is_missing(build, clock):
    clock("2020-01-15 20:00")
    build(market(days=9), require_fresh=True)
    clock("2020-01-15 21:00")
    with pytest.raises(fs.IncompleteBuild, match="before the close of 2020-01-15"):
        build(market(days=9), require_fresh=True)
    with pytest.raises(fs.IncompleteBuild, match="2 of 3 members have no bar"):
        build(market(days=10)[:10], require_fresh=True)


@needs_real_data
@pytest.mark.parametrize(
    ("file", "calendar", "interval"),
    [
        ("cn/sse50_qfq_2010_2023.parquet", "XSHG", "1d"),
        ("cn/banks_raw_2007_2022.parquet", "XSHG", "1d"),
        ("cn/sse_composite_1min_2015_2019.parquet", "XSHG", "1m"),
        ("crypto/binance_1h_2023_2024.parquet", "24/7", "1h"),
        ("us/djia_2010_2024.parquet", "XNYS", "1d"),
    ],
)
def test_real_sets_build_whole(file, calendar, interval, build):
    manifest = build(REAL / "market" / file, pipelines="visibility").manifest
    assert (manifest.market["calendar"], manifest.market["interval"]) == (calendar, interval)
    assert manifest.table("visibility").rows == len(pd.read_parquet(REAL / "market" / file, columns=["close"]))


@pytest.mark.parametrize(
    ("symbol", "calendar", "zone", "hours", "written_in"),
    [
        ("AAA", "XNYS", "UTC", 0, "UTC"),
        ("AAA", "XNYS", "UTC", 0, "America/New_York"),
        ("AAA", "XNYS", "America/New_York", 16, "Asia/Shanghai"),
        ("AAA", "XNYS", "America/New_York", 16, "Europe/Moscow"),
        ("AAA", "XNYS", "America/New_York", 20, "UTC"),
        ("AAA", "XNYS", "Etc/GMT+4", 0, "America/New_York"),
        ("600000.SH", "XSHG", "Asia/Shanghai", 0, "UTC"),
        ("VOD.L", "XLON", "Europe/Berlin", 0, "UTC"),
        ("BHP.AX", "XASX", "Australia/Sydney", 10, "UTC"),
    ],
)
def test_a_daily_bar_lands_on_its_own_session_in_any_zone(symbol, calendar, zone, hours, written_in, build):
    days = sessions(45, "2021-09-27", calendar)
    stamps = (days + pd.Timedelta(hours=hours)).tz_localize(zone).tz_convert(written_in)
    build(bars(symbol, stamps)[:44], pipelines=[])
    assert table(build(bars(symbol, stamps)[44:], pipelines=[])).date.tolist() == days.tolist()


def test_a_day_that_ends_after_midnight_is_not_known_before(build):
    days = pd.date_range("2021-11-04", periods=6)
    stored = table(build(bars("BTC-USD", days.tz_localize("America/New_York"))))
    assert stored.date.tolist() == days.tolist()
    assert times(fs.load())[2:5] == ["11-07 05:00", "11-08 05:00", "11-09 06:00"]


def test_a_clock_change_does_not_move_daily_bars_a_day_early(build):
    stamps = [f"{day}.10.2021 00:00:00.000 GMT+0300" for day in range(25, 31)] + ["30.10.2021 23:00:00.000 GMT+0200"]
    assert times(build(bars("EURQQQ", stamps))) == [f"10-{day} 00:00" for day in range(26, 32)] + ["11-01 00:00"]


@pytest.mark.parametrize("calendar", [None, "XSHG", "24/7"])
def test_each_symbol_has_its_own_calendar(calendar, build):
    markets = {"600000.SH": "XSHG", "600036.SH": "XSHG", "^GSPC": "XNYS"}
    frames = [bars(symbol, sessions(30, "2020-01-02", name)) for symbol, name in markets.items()]
    snapshot = build(pd.concat([*frames, bars("BTC-USD", pd.date_range("2020-01-02", periods=30))]), calendar=calendar)
    assert table(snapshot, where="date = '2020-01-02'").time.dt.hour.tolist() == [7, 7, 0, 21]
    assert snapshot.manifest.market["calendars"] == {"BTC-USD": "24/7", "^GSPC": "XNYS"}
    assert (len(table(snapshot)), len(snapshot.sql("FROM faults"))) == (120, 0)


def test_a_plain_ticker_from_another_market_is_found_by_its_holidays(build):
    frames = [
        bars(symbol, sessions(60, "2020-01-02", name)) for symbol, name in (("600000.SH", "XSHG"), ("SPY", "XNYS"))
    ]
    assert build(pd.concat(frames), calendar="XSHG").manifest.market["calendars"] in (
        {"SPY": "XNYS"},
        {"600000.SH": "XSHG"},
    )


def test_a_calendar_that_the_bars_contradict_is_refused(build):
    with pytest.raises(fs.FeaturestoreError, match="outside the XNYS calendar"):
        build(bars("AAA", sessions(250, calendar="XSHG")), calendar="XNYS")


@pytest.mark.parametrize(("symbol", "calendar"), [("600001", "XSHG"), ("005930", "XTKS"), ("AAA", "XSHG")])
def test_another_markets_holidays_do_not_become_halts(symbol, calendar, build):
    snapshot = build(bars(symbol, sessions(60, "2023-08-28", calendar)))
    labels = snapshot.dataset({"x": fs.Window(["close"], 1)}, fs.Return(1)).to_arrow().to_pandas()
    assert labels.y.dropna().tolist() == pytest.approx([1 / close for close in range(101, 160)])


def test_an_index_with_closes_alone_shows_its_calendar_too(build):
    closes = bars("DAX", sessions(250, calendar="XETR")).assign(volume=0.0)
    assert len(table(build(closes.assign(open=closes.close, high=closes.close, low=closes.close)))) == 250


def test_a_currencys_weekend_is_no_halt(build):
    hours = pd.date_range("2023-03-01", "2023-03-16", freq="h", tz="UTC")
    hours = hours[(hours + pd.Timedelta("2h")).day_of_week < 5]
    labels = build(bars("EURQQQ", hours)).dataset({"x": fs.Window(["close"], 1)}, fs.Return(1)).to_arrow().to_pandas()
    assert (labels.label_status == "ok").sum() == len(hours) - 1


def test_trading_on_a_holiday_of_a_guessed_calendar_fails_the_build(build):
    days = bars("DAX", pd.bdate_range("2023-06-20", "2023-07-05"))
    build(days[:9])
    with pytest.raises(fs.IncompleteBuild, match="--calendar"):
        build(days[9:])


def test_extended_hours_are_set_aside_and_are_no_fault(build):
    snapshot = build(
        bars("AAA", pd.date_range("2024-03-04 08:00", periods=20, freq="30min", tz="EST")),
        calendar="XNYS",
        stamp="start",
    )
    assert (len(table(snapshot)), set(snapshot.sql("FROM faults").fault)) == (13, {"outside hours"})
    assert not snapshot.check_data().serious.any()


def test_a_thin_symbol_gets_its_day_but_half_a_day_is_not_stored(build):
    def day(date, first, last):
        return bars("THIN", minutes(date, (first, last))).assign(open=100.0, high=102.0, low=99.0, close=101.0)

    build(day("2023-10-02", "09:30", "15:59"), interval="1d")
    build(day("2023-10-03", "09:31", "15:59"))
    assert table(build(day("2023-10-04", "09:30", "13:00"))).volume.tolist() == [390, 389]
