"""The three sorts of table that a plug-in can make.

A `Pipeline` has a row for each bar, a `Lookup` has one for each distinct key, and a `StaticTable` is given.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import CrossSectionNeeds, Feature, Frame, Scope
from featurestore.builder.plugins.options import Options
from featurestore.builder.plugins.requirements import Reference, Requirements
from featurestore.errors import FeaturestoreError
from featurestore.market.events.chunks import SortedEvents
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import EVENT_KEYS, FACTORS, KEYS, Column, View
from featurestore.store.parts import nullable


class Stage:
    """One table of a build. Creating it only declares the table, and must have no side effect.

    Parameters
    ----------
    options : Options
        The recipe's table for it, checked by the class's `Options`.
    context : Context
        Finds the columns that it reads.

    Attributes
    ----------
    name : str
        What a recipe calls the pipeline.
    table : str
        The name of the table that it makes.
    columns : sequence of Column
        The table's columns, less its keys.
    lineage : dict
        Whatever decides its values besides code, libraries and inputs. By default, the options.
    libraries : sequence of str
        The distributions whose versions can change its values.
    files : sequence of Path
        The files that it reads. A change to one is seen by the next build.
    kept_texts : mapping
        Texts that the version keeps, by path, such as a prompt's.
    caveats : sequence of str
        What a user of the table should know.
    text_fields : mapping
        For each column of JSON, the `TABLE.COLUMN` names of the text fields that were taken out of it.
    notes : list of str
        What the build should tell the user when it ends. The table may add to it while it is computed.
    views : mapping
        SQL views that put a lookup's columns on the bars.
    """

    name: ClassVar[str]
    Options: ClassVar[type[Options]] = Options
    libraries: Sequence[str] = ()
    columns: Sequence[Column] = ()
    files: Sequence[Path] = ()
    caveats: Sequence[str] = ()
    text_fields: Mapping[str, tuple[str, ...]] = MappingProxyType({})

    def __init__(self, options: Any, context: Context) -> None:
        self.options = options
        self.table = context.table
        self.lineage: dict[str, Any] = options.model_dump(mode="json", exclude_defaults=True)
        self.kept_texts: dict[str, str] = {}
        self.notes: list[str] = []
        self.views: dict[str, View] = {}

    @classmethod
    def implied(cls, context: Context) -> bool:
        """Say whether the recipe asks for this pipeline without listing it.

        Parameters
        ----------
        context : Context
            Holds the recipe's options and the names that it declares.
        """
        return False

    @classmethod
    def definitions(cls, options: Any, context: Context) -> Mapping[str, Callable[[], Feature]]:
        """Offer columns as features that other tables can use before this whole table is declared.

        This lets one formula feed a prompt while another formula of the same table reads the reply.

        Parameters
        ----------
        options : Options
            The recipe's settings for this table, checked by the class's `Options`.
        context : Context
            Finds the columns that the table reads.

        Returns
        -------
        mapping of str to callable
            For each column's name, a function that makes its `Feature`.
        """
        return {}

    @classmethod
    def tables(cls, options: Any, context: Context) -> Iterable["Stage"]:
        """Declare the tables that one use of this pipeline makes. Each may read the columns of those before it.

        Parameters
        ----------
        options : Options
            The recipe's settings for this table, checked by the class's `Options`.
        context : Context
            Finds the columns that the table reads.

        Returns
        -------
        iterable of Stage
            By default, one instance of this class.
        """
        return [cls(options, context)]

    def summary(self, read: Callable[[list[str]], pa.Table]) -> list[str]:
        """Give further notes for the user, from the finished table.

        Parameters
        ----------
        read : callable
            Takes the names of some of the table's columns, and gives them as an Arrow table.

        Returns
        -------
        list of str
        """
        return []


class Pipeline(Stage):
    """A table with a row for each bar.

    Parameters
    ----------
    options : Options
        The recipe's settings for this table, checked by the class's `Options`.
    context : Context
        Finds the columns that the table reads.

    Attributes
    ----------
    scope : {"symbol", "date"}
        With `symbol`, a frame holds some of the symbols. With `date`, it holds all of them and their membership.
        A pipeline that reads a feature of the `date` scope gets that scope too.
    requires : Requirements
        What it reads besides its columns' `inputs`.
    cross_sections : CrossSectionNeeds or None
        With the `date` scope, the cross-sections through which it reads other symbols.
    tail : int or None
        A promise that `compute` reads at most this many earlier rows of its inputs, and gives the very same bits
        wherever the frame begins. An update then need not read whole histories. See `Feature`.

    Examples
    --------
    >>> class Bodies(Pipeline):
    ...     name = "bodies"
    ...     columns = (Column("body", "Close less open", unit="price", inputs=("open", "close"), lookback=0),)
    ...
    ...     def compute(self, frame, rows):
    ...         return {"body": frame["close"][rows] - frame["open"][rows]}
    """

    keys = KEYS
    scope: Scope = "symbol"
    cross_sections: CrossSectionNeeds | None = None
    requires = Requirements()
    tail: int | None = None

    def inputs(self) -> Mapping[str, Sequence[str]]:
        """Give the names that each column reads."""
        return {column.name: column.inputs for column in self.columns}

    def compute(self, frame: Frame, rows: Array) -> Mapping[str, Array | pa.Array]:
        """Compute each column at some rows.

        Parameters
        ----------
        frame : Frame
            Whole histories, unless the pipeline declares a `tail`. No value may depend on a later row.
        rows : ndarray of int
            Ascending positions in the frame.

        Returns
        -------
        mapping of str to array of shape (rows,)
            Numbers as NumPy arrays in adjusted units, with NaN for null. Other kinds as Arrow arrays or lists.
        """
        raise NotImplementedError


class FeatureTable(Pipeline):
    """A pipeline whose columns are features. Other tables compute these again, and do not wait for this one.

    Attributes
    ----------
    features : sequence of Feature
        The features that it stores. `store_features` sets them.

    Examples
    --------
    >>> class Averages(FeatureTable):
    ...     name = "averages"
    ...
    ...     def __init__(self, options, context):
    ...         super().__init__(options, context)
    ...         self.store_features([context.feature("sma_50"), context.feature("sma_200")])
    """

    features: Sequence[Feature] = ()

    def store_features(self, features: Sequence[Feature]) -> None:
        """Make a column of each feature.

        Parameters
        ----------
        features : sequence of Feature
            The features, as `Context.feature` gave them.
        """
        self.features = features
        self.columns = [feature.column() for feature in features]

    def inputs(self) -> Mapping[str, Sequence[str]]:
        return {feature.name: [feature.key] for feature in self.features}

    def compute(self, frame: Frame, rows: Array) -> Mapping[str, Array | pa.Array]:
        return {feature.name: frame.at(feature.key, rows) for feature in self.features}


@dataclass(frozen=True)
class Cost:
    """What a costly step would do, as a dry run reports it.

    Parameters
    ----------
    new : int
        How many inputs are in no cache.
    dollars, most_dollars : float, optional
        Their likely price and their greatest possible price, if the step is paid for.

    Examples
    --------
    >>> Cost(120, dollars=0.01, most_dollars=0.05).new
    120
    """

    new: int
    dollars: float | None = None
    most_dollars: float | None = None


class Lookup(Stage):
    """A table with a row for each distinct key of another table, which is computed once. See also `CostlyStep`.

    Parameters
    ----------
    options : Options
        The recipe's settings for this table, checked by the class's `Options`.
    context : Context
        Finds the columns that the table reads.

    Attributes
    ----------
    source, key : str
        The table, and its text column, whose distinct values are asked about.
    needs : tuple of str
        Further text columns of `source` that each request holds.
    key_columns : tuple of str
        If `source` is a table of events, the columns that together make an input. The build then adds `key` to that
        table, as a hash of them. It is null where the first of them is.
    content : Reference or None
        A column of any kind, such as an image, that is added to the requests for `compute`.
    meaning : object
        The previous version's rows are reused while this stays the same. By default it is the code and the lineage.
    paid : bool
        Whether `gc` keeps the rows for ever.
    part_rows : int or None
        The most requests that `compute` is given at once, and the most rows in a part. By default, a whole period's.

    Examples
    --------
    >>> class Lengths(Lookup):
    ...     name, source, key = "lengths", "news", "text"
    ...     columns = (Column("letters", "The length of the text"),)
    ...
    ...     def compute(self, requests):
    ...         texts = requests["text"].to_pylist()
    ...         return pa.table({"text": texts, "letters": [float(len(text)) for text in texts]})
    """

    source: str
    key: str
    needs: tuple[str, ...] = ()
    key_columns: tuple[str, ...] = ()
    content: Reference | None = None
    meaning: object = None
    paid = False
    part_rows: int | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the columns that identify a row."""
        return (self.key,)

    def estimate(self, requests: pa.Table) -> Cost:
        """Say what the requests would cost, without doing the work. `build --dry-run` prints it.

        Parameters
        ----------
        requests : pyarrow.Table
            A row for each distinct key that has no result yet, with the key and the columns in `needs`.

        Returns
        -------
        Cost
        """
        return Cost(len(requests))

    def running(self, requests: pa.Table) -> AbstractContextManager[None]:
        """Give a context that encloses `prepare` and every `compute` of one build, such as a progress bar.

        Parameters
        ----------
        requests : pyarrow.Table
            A row for each distinct key that has no result yet, with the key and the columns in `needs`.
        """
        return nullcontext()

    def prepare(self, requests: pa.Table) -> str | None:
        """See all the requests of a build before any call of `compute`.

        Parameters
        ----------
        requests : pyarrow.Table
            A row for each distinct key that has no result yet, with the key and the columns in `needs`.

        Returns
        -------
        str or None
            The reason, if some requests must wait for a later build.
        """
        return None

    def compute(self, requests: pa.Table) -> pa.Table:
        """Answer some requests.

        Parameters
        ----------
        requests : pyarrow.Table
            A row for each distinct key that has no result yet, with the key and the columns in `needs`.

        Returns
        -------
        pyarrow.Table
            The key and the table's columns, with a row for each request that could be answered.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class MarketFacts:
    """What a build knows about the market once it has read the bars. `StaticTable.load` receives it.

    Attributes
    ----------
    zones : mapping of str to str
        Each symbol's time zone.
    zone : str
        The time zone of the dataset's main calendar.
    renames : sequence
        The ticker changes that were applied.
    bars_of : callable
        Takes a symbol, and gives the stored columns of its bars as arrays.
    """

    zones: Mapping[str, str]
    zone: str
    renames: Sequence[Any]
    bars_of: Callable[[str], dict[str, Array]]


@dataclass(frozen=True)
class GivenRows:
    """What `StaticTable.load` returns.

    Parameters
    ----------
    rows : pyarrow.Table or SortedEvents
        The table's rows.
    notes : sequence of str
        What to tell the user.
    state : mapping
        Anything that the next build should find in the table's lineage.
    problems : sequence of str
        What went wrong. Any problem makes the build exit with 1.
    downloaded : bool
        Whether the rows may differ next time, even if no file has changed.

    Examples
    --------
    >>> GivenRows(pa.table({"symbol": ["KO"]}), notes=["Read 1 row."]).notes
    ['Read 1 row.']
    """

    rows: pa.Table | SortedEvents
    notes: Sequence[str] = ()
    state: Mapping[str, Any] = field(default_factory=dict)
    problems: Sequence[str] = ()
    downloaded: bool = False


class StaticTable(Stage):
    """A table that is given rather than computed. By default a row is an event: a symbol and when it became known.

    Before `load` is called, `is_unchanged` says whether the previous version's table had the same code and lineage.
    """

    keys: tuple[str, ...] = EVENT_KEYS
    is_unchanged = False

    def load(self, market: MarketFacts) -> GivenRows:
        """Give the rows, once the bars have been read. Raise if they cannot belong to these symbols.

        Parameters
        ----------
        market : MarketFacts
            The dataset's symbols, with their time zones, ticker changes and bars.

        Returns
        -------
        GivenRows
        """
        raise NotImplementedError


def stored_values(pipeline: Pipeline, frame: Frame, rows: Array) -> dict[str, pa.Array]:
    """Compute a pipeline's columns as they are stored: numbers as float32, in each bar's own traded units."""
    with np.errstate(all="ignore"):
        computed = pipeline.compute(frame, rows)
        factors = {unit: frame.bars[factor][rows] for unit, factor in FACTORS.items()}
        stored = {}
        for column in pipeline.columns:
            values = computed.get(column.name)
            if values is None or len(values) != len(rows):
                raise FeaturestoreError(f"The table {pipeline.table} must give {column.name} for each of its `rows`.")
            if column.kind == "number":
                numbers = np.asarray(values) / factors[column.unit] if column.unit in factors else values
                numbers = np.asarray(numbers, np.float32)
                values = nullable(np.where(np.isinf(numbers), np.nan, numbers) if np.isinf(numbers).any() else numbers)
            stored[column.name] = values if isinstance(values, pa.Array) else as_arrow(column, values)
    return stored


def as_arrow(column: Column, values: Any) -> pa.Array:
    """Turn a list or a NumPy array into the Arrow type of a column's kind. None is null."""
    types = {"number": pa.float64(), "image": pa.binary(), "vector": pa.list_(pa.float32()), "graph": pa.uint64()}
    try:
        listed = list(values) if column.kind == "vector" else values
        result = pa.array(
            listed, None if column.kind == "list" else types.get(column.kind, pa.string()), from_pandas=True
        )
    except (pa.ArrowException, TypeError) as error:
        raise FeaturestoreError(f"The values of {column.name} are not of its kind, {column.kind} ({error}).") from None
    if column.kind == "vector" and set(result.value_lengths().drop_null().to_pylist()) - {column.width}:
        raise FeaturestoreError(f"Each vector of {column.name} must have the column's `width`, {column.width}.")
    return result
