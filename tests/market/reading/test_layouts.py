"""A layout: which header is which column, its units, and how it is settled once and reused."""

from dataclasses import replace

import pytest

import featurestore as fs
from featurestore.market.reading import headers
from support.bar_files import HEADER, closes, layout_of, pieces, rows_of, write

GERMAN = "Datum;Erster;Hoch;Tief;Schluss;Volumen\n"


@pytest.mark.parametrize(
    ("header", "column", "unit"),
    [
        ("成交额(百万)", "amount", 1e6),
        ("成交额（万元）", "amount", 1e4),
        ("成交金额(亿元)", "amount", 1e8),
        ("成交额(千万元)", "amount", 1e7),
        ("成交额万元", "amount", 1e4),
        ("成交量(手)", "volume", 100),
        ("成交量(万手)", "volume", 1e6),
        ("成交量(股)", "volume", 1),
        ("出来高(千株)", "volume", 1e3),
        ("Volume ('000)", "volume", 1e3),
        ("Volume (000s)", "volume", 1e3),
        ("Volume (x1,000)", "volume", 1e3),
        ("Volume in thousands", "volume", 1e3),
        ("Volume [millions of shares]", "volume", 1e6),
        ("Volume (M)", "volume", 1e6),
        ("volume_lots", "volume", 100),
        ("Amount (USD mn)", "amount", 1e6),
        ("Value traded ($bn)", "amount", 1e9),
        ("Volume", "volume", None),
        ("ttl_trd_qnty", "volume", None),
    ],
)
def test_a_unit_in_a_header_is_reported(header, column, unit, home):
    layout = layout_of(write(home / "KO.csv", f'date,open,high,low,close,"{header}"\n2024-03-04,1,2,1,2,5\n'))
    assert (layout.columns[column], getattr(layout, f"{column}_unit")) == (header, unit)


@pytest.mark.parametrize(
    ("names", "volume", "amount"),
    [
        ("Volume ADA,Volume USDT", "Volume ADA", "Volume USDT"),
        ("Volume BTC,Volume ETH", "Volume ETH", "Volume BTC"),
        ("Volume_(BTC),Volume_(Currency)", "Volume_(BTC)", "Volume_(Currency)"),
        ("Volume (USD),Volume", "Volume", "Volume (USD)"),
        ("Volume BTC,trades", "Volume BTC", None),
        ("volumeto,volumefrom", "volumefrom", "volumeto"),
        ("Volume MA,volume_ratio", None, None),
    ],
)
def test_a_volume_in_the_quote_currency_is_the_amount(names, volume, amount, home):
    columns = layout_of(write(home / "X.csv", f"date,open,high,low,close,{names}\n2024-03-04,1,2,1,2,5,10\n")).columns
    assert (columns.get("volume"), columns.get("amount")) == (volume, amount)


def test_no_spelling_names_two_columns():
    spellings = [alias for listed in headers.aliases("bars").values() for alias in set(listed)]
    assert len(spellings) == len(set(spellings))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "gvkey,datadate,tic,ajexdi,cshtrd,prccd,prchd,prcld,prcod\n1,20240304,KO,1.25,700,50,51,49,50\n",
            {"close": 50, "adj_factor": 0.8, "volume": 700},
        ),
        (
            "PERMNO,date,TICKER,BIDLO,ASKHI,PRC,VOL,OPENPRC,CFACPR\n1,20240304,KO,49,51,-50,0,50,2\n",
            {"close": 50, "low": 49, "adj_factor": 0.5},
        ),
        (
            "SYMBOL, SERIES, DATE1, OPEN_PRICE, HIGH_PRICE, LOW_PRICE, LAST_PRICE, CLOSE_PRICE, TTL_TRD_QNTY, "
            "TURNOVER_LACS\nKO, EQ, 04-Mar-2024, 50, 51, 49, 51, 50, 700, 0.35\n",
            {"close": 50, "volume": 700, "amount": 0.35},
        ),
        (
            '"Index","KO.Open","KO.High","KO.Low","KO.Close","KO.Volume","KO.Adjusted"\n"2024-03-04",50,51,49,50,7,45\n',
            {"close": 50, "volume": 7, "adj_close": 45},
        ),
        ("ticker,date,open,high,low,Close (adj),Close\nKO,2024-03-04,50,51,49,45,50\n", {"close": 50, "adj_close": 45}),
        ("ticker,date,open,high,low,Close (%),Last\nKO,2024-03-04,50,51,49,1.5,50\n", {"close": 50}),
    ],
)
def test_vendors_headers_give_the_right_values(text, expected, home):
    row = rows_of(write(home / "x.csv", text)).iloc[0]
    assert (row.symbol, str(row.stamp.date()), {name: row[name] for name in expected}) == ("KO", "2024-03-04", expected)


def test_bloombergs_marker_is_a_blank(home):
    rows = rows_of(write(home / "KO.csv", f"{HEADER}\n2024-03-04,1,2,1,2,#N/A Field Not Applicable\n"))
    assert rows.volume.isna().tolist() == [True]


def test_tushares_minute_bars_are_not_in_lots(home):
    text = "ts_code,trade_time,open,high,low,close,vol,trade_date\n600001.SH,2024-03-04 14:56:00,1,2,1,2,5,20240304\n"
    assert layout_of(write(home / "m.csv", text)).usual_units is None
    assert layout_of(write(home / "d.csv", text.replace("trade_time", "x"))).usual_units == (100, 1000)


def test_a_closing_row_of_totals_is_a_remark(home):
    (bars,) = pieces(write(home / "x.csv", f"symbol,{HEADER}\nKO,2024-03-04,1,2,1,2,5\nTotal,,1,2,1,2,5\n"))
    assert (len(bars), bars.remarks) == (1, 1)


def test_every_header_is_used_or_named_as_unused(home):
    text = "Date,Time,Open,High,Low,Close,Last,Note,\n2024-03-04,closed,1,2,1,2,2.5,x,\n"
    layout = layout_of(write(home / "KO.csv", text))
    assert list(layout.columns.values()) == ["Date", "Open", "High", "Low", "Close"]
    assert layout.unused == ("Time", "Last", "Note")


def test_every_line_below_the_header_is_a_row_or_a_remark(home):
    text = f"Title\n{HEADER}\n2024-03-04,1,2,1,2,5\nHalted at noon\n,,,,,\n"
    text += f"{HEADER}\n2024-03-05,,,,,\nTotal,,,,,5\nSource: us\n"
    (bars,) = pieces(write(home / "KO.csv", text))
    assert (len(bars), bars.remarks) == (2, 4)


@pytest.mark.parametrize("rivals", [("Close (USD)", "Close (EUR)"), ("Close", "close")])
def test_two_headers_with_an_equal_claim_are_refused_until_one_is_chosen(rivals, home):
    source = write(home / "KO.csv", f"date,open,high,low,{','.join(rivals)}\n2024-03-04,1,3,1,2,3\n")
    with pytest.raises(fs.FeaturestoreError, match="could be the close column; choose one with --columns"):
        pieces(source)
    layout = layout_of(source, columns=f"close={rivals[1]}")
    assert layout.unused == rivals[:1]
    assert closes(source, layout) == [("KO", "2024-03-04", 3)]


@pytest.mark.parametrize("header", ["", "Wann,A,B,X,Y\n"])
def test_columns_that_the_user_named_once_are_reused(header, home):
    layout = layout_of(write(home / "KO.csv", f"{header}2024-03-04,1,2,3,1\n"), columns="date,open,close,high,low")
    assert closes(write(home / "KO.csv", f"{header}2024-03-05,1,2.5,3,1\n"), layout) == [("KO", "2024-03-05", 2.5)]


def test_a_column_can_be_left_out(home):
    source = write(home / "KO.csv", f"{HEADER},adj_factor\n2024-03-04,1,2,1,2,5,3\n")
    layout = layout_of(source, columns="adj_factor=")
    assert layout.unused == ("adj_factor",)
    assert "adj_factor" not in rows_of(source, layout)


@pytest.fixture
def german(home):
    return layout_of(write(home / "DAX.csv", GERMAN + "29/02/2024;1.000,5;1.000,5;1.000,5;1.000,5;7\n"))


def test_an_update_of_one_row_reads_as_the_first_load_did(german, home):
    assert (german.date_order, german.decimal, german.ends_with_newline) == ("day-first", ",", True)
    update = write(home / "DAX.csv", GERMAN + "01/03/2024;1.001;1.001;1.001;1.001;7\n")
    assert closes(update, german) == [("DAX", "2024-03-01", 1001)]
    assert layout_of(update, german) == german


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("03/13/2024;1,5;1,5;1,5;1,5;7\n", "'03/13/2024' is month-first, but this source's dates have been day-first"),
        ("13/03/2024;1.5;1.5;1.5;1.5;7\n", "1.5 has the decimal mark '.', but this source has used ','"),
        ("13/03/2024;1,5;1,5;1,5;1,5;7", "may have been cut"),
    ],
)
def test_a_file_that_contradicts_its_own_sources_layout_is_refused(row, message, german, home):
    update = write(home / "DAX.csv", GERMAN + row)
    with pytest.raises(fs.FeaturestoreError, match=message):
        pieces(update, german)
    assert closes(update, replace(german, borrowed=True)) == [("DAX", "2024-03-13", 1.5)]


def test_options_override_what_was_settled(german, home):
    update = write(home / "DAX.csv", GERMAN + "03/04/2024;1.5;1.5;1.5;1.5;7\n")
    layout = layout_of(update, german, date_format="%m/%d/%Y", decimal=".")
    assert (layout.date_order, layout.decimal) == ("month-first", ".")
    assert closes(update, layout) == [("DAX", "2024-03-04", 1.5)]


def test_small_files_read_together_settle_and_obey_the_decimal_mark(home):
    for symbol in "AB":
        write(home / f"bars/{symbol}.csv", f"{HEADER}\n2024-03-04,1.25,1.25,1.25,1.25,5\n")
    layout = layout_of("bars")
    assert layout == layout_of("bars/A.csv")
    with pytest.raises(fs.FeaturestoreError, match=r"A\.csv: 1\.25 has the decimal mark"):
        pieces("bars", replace(layout, decimal=","))
