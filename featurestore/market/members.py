"""Membership as dated spells: `symbol`, `start`, `end` (exclusive, null while open) and `sector`."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.reading.dates import read_stamps
from featurestore.market.reading.numbers import blanked
from featurestore.market.reading.tables import Sheet, read_sheet
from featurestore.market.sources.files import read_symbols
from featurestore.numeric.arrays import Array, Rows, changes, runs

ALWAYS = np.datetime64("1900-01-01")
OPEN = np.datetime64("2200-01-01")
SHIPPED_RENAMES = Path(__file__).with_name("renames.csv")
RENAME_SLACK = np.timedelta64(45, "D")
LIQUIDITY_DAYS = 63
DATE = re.compile(r"^(\d{1,4}[-/.年]\w{1,3}[-/.月]\d{1,4}|(19|20)\d\d[01]\d[0-3]\d$|\w+\.? \w+,? (19|20)\d\d$)")
Rename = tuple[np.datetime64, str, str]
MembershipInterval = tuple[str, np.datetime64, np.datetime64]


def read_spells(source: Path | pd.DataFrame) -> list[MembershipInterval]:
    """From spells (symbol, start, end), from dated lists (symbol, date), or from a bare list of symbols."""
    sheet = _sheet(source, "members", "symbol")
    symbols = _symbols(sheet, "symbol")
    if "end" in sheet.columns and "date" in sheet.columns:
        sheet.columns.setdefault("start", sheet.columns["date"])
    if not sheet.columns.keys() >= {"start", "end"}:
        _refuse_unread_dates(sheet)
    if "date" in sheet.columns and "start" not in sheet.columns:
        return _from_lists(symbols, _days(sheet, "date", ALWAYS))
    starts, ends = _days(sheet, "start", ALWAYS), _days(sheet, "end", OPEN)
    if (backward := ends < starts).any():
        raise FeaturestoreError(
            f"{sheet.name}: a spell of {symbols[backward.argmax()]} ends before it starts; mend it."
        )
    return joined(list(zip(symbols, starts, ends, strict=True)))


def _refuse_unread_dates(sheet: Sheet) -> None:
    """A start or end that went unread would make a symbol a member when it was not."""
    for header, column in sheet.others.items():
        texts = [] if pa.types.is_nested(column.type) else blanked(column.cast(pa.string())).drop_null().to_pylist()
        if texts and 2 * sum(bool(DATE.search(text)) for text in texts) > len(texts):
            raise FeaturestoreError(
                f"{sheet.name} has dates under {header!r}, which may be when symbols joined or left; "
                "rename that column to start or end, or delete it."
            )


def read_sectors(source: Path) -> dict[str, str]:
    sheet = _sheet(source, "members", "symbol", "sector")
    sectors = blanked(sheet.columns["sector"].cast(pa.string())).to_pylist()
    return {symbol: sector for symbol, sector in zip(_symbols(sheet, "symbol"), sectors, strict=True) if sector}


def has_sectors(source: Path) -> bool:
    return "sector" in read_sheet(source, "members").columns


def read_renames(source: Path) -> list[Rename]:
    sheet = _sheet(source, "renames", "new", "old", "date")
    return sorted(zip(_days(sheet, "date", OPEN), _symbols(sheet, "old"), _symbols(sheet, "new"), strict=True))


def renamed(
    spells: Sequence[MembershipInterval], renames: Sequence[Rename], priced: dict[str, np.datetime64]
) -> list[MembershipInterval]:
    """Move spells to today's tickers, under which vendors file the whole history.

    `priced` gives the first date of each symbol that has bars; a spell with bars of its own stays as it is.
    """
    for day, old, new in renames:
        spells = [
            (new, start, end)
            if symbol == old and start < day and end <= day + RENAME_SLACK and priced.get(old, OPEN) >= end
            else (symbol, start, end)
            for symbol, start, end in spells
        ]
    return joined(spells)


def joined(spells: Sequence[MembershipInterval]) -> list[MembershipInterval]:
    """Sorted, with a symbol's touching and overlapping spells made one."""
    result: list[MembershipInterval] = []
    for symbol, start, end in sorted(spell for spell in spells if spell[1] < spell[2]):
        if result and result[-1][0] == symbol and start <= result[-1][2]:
            result[-1] = (symbol, result[-1][1], max(end, result[-1][2]))
        else:
            result.append((symbol, start, end))
    return result


def is_member(spells: Sequence[MembershipInterval], symbols: Sequence[str], rows: Rows) -> Array:
    """For rows sorted by symbol and date, whether each was in the universe on its date."""
    where = {symbols[rows["symbol"][run.start]]: run for run in runs(rows["symbol"])}
    member = np.zeros(len(rows["date"]), bool)
    for symbol, start, end in spells:
        if run := where.get(symbol):
            dates = rows["date"][run]
            member[run][dates.searchsorted(start) : dates.searchsorted(end)] = True
    return member


def headcount(spells: Sequence[MembershipInterval], dates: Array) -> Array:
    starts, ends = (np.sort(np.array([spell[side] for spell in spells], "M8[D]")) for side in (1, 2))
    return starts.searchsorted(dates, side="right") - ends.searchsorted(dates, side="right")


def most_traded(spells: Sequence[MembershipInterval], value: pd.DataFrame, count: int) -> list[MembershipInterval]:
    """Each month's `count` members with the highest mean traded value over the 63 sessions before the month.

    `value` has a row for each session and a column for each symbol.
    """
    trailing = value.fillna(0).rolling(LIQUIDITY_DAYS).mean().where(value.notna()).shift()
    days = value.index.to_numpy("M8[D]")
    firsts = np.flatnonzero(changes(days.astype("M8[M]")))
    chosen = []
    for row, until in zip(firsts, [*days[firsts[1:]], OPEN], strict=True):
        ends = {symbol: end for symbol, start, end in spells if start <= days[row] < end}
        ranked = trailing.iloc[row].reindex(sorted(ends)).dropna().nlargest(count)
        chosen += [(symbol, days[row], min(until, ends[symbol])) for symbol in ranked.index]
    if not chosen:
        raise FeaturestoreError(f"--top needs volume and over {LIQUIDITY_DAYS} sessions; give an earlier --start.")
    return joined(chosen)


def to_table(spells: Sequence[MembershipInterval], sectors: dict[str, str]) -> pa.Table:
    symbols = [spell[0] for spell in spells]
    starts, ends = (np.array([spell[side] for spell in spells], "M8[D]") for side in (1, 2))
    return pa.table(
        {
            "symbol": pa.array(symbols, pa.string()),
            "start": pa.array(starts),
            "end": pa.array(ends, mask=ends == OPEN),
            "sector": pa.array([sectors.get(symbol) for symbol in symbols], pa.string()),
        }
    )


def from_table(table: pa.Table) -> tuple[list[MembershipInterval], dict[str, str]]:
    symbols, sectors = table["symbol"].to_pylist(), table["sector"].to_pylist()
    starts, ends = table["start"].to_numpy(), table["end"].fill_null(OPEN.item()).to_numpy()
    spells = list(zip(symbols, starts, ends, strict=True))
    return spells, {symbol: sector for symbol, sector in zip(symbols, sectors, strict=True) if sector}


def as_known_on(spells: Sequence[MembershipInterval], day: np.datetime64) -> list[MembershipInterval]:
    return [(symbol, start, end if end <= day else OPEN) for symbol, start, end in spells if start <= day]


def _sheet(source: Path | pd.DataFrame, kind: str, key: str, *others: str) -> Sheet:
    """The rows that have a `key`."""
    sheet = read_sheet(source, kind)
    sheet.require(key, *others, cure="rename its headers")
    filled = pc.not_equal(sheet.columns[key].cast(pa.string()), "").fill_null(False)
    sheet.columns = {name: column.filter(filled) for name, column in sheet.columns.items()}
    if not len(sheet.columns[key]):
        raise FeaturestoreError(f"{sheet.name} has no rows; export it again.")
    return sheet


def _symbols(sheet: Sheet, column: str) -> list[str]:
    symbols, code = read_symbols(sheet.name, sheet.columns[column])
    return [symbols[index] for index in code]


def _days(sheet: Sheet, column: str, blank: np.datetime64) -> Array:
    if column not in sheet.columns:
        return np.full(len(next(iter(sheet.columns.values()))), blank)
    texts = pc.replace_substring_regex(
        sheet.columns[column].cast(pa.string()), r"^(9999|2[2-9]\d\d)\W?\d\d\W?\d\d.*", ""
    )
    days = read_stamps(sheet.name, texts)[0].astype("M8[D]")
    return np.where(np.isnat(days), blank, days)


def _from_lists(symbols: Collection[str], days: Array) -> list[MembershipInterval]:
    """Each list holds from its own date until the next one."""
    dates = np.unique(days)
    until = np.append(dates[1:], OPEN)[dates.searchsorted(days)]
    return joined(list(zip(symbols, days, until, strict=True)))
