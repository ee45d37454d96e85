"""Folders: which files are read, which are skipped by name, and what a path says about a file's rows."""

from pathlib import PurePath

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.market.raw import SkippedFile
from featurestore.market.reading.file_names import symbol_in_name
from featurestore.market.sources.paths import source_files
from support import REAL, needs_real_data
from support.bar_files import HEADER, closes, layout_of, pieces, rows_of, write


def one_bar(date="2024-03-04", close=2):
    return f"{HEADER}\n{date},1,9,1,{close},100\n"


@pytest.mark.parametrize(
    ("path", "symbol"),
    [
        ("x/BTCUSDT-1d-2024-03.zip/BTCUSDT-1d-2024-03.csv", "BTCUSDT"),
        ("x/BTCUSDT-1m-2024-03-04.csv", "BTCUSDT"),
        ("x/KO_202403.csv.gz", "KO"),
        ("x/BRK.B_2024.csv", "BRK.B"),
        ("x/KO_03-2024.csv", "KO"),
        ("x/KO_2024M03.csv", "KO"),
        ("x/EURUSD=X/2024.csv", "EURUSD=X"),
        ("x/bars/2024-03.csv", "bars"),
        ("x/KO_2024Q1.csv", "KO"),
        ("x/KO_Mar2024.csv", "KO"),
        ("x/KO_2024_03_daily.csv", "KO"),
        ("x/2024-03_KO.csv", "KO"),
        ("x/KO_2024-01-01_2024-06-30.csv", "KO"),
        ("x/KO/2024-03.csv", "KO"),
        ("x/KO/1d/2024/03/04.csv", "KO"),
        ("x/KO/year=2024/part-0.parquet", "KO"),
        ("x/KO/data.csv", "KO"),
        ("x/KO (1).csv", "KO"),
        ("x/2024/KO.csv", "KO"),
        ("x/bars.csv", "bars"),
        ("x/ES_202406.csv", "ES_202406"),
        ("x/2024.HK.csv", "2024.HK"),
        ("x/200012.csv", "200012"),
        ("x/EURUSD=X.csv", "EURUSD=X"),
        ("x/5.csv", "5"),
        ("x/DAY.csv", "DAY"),
    ],
)
def test_a_file_is_named_for_its_symbol_without_the_period_of_its_rows(path, symbol):
    day = np.datetime64("2024-03-04")
    assert symbol_in_name(PurePath(path), day, day) == symbol


def test_a_futures_contract_keeps_the_month_in_its_name():
    assert (
        symbol_in_name(PurePath("ES_202403.csv"), np.datetime64("2023-06-01"), np.datetime64("2024-03-15"))
        == "ES_202403"
    )


def test_monthly_files_of_an_exchange_are_one_symbol_with_no_option(home):
    write(home / "k/QUSDT-1d-2024-12.csv", "1735603200000,2,3,1,2.5,50,1735689599999,125,3,20,40,0\n")
    write(home / "k/QUSDT-1d-2025-01.csv", "1735689600000000,2,3,1,2.6,50,1735775999999999,130,3,20,40,0\n")
    assert closes("k") == [("QUSDT", "2024-12-31", 2.5), ("QUSDT", "2025-01-01", 2.6)]


@pytest.mark.parametrize("keys", [["symbol"], ["date"], ["symbol", "date"], ["year", "symbol"]])
def test_hive_partitions_give_back_the_columns_that_they_took(keys, home):
    bars = pd.DataFrame({"symbol": ["^GSPC", "A/B", "0700"], "date": "2024-03-04", "year": 2024, "close": [1, 2, 3]})
    bars.assign(open=1, high=3, low=1).to_parquet(home / "bars", partition_cols=keys)
    write(home / "bars/_SUCCESS", "")
    assert closes("bars") == [("0700", "2024-03-04", 3), ("A/B", "2024-03-04", 2), ("^GSPC", "2024-03-04", 1)]


def test_the_users_symbol_serves_files_that_are_named_only_for_months(home):
    write(home / "bars/2024-02.csv", one_bar("2024-02-05"))
    write(home / "bars/2024-03.csv", one_bar())
    assert closes("bars", symbol="KO") == [("KO", "2024-02-05", 2), ("KO", "2024-03-04", 2)]


@pytest.mark.parametrize(("time", "stamp"), [("09:30", "2024-03-08 09:30:00"), ("2024-03-04", "2024-03-04")])
def test_the_day_in_a_name_serves_only_a_time_that_has_no_date(time, stamp, home):
    assert closes(write(home / "KO_2024-03-08.csv", one_bar(time).replace("date", "time"))) == [("KO", stamp, 2)]


def test_a_daily_file_with_no_date_column_is_dated_by_its_name(home):
    write(home / "d/eod_20240304.csv", "symbol,open,high,low,close\nKO,1,3,1,2\n")
    assert closes("d") == [("KO", "2024-03-04", 2)]


@pytest.mark.parametrize("columns", [None, "close=close"])
def test_empty_and_unrelated_files_are_skipped_by_name(columns, home):
    unrelated = {
        "README.txt": "Each file has the date, open, high, low and close of one stock.\n\nSee our site, at 5.\n",
        "notes.txt": "Columns:\ndate,open,high,low,close\n2 of them, at most, are blank.\n3 are not.\n",
        "dividends.csv": "symbol,date,dividend\nKO,2024-03-04,0.5\n",
        "meta.json": '{"rows": 5, "made": "today"}',
        "sectors.csv": "symbol,sector\nKO,Staples\n",
    }
    empty = {"BA.csv": "", "GE.csv": HEADER + "\n", "IBM.parquet": "", "T.zip": ""}
    for name, text in (
        unrelated | empty | {"KO.csv": one_bar(), "chart.png": "x", ".hidden/PG.csv": one_bar()}
    ).items():
        write(home / "bars" / name, text)
    assert {
        piece.name: piece.reason for piece in pieces("bars", columns=columns) if isinstance(piece, SkippedFile)
    } == {
        **dict.fromkeys(unrelated, "is not a table of bars"),
        **dict.fromkeys(empty, "is empty"),
        "chart.png": "is not in a format that can be read",
    }
    assert closes("bars") == [("KO", "2024-03-04", 2)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("BA.csv", "date,open,high,low\n2024-03-04,1,2,1\n", "BA.csv has no close column"),
        ("BA.csv", "2024-03-04,1,2,1,2,100\n", "BA.csv has no header"),
        ("BA.csv", one_bar(close="oops"), "BA.csv: the close 'oops'"),
        ("BA.parquet", "PAR1 and no more", "Cannot read BA.parquet"),
        ("ko.csv", one_bar(close=3), "'KO' and 'ko' have different rows"),
    ],
)
def test_a_faulty_file_of_bars_is_not_skipped(name, content, message, home):
    write(home / "bars/KO.csv", one_bar())
    write(home / "bars" / name, content)
    with pytest.raises(fs.FeaturestoreError, match=message):
        pieces("bars")


def test_a_folder_with_no_bars_is_refused(home):
    write(home / "bars/a.csv", "")
    write(home / "bars/b.csv", "date,event\n2024-03-04,x\n")
    with pytest.raises(fs.FeaturestoreError, match=r"b.csv has no .* Nor are there bars in a.csv"):
        pieces("bars")


def test_a_later_file_settles_the_date_order_of_an_earlier_one(home):
    write(home / "bars/A.csv", one_bar("01/02/2024"))
    write(home / "bars/B.csv", one_bar("13/02/2024"))
    assert closes("bars") == [("A", "2024-02-01", 2), ("B", "2024-02-13", 2)]


@pytest.mark.parametrize("source", ["data", "data/**/*.csv"])
def test_stores_and_excluded_folders_are_never_listed(source, home):
    for name in ("KO.csv", "old/BA.csv", "store/featurestore.json", "store/parts/x.csv", "cache/deep/y.csv"):
        write(home / "data" / name, "x")
    assert [path.name for path in source_files(str(home / source), [home / "data/cache"])] == ["KO.csv", "BA.csv"]


def qlib_folder(root, volume):
    write(root / "calendars/day.txt", "2024-03-01\n2024-03-04\n2024-03-05\n")
    write(root / "instruments/all.txt", "SH600001\t2024-03-04\t2024-03-05\n")
    factor = np.array([0.37, 0.74])
    fields = dict.fromkeys(("open", "high", "low", "close"), factor * [17.71, 8.86])
    for field, values in (fields | {"factor": factor, "volume": volume(factor), "change": [0, 0]}).items():
        write(root / f"features/sh600001/{field}.day.bin", np.array([1, *values], "<f4").tobytes())
    return root


@pytest.mark.parametrize("volume", [lambda factor: [1201, 3100] / factor, lambda factor: [1201, 3100]])
def test_a_qlib_folder_gives_prices_and_volumes_as_traded(volume, home):
    folder = qlib_folder(home / "qlib", volume)
    assert closes(folder) == [("600001.SH", "2024-03-04", 17.71), ("600001.SH", "2024-03-05", 8.86)]
    rows = rows_of(folder)
    assert rows.volume.tolist() == [1201, 3100]
    assert rows.adj_factor[1] / rows.adj_factor[0] == 2
    assert layout_of(folder).unused == ("change",)


@pytest.mark.parametrize(
    "name", ["features/sh600001/close.day.bin", "features/sh600001/factor.day.bin", "calendars/day.txt"]
)
def test_a_qlib_folder_with_a_cut_file_is_refused(name, home):
    folder = qlib_folder(home / "qlib", lambda factor: [1201, 3100])
    data = (folder / name).read_bytes()
    for length in range(len(data.rstrip(b"\n"))):
        write(folder / name, data[:length])
        with pytest.raises(fs.FeaturestoreError):
            pieces(folder)


@needs_real_data
def test_a_real_qlib_folder_agrees_with_the_traded_prices():
    traded = pd.read_parquet(REAL / "market/cn/csi300_raw_2010_2020.parquet", filters=[("symbol", "==", "600036.SH")])
    rows = rows_of(REAL / "market/cn/qlib_folder").query("symbol == '600036.SH'")[: len(traded)]
    np.testing.assert_allclose(rows[["close", "volume"]], traded[["close", "volume"]], rtol=1e-5)
