"""Each symbol's bars during a build. Stored ones are read only as far back as something asks for them."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from featurestore.builder.bars import blocks
from featurestore.fingerprints import code_hash
from featurestore.hashing import hash_values
from featurestore.market import summaries
from featurestore.market.members import ALWAYS, OPEN
from featurestore.market.summaries import Summary
from featurestore.numeric.arrays import Rows, concat, take
from featurestore.numeric.spill import SpillableDict
from featurestore.store.checkpoints import Checkpoints
from featurestore.store.manifest import Manifest, Part, bucket_count, by_bucket
from featurestore.store.parts import READERS
from featurestore.store.versions import Store


def summaries_key(bars: Sequence[Part]) -> str:
    """Name the checkpoint that holds the summaries of these parts."""
    return hash_values(code_hash(summaries.__file__), [part.path for part in bars])


class BarSeries(Mapping[str, Rows]):
    """Each symbol's bars as the build goes on. This is the one thing in an ingest that changes.

    `series[symbol]` is a whole history, and reads all of the symbol's bucket. An append uses `summaries`, `recent`
    and `put_recent` instead.

    Parameters
    ----------
    store : Store
    base : Manifest or None
        The version whose bars it starts with.
    folder : Path
        Where to put the bars that do not fit in memory.

    Attributes
    ----------
    summaries : dict of str to Summary
        Each symbol's whole history in brief.
    spans : dict
        The first and last date of each symbol's bars.
    changed : dict
        For each symbol whose stored bars no longer hold, the first date that differs.
    """

    def __init__(self, store: Store, base: Manifest | None, folder: Path) -> None:
        self.summaries: dict[str, Summary] = {}
        self.spans: dict[str, tuple[np.datetime64, np.datetime64]] = {}
        self.changed: dict[str, np.datetime64] = {}
        self._store, self._held = store, SpillableDict(folder)
        self._unread: dict[int, list[Part]] = {}
        self._reading = threading.Lock()
        if base is None:
            return
        bars = base.table("bars")
        self._buckets = bucket_count(bars.rows)
        if (saved := Checkpoints(store, base.name).read(summaries_key(bars.parts))) is not None:
            self._unread = by_bucket(bars.parts)
            for symbol, summary in summaries.from_table(saved).items():
                self._describe(symbol, summary)
            return
        for parts in by_bucket(bars.parts).values():
            for symbol, rows in blocks.read_series(store, parts).items():
                self._hold(symbol, rows)

    def __len__(self) -> int:
        return len(self.summaries)

    def __iter__(self) -> Iterator[str]:
        return iter(self.summaries)

    def __contains__(self, symbol: object) -> bool:
        return symbol in self.summaries

    def __getitem__(self, symbol: str) -> Rows:
        if self._lacking(symbol):
            self.load({symbol: ALWAYS})
        return self._held[symbol]

    def last_date(self, symbol: str) -> np.datetime64:
        """Give the date of a symbol's last bar, or `ALWAYS` if it has none."""
        return self.spans[symbol][1] if symbol in self else ALWAYS

    def has_volume(self, symbol: str) -> bool:
        """Say whether any of a symbol's bars has a volume."""
        return symbol in self and bool(self.summaries[symbol].first_volume < OPEN)

    def recent(self, symbol: str, date: np.datetime64) -> Rows:
        """Give a symbol's bars from its last session before a date, or all of them if it has no such session."""
        start = self.summaries[symbol].session_before(date)
        if self._lacking(symbol):
            self.load({symbol: start})
        rows = self._held[symbol]
        return take(rows, slice(rows["date"].searchsorted(start), None))

    def loaded(self, symbol: str) -> Rows | None:
        """Give those of a symbol's bars that have been read so far."""
        return self._held.get(symbol)

    def put(self, symbol: str, rows: Rows | None, since: np.datetime64) -> None:
        """Give a symbol a whole history that differs from the date `since` on, or with None drop it."""
        self.changed[symbol] = min(since, self.changed.get(symbol, since))
        if rows is not None:
            self._hold(symbol, rows)
        elif symbol in self:
            del self.summaries[symbol], self.spans[symbol]
            self._held.pop(symbol, None)

    def put_recent(self, symbol: str, rows: Rows, since: np.datetime64) -> None:
        """Replace the bars that `recent` gave with these, which differ from the date `since` on."""
        if symbol not in self or rows["date"][0] <= self.spans[symbol][0]:
            self.put(symbol, rows, since)
            return
        held = self._held[symbol]
        start = int(held["date"].searchsorted(rows["date"][0]))
        if (summary := self.summaries[symbol].continued(rows, len(held["date"]) - start)) is None:
            whole = self[symbol]
            self.put(symbol, concat([take(whole, whole["date"] < rows["date"][0]), rows]), since)
            return
        self.changed[symbol] = min(since, self.changed.get(symbol, since))
        self._held[symbol] = concat([take(held, slice(start)), rows]) if start else rows
        self._describe(symbol, summary)

    def load(self, starts: Mapping[str, np.datetime64]) -> None:
        """Read the stored bars of some symbols' buckets, each back to the date that is given for it.

        One thread may call this while another reads the series, but not while another changes it.
        """
        with self._reading:
            if batches := self._take_unread(starts):
                with ThreadPoolExecutor(READERS) as pool:
                    list(pool.map(self._read, batches))

    def load_recent(self, dates: Mapping[str, np.datetime64]) -> None:
        """Read at once all that `recent` will need for these symbols and dates."""
        self.load({symbol: self.summaries[symbol].session_before(dates[symbol]) for symbol in dates if symbol in self})

    def clear(self) -> None:
        """Free the memory. Only the summaries remain."""
        self._held.clear()
        self._unread.clear()

    def _take_unread(self, starts: Mapping[str, np.datetime64]) -> list[list[Part]]:
        """Give each bucket's unread parts that reach past its symbols' dates, and count them as read."""
        wanted: dict[int, np.datetime64] = {}
        for symbol, start in starts.items() if self._unread else ():
            bucket = blocks.bucket_of(symbol, self._buckets)
            wanted[bucket] = min(start, wanted.get(bucket, start))
        batches = []
        for bucket, start in wanted.items():
            unread, count = self._unread.get(bucket, []), 0
            while count < len(unread) and blocks.period_end(unread[-1 - count].period) > start:
                count += 1
            if count:
                batches.append(unread[-count:])
                del unread[-count:]
        return batches

    def _read(self, parts: list[Part]) -> None:
        """Put some parts' bars before those that are held. A symbol that was replaced or dropped gets none."""
        for symbol, rows in blocks.read_series(self._store, parts).items():
            if symbol in self and self._lacking(symbol):
                self._held[symbol] = concat([rows, self._held[symbol]]) if symbol in self._held else rows

    def _lacking(self, symbol: str) -> int:
        """Count a symbol's bars that have not been read."""
        return self.summaries[symbol].bars - (self._held.length(symbol) if symbol in self._held else 0)

    def _hold(self, symbol: str, rows: Rows) -> None:
        self._held[symbol] = rows
        self._describe(symbol, Summary.of(rows))

    def _describe(self, symbol: str, summary: Summary) -> None:
        self.summaries[symbol], self.spans[symbol] = summary, (summary.first, summary.last)
