"""One version of one dataset, open for reading."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from featurestore.formatting import counted
from featurestore.locations import Location
from featurestore.store import catalog, history
from featurestore.store.manifest import Manifest, by_bucket
from featurestore.store.versions import Store

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    from PIL.Image import Image

    from featurestore.datasets.dataset import Dataset
    from featurestore.datasets.index import BarIndex
    from featurestore.datasets.inputs import Input
    from featurestore.datasets.labels import Label
    from featurestore.datasets.small_reads import SymbolReader


def load(at: str | None = None, *, store: Location = None, cache: Location = None) -> "Snapshot":
    """Open one version of a dataset for reading.

    Parameters
    ----------
    at : str, optional
        `NAME` for its newest version, `NAME@3` or `NAME@TAG`. By default, the store's only dataset.
    store : str or Path, optional
        A folder or `s3://bucket/prefix`. By default `$FEATURESTORE_STORE`, or `data/store`.
    cache : str or Path, optional
        The cache's folder. By default `$FEATURESTORE_CACHE`, or `data/cache`.

    Returns
    -------
    Snapshot

    Examples
    --------
    >>> snap = fs.load("demo@1")
    """
    opened = Store.open(store, cache)
    return Snapshot(opened, opened.resolve(at))


def opened(snapshot: "Snapshot | str") -> "Snapshot":
    """Open a version that is given by name, or pass on one that is already open."""
    return load(snapshot) if isinstance(snapshot, str) else snapshot


class Snapshot:
    """One version of a dataset, as `fs.load` opens it. It never changes, and reading it takes no lock.

    Attributes
    ----------
    name : str
        The dataset's name.
    version : int
        The version's number.

    Examples
    --------
    >>> fs.load("demo").sql("SELECT count(*) FROM bars")
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.manifest = store, manifest
        self.name, self.version = manifest.name, manifest.version

    def __repr__(self) -> str:
        market = self.manifest.market
        symbols = counted(market["symbols"], "symbol")
        return f"<{self.manifest.ref}: {symbols}, {market['first_date']} to {market['last_date']}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.store, self.manifest)

    @property
    def tables(self) -> "pd.DataFrame":
        """A DataFrame with a row for each table and view, indexed by its name.

        Its columns are `table`, `grain` (a row is a bar, an event, one distinct content, or static), `rows`, `columns`,
        `bytes`, `keys`, and `reads`, the tables that it is computed from.

        Examples
        --------
        >>> snap.tables.loc["embeddings", "reads"]
        ('texts',)
        """
        from featurestore.datasets.columns import list_tables

        return list_tables(self.manifest)

    @property
    def columns(self) -> "pd.DataFrame":
        """A DataFrame with a row for each column, indexed by its `TABLE.COLUMN` name.

        Its columns are `table`, `column`, `kind`, `unit`, `lookback` (null if it reads all earlier bars), `width` (of a
        vector), `inputs` and `definition`.

        Examples
        --------
        >>> snap.columns.query("kind == 'image'").index.tolist()
        ['charts.png']
        """
        from featurestore.datasets.columns import list_columns

        return list_columns(self.manifest)

    def connect(self) -> "duckdb.DuckDBPyConnection":
        """Open a new in-memory DuckDB connection with a view for each table.

        Returns
        -------
        duckdb.DuckDBPyConnection

        Examples
        --------
        >>> snap.connect().execute("COPY indicators TO 'indicators.parquet'")
        """
        return catalog.connect(self.store, self.manifest)

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """Run a DuckDB query over this version's tables.

        Parameters
        ----------
        query : str
            The SQL.
        parameters : sequence or mapping, optional
            Values for `?` or `$name` in the query. Text that is passed this way is never read as SQL.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> snap.sql("SELECT date, close FROM bars WHERE symbol = ?", ["AAPL"])
        """
        with catalog.explained():
            return self._connection.cursor().execute("SET TimeZone = 'UTC'").execute(query, parameters).df()

    def info(self) -> dict[str, Any]:
        """Describe this version: its recipe, its caveats, and each column's definition, unit, inputs and lineage.

        Returns
        -------
        dict
            What `featurestore info --json` prints.

        Examples
        --------
        >>> snap.info()["market"]["calendar"]
        'XNYS'
        """
        return history.describe(self.store, self.manifest)

    def read(
        self,
        symbols: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        *,
        start: object = None,
        end: object = None,
    ) -> "pd.DataFrame":
        """Read some symbols' history.

        Parameters
        ----------
        symbols : str or sequence of str, optional
            By default, all of them.
        columns : str or sequence of str, optional
            Each is `TABLE.COLUMN`, a bare name that is unique, or a pattern such as "indicators.*". By default, all
            the numbers and categories.
        start, end : str, date or Timestamp, optional
            The first and the last session date, or closing time of a bar. A time with no zone is in the zone of the
            symbol's exchange.

        Returns
        -------
        DataFrame
            `symbol`, `time`, `date` and the columns, in the order of `symbols` and then of time.

        Examples
        --------
        >>> snap.read(["AAPL"], ["close", "rsi_14"], start="2012-01-01")
        """
        return self.by_symbol.read(symbols, columns, start, end)

    def latest(
        self, symbols: str | Sequence[str] | None = None, columns: str | Sequence[str] | None = None
    ) -> "pd.DataFrame":
        """Read each symbol's newest row. That of a delisted symbol is old, as its `time` shows.

        Parameters
        ----------
        symbols, columns : str or sequence of str, optional
            As for `read`.

        Returns
        -------
        DataFrame
            `symbol`, `time`, `date` and the columns, in the order of `symbols`.

        Examples
        --------
        >>> snap.latest(["AAPL", "IBM"], ["rsi_14"])
        """
        return self.by_symbol.latest(symbols, columns)

    def asof(
        self, events: "pd.DataFrame", columns: Sequence[str], *, max_age: str | timedelta | None = None
    ) -> "pd.DataFrame":
        """Add to each event the latest values that were known at its time.

        Parameters
        ----------
        events : DataFrame
            It has `symbol` and `time` as columns or as its index. A plain date means the close of that symbol's
            session, and a time with no zone is in the zone of that symbol's exchange. The `time` of a batch, a
            DataLoader or an export is read as the same instant.
        columns : sequence of str
            Each is `TABLE.COLUMN`, a bare name that is unique, or a pattern such as "indicators.*".
        max_age : str or timedelta, optional
            Values older than this, such as "5D", are null.

        Returns
        -------
        DataFrame
            All the events, in their order, with the columns added.

        Examples
        --------
        >>> snap.asof(pd.DataFrame({"symbol": ["AAPL"], "time": ["2012-03-01 10:00"]}), ["rsi_14"])
        """
        from featurestore.datasets.asof import join

        return join(self.index, events, columns, max_age)

    def dataset(self, inputs: "Mapping[str, Input]", label: "Label | None" = None) -> "Dataset":
        """Make a dataset with a sample for each member's bar at which every input is available.

        Parameters
        ----------
        inputs : mapping
            Each input's name in a batch, and its `fs.Window`, `fs.Chart`, `fs.Graph`, `fs.Text` or `fs.Vector`.
        label : Label, optional
            Such as `fs.Return(5)`. A batch holds it as `y`.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> snap.dataset({"x": fs.Window(["close"], 30), "chart": fs.Chart()}, fs.Return(5))
        """
        from featurestore.datasets.dataset import Dataset

        return Dataset.of(self.index, inputs, label)

    def show(self, symbol: str, date: object) -> "Image":
        """Draw one bar's images, graphs, numbers and texts.

        Parameters
        ----------
        symbol : str
            Such as "AAPL".
        date : str, date or Timestamp
            A session date, or the closing time of a bar. A time with no zone is in the zone of the symbol's exchange.

        Returns
        -------
        PIL.Image.Image

        Examples
        --------
        >>> snap.show("AAPL", "2012-03-01").save("bar.png")
        """
        from featurestore.datasets.asof import find_bar
        from featurestore.datasets.picture import draw_bar

        return draw_bar(self.index, find_bar(self.index, symbol, date))

    def check_data(self) -> "pd.DataFrame":
        """List what looks wrong in the bars, as `featurestore check data` does.

        Returns
        -------
        DataFrame
            A row for each finding, with `symbol`, `date`, `fault`, `serious` and `detail`.

        Examples
        --------
        >>> snap.check_data().query("serious")
        """
        import pandas as pd

        from featurestore.market import checks
        from featurestore.market.calendars import SymbolCalendars
        from featurestore.store.parts import read_bars, read_parts

        tables, buckets = self.manifest.tables, by_bucket(self.manifest.table("bars").parts).values()
        calendars = SymbolCalendars.read(self.manifest.market, lambda name: read_parts(self.store, tables[name].parts))
        stored = [checks.findings(*read_bars(self.store, parts), calendars.of) for parts in buckets]
        aside = checks.set_aside(
            read_parts(self.store, self.manifest.table("faults").parts).to_pandas(date_as_object=False)
        )
        found = pd.concat([*stored, aside]).astype({"date": "M8[s]", "serious": bool})
        return found.sort_values(["symbol", "date", "fault"], ignore_index=True)

    @cached_property
    def index(self) -> "BarIndex":
        """The bars in order of symbol and time, which datasets and joins go through."""
        from featurestore.datasets.index import BarIndex

        return BarIndex(self.store, self.manifest)

    @cached_property
    def by_symbol(self) -> "SymbolReader":
        """The reader behind `read` and `latest`, which opens only the parts that hold some symbols."""
        from featurestore.datasets.small_reads import SymbolReader

        return SymbolReader(self.store, self.manifest)

    @cached_property
    def _connection(self) -> "duckdb.DuckDBPyConnection":
        return self.connect()
