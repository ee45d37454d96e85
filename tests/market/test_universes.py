"""Membership, point in time."""

import pandas as pd
import pytest

import featurestore as fs
from featurestore.market.symbols import canonical, yahoo_spelling
from support import market, table


def spells(snapshot):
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
    assert spells(snapshot) == ["AAA 2019-01-01", "BBB 2020-02-03 2020-03-02", "GONE 2019-01-01 2020-02-03"]
    assert table(snapshot).symbol.value_counts().to_dict() == {"AAA": 120, "BBB": 120}
    coverage = snapshot.sql(
        "SELECT members, unpriced FROM coverage WHERE date IN ('2020-01-31', '2020-02-03', '2020-03-02') ORDER BY date"
    )
    assert coverage.to_numpy().tolist() == [[2, 1], [2, 0], [1, 0]]
    assert any("1 of 2 on 2020-01-02" in caveat for caveat in snapshot.info()["caveats"])


def test_dated_lists_hold_only_from_their_own_date(build, home):
    (home / "m.csv").write_text("con_code,trade_date\nAAA,20200131\nBBB,20200131\nAAA,20200228\nCCC,20200228\n")
    assert spells(build(market(), universe="mine", members="m.csv")) == [
        "AAA 2020-01-31",
        "BBB 2020-01-31 2020-02-28",
        "CCC 2020-02-28",
    ]


def test_a_renamed_member_follows_its_prices_unless_it_has_its_own(build, home):
    (home / "m.csv").write_text("ticker,start_date,end_date\nFB,2013-12-23,2022-06-09\nMETA,2022-06-09,\n")
    assert spells(build(market(["META"]), universe="sp500", members="m.csv")) == ["META 2013-12-23"]
    assert spells(build(market(["FB"]), universe="sp500", members="m.csv", name="old"))[0] == "FB 2013-12-23 2022-06-09"


def test_the_most_traded_are_chosen_from_the_past_alone(build):
    bars = market(days=200).assign(open=10.0, high=10.0, low=10.0, close=10.0)
    bars["volume"] = bars.symbol.map({"AAA": 3.0, "BBB": 2.0, "CCC": 1.0})
    bars.loc[(bars.symbol == "CCC") & (bars.date >= "2020-07-01"), "volume"] = 1e6
    assert spells(build(bars, top=2)) == ["AAA 2020-05-01", "BBB 2020-05-01 2020-08-03", "CCC 2020-08-03"]


def dow(count):
    return ("\ufeffsymbol,name,opt-in,opt-out\n" + "".join(f"S{n},x,2001-01-02,\n" for n in range(count))).encode()


def test_a_named_universe_is_downloaded_checked_and_kept(build, fake_github, home):
    with pytest.raises(fs.FeaturestoreError, match="--members FILE"):
        build(market(["S1"]), universe="djia")
    fake_github["dow30.csv"] = dow(12)
    with pytest.raises(fs.FeaturestoreError, match="12 members today, not about 30"):
        build(market(["S1"]), universe="djia")
    fake_github |= {"dow30.csv": dow(30), "constituents.csv": b"Symbol,GICS Sector\nS1,Energy\n"}
    assert len(spells(build(market(["S1"]), universe="djia"))) == 30

    fake_github.clear()
    later = build(market(["S1"], 130), universe="djia", cache=home / "empty")
    assert len(spells(later)) == 30
    assert later.sql("SELECT sector FROM members WHERE symbol = 'S1'").sector[0] == "Energy"
    assert "Kept the stored members" in later.report.notes[0]


def test_index_weights_are_found_under_either_code_and_a_short_list_ends_no_spell(build, fake_tushare, clock):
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
    found = spells(build(market(codes[:2], 20, "2005-02-16", calendar="XSHG"), universe="csi300", members="tushare"))
    assert len(found) == 301
    assert found[:3] == ["000001.SZ 2005-04-29", "600000.SH 2005-01-31 2005-04-29", "600001.SH 2005-01-31"]


def test_dates_under_an_unknown_header_are_never_passed_over(build, home):
    (home / "m.csv").write_text("Ticker,Name,Date Added,Date Removed\nAAA,Acme,2020-02-03,2020-03-02\n")
    assert spells(build(market(), universe="mine", members="m.csv")) == ["AAA 2020-02-03 2020-03-02"]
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
