"""Membership, point in time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.market import list_files, lists, members
from featurestore.market.renames import Rename, current_tickers
from featurestore.market.symbols import EXCHANGES, canonical, yahoo_spelling
from featurestore.market.universes import INDICES
from support import REAL, market, needs_real_data, table


def intervals(snapshot):
    rows = snapshot.sql("SELECT symbol, start::TEXT, coalesce(\"end\"::TEXT, '') FROM members ORDER BY ALL")
    return [" ".join(row).strip() for row in rows.to_numpy()]


@pytest.mark.parametrize(
    ("given", "ours", "yahoo"),
    [
        ("brk-b", "BRK.B", "BRK-B"),
        ("600519.SS", "600519.SH", "600519.SS"),
        ("SZ000001", "000001.SZ", "000001.SZ"),
        ("OCDO.L", "OCDO.L", "OCDO.L"),
        ("BTC-USD", "BTC-USD", "BTC-USD"),
        ("TpC", "TpC", "T-PC"),
        ("Tpc", "TPC", "TPC"),
    ],
)
def test_spellings(given, ours, yahoo):
    assert (canonical(given), yahoo_spelling(ours)) == (ours, yahoo)


def test_a_members_file_picks_symbols_and_counts_those_without_prices(build, home):
    (home / "m.csv").write_text(
        "Ticker;Start Date;End Date;Sector\nAAA;2019-01-01;;Tech\n"
        "bbb;2020-02-03;2020-03-02;\nGONE;2019-01-01;2020-02-03;Oil\n"
    )
    snapshot = build(market(), universe="mine", members="m.csv")
    assert intervals(snapshot) == ["AAA 2019-01-01", "BBB 2020-02-03 2020-03-02", "GONE 2019-01-01 2020-02-03"]
    assert table(snapshot).symbol.value_counts().to_dict() == {"AAA": 120, "BBB": 120}
    coverage = snapshot.sql(
        "SELECT members, unpriced FROM coverage WHERE date IN ('2020-01-31', '2020-02-03', '2020-03-02') ORDER BY date"
    )
    assert coverage.to_numpy().tolist() == [[2, 1], [2, 0], [1, 0]]
    assert any("1 of 2 on 2020-01-02" in caveat for caveat in snapshot.info()["caveats"])


def test_dated_lists_hold_only_from_their_own_date(build, home):
    (home / "m.csv").write_text("con_code,trade_date\nAAA,20200131\nBBB,20200131\nAAA,20200228\nCCC,20200228\n")
    assert intervals(build(market(), universe="mine", members="m.csv")) == [
        "AAA 2020-01-31",
        "BBB 2020-01-31 2020-02-28",
        "CCC 2020-02-28",
    ]


def test_a_renamed_member_follows_its_prices_unless_it_has_its_own(build, home):
    (home / "m.csv").write_text("ticker,start_date,end_date\nFB,2013-12-23,2022-06-09\nMETA,2022-06-09,\n")
    assert intervals(build(market(["META"]), universe="sp500", members="m.csv")) == ["META 2013-12-23"]
    assert (
        intervals(build(market(["FB"]), universe="sp500", members="m.csv", name="old"))[0] == "FB 2013-12-23 2022-06-09"
    )


def test_the_most_traded_are_chosen_from_the_past_alone(build):
    bars = market(days=200).assign(open=10.0, high=10.0, low=10.0, close=10.0)
    bars["volume"] = bars.symbol.map({"AAA": 3.0, "BBB": 2.0, "CCC": 1.0})
    bars.loc[(bars.symbol == "CCC") & (bars.date >= "2020-07-01"), "volume"] = 1e6
    assert intervals(build(bars, top=2)) == ["AAA 2020-05-01", "BBB 2020-05-01 2020-08-03", "CCC 2020-08-03"]


def dow(count):
    return ("\ufeffsymbol,name,opt-in,opt-out\n" + "".join(f"S{n},x,2001-01-02,\n" for n in range(count))).encode()


def test_a_named_universe_is_downloaded_checked_and_kept(build, fake_github, home):
    with pytest.raises(fs.FeaturestoreError, match="--members FILE"):
        build(market(["S1"]), universe="djia")
    fake_github["dow30.csv"] = dow(12)
    with pytest.raises(fs.FeaturestoreError, match="12 members today, not about 30"):
        build(market(["S1"]), universe="djia")
    fake_github |= {"dow30.csv": dow(30), "constituents.csv": b"Symbol,GICS Sector\nS1,Energy\n"}
    assert len(intervals(build(market(["S1"]), universe="djia"))) == 30

    fake_github.clear()
    later = build(market(["S1"], 130), universe="djia", cache=home / "empty")
    assert len(intervals(later)) == 30
    assert later.sql("SELECT sector FROM members WHERE symbol = 'S1'").sector[0] == "Energy"
    assert "Kept the stored members" in " ".join(later.report.notes)


def test_index_weights_are_found_under_either_code_and_a_short_list_ends_no_interval(build, fake_tushare, clock):
    clock("2005-06-15")
    codes = [f"{600000 + n}.SH" for n in range(300)]
    lists = [
        ("399300.SZ", "20050131", codes),
        ("000300.SH", "20050331", codes[:7]),
        ("000300.SH", "20050429", [*codes[1:], "000001.SZ"]),
    ]
    fake_tushare.tables["index_weight"] = pd.concat(
        pd.DataFrame({"index_code": i, "trade_date": d, "con_code": c}) for i, d, c in lists
    )
    found = intervals(build(market(codes[:2], 20, "2005-02-16", calendar="XSHG"), universe="csi300", members="tushare"))
    assert len(found) == 301
    assert found[:3] == ["000001.SZ 2005-04-29", "600000.SH 2005-01-31 2005-04-29", "600001.SH 2005-01-31"]


def test_dates_under_an_unknown_header_are_never_passed_over(build, home):
    (home / "m.csv").write_text("Ticker,Name,Date Added,Date Removed\nAAA,Acme,2020-02-03,2020-03-02\n")
    assert intervals(build(market(), universe="mine", members="m.csv")) == ["AAA 2020-02-03 2020-03-02"]
    for header, value in (("since", "2020-02-03"), ("since", "3/2/2020"), ("start,until", '20190102,"May 4, 2020"')):
        (home / "m.csv").write_text(f"symbol,{header}\nAAA,{value}\n")
        with pytest.raises(fs.FeaturestoreError, match=r"has dates under '(since|until)'"):
            build(market(), universe="mine", members="m.csv")


def test_sectors_of_other_symbols_are_refused(build, home):
    (home / "s.csv").write_text("symbol,sector\nAAA US,Tech\n")
    with pytest.raises(fs.FeaturestoreError, match="sectors for AAA US, and for none"):
        build(market(), sectors="s.csv")


def test_a_file_that_has_gone_is_named_and_is_not_fresh(build, home, clock):
    clock("2020-06-23 23:00")
    market().to_csv("bars.csv", index=False)
    (home / "own.csv").write_text("symbol,known,eps\nAAA,2020-02-03,1\n")
    build("bars.csv")
    fs.add("own", "own.csv", known_at="known")
    assert fs.build(require_fresh=True).report.notes == []
    (home / "own.csv").unlink()
    assert ["own.csv is gone" in fs.build().report.notes[-1] for _ in range(2)] == [True, True]
    with pytest.raises(fs.IncompleteBuild, match=r"own\.csv is gone"):
        fs.build(require_fresh=True)


def test_every_implied_calendar_exists():
    import exchange_calendars

    assert set(EXCHANGES) <= set(exchange_calendars.get_calendar_names())


@pytest.mark.parametrize(
    "whole",
    [
        "symbol,start,end\nAAA,2010-01-04,\nBBB,2011-01-03,2012-01-03\nBBB,2015-01-02,2019-12-31\n",
        "date,symbol\n2020-01-31,A\n2020-01-31,BB\n2020-02-28,A\n2020-02-28,BB\n",
    ],
)
def test_a_list_cut_at_any_byte_is_seen(whole, home):
    (path := home / "m.csv").write_text(whole)
    before = list_files.read_members(path).settled
    for size in range(len(whole)):
        path.write_text(whole[:size])
        try:
            cut = list_files.read_members(path, before)
        except fs.FeaturestoreError:
            continue
        assert list_files.signs_of_a_cut(cut, before), whole[:size]


def test_a_half_written_list_keeps_the_stored_members_and_their_bars(build, home):
    whole = "symbol,start,end\nAAA,2010-01-04,\nBBB,2010-01-04,\nCCC,2010-01-04,\n"
    (home / "m.csv").write_text(whole)
    first = build(market()[lambda bars: bars.date < "2020-06-01"], universe="mine", members="m.csv", pipelines=[])
    (home / "m.csv").write_text(whole[:33])
    with pytest.raises(fs.IncompleteBuild, match="has 1 row, and had 3"):
        fs.build(source=market())
    assert (intervals(fs.load()), len(table(fs.load()))) == (intervals(first), 360)
    (home / "other.csv").write_text(whole[:33])
    assert len(table(fs.build(name="mine", members="other.csv"))) == 120


def test_a_symbol_that_is_deleted_from_a_bare_list_keeps_its_bars(build, home):
    (home / "m.csv").write_text("symbol,name\nAAA,a\nBBB,b\nCCC,c\n")
    first = build(market(), universe="mine", members="m.csv", pipelines=[])
    assert "Members from m.csv: 3 rows, read as symbols; unused columns: name." in first.report.notes
    (home / "m.csv").write_text("symbol,name\nAAA,a\nBBB,b\n")
    for _ in range(2):
        later = fs.build(source=market())
        assert (intervals(later), len(table(later))) == (["AAA 1900-01-01", "BBB 1900-01-01"], 360)


def test_tonights_list_continues_the_stored_ones_and_is_read_alike(build, home):
    (home / "m.csv").write_text("symbol,date\nAAA,31/01/2020\nBBB,31/01/2020\nAAA,28/02/2020\nBBB,28/02/2020\n")
    build(market(), universe="mine", members="m.csv", pipelines=[])
    (home / "m.csv").write_text("symbol,date\nAAA,02/03/2020\nCCC,02/03/2020\n")
    assert intervals(fs.build(source=market())) == ["AAA 2020-01-31", "BBB 2020-01-31 2020-03-02", "CCC 2020-03-02"]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (list_files.read_sectors, "symbol,sector,scheme\nA,Tech,GICS\nA,Retail,ICB\n", "differ in 'scheme'"),
        (list_files.read_members, "index,symbol\nDOW,A\nDOW,B\nNDX,A\n", "several indices under 'index'"),
        (list_files.read_renames, "date,old,new\n2020-01-02,A,B\n2020-01-02,A,C\n", "A to both B and C"),
    ],
)
def test_rows_that_contradict_each_other_are_refused(read, content, message, home):
    (home / "l.csv").write_text(content)
    with pytest.raises(fs.FeaturestoreError, match=message):
        read(home / "l.csv")


def test_stored_renames_and_sectors_outlive_their_files(build, home):
    (home / "m.csv").write_text("symbol,start\nOLD,2010-01-04\n")
    (home / "r.csv").write_text("date,old,new\n2020-03-02,OLD,NEW\n")
    (home / "s.csv").write_text("symbol,sector\nOLD,Tech\n")
    build(market(["NEW"]), universe="mine", members="m.csv", renames="r.csv", sectors="s.csv", pipelines=[])
    (home / "r.csv").unlink()
    (home / "s.csv").unlink()
    assert fs.build(source=market(["NEW"], 121)).sql("SELECT symbol, sector FROM members").to_numpy().tolist() == [
        ["NEW", "Tech"]
    ]


def days(*rows):
    return [members.MembershipInterval(symbol, np.datetime64(start), np.datetime64(end)) for symbol, start, end in rows]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([("A", "2010-01-04", "2200-01-01")], [("B", "2010-01-04", "2200-01-01")]),
        (
            [("A", "2010-01-04", "2200-01-01"), ("B", "2020-03-03", "2200-01-01")],
            [("A", "2020-03-02", "2200-01-01"), ("B", "2010-01-04", "2020-03-02"), ("B", "2020-03-03", "2200-01-01")],
        ),
        ([("A", "2021-01-04", "2200-01-01")], [("A", "2021-01-04", "2200-01-01")]),
    ],
    ids=["the list is out of date", "a spin-off takes the ticker", "a later holder"],
)
def test_intervals_follow_a_rename(listed, expected):
    assert members.renamed(days(*listed), [Rename(np.datetime64("2020-03-02"), "A", "B")], {}) == days(*expected)


def test_tickers_can_be_swapped_and_changed_back():
    first, second = np.datetime64("2020-01-02"), np.datetime64("2022-01-03")
    renames = [Rename(first, "A", "B"), Rename(first, "C", "A"), Rename(second, "B", "D")]
    dates = first - np.array([1, 1, 0, 0], "m8[D]")
    symbols, codes = current_tickers(["A", "B", "C"], np.array([0, 2, 0, 1]), dates, renames)
    assert [symbols[code] for code in codes] == ["D", "A", "A", "D"]


def test_a_history_that_lags_is_continued_by_the_list_of_present_members(build, fake_github, monkeypatch):
    monkeypatch.setitem(INDICES, "sp500", replace(INDICES["sp500"], size=2))
    fake_github["sp500_ticker_start_end.csv"] = b"ticker,start_date,end_date\nAAA,2010-01-04,\nBBB,2010-01-04,\n"
    fake_github["constituents.csv"] = b"Symbol,GICS Sector,Date added\nAAA,Tech,2010-01-04\nCCC,Oil,2020-03-02\n"
    assert intervals(build(market(), universe="sp500", pipelines=[])) == [
        "AAA 2010-01-04",
        "BBB 2010-01-04 2020-03-02",
        "CCC 2020-03-02",
    ]


def test_a_csi_review_takes_effect_after_its_friday_and_a_blank_start_fills_a_vacancy():
    stable = [(f"S{n}", "2005-04-08", "2200-01-01") for n in range(9)]
    listed = [("A", "2005-04-08", "2008-01-02"), ("B", "1900-01-01", "2021-06-11"), ("C", "2021-06-11", "2200-01-01")]
    assert lists.mended_csi_list(days(*listed, *stable), 10)[1:3] == days(
        ("B", "2008-01-02", "2021-06-14"), ("C", "2021-06-14", "2200-01-01")
    )


@needs_real_data
def test_the_real_csi_300_list_has_300_members_once_mended():
    mended = lists.mended_csi_list(list_files.read_members(REAL / "market/members/csi300.csv").content, 300)
    counts = members.headcount(mended, np.arange("2006-01-01", "2026-01-01", dtype="M8[D]"))
    assert (counts == 300).mean() > 0.9
