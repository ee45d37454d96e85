"""Update a table of events once the dataset's bars, and so each symbol's exchange, are known."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from featurestore.errors import FeaturestoreError, some
from featurestore.hashing import hash_values
from featurestore.market import renames as renaming
from featurestore.market.events.chunks import (
    KEY_TYPES,
    SortedEvents,
    Spool,
    fits_one_batch,
    key_ranges,
    touched_chunks,
    with_schema,
)
from featurestore.market.events.files import EventFile
from featurestore.market.events.keys import SEPARATORS, one_symbol_a_row, renamed, timed
from featurestore.market.events.merging import merge_events
from featurestore.market.events.notes import Ledger, reading_note
from featurestore.market.events.reading import RawEvents
from featurestore.market.events.rereading import NEW, Rereading, as_stored_before, refuse_cut_row, side_by_side
from featurestore.market.events.settings import EVERY_SYMBOL, EventOptions, Settled
from featurestore.market.renames import RENAME_SLACK, Rename


@dataclass(frozen=True)
class EventUpdate:
    """An updated table.

    Parameters
    ----------
    rows : SortedEvents
        All rows, sorted by `symbol` and `known_at`, which is in UTC.
    settled : dict
        How the file was read, as JSON. The next update takes it in `StoredEvents`.
    notes : list of str
        For the user: how the file was read, and what became of each row and column. Empty if nothing changed.
    """

    rows: SortedEvents
    settled: dict[str, Any]
    notes: list[str]


def update_events(
    raw: RawEvents, *, zones: Mapping[str, str], default_zone: str, scratch: Path, renames: Sequence[Rename] = ()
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
    scratch : Path
        The folder for a temporary file, which a long table needs.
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
    >>> update = update_events(raw, zones={"KO": "America/New_York"}, default_zone="UTC", scratch=Path())
    >>> str(update.rows.table()["known_at"][0])
    '2024-02-13 11:55:00+00:00'
    """
    stored, options, spool = raw.stored, raw.options, Spool(scratch)
    before = Settled(**stored.settled) if stored else Settled()
    # A feed may go on using a ticker for some weeks. That is no other company's while the ticker has no bars.
    lenient = [*renames, *(replace(one, date=one.date + RENAME_SLACK) for one in renames if one.old not in zones)]
    zone_of = {rename.old: zones[rename.new] for rename in renames if rename.new in zones} | dict(zones)
    elsewhere = {symbol: zone for symbol, zone in zone_of.items() if zone != default_zone and not options.tz}
    whole_cells = set(filter(SEPARATORS.search, zones))
    market = hash_values(default_zone, elsewhere, sorted(whole_cells), renaming.to_json(lenient))
    if raw.read_anyway and market != before.market:
        raw = raw.read_anyway()
    applied = renaming.from_json(before.renames)
    if pending := [rename for rename in lenient if rename not in applied]:
        before = replace(before, renames=renaming.to_json({*applied, *lenient}))
    rows = raw.stored.rows if raw.stored else None
    if rows and _symbols(rows, {rename.old for rename in pending}):
        rows = SortedEvents(rows.schema, spool.chunks(renamed(batch, pending) for batch in rows.batches()))
    if raw.file is None:
        assert rows is not None
        return EventUpdate(rows, asdict(before), [])

    sample, ledger, with_bars = raw.file.sample, Ledger(), {*zones, EVERY_SYMBOL}
    settled = replace(sample.settled, renames=before.renames, digest=raw.digest, market=market)
    settled = replace(settled, zone=options.tz or default_zone, zones={} if options.tz else before.zones)
    reader = _Reader(raw.file, settled, elsewhere, whole_cells, lenient, ledger)
    new = SortedEvents(_schema(raw.file.types), spool.chunks(reader.tables(rows)))
    settled = reader.settled
    if with_bars.isdisjoint(ledger.symbols) and not (rows and _symbols(rows, with_bars)):
        raise FeaturestoreError(
            f"{sample.name} has {some(sorted(ledger.symbols), 3)}, and none of the dataset's symbols; "
            "check their spelling."
        )
    changed = stored and (options, settled.zone, settled.zones) != (stored.options, before.zone, before.zones)
    if stored and rows and raw.as_before and changed:
        with suppress(FeaturestoreError):  # A file that the previous options cannot read was not stored under them.
            both = _schema(raw.as_before.types | {NEW + column.name: column.type for column in new.schema})
            lines = spool.chunks(reader.both_readings(raw.as_before, stored.options, before))
            rows = (rereading := Rereading(SortedEvents(both, lines))).applied_to(rows, spool)
            ledger.reread = rereading.changed
    schema = _schema({name: pa.float64() if kind == "number" else pa.string() for name, kind in raw.columns.items()})
    merged, notes = _laid_over(rows or SortedEvents(new.schema), new, schema, spool, ledger), []
    if not stored or options != stored.options or settled.names != before.names:
        notes.append(reading_note(sample, options, settled))
    if notes or ledger.reread or ledger.added or ledger.corrected:
        notes.append(ledger.note(sample, with_bars))
    return EventUpdate(merged, asdict(settled), notes)


@dataclass
class _Reader:
    """Turns a file's pieces into tables with keys. `settled` and `ledger` take in what the pieces show.

    `elsewhere` has the symbols that are not in the default zone, and `whole_cells` those that look like a list.
    """

    file: EventFile
    settled: Settled
    elsewhere: Mapping[str, str]
    whole_cells: set[str]
    renames: Sequence[Rename]
    ledger: Ledger

    def tables(self, stored: SortedEvents | None) -> Iterator[pa.Table]:
        for written in self.file.pieces():
            piece = one_symbol_a_row(written, self.whole_cells)
            zones = {symbol: self.elsewhere[symbol] for symbol in piece.symbols if symbol in self.elsewhere}
            shown = {name: getattr(piece.settled, name) for name in ("date_order", "decimal", "has_clock")}
            self.settled = replace(self.settled, zones=self.settled.zones | zones, **shown)
            rows = renamed(timed(piece, self.settled), self.renames)
            self.ledger.symbols.update(rows["symbol"].unique().to_pylist())
            self.ledger.skipped += piece.skipped
            if stored:
                refuse_cut_row(piece, rows[-1:], stored)
            yield rows

    def both_readings(self, as_before: EventFile, options: EventOptions, before: Settled) -> Iterator[pa.Table]:
        """Give each line as the previous update would have stored it, beside today's reading."""
        keyed = partial(one_symbol_a_row, known=self.whole_cells)
        for old, new in zip(map(keyed, as_before.pieces()), map(keyed, self.file.pieces()), strict=True):
            earlier = renamed(as_stored_before(old, options, before, self.settled), self.renames)
            yield side_by_side(earlier, renamed(timed(new, self.settled), self.renames))


def _laid_over(
    stored: SortedEvents, new: SortedEvents, schema: pa.Schema, spool: Spool, ledger: Ledger
) -> SortedEvents:
    """Merge the new rows with the stored chunks that they fall into, a batch at a time. The others stay as they are."""
    everything = stored.schema != schema or fits_one_batch([*stored.chunks, *new.chunks])
    if everything or not all(chunk.part for chunk in stored.chunks):
        touched = stored
    else:
        touched = replace(stored, chunks=touched_chunks(stored.chunks, new.chunks))

    def batches() -> Iterator[pa.Table]:
        for keys in key_ranges([*touched.chunks, *new.chunks]):
            merged = merge_events(touched.table(*keys), new.table(*keys))
            for outcome in ("added", "corrected", "repeated", "duplicates"):
                setattr(ledger, outcome, getattr(ledger, outcome) + getattr(merged, outcome))
            yield with_schema(merged.rows, schema)

    kept = [chunk for chunk in stored.chunks if chunk not in touched.chunks]
    return SortedEvents(schema, [*kept, *spool.chunks(batches())], len(stored))


def _schema(types: Mapping[str, pa.DataType]) -> pa.Schema:
    return pa.schema(KEY_TYPES | dict(types))


def _symbols(rows: SortedEvents, wanted: set[str]) -> set[str]:
    """Find which of some symbols have rows."""
    chunks = rows.chunks if wanted else ()
    return wanted & {symbol for chunk in chunks for symbol in chunk.read(["symbol"])["symbol"].unique().to_pylist()}
