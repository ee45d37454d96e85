"""A file's `Layout`: choosing its columns, holding it to what was settled before, and recording how it was read."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.market.raw import ACTIONS, PRICES, VALUES, Basis, Layout
from featurestore.market.reading import closes, file_names, headers
from featurestore.market.reading.cells import Cells
from featurestore.market.reading.columns import ColumnRules
from featurestore.market.reading.dates import DateOrder
from featurestore.market.reading.errors import AmbiguousValue, NoData
from featurestore.market.reading.tables import Sheet, to_sheet
from featurestore.market.reading.wide import to_long

Settled = Callable[[str], Layout | None]


@dataclass(frozen=True)
class Hints:
    """What the user said about their files. It overrides both the files and what was settled before.

    Attributes
    ----------
    columns, date_format, decimal : str, optional
        The options of those names.
    symbol : str, optional
        The symbol of a lone file or a DataFrame that has no symbol column.
    kept : mapping of str to str
        The headers of other columns to keep, by their names in the dataset.
    """

    columns: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    symbol: str | None = None
    kept: Mapping[str, str] = field(default_factory=dict)


def layout_key(names: Iterable[str]) -> str:
    """Make the key of a `Layout` from its headers, whatever their order."""
    return hashlib.sha256("\n".join(sorted(names)).encode(errors="replace")).hexdigest()[:16]


def choose_columns(
    name: str, cells: Cells, path: PurePath | None, hints: Hints, settled: Settled, *, may_guess: bool = True
) -> tuple[Sheet, Layout]:
    """Find the bar columns: as the user named them, or else as was settled for these headers, or else by their names.

    Returns the table, and what was settled about its layout, which is only its key if nothing was. Unless `may_guess`,
    a table whose headers do not plainly name a close raises `MaybeSeries`.
    """
    rules = ColumnRules.parse("bars", hints.columns)
    cells, named, is_guess = closes.with_closes(name, cells if rules.positions else to_long(name, cells), rules)
    sheet = to_sheet(name, cells)
    key = layout_key(sheet.headers)
    known = settled(key) or Layout(key)
    try:
        sheet = sheet.with_columns(named, {} if known.borrowed and not sheet.has_header else known.columns)
    except FeaturestoreError as error:
        is_unrelated = sheet.has_header and rules.score(sheet.headers) < 4
        raise NoData(str(error)) if is_unrelated else error from None
    if path:
        sheet = _with_path_columns(sheet, path)
    if "date" not in sheet.columns and "time" in sheet.columns:
        sheet = sheet.rename("time", "date")
    if not sheet.has_header and "close" not in sheet.columns:
        raise FeaturestoreError(
            f"{name} has no header that names its columns; give --columns, such as date,open,high,low,close,volume."
        )
    if sheet.columns.keys() & set(PRICES) == {"close"} and not (rules.positions or "close" in rules.named):
        is_guess |= not closes.is_plainly_close(sheet.header_of["close"])
    closes.require_prices(sheet, rules, is_guess=is_guess and not may_guess)
    return sheet, replace(known, key=key)


def _with_path_columns(sheet: Sheet, path: PurePath) -> Sheet:
    """Add the symbol or the date that the path gives, if the file has none."""
    found = {ours: value for ours, (_, value) in file_names.partitions(path).items()}
    if "date" in sheet.columns or ("time" in sheet.columns and not _is_time_of_day(sheet.columns["time"])):
        found.pop("date", None)
    elif "date" not in found and (day := file_names.day_in_name(path)):
        found["date"] = day
    if "symbol" in found and headers.plain(sheet.header_of.get("symbol", "")) == "name":
        sheet = sheet.without("symbol")  # Beside a partition by symbol, this is the company's name.
    rows = len(next(iter(sheet.columns.values()), ()))
    added = {ours: pa.repeat(pa.scalar(value, pa.string()), rows) for ours, value in found.items()}
    return replace(sheet, columns=added | dict(sheet.columns)) if added else sheet


def _is_time_of_day(column: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(column[:100].cast(pa.string()), r"^\d?\d:\d\d|^\d{3,6}$")).as_py())


def refuse_if_cut(sheet: Sheet, known: Layout) -> None:
    """Refuse text that stops without a line break, if this source's files have always ended with one."""
    if sheet.may_be_cut and known.ends_with_newline and not known.borrowed:
        raise FeaturestoreError(
            f"{sheet.name} stops in the middle of a line, unlike this source's earlier files, so it may have been cut "
            "off; export it again, or if it is whole end it with a line break."
        )


def with_settled[Result](read: Callable[..., Result], setting: str | None, known: Layout) -> Result:
    """Read with a settled date order or decimal mark. One borrowed from another source is only a last resort."""
    if known.borrowed and setting:
        try:
            return read(None)
        except AmbiguousValue:
            pass
    return read(setting)


def value_names(sheet: Sheet) -> list[str]:
    """The columns of numbers that are used."""
    divisor = () if "adj_factor" in sheet.columns else ("adj_divisor",)
    return [name for name in (*VALUES, *ACTIONS, *divisor) if name in sheet.columns]


def kept_headers(sheet: Sheet, hints: Hints) -> dict[str, str]:
    """Find the header of each kept column that the table has, however it is spelled."""
    found = {}
    for name, wanted in hints.kept.items():
        alike = [header for header in sheet.headers if headers.plain(header, True) == headers.plain(wanted, True)]
        if len(alike := [wanted] if wanted in alike else alike) > 1:
            raise FeaturestoreError(
                f"{sheet.name} has both {alike[0]!r} and {alike[1]!r}; spell {wanted} as one of them."
            )
        if alike:
            found[name] = alike[0]
    return found


def _basis(sheet: Sheet) -> Basis:
    """What the headers say about the prices: they are adjusted if all say so, as ``收盘价(前复权)`` does."""
    spelled = [headers.plain(sheet.header_of[name], keep_brackets=True) for name in PRICES if name in sheet.header_of]
    if all(any(word in header.replace("unadj", "") for word in ("adj", "前复权", "后复权")) for header in spelled):
        return "adjusted"
    return headers.conventions(sheet.headers).get("basis", "unknown")


def describe_layout(
    sheet: Sheet, known: Layout, kept: Mapping[str, str], date_order: DateOrder | None, decimal: str | None
) -> Layout:
    """Record how a table was read, and what its headers say about its units, prices and times."""
    vendor = headers.conventions(sheet.headers)
    used = {"symbol", "date", "time", *value_names(sheet)}
    columns = {ours: header for ours, header in sheet.header_of.items() if ours in used}
    units = {name: headers.unit(columns[name]) if name in columns else None for name in ("volume", "amount")}
    earlier_ending = None if known.borrowed else known.ends_with_newline
    return Layout(
        key=known.key,
        columns=columns,
        unused=tuple(header for header in sheet.headers if header not in (*columns.values(), *kept.values())),
        date_order=date_order,
        decimal=decimal,
        ends_with_newline=earlier_ending if sheet.ends_with_newline is None else sheet.ends_with_newline,
        volume_unit=units["volume"],
        amount_unit=units["amount"],
        usual_units=(vendor["volume"], vendor.get("amount", 1)) if "volume" in vendor else None,
        basis=_basis(sheet),
        stamp=vendor.get("stamp"),
        calendar=vendor.get("calendar"),
        zone=vendor.get("zone"),
        series=closes.series_kind(columns["close"]) if columns.keys() & set(PRICES) == {"close"} else None,
        kept=kept,
    )
