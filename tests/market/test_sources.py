"""Several sources, what is settled about each, and the account of its rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import PRICES, market, minutes, table

BARS = market(["AAA", "BBB"], 40)
DAYS = BARS.date.unique()


def save(name, bars, **options):
    Path(name).parent.mkdir(exist_ok=True)
    bars.to_csv(name, index=False, **options)
    return name


def first(source, **settings):
    return fs.build(**{"universe": "all", "source": source, "pipelines": []} | settings)


def until(day):
    return BARS[BARS.date <= DAYS[day]]


def test_two_sources_are_both_read_and_both_followed(cli):
    for symbol, bars in until(30).groupby("symbol"):
        save(f"{symbol}.csv", bars)
    assert (
        cli("build", "--name", "d", "--source", "AAA.csv", "--source", "BBB.csv", "--pipelines", "indicators")[0] == 0
    )
    for symbol, bars in BARS.groupby("symbol"):
        save(f"{symbol}.csv", bars)
    assert table(fs.build()).close.tolist() == BARS.close.tolist()


def test_a_one_off_file_neither_replaces_the_nightly_source_nor_is_undone_by_it():
    first(save("nightly.csv", until(30)))
    fs.build(source=save("fix.csv", BARS[10:11].assign(close=BARS.low[10])))
    Path("fix.csv").unlink()
    nightly = BARS.copy()
    nightly.loc[10, "volume"] = 77
    save("nightly.csv", nightly)
    snapshot = fs.build()
    assert table(snapshot).loc[10, ["close", "volume"]].tolist() == [BARS.low[10], 77]
    assert (len(table(snapshot)), snapshot.manifest.recipe["source"]) == (80, str(Path("nightly.csv").absolute()))
    nightly.loc[10, "close"] = BARS.high[10]
    save("nightly.csv", nightly)
    assert table(fs.build()).close[10] == BARS.high[10]
    assert fs.load().sql("FROM corrections").close.dropna().tolist() == [BARS.close[10]]


def test_a_file_that_is_added_later_is_followed_with_its_own_options():
    first(save("nightly.csv", BARS[:40]))
    other = {"header": False, "date_format": "%d/%m/%Y"}
    columns = "symbol,date,open,high,low,close,volume"
    fs.build(source=save("other.csv", BARS[40:43], **other), columns=columns, date_format="%d/%m/%Y")
    save("other.csv", BARS[40:], **other)
    assert table(fs.build()).close.tolist() == BARS.close.tolist()
    assert "columns" not in fs.load().manifest.recipe


def test_a_dataframe_is_a_one_off_too():
    first(save("nightly.csv", until(30)))
    fs.build(source=BARS[5:6].assign(volume=1.0))
    save("nightly.csv", BARS)
    assert table(fs.build()).volume[[5, 39]].tolist() == [1, BARS.volume[39]]


def test_a_source_that_has_moved_is_replaced_by_naming_it():
    first(save("old.csv", until(30)))
    Path("old.csv").unlink()
    with pytest.raises(fs.FeaturestoreError, match="is gone"):
        fs.build()
    assert fs.build(source=save("new.csv", BARS)).manifest.recipe["source"].endswith("new.csv")


def test_a_link_is_followed_afresh():
    Path("latest.csv").symlink_to(save("monday.csv", until(30)))
    first("latest.csv")
    Path("latest.csv").unlink()
    Path("latest.csv").symlink_to(save("tuesday.csv", BARS))
    assert len(table(fs.build())) == 80


def test_the_stores_own_files_are_never_a_source(home):
    save("bars.csv", BARS)
    part = first(home).manifest.table("bars").parts[0].path
    assert not fs.build().report.new
    with pytest.raises(fs.FeaturestoreError, match="store's own files"):
        fs.build(source=home / "store" / part)


@pytest.mark.parametrize("name", ["nightly.csv", "another.csv"])
def test_one_row_is_read_as_the_first_load_was(name):
    lots = BARS.assign(amount=BARS.volume * BARS.close, volume=BARS.volume / 100)
    written = {"date_format": "%d/%m/%Y", "sep": ";", "decimal": ","}
    sources = first(save("nightly.csv", lots[:22], **written)).report.sources
    assert "dates are day-first" in sources[-1]
    assert "volume in lots of 100" in sources[-1]
    stored = table(fs.build(source=save(name, lots[22:23].assign(amount=np.nan), **written)))
    assert (str(stored.date[22].date()), stored.volume[22]) == ("2020-02-04", BARS.volume[22])


def test_a_morning_of_minutes_keeps_the_stamp_of_the_first_load():
    first(save("m.csv", minutes("2020-03-02")))
    morning = minutes("2020-03-03")[:30]
    save("m.csv", morning.assign(**{name: morning[name] * 0 + minutes("2020-03-02").close.iloc[-1] for name in PRICES}))
    assert str(table(fs.build()).time[240]) == "2020-03-03 01:31:00+00:00"
    with pytest.raises(fs.FeaturestoreError, match="--stamp"):
        fs.build(source=morning.rename(columns={"date": "timestamp"}))


def test_every_row_and_column_is_accounted_for():
    bars = BARS.assign(rating="buy")
    bars.loc[3, "close"] = np.nan
    bars.loc[4, [*PRICES, "volume"]] = [*[BARS.close[2]] * 4, 0]
    sources = first(save("b.csv", pd.concat([bars, bars[7:8]])), universe="AAA", start=DAYS[1]).report.sources
    outcomes = "1 outside the dates, 1 no price, 1 halt, 1 duplicate, 37 new, 40 of other symbols"
    assert sources[-1].splitlines()[0] == f"Read 81 rows from b.csv: {outcomes}."
    assert "unused: rating" in sources[-1]


def test_files_that_disagree_are_refused_unless_their_names_put_them_in_order():
    halved = BARS[25:40].assign(**BARS[PRICES] / 2, volume=BARS.volume * 2)
    save("loose/mine.csv", BARS[:30]), save("loose/theirs.csv", halved)
    with pytest.raises(fs.FeaturestoreError, match=r"mine\.csv and theirs\.csv"):
        first("loose")
    save("dated/export_9.csv", BARS[:30]), save("dated/export_10.csv", halved)
    np.testing.assert_allclose(table(first("dated")).close, BARS.close[:40])


@pytest.mark.parametrize("keeps_old_ticker", [False, True])
def test_a_renamed_company_is_one_company(keeps_old_ticker):
    Path("renames.csv").write_text(f"date,old,new\n{DAYS[20].date()},BBB,CCC\n")
    first(save("b.csv", until(19)), renames="renames.csv")
    renamed = (BARS.symbol == "BBB") & ((BARS.date >= DAYS[20]) | (not keeps_old_ticker))
    save("b.csv", BARS.assign(symbol=BARS.symbol.mask(renamed, "CCC")))
    for snapshot in (fs.build(), first("b.csv", renames="renames.csv", name="fresh")):
        assert table(snapshot, where="symbol = 'CCC'").close.tolist() == BARS.close[40:].tolist()
        assert snapshot.sql("FROM members").symbol.tolist() == ["AAA", "CCC"]


def test_the_earlier_holder_of_a_new_ticker_stays_another_company():
    Path("renames.csv").write_text(f"date,old,new\n{DAYS[20].date()},BBB,AAA\n")
    assert table(first(BARS, renames="renames.csv")).close.tolist() == BARS.close.tolist()


def test_an_index_in_the_source_is_kept_beside_the_members():
    Path("m.csv").write_text("symbol\nAAA\n")
    snapshot = first(market(["AAA", "BBB", "^GSPC"], 5), members="m.csv", universe="mine")
    assert (set(table(snapshot).symbol), snapshot.sql("FROM members").symbol.tolist()) == ({"AAA", "^GSPC"}, ["AAA"])


def test_require_fresh_fails_for_as_long_as_most_members_are_behind(clock):
    bars = market(["AAA", "BBB", "CCC"], 40)
    clock(f"{DAYS[-1].date()} 22:00")
    with pytest.raises(fs.IncompleteBuild, match="2 of 3 members have no bar"):
        first(bars[(bars.symbol == "AAA") | (bars.date < DAYS[5])], require_fresh=True)


def test_a_last_value_that_is_cut_short_corrects_nothing():
    first(save("nightly.csv", BARS))
    Path("cut.csv").write_text(BARS[-2:].to_csv(index=False)[:-5])
    assert table(fs.build(source="cut.csv")).volume.tolist() == BARS.volume.tolist()


def test_a_new_bar_whose_file_was_cut_is_held_back_and_a_whole_one_is_not():
    text = BARS[:30].astype({"volume": int}).to_csv(index=False)
    Path("cut.csv").write_text(text[:-3])
    with pytest.raises(fs.IncompleteBuild, match="cut inside its last row"):
        first("cut.csv", name="cut")
    Path("whole.csv").write_text(text[:-1])
    assert len(table(first("whole.csv", name="whole"))) == 30
    first(save("nightly.csv", BARS[:30]), name="nightly")
    Path("day.csv").write_text(BARS[30:31].to_csv(index=False)[:-2])
    with pytest.raises(fs.IncompleteBuild, match="cut inside its last row"):
        fs.build(name="nightly", source="day.csv")


def test_files_with_other_headers_may_not_disagree_either():
    save("bars/mine.csv", BARS[:30]), save("bars/theirs.csv", BARS[28:40].assign(volume=5.0, note="x"))
    with pytest.raises(fs.FeaturestoreError, match=r"mine\.csv and in theirs\.csv"):
        first("bars")


def test_a_stamp_that_had_to_be_assumed_is_checked_when_the_bars_can_show_it():
    assert "taken to be stamped at their start" in first(save("m.csv", minutes("2020-03-02")[:30])).report.sources[0]
    save("m.csv", minutes("2020-03-02"))
    with pytest.raises(fs.FeaturestoreError, match="--stamp end --reload"):
        fs.build()
    assert len(table(fs.build(stamp="end", reload=True))) == 240


def test_a_stamp_is_borrowed_only_while_the_bars_agree_and_never_changes_unseen():
    ended = minutes("2020-03-02")
    started = ended.assign(symbol="000002.SH", date=ended.date - pd.Timedelta("1min"))
    first(save("ended.csv", ended))
    times = table(fs.build(source=save("started.csv", started))).time
    assert times[:240].tolist() == times[240:].tolist()
    save("ended.csv", started)
    with pytest.raises(fs.FeaturestoreError, match="earlier ones at their end"):
        fs.build()


def test_a_zone_is_borrowed_only_while_the_bars_agree():
    local = market(["AAA"], 390).assign(date=pd.date_range("2020-03-02 09:30", periods=390, freq="min"))
    first(save("utc.csv", local.assign(date=local.date + pd.Timedelta("5h"))), tz="UTC")
    times = table(fs.build(source=save("local.csv", local.assign(symbol="BBB")))).time
    assert times[:390].tolist() == times[390:].tolist()


def test_a_few_bars_of_a_foreign_ticker_do_not_take_a_chinese_calendar():
    snapshot = first(market(["600000.SH", "SPY"], 5), calendar="XSHG")
    assert table(snapshot).groupby("symbol").time.first().dt.hour.tolist() == [7, 21]


def test_a_file_that_was_wholly_held_back_does_not_fail_later_builds():
    first(save("nightly.csv", until(30)))
    with pytest.raises(fs.IncompleteBuild, match="contradicts"):
        fs.build(source=save("other.csv", market(["AAA"], 40, seed=5)))
    save("nightly.csv", BARS)
    assert table(fs.build()).close.tolist() == BARS.close.tolist()
