"""Steps that are too slow or too dear to repeat, so that each distinct input is computed once."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa

from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.features import Frame
from featurestore.builder.plugins.options import Options
from featurestore.builder.plugins.requirements import Reference
from featurestore.builder.plugins.stages import Cost, Lookup, Pipeline, Stage, as_arrow
from featurestore.caches import Database
from featurestore.errors import FeaturestoreError, first_line
from featurestore.hashing import hash_bytes, hash_values
from featurestore.numeric.arrays import Array
from featurestore.store.manifest import Kind, link_column

SCHEMA = "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, result TEXT NOT NULL)"


def content_hash(value: object) -> str:
    """Hash a text, an image's bytes or a list of numbers."""
    return hash_bytes(value) if isinstance(value, bytes) else hash_values(value)


class ContentHashes(Pipeline):
    """The table `NAME_inputs`: for each bar, a hash of the image or vector that a costly step reads."""

    name = "content_hashes"

    def __init__(self, reference: Reference, context: Context) -> None:
        super().__init__(Options(), context)
        self.table, self.reference = f"{context.table}_inputs", reference
        self.columns = [link_column(reference.column.name, (reference.key,), reference.column.lookback)]

    def compute(self, frame: Frame, rows: Array) -> dict[str, pa.Array]:
        hashes = [
            None if value is None else content_hash(value)
            for start in range(0, len(rows), 20_000)
            for value in frame.column(self.reference, rows[start : start + 20_000]).to_pylist()
        ]
        return {self.columns[0].name: pa.array(hashes, pa.string())}


class ColumnLookup(Lookup):
    """A lookup with a row for each distinct value of one column, which may belong to bars or to events.

    A subclass calls `read_column`, and finds the values in `requests[self.input_name]`.

    Attributes
    ----------
    reference : Reference
        The column that it reads.
    input_name : str
        That column's name in the requests.
    """

    _hashes: ContentHashes | None = None

    def read_column(self, reference: Reference, context: Context) -> None:
        """Make this a lookup over one column.

        The key of a text is its own hash column if it has one, and otherwise the text. Other kinds are hashed.

        Parameters
        ----------
        reference : Reference
            The column, as `Context.column` gave it.
        context : Context
            The context that the table is declared with.
        """
        self.reference, self.input_name = reference, reference.column.name
        if reference.column.kind in ("text", "category"):
            self.source, self.key = reference.table, reference.link or self.input_name
            self.needs = (self.input_name,) if reference.link else ()
        elif reference.grain == "bar":
            self._hashes = ContentHashes(reference, context)
            self.source, self.key, self.content = self._hashes.table, self._hashes.columns[0].name, reference
        else:
            raise FeaturestoreError(f"{self.table} cannot read {reference.key}; of events, only texts can be read.")

    @classmethod
    def tables(cls, options: Any, context: Context) -> list[Stage]:
        """Declare the lookup, after the table of its input's hashes if it needs one.

        Parameters
        ----------
        options : Options
            The recipe's settings for this table, checked by the class's `Options`.
        context : Context
            Finds the columns that the table reads.
        """
        step = cls(options, context)
        return [step._hashes, step] if step._hashes else [step]


class StepOptions(Options):
    """The options of a `CostlyStep`. Subclass it to add your own.

    Parameters
    ----------
    input : str, optional
        The column to read, in place of the one that the step's class names.

    Examples
    --------
    >>> class ToneOptions(StepOptions):
    ...     threshold: float = 0.5
    """

    input: str | None = None


class CostlyStep(ColumnLookup):
    """A function of one column that is run once for each distinct value, and never again.

    Results are kept in the cache folder by the value, the step's code and its options, so other datasets share them.
    They are saved after each batch, so an interrupted build goes on where it stopped.

    Parameters
    ----------
    options : StepOptions
        The recipe's settings for this table. They are part of each result's key.
    context : Context
        Finds the columns that the table reads.

    Attributes
    ----------
    input : str
        The column to read, unless the recipe names another.
    kinds : tuple of str
        The kinds of column that it accepts.
    batch_size : int
        The most values that one call of `run` is given.
    version : str, optional
        If set, it stands for the code: results are kept through any edit, until `version` changes.

    Examples
    --------
    >>> from featurestore import Column
    >>> class Length(CostlyStep):
    ...     name, input = "length", "analyses.text"
    ...     columns = (Column("words", "The number of words"),)
    ...
    ...     def run(self, values):
    ...         return {"words": [len(text.split()) for text in values]}
    """

    Options: ClassVar[type[Options]] = StepOptions
    input: str = ""
    kinds: tuple[Kind, ...] = ("text", "category", "image", "vector")
    batch_size = 256
    part_rows = 16_384
    version: str | None = None
    # The planner sets this to the hash of all that decides a result besides the input.
    cache_key = ""

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        if not (name := getattr(options, "input", None) or self.input):
            raise FeaturestoreError(f'{self.table} needs a column to read; set input = "TABLE.COLUMN".')
        self.read_column(context.column(name, *self.kinds, events=True), context)
        self.columns = [replace(column, inputs=(self.reference.key,)) for column in self.columns]
        self.lineage.pop("input", None)
        self._build = context.build

    def run(self, values: list[Any]) -> Mapping[str, Sequence[Any]]:
        """Do the work.

        Parameters
        ----------
        values : list
            Distinct inputs: texts as `str`, images as `bytes`, and vectors as lists of floats.

        Returns
        -------
        mapping of str to sequence
            For each column, one result for each value. None is null.
        """
        raise NotImplementedError

    def estimate(self, requests: pa.Table) -> Cost:
        """Count the requests whose results are not in the cache.

        Parameters
        ----------
        requests : pyarrow.Table
            A row for each distinct key that has no result yet, with the key and the columns in `needs`.

        Returns
        -------
        Cost
        """
        keys = self._keys(requests)
        return Cost(len(keys) - len(self._cache.lookup("results", "1", keys)))

    def compute(self, requests: pa.Table) -> pa.Table:
        """Answer requests from the cache, and call `run` for the rest.

        Parameters
        ----------
        requests : pyarrow.Table
            A row for each distinct key that has no result yet, with the key and the columns in `needs`.

        Returns
        -------
        pyarrow.Table
            The key and the table's columns, with a row for each request.
        """
        keys = self._keys(requests)
        found = self._cache.lookup("results", "result", keys)
        missing = [row for row, key in enumerate(keys) if key not in found]
        with self._build.progress.stage(self.table, len(missing)) as advance:
            for start in range(0, len(missing), self.batch_size):
                batch = missing[start : start + self.batch_size]
                results = self._run_batch(requests[self.input_name].take(batch).to_pylist())
                saved = dict(zip((keys[row] for row in batch), results, strict=True))
                self._cache.write("INSERT OR IGNORE INTO results VALUES (?, ?)", saved.items())
                found |= saved
                advance(len(batch))
        rows, columns = [json.loads(found[key]) for key in keys], {self.key: requests[self.key]}
        for at, column in enumerate(self.columns):
            encoded = column.kind == "image"
            values = [base64.b64decode(row[at]) if encoded and row[at] else row[at] for row in rows]
            columns[column.name] = as_arrow(column, values)
        return pa.table(columns)

    def _run_batch(self, values: list[Any]) -> list[str]:
        """Give each value's results as JSON."""
        try:
            results = self.run(values)
            columns = [as_arrow(column, results[column.name]).to_pylist() for column in self.columns]
            rows = [row[1:] for row in zip(values, *columns, strict=True)]
        except Exception as error:  # A plug-in can fail in any way.
            raise FeaturestoreError(
                f"The step {self.table} failed with {type(error).__name__}: {first_line(error)}; its `run` must give "
                "each column one result for each value. Finished batches are kept."
            ) from error
        return [json.dumps(row, default=lambda image: base64.b64encode(image).decode()) for row in rows]

    def _keys(self, requests: pa.Table) -> list[str]:
        identifying = requests[self.key if self.content else self.input_name].to_pylist()
        return [hash_bytes((self.cache_key + text).encode()) for text in identifying]

    @cached_property
    def _cache(self) -> Database:
        return Database(self._build.cache / "steps.sqlite", SCHEMA)
