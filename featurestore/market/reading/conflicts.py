"""Rows of one file that share a symbol and a stamp. Either a column settles which is right, or the file is refused."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import ACTIONS, REJECTIONS, VALUES, kept_columns
from featurestore.market.reading import headers
from featurestore.market.reading.dates import parse_stamps
from featurestore.market.reading.symbols import two_spellings
from featurestore.market.reading.tables import Sheet
from featurestore.numeric.arrays import Array, Rows

# The National Stock Exchange of India lists a company's bonds and block deals under the symbol of its shares, in
# other series. These are the series of a symbol's own security, with the normal market first.
OWN_SERIES = ("EQ", "BE", "BZ", "SM", "ST", "SZ", "RR", "IV", "MF", "GB", "GS", "SG", "TB")
SERIES_HEADERS = ("series", "sctysrs")
REVISION_HEADER = re.compile(
    r"(last)?(updated?|modified|revised|revision|rev|version|asof|ingested|loaded|downloaded|fetched|retrieved|inserted)"
    r"(at|on|time|date|datetime|timestamp|ts|no|number)?|lastupdateddate|opdate|更新时间"
)
OTHER_SERIES, REVISED, INCOMPLETE = map(REJECTIONS.index, ("other series", "revised", "incomplete"))


def shared_keys(rows: Rows) -> Array:
    """Find the rows that may share their file, symbol and moment with another row.

    Returns
    -------
    ndarray of int
        The positions of all such rows, and very rarely of a few more. Usually it is empty.
    """
    stamp, symbol, file = rows["stamp"].view(np.int64), rows["symbol"], rows["file"]
    # Most files are in order of symbol and time, which proves that no key repeats without a sort.
    starts = np.flatnonzero((symbol[1:] != symbol[:-1]) | (file[1:] != file[:-1]))
    if len(starts) < len(stamp) // 8 + 1:
        firsts = np.append(0, starts + 1)
        runs_are_distinct = len(np.unique(symbol[firsts] + (file[firsts].astype(np.int64) << 32))) == len(firsts)
        for is_ordered in (np.greater, np.less) if runs_are_distinct else ():
            steps = is_ordered(stamp[1:], stamp[:-1])
            steps[starts] = True
            if steps.all():
                return starts[:0]
    hashed = _moments(rows) * 1_000_003 + symbol + (file.astype(np.int64) << 40)
    ordered = np.sort(hashed)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(np.isin(hashed, repeated)) if len(repeated) else starts[:0]


def reject_rows(sheet: Sheet, rows: Rows, symbols: Sequence[str]) -> Array:
    """Decide which rows of a file give way to others.

    Identical rows are left for the merge to collapse. Of rows that differ, the symbol's own series wins, then the
    latest revision, and then a row that has every value of the others. Any other difference is refused.

    Parameters
    ----------
    sheet : Sheet
        The table that the rows came from, row for row.
    rows : Rows
        As in `RawBars`.
    symbols : sequence of str

    Returns
    -------
    ndarray of int8, shape (rows,)
        Each row's position in `raw.REJECTIONS`.
    """
    rejected = np.zeros(len(rows["stamp"]), np.int8)
    if (series := _series_ranks(sheet.others)) is not None:
        rejected[series == len(OWN_SERIES)] = OTHER_SERIES
    shared = shared_keys(rows)
    shared = shared[rejected[shared] == 0]
    if not len(shared):
        return rejected
    bars = pd.DataFrame(
        {name: rows[name][shared] for name in (*VALUES, *ACTIONS, *kept_columns(rows)) if name in rows}, index=shared
    )
    keys = pd.DataFrame({"file": rows["file"][shared], "symbol": rows["symbol"][shared], "at": _moments(rows)[shared]})
    bars = _in_conflict(bars.assign(key=keys.groupby(list(keys)).ngroup().to_numpy()))
    if len(bars) and series is not None:
        bars = _keep_best(bars, -series[bars.index], rejected, OTHER_SERIES)
    if len(bars) and (revision := _revisions(sheet, bars.index.to_numpy())) is not None:
        bars = _keep_best(bars, revision, rejected, REVISED)
    if len(bars):
        agrees = (bars.groupby("key").transform("nunique") <= 1).all(axis=1)
        bars = _keep_best(bars, bars.count(axis=1).where(agrees, 0).to_numpy(), rejected, INCOMPLETE)
    if len(bars):
        raise _refusal(sheet, rows, symbols, bars)
    return rejected


def settles_conflicts(header: str) -> bool:
    """Whether a column may say which of two rows for one bar is right."""
    return headers.plain(header) in SERIES_HEADERS or bool(REVISION_HEADER.fullmatch(headers.plain(header)))


def _moments(rows: Rows) -> Array:
    """Microseconds that are equal for one instant, whatever the offset that it was written with."""
    return rows["stamp"].view(np.int64) - np.nan_to_num(rows["offset"]).astype(np.int64) * 60_000_000


def _in_conflict(bars: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows whose key has more than one distinct bar."""
    distinct = bars.drop_duplicates()["key"]
    return bars[bars["key"].isin(distinct[distinct.duplicated()])]


def _keep_best(bars: pd.DataFrame, merit: Array, rejected: Array, reason: int) -> pd.DataFrame:
    """Mark the rows of less than their key's best merit in `rejected`, and return those still in conflict."""
    loses = merit < pd.Series(merit, bars.index).groupby(bars["key"]).transform("max").to_numpy()
    rejected[bars.index[loses]] = reason
    return _in_conflict(bars[~loses])


def _series_ranks(others: Mapping[str, pa.Array]) -> Array | None:
    """Each row's position in `OWN_SERIES`, or its length for another series. None unless the file has NSE's series."""
    plains = {headers.plain(header): header for header in others}
    header = next((plains[name] for name in SERIES_HEADERS if name in plains), None)
    if header is None or not (pa.types.is_string(others[header].type) or pa.types.is_large_string(others[header].type)):
        return None
    ranks = pc.index_in(others[header], pa.array(OWN_SERIES, others[header].type))
    is_nse = ranks.null_count < len(ranks) or not plains.keys().isdisjoint(("isin", "prevclose"))
    if not is_nse or not pc.all(pc.match_substring_regex(others[header], "^[A-Z0-9]{2}$|^$")).as_py():
        return None
    return ranks.fill_null(len(OWN_SERIES)).to_numpy()


def _revisions(sheet: Sheet, positions: Array) -> Array | None:
    """The revision number or time of some rows, if one column gives it for all of them."""
    columns = [values for header, values in sheet.others.items() if REVISION_HEADER.fullmatch(headers.plain(header))]
    if len(columns) != 1:
        return None
    values = columns[0].take(positions)
    try:
        merit = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        try:
            merit = parse_stamps(sheet.name, values).values
        except FeaturestoreError:
            return None
    return None if np.isnan(merit).any() else merit


def _refusal(sheet: Sheet, rows: Rows, symbols: Sequence[str], bars: pd.DataFrame) -> FeaturestoreError:
    """Name the first conflict, and the columns that tell its rows apart."""
    group = bars[bars["key"] == bars["key"].iloc[0]].drop_duplicates()
    pair = group.index[:2].to_numpy()
    if "symbol" in sheet.columns and len(spellings := {str(text) for text in sheet.columns["symbol"].take(pair)}) > 1:
        return two_spellings(sheet.name, *sorted(spellings))
    when = str(rows["stamp"][pair[0]].astype("M8[s]")).replace("T", " ").removesuffix(" 00:00:00")
    problem = f"{sheet.name} has different bars for {symbols[rows['symbol'][pair[0]]]} on {when}"
    apart = {header: values.take(pair).to_pylist() for header, values in sheet.others.items()}
    apart = {header: cells for header, cells in apart.items() if str(cells[0]) != str(cells[1])}
    if not apart:
        values = next(name for name in group if group[name][:2].nunique(dropna=False) > 1)
        cure = "delete the wrong row" + (
            "" if "symbol" in sheet.columns else ", or if it holds several symbols add a symbol column"
        )
        return FeaturestoreError(
            f"{problem}: they differ in {sheet.header_of.get(values, values)}, "
            f"and no other column tells them apart; {cure}."
        )
    # A column of few values, such as a venue, says more than one that differs on every row, such as a trade count.
    everywhere = bars.index.to_numpy()[:1000]
    names = sorted(apart, key=lambda header: len(set(map(str, sheet.others[header].take(everywhere).to_pylist()))))
    first, second = (str(cell)[:30] for cell in apart[names[0]])
    others = f" (and {', '.join(names[1:6])})" if names[1:] else ""
    cure = f"keep the rows of one {names[0]}"
    if meant := headers.meaning(names[0], "bars"):
        cure += f", or give --columns '{meant[0]}={names[0]}'" * (meant[0] in ("symbol", "date"))
    return FeaturestoreError(
        f"{problem}. The column {names[0]}{others} tells them apart, with {first} and {second}; {cure}."
    )
