"""Recognising tables with one value a date: a fund's net asset value, a rate, or a column for each series."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import PRICES, SeriesKind
from featurestore.market.reading import headers, wide
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules, with_index_named
from featurestore.market.reading.errors import NoData
from featurestore.market.reading.numbers import is_text, read_numbers
from featurestore.market.reading.tables import Sheet
from featurestore.numeric.arrays import Array

# Headers that stand for the close where a table has no other price, best first, and what each says of the series.
VALUE_HEADERS: dict[str, SeriesKind | None] = {
    **dict.fromkeys(("nav", "unitnav", "navpershare", "netassetvalue", "单位净值", "净值"), "price"),
    **dict.fromkeys(("rate", "yield", "return", "ret", "spread", "利率", "收益率"), "rate"),
    **dict.fromkeys(("value", "obsvalue", "level", "indexvalue"), None),
}
TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.=^_-]{0,19}")
FIELD_TICKERS = re.compile(r"[A-Z]|LOW|OPEN|MAX|MIN|AMT|TS|DT|DAY")  # Tickers that are also spellings of our columns
PRICE_WORD = re.compile(r"(?i:open|high|low|close)[\W_]|[\W_](?i:open|high|low|close)|[a-z](Open|High|Low|Close)")
MONTH = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])")
SAMPLE_ROWS, FEWEST_ROWS, MOST_COLUMNS = 200, 3, 8
WIDEST_BAR = 1.25


class MaybeSeries(NoData):
    """The table has dates and numbers, but no header says that they are closes. Beside files of bars, it is skipped."""


def with_closes(name: str, cells: Cells, rules: ColumnRules) -> tuple[Cells, ColumnRules, bool]:
    """Find the close of a table that names none.

    A header such as ``NAV`` or ``Value`` is the close. With no symbol column either, each column of numbers is the
    close of the symbol that heads it, as in a file from FRED or a DataFrame of closes.

    Returns
    -------
    cells : Cells
        In long form.
    rules : ColumnRules
        With the close named, if it was found here.
    is_guess : bool
        Whether nothing but the lack of other prices suggests that the table holds closes.
    """
    if rules.positions or "close" in rules.named or not cells.has_header or not len(cells.table):
        return cells, rules, False
    table = with_index_named(cells)
    if table.column_names[0] == "" and MONTH.fullmatch(str(table[0][0])):  # As in Ken French's monthly factors
        table = table.rename_columns(["date", *table.column_names[1:]])
        cells = replace(cells, table=table)
    names, found = table.column_names, _claims(table.column_names, rules)
    if found.keys() & set(PRICES) or not found.keys() & {"date", "time"}:
        return cells, rules, False
    keys = [found[key] for key in ("date", "time") if key in found]
    spelled = {headers.plain(header).rstrip("%"): header for header in names}
    if header := found.get("adj_close") or next((spelled[word] for word in VALUE_HEADERS if word in spelled), None):
        return cells, replace(rules, named={**rules.named, "close": header}), not is_plainly_close(header)
    series = [at for at, header in enumerate(names) if header and header not in keys]
    if found.keys() - {"date", "time"} or not series or any(_numbers(table[at]) is None for at in series):
        return cells, rules, False
    if sum(bool(PRICE_WORD.search(header)) for header in names) > 1:  # As in bid_high and bid_low
        return cells, rules, False
    _refuse_unnamed_bars(name, [table[at] for at in series], names)
    table = table.select([*map(names.index, keys), *series])
    pairs = [(header, "") if header in keys else ("close", header) for header in table.column_names]
    return wide.to_long(name, replace(cells, table=table), pairs), rules, "observationdate" not in spelled


def _claims(names: Sequence[str], rules: ColumnRules) -> dict[str, str]:
    """Find the header of each of our columns. Among many tickers, ``C`` and ``LOW`` are tickers too."""
    found = {ours: names[positions[0]] for ours, positions in headers.candidates(names, "bars").items()}
    found |= {ours: theirs for ours, theirs in rules.named.items() if theirs in names}
    weak = {ours for ours, header in found.items() if ours != "date" and FIELD_TICKERS.fullmatch(header)}
    tickers = [header for header in names if TICKER.fullmatch(header) and not headers.meaning(header, "bars")]
    if found.keys() - weak <= {"date"} and len(tickers) >= len(weak) * (5 if weak >= set(PRICES) else 1):
        return {ours: header for ours, header in found.items() if ours not in weak}
    return found


def require_prices(sheet: Sheet, rules: ColumnRules, *, is_guess: bool) -> None:
    """Refuse a table unless it has a date and either all four prices or a close alone.

    A price that ``--columns`` leaves out is not asked for. With `is_guess`, a close alone must be plainly named.
    """
    prices = sheet.columns.keys() & set(PRICES)
    left_out = [name for name in PRICES if rules.positions or rules.named.get(name) == ""]
    wanted = ["close"] if prices == {"close"} else [name for name in PRICES if name == "close" or name not in left_out]
    cure = "name them with --columns, such as close=Last"
    if "close" in prices and (missing := [name for name in wanted if name not in prices]):
        cure += f", or give --columns {','.join(f'{name}=' for name in missing)} if it has none"
    try:
        sheet.require("date", *wanted, cure=cure)
    except FeaturestoreError as error:
        raise NoData(str(error)) if len(prices) < 3 else error from None
    if prices == {"close"} and not left_out:
        _refuse_unnamed_bars(sheet.name, [sheet.columns["close"], *sheet.others.values()], sheet.headers)
    if is_guess:
        raise MaybeSeries(f"{sheet.name} names no prices; give it as a --source of its own if it holds closes.")


def is_plainly_close(header: str) -> bool:
    """Whether a header says "close", where ``Price`` or ``Last`` could head a list of trades or holdings."""
    spelled = headers.plain(header)
    return bool(re.search("clos|收盘|收盤|pxlast", spelled)) or VALUE_HEADERS.get(spelled) == "price"


def series_kind(header: str) -> SeriesKind | None:
    """What the header of a lone close says that the series is, if anything."""
    spelled = headers.plain(header, keep_brackets=True)
    if any(word in spelled for word in ("adj", "复权", "price")):
        return "price"
    return "rate" if spelled.endswith("%") else VALUE_HEADERS.get(headers.plain(header))


def _numbers(column: pa.Array | pa.ChunkedArray) -> Array | None:
    """Read the first rows of a column, or give None if they are not numbers."""
    head = column[:SAMPLE_ROWS] if isinstance(column, pa.Array) else column[:SAMPLE_ROWS].combine_chunks()
    if not (
        is_text(head)
        or pa.types.is_integer(head.type)
        or pa.types.is_floating(head.type)
        or pa.types.is_decimal(head.type)
    ):
        return None
    for decimal in ".,":
        try:
            return read_numbers("", {"close": head}, decimal)["close"]
        except FeaturestoreError:
            continue
    return None


def _refuse_unnamed_bars(name: str, columns: Sequence[pa.Array], names: Sequence[str]) -> None:
    """Refuse a table in which two columns closely enclose two others that take turns, as a high and a low do."""
    found = [values for values in map(_numbers, columns[:MOST_COLUMNS]) if values is not None]
    found = [values for values in found if len(values) >= FEWEST_ROWS and not (values <= 0).any()]
    for first, second, high, low in permutations(found, 4):
        if (first > second).any() and (first < second).any() and (high > low).any():
            outside = (np.maximum(first, second) > high) | (np.minimum(first, second) < low)
            if not outside.any() and np.nanmedian(high / low) < WIDEST_BAR and _moves_within(first, second, high, low):
                raise NoData(
                    f"{name} seems to have an open, a high, a low and a close among {', '.join(names[:12])[:200]}, but "
                    "not all of those headers are known; name them with --columns, such as open=First,close=Last."
                )


def _moves_within(first: Array, second: Array, high: Array, low: Array) -> bool:
    """Whether the range is about as wide as a move from row to row, which four separate series' seldom is."""
    return bool(np.nanmedian(high - low) < 10 * max(np.nanmean(np.abs(np.diff(x))) for x in (first, second)))
