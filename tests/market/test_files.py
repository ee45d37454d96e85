"""Files as people save them give the bars of the clean file, or a message that names the cause."""

import gzip
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import featurestore as fs
from featurestore.market.sources.files import Hints, read_files
from support import PRICES, REAL, market, needs_real_data, parts, table

BARS = market(["AAA"], 30).assign(**{name: lambda bars, name=name: (bars[name] + 1200).round(2) for name in PRICES})
ONE = BARS.drop(columns="symbol")


def csv(frame=ONE, **options):
    return frame.to_csv(index=False, **options)


def dated(pattern):
    return csv(date_format=pattern)


def priced(spell, **options):
    return csv(ONE.assign(**{name: ONE[name].map(spell) for name in PRICES}), **options)


SAVED = {
    "semicolons": csv(sep=";"),
    "tabs and crlf": csv(sep="\t", lineterminator="\r\n"),
    "old mac lines": csv(lineterminator="\r"),
    "upper case": csv().upper(),
    "byte order mark": "\ufeff" + csv(),
    "utf-16": csv().encode("utf-16"),
    "gbk": csv(ONE.set_axis(["date", "开盘价", "最高价", "最低价", "收盘价", "成交量"], axis=1)).encode("gbk"),
    "windows-1252": csv(ONE.set_axis(["Fecha", "Apertura", "Máximo", "Mínimo", "Último", "Vol."], axis=1)).encode(
        "cp1252"
    ),
    "title and footer": "Price history, daily\nExported for Jo\n\n" + csv() + "\nSource: a vendor\n",
    "empty rows": csv().replace("\n", "\n,,,,,\n\n", 5),
    "repeated header": csv(ONE[:10]) + csv(ONE[10:]),
    "trailing commas": csv().replace("\n", ",\n"),
    "spaces": csv().replace(",", ", "),
    "newest first": csv(ONE[::-1]),
    "reordered, with extras": csv(ONE.iloc[:, ::-1].assign(note="x")),
    "unnamed index": ONE.set_index("date").rename_axis(None).to_csv(),
    "decimal commas": csv(sep=";", decimal=","),
    "german thousands": priced(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")), sep=";").replace(
        ".0\n", "\n"
    ),
    "dollars": priced(lambda x: f"${x:,.2f}"),
    "millions": csv(ONE.assign(volume=ONE.volume.map(lambda x: f"{x / 1e6:.4f}M"))),
    "month first": dated("%m/%d/%Y"),
    "day first": dated("%d/%m/%Y"),
    "two-digit years": dated("%d.%m.%y"),
    "month names": dated("%b %d, %Y"),
    "compact dates": dated("%Y%m%d"),
    "chinese dates": dated("%Y年%m月%d日"),
    "local midnights": csv(ONE.assign(date=ONE.date.dt.tz_localize("America/New_York"))),
    "epoch seconds": csv(ONE.assign(date=ONE.date.dt.as_unit("s").astype(int))),
    "epoch milliseconds": csv(ONE.assign(date=ONE.date.dt.as_unit("ms").astype(int))),
    "spreadsheet days": csv(ONE.assign(date=(ONE.date - pd.Timestamp("1899-12-30")).dt.days)),
    "metastock headers": csv(ONE.rename(columns=lambda name: f"<{name.upper()}>")),
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(form, build, home):
    stored = table(build(write(home / "AAA.csv", SAVED[form]), pipelines=[]))
    pd.testing.assert_frame_equal(stored[list(BARS)], BARS, check_dtype=False, check_exact=True)


def test_every_container_gives_the_same_parts(build, home):
    bars = market()
    (home / "each").mkdir()
    for symbol, rows in bars.groupby("symbol"):
        rows.drop(columns="symbol").to_csv(home / "each" / f"{symbol}.csv", index=False)
    write(home / "long.csv.gz", gzip.compress(csv(bars).encode()))
    bars.to_parquet(home / "long.parquet")
    bars.to_excel(home / "long.xlsx", index=False, startrow=2)
    wide = bars.pivot(index="date", columns="symbol").rename(columns=str.title, level=0)
    sources = [
        "each",
        "each/*.csv",
        "long.csv.gz",
        "long.parquet",
        "long.xlsx",
        bars.set_index(["symbol", "date"]),
        wide,
    ]
    expected = parts(build(bars, pipelines=[]))
    for number, source in enumerate(sources):
        assert parts(build(source, name=f"n{number}", pipelines=[])) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("date,open,high,low,close\n", "has no rows"),
        (csv(ONE.drop(columns="close")), "no close column"),
        (csv(header=False), "--columns"),
        (csv(ONE[:5], date_format="%d/%m/%Y"), "day first or month first"),
        (csv().replace("2020-01-06", "2020-13-45"), "'2020-13-45' is not a date"),
        (csv().replace(f"{ONE.close[3]}", "oops"), "'oops' is not a number"),
        (csv()[:-25], "row 31"),
        (priced(lambda x: f"{x:.2f}".replace(".", ",")).replace('"', ""), "unquoted decimal commas"),
        (priced(lambda x: f"{x:,.0f}", sep=";").replace(".0\n", "\n"), "--decimal"),
        (csv(ONE[:15].assign(date=pd.date_range("2020-01-03", periods=15, freq="2W-FRI"))), "14 days apart"),
        (csv(market(days=30).drop(columns="symbol")), "several symbols"),
    ],
)
def test_what_cannot_be_read_is_refused_and_leaves_no_store(content, message, build, home):
    with pytest.raises(fs.FeaturestoreError, match=message):
        build(write(home / "AAA.csv", content))
    assert not (home / "store").exists()


def test_options_settle_what_is_ambiguous(build, home):
    source = write(home / "AAA.csv", csv(ONE[:5].assign(x=0), header=False, date_format="%d/%m/%Y"))
    stored = table(build(source, columns="date,open,high,low,close,volume", date_format="%d/%m/%Y"))
    assert stored.date.tolist() == ONE.date[:5].tolist()
    source = write(home / "BBB.csv", csv(ONE.rename(columns={"close": "Fixing", "date": "When"})))
    assert table(build(source, name="b", columns="close=Fixing,date=When")).close.tolist() == ONE.close.tolist()


def test_odd_symbols_stay_text(build, home):
    symbols = ["000001", "A/B", "BRK.B", "CON", "NA", 'O"X', "X'; DROP", "^GSPC", "ËLÜLÉÇ"]
    snapshot = build(write(home / "odd.csv", csv(market(symbols, 20))))
    assert snapshot.sql("SELECT DISTINCT symbol FROM indicators ORDER BY 1").symbol.tolist() == symbols


def test_tushare_units_become_shares_and_yuan(build, home):
    text = "ts_code,trade_date,open,high,low,close,vol,amount\n600000.SH,20200102,10,11,9,10,1234.56,1234.567\n"
    row = table(build(write(home / "t.csv", text))).iloc[0]
    assert (row.volume, row.amount, str(row.time)) == (123456, 1234567, "2020-01-02 07:00:00+00:00")


def test_a_bar_that_was_trading_when_the_file_was_saved_is_left_out(build, home):
    source = write(home / "AAA.csv", csv())
    noon = (ONE.date.iloc[-1] + pd.Timedelta("17h")).timestamp()
    os.utime(source, (noon, noon))
    assert len(table(build(source))) == 29
    os.utime(source)
    assert len(table(build(source))) == 30


@settings(max_examples=300)
@given(
    st.sampled_from(sorted(SAVED)),
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 30), st.text(',;"\n\t 019-./:eTZ%\x00é', max_size=6)), max_size=4
    ),
)
def test_damaged_files_never_crash_the_reader(home, form, edits):
    data = write(home / "x.csv", SAVED[form]).read_bytes()
    for at, length, text in edits:
        data = data[:at] + text.encode() + data[at + length :]
    try:
        rows = list(read_files([write(home / "x.csv", data)], Hints()))[-1].rows
    except fs.FeaturestoreError as error:
        assert "x.csv" in str(error)
    else:
        assert not np.isnat(rows["stamp"]).any()


HEADERLESS = "date,open,high,low,close,volume"


@needs_real_data
@pytest.mark.parametrize(
    ("name", "columns", "rows"),
    [
        ("alphavantage_daily_adjusted_MSFT.csv", None, 100),
        ("alphavantage_excel_resaved_AAPL.csv", None, 299),
        ("binance_klines_header_ms_ALGOUSDT.csv", None, 299),
        ("binance_klines_noheader_ms_BTCUSDT.csv", HEADERLESS, 15),
        ("eastmoney_1min_600519.csv", None, 240),
        ("excel_AAPL.xlsx", None, 104),
        ("investing_com_AMZN.csv", None, 299),
        ("investing_com_es_decimal_comma_STOXX50.csv", None, 299),
        ("kaggle_long_djia_2017.csv", None, 298),
        ("metatrader4_EURUSD1440.csv", "date,time,open,high,low,close,volume", 300),
        ("metatrader5_utf16_XAUUSD_D1.csv", HEADERLESS, 300),
        ("nasdaq_com_2020_AAPL.csv", None, 20),
        ("netease_gbk_600519.csv", None, 296),
        ("semicolon_decimal_point_DAX.csv", None, 286),
        ("tongdaxin_gbk_SH601003.txt", None, 297),
        ("yahoo_web_null_rows_600030.SS.csv", None, 286),
        ("yfinance_history_tz_AAPL.csv", None, 299),
        ("yfinance_multiheader_GSPC.csv", None, 297),
    ],
)
def test_vendors_files_give_coherent_bars(name, columns, rows, build):
    bars = table(build(REAL / "exports" / name, columns=columns, pipelines=[]))
    assert len(bars) == rows
    assert (bars.high >= bars[["open", "close"]].max(axis=1) - 0.011).all()
    assert (bars.low <= bars[["open", "close"]].min(axis=1) + 0.011).all()
    traded = bars[(bars.volume > 0) & bars.amount.notna()]
    assert (traded.amount / traded.volume / traded.close).between(0.8, 1.3).all()


@needs_real_data
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("german_broken_unquoted_decimal_comma_DAX.csv", "unquoted decimal commas"),
    ],
)
def test_vendors_files_that_cannot_be_used_say_why(name, cause, build):
    with pytest.raises(fs.FeaturestoreError, match=cause):
        build(REAL / "exports" / name)


@needs_real_data
def test_a_vendors_weekly_file_loads_with_its_turnover(build):
    snap = build(REAL / "exports" / "eastmoney_akshare_weekly_300750.csv", keep_columns="turnover=换手率")
    assert (snap.manifest.market["interval"], snap.manifest.market["calendar"]) == ("1w", "XSHG")
    assert table(snap).turnover.notna().all()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n2020-01-08", "\n\n2020-01-08"),
        lambda text: text.replace("\n2020-01-08", "\r2020-01-08").replace("\n2020-01-09", "\n\n2020-01-09"),
        lambda text: text + "Source: a vendor\n",
        lambda text: text.replace("00.0\n", "00K\n", 1),
        lambda text: text.replace("\n2020-01-08", "\n2020-01-04,null,null,null,null,null\n2020-01-08"),
    ],
)
def test_small_files_read_together_give_what_each_gives_alone(spoil, build, home, monkeypatch):
    (home / "bars").mkdir()
    for symbol, rows in market(["A", "BRK-B", "NA"], 20).groupby("symbol"):
        text = rows.drop(columns="symbol").to_csv(index=False)
        (home / "bars" / f"{symbol}.csv").write_bytes((spoil(text) if symbol != "NA" else text).encode())
    together = build("bars")
    monkeypatch.setattr("featurestore.market.sources.files.GROUP", 1)
    assert parts(together) == parts(build("bars", store=home / "alone"))


PIECES = [*(bytes([byte]) for byte in b',;"\n\r\0-:/.Z9'), b"1e999", b"+25:00", b"\xff\xfe", b""]


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "xlsx"])
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(PIECES)), min_size=1, max_size=3))
def test_a_mangled_file_is_read_or_refused(suffix, edits, home):
    path, bars = home / f"x.{suffix}", market(days=3)
    {"xlsx": bars.to_excel, "parquet": bars.to_parquet}.get(suffix, bars.to_csv)(path, index=False)
    data = bytearray(path.read_bytes())
    for place, length, piece in edits:
        data[(at := int(place * len(data))) : at + length] = piece
    path.write_bytes(data)
    try:
        (delivery,) = read_files([path], Hints())
    except fs.FeaturestoreError as error:
        assert path.name in str(error)
    else:
        assert not np.isnat(delivery.rows["stamp"]).any()
