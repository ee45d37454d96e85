"""Every format gives the same bars, and a file cut at any byte is refused or gives only whole, right rows."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.market.reading.tables import read_sheet
from featurestore.market.sources.files import Hints, read_frame
from support.bar_files import as_frame, closes, layout_of, rows_of, write

LONG = pd.DataFrame(
    {
        "symbol": ["C", "C", "C", "KO", "KO"],
        "date": pd.to_datetime(["2024-03-13", "2024-03-14", "2024-03-15", "2024-03-14", "2024-03-15"]),
        "open": [10.25, 11.25, 12.25, 60.25, 61.25],
        "high": [10.75, 11.75, 12.75, 60.75, 61.75],
        "low": [9.75, 10.75, 11.75, 59.75, 60.75],
        "close": [10.5, 11.5, 12.5, 60.5, 61.5],
        "volume": [1234.0, 2345.0, 3456.0, 4567.0, 5678.0],
    }
)
WIDE = LONG.pivot(index="date", columns="symbol").rename(columns=str.title, level=0)
WIDE = WIDE.rename_axis(index="Date", columns=["Price", "Ticker"])

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    **dict.fromkeys(("csv.gz", "csv.bz2", "csv.xz", "zip"), lambda frame, path: frame.to_csv(path)),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "xlsx": lambda frame, path: frame.to_excel(path),
    "json": lambda frame, path: frame.to_json(path, date_format="iso"),
    "index.json": lambda frame, path: frame.to_json(path, orient="index", date_format="iso"),
    "split.json": lambda frame, path: frame.to_json(path, orient="split", date_format="iso"),
    "records.json": lambda frame, path: frame.reset_index().to_json(path, orient="records", date_format="iso"),
    "jsonl": lambda frame, path: frame.reset_index().to_json(path, orient="records", lines=True, date_format="iso"),
    "flat.csv": lambda frame, path: frame.reset_index().to_csv(path, index=False),
    "numbered.csv": lambda frame, path: frame.reset_index().to_csv(path),
    "flat.parquet": lambda frame, path: frame.reset_index().to_parquet(path),
    "orc": lambda frame, path: frame.reset_index().to_orc(path),
    "dta": lambda frame, path: frame.reset_index().to_stata(path),
    "html": lambda frame, path: frame.to_html(path),
}
LAYOUTS = {
    "long": LONG,
    "wide": WIDE,
    "by ticker": WIDE.swaplevel(axis=1).sort_index(axis=1),
    "unnamed levels": WIDE.rename_axis(columns=[None, None]),
}


def assert_is_long(rows):
    rows = rows.rename(columns={"stamp": "date"})[list(LONG)]
    pd.testing.assert_frame_equal(rows, LONG, check_dtype=False, check_exact=True)


@pytest.mark.filterwarnings("ignore")  # pandas warns as it turns two levels of headers into text.
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("suffix", WRITERS)
def test_each_layout_reads_alike_in_each_format_that_pandas_saves(layout, suffix, home):
    WRITERS[suffix](LAYOUTS[layout], path := home / f"prices.{suffix}")
    assert_is_long(rows_of(path))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_alike_from_a_dataframe(layout):
    bars = read_frame(LAYOUTS[layout], Hints(), np.datetime64("2025-01-01"))
    assert_is_long(as_frame(bars).sort_values(["symbol", "stamp"], ignore_index=True))


@pytest.mark.parametrize("pattern", ["{0}_{1}", "{1}_{0}", "{1}.{0}", "{0} {1}"])
def test_headers_that_join_a_field_and_a_ticker_are_a_wide_table(pattern, home):
    WIDE.set_axis([pattern.format(*pair) for pair in WIDE], axis=1).to_csv(home / "x.csv")
    assert_is_long(rows_of(home / "x.csv"))


def test_an_index_that_a_workbook_merges_fills_its_rows(home):
    LONG.set_index(["symbol", "date"]).to_excel(home / "x.xlsx")
    assert_is_long(rows_of(home / "x.xlsx"))


@pytest.mark.parametrize("index", ['"Index" ', ""])
def test_quantmods_bars_load_as_r_writes_them_by_default(index, home):
    text = f'{index}"KO.Open" "KO.High" "KO.Low" "KO.Close"\n2024-03-04 1 3 1 2.5\n'
    assert closes(write(home / "x.txt", text)) == [("KO", "2024-03-04", 2.5)]


def test_bids_and_asks_are_not_tickers(home):
    fields = [f"{side}_{field}" for side in ("bid", "ask") for field in ("open", "high", "low", "close")]
    with pytest.raises(fs.FeaturestoreError, match="--columns"):
        rows_of(write(home / "EURUSD.csv", f"date,{','.join(fields)}\n2024-03-04,1,1,1,1,2,2,2,2\n"))


def test_a_row_of_units_is_not_a_row_of_tickers(home):
    source = write(home / "KO.csv", "date,open,high,low,close\n,USD,USD,USD,USD\n2024-03-04,1,2,1,2\n")
    assert closes(source) == [("KO", "2024-03-04", 2)]


def test_the_layout_has_one_key_in_every_format(home):
    for suffix in ("csv", "parquet", "jsonl", "xlsx"):
        WRITERS[suffix](LONG.set_index("date"), home / f"x.{suffix}")
    assert len({layout_of(path).key for path in home.glob("x.*")}) == 1


BAR = {"o": 1, "h": 3, "l": 1, "c": 2.5, "v": 9}
NUMBERED = {"1. open": "1", "2. high": "3", "3. low": "1", "4. close": "2.5"}


@pytest.mark.parametrize(
    "reply",
    [
        {"ticker": "KO", "status": "OK", "results": [BAR | {"t": 1709510400000, "vw": 2}]},
        {"results": [BAR | {"T": "KO", "t": 1709510400000, "vw": 2}]},
        {"bars": {"KO": [BAR | {"t": "2024-03-04T00:00:00Z"}]}, "next_page_token": None},
        {"Meta Data": {"2. Symbol": "KO"}, "Time Series (Daily)": {"2024-03-04": NUMBERED}},
        {"code": 0, "data": {"fields": ["ticker", "date", *BAR], "items": [["KO", "20240304", *BAR.values()]]}},
        {"s": "ok", "symbol": "KO", "t": [1709510400], **{key: [value] for key, value in BAR.items()}},
        {"symbol": "KO", "date": "2024-03-04", **BAR},
    ],
)
def test_a_saved_reply_of_an_api_gives_its_bars(reply, home):
    assert closes(write(home / "reply.json", json.dumps(reply))) == [("KO", "2024-03-04", 2.5)]


def test_an_archive_is_read_like_a_folder(home):
    with zipfile.ZipFile(home / "all.zip", "w") as archive:
        for symbol, rows in LONG.groupby("symbol"):
            archive.writestr(f"daily/{symbol}.csv", rows.drop(columns="symbol").to_csv(index=False))
        archive.writestr("__MACOSX/daily/._KO.csv", b"\0\5")
        archive.writestr("LICENSE", "Free to use.")
    assert_is_long(rows_of(home / "all.zip"))
    with pytest.raises(fs.FeaturestoreError, match=r"several tables \(daily/C.csv, daily/KO.csv\)"):
        read_sheet(home / "all.zip", "members")


def test_a_pickle_is_never_loaded(home):
    LONG.to_pickle(home / "x.pkl")
    with pytest.raises(fs.FeaturestoreError, match=r"Cannot read \.pkl files"):
        rows_of(home / "x.pkl")


def saved(suffix, frame, home):
    WRITERS[suffix](frame, path := home / f"whole.{suffix}")
    return path.read_bytes()


ACCENTED = LONG[2:].assign(symbol=["É", "Éé中", "Éé中"])
SYMBOL_LAST = ACCENTED[[*LONG.columns[1:], "symbol"]]
DATE_LAST = LONG[2:][[*LONG.columns.drop("date"), "date"]]
TEXTS = {
    "plain": LONG[2:].to_csv(index=False).encode(),
    "symbol last": SYMBOL_LAST.to_csv(index=False, lineterminator="\r\n").encode(),
    "date last": DATE_LAST.to_csv(index=False, date_format="%Y%m%d").encode(),
    "quoted commas": LONG[2:].to_csv(index=False, decimal=",", quoting=1).encode(),
    "utf-16": SYMBOL_LAST[1:].to_csv(index=False).encode("utf-16"),
    "wide": WIDE[1:].to_csv().encode(),
}


@pytest.mark.parametrize(
    "form", [*TEXTS, "csv.gz", "csv.xz", "zip", "parquet", "feather", "json", "jsonl", "xlsx", "dta", "html"]
)
def test_a_cut_file_is_refused_or_gives_only_right_rows(form, home):
    data = TEXTS.get(form) or saved(form, LAYOUTS["long"][2:], home)
    path = write(home / f"x.{'csv' if form in TEXTS else form}", data)
    columns = ["symbol", "stamp", "open", "high", "low", "close", "volume"]
    truth = set(rows_of(path)[columns].itertuples(index=False))
    layout = layout_of(path)
    for length in range(len(data) - 1, -1, -(1 + len(data) // 70)):
        write(path, data[:length])
        try:
            rows = rows_of(path)
        except fs.FeaturestoreError as error:
            assert path.name in str(error)
            continue
        if "unterminated" in rows:
            rows = rows[~rows.unterminated]
            with pytest.raises(fs.FeaturestoreError, match="may have been cut"):
                rows_of(path, layout)
        assert set(rows[columns].itertuples(index=False)) <= truth, data[:length]


def test_text_cut_inside_quotes_is_marked_even_after_a_line_break(home):
    text = 'symbol,at,text\nKO,2024-03-04,"one line\nand another"\n'
    assert not read_sheet(write(home / "x.csv", text), "data", "known_at=at").may_be_cut
    assert read_sheet(write(home / "x.csv", text[: text.index("and")]), "data", "known_at=at").may_be_cut


@pytest.mark.parametrize("padding", ["", ",,"])
def test_an_unnamed_first_column_is_the_date_between_notes(padding, home):
    text = f"Made at a later date.{padding}\n\n,Mkt-RF,RF\n20240304,  0.11, 0.02\n\nCopyright of the authors{padding}\n"
    sheet = read_sheet(write(home / "ff.CSV", text), "data", "known_at=date")
    assert sheet.columns["known_at"].to_pylist() == ["20240304"]
    assert {header: values.to_pylist() for header, values in sheet.others.items()} == {
        "Mkt-RF": ["0.11"],
        "RF": ["0.02"],
    }
    assert sheet.notes == 1


def test_a_last_member_with_an_exchange_in_its_name_is_not_a_footer(home):
    sheet = read_sheet(write(home / "m.csv", "symbol,start,end\nNYSE:BA,2020-01-02,\nNYSE:KO,,\n"), "members")
    assert sheet.columns["symbol"].to_pylist() == ["NYSE:BA", "NYSE:KO"]


def test_headers_that_are_spelled_alike_stay_apart():
    frame = pd.read_csv(io.StringIO("a,b,c,d,e\n1,2,3,4,5")).set_axis(["AT", "at", "eps", "eps", "EPS"], axis=1)
    sheet = read_sheet(frame, "data", "known_at=at")
    assert sheet.columns["known_at"].to_pylist() == [2]
    assert {header: values[0].as_py() for header, values in sheet.others.items()} == {
        "AT": 1,
        "eps": 3,
        "eps #2": 4,
        "EPS": 5,
    }
