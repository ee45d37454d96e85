"""Update a table of events once the dataset's bars, and so each symbol's exchange, are known."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from featurestore.errors import FeaturestoreError, some
from featurestore.formatting import counted
from featurestore.market import renames as renaming
from featurestore.market.events.merging import Merged, equal_rows, merge_events
from featurestore.market.events.reading import EventFile, RawEvents, cut_file
from featurestore.market.events.settings import EVERY_SYMBOL, KEYS, EventOptions, Settled
from featurestore.market.renames import RENAME_SLACK, Rename, current_tickers
from featurestore.market.symbols import canonical
from featurestore.market.timing import converted


@dataclass(frozen=True)
class EventUpdate:
    """An updated table.

    Parameters
    ----------
    rows : pyarrow.Table
        All rows, sorted by `symbol` and `known_at`, which is in UTC.
    settled : dict
        How the file was read, as JSON. The next update takes it in `StoredEvents`.
    notes : list of str
        For the user: how the file was read, and what became of each row and column. Empty if nothing changed.
    """

    rows: pa.Table
    settled: dict[str, Any]
    notes: list[str]


def update_events(
    raw: RawEvents, *, zones: Mapping[str, str], default_zone: str, renames: Sequence[Rename] = ()
) -> EventUpdate:
    """Time a file's rows, file them under their companies' latest tickers, and lay them over the stored rows.

    A time with no zone is in the `tz` of the options, or else in the zone of the symbol's exchange. A plain date is
    known once that day has ended, since its hour is unknown.

    Parameters
    ----------
    raw : RawEvents
        What `read_events` gave.
    zones : mapping
        The time zone of each symbol that has bars.
    default_zone : str
        The zone for market-wide rows, and for symbols without bars.
    renames : sequence of Rename
        The renames that the dataset's bars follow.

    Returns
    -------
    EventUpdate

    Examples
    --------
    >>> from featurestore.market.events import read_events
    >>> frame = pd.DataFrame({"symbol": ["KO"], "announced": ["2024-02-13 06:55"], "eps": [0.49]})
    >>> raw = read_events(frame, EventOptions(known_at="announced"))
    >>> update = update_events(raw, zones={"KO": "America/New_York"}, default_zone="UTC")
    >>> str(update.rows["known_at"][0])
    '2024-02-13 11:55:00+00:00'
    """
    raw = replace(raw, file=_one_symbol_a_row(raw.file, zones), as_before=_one_symbol_a_row(raw.as_before, zones))
    file, stored, options = raw.file, raw.stored, raw.options
    before = Settled(**stored.settled) if stored else Settled()
    # A feed may go on using a ticker for some weeks. That is no other company's while the ticker has no bars.
    applied = renaming.from_json(before.renames)
    lenient = [*renames, *(replace(one, date=one.date + RENAME_SLACK) for one in renames if one.old not in zones)]
    pending = [rename for rename in lenient if rename not in applied]
    if stored and file is None and not pending:
        return EventUpdate(stored.rows, dict(stored.settled), [])
    rows = _renamed(stored.rows.to_pandas(), pending) if stored else None
    settled = replace(file.settled if file else before, renames=renaming.to_json({*applied, *lenient}))
    if file is None:
        assert rows is not None
        ordered = rows.sort_values(list(KEYS), kind="stable")
        return EventUpdate(_to_table(ordered, raw), asdict(settled), [])

    zone_of = {rename.old: zones[rename.new] for rename in renames if rename.new in zones} | dict(zones)
    elsewhere = {
        symbol: zone_of[symbol] for symbol in file.symbols if zone_of.get(symbol, default_zone) != default_zone
    }
    settled = replace(settled, zone=options.tz or default_zone, zones={} if options.tz else before.zones | elsewhere)
    new = _renamed(_timed(file, settled), lenient)
    has_bars = new["symbol"].isin([*zones, EVERY_SYMBOL])
    if not has_bars.any() and (rows is None or not rows["symbol"].isin([*zones, EVERY_SYMBOL]).any()):
        raise FeaturestoreError(
            f"{file.name} has {some(file.symbols, 3)}, and none of the dataset's symbols; check their spelling."
        )
    reread = 0
    if rows is None:
        rows = new.iloc[:0]
    else:
        _refuse_cut_row(file, rows, new)
        if (earlier := _read_as_before(raw, before, settled)) is not None:
            rows, reread = _reread(rows, _renamed(earlier, lenient), new)
    distinct = new.drop_duplicates(ignore_index=True)
    merged = merge_events(rows, distinct)
    notes = []
    if not stored or options != stored.options or settled.names != before.names:
        notes.append(_reading_note(file, options, settled))
    if notes or reread or merged.added or merged.corrected:
        notes.append(_ledger_note(file, merged, len(new) - len(distinct), reread, new["symbol"][~has_bars]))
    return EventUpdate(_to_table(merged.rows, raw), asdict(settled), notes)


def _one_symbol_a_row(file: EventFile | None, known: Collection[str]) -> EventFile | None:
    """Repeat each row that names several symbols, once for each. A cell that is a `known` ticker stays whole."""
    if file is None:
        return None
    lists = [[cell] if cell in known else _listed_symbols(cell) for cell in file.symbols]
    if all(listed == [cell] for listed, cell in zip(lists, file.symbols, strict=True)):
        return file
    symbols = sorted({symbol for listed in lists for symbol in listed})
    position = {symbol: code for code, symbol in enumerate(symbols)}
    codes = pa.array([[position[symbol] for symbol in listed] for listed in lists]).take(file.codes)
    rows, stamps = codes.value_parent_indices().to_numpy(), file.stamps
    return replace(
        file,
        symbols=symbols,
        codes=codes.flatten().to_numpy(),
        stamps=replace(stamps, values=stamps.values[rows], local=stamps.local[rows], is_date=stamps.is_date[rows]),
        values={name: column.take(rows) for name, column in file.values.items()},
    )


def _listed_symbols(cell: str) -> list[str]:
    """Split a cell at its separators. A list that pandas saved as CSV also has brackets and quotes."""
    bracketed = cell.startswith("[")
    pieces = (piece.strip(" []'\"" if bracketed else " ") for piece in re.split(r"[,;|]", cell))
    return list(dict.fromkeys(canonical(piece) for piece in pieces if piece)) or [cell]


def _timed(file: EventFile, settled: Settled) -> pd.DataFrame:
    """Give a file's rows with `known_at` as an instant."""
    stamps = file.stamps.values + file.stamps.is_date * np.timedelta64(1, "D")
    if not file.stamps.zoned:
        zones = [settled.zones.get(symbol, settled.zone or "UTC") for symbol in file.symbols]
        for zone in set(zones):
            stamps = converted(stamps, (np.array(zones) == zone)[file.codes], zone, "UTC", late=True)
    keys = {"symbol": pa.array(file.symbols).take(file.codes), "known_at": pa.array(stamps, pa.timestamp("us", "UTC"))}
    return pa.table(keys | file.values).to_pandas()


def _renamed(rows: pd.DataFrame, renames: Sequence[Rename]) -> pd.DataFrame:
    if not renames:
        return rows
    codes, symbols = pd.factorize(rows["symbol"])
    symbols, codes = current_tickers(list(symbols), codes, rows["known_at"].to_numpy("M8[us]"), renames)
    return rows.assign(symbol=pd.array(symbols, "str")[codes])


def _read_as_before(raw: RawEvents, before: Settled, now: Settled) -> pd.DataFrame | None:
    """Give the file's rows as the previous update would have stored them, if that can differ from today's reading."""
    file, stored = raw.as_before, raw.stored
    if file is None or stored is None:
        return None
    if before.zone is None:  # Store format 1 took every midnight for a plain date.
        midnight = (file.stamps.values == file.stamps.values.astype("M8[D]")) & (not file.stamps.zoned)
        file = replace(file, stamps=replace(file.stamps, is_date=midnight))
        return _timed(file, Settled(zone=stored.options.tz or now.zone))
    if (raw.options, now.zone, now.zones) != (stored.options, before.zone, before.zones):
        return _timed(file, before)
    return None


def _reread(stored: pd.DataFrame, earlier: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Give the stored rows that came from this file their new reading, so that a mended `--tz` leaves no wrong twin.

    `earlier` and `new` are the same lines of the file, read in the two ways. Returns the rows, and how many changed.
    """
    columns = [name for name in new if name in stored and name in earlier]
    lines = earlier.index[~earlier.duplicated()]
    target = equal_rows(stored, earlier.loc[lines], columns)
    lines, target = lines[target >= 0], target[target >= 0]
    old, fresh = stored.loc[target, columns], new.loc[lines, columns].set_axis(target)
    rows = pd.concat([stored.drop(index=target), stored.loc[target].assign(**dict(fresh.items()))]).sort_index()
    return rows, int((old.ne(fresh) & old.notna()).any(axis=1).sum())


def _refuse_cut_row(file: EventFile, stored: pd.DataFrame, new: pd.DataFrame) -> None:
    """Refuse a last line that has no line break and is the beginning of a stored row.

    Files typed by hand often lack the last line break, so that alone proves nothing.
    """
    if file.open_cell is None or file.open_cell[0] not in stored or file.open_cell[0] not in new:
        return
    (column, cell), last = file.open_cell, new.iloc[-1]
    others = [name for name in new if name in stored and name not in (column, "text_id") and pd.notna(last[name])]
    twins = stored.loc[stored[others].eq(last[others]).all(axis=1), column].dropna()
    if twins.eq(last[column]).any():
        return
    if column == "known_at":
        lost_days = 31 if len(cell) < len("2020-01-31") else 1
        cut = ((twins - last[column]).abs() <= pd.Timedelta(days=lost_days)).any()
    elif pd.api.types.is_float_dtype(twins):
        cut = any(_digits(f"{value:.15f}").startswith(_digits(cell)) for value in twins)
    else:
        cut = twins.str.casefold().str.startswith(cell.casefold()).any()
    if cut:
        raise cut_file(file.name)


def _digits(number: str) -> str:
    return re.sub(r"\D", "", re.split("[eE]", number)[0]).lstrip("0")


def _to_table(rows: pd.DataFrame, raw: RawEvents) -> pa.Table:
    types = {"symbol": pa.string(), "known_at": pa.timestamp("us", "UTC")}
    types |= {name: pa.float64() if kind == "number" else pa.string() for name, kind in raw.columns.items()}
    columns = {name: pa.array(rows[name], from_pandas=True).cast(kind) for name, kind in types.items()}
    return pa.table(columns).combine_chunks()


def _reading_note(file: EventFile, options: EventOptions, settled: Settled) -> str:
    zone = "their own zone" if file.stamps.zoned else options.tz or "the zone of each symbol's exchange"
    times = "plain dates, known at the end of the day" if file.stamps.is_date.all() else "times"
    found = [f"{options.known_at} has {times} in {zone}" + (f", {settled.date_order}" if settled.date_order else "")]
    headers = {name: header for header, name in settled.names.items()}
    for kind, wanted in (("numbers", True), ("text", False)):
        names = [
            name if headers.get(name, name).lower() == name else f"{name} (from {headers[name]!r})"
            for name, values in file.values.items()
            if pa.types.is_floating(values.type) == wanted and name != "text_id"
        ]
        found += [f"{kind}: {some(names, 20)}"] if names else []
    found += ["decimal commas"] if settled.decimal == "," else []
    return f"{file.name} was read as follows: {'; '.join(found)}."


def _ledger_note(file: EventFile, merged: Merged, duplicates: int, reread: int, without_bars: pd.Series) -> str:
    outcomes = {
        "added": merged.added,
        "corrected": merged.corrected,
        "stored already": merged.repeated,
        "left out as identical to another row": duplicates,
    }
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
    remarks = (
        (True, f"{file.name} has {counted(sum(outcomes.values()), 'row')}: {counts}."),
        (reread, f"The new way of reading it changed {reread:,} stored rows."),
        (len(without_bars), f"Stored for symbols without bars: {some(sorted(set(without_bars)))}."),
        (file.skipped, f"Empty lines, titles and footers passed over: {file.skipped:,}."),
        (file.empty_columns, f"Unused, because empty: {some(file.empty_columns, 20)}."),
    )
    return " ".join(remark for applies, remark in remarks if applies)
