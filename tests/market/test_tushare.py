"""The real tushare client, against a made-up server."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.market.sources.tushare import Tushare
from support import PRICES, market, parts, table, with_split

CODE = "600000.SH"
BARS = market([CODE], 10, "2020-03-02", calendar="XSHG")


def serve(server, bars, factors, endpoint="daily"):
    rows = bars.assign(
        ts_code=bars.symbol, trade_date=bars.date.dt.strftime("%Y%m%d"), vol=bars.volume / 100, amount=5.0
    )
    server.tables[endpoint] = rows[["ts_code", "trade_date", *PRICES, "vol", "amount"]]
    server.tables["adj_factor"] = pd.DataFrame(
        {"ts_code": CODE, "trade_date": BARS.date.dt.strftime("%Y%m%d"), "adj_factor": factors}
    )


def fetch(universe=CODE, **settings):
    return fs.build(universe=universe, **{"pipelines": "indicators", "start": "2020-01-01"} | settings)


def test_the_token_travels_over_https():
    assert Tushare.url.startswith("https://")


def test_factors_are_joined_by_date_across_a_halt(fake_tushare):
    serve(fake_tushare, BARS.drop([3, 4, 5]), [2.0] * 4 + [2.1] * 6)
    stored = table(fetch())
    assert stored.price_factor.tolist() == pytest.approx([1] * 3 + [1.05] * 4)
    assert (stored.volume[0], stored.amount[0]) == (BARS.volume[0], 5000)


def test_two_loads_with_a_new_factor_equal_one(fake_tushare):
    factors, bars = [2.0] * 7 + [4.02] * 3, with_split(BARS, BARS.symbol[0], 7, 2)
    serve(fake_tushare, bars[:5], factors)
    fetch()
    serve(fake_tushare, bars, factors)
    assert parts(updated := fetch()) == parts(fetch(name="once"))
    assert table(updated).split[7] == 2


def test_factors_that_fall_back_to_one_in_error_are_ignored(fake_tushare):
    serve(fake_tushare, BARS, [3.0] * 4 + [1.0] * 2 + [3.0] * 4)
    assert (table(fetch()).price_factor == 1).all()


def test_a_weak_token_is_named_and_nothing_unadjusted_is_stored(fake_tushare, home):
    serve(fake_tushare, BARS, 1.0)
    fake_tushare.errors["adj_factor"] = ["抱歉，您没有接口访问权限"]
    with pytest.raises(fs.FeaturestoreError, match="token may not call adj_factor"):
        fetch()
    assert not (home / "store").exists()


def test_throttling_and_server_errors_are_retried_and_never_read_as_no_data(fake_tushare, home):
    serve(fake_tushare, BARS, 1.0)
    fake_tushare.errors["daily"] = [502] * 4
    with pytest.raises(fs.FeaturestoreError, match="Outage"):
        fetch()
    fake_tushare.errors["daily"] = ["每分钟最多访问该接口50次，权限详情 secret-token-123"] * 4
    with pytest.raises(fs.FeaturestoreError, match="Throttled") as stopped:
        fetch()
    fake_tushare.errors["daily"] = [500, "频率超限(200次/分钟)"]
    assert len(table(fetch())) == 10
    written = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"secret-token" not in written + str(stopped.value).encode()


def test_an_index_needs_no_factors_and_a_missing_token_is_named(fake_tushare, monkeypatch):
    serve(fake_tushare, BARS.assign(symbol="000300.SH"), 1.0, "index_daily")
    assert len(table(fetch("000300.SH"))) == 10
    assert {name for name, _ in fake_tushare.asked} == {"index_daily"}
    monkeypatch.delenv("TUSHARE_TOKEN")
    with pytest.raises(fs.FeaturestoreError, match="set TUSHARE_TOKEN"):
        fetch()


def test_minute_bars_are_paged_under_the_row_cap(fake_tushare, clock):
    clock("2020-05-01")
    clock_times = [
        *pd.timedelta_range("9h30min", "11h30min", freq="min"),
        *pd.timedelta_range("13h1min", "15h", freq="min"),
    ]
    days = market([CODE], 40, "2020-03-02", calendar="XSHG").date
    stamps = pd.Series([day + time for day in days for time in clock_times])
    serve(fake_tushare, BARS, 1.0)
    rows = {
        "ts_code": CODE,
        "trade_time": stamps.astype(str),
        **dict.fromkeys(PRICES, 10.0),
        "vol": 7.0,
        "amount": 70.0,
    }
    fake_tushare.tables["stk_mins"], fake_tushare.cap = pd.DataFrame(rows), 8000
    stored = table(fetch(interval="1m", start="2020-03-01"))
    assert len(stored) == 40 * 240
    np.testing.assert_array_equal(stored.volume[:3], [14, 7, 7])


def test_a_fund_comes_from_its_own_endpoints(fake_tushare):
    serve(fake_tushare, BARS.assign(symbol="510300.SH"), [2.0] * 9 + [2.02], "fund_daily")
    factors = fake_tushare.tables["adj_factor"]
    fake_tushare.tables["fund_adj"] = factors.assign(ts_code="510300.SH")
    assert table(fetch("510300.SH")).price_factor.tolist() == pytest.approx([1] * 9 + [1.01])
    fake_tushare.tables["fund_adj"] = factors
    assert table(fetch("510300.SH", name="plain")).close.tolist() == BARS.close.tolist()
    with pytest.raises(fs.FeaturestoreError, match=r"does not know 159999\.SZ"):
        fetch("159999.SZ")
