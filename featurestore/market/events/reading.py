"""Set a user's file of events beside the stored table that it updates, and tell the columns that they will make."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import featurestore
from featurestore.errors import FeaturestoreError, unknown
from featurestore.hashing import hash_file, hash_values
from featurestore.market.events.asof import EventColumn
from featurestore.market.events.chunks import Chunk, SortedEvents
from featurestore.market.events.columns import plain_name
from featurestore.market.events.files import EventFile, read_file, read_periods, text_columns
from featurestore.market.events.periods import usual_months
from featurestore.market.events.settings import KEYS, EventOptions, Settled
from featurestore.market.events.units import given_unit_and_basis, implied_unit


@dataclass(frozen=True)
class StoredEvents:
    """A table of the previous version.

    Parameters
    ----------
    rows : SortedEvents
        The stored rows.
    options : EventOptions
        The options with which its last file was read.
    settled : mapping
        The `settled` of the update that made it. It is empty for a table of store format 1.
    """

    rows: SortedEvents
    options: EventOptions
    settled: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RawEvents:
    """A file beside the stored table that it updates. Either may be missing.

    `as_before` is the same file read with the previous options, which shows the stored rows that came from it. A file
    that the last update read in the same way is left unread, and `read_anyway` then reads it.
    """

    options: EventOptions
    stored: StoredEvents | None
    file: EventFile | None = None
    as_before: EventFile | None = None
    digest: str | None = None
    read_anyway: "Callable[[], RawEvents] | None" = None

    @property
    def columns(self) -> dict[str, str]:
        """The kind, `number` or `text`, of each column that the updated table has after its keys."""
        types = {column.name: column.type for column in self.stored.rows.schema} if self.stored else {}
        types |= self.file.types if self.file else {}
        return {
            name: "number" if pa.types.is_floating(kind) else "text" for name, kind in types.items() if name not in KEYS
        }

    def numbers(
        self, table: str, units: Mapping[str, str], max_age: np.timedelta64 | None, *, year_to_date: bool = False
    ) -> list[EventColumn]:
        """Describe the columns of numbers.

        Parameters
        ----------
        table : str
            The table's name.
        units : mapping
            The units that the user gave, by column or header. The others follow from the columns' names, if they can.
        max_age : timedelta64, optional
            How long a value holds.
        year_to_date : bool
            Whether the values are sums since the first of January.

        Returns
        -------
        list of EventColumn
        """
        names = [name for name, kind in self.columns.items() if kind == "number"]
        earlier = self.stored.settled.get("names", {}) if self.stored else {}
        headers = self.file.sample.settled.names if self.file else earlier
        given = {headers.get(name, name): given_unit_and_basis(unit) for name, unit in units.items()}
        for name in given.keys() - set(names):
            raise unknown("column of numbers", name, names, table)
        if year_to_date and not self.options.period:
            raise FeaturestoreError("--year-to-date needs --period, the column that says where each sum ends.")
        months = self._period_months() if "period" in self.columns else None
        columns = []
        for name in names:
            unit, basis = given.get(name) or ("none" if self.options.market_wide else implied_unit(name), "published")
            columns.append(EventColumn(table, name, unit, max_age, months, year_to_date, basis=basis))
        return columns

    def _period_months(self) -> int:
        distinct = pd.DataFrame(columns=["symbol", "period"])
        for rows in self._periods():
            distinct = pd.concat([distinct, rows.to_pandas()]).drop_duplicates()
        return usual_months(distinct["symbol"], distinct["period"])

    def _periods(self) -> Iterator[pa.Table]:
        if self.stored and "period" in self.stored.rows.schema.names:
            yield from (chunk.read(["symbol", "period"]) for chunk in self.stored.rows.chunks)
        for piece in self.file.pieces() if self.file and "period" in self.file.types else ():
            yield pa.table({"symbol": pa.array(piece.symbols).take(piece.codes), "period": piece.values["period"]})


def read_events(
    source: Path | pd.DataFrame | None, options: EventOptions, stored: StoredEvents | None = None
) -> RawEvents:
    """Read a file of events as the table's earlier files were read.

    Parameters
    ----------
    source : Path, DataFrame or None
        The new rows. With None, the stored rows are all that there is.
    options : EventOptions
        How to read them.
    stored : StoredEvents, optional
        The table that they update.

    Returns
    -------
    RawEvents
        The input of `update_events`. Its `columns` are those that the updated table will have.

    Examples
    --------
    >>> frame = pd.DataFrame({"symbol": ["KO"], "announced": ["2024-02-13 06:55"], "EPS (adj.)": [0.49]})
    >>> read_events(frame, EventOptions(known_at="announced")).columns
    {'eps_adj': 'number'}
    """
    if source is None:
        return RawEvents(options, stored)
    content = hash_file(source) if isinstance(source, Path) and source.is_file() else None
    digest = content and hash_values(content, str(source), asdict(options), featurestore.__version__)
    if stored and digest and digest == stored.settled.get("digest"):
        return RawEvents(options, stored, read_anyway=partial(_read, source, options, stored, digest))
    return _read(source, options, stored, digest)


def _read(
    source: Path | pd.DataFrame, options: EventOptions, stored: StoredEvents | None, digest: str | None
) -> RawEvents:
    if stored is None:
        file = read_file(source, options, Settled(), {})
        if not options.text and not any(map(pa.types.is_floating, file.types.values())):
            raise FeaturestoreError(f"{file.sample.name} has no column of numbers; name its text with --text.")
        return RawEvents(options, None, file, digest=digest)
    settled, rows = Settled(**stored.settled), stored.rows
    if (options.text, options.period) != (stored.options.text, stored.options.period):
        rows = _rearranged(rows, partial(_with_roles, stored.options, options, settled))
    file = read_file(source, options, settled, _types(rows))
    as_before = file if options == stored.options else None
    if as_before is None:
        with suppress(FeaturestoreError):  # A file that the previous options cannot read was not stored under them.
            as_before = read_file(source, stored.options, settled, _types(stored.rows))
    return RawEvents(options, replace(stored, rows=rows), file, as_before, digest)


def _types(rows: SortedEvents) -> dict[str, pa.DataType]:
    return {column.name: column.type for column in rows.schema}


def _rearranged(events: SortedEvents, change: Callable[[pa.Table], pa.Table]) -> SortedEvents:
    """Change the columns of each chunk as it is read."""

    def read(chunk: Chunk, columns: Any) -> pa.Table:
        rows = change(chunk.read(None))
        return rows.select(columns or rows.column_names)

    chunks = [Chunk(chunk.rows, chunk.size, partial(read, chunk)) for chunk in events.chunks]
    return SortedEvents(change(events.schema.empty_table()).schema, chunks)


def _with_roles(before: EventOptions, options: EventOptions, settled: Settled, rows: pa.Table) -> pa.Table:
    """Rearrange the stored columns where `text` or `period` now names another of them, or none."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    for role in ("text", "period"):
        old, new = (
            header and settled.names.get(header, plain_name(header))
            for header in (getattr(before, role), getattr(options, role))
        )
        if old == new or (old and new and new not in columns):  # In the second case, the header was only renamed.
            continue
        if old and role in columns:
            columns[old] = columns.pop(role)
        if role == "text":
            columns.pop("text_id", None)
        if new in columns:
            texts = columns.pop(new).combine_chunks().cast(pa.string())
            columns |= text_columns(texts) if role == "text" else {role: read_periods(new, texts, options, settled)}
    return pa.table(columns)
