"""A user's own data: rows about a symbol, or about the whole market, with the time when each became known.

1. `read_events` reads the file. It needs no bars, and tells the table's columns (reading.py, files.py).
2. `update_events` turns the file's times into instants once each symbol's exchange is known, and lays the rows over
   the stored ones (updating.py, keys.py, merging.py). A long table is merged a batch at a time (chunks.py).
3. `EventColumn` puts a column's values on the bars, in its unit and for its periods (asof.py, units.py, periods.py).
"""

from featurestore.market.events.asof import EventColumn
from featurestore.market.events.chunks import SortedEvents
from featurestore.market.events.reading import RawEvents, StoredEvents, read_events
from featurestore.market.events.settings import EVERY_SYMBOL, KEYS, EventOptions
from featurestore.market.events.updating import EventUpdate, update_events

__all__ = [
    "EVERY_SYMBOL",
    "KEYS",
    "EventColumn",
    "EventOptions",
    "EventUpdate",
    "RawEvents",
    "SortedEvents",
    "StoredEvents",
    "read_events",
    "update_events",
]
