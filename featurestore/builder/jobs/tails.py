"""The tail of a frame: each symbol's last rows, with the state that features carry. A checkpoint stores one bucket's.

A frame that begins with a tail gives the same bits as one that begins at the first bar. Where that cannot be made
sure of, `NeedsHistory` is raised.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from featurestore.builder.jobs.worker import FRAME_COLUMNS, WorkerContext, rows_by_part
from featurestore.builder.plugins.carry import Carry, NeedsHistory
from featurestore.builder.plugins.features import CrossSection, Frame
from featurestore.numeric.arrays import Array, Rows, ages, changes, take
from featurestore.store.checkpoints import Checkpoints
from featurestore.store.manifest import Part
from featurestore.store.parts import codes, read_bars

# Of a symbol that has had no bar for this long, a tail holds only the last one. It seldom comes back.
DORMANT_AFTER = np.timedelta64(366, "D")
BAR_COLUMNS = (*FRAME_COLUMNS, "position")
CARRIED = "carried "


@dataclass(frozen=True)
class Tail:
    """Some rows of each symbol, in order of time.

    Beside the `BAR_COLUMNS`, `rows` has each row's `age` in its listing, whether its symbol is `dormant`, and the
    series that features carry, whose names begin with `CARRIED`.
    """

    symbols: list[str]
    rows: Rows


def load_frame(
    worker: WorkerContext, bars: Sequence[Part], parts: Sequence[Part], tail: Tail | None, keep: int, *, across: bool
) -> tuple[Frame, dict[Part, Array]]:
    """Load some of the parts `bars` after a tail, and say where each part's rows are in the frame.

    The frame will `keep` that many of each symbol's rows for the next tail.
    """
    symbols, rows = read_bars(worker.store, parts, FRAME_COLUMNS)
    read_order, starts = rows["position"], _starts(bars)
    rows["position"] = np.concatenate([starts[part] + np.arange(part.rows) for part in parts])[read_order]
    fresh, resumed = np.arange(len(read_order)), np.zeros(0, np.int64)
    if tail:
        if across and tail.rows["time"].max() >= rows["time"].min():  # Periods go by date, which differs by zone.
            raise NeedsHistory
        symbols, rows, places = _after(tail, symbols, rows)
        resumed, fresh = np.split(places, [len(tail.rows["time"])])
    frame = worker.frame_of(symbols, rows, bars, across=across)
    frame.carry = Carry(
        resumed,
        _dropped(frame, tail, resumed) if tail else 0,
        _last_rows(frame, keep) if keep else resumed[:0],
        {name.removeprefix(CARRIED): tail.rows[name] for name in tail.rows if name.startswith(CARRIED)} if tail else {},
    )
    row_at = np.empty(len(fresh), np.int64)
    row_at[read_order] = fresh
    return frame, rows_by_part(parts, row_at)


def carry_sections(frame: Frame, sections: Sequence[CrossSection]) -> None:
    """Carry the cross-sections, since a tail lacks the other symbols' rows from which its earlier ones were taken."""
    carry = frame.carry
    wanted = np.full(len(frame), len(carry.resumed) > 0)
    wanted[carry.kept] = ~_is_dormant(frame, carry.kept)
    wanted[carry.resumed] = False
    peers = np.flatnonzero(frame.member & np.isin(frame.bars["time"], np.unique(frame.bars["time"][wanted])))
    for level in sorted({section.level for section in sections}):
        numbered = {section: number for number, section in enumerate(sections) if section.level == level}
        missing = [section for section in numbered if section not in frame.memo]
        with np.errstate(all="ignore"):
            inputs = missing[0].inputs(missing, frame, peers) if missing and len(peers) else None
            found = iter(() if inputs is None else missing[0].statistics(missing, frame, peers, inputs))
            for section, number in numbered.items():
                if (values := frame.memo.get(section)) is None:
                    values = np.full(len(frame), np.nan)
                    values[peers] = next(found, np.nan)
                carry.keep(name := f"cross-section {number}", carry.restore(name, values))
                if len(carry.resumed):  # Otherwise these are only the last rows' values.
                    frame.memo[section] = values


def cut(frame: Frame) -> Tail:
    """Take the tail of a frame whose features have been computed."""
    kept = frame.carry.kept
    rows = {name: frame.bars[name][kept] for name in BAR_COLUMNS}
    rows |= {"age": (frame.age + frame.carry.dropped)[kept].astype(np.int64), "dormant": _is_dormant(frame, kept)}
    return Tail(frame.symbols, rows | {CARRIED + name: values for name, values in frame.carry.saved.items()})


def write(worker: WorkerContext, bars: Sequence[Part], tail: Tail, keys: Mapping[Part, str]) -> None:
    """Store the rows of some buckets as checkpoints. `keys` has each one's key, by the block that it follows."""
    starts, positions = _starts(bars), tail.rows["position"]
    for block, key in keys.items():
        first = _bucket_start(starts, block.bucket)
        rows = take(tail.rows, (positions >= first) & (positions < starts[block] + block.rows))
        present, code = np.unique(rows["symbol"], return_inverse=True)
        symbols = pa.DictionaryArray.from_arrays(code.astype(np.int32), [tail.symbols[index] for index in present])
        table = pa.table(rows | {"symbol": symbols, "position": rows["position"] - first})
        Checkpoints(worker.store, worker.draft.name).write(key, table)


def read(worker: WorkerContext, bars: Sequence[Part], keys: Mapping[Part, str]) -> Tail:
    """Join the checkpoints of some buckets, which `write` stored."""
    tables = worker.store.files.map(Checkpoints(worker.store, worker.draft.name).read, keys.values())
    if len(sound := [table for table in tables if table is not None]) < len(tables):
        raise NeedsHistory
    shared = sorted(set.intersection(*(set(table.column_names) for table in sound)))
    joined, starts = pa.concat_tables(table.select(shared) for table in sound), _starts(bars)
    symbols, code = codes(joined["symbol"])
    rows = {name: joined[name].to_numpy() for name in shared if name != "symbol"}
    firsts = np.repeat([_bucket_start(starts, block.bucket) for block in keys], list(map(len, sound)))
    return Tail(symbols, rows | {"symbol": code, "position": rows["position"] + firsts})


def _starts(bars: Sequence[Part]) -> dict[Part, int]:
    """Give the position of each part's first row."""
    return dict(zip(bars, accumulate((part.rows for part in bars), initial=0), strict=False))


def _bucket_start(starts: Mapping[Part, int], bucket: int) -> int:
    return next(start for part, start in starts.items() if part.bucket == bucket)


def _after(tail: Tail, symbols: list[str], rows: Rows) -> tuple[list[str], Rows, Array]:
    """Put each symbol's rows after its tail. Also say where the tail's rows, and then the others, have gone."""
    everyone = sorted({*tail.symbols, *symbols})
    number = {symbol: index for index, symbol in enumerate(everyone)}
    joined = {name: np.concatenate([tail.rows[name], rows[name]]) for name in BAR_COLUMNS}
    joined["symbol"] = np.concatenate(
        [
            np.array([number[symbol] for symbol in names], np.int32)[own["symbol"]]
            for names, own in ((tail.symbols, tail.rows), (symbols, rows))
        ]
    )
    order = np.argsort(joined["symbol"].astype(np.min_scalar_type(len(everyone))), kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return everyone, take(joined, order), places


def _dropped(frame: Frame, tail: Tail, resumed: Array) -> Array:
    """Count, for each row, its listing's bars that lie before the tail."""
    after_dormant = resumed[tail.rows["dormant"]] + 1
    if frame.age[after_dormant[after_dormant < len(frame)]].any():
        raise NeedsHistory
    dropped = np.zeros(len(frame), np.int64)
    dropped[resumed] = tail.rows["age"] - frame.age[resumed]
    return dropped[np.arange(len(frame)) - frame.age]


def _last_rows(frame: Frame, count: int) -> Array:
    """Give each symbol's last `count` rows, or only its last one if it is dormant."""
    to_go = ages(changes(frame.bars["symbol"][::-1]))[::-1]
    rows = np.flatnonzero(to_go < count)
    return rows[(to_go[rows] == 0) | ~_is_dormant(frame, rows)]


def _is_dormant(frame: Frame, rows: Array) -> Array:
    """Say for some rows whether their symbol's last bar is long past."""
    symbol, date = frame.bars["symbol"], frame.bars["date"]
    return date[symbol.searchsorted(symbol[rows], side="right") - 1] < date.max() - DORMANT_AFTER
