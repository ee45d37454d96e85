"""Turning a wide table, with a column for each field of each ticker, into one row for each ticker and date.

yfinance's `download` gives a DataFrame with two levels of headers. Each file format stores those differently: text
and workbooks as two rows, and the other formats as text such as ``('Close', 'KO')``. R's quantmod writes ``KO.Close``.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.reading import headers
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import PRICES, split_ticker
from featurestore.market.reading.numbers import blanked, is_text

PAIR = re.compile(r"""\((['"]?)(.*?)\1, (['"]?)(.*?)\3\)""")
STATA_PAIR = re.compile(r"(_)_(.+?)___(_)(.*)__")  # Stata's names have an underscore for each mark of punctuation.
TICKER_LEVELS = ("ticker", "tickers", "symbol", "symbols")
LEVEL_NAMES = ("", "price", "attributes", "field", "fields", *TICKER_LEVELS)
# Words that stand where a ticker would, as in `bid_open` or a row of units, and are not one.
NOT_TICKERS = {"adj", "adjusted", "ask", "bid", "mid", "px", "raw", "prev", "x", "y", "qfq", "hfq", "usd", "eur", "cny"}


def pair_header(first: object, second: object) -> str:
    """Write two levels of a header as one, in the way that pandas does."""
    return str((str(first), str(second)))


def stacked_header(rows: Sequence[Sequence[str]], fields_row: int) -> tuple[list[str], int] | None:
    """Join a row of fields with the row of tickers above or below it.

    Parameters
    ----------
    rows : sequence of sequence of str
        The first rows of a file.
    fields_row : int
        The row that has Open, High and so on.

    Returns
    -------
    (headers, end) or None
        The joined headers, and the number of the first row below them. None if there is no row of tickers.
    """
    for first in (fields_row, fields_row - 1):
        if first < 0 or first + 1 >= len(rows) or len(rows[first]) != len(rows[first + 1]):
            continue
        # A workbook merges the cells of the upper row, so that only the first of each group is filled.
        upper = list(accumulate(rows[first], _own_or_left))
        lower = list(rows[first + 1])
        fields, tickers = (upper, lower) if first == fields_row else (lower, upper)
        if not _are_tickers(fields, tickers, lower):
            continue
        joined = [pair_header(*pair) for pair in zip(upper, lower, strict=True)]
        end = first + 2
        if all(headers.plain(row[0]) in LEVEL_NAMES for row in (upper, lower)):
            joined[0] = ""  # The first column is the index. Its name, if it has one, is alone on the next row.
            if end < len(rows) and rows[end] and not any(rows[end][1:]) and not re.search(r"\d", rows[end][0]):
                joined[0], end = rows[end][0], end + 1
        return joined, end
    return None


def _own_or_left(left: str, cell: str) -> str:
    return cell or left


def _are_tickers(fields: Sequence[str], tickers: Sequence[str], lower: Sequence[str]) -> bool:
    """Whether a row holds tickers, and not a title, units or the first bar. Each must stand over all four prices."""
    pairs = [(field, ticker) for field, ticker in zip(fields[1:], tickers[1:], strict=True) if _field(field) in PRICES]
    if not _all_have_prices(pairs):
        return False
    if headers.plain(tickers[0]) in TICKER_LEVELS:
        return True
    distinct = {ticker for _, ticker in pairs}
    spelled_as_tickers = all(re.fullmatch(r"[A-Z0-9^][A-Z0-9.=/_-]*", ticker) for ticker in distinct)
    return (
        not lower[0] and NOT_TICKERS.isdisjoint(map(str.lower, distinct)) and (len(distinct) > 1 or spelled_as_tickers)
    )


def _field(header: str) -> str | None:
    meant = headers.meaning(header, "bars")
    return meant[0] if meant else None


def _all_have_prices(pairs: Sequence[tuple[str, str]]) -> bool:
    fields: dict[str, set[str | None]] = {}
    for field, ticker in pairs:
        fields.setdefault(ticker, set()).add(_field(field))
    return bool(fields) and all(ticker and found.issuperset(PRICES) for ticker, found in fields.items())


def _fields_and_tickers(names: Sequence[str]) -> list[tuple[str, str]] | None:
    """Each header's field and ticker. The ticker is empty for a column that all share. None for a long table."""
    matches = [PAIR.fullmatch(name) or STATA_PAIR.fullmatch(name) for name in names]
    if any(matches):
        pairs = [(match[2], match[4]) if match else (name, "") for name, match in zip(names, matches, strict=True)]
        levels = [{_field(pair[level]) for pair in pairs if pair[1]} for level in (0, 1)]
        # Tickers such as C, H, L and O are also spellings of fields, so the level with more of them breaks a tie.
        spelled = [sum(_field(pair[level]) is not None for pair in pairs) for level in (0, 1)]
        if (levels[1].issuperset(PRICES), spelled[1]) > (levels[0].issuperset(PRICES), spelled[0]):
            pairs = [(second, first) if second else (first, "") for first, second in pairs]
        return pairs
    known = headers.candidates(names, "bars")
    if "symbol" in known or known.keys() >= set(PRICES):
        return None
    pairs = [split_ticker(name) or (name, "") for name in names]
    prices = [(field, ticker) for field, ticker in pairs if ticker and _field(field) in PRICES]
    tickers = {ticker for _, ticker in prices}
    # One word beside every field is a ticker only if it stands out in capitals, as in KO.Open but not DAY_OPEN.
    stands_out = all(ticker == ticker.upper() and not field.isupper() for field, ticker in prices)
    if _all_have_prices(prices) and (
        stands_out or (len(tickers) > 1 and NOT_TICKERS.isdisjoint(map(str.lower, tickers)))
    ):
        return [
            (field, ticker) if ticker in tickers else (name, "")
            for name, (field, ticker) in zip(names, pairs, strict=True)
        ]
    return None


def to_long(name: str, cells: Cells, pairs: Sequence[tuple[str, str]] | None = None) -> Cells:
    """Give a wide table one row for each date and ticker, with a ``symbol`` column. A long table is returned as it is.

    The empty cells of a ticker that was not listed on a date make no row. `pairs` gives each column's field and
    ticker, where the headers do not.

    Examples
    --------
    >>> wide = pa.table({"Date": ["2024-03-04"], "('Close', 'KO')": [60.0], "('Close', 'BA')": [200.0]})
    >>> to_long("wide.parquet", Cells(wide)).table.to_pydict()
    {'Date': ['2024-03-04', '2024-03-04'], 'Close': [60.0, 200.0], 'symbol': ['KO', 'BA']}
    """
    table = cells.table
    pairs = pairs or _fields_and_tickers(table.column_names)
    if not pairs or not len(table):
        return cells
    if len(set(pairs)) < len(pairs):
        field, ticker = next(pair for pair in pairs if pairs.count(pair) > 1)
        raise FeaturestoreError(f"{name} has several {field} columns for {ticker or 'all tickers'}; delete one.")
    columns = dict(zip(pairs, table.columns, strict=True))
    tickers = list(dict.fromkeys(ticker for _, ticker in pairs if ticker))
    if not tickers:
        return replace(cells, table=table.rename_columns([field for field, _ in pairs]))
    stacked = {
        field: _end_to_end(name, [columns.get((field, ticker)) for ticker in tickers], len(table))
        for field in dict.fromkeys(field for field, ticker in pairs if ticker)
    }
    priced = [_is_filled(values) for field, values in stacked.items() if _field(field) in (*PRICES, "volume")]
    filled = np.logical_or.reduce(priced or [np.ones(len(tickers) * len(table), bool)]).reshape(len(tickers), -1)
    filled[0] |= ~filled.any(axis=0)  # A date on which nothing has a price stays, so that it is counted.
    row, position = np.nonzero(filled.T)
    long = {field: values.take(row) for (field, shared), values in columns.items() if not shared}
    long |= {field: values.take(position * len(table) + row) for field, values in stacked.items()}
    long["symbol"] = pa.DictionaryArray.from_arrays(position.astype(np.int32), tickers)
    return replace(cells, table=pa.table(long), last_line_rows=int(filled[:, -1].sum()))


def _end_to_end(name: str, columns: Sequence[pa.ChunkedArray | None], rows: int) -> pa.Array:
    """Join one field of every ticker. Whole numbers become floats, since a ticker with gaps has them so."""
    kind = pa.large_string() if any(column is not None and is_text(column) for column in columns) else pa.float64()
    try:
        pieces = [
            pa.nulls(rows, kind) if column is None else column.combine_chunks().cast(kind, safe=False)
            for column in columns
        ]
    except pa.ArrowException:
        raise FeaturestoreError(f"{name} has a column of prices that holds no numbers; export it again.") from None
    return pa.concat_arrays(pieces)


def _is_filled(values: pa.Array) -> np.ndarray:
    missing = blanked(values).is_null() if is_text(values) else pc.is_null(values, nan_is_null=True)
    return ~missing.to_numpy(zero_copy_only=False)
