"""Dates and times as people write them."""

import pandas as pd
import pyarrow as pa
import pytest

import featurestore as fs
from featurestore.market.reading.bars import join_time
from featurestore.market.reading.dates import parse_stamps


def parsed(*values, **options):
    return parse_stamps("x.csv", pa.array(values), **options)


@pytest.mark.parametrize(
    "text",
    [
        "Mon Mar 04 14:30:00 +0000 2024",
        "Mon Mar  4 09:30:00 EST 2024",
        "Mon, 04 Mar 2024 14:30:00 GMT",
        "Mon Mar 04 2024 09:30:00 GMT-0500 (Eastern Standard Time)",
        "20240304 09:30:00 US/Eastern",
        "2024-03-04 22:30 Asia/Shanghai",
        "20240304 09:30:00 America/New_York",
        "2024-03-04 09:30 AM America/New_York",
        "2024-03-04T15:30+01:00[Europe/Paris]",
        "2024-03-04 14:30:00+00",
        "2024-03-04 20:00:00+05:30",
        "2024-03-04T14:30:00.000000000Z",
        "2024-03-04 14:30:00 +0000 UTC",
        "20240304T143000Z",
        "March 4, 2024 9:30 AM ET",
        "04.03.2024 17:30:00.000 GMT+0300",
        "2024-03-04 22:30 UTC+8",
        "1709562600",
        "1709562600000000000",
    ],
)
def test_a_time_with_a_zone_is_an_instant(text):
    stamps = parsed(text)
    assert (str(stamps.values[0].astype("M8[s]")), stamps.zoned, stamps.is_date[0]) == (
        "2024-03-04T14:30:00",
        True,
        False,
    )


@pytest.mark.parametrize("text", ["2024-03-04 14:30", "20240304143000000", "20240304  14:30:00", "Mar 4, 2024 2:30 PM"])
def test_a_time_with_no_zone_stays_on_its_clock(text):
    stamps = parsed(text)
    assert (str(stamps.values[0].astype("M8[s]")), stamps.zoned) == ("2024-03-04T14:30:00", False)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-04",
        "20240304",
        "04-MAR-2024",
        "04Mar2024",
        "4-Mar-24",
        "4.3.24",
        "2024/3/4",
        "March 4th, 2024",
        "Monday, March 4, 2024",
        "2024年3月4日",
        "45355",
    ],
)
def test_a_plain_date_is_marked_as_one(text):
    stamps = parsed(text)
    assert (str(stamps.values[0].astype("M8[s]")), stamps.is_date[0]) == ("2024-03-04T00:00:00", True)


def test_a_written_midnight_is_not_a_plain_date():
    assert parsed("2024-03-04 00:00:00", "2024-03-05", None).is_date.tolist() == [False, True, False]
    assert parsed("13/03/2024 00:00", "14/03/2024").is_date.tolist() == [False, True]
    assert parsed(pd.Timestamp("2024-03-04"), pd.Timestamp("2024-03-04 08:00")).is_date.tolist() == [False, False]
    assert parsed(pd.Timestamp("2024-03-04", tz="UTC")).is_date.tolist() == [False]


def test_a_zone_name_follows_its_clock_changes():
    stamps = parsed("20240308 09:30:00 US/Eastern", "20240311 09:30:00 US/Eastern")
    assert stamps.values.astype("M8[m]").astype(str).tolist() == ["2024-03-08T14:30", "2024-03-11T13:30"]
    assert stamps.local.astype("M8[m]").astype(str).tolist() == ["2024-03-08T09:30", "2024-03-11T09:30"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["2024-03-04 09:30 CST"], "'CST' does not name one time zone"),
        (["2024-03-04 09:30 Mars/Olympus"], "does not name one time zone"),
        (["2024-03-04 09:30Z", "2024-03-04 09:31"], "some times have a zone"),
        (["01/02/2024"], "day first or month first"),
        (["20240304", "2024031"], "'2024031' is not a date"),
        (["Mar 4"], "is not a date"),
        (["09:30:00"], "is not a date"),
    ],
)
def test_what_does_not_name_one_moment_is_refused(values, message):
    with pytest.raises(fs.FeaturestoreError, match=message):
        parsed(*values)


@pytest.mark.parametrize("time", ["09:30:00", "930", "93000", "93000000", "20240304093000000", "2024-03-04 09:30"])
def test_a_time_column_joins_its_date(time):
    joined = join_time(pa.array(["20240304"]), pa.array([time]))
    assert str(parse_stamps("x.csv", joined).values[0].astype("M8[s]")) == "2024-03-04T09:30:00"
