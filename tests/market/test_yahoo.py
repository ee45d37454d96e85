"""The real yfinance, against a made-up Yahoo."""

import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.market.sources.yahoo import Yahoo
from featurestore.market.universes import INDICES
from support import PRICES, REAL, market, needs_real_data, table, with_split

BARS = market(["AAA", "BBB", "CCC"], 30)


def fetch(universe="AAA", **settings):
    return fs.build(universe=universe, **{"pipelines": "indicators", "start": "2020-01-01"} | settings)


@pytest.mark.parametrize("end", [None, "2020-01-17"])
def test_a_split_that_restates_history_makes_no_jump(end, fake_yahoo):
    traded = with_split(BARS, "AAA", 13, 0.1)
    fake_yahoo.serve(traded)
    fake_yahoo.today = BARS.date[9]
    fetch()
    fake_yahoo.today = BARS.date[14]
    updated, fresh = fetch(end=end), fetch(end=end, name="fresh")
    count = 12 if end else 15
    for snapshot in (updated, fresh):
        np.testing.assert_allclose(table(snapshot)[[*PRICES, "volume"]], traded[[*PRICES, "volume"]][:count], rtol=1e-6)
        np.testing.assert_allclose(table(snapshot, "adjusted_bars").close, BARS.close[:count], rtol=1e-6)
    assert updated.manifest.market["basis"] == "traded"
    assert not updated.report.notes


def test_dividends_become_factors(fake_yahoo):
    fake_yahoo.serve(BARS.assign(dividend=np.where(BARS.index == 5, 2.0, 0)))
    assert table(fetch()).price_factor[5] == pytest.approx(BARS.close[4] / (BARS.close[4] - 2), rel=1e-6)


def test_a_split_during_a_halt_is_applied_after_it(fake_yahoo):
    traded = with_split(BARS[:30], "AAA", 11, 2)
    traded.loc[10:12, [*PRICES, "volume"]] = np.nan
    fake_yahoo.serve(traded)
    np.testing.assert_allclose(table(fetch()).close, traded.close.dropna(), rtol=1e-6)


@pytest.mark.parametrize("flaw", ["trading", "no prices"])
def test_an_unfinished_day_is_stored_only_once_it_is_whole(flaw, fake_yahoo, clock):
    partial = BARS[:10].copy()
    partial.loc[9, "close" if flaw == "trading" else PRICES] = BARS.open[9] if flaw == "trading" else np.nan
    fake_yahoo.serve(partial)
    clock(BARS.date[9] + pd.Timedelta("18h" if flaw == "trading" else "23h"))
    assert len(table(fetch())) == 9
    fake_yahoo.serve(BARS[:10])
    clock(BARS.date[9] + pd.Timedelta("30h"))
    snapshot = fetch()
    np.testing.assert_allclose(table(snapshot).close, BARS.close[:10], rtol=1e-6)
    assert snapshot.sql("FROM faults").empty


def test_outcomes_are_told_apart_and_the_rest_is_fetched_next_time(fake_yahoo, home):
    (home / "m.csv").write_text("symbol\nAAA\nBBB\nCCC\nDDD\nZZZ\n")
    fake_yahoo.serve(market(["AAA", "BBB", "CCC", "DDD"], 30))
    fake_yahoo.failures |= {"BBB": [429] * 99, "CCC": [500] * 4, "DDD": [500] * 99}
    with pytest.raises(fs.IncompleteBuild, match=r"Throttled for BBB .* Outage for DDD") as stopped:
        fetch("mine", members="m.csv")
    assert "yahoo does not know ZZZ." in stopped.value.report.notes
    assert set(table(fs.load()).symbol) == {"AAA", "CCC"}

    fake_yahoo.failures.clear()
    fake_yahoo.asked.clear()
    assert table(fetch("mine")).symbol.value_counts().tolist() == [30] * 4
    assert {symbol for symbol, _, _ in fake_yahoo.asked} == {"BBB", "DDD"}


def test_a_download_that_is_cut_off_goes_on_from_there(fake_yahoo, monkeypatch):
    fake_yahoo.serve(BARS)
    real = Yahoo.bars

    def interrupted(self, symbol, *arguments):
        if symbol == "CCC":
            raise KeyboardInterrupt
        return real(self, symbol, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Yahoo, "bars", interrupted)
        fetch("AAA,BBB,CCC")
    fake_yahoo.asked.clear()
    assert len(table(fetch("AAA,BBB,CCC"))) == 90
    assert [symbol for symbol, _, _ in fake_yahoo.asked] == ["CCC"]


def test_an_update_asks_for_recent_days_and_an_earlier_start_backfills(fake_yahoo):
    fake_yahoo.serve(BARS)
    fetch(start="2020-01-15")
    assert not fetch(start="2020-01-15").report.new
    assert fake_yahoo.asked[-1][1].date().isoformat() == "2020-02-03"
    assert len(table(fetch())) == 30


def test_an_outage_or_a_wrong_symbol_makes_no_version(fake_yahoo, home):
    fake_yahoo.serve(BARS)
    with pytest.raises(fs.FeaturestoreError, match="does not know AAAX"):
        fetch("AAAX,BBB")
    fake_yahoo.failures["AAA"] = [500] * 99
    with pytest.raises(fs.FeaturestoreError, match="Outage for AAA"):
        fetch()
    assert not (home / "store").exists()


def test_a_ticker_taken_by_another_company_starts_a_new_listing(fake_yahoo):
    fake_yahoo.serve(BARS[:10])
    fetch()
    fake_yahoo.serve(market(["AAA"], 5, "2020-04-01", seed=3))
    fake_yahoo.listed["AAA"] = "2020-04-01 14:00"
    assert table(fetch()).listing.tolist() == [0] * 10 + [1] * 5


def test_minute_bars_are_paged_and_timed_at_their_end(fake_yahoo, clock):
    clock("2020-03-20 12:00")
    stamps = [
        stamp
        for day in ("2020-03-02", "2020-03-16")
        for stamp in pd.date_range(f"{day} 09:30", periods=390, freq="min")
    ]
    fake_yahoo.serve(market(["AAA"], 780).assign(date=stamps))
    stored = table(fetch(interval="1m"))
    assert (len(stored), str(stored.time[0])) == (780, "2020-03-02 14:31:00+00:00")
    assert max(last - first for _, first, last in fake_yahoo.asked) <= pd.Timedelta("7D")


@needs_real_data
@pytest.mark.parametrize(
    "name",
    ["NVDA_split", "MSFT_dividends", "AAPL_split_and_dividend", "AAPL_2025", "BTC-USD", "WSU.DE", "OCDO.L_pence"],
)
def test_recorded_replies_give_yahoos_own_adjusted_returns(name, fake_yahoo):
    body = (REAL / "replies/yahoo" / f"{name}.json").read_bytes()
    result = json.loads(body)["chart"]["result"][0]
    fake_yahoo.recorded[symbol := result["meta"]["symbol"]] = body
    ours = table(fetch(symbol, start="2000-01-01"), "adjusted_bars").close
    theirs = pd.Series(result["indicators"]["adjclose"][0]["adjclose"])
    np.testing.assert_allclose(
        ours / ours[0], theirs / theirs[0], rtol=1e-3 if name == "NVDA_split" else 1e-4
    )  # It was recorded without its dividends.


@needs_real_data
def test_the_bare_sp500_command_and_its_update(fake_yahoo, fake_github, cli, monkeypatch):
    bars = (
        pd.read_parquet(REAL / "market/us/sp500_2010_2024.parquet").drop(columns="adj_close").astype({"date": "M8[us]"})
    )
    # yfinance takes a tenth of a second for each symbol, so the index is cut to the tickers that begin with A or B.
    bars = bars[(bars.date >= "2023-01-01") & (bars.symbol < "C")]
    members = pd.read_csv(REAL / "market/members/sp500_ticker_start_end.csv", dtype=str, keep_default_na=False)
    members = members[members.ticker < "C"]
    monkeypatch.setitem(INDICES, "sp500", replace(INDICES["sp500"], size=(members.end_date == "").sum()))
    fake_yahoo.serve(bars)
    fake_github["sp500_ticker_start_end.csv"] = members.to_csv(index=False).encode()
    fake_github["constituents.csv"] = (REAL / "market/members/sp500_sectors.csv").read_bytes()
    fake_yahoo.today = pd.Timestamp("2024-03-07")
    assert cli("build", "--universe", "sp500", "--pipelines", "visibility")[0] == 0
    fake_yahoo.today = pd.Timestamp("2024-03-08")
    code, said = cli("build", "--universe", "sp500")
    assert code == 0
    current = (members.start_date <= "2024-03-08") & ((members.end_date == "") | (members.end_date > "2024-03-08"))
    assert f"of {current.sum()} on 2024-03-08" in said
    stored = table(fs.load("sp500@2"))
    assert stored.symbol.nunique() > 80
    halted = (bars.high == bars.low) & (bars.volume == 0)
    expected = bars[bars.symbol.isin(stored.symbol) & ~halted].sort_values(["symbol", "date"])
    np.testing.assert_allclose(stored.close, expected.close, rtol=1e-6)


def reply(symbol, closes, events=None, first="2024-07-01", **meta):
    """A chart reply with one bar for each weekday from `first`. `events` maps a kind to its row and its fields."""
    meta = {"currency": "USD", "instrumentType": "EQUITY", "exchangeTimezoneName": "America/New_York"} | meta
    opens = pd.bdate_range(first, periods=len(closes)) + pd.Timedelta("10h")
    stamps = opens.tz_localize(meta["exchangeTimezoneName"]).as_unit("s").asi8.tolist()
    result = {
        "meta": meta | {"symbol": symbol, "validRanges": ["1d", "max"]},
        "timestamp": stamps,
        "events": {
            kind: {str(stamps[row]): {"date": stamps[row], **fields}} for kind, (row, fields) in (events or {}).items()
        },
        "indicators": {
            "quote": [dict.fromkeys(PRICES, closes) | {"volume": [1000] * len(closes)}],
            "adjclose": [{"adjclose": closes}],
        },
    }
    return json.dumps({"chart": {"result": [result], "error": None}}).encode()


@pytest.mark.parametrize(("dividend", "gain", "close"), [(10, 9, 90), (1, 9, 90), (6, 4, 90), (0, 10, 90)])
def test_a_capital_gain_is_counted_once(dividend, gain, close, fake_yahoo):
    events = {"capitalGains": (2, {"amount": gain})} | ({"dividends": (2, {"amount": dividend})} if dividend else {})
    fake_yahoo.recorded["FUNDX"] = reply("FUNDX", [100, 100, close], events, instrumentType="MUTUALFUND")
    assert Yahoo().bars("FUNDX", date(2024, 1, 1), "1d").dividend.tolist() == [0, 0, 10]


@pytest.mark.parametrize(("currency", "amount"), [("USD", 0.5), ("GBP", 0.4), ("GBp", 40)])
def test_a_dividend_in_another_currency_is_converted(currency, amount, fake_yahoo):
    events = {"dividends": (2, {"amount": amount, "currency": currency})}
    fake_yahoo.recorded["AAA.L"] = reply("AAA.L", [1000, 1000, 960], events, currency="GBp")
    fake_yahoo.recorded["USDGBP=X"] = reply("USDGBP=X", [0.7, 0.8, 0.9], currency="GBP")
    bars = Yahoo().bars("AAA.L", date(2024, 1, 1), "1d")
    assert (bars.close.tolist(), bars.dividend.tolist()) == ([10, 10, 9.6], [0, 0, 0.4])


def test_a_dividend_that_cannot_be_converted_is_not_guessed(fake_yahoo):
    fake_yahoo.recorded["AAA"] = reply("AAA", [10, 10, 9], {"dividends": (2, {"amount": 3, "currency": "ILS"})})
    with pytest.raises(fs.FeaturestoreError, match="dividend of AAA in ILS"):
        fetch()


@pytest.mark.parametrize(
    ("symbol", "zone", "calendar"),
    [("AAA.NS", "Asia/Kolkata", "XBOM"), ("^ODD", "Asia/Tokyo", "XTKS"), ("AAA.VN", "Asia/Ho_Chi_Minh", "weekdays")],
)
def test_the_reply_names_the_calendar(symbol, zone, calendar, fake_yahoo):
    fake_yahoo.recorded[symbol] = reply(symbol, [10, 11], exchangeTimezoneName=zone)
    assert set(Yahoo().bars(symbol, date(2024, 1, 1), "1d").calendar) == {calendar}


@pytest.mark.parametrize("interval", ["1m", "5m", "1h", "1d"])
def test_no_request_lies_wholly_in_the_future(interval, fake_yahoo, clock):
    clock(now := pd.Timestamp("2020-03-20 01:00"))
    fake_yahoo.serve(BARS)
    for start in (date(2010, 1, 1), date(2020, 3, 20)):
        Yahoo().bars("AAA", start, interval)
    assert max(first for _, first, _ in fake_yahoo.asked) < now < max(last for _, _, last in fake_yahoo.asked)
