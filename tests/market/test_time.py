"""Calendars, stamps and resampling."""

import pandas as pd
import pytest

import featurestore as fs
from support import REAL, market, needs_real_data, table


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
