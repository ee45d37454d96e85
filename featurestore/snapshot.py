"""One version of one dataset, open for reading."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from featurestore.locations import Location
from featurestore.store import catalog, history
from featurestore.store.manifest import Manifest, by_bucket
from featurestore.store.versions import Store
from featurestore.wording import counted

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    from PIL.Image import Image

    from featurestore.datasets.dataset import Dataset
    from featurestore.datasets.index import BarIndex
    from featurestore.datasets.inputs import Input
    from featurestore.datasets.labels import Label


def load(at: str | None = None, *, store: Location = None, cache: Location = None) -> "Snapshot":
    """Open `NAME`, `NAME@3` or `NAME@TAG`; with no name, the store's only dataset."""
    opened = Store.open(store, cache)
    return Snapshot(opened, opened.resolve(at))


def opened(snapshot: "Snapshot | str") -> "Snapshot":
    return load(snapshot) if isinstance(snapshot, str) else snapshot


class Snapshot:
    """It never changes and takes no lock, whatever is built meanwhile."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.manifest = store, manifest
        self.name, self.version = manifest.name, manifest.version

    def __repr__(self) -> str:
        market = self.manifest.market
        symbols = counted(market["symbols"], "symbol")
        return f"<{self.manifest.ref}: {symbols}, {market['first_date']} to {market['last_date']}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.store, self.manifest)

    def connect(self) -> "duckdb.DuckDBPyConnection":
        """A new in-memory DuckDB connection with a view for each table."""
        return catalog.connect(self.store, self.manifest)

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """Run a query. Pass values as `parameters` (`?` or `$name`), so that text stays text."""
        with catalog.explained():
            return self._connection.cursor().execute("SET TimeZone = 'UTC'").execute(query, parameters).df()

    def info(self) -> dict[str, Any]:
        """The recipe, the caveats, and each column's definition, unit, inputs and lineage."""
        return history.describe(self.store, self.manifest)

    def asof(self, events: "pd.DataFrame", columns: Sequence[str], *, max_age: Any = None) -> "pd.DataFrame":
        """`events` (symbol, time), whole and in order, with the latest values that were known at each time.

        A plain date means that session's close, and a time with no zone is the exchange's. Values older than
        `max_age` (such as "5D") are null.
        """
        from featurestore.datasets.asof import join

        return join(self.index, events, columns, max_age)

    def dataset(self, inputs: "Mapping[str, Input]", label: "Label | None" = None) -> "Dataset":
        """A sample for each member's bar at which every input is available."""
        from featurestore.datasets.dataset import Dataset

        return Dataset.of(self.index, inputs, label)

    def show(self, symbol: str, date: object) -> "Image":
        """One bar's chart, graph, values and text, as a picture."""
        from featurestore.datasets.picture import draw_bar

        return draw_bar(self.index, self.index.find(symbol, date))

    def check_data(self) -> "pd.DataFrame":
        """What looks wrong in the bars: symbol, date, fault, serious, detail."""
        import pandas as pd

        from featurestore.market import checks
        from featurestore.store.parts import read_bars, read_parts

        buckets, sessions = by_bucket(self.manifest.table("bars").parts).values(), self.index.sessions
        stored = [checks.findings(*read_bars(self.store, parts), sessions) for parts in buckets]
        aside = checks.set_aside(
            read_parts(self.store, self.manifest.table("faults").parts).to_pandas(date_as_object=False)
        )
        found = pd.concat([*stored, aside]).astype({"date": "M8[s]", "serious": bool})
        return found.sort_values(["symbol", "date", "fault"], ignore_index=True)

    @cached_property
    def index(self) -> "BarIndex":
        from featurestore.datasets.index import BarIndex

        return BarIndex(self.store, self.manifest)

    @cached_property
    def _connection(self) -> "duckdb.DuckDBPyConnection":
        return self.connect()
