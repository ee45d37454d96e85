"""Rows of one file that share a symbol and a stamp."""

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.market.reading.conflicts import shared_keys
from support.bar_files import HEADER, rows_of, write


def reasons(home, extra, *rows):
    """Each row is a symbol, a close, a volume and the extra columns, on one date."""
    lines = [f"2024-03-04,1,9,1,{close},{volume},{symbol}{rest}\n" for symbol, close, volume, rest in rows]
    return rows_of(write(home / "x.csv", f"{HEADER},symbol{extra}\n{''.join(lines)}")).rejected.tolist()


def test_identical_rows_are_left_to_collapse(home):
    assert reasons(home, ",id", ("KO", 2, 5, ",1"), ("KO", 2, 5, ",2")) == ["", ""]


def test_a_bond_never_stands_for_the_share_of_its_symbol(home):
    rows = ("A", 3, 5, ",N2"), ("A", 2, 5, ",EQ"), ("A", 4, 5, ",BE"), ("B", 5, 5, ",N3"), ("C", 6, 5, ",BE")
    assert reasons(home, ",SERIES", *rows) == ["other series", "", "other series", "other series", ""]


@pytest.mark.parametrize(
    ("header", "later", "earlier"), [("updated_at", "2024-03-05 08:00", "2024-03-04 22:00"), ("Revision", "10", "9")]
)
def test_the_latest_revision_wins_wherever_it_stands(header, later, earlier, home):
    assert reasons(home, f",{header}", ("KO", 3, 5, f",{later}"), ("KO", 2, 5, f",{earlier}")) == ["", "revised"]


def test_a_complete_row_wins_over_one_with_a_missing_value(home):
    assert reasons(home, "", ("KO", 2, 5, ""), ("KO", 2, "", ""), ("KO", "", "", "")) == [
        "",
        "incomplete",
        "incomplete",
    ]


@pytest.mark.parametrize(
    ("extra", "rows", "message"),
    [
        (",venue", [("KO", 2, 5, ",NYSE"), ("KO", 3, 5, ",LSE")], "KO on 2024-03-04. The column venue .* NYSE and LSE"),
        (",version", [("KO", 2, 5, ",1"), ("KO", 3, 5, ",1")], "differ in close, and no other column"),
        ("", [("KO", 2, 5, ""), ("KO", 3, "", "")], "differ in close"),
        ("", [("BRK-B", 2, 5, ""), ("BRK.B", 3, 5, "")], "'BRK-B' and 'BRK.B' have different rows"),
        (",timestamp", [("KO", 2, 5, ",1709562600"), ("KO", 3, 5, ",1709562660")], "--columns 'date=timestamp'"),
    ],
)
def test_any_other_difference_is_refused_by_the_column_that_shows_it(extra, rows, message, home):
    with pytest.raises(fs.FeaturestoreError, match=message):
        reasons(home, extra, *rows)


def test_the_hour_that_a_clock_change_repeats_is_two_bars(home):
    text = f"{HEADER}\n2024-11-03 01:00-04:00,1,9,1,2,5\n2024-11-03 01:00-05:00,1,9,1,3,5\n"
    assert rows_of(write(home / "X.csv", text)).offset.tolist() == [-240, -300]


@pytest.mark.parametrize("seed", range(20))
def test_shared_keys_agree_with_pandas(seed):
    random = np.random.default_rng(seed)
    keys = pd.DataFrame(random.integers(0, [2, 2, 150], (60, 3)), columns=["file", "symbol", "stamp"])
    keys = keys.drop_duplicates() if seed % 3 == 0 else keys
    keys = keys.sort_values(list(keys), ascending=bool(seed % 4)) if seed % 2 == 0 else keys
    rows = {name: keys[name].to_numpy() for name in keys} | {"offset": np.full(len(keys), np.nan)}
    rows["stamp"] = rows["stamp"].astype("M8[D]").astype("M8[us]")
    assert shared_keys(rows).tolist() == np.flatnonzero(keys.duplicated(keep=False)).tolist()
