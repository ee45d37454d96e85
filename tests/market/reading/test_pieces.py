"""A long file of bars is read in pieces. Here the pieces are tiny, and change neither a result nor a refusal."""

import gzip

import pandas as pd
import pytest

import featurestore as fs
from featurestore.market.raw import combine
from featurestore.market.sources import files
from support import market
from support.bar_files import as_frame, pieces, write

# In order of date, with so many symbols that the first pieces end before the 13th of the month.
BARS = market([f"S{number:02}" for number in range(40)], 15).sort_values("date", kind="stable", ignore_index=True)
TEXT = BARS.to_csv(index=False)
REVISED = pd.concat([BARS.assign(updated_at=1), BARS[5:400:90].assign(updated_at=2, volume=7)])
CLOCK = [hour * 10_000 + minute * 100 for hour in range(10) for minute in range(60)]
FILES = {
    "plain.csv": TEXT,
    "packed.csv.gz": gzip.compress(TEXT.encode()),
    "titled.csv": f"\ufeffPrices, exported today\n\n{TEXT}Source: made up\n".replace("\n", "\r\n"),
    "joined.csv": TEXT + "\n,,,,,,\n" * 2000 + TEXT,
    "german.csv": BARS.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "day_first.csv": BARS.to_csv(index=False, date_format="%d/%m/%Y"),
    "month_first.csv": BARS.to_csv(index=False, date_format="%m/%d/%Y"),
    "unended.csv": TEXT.rstrip(),
    "gbk.csv": BARS.rename(columns={"close": "收盘价"}).assign(name="浦发银行").to_csv(index=False).encode("gbk"),
    "late_accent.csv": BARS.assign(name=["Nestle"] * 599 + ["Nestlé"]).to_csv(index=False).encode("cp1252"),
    "utf16.csv": TEXT.encode("utf-16"),
    "numbered.csv": BARS.rename(columns={"date": "trade_date"}).set_axis(range(9800, 10_400)).to_csv(),
    "dated_index.csv": market(["KO"], 600).drop(columns="symbol").set_index("date").rename_axis(None).to_csv(),
    "wide.csv": market(list("ABCD"), 150).pivot(index="date", columns="symbol").to_csv(),
    "revised.csv": REVISED.to_csv(index=False),
    "revised.parquet": REVISED.to_parquet(index=False),
    "clock.csv": BARS.assign(symbol="BTC", date="2020-01-02", time=CLOCK).to_csv(index=False),
}
FAULTS = {
    "number": BARS.assign(close=[*BARS.close[:500], "x", *BARS.close[501:]]).to_csv(index=False),
    "short row": TEXT[:20_000].rpartition(",")[0] + TEXT[TEXT.index("\n", 20_000) :],
    "cut row": TEXT[:-20],
    "cut character": (TEXT + "é").encode()[:-1],
    "no symbol": TEXT.replace("S39,2020-01-23", ",2020-01-23"),
    "ambiguous dates": BARS[BARS.date.dt.day < 13].to_csv(index=False, date_format="%d/%m/%Y"),
    "equal revisions": REVISED.assign(updated_at=1).to_csv(index=False),
}


@pytest.fixture
def shrink(monkeypatch):
    return lambda: monkeypatch.setattr(files, "PIECE", files.PieceSize(rows=80, bytes=6000))


def outcome(found):
    bars = combine(found)
    rows = as_frame(bars).sort_values(["symbol", "stamp", "rejected"], ignore_index=True)
    return rows.sort_index(axis=1), (bars.layout, bars.remarks)


@pytest.mark.parametrize("name", FILES)
def test_pieces_give_the_rows_and_the_layout_of_the_whole(name, home, shrink):
    whole = pieces(write(home / name, FILES[name]))
    shrink()
    several = pieces(home / name)
    assert (len(whole), len(several) > 2) == (1, True)
    (rows, facts), (expected_rows, expected_facts) = outcome(several), outcome(whole)
    pd.testing.assert_frame_equal(rows, expected_rows)
    assert facts == expected_facts


@pytest.mark.parametrize("fault", FAULTS)
def test_pieces_are_refused_in_the_words_of_the_whole(fault, home, shrink):
    with pytest.raises(fs.FeaturestoreError) as whole:
        pieces(write(home / "bars.csv", FAULTS[fault]))
    shrink()
    with pytest.raises(fs.FeaturestoreError) as several:
        pieces(home / "bars.csv")
    assert str(several.value) == str(whole.value)


def test_two_bars_for_one_day_are_refused_however_far_apart(home, shrink, build):
    shrink()
    write(home / "bars.csv", pd.concat([BARS, BARS[:1].assign(volume=7)]).to_csv(index=False))
    with pytest.raises(fs.FeaturestoreError, match=r"S00 has different bars for one time on 2020-01-02"):
        build("bars.csv", pipelines=[])
