"""Recognise the stored rows that came from the file in hand: to read them anew, or to see that it is cut short."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from featurestore.market.events.chunks import SortedEvents, Spool, key_ranges, with_schema
from featurestore.market.events.files import EventPiece, cut_file
from featurestore.market.events.keys import timed
from featurestore.market.events.merging import equal_rows
from featurestore.market.events.settings import EventOptions, Settled

# Put before the name of a column that holds a line's new reading. No column's own name has a colon.
NEW = "new:"


def as_stored_before(piece: EventPiece, options: EventOptions, before: Settled, now: Settled) -> pa.Table:
    """Give some rows as the previous update would have stored them."""
    if before.zone is not None:
        return timed(piece, before)
    # Store format 1 took every midnight for a plain date.
    midnight = (piece.stamps.values == piece.stamps.values.astype("M8[D]")) & (not piece.stamps.zoned)
    return timed(replace(piece, stamps=replace(piece.stamps, is_date=midnight)), Settled(zone=options.tz or now.zone))


def side_by_side(earlier: pa.Table, new: pa.Table) -> pa.Table:
    """Join two readings of the same lines. The keys are those of the earlier one."""
    return pa.table([*earlier.columns, *new.columns], [*earlier.column_names, *(NEW + one for one in new.column_names)])


@dataclass
class Rereading:
    """Gives the stored rows that came from a file their new reading, so that a mended `--tz` leaves no wrong twin.

    `readings` has the file's lines `side_by_side`, and `changed` counts the stored rows that they altered.
    """

    readings: SortedEvents
    changed: int = 0

    def applied_to(self, stored: SortedEvents, spool: Spool) -> SortedEvents:
        """Give all the stored rows, in their new order."""
        return SortedEvents(stored.schema, spool.chunks(self._batches(stored)))

    def _batches(self, stored: SortedEvents) -> Iterator[pa.Table]:
        known = set(self.readings.schema.names)
        columns = [name for name in stored.schema.names if {name, NEW + name} <= known]
        for keys in key_ranges([*stored.chunks, *self.readings.chunks]):
            rows, lines = stored.table(*keys).to_pandas(), self.readings.table(*keys).to_pandas()
            lines = lines.drop_duplicates([name for name in lines if not name.startswith(NEW)])
            target = equal_rows(rows, lines, columns)
            lines, target = lines[target >= 0], target[target >= 0]
            old = rows.loc[target, columns]
            fresh = lines[[NEW + name for name in columns]].set_axis(columns, axis=1).set_axis(target)
            self.changed += int((old.ne(fresh) & old.notna()).any(axis=1).sum())
            rows = pd.concat([rows.drop(index=target), rows.loc[target].assign(**dict(fresh.items()))]).sort_index()
            yield with_schema(pa.Table.from_pandas(rows, preserve_index=False), stored.schema)


def refuse_cut_row(piece: EventPiece, last_row: pa.Table, stored: SortedEvents) -> None:
    """Refuse a last line that has no line break and is the beginning of a stored row.

    Files typed by hand often lack the last line break, so that alone proves nothing.
    """
    shared = [name for name in last_row.column_names if name in stored.schema.names]
    if piece.open_cell is None or piece.open_cell[0] not in shared:
        return
    (column, cell), last = piece.open_cell, last_row.to_pandas().iloc[0]
    others = [name for name in shared if name not in (column, "text_id") and pd.notna(last[name])]
    batches = (batch.to_pandas() for batch in stored.batches())
    twins = pd.concat(rows.loc[rows[others].eq(last[others]).all(axis=1), column].dropna() for rows in batches)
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
        raise cut_file(piece.name)


def _digits(number: str) -> str:
    return re.sub(r"\D", "", re.split("[eE]", number)[0]).lstrip("0")
