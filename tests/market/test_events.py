"""Reading and merging a user's own rows, without a store."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import featurestore as fs
from featurestore.market.events import EventColumn, EventOptions, SortedEvents, StoredEvents, read_events, update_events
from featurestore.market.renames import Rename

NEW_YORK = "America/New_York"
ZONES = {"AAA": NEW_YORK, "BBB": NEW_YORK, "META": NEW_YORK, "7203.T": "Asia/Tokyo"}


class Table:
    """One table of events, to which files are added as a nightly job adds them."""

    stored = None

    def add(self, source, file="e.csv", zones=ZONES, renames=(), **options):
        if isinstance(source, str):
            Path(file).write_text(source)
            source = Path(file)
        options = EventOptions(**{"known_at": "at"} | options)
        raw = read_events(source, options, self.stored)
        update = update_events(raw, zones=zones, default_zone=NEW_YORK, scratch=Path(), renames=renames)
        self.stored, self.notes = StoredEvents(update.rows, options, update.settled), " ".join(update.notes)
        return self

    @property
    def rows(self):
        return self.stored.rows.table()

    def __getitem__(self, column):
        values = self.rows[column].to_pylist()
        return [f"{value:%Y-%m-%d %H:%M}" for value in values] if column == "known_at" else values


def test_a_time_without_a_zone_is_that_of_the_symbols_own_exchange():
    table = Table().add("symbol,at,x\nAAA,2023-02-01 16:30,1\n7203.T,2023-02-01 16:30,2\nAAA,2023-07-03,3\n")
    assert table["known_at"] == ["2023-02-01 07:30", "2023-02-01 21:30", "2023-07-04 04:00"]


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (["2023-01-03 00:00:00", "2023-01-03 08:00:00"], {}, "2023-01-03 05:00"),
        (["2023-01-03 00:00:00"], {"tz": "UTC"}, "2023-01-03 00:00"),
        (["2023-01-03T00:00:00Z"], {}, "2023-01-03 00:00"),
        (pd.to_datetime(["2023-01-03"], utc=True), {}, "2023-01-03 00:00"),
        (np.array([pd.Timestamp("2023-01-03", tz="UTC")], object), {}, "2023-01-03 00:00"),
        ([1672704000000000], {}, "2023-01-03 00:00"),
        (["2023-01-03"], {"tz": "UTC"}, "2023-01-04 00:00"),
        (["2023-01-03 00:00:00", "2023-01-04 00:00:00"], {}, "2023-01-04 05:00"),
        (pd.to_datetime(["2023-01-03"]), {}, "2023-01-04 05:00"),
    ],
)
def test_a_real_midnight_is_an_instant_and_a_date_is_known_at_its_end(times, options, expected):
    assert Table().add(pd.DataFrame({"symbol": "AAA", "at": times, "x": 1.0}), **options)["known_at"][0] == expected


def test_an_update_of_one_row_reads_as_the_first_file_did():
    table = Table().add("symbol;at;x;code\nAAA;25/01/2023 10:00;1,5;A1\n")
    table.add("symbol;at;x;code\nAAA;02/03/2023 00:00;1,250;17\n")
    assert (table["known_at"][1], table["x"], table["code"]) == ("2023-03-02 05:00", [1.5, 1.25], ["A1", "17"])
    assert table.notes == "e.csv has 1 row: 1 added."


def test_several_rows_at_one_time_stay_several():
    header = "symbol,at,insider,bought,sold\n"
    table = Table().add(header + "AAA,2023-02-01,Ann,1000,\nAAA,2023-02-01,Bob,,500\nAAA,2023-02-01,Bob,,500\n")
    assert "2 added, 1 left out as identical" in table.notes
    table.add(header + "AAA,2023-02-01,Cy,20,\n").add(header + "AAA,2023-02-01,Ann,1100,\n")
    assert sorted(zip(table["insider"], table["bought"], table["sold"], strict=True)) == [
        ("Ann", 1100, None),
        ("Bob", None, 500),
        ("Cy", 20, None),
    ]


def test_a_row_with_another_identifier_corrects_nothing():
    table = Table().add("symbol,at,Filer ID,x\nAAA,2023-02-01,7,1\n").add("symbol,at,Filer ID,x\nAAA,2023-02-01,8,2\n")
    assert table["x"] == [1, 2]


def test_a_later_file_corrects_one_of_several_rows_only_if_it_repeats_the_others():
    table = Table().add("symbol,at,x\nAAA,2023-02-01,1\nAAA,2023-02-01,2\n")
    assert table.add("symbol,at,x\nAAA,2023-02-01,1\nAAA,2023-02-01,3\n")["x"] == [1, 3]
    assert table.add("symbol,at,x\nAAA,2023-02-01,4\n")["x"] == [1, 3, 4]


def test_a_fresh_export_with_a_new_download_time_doubles_nothing():
    def export(days):
        rows = "".join(f"AAA,2023-02-0{day},{day},fetched on day {days}\n" for day in range(1, days + 1))
        return "symbol,at,x,remark\n" + rows

    assert Table().add(export(3)).add(export(4))["x"] == [1, 2, 3, 4]


def test_new_options_keep_other_files_rows_and_read_this_files_rows_again():
    table = Table().add("symbol,old header,x\nAAA,2023-01-05 10:00,1\n", known_at="old header")
    table.add("symbol,at,x\nAAA,2023-02-01 10:00,2\n")
    table.add(Path("e.csv"), tz="UTC")
    assert (table["known_at"], table["x"]) == (["2023-01-05 15:00", "2023-02-01 10:00"], [1, 2])


def test_a_stored_column_can_become_the_text_or_the_period():
    table = Table().add("symbol,at,x,quarter,title\nAAA,2023-01-05,1,2022Q4,first\n")
    table.add("symbol,at,x,quarter,title\nAAA,2023-04-05,2,2023Q1,second\n", text="title", period="quarter")
    assert (table["text"], table["period"]) == (["first", "second"], ["2022Q4", "2023Q1"])
    assert table.add(Path("e.csv"))["title"] == ["first", "second"]
    assert table.rows.column_names == ["symbol", "known_at", "x", "title", "quarter"]


def test_two_headers_never_become_one_column():
    table = Table().add("symbol,at,Margin,Margin %,P/E,P-E,void\nAAA,2023-01-05,1,2,3,4,\n")
    assert "Unused, because empty: void" in table.notes
    table.add("symbol,at,P-E,MARGIN,Margin ($)\nAAA,2023-01-06,5,6,7\n")
    assert [table[name] for name in ("margin", "margin_2", "margin_3", "p_e", "p_e_2")] == [
        [1, 6],
        [2, None],
        [None, 7],
        [3, None],
        [4, 5],
    ]


def test_codes_and_long_identifiers_keep_their_digits():
    table = Table().add(
        "symbol,at,x,cusip,id,rating\nAAA,2023-01-05,1,037833100,1234567890123456789,None\nBBB,2023-01-05,1,,,Buy\n"
    )
    assert [table[name][0] for name in ("cusip", "id", "rating")] == ["037833100", "1234567890123456789", "None"]


@pytest.mark.parametrize("file", ["e.csv", "other.csv"])
@pytest.mark.parametrize(
    "whole",
    ["symbol,at,x\nAAA,2023-01-05 10:30,1.25\nBBB,2023-01-06 11:45,310.5\n", "x,symbol,at\n1,AAA,2023-01-15 10:30\n"],
)
def test_a_file_cut_at_any_byte_changes_nothing(whole, file):
    table = Table().add(whole)
    stored = table.stored
    for size in range(len(whole)):
        table.stored = stored
        try:
            table.add(whole[:size], file)
        except fs.FeaturestoreError:
            continue
        assert table.rows == stored.rows.table(), whole[:size]


def test_a_renamed_company_is_one_company_and_a_reused_ticker_another():
    text = "symbol,at,x\nFB,2022-04-27 16:05,1\nMETA,2022-07-27 16:05,2\nFB,2025-08-01 09:00,3\n"
    table = Table().add(text, zones={"FB": NEW_YORK})
    for _ in range(2):
        table.add(text, renames=[Rename(np.datetime64("2022-06-09"), "FB", "META")])
        assert (table["symbol"], table["x"]) == (["FB", "META", "META"], [3, 1, 2])


def test_a_table_of_format_1_has_its_midnights_mended_and_not_doubled():
    times = pa.array(np.array(["2023-01-03T08", "2023-01-04T00"], "M8[us]"), pa.timestamp("us", "UTC"))
    table = Table()
    table.stored = StoredEvents(
        SortedEvents.of(pa.table({"symbol": ["AAA"] * 2, "known_at": times, "x": [2.0, 1.0]})),
        EventOptions("at", "UTC"),
    )
    table.add("symbol,at,x\nAAA,2023-01-03 00:00,1\nAAA,2023-01-03 08:00,2\n", tz="UTC")
    assert (table["known_at"], table["x"]) == (["2023-01-03 00:00", "2023-01-03 08:00"], [1, 2])


def test_a_value_does_not_cross_into_a_later_listing():
    table = Table().add(
        "symbol,at,x,q\nAAA,2019-11-01,1,2019Q3\nAAA,2020-02-01,2,2019Q4\nAAA,2022-06-02,3,2019Q1\n", period="q"
    )
    times = np.array(["2019-12-31", "2022-06-02", "2022-06-06"], "M8[us]")
    bars = {"symbol": np.zeros(3, int), "listing": np.array([0, 1, 1]), "time": times}
    np.testing.assert_equal(EventColumn("e", "x", period_months=3).latest([table.rows], ["AAA"], bars), [1, np.nan, 3])


ROW = st.tuples(st.sampled_from(["AAA", "BBB"]), st.integers(1, 3), st.integers(0, 2))


@settings(max_examples=15)
@given(st.lists(ROW, min_size=1, max_size=12), st.lists(st.tuples(st.integers(0, 11), st.integers(1, 12)), max_size=2))
def test_overlapping_pieces_of_a_file_give_the_rows_of_the_whole(rows, pieces):
    whole = pd.DataFrame(
        [(symbol, f"2023-02-0{day}", f"filing {number}", float(x)) for number, (symbol, day, x) in enumerate(rows)],
        columns=["symbol", "at", "filing", "x"],
    )
    table = Table()
    for start, length in pieces:
        table.add(whole.iloc[start % len(whole) :][:length])
    assert table.add(whole).rows == Table().add(whole).rows
    assert sorted(table["filing"]) == sorted(whole.filing)
