"""Bars as a source gave them, before they are timed, checked and merged with the stored ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from featurestore.numeric.arrays import Array, Rows, take

PRICES = ("open", "high", "low", "close")
VALUES = (*PRICES, "volume", "amount")
ACTIONS = ("adj_close", "adj_factor", "pre_close", "dividend", "split")

Basis = Literal["traded", "split-adjusted", "adjusted", "unknown"]
Stamp = Literal["start", "end"]
SeriesKind = Literal["price", "rate"]
# Among rows, this begins the name of each of a file's other columns that the user keeps.
KEPT = "kept "

# Why a reader set a row aside. A row's `rejected` is a position in this tuple, and 0 means that it is usable.
REJECTIONS = ("", "other series", "revised", "incomplete")


@dataclass(frozen=True)
class Layout:
    """How the files that share one header were read. It is stored in the version and given back to the reader.

    Attributes
    ----------
    key : str
        Equal for files with the same headers, in any format, and different for all others.
    columns : Mapping[str, str]
        The header that was used for each of our columns.
    unused : tuple of str
        The other headers.
    date_order, decimal : str or None
        Whether the day or the month comes first, and the decimal mark. None until a file or the user has shown it.
    ends_with_newline : bool or None
        Whether the last row of a text file ended with a line break, so that a file without one has been cut.
    volume_unit, amount_unit : float or None
        How many shares, or how much plain currency, one unit of the column is, where its header says so. The
        reader does not multiply by them, because the numbers must confirm them first.
    usual_units : tuple of float or None
        The same two units, as the vendor with these headers usually writes them.
    basis, stamp, calendar, zone : str or None
        What the headers suggest about the prices and the times.
    series : {"price", "rate"} or None
        What the header of a close that stands alone says that the series are.
    kept : Mapping[str, str]
        The header of each other column that is kept, by its name in the dataset.
    borrowed : bool
        True if the layout was settled for another source with the same headers. A file's own proof of its date
        order or decimal mark then wins, and `ends_with_newline` is ignored.
    """

    key: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    date_order: Literal["day-first", "month-first"] | None = None
    decimal: str | None = None
    ends_with_newline: bool | None = None
    volume_unit: float | None = None
    amount_unit: float | None = None
    usual_units: tuple[float, float] | None = None
    basis: Basis = "unknown"
    stamp: Stamp | None = None
    calendar: str | None = None
    zone: str | None = None
    series: SeriesKind | None = None
    kept: Mapping[str, str] = field(default_factory=dict)
    borrowed: bool = False


@dataclass(frozen=True)
class RawBars:
    """Rows of one layout, in any order.

    Attributes
    ----------
    symbols : list of str
        The canonical symbols.
    rows : Rows
        `symbol` is a position in `symbols`, and `file` one in `files`. `stamp` is the date or time on the clock that
        it was written in, and `offset` is that clock's minutes east of UTC, as float32, or NaN where the stamp
        names no zone. `saved` is when the row was saved or downloaded, in UTC. All of `VALUES` are present, as
        float64 with NaN for a blank, and any of `ACTIONS` may be; `adj_factor` multiplies prices. Two columns are
        optional: `rejected` (int8, see `REJECTIONS`), and `unterminated`, which is true on the last row of a text
        file that has no final line break, since its last value may have been cut.
    layout : Layout
        How the rows were read.
    files : tuple of str
        The names of the files.
    interval : str or None
        The length of a bar, where a service states it.
    listed : Mapping[str, numpy.datetime64]
        The first trading date of each symbol's present holder, where a service states it.
    calendars : Mapping[str, str]
        Each symbol's calendar, where a service states it.
    remarks : int
        How many lines below the header were no bars at all, such as notes and totals. Empty lines do not count.
    """

    symbols: list[str]
    rows: Rows
    layout: Layout = field(default_factory=Layout)
    files: tuple[str, ...] = ("",)
    interval: str | None = None
    listed: Mapping[str, np.datetime64] = field(default_factory=dict)
    calendars: Mapping[str, str] = field(default_factory=dict)
    remarks: int = 0

    def __len__(self) -> int:
        return len(self.rows["stamp"])

    def only(self, wanted: set[str]) -> "RawBars":
        """The rows of the `wanted` symbols."""
        keep = np.array([symbol in wanted for symbol in self.symbols], bool)
        if keep.all():
            return self
        rows = take(self.rows, keep[self.rows["symbol"]])
        rows["symbol"] = (np.cumsum(keep, dtype=np.int32) - 1)[rows["symbol"]]
        return replace(self, symbols=[symbol for symbol in self.symbols if symbol in wanted], rows=rows)


@dataclass(frozen=True)
class SkippedFile:
    """A file of a folder, pattern or archive that holds no bars. `reason` completes "Skipped NAME, which ..."."""

    name: str
    reason: str


def kept_columns(rows: Mapping[str, object]) -> list[str]:
    """The keys of the file's other columns that are kept."""
    return [name for name in rows if name.startswith(KEPT)]


def price(rows: Rows, name: str, which: Array | slice = slice(None)) -> Array:
    """Some rows' open, high or low, or their close if that is all they have. This is for checks, and never stored."""
    values = rows[name][which]
    return np.where(np.isnan(values), rows["close"][which], values)


def traded_value(bars: Rows) -> Array:
    """The source's amount, or close times volume where it has none."""
    return np.where(np.isnan(bars["amount"]), bars["close"] * bars["volume"], bars["amount"])


def combine(pieces: Sequence[RawBars]) -> RawBars:
    """Join pieces that share a layout key, in order. The layout is the last piece's, which knows the most."""
    if len(pieces) == 1:
        return pieces[0]
    symbols = sorted({symbol for piece in pieces for symbol in piece.symbols})
    files = tuple(dict.fromkeys(file for piece in pieces for file in piece.files))
    positions = {"symbol": _positions(symbols), "file": _positions(files)}

    def column(piece: RawBars, name: str, like: Array) -> Array:
        if name in positions:
            names = piece.symbols if name == "symbol" else piece.files
            return np.array([positions[name][item] for item in names], np.int32)[piece.rows[name]]
        if name in piece.rows:
            return piece.rows[name]
        return np.full(len(piece), np.nan if like.dtype.kind == "f" else 0, like.dtype)

    examples = {name: values for piece in pieces for name, values in piece.rows.items()}
    return replace(
        pieces[-1],
        symbols=symbols,
        rows={name: np.concatenate([column(piece, name, like) for piece in pieces]) for name, like in examples.items()},
        files=files,
        listed={symbol: day for piece in pieces for symbol, day in piece.listed.items()},
        calendars={symbol: name for piece in pieces for symbol, name in piece.calendars.items()},
        remarks=sum(piece.remarks for piece in pieces),
    )


def _positions(names: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}
