"""Units, periods, and statements from the SEC and Tushare."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import featurestore as fs
from featurestore.builder.jobs import job, patching
from featurestore.builder.plugins.stages import stored_values
from featurestore.market.events.periods import as_known, period_bounds, usual_months
from featurestore.market.fundamentals import edgar
from support import PRICES, REAL, market, needs_real_data, parts, servers, table, with_split
from support.filings import companyfacts

BARS = market(["AAA", "BBB"], 500).assign(**dict.fromkeys(PRICES, 100.0))
SPLIT = with_split(BARS, "AAA", 167, 4)  # on 2020-08-31


def values(snapshot, column, *days, symbol="AAA", name="formulas"):
    found = table(snapshot, name, f"symbol = '{symbol}'").set_index("date")[column][list(days)]
    return [None if np.isnan(value) else pytest.approx(float(value), rel=1e-5) for value in found]


def own(**columns):
    return pd.DataFrame({"symbol": "AAA"} | columns)


def test_values_per_share_and_share_counts_are_restated_through_splits(build):
    build(SPLIT, pipelines=[])
    fs.add("e", own(at=["2020-08-28", "2020-10-30"], eps=[8.0, 2.5], shares=[10.0, 40]), known_at="at")
    built = fs.build(formulas={"ep": "eps / close", "size": "close * shares"})
    assert values(built, "eps", "2020-08-31", "2020-11-02", name="e_asof") == [2, 2.5]
    assert values(built, "ep", "2020-08-31", "2020-11-02") == [0.08, 0.1]
    assert values(built, "size", "2020-08-31", "2020-11-02") == [1000, 1000]
    assert fs.check_leaks(cuts=2).leaks == ()


def test_an_unknown_unit_is_asked_for_only_where_it_matters(build, cli):
    build(SPLIT, pipelines=[])
    fs.add("e", own(at=["2020-02-03"], book=[50.0]), known_at="at")
    fs.build(formulas={"a": "book * 2", "b": "close * (book > 0)"})
    with pytest.raises(fs.FeaturestoreError, match=r"AAA split on 2020-08-31.*--unit book=per-share"):
        fs.build(formulas={"bp": "book / close"})
    assert cli("add", "e", "--unit", "book=per share")[0] == 0
    assert values(fs.build(formulas={"bp": "book / close"}), "bp", "2020-08-28", "2020-08-31") == [0.5, 0.5]
    with pytest.raises(fs.FeaturestoreError, match="did you mean 'book'"):
        fs.add("e", units={"boook": "money"})


@pytest.mark.parametrize("listed", [{}, {"adj_close": lambda bars: bars.close * np.where(bars.index < 99, 0.99, 1)}])
def test_values_as_published_are_refused_beside_prices_that_may_hide_a_split(listed, build):
    build(BARS.assign(**listed), pipelines=[])
    fs.add("e", own(at=["2020-08-03"], eps=[2.0], dps=[1.0]), known_at="at")
    fs.build(formulas={"payout": "dps / eps", "ranked": "cs_rank(eps) * close"})
    with pytest.raises(fs.FeaturestoreError, match=r"e\.eps with a price.*record no splits.*eps=adjusted-per-share"):
        fs.build(formulas={"ep": "mean(eps, 2) / close"})
    with pytest.raises(fs.FeaturestoreError, match="record no splits"):
        fs.compute("close > 10 * eps", fs.load())
    fs.add("e", units={"eps": "adjusted per share"})
    assert values(fs.build(formulas={"ep": "eps / close"}), "ep", "2020-08-28", "2020-08-31") == [0.02, 0.02]


def test_adjusted_values_stay_as_given_and_are_refused_beside_prices_as_traded(build):
    build(SPLIT, pipelines=[])
    units = {"eps": "adjusted-per-share", "shares": "adjusted-shares"}
    added = fs.add("e", own(at=["2020-08-03"], eps=[2.0], shares=[40.0]), known_at="at", units=units)
    for column, value in (("eps", 2), ("shares", 40)):
        assert values(added, column, "2020-08-28", "2020-08-31", name="e_asof") == [value, value]
    with pytest.raises(fs.FeaturestoreError, match="AAA split on 2020-08-31, so its prices are as traded"):
        fs.build(formulas={"ep": "eps / close"})


def test_periods_of_a_users_table(build):
    rows = [
        ("2019-05-01", "2019Q1", 1), ("2019-08-01", "2019Q2", 2), ("2019-11-01", "2019Q3", 4),
        ("2020-02-03", "2019Q4", 8), ("2020-03-02", "2019Q2", 3), ("2020-08-03", "2020Q2", 16),
    ]  # fmt: skip
    build(BARS, pipelines=[])
    fs.add("e", own(**dict(zip(("at", "q", "sales"), zip(*rows, strict=True), strict=True))), known_at="at", period="q")
    formulas = {"year": "ttm(e.sales)", "before": "periods_ago(sales, 4)", "age": "days_since(sales)"}
    built = fs.build(formulas=formulas)
    assert values(built, "year", "2020-02-03", "2020-02-04", "2020-03-03", "2020-08-04") == [None, 15, 16, None]
    assert values(built, "before", "2020-08-04", "2021-03-01", "2021-06-01") == [3, 3, None]
    assert values(built, "age", "2020-02-05") == [1 + 16 / 24]
    with pytest.raises(fs.FeaturestoreError, match="takes one column of added data"):
        fs.build(formulas={"x": "ttm(close)"})


def test_quarters_are_derived_from_a_users_sums_since_january(build):
    build(BARS, pipelines=[])
    rows = own(at=["2020-04-20", "2020-07-20"], end=["2020-03-31", "2020-06-30"], sales=[5.0, 12.0])
    added = fs.add("e", rows, known_at="at", period="end", year_to_date=True)
    assert values(added, "sales", "2020-04-21", "2020-07-21", name="e_asof") == [5, 7]


@pytest.mark.parametrize(
    ("periods", "months"),
    [(["2020"], 12), (["2020H1"], 6), (["2020-03"], 1), (["2019-12-31", "2020-06-30", "2020-12-31"], 6)],
)
def test_the_length_of_a_tables_periods(periods, months):
    assert usual_months(["AAA"] * len(periods), periods) == months


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(-9, 9)), min_size=1, max_size=25))
def test_a_trailing_year_is_the_sum_of_the_latest_known_quarters(reports):
    starts, ends = period_bounds([f"{2019 + quarter // 4}Q{quarter % 4 + 1}" for quarter, _ in reports], 3)
    known, expected = {}, []
    for quarter, value in reports:
        known[quarter] = value
        expected.append(sum(known.get(max(known) - back, np.nan) for back in range(4)))
    times, numbers = np.arange(len(reports)).astype("M8[us]"), np.array([value for _, value in reports], float)
    np.testing.assert_equal(
        as_known(times, starts, ends, numbers, months=3, trailing=True, ago=0, additive=True)[0], expected
    )


# A retailer with quarters of 16, 12, 12 and 12 weeks, which reports sums to date and changes its tag.
RETAILER = [
    ("SalesRevenueNet", "USD", "2019-02-03", "2019-05-25", 16, "2019-06-28"),
    ("SalesRevenueNet", "USD", "2019-02-03", "2019-08-17", 28, "2019-09-20"),
    ("SalesRevenueNet", "USD", "2019-02-03", "2019-11-09", 41, "2019-12-13"),
    ("SalesRevenueNet", "USD", "2019-02-03", "2020-02-01", 55, "2020-04-01"),
    ("Revenues", "USD", "2020-02-02", "2020-05-23", 20, "2020-06-26"),
    ("Revenues", "USD", "2020-02-02", "2020-08-15", 35, "2020-09-18"),
    ("Revenues", "USD", "2020-02-02", "2020-05-23", 18, "2020-10-15"),
    ("AccountsPayableCurrent", "USD", None, "2020-02-01", 7, "2020-04-01"),
]
FORMULAS = {"quarter": "sec.revenue", "year": "ttm(sec.revenue)", "owed": "sec.AccountsPayableCurrent"}


@pytest.fixture
def folder(home):
    (folder := home / "sec").mkdir()
    (folder / "AAA.json").write_bytes(companyfacts(*RETAILER))
    return folder


def test_statements_appear_when_filed_and_an_amendment_counts_from_its_own_day(build, folder, cli):
    build(BARS, pipelines=[])
    status, said = cli("add", "sec", "sec", "--format", "sec")
    assert (status, "symbols without statements: BBB" in said) == (0, True)
    built, days = fs.build(formulas=FORMULAS), ("2020-04-01", "2020-04-02", "2020-06-29", "2020-09-21", "2020-10-16")
    assert values(built, "quarter", *days, "2021-09-01") == [13, 14, 20, 15, 15, None]
    assert values(built, "year", *days, "2021-09-01") == [None, 55, 59, 62, 60, None]
    assert values(built, "owed", *days[:2]) == [None, 7]
    assert fs.check_leaks(cuts=2).leaks == ()


def test_one_more_filing_recomputes_one_company_from_its_day_and_equals_a_rebuild(build, folder, home, monkeypatch):
    recipe = {"pipelines": [], "formulas": FORMULAS, "data": {"sec": {"format": "sec", "file": "sec"}}}
    market(symbols := ["AAA", "BBB", "CCC", "DDD", "EEE", "FFF"], 500).to_csv("bars.csv", index=False)
    for symbol in symbols:
        (folder / f"{symbol}.json").write_bytes(companyfacts(*RETAILER))
    build("bars.csv", **recipe)
    assert not fs.build().report.new
    (folder / "BBB.json").unlink()
    filing = ("Revenues", "USD", "2021-07-01", "2021-09-30", 3, "2021-11-15")
    (folder / "BBB.json.gz").write_bytes(gzip.compress(companyfacts(*RETAILER, filing)))
    computed = set()

    def noting(pipeline, frame, rows):
        months = frame.bars["date"][rows].astype("M8[M]").astype(str)
        computed.update((frame.symbols[code], month) for code in set(frame.bars["symbol"]) for month in months)
        return stored_values(pipeline, frame, rows)

    with monkeypatch.context() as patched:
        for module in (job, patching):
            patched.setattr(module, "stored_values", noting)
        grown = fs.build()
    assert computed == {("BBB", "2021-11"), ("BBB", "2021-12")}
    assert values(grown, "quarter", "2021-11-15", "2021-11-16", symbol="BBB") == [None, 3]
    assert parts(grown) == parts(build("bars.csv", store=home / "fresh", **recipe))


def test_a_cover_that_counts_after_a_reverse_split_is_not_restated_with_the_statements_under_it(build, folder):
    eps = "EarningsPerShareDiluted", "USD/shares", "2019-01-01", "2019-12-31"
    (folder / "BBB.json").write_bytes(
        companyfacts(
            ("CommonStockSharesOutstanding", "shares", None, "2019-12-31", 500, "2020-04-27"),
            ("EntityCommonStockSharesOutstanding", "shares", None, "2020-03-28", 100, "2020-04-27"),
            (*eps, 0.2, "2020-04-27"),
            (*eps, 1.0, "2021-04-01"),
        )
    )
    recipe = {"data": {"sec": {"format": "sec", "file": "sec"}}, "formulas": {"n": "sec.shares", "e": "ttm(sec.eps)"}}
    built = build(BARS, pipelines=[], **recipe)
    assert [values(built, name, "2020-04-28", "2021-04-05", symbol="BBB") for name in "ne"] == [[100, 100], [1, 1]]


def test_a_company_that_moves_to_ifrs_keeps_both_histories_and_is_named(build, folder):
    gaap, ifrs = (
        json.loads(
            companyfacts(("Assets", "USD", None, end, value, filed), taxonomy=taxonomy).replace(b"10-Q", b"20-F")
        )
        for taxonomy, end, value, filed in [
            ("us-gaap", "2019-12-31", 5, "2020-03-02"),
            ("ifrs-full", "2020-12-31", 6, "2021-03-01"),
        ]
    )
    (folder / "BBB.json").write_text(json.dumps({"facts": gaap["facts"] | ifrs["facts"]}))
    built = build(BARS, pipelines=[], data={"sec": {"format": "sec", "file": "sec"}})
    assert values(built, "assets", "2020-03-03", "2021-03-02", symbol="BBB", name="sec_asof") == [5, 6]
    assert "depositary receipt: BBB" in " ".join(built.report.notes)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (companyfacts(*RETAILER)[:-40], {}, "AAA.json is no whole companyfacts file"),
        (
            companyfacts(("Assets", "EUR", None, "2019-12-31", 1, "2020-03-02"), taxonomy="ifrs-full"),
            {},
            "EUR under IFRS: AAA",
        ),
        (companyfacts(*RETAILER), {"tags": ["AccountsPayble"]}, "reports the tag AccountsPayble"),
        (
            companyfacts(("TaxRate", "pure", None, "2019-12-31", 1, "2020-03-02")),
            {"tags": ["TaxRate"]},
            "tax_rate=none",
        ),
    ],
)
def test_what_cannot_be_used_is_named(content, options, message, build, folder):
    build(BARS[:30], pipelines=[])
    (folder / "AAA.json").write_bytes(content)
    with pytest.raises(fs.FeaturestoreError, match=message):
        fs.add("sec", folder, format="sec", **options)


class Sec(servers.Files):
    def answer(self, path, body, headers):
        self.agents = {*getattr(self, "agents", ()), headers["user-agent"]}
        return (503, b"") if self.files.get("down") else super().answer(path, body, headers)


def test_statements_are_downloaded_with_a_contact_and_kept_through_an_outage(build, home, monkeypatch, no_waiting):
    build(BARS[:100], pipelines=[])
    with Sec() as server:
        for name, value in {"tickers_url": f"{server.url}/tickers", "facts_url": server.url, "pause": 0}.items():
            monkeypatch.setattr(edgar.Edgar, name, value)
        monkeypatch.delenv("SEC_USER_AGENT", raising=False)
        with pytest.raises(fs.FeaturestoreError, match="set SEC_USER_AGENT"):
            fs.add("sec", format="sec")
        monkeypatch.setenv("SEC_USER_AGENT", "Ann ann@example.org")
        server.files |= {
            "tickers": b'{"0": {"cik_str": 7, "ticker": "AAA"}}',
            "CIK0000000007.json": companyfacts(*RETAILER),
        }
        added = fs.add("sec", format="sec")
        assert (values(added, "revenue", "2020-04-02", name="sec_asof"), server.agents) == (
            [14],
            {"Ann ann@example.org"},
        )
        assert "example.org" not in str(added.manifest)
        server.files["down"] = True
        with pytest.raises(fs.IncompleteBuild, match="status 503"):
            fs.build(cache=home / "empty")
    assert parts(fs.load()) == parts(added)


def test_tushares_statements_and_daily_figures(build, fake_tushare):
    code = "600000.SH"
    build(market([code], 200, calendar="XSHG"), pipelines=[])
    fake_tushare.tables["income"] = pd.DataFrame(
        [
            [code, "20190430", "20190430", "20190331", "1", 10.0],
            [code, "20200425", "20200428", "20191231", "1", 50.0],
            [code, "20200428", "20200428", "20200331", "0", 15.0],
            [code, "20200428", "20200428", "20200331", "1", 99.0],
            [code, "20200828", "20200828", "20200630", "1", 32.0],
        ],
        columns=["ts_code", "ann_date", "f_ann_date", "end_date", "update_flag", "n_income_attr_p"],
    )
    fake_tushare.tables["daily_basic"] = pd.DataFrame(
        {"ts_code": code, "trade_date": ["20200302", "20200303"], "total_mv": [5.0, 6.0], "pb": [1.5, 1.6]}
    )
    fs.add("reports", format="tushare")
    fs.add("basic", format="tushare-daily")
    built = fs.build(formulas={"quarter": "reports.net_income", "year": "ttm(reports.net_income)", "size": "total_mv"})
    assert values(built, "quarter", "2020-04-29", "2020-08-31", symbol=code) == [15, 17]
    assert values(built, "year", "2020-04-27", "2020-04-29", symbol=code) == [None, 55]
    assert values(built, "size", "2020-03-02", "2020-03-03", "2020-03-04", symbol=code) == [None, 50_000, 60_000]


@needs_real_data
@pytest.mark.parametrize("basis", ["traded", "split-adjusted"])
def test_apples_figures_across_its_restatement_and_its_splits(basis, build):
    bars = pd.read_parquet(REAL / "market/us/sp500_2010_2024.parquet", filters=[("symbol", "==", "AAPL")])
    bars = bars.drop(columns="adj_close").astype({"date": "M8[us]"}).set_index("date", drop=False)
    close = bars.close.copy()
    if basis == "traded":
        split = pd.Series(1.0, bars.index)
        split[["2014-06-09", "2020-08-31"]] = 7, 4
        bars = bars.assign(split=split, **bars[PRICES].mul(28 / split.cumprod(), axis=0))
    built = build(
        bars.reset_index(drop=True),
        pipelines=[],
        data={"sec": {"format": "sec", "file": REAL / "replies/sec/companyfacts_AAPL.json.gz"}},
        formulas={"year": "ttm(sec.net_income) / 1e6", "size": "close * sec.shares", "ep": "ttm(sec.eps) / close"},
    )
    # The year 2009 as first filed; then as restated, plus the new first quarter, less the restated old one.
    assert values(built, "year", "2010-01-25", "2010-01-26", symbol="AAPL") == [5704, 8235 + 3378 - 2255]
    for day, shares, eps, later_splits in (
        ("2014-06-06", 861_381_000, 39.75 + 26.16 - 23.90, 28),
        ("2014-06-09", 861_381_000, 39.75 + 26.16 - 23.90, 28),
        ("2020-08-31", 4_275_634_000, 11.89 + 10.16 - 8.86, 4),
        ("2020-11-02", 17_001_802_000, 3.28, 1),
    ):
        assert values(built, "size", day, symbol="AAPL") == [close[day] * later_splits * shares]
        assert values(built, "ep", day, symbol="AAPL") == [eps / later_splits / close[day]]
