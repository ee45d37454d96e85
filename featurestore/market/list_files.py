"""Read files of members, sectors and renames, and account for each of their rows and columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, some
from featurestore.formatting import counted
from featurestore.market.members import ALWAYS, OPEN, MembershipInterval, joined, last_change
from featurestore.market.reading.dates import parse_stamps
from featurestore.market.reading.headers import plain
from featurestore.market.reading.numbers import blanked
from featurestore.market.reading.symbols import read_symbols
from featurestore.market.reading.tables import Sheet, read_sheet
from featurestore.market.renames import Rename
from featurestore.numeric.arrays import Array

DATE = re.compile(r"^(\d{1,4}[-/.年]\w{1,3}[-/.月]\d{1,4}|(19|20)\d\d[01]\d[0-3]\d$|\w+\.? \w+,? (19|20)\d\d$)")
# Databases write an open end as a date such as 9999-12-31.
NO_END = r"^(9999|2[2-9]\d\d)\W?\d\d\W?\d\d.*"
INDEX_HEADERS = ("index", "indexcode", "indexname", "指数代码")
Form = Literal["intervals", "dated lists", "symbols", "sectors", "renames"]


@dataclass(frozen=True)
class ListFile[Content]:
    """What a file holds, and how it was read.

    Parameters
    ----------
    content : object
        The intervals, sectors or renames.
    form : str
        Which kind of list it is.
    sheet : Sheet
        The rows that were used.
    set_aside : int
        How many rows named no symbol, or no rename.
    date_order : str, optional
        Whether the day or the month comes first, if this file or an earlier one has shown it.
    """

    content: Content
    form: Form
    sheet: Sheet
    set_aside: int
    date_order: Any = None

    @property
    def last_row(self) -> list[str]:
        """The used cells of the last row, with its symbol first."""
        names = sorted(self.sheet.columns, key=lambda name: (name not in ("symbol", "old"), name != "start", name))
        return [str(self.sheet.columns[name][-1].as_py() or "") for name in names]

    @property
    def settled(self) -> dict[str, Any]:
        """What a version keeps of this file, to read the next one alike and to see whether that is whole."""
        return {
            "form": self.form,
            "rows": len(next(iter(self.sheet.columns.values()))),
            "last_row": self.last_row,
            "ends_line": not self.sheet.may_be_cut,
            "date_order": self.date_order,
            "last_change": str(last_change(self.content)) if self.form == "dated lists" else "",  # type: ignore[arg-type]
        }

    def note(self, title: str) -> str:
        """Say in one line what became of the rows and columns."""
        parts = [
            f"{counted(self.settled['rows'], 'row')}, read as {self.form}"
            + (f", {self.date_order}" * bool(self.date_order))
        ]
        parts += [f"{self.set_aside:,} rows passed over, since they name none"] if self.set_aside else []
        parts += [f"unused columns: {some(self.sheet.others, 10)}"] if self.sheet.others else []
        return f"{title} from {self.sheet.name}: {'; '.join(parts)}."


def read_members(
    source: Path | pd.DataFrame, settled: Mapping[str, Any] | None = None
) -> ListFile[list[MembershipInterval]]:
    """Read intervals (`symbol,start,end`), dated lists (`symbol,date`) or bare symbols.

    Parameters
    ----------
    source : Path or DataFrame
        The list.
    settled : mapping, optional
        The `settled` of the file that was read before.

    Returns
    -------
    ListFile
        Its content is the sorted intervals. A dated list holds from its own date until the next list's.

    Examples
    --------
    >>> read_members(pd.DataFrame({"ticker": ["KO"], "start": ["1987-03-12"]})).content[0].symbol
    'KO'
    """
    sheet, set_aside = _filled(read_sheet(source, "members"), ["symbol"])
    _refuse_several_indices(sheet)
    given = sheet.columns.keys()
    start = "start" if "start" in given else "date"
    if not given >= {"start", "end"} and not given >= {"date", "end"}:
        _refuse_unread_dates(sheet)
    (starts, ends), order = _days(sheet, {start: ALWAYS, "end": OPEN}, settled)
    symbols = _symbols(sheet, "symbol", starts)
    form: Form = "intervals" if given & {"start", "end"} else "dated lists" if "date" in given else "symbols"
    if form == "dated lists":
        dates = np.unique(starts)
        ends = np.append(dates[1:], OPEN)[dates.searchsorted(starts)]
    if (backward := ends < starts).any():
        raise FeaturestoreError(
            f"{sheet.name}: an interval of {symbols[backward.argmax()]} ends before it starts; mend it."
        )
    return ListFile(joined(zip(symbols, starts, ends, strict=True)), form, sheet, set_aside, order)


def read_sectors(source: Path, settled: Mapping[str, Any] | None = None) -> ListFile[dict[str, str]]:
    """Read each symbol's sector. Of a symbol's dated rows the latest counts; undated ones must agree."""
    sheet, set_aside = _filled(read_sheet(source, "members"), ["symbol"], "sector")
    sectors = blanked(sheet.columns["sector"].cast(pa.string())).to_pylist()
    rows = pd.DataFrame({"symbol": _symbols(sheet, "symbol"), "sector": sectors, "since": 0})
    order = None
    if rows["symbol"].duplicated().any():
        (rows["since"],), order = _days(sheet, {"start" if "start" in sheet.columns else "date": ALWAYS}, settled)
    rows = rows.dropna().drop_duplicates().sort_values("since", kind="stable")
    if len(clashes := rows[rows.duplicated(["symbol", "since"], keep=False)]):
        symbol = clashes["symbol"].iloc[0]
        lines = clashes.index[clashes["symbol"] == symbol].to_numpy()
        apart = [header for header, column in sheet.others.items() if len(column.take(lines).unique()) > 1]
        raise FeaturestoreError(
            f"{sheet.name} puts {symbol} in several sectors ({some(rows['sector'][lines], 3)})"
            f"{f', on rows that differ in {apart[0]!r}' if apart else ''}; keep one row for each symbol."
        )
    return ListFile(dict(zip(rows["symbol"], rows["sector"], strict=True)), "sectors", sheet, set_aside, order)


def read_renames(source: Path, settled: Mapping[str, Any] | None = None) -> ListFile[list[Rename]]:
    """Read `date,old,new`. A row whose `event_type` is a delisting or a merger joins no companies."""
    sheet, mergers = read_sheet(source, "renames"), 0
    if kinds := [column for header, column in sheet.others.items() if plain(header) in ("eventtype", "type")]:
        other_event = pc.match_substring_regex(kinds[0].cast(pa.string()), "(?i)delist|merge|acqui").fill_null(False)
        sheet, mergers = sheet.filter(pc.invert(other_event)), pc.sum(other_event).as_py() or 0
    sheet, set_aside = _filled(sheet, ["old", "new"], "date")
    (dates,), order = _days(sheet, {"date": OPEN}, settled)
    renames = sorted({*map(Rename, dates, _symbols(sheet, "old"), _symbols(sheet, "new"), strict=True)})
    new_tickers: dict[tuple[np.datetime64, str], str] = {}
    for rename in renames:
        if (other := new_tickers.setdefault((rename.date, rename.old), rename.new)) != rename.new:
            raise FeaturestoreError(
                f"{sheet.name} renames {rename.old} to both {other} and {rename.new} on {rename.date}; keep one row."
            )
    content = [rename for rename in renames if rename.old != rename.new]
    return ListFile(content, "renames", sheet, set_aside + mergers, order)


def signs_of_a_cut(file: ListFile[Any], before: Mapping[str, Any]) -> str | None:
    """Say why a file looks like a half-written copy of the one that was read before, if it does.

    Parameters
    ----------
    file : ListFile
        Tonight's file.
    before : mapping
        The `settled` of the file at the same path when it was last accepted.

    Returns
    -------
    str or None
        The reason, as the end of a sentence about the file.
    """
    now, last_row = file.settled, before["last_row"]
    shortened = now["last_row"] != last_row and all(map(str.startswith, last_row, now["last_row"], strict=False))
    if not now["ends_line"] and (before["ends_line"] or shortened):
        return "stops in the middle of a line"
    lost = before["rows"] - now["rows"]
    if file.form == "sectors" or lost <= 0:  # A symbol that leaves a list of sectors keeps its stored sector.
        return None
    if file.form == "dated lists" and str(min(one.start for one in file.content)) > before["last_change"]:
        return None  # It holds only new lists, which continue the stored ones.
    if 2 * lost > before["rows"]:
        return f"has {counted(now['rows'], 'row')}, and had {before['rows']:,}"
    # Deleting its row is how a symbol leaves a bare list. In a list with dates, it erases history.
    if file.form == "symbols" and lost <= max(1, before["rows"] // 10):
        return None
    return None if _has_row(file, last_row) else f"has lost its last rows, {lost:,} of {before['rows']:,}"


def _has_row(file: ListFile[Any], cells: Sequence[str]) -> bool:
    """Say whether a file has a row with the symbol and the first date of `cells`."""
    first = next(name for name in ("start", "date", "symbol") if name in file.sheet.columns)
    columns = (file.sheet.columns["old" if file.form == "renames" else "symbol"], file.sheet.columns[first])
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return any(str(symbol) == cells[0] and str(date or "") in cells for symbol, date in rows)


def _filled(sheet: Sheet, keys: Sequence[str], *others: str) -> tuple[Sheet, int]:
    """Keep the rows that have all `keys`, and count the rest."""
    sheet.require(*keys, *others, cure="rename its headers")
    filled = np.logical_and.reduce(
        [np.asarray(pc.not_equal(sheet.columns[key].cast(pa.string()), "").fill_null(False)) for key in keys]
    )
    if not filled.any():
        raise FeaturestoreError(f"{sheet.name} has no rows; export it again.")
    return sheet.filter(pa.array(filled)), int((~filled).sum())


def _refuse_unread_dates(sheet: Sheet) -> None:
    """Refuse dates under an unknown header, since an unread start or end makes a symbol a member when it was not."""
    for header, column in sheet.others.items():
        texts = [] if pa.types.is_nested(column.type) else blanked(column.cast(pa.string())).drop_null().to_pylist()
        if texts and 2 * sum(bool(DATE.search(text)) for text in texts) > len(texts):
            raise FeaturestoreError(
                f"{sheet.name} has dates under {header!r}, which may be when symbols joined or left; "
                "rename that column to start or end, or delete it."
            )


def _refuse_several_indices(sheet: Sheet) -> None:
    for header, column in sheet.others.items():
        names = column.drop_null().unique().to_pylist() if plain(header) in INDEX_HEADERS else []
        if 1 < len(names) < len(column):  # With a value for each row, it is a DataFrame's row number.
            raise FeaturestoreError(
                f"{sheet.name} lists several indices under {header!r} ({some(map(str, names), 3)}); "
                "keep the rows of one, or delete that column to take them all."
            )


def _symbols(sheet: Sheet, column: str, dates: Array | None = None) -> list[str]:
    symbols, codes = read_symbols(sheet.name, sheet.columns[column], keys=dates)
    return [symbols[code] for code in codes]


def _days(
    sheet: Sheet, blanks: Mapping[str, np.datetime64], settled: Mapping[str, Any] | None
) -> tuple[list[Array], Any]:
    """Read several columns of dates together, so that one order of day and month serves for all of them.

    `blanks` gives, for each column, the date that stands for an empty cell or a missing column.
    """
    count, order = len(next(iter(sheet.columns.values()))), (settled or {}).get("date_order")
    texts = [
        pc.replace_substring_regex(sheet.columns.get(name, pa.nulls(count)).cast(pa.string()), NO_END, "")
        for name in blanks
    ]
    slashed = [pc.filter(column, pc.match_substring_regex(column, r"^\d\d?[-/.]\d")) for column in texts]
    if any(map(len, slashed)):
        order = parse_stamps(sheet.name, pa.concat_arrays(slashed), None, order).date_order or order
    # A date is the one that was written, whatever time and zone follow it.
    written = [pc.replace_substring_regex(column, r"[ T]\d\d:\d\d.*", "") for column in texts]
    days = [parse_stamps(sheet.name, column, None, order).values.astype("M8[D]") for column in written]
    return [np.where(np.isnat(found), blank, found) for found, blank in zip(days, blanks.values(), strict=True)], order
